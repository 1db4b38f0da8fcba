"""Puts an export's versions for several CPUs in one object, behind the functions that C calls.

Those functions are compiled for the architecture's baseline. Each passes its call on to the first
version whose features the CPU has, and a version is compiled with exactly those features.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tunecli.codegen import llvm
from tunecli.codegen.builder import Builder, Operand, c_string, constant
from tunecli.codegen.cpu import module_text
from tunecli.exporters.detection import Detector
from tunecli.exporters.status import Status
from tunecli.ir.dtype import DType
from tunecli.lower.program import Program
from tunecli.target.cpu import Cpu
from tunecli.target.features import baseline_model, exported_features

_UNKNOWN = -1


@dataclass(frozen=True)
class EntryPoint:
    """A version's body of the C function whose name ends in `suffix`. It `returns` a status as an
    i32, or a number of bytes as an i64. `on_refusal` is done where no version can run."""

    returns: str
    suffix: str
    parameters: Sequence[str]
    body: Builder
    on_refusal: Sequence[str] = ()

    def head(self, name: str) -> str:
        return f"{self.returns} @{name}{self.suffix}({', '.join(self.parameters)})"


class CpuVersion:
    """The code for one target. An exporter adds the `entries`, which are the same in all versions
    but for their bodies, and the internal `definitions` and the `declarations` that those need."""

    def __init__(self, target: str, cpu: Cpu, programs: Sequence[Program]) -> None:
        self.target, self.cpu, self.programs = target, cpu, programs
        self.features = exported_features(cpu)
        self.entries: list[EntryPoint] = []
        self.definitions: list[str] = []
        self.declarations: dict[str, str] = {}
        enabled = ",".join(f"+{feature}" for feature in self.features)
        attributes = f'"target-features"="{enabled}"', f'"tune-cpu"="{cpu.name}"'
        packing = [program for program in programs if program.packers]
        self._kernels = module_text(programs, packing, cpu, "internal ", attributes)
        self.uses_openmp = "@GOMP_parallel" in self._kernels

    def most_threads(self, builder: Builder) -> str:
        """The tuned number, or OpenMP's maximum if that is lower."""
        if self.cpu.threads == 1 or not self.uses_openmp:
            return "1"
        allowed = builder.fresh(builder.call("i32", "omp_get_max_threads", []))
        both = [f"i32 {allowed}", f"i32 {self.cpu.threads}"]
        return builder.fresh(builder.call("i32", "llvm.smin.i32", both))

    def text(self, name: str) -> str:
        """A module in which the names of the entries start with `name`."""
        entries = (entry.body.definition(entry.head(name)) for entry in self.entries)
        declared = (text for f, text in self.declarations.items() if f"@{f}(" not in self._kernels)
        return "\n\n".join([self._kernels, *self.definitions, *entries, *declared])


def object_code(name: str, versions: Sequence[CpuVersion]) -> bytes:
    """The `versions` are in the order of preference. Besides their entries it has `NAME_target`."""
    first = versions[0]
    texts = [_dispatcher_text(name, versions)]
    texts += (version.text(f"{name}.{n}") for n, version in enumerate(versions))
    public = {f"{name}_target", *(name + entry.suffix for entry in first.entries)}
    baseline = replace(first.cpu, name=baseline_model(first.cpu), features="")
    return llvm.object_code(llvm.linked_text(texts, public), baseline)


def _dispatcher_text(name: str, versions: Sequence[CpuVersion]) -> str:
    declarations: dict[str, str] = {}
    parts = [
        f'target triple = "{versions[0].cpu.triple}"',
        *_choosing(versions, Builder(declarations)),
        *_naming(name, versions),
        *(_forwarding(name, x, len(versions), Builder(declarations)) for x in versions[0].entries),
    ]
    return "\n\n".join([*parts, *declarations.values(), "attributes #0 = { nounwind }"])


def _choosing(versions: Sequence[CpuVersion], builder: Builder) -> list[str]:
    """`i32 dispatch.version()` gives the position of the version to run, or else their number.
    Threads that make the first call together all store the same answer, so they need no lock."""
    detector = Detector(builder, versions[0].cpu.triple)

    def detected() -> list[Operand]:
        chosen = constant(len(versions), DType.INT32)
        for n, version in reversed(list(enumerate(versions))):
            can_run = detector.has_all(version.features)
            chosen = builder.select(can_run, constant(n, DType.INT32), chosen)
        builder.do(f"store atomic {chosen}, ptr @dispatch.chosen monotonic, align 4")
        return [chosen]

    stored = builder.fresh("load atomic i32, ptr @dispatch.chosen monotonic, align 4")
    known = Operand(stored, DType.INT32)
    is_first = builder.binary("icmp eq", known, constant(_UNKNOWN, DType.INT32))
    (result,) = builder.choose(is_first, detected, lambda: [known])
    builder.do(f"ret {result}")
    return [
        f"@dispatch.chosen = internal global i32 {_UNKNOWN}",
        *detector.definitions,
        builder.definition("internal i32 @dispatch.version()"),
    ]


def _naming(name: str, versions: Sequence[CpuVersion]) -> list[str]:
    """`NAME_target` gives the target of the version that runs, or null."""
    builder, strings, result = Builder({}), [], "null"
    chosen = builder.fresh("call i32 @dispatch.version()")
    for n, version in enumerate(versions):
        strings.append(f"@dispatch.target{n} = private constant {c_string(version.target)}")
        is_own = builder.fresh(f"icmp eq i32 {chosen}, {n}")
        result = builder.fresh(f"select i1 {is_own}, ptr @dispatch.target{n}, ptr {result}")
    builder.do(f"ret ptr {result}")
    return [*strings, builder.definition(f"ptr @{name}_target()")]


def _forwarding(name: str, entry: EntryPoint, count: int, builder: Builder) -> str:
    chosen = builder.fresh("call i32 @dispatch.version()")
    cases = " ".join(f"i32 {n}, label %version{n}" for n in range(count))
    builder.do(f"switch i32 {chosen}, label %refused [{cases}]")
    for n in range(count):
        builder.start(f"version{n}")
        call = builder.call(entry.returns, f"{name}.{n}{entry.suffix}", entry.parameters)
        builder.do(f"ret {entry.returns} {builder.fresh(call)}")
    builder.start("refused")
    for instruction in entry.on_refusal:
        builder.do(instruction)
    builder.do(f"ret {Status.UNSUPPORTED_CPU.operand if entry.returns == 'i32' else 'i64 0'}")
    return builder.definition(entry.head(name))
