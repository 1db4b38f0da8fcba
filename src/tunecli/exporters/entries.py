"""The functions of an exported kernel that C calls, as LLVM IR. Its header describes them."""

from collections.abc import Callable, Mapping, Sequence

from tunecli.codegen.builder import Builder
from tunecli.codegen.compiled import packing_symbol
from tunecli.codegen.dispatch import emit_nearest
from tunecli.codegen.indexing import Indexing
from tunecli.codegen.requirements import return_if, return_unless_met
from tunecli.dag.graph import Dag
from tunecli.dag.sizes import requirements
from tunecli.exporters.dispatcher import CpuVersion, EntryPoint
from tunecli.exporters.packed import PackedInput
from tunecli.exporters.status import Status
from tunecli.ir.index import Index, Length
from tunecli.lower.cpu.workspace import CACHE_LINE, whole_lines
from tunecli.lower.program import Program

# The values of the sizes that each program was tuned for.
_Points = Sequence[Sequence[int]]


def add_entries(
    version: CpuVersion,
    dag: Dag,
    points: _Points,
    packed: Mapping[int, PackedInput],
    names: Sequence[str],
) -> None:
    """`names` are those of the arrays in C."""
    writer = _EntryWriter(version, dag, points, packed)
    version.entries += writer.allocating("", packs=True), writer.with_workspace()
    version.entries.append(writer.workspace_bytes())
    if packed:
        version.entries.append(writer.allocating("_packed", packs=False))
        version.entries += (writer.packer(f"_pack_{names[n]}", n) for n in packed)


class _EntryWriter:
    def __init__(
        self, version: CpuVersion, dag: Dag, points: _Points, packed: Mapping[int, PackedInput]
    ) -> None:
        self._version, self._dag, self._points, self._packed = version, dag, points, packed
        self._pointers = [f"%p{n}" for n in range(len(dag.inputs) + len(dag.outputs))]
        self._sizes = [f"%size{n}" for n in range(len(dag.sizes))]
        self._parameters = [f"ptr {x}" for x in self._pointers] + [f"i64 {x}" for x in self._sizes]

    def allocating(self, suffix: str, packs: bool) -> EntryPoint:
        """An entry point that allocates its workspace, and with `packs` packs its inputs first."""
        sizes = self._begin(Status.BAD_SIZES.operand)
        builder = sizes.builder
        if not packs:
            self._check_tags(builder)

        def call(number: int, program: Program) -> str:
            workspace, starts = program.functions[0].workspace, []
            size = workspace.global_bytes + self._version.cpu.threads * workspace.local_bytes
            for n in program.packers if packs else ():
                starts.append(_number(sizes, size))
                size += whole_lines(program.buffers[n].bytes)
            memory = "null"
            if size:
                wanted = [f"i64 {CACHE_LINE}", f"i64 {_number(sizes, size)}"]
                memory = builder.fresh(builder.call("ptr", "aligned_alloc", wanted))
                has_none = builder.fresh(f"icmp eq ptr {memory}, null")
                return_if(builder, has_none, Status.NO_MEMORY.operand)
            packed = [builder.fresh(f"getelementptr i8, ptr {memory}, i64 {at}") for at in starts]
            callee = packing_symbol(program.name) if packed else program.name
            arguments = self._arguments(builder, None if packs else number)
            threads = self._version.most_threads(builder)
            builder.call_kernel(f"@{callee}", arguments + packed, memory, threads)
            if size:
                builder.do(builder.call("void", "free", [f"ptr {memory}"]))
            return "i32 0"

        return self._ended(EntryPoint("i32", suffix, self._parameters, builder), call)

    def with_workspace(self) -> EntryPoint:
        builder = self._begin(Status.BAD_SIZES.operand).builder
        self._check_tags(builder)

        def call(number: int, program: Program) -> str:
            arguments = self._arguments(builder, number)
            builder.call_kernel(f"@{program.name}", arguments, "%workspace", _threads(builder))
            return "i32 0"

        parameters = [*self._parameters, "ptr %workspace", "i32 %threads"]
        return self._ended(EntryPoint("i32", "_with", parameters, builder), call)

    def workspace_bytes(self) -> EntryPoint:
        sizes = self._begin("i64 0")
        builder = sizes.builder

        def call(number: int, program: Program) -> str:
            parts = program.functions[0].workspace
            wide = builder.fresh(f"zext i32 {_threads(builder)} to i64")
            private = builder.fresh(f"mul i64 {wide}, {_number(sizes, parts.local_bytes)}")
            return (
                f"i64 {builder.fresh(f'add i64 {private}, {_number(sizes, parts.global_bytes)}')}"
            )

        parameters = [*(f"i64 {size}" for size in self._sizes), "i32 %threads"]
        return self._ended(EntryPoint("i64", "_workspace_bytes", parameters, builder), call)

    def packer(self, suffix: str, position: int) -> EntryPoint:
        builder, packed = Builder(self._version.declarations), self._packed[position]
        builder.do(f"store i64 {packed.tag}, ptr %packed, align 1")
        for offset, program in dict(zip(packed.offsets, self._version.programs)).items():
            into = builder.fresh(f"getelementptr i8, ptr %packed, i64 {offset}")
            if packer := program.packers.get(position):
                threads = self._version.most_threads(builder)
                builder.call_kernel(f"@{packer.name}", ["%plain", into], "null", threads)
            else:
                copied = [f"ptr {into}", "ptr %plain", f"i64 {program.buffers[position].bytes}"]
                builder.fresh(builder.call("ptr", "memcpy", copied))
        builder.do("ret i32 0")
        return EntryPoint("i32", suffix, ["ptr %plain", "ptr %packed"], builder)

    def _begin(self, refusal: str) -> Indexing:
        """Starts a function, which returns `refusal` at sizes that the kernel must not run with."""
        sizes = Indexing(Builder(self._version.declarations))
        for size, name in zip(self._dag.sizes, self._sizes):
            sizes.set_counter(size, name)
        return_unless_met(sizes, requirements(self._dag), refusal)
        return sizes

    def _check_tags(self, builder: Builder) -> None:
        for n, packed in self._packed.items():
            tag = builder.fresh(f"load i64, ptr {self._pointers[n]}, align 1")
            is_foreign = builder.fresh(f"icmp ne i64 {tag}, {packed.tag}")
            return_if(builder, is_foreign, Status.BAD_WEIGHTS.operand)

    def _ended(self, entry: EntryPoint, call: Callable[[int, Program], str]) -> EntryPoint:
        """Ends a function with the code of the nearest program, which gives what to return."""
        builder, (*others, last) = entry.body, enumerate(self._version.programs)
        chosen = emit_nearest(builder, self._points, self._sizes) if others else None
        for number, program in others:
            own, rest = builder.name("program"), builder.name("other")
            is_own = builder.fresh(f"icmp eq {chosen}, {number}")
            builder.do(f"br i1 {is_own}, label %{own}, label %{rest}")
            builder.start(own)
            with builder.scope():
                builder.do(f"ret {call(number, program)}")
            builder.start(rest)
        builder.do(f"ret {call(*last)}")
        return entry

    def _arguments(self, builder: Builder, packed_for: int | None) -> list[str]:
        """The arrays and the sizes. With `packed_for`, that program's part of each packed input."""
        pointers = list(self._pointers)
        for n, packed in self._packed.items():
            if packed_for is not None:
                offset = packed.offsets[packed_for]
                pointers[n] = builder.fresh(f"getelementptr i8, ptr {pointers[n]}, i64 {offset}")
        return pointers + [builder.fresh(f"inttoptr i64 {size} to ptr") for size in self._sizes]


def _number(sizes: Indexing, length: Length) -> str:
    return sizes.value(Index.of(length)).ref


def _threads(builder: Builder) -> str:
    """The caller's argument, but at least 1."""
    return builder.fresh(builder.call("i32", "llvm.smax.i32", ["i32 %threads", "i32 1"]))
