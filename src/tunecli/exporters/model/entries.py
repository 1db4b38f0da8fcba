"""The functions of an exported model that C calls, as LLVM IR. Its header describes them."""

from collections.abc import Sequence
from dataclasses import replace

from tunecli.codegen.builder import Builder, Operand, byte_array, c_string, constant
from tunecli.codegen.indexing import Indexing
from tunecli.codegen.model import driver
from tunecli.codegen.model.program import ModelProgram
from tunecli.codegen.requirements import return_if
from tunecli.exporters.dispatcher import CpuVersion, EntryPoint
from tunecli.exporters.model.weights import HEADING_BYTES, WeightsFile
from tunecli.exporters.platforms import LINUX, platform_of
from tunecli.exporters.status import Status
from tunecli.ir.dtype import DType
from tunecli.ir.index import ZERO, Index, maximum
from tunecli.lower.cpu.workspace import CACHE_LINE
from tunecli.schedule.loops import ceil_div

_HUGE_PAGE = 2 << 20
_MADV_HUGEPAGE = 14


def add_entries(
    version: CpuVersion, name: str, program: ModelProgram, weights: WeightsFile
) -> None:
    calls = driver.DriverWriter(program, "internal ")
    version.definitions += [
        *(*calls.common(), calls.arena_bytes(), calls.run()),
        f"@model.heading = private constant {byte_array(weights.heading)}",
        f"@model.mode = private constant {c_string('rb')}",
    ]
    version.declarations |= calls.declarations
    writer = _EntryWriter(version, name, program, weights)
    version.entries += writer.load(), writer.check(), writer.array_bytes(), writer.arena_bytes()
    version.entries += writer.allocating(), writer.with_arena()


class _EntryWriter:
    def __init__(
        self, version: CpuVersion, name: str, program: ModelProgram, weights: WeightsFile
    ) -> None:
        self._version, self._name, self._program, self._weights = version, name, program, weights
        self._declarations = version.declarations
        self._arrays = [f"%array{n}" for n in range(len(program.arrays))]
        self._sizes = [f"%size{n}" for n in range(len(program.sizes))]
        self._size_parameters = [f"i64 {size}" for size in self._sizes]
        self._parameters = ["ptr %weights", *(f"ptr {x}" for x in self._arrays)]
        self._parameters += self._size_parameters

    def load(self) -> EntryPoint:
        """It asks for one byte too many, so that a file which is too long is noticed."""
        builder, size = Builder(self._declarations), self._weights.size + 1
        on_huge_pages = platform_of(self._version.cpu.triple) is LINUX
        page = _HUGE_PAGE if on_huge_pages and size > _HUGE_PAGE else CACHE_LINE
        room = f"i64 {ceil_div(size, page) * page}"
        builder.do(clearing := "store ptr null, ptr %weights")
        file = _call(builder, "ptr", "fopen", "ptr %path", "ptr @model.mode")
        return_if(builder, builder.fresh(f"icmp eq {file}, null"), Status.NO_FILE.operand)
        memory = _call(builder, "ptr", "aligned_alloc", f"i64 {page}", room)

        def read() -> list[Operand]:
            if page == _HUGE_PAGE:
                _call(builder, "i32", "madvise", memory, room, f"i32 {_MADV_HUGEPAGE}")
            count = _call(builder, "i64", "fread", memory, "i64 1", f"i64 {size}", file)
            checked = builder.fresh(builder.call("i32", f"{self._name}_check", [memory, count]))
            return [Operand(checked, DType.INT32)]

        has_memory = Operand(builder.fresh(f"icmp ne {memory}, null"), DType.BOOL)
        (result,) = builder.choose(
            has_memory, read, lambda: [constant(Status.NO_MEMORY, DType.INT32)]
        )
        _call(builder, "i32", "fclose", file)
        builder.choose(
            Operand(builder.fresh(f"icmp eq {result}, 0"), DType.BOOL),
            lambda: builder.do(f"store {memory}, ptr %weights"),
            lambda: builder.do(builder.call("void", "free", [memory])),
        )
        entry = _ended("_load", ["ptr %path", "ptr %weights"], builder, str(result))
        return replace(entry, on_refusal=[clearing])

    def check(self) -> EntryPoint:
        builder, refusal = Builder(self._declarations), Status.BAD_WEIGHTS.operand
        return_if(builder, builder.fresh(f"icmp ne i64 %bytes, {self._weights.size}"), refusal)
        packed, sums = self._packed(builder), [builder.slot("i64", "0") for _ in range(2)]
        with builder.loop("0", str(self._weights.packed.nbytes // 8)) as n:
            address = builder.fresh(f"getelementptr i64, ptr {packed}, i64 {n}")
            term = builder.fresh(f"load i64, ptr {address}, align 1")
            for total in sums:
                term = builder.fresh(f"add i64 {builder.fresh(f'load i64, ptr {total}')}, {term}")
                builder.do(f"store i64 {term}, ptr {total}")
        for total, expected in zip(sums, self._weights.checksum):
            found = builder.fresh(f"load i64, ptr {total}")
            return_if(builder, builder.fresh(f"icmp ne i64 {found}, u0x{expected:016X}"), refusal)
        return _ended("_check", ["ptr %weights", "i64 %bytes"], builder, "i32 0")

    def array_bytes(self) -> EntryPoint:
        sizes = Indexing(builder := Builder(self._declarations))
        self._needed(builder, "i64 0")
        for size, name in zip(self._program.sizes, self._sizes):
            sizes.set_counter(size, name)
        for n, tensor in enumerate(self._program.arrays):
            length = sizes.value(maximum(Index.of(tensor.length * tensor.dtype.bytes), ZERO))
            return_if(builder, builder.fresh(f"icmp eq i32 %position, {n}"), str(length))
        parameters = ["i32 %position", *self._size_parameters]
        return _ended("_array_bytes", parameters, builder, "i64 0")

    def arena_bytes(self) -> EntryPoint:
        builder = Builder(self._declarations)
        needed = self._needed(builder, "i64 0")
        return _ended("_arena_bytes", self._size_parameters, builder, needed)

    def allocating(self) -> EntryPoint:
        builder = Builder(self._declarations)
        needed = self._needed(builder, Status.BAD_SIZES.operand)
        arena = _call(builder, "ptr", "aligned_alloc", f"i64 {CACHE_LINE}", needed)
        return_if(builder, builder.fresh(f"icmp eq {arena}, null"), Status.NO_MEMORY.operand)
        threads = f"i32 {self._version.most_threads(builder)}"
        result = _call(builder, "i32", f"{self._name}_with", *self._parameters, arena, threads)
        builder.do(builder.call("void", "free", [arena]))
        return _ended("", self._parameters, builder, result)

    def with_arena(self) -> EntryPoint:
        builder = Builder(self._declarations)
        self._needed(builder, Status.BAD_SIZES.operand)
        packed = self._packed(builder)
        return_if(builder, builder.fresh("icmp eq ptr %arena, null"), Status.NO_MEMORY.operand)
        table = builder.table([*self._arrays, *self._size_words(builder)])
        some = _call(builder, "i32", "llvm.smax.i32", "i32 %threads", "i32 1")
        threads = _call(builder, "i32", "llvm.smin.i32", some, f"i32 {self._program.threads}")
        builder.do(f"call void @{driver.RUN}(ptr {table}, ptr {packed}, ptr %arena, {threads})")
        parameters = [*self._parameters, "ptr %arena", "i32 %threads"]
        return _ended("_with", parameters, builder, "i32 0")

    def _needed(self, builder: Builder, refusal: str) -> str:
        """The arena's bytes, which are never 0. At bad sizes the function returns `refusal`."""
        table = builder.table(self._size_words(builder))
        size = builder.fresh(f"call i64 @{driver.ARENA_BYTES}(ptr {table})")
        return_if(builder, builder.fresh(f"icmp eq i64 {size}, {driver.BAD_SIZES}"), refusal)
        return _call(builder, "i64", "llvm.smax.i64", f"i64 {size}", f"i64 {CACHE_LINE}")

    def _packed(self, builder: Builder) -> str:
        """What follows the heading. The function returns unless that is this model's."""
        refusal = Status.BAD_WEIGHTS.operand
        return_if(builder, builder.fresh("icmp eq ptr %weights, null"), refusal)
        compared = "ptr %weights", "ptr @model.heading", f"i64 {HEADING_BYTES}"
        order = _call(builder, "i32", "memcmp", *compared)
        return_if(builder, builder.fresh(f"icmp ne {order}, 0"), refusal)
        return builder.fresh(f"getelementptr i8, ptr %weights, i64 {HEADING_BYTES}")

    def _size_words(self, builder: Builder) -> list[str]:
        return [builder.fresh(f"inttoptr i64 {size} to ptr") for size in self._sizes]


def _ended(suffix: str, parameters: Sequence[str], builder: Builder, result: str) -> EntryPoint:
    """`result` starts with its type."""
    builder.do(f"ret {result}")
    return EntryPoint(result.split()[0], suffix, parameters, builder)


def _call(builder: Builder, returns: str, function: str, *arguments: str) -> str:
    """Calls a function from outside the module, and gives its result with the type."""
    return f"{returns} {builder.fresh(builder.call(returns, function, arguments))}"
