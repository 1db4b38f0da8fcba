"""The entry points that C calls, as LLVM IR that wraps the functions of a kernel's versions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tunecli.codegen import cpu
from tunecli.codegen.build import Module
from tunecli.codegen.builder import Builder
from tunecli.codegen.compiled import packing_symbol
from tunecli.codegen.dispatch import emit_nearest
from tunecli.codegen.indexing import Indexing
from tunecli.codegen.requirements import return_if, return_unless_met
from tunecli.dag.graph import Dag
from tunecli.dag.sizes import requirements
from tunecli.ir.index import Index, Length
from tunecli.lower.cpu.workspace import CACHE_LINE, whole_lines
from tunecli.lower.program import Program
from tunecli.target.cpu import Cpu

NO_MEMORY, BAD_SIZES = 1, 2


@dataclass(frozen=True)
class PackedInput:
    """An input in each order that a version reads it in, one after another. `offsets` has where
    each version's starts."""

    offsets: tuple[int, ...]
    bytes: int


def packed_inputs(module: Module) -> dict[int, PackedInput]:
    """By position, those that any version packs."""
    assert isinstance(module.target, Cpu)
    programs, found = module.programs, {}
    texts = [cpu.module_text((), [x], module.target).replace(x.name, "") for x in programs]
    for n in sorted({n for program in programs for n in program.packers}):
        orders = [text if n in x.packers else "" for x, text in zip(programs, texts)]
        starts, end = dict[str, int](), 0
        for order, program in zip(orders, programs):
            if order not in starts:
                starts[order] = whole_lines(end)
                end = starts[order] + program.buffers[n].bytes
        found[n] = PackedInput(tuple(starts[order] for order in orders), end)
    return found


def module_text(
    dag: Dag, module: Module, threads: int, name: str, packers: Mapping[int, str]
) -> str:
    """`packers` names the exported function that packs the input at each position."""
    writer = _EntryWriter(dag, module, threads)
    functions = [
        writer.allocating(name, packs=True),
        writer.with_workspace(f"{name}_with"),
        writer.workspace_bytes(name),
    ]
    if packers:
        functions.append(writer.allocating(f"{name}_packed", packs=False))
        functions += [writer.packer(packers[n], n) for n in packers]
    declarations = (text for text in writer.declarations.values() if text not in module.text)
    return "\n\n".join([module.text, *functions, *declarations])


class _EntryWriter:
    def __init__(self, dag: Dag, module: Module, threads: int) -> None:
        self._dag, self._module, self._threads = dag, module, threads
        self._packed = packed_inputs(module)
        self._pointers = [f"%p{n}" for n in range(len(dag.inputs) + len(dag.outputs))]
        self._sizes = [f"%size{n}" for n in range(len(dag.sizes))]
        self._parameters = [f"ptr {x}" for x in self._pointers] + [f"i64 {x}" for x in self._sizes]
        self._is_threaded = "@GOMP_parallel" in module.text
        self.declarations: dict[str, str] = {}

    def allocating(self, name: str, packs: bool) -> str:
        """An entry point that allocates its workspace, and with `packs` packs its inputs first."""
        sizes = self._begin(f"i32 {BAD_SIZES}")
        builder = sizes.builder

        def version(number: int, program: Program) -> str:
            workspace, starts = program.functions[0].workspace, []
            size = workspace.global_bytes + self._threads * workspace.local_bytes
            for n in program.packers if packs else ():
                starts.append(_number(sizes, size))
                size += whole_lines(program.buffers[n].bytes)
            memory = "null"
            if size:
                wanted = [f"i64 {CACHE_LINE}", f"i64 {_number(sizes, size)}"]
                memory = builder.fresh(builder.call("ptr", "aligned_alloc", wanted))
                return_if(builder, builder.fresh(f"icmp eq ptr {memory}, null"), f"i32 {NO_MEMORY}")
            packed = [builder.fresh(f"getelementptr i8, ptr {memory}, i64 {at}") for at in starts]
            callee = packing_symbol(program.name) if packed else program.name
            arguments = self._arguments(builder, None if packs else number)
            builder.call_kernel(
                f"@{callee}", arguments + packed, memory, self._most_threads(builder)
            )
            if size:
                builder.do(builder.call("void", "free", [f"ptr {memory}"]))
            return "i32 0"

        return self._defined(f"i32 @{name}", self._parameters, builder, version)

    def with_workspace(self, name: str) -> str:
        builder = self._begin(f"i32 {BAD_SIZES}").builder

        def version(number: int, program: Program) -> str:
            arguments = self._arguments(builder, number)
            builder.call_kernel(f"@{program.name}", arguments, "%workspace", _threads(builder))
            return "i32 0"

        parameters = [*self._parameters, "ptr %workspace", "i32 %threads"]
        return self._defined(f"i32 @{name}", parameters, builder, version)

    def workspace_bytes(self, name: str) -> str:
        sizes = self._begin("i64 0")
        builder = sizes.builder

        def version(number: int, program: Program) -> str:
            parts = program.functions[0].workspace
            wide = builder.fresh(f"zext i32 {_threads(builder)} to i64")
            private = builder.fresh(f"mul i64 {wide}, {_number(sizes, parts.local_bytes)}")
            return (
                f"i64 {builder.fresh(f'add i64 {private}, {_number(sizes, parts.global_bytes)}')}"
            )

        parameters = [*(f"i64 {size}" for size in self._sizes), "i32 %threads"]
        return self._defined(f"i64 @{name}_workspace_bytes", parameters, builder, version)

    def packer(self, name: str, position: int) -> str:
        builder = Builder(self.declarations)
        for offset, program in dict(
            zip(self._packed[position].offsets, self._module.programs)
        ).items():
            into = builder.fresh(f"getelementptr i8, ptr %packed, i64 {offset}")
            if packer := program.packers.get(position):
                threads = self._most_threads(builder)
                builder.call_kernel(f"@{packer.name}", ["%plain", into], "null", threads)
            else:
                copied = [f"ptr {into}", "ptr %plain", f"i64 {program.buffers[position].bytes}"]
                builder.fresh(builder.call("ptr", "memcpy", copied))
        builder.do("ret i32 0")
        return builder.definition(f"i32 @{name}(ptr %plain, ptr %packed)")

    def _begin(self, refusal: str) -> Indexing:
        """Starts a function, which returns `refusal` at sizes that the kernel must not run with."""
        sizes = Indexing(Builder(self.declarations))
        for size, name in zip(self._dag.sizes, self._sizes):
            sizes.set_counter(size, name)
        return_unless_met(sizes, requirements(self._dag), refusal)
        return sizes

    def _defined(
        self,
        head: str,
        parameters: Sequence[str],
        builder: Builder,
        version: Callable[[int, Program], str],
    ) -> str:
        """Ends a function with the code of the nearest version, which gives what to return."""
        *others, last = enumerate(self._module.programs)
        chosen = emit_nearest(builder, self._module.values, self._sizes) if others else None
        for number, program in others:
            own, rest = builder.name("version"), builder.name("other")
            is_own = builder.fresh(f"icmp eq {chosen}, {number}")
            builder.do(f"br i1 {is_own}, label %{own}, label %{rest}")
            builder.start(own)
            with builder.scope():
                builder.do(f"ret {version(number, program)}")
            builder.start(rest)
        builder.do(f"ret {version(*last)}")
        return builder.definition(f"{head}({', '.join(parameters)})")

    def _arguments(self, builder: Builder, packed_for: int | None) -> list[str]:
        """The arrays and the sizes. With `packed_for`, that version's part of each packed input."""
        pointers = list(self._pointers)
        for n, packed in self._packed.items():
            if packed_for is not None and (offset := packed.offsets[packed_for]):
                pointers[n] = builder.fresh(f"getelementptr i8, ptr {pointers[n]}, i64 {offset}")
        return pointers + [builder.fresh(f"inttoptr i64 {size} to ptr") for size in self._sizes]

    def _most_threads(self, builder: Builder) -> str:
        return most_threads(builder, self._threads if self._is_threaded else 1)


def most_threads(builder: Builder, tuned: int) -> str:
    """The tuned number, or OpenMP's maximum if that is lower. For 1, OpenMP is not needed."""
    if tuned == 1:
        return "1"
    allowed = builder.fresh(builder.call("i32", "omp_get_max_threads", []))
    return builder.fresh(builder.call("i32", "llvm.smin.i32", [f"i32 {allowed}", f"i32 {tuned}"]))


def _number(sizes: Indexing, length: Length) -> str:
    return sizes.value(Index.of(length)).ref


def _threads(builder: Builder) -> str:
    """The caller's argument, but at least 1."""
    return builder.fresh(builder.call("i32", "llvm.smax.i32", ["i32 %threads", "i32 1"]))
