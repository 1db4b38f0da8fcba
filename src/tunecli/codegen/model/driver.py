"""The LLVM functions that run a whole model on a CPU. They allocate nothing and keep no state.

    i64 model.arena_bytes(ptr sizes)
    void model.run(ptr arguments, ptr weights, ptr arena, i32 threads)
    void model.run_timed(ptr arguments, ptr weights, ptr arena, i32 threads,
                         i64 first, i64 stop, ptr times)

`arena_bytes` gives `BAD_SIZES` for sizes that the model must not run with. `arguments` has the
addresses of the inputs and the outputs, and then the sizes. `run_timed` makes the calls from
`first` up to `stop`, and writes a `timespec` before each and one after the last.

The calls are rows of a table, so compiling takes no longer for a deep model. A run starts by
filling *slots* with all that varies: addresses, lengths, choices of versions, and where each block
of the arena starts. Each number in a table is then the sum of two slots and a constant.
"""

import time
from collections.abc import Hashable, Iterable, Sequence
from functools import partial

from tunecli.codegen.builder import Builder, Operand
from tunecli.codegen.dispatch import emit_nearest
from tunecli.codegen.indexing import Indexing
from tunecli.codegen.model.program import ModelProgram, Place, Weight
from tunecli.codegen.requirements import return_unless_met
from tunecli.ir.dtype import DType
from tunecli.ir.index import ZERO, Index, Length

ARENA_BYTES, RUN, RUN_TIMED = "model.arena_bytes", "model.run", "model.run_timed"
BAD_SIZES = -1

_PARAMETERS = "ptr %arguments, ptr %weights, ptr %arena, i32 %threads"
_WEIGHTS, _ARENA, _END = "weights", "arena", "end"

# The points of a layer's versions, and its sizes in a call.
_Choice = tuple[tuple[tuple[int, ...], ...], tuple[Length, ...]]


def driver_text(program: ModelProgram, triple: str) -> str:
    """A module of all three functions, for linking with the kernels in this process."""
    writer = DriverWriter(program, "")
    functions = [writer.arena_bytes(), writer.run(), writer.run_timed()]
    kernels = (f"declare void @{symbol}(ptr, ptr, i32)" for symbol in program.kernels)
    declarations = [*kernels, *writer.declarations.values(), "attributes #0 = { nounwind }"]
    return "\n\n".join([f'target triple = "{triple}"', *writer.common(), *functions, *declarations])


class DriverWriter:
    """Each method gives a part of a module, which also needs the `declarations` and the kernels."""

    def __init__(self, program: ModelProgram, linkage: str) -> None:
        self._program, self._linkage = program, linkage
        self.declarations: dict[str, str] = {}
        self._slots: dict[Hashable, int] = {x: n for n, x in enumerate(program.arrays)}
        self._lengths: dict[Index, int] = {}
        self._choices: dict[_Choice, int] = {}
        for name in (_WEIGHTS, _ARENA, _END):
            self._slot(name)
        # A block's slot, and a sum that its start is at least.
        self._bounds: list[Sequence[int]] = []
        # For each call, the slot of its choice, and the row of its first version.
        self._calls: list[Sequence[int]] = []
        # A kernel's number, the row of its first sum, and the row after its last.
        self._versions: list[Sequence[int]] = []
        # The workspace and then the arguments of each version.
        self._sums: list[Sequence[int]] = []
        self._list_bounds()
        self._list_calls()

    def _slot(self, key: Hashable) -> int:
        return self._slots.setdefault(key, len(self._slots))

    def _sum(self, base: Hashable, length: Length) -> tuple[int, int, int]:
        index = Index.of(length)
        varying = index - index.offset
        return (
            self._slot(base),
            self._lengths.setdefault(varying, self._slot(varying)),
            index.offset,
        )

    def _address(self, place: Place) -> tuple[int, int, int]:
        if isinstance(place.memory, Weight):
            return self._sum(_WEIGHTS, self._program.weights[place.memory] + place.offset)
        return self._sum(place.memory, place.offset)

    def _list_bounds(self) -> None:
        blocks = self._program.arena.beneath
        for block, beneath in (*blocks.items(), (_END, list(blocks))):
            ends = [self._sum(x, x.bytes) for x in beneath] or [self._sum(_ARENA, 0)]
            self._bounds += [(self._slot(block), *end) for end in ends]

    def _list_calls(self) -> None:
        numbers = {symbol: n for n, symbol in enumerate(self._program.kernels)}
        for linked in self._program.calls:
            call, versions = linked.call, linked.versions
            choice = linked.points, call.sizes
            slot = self._slot(choice if len(versions) > 1 else ZERO)
            if len(versions) > 1:
                self._choices[choice] = slot
            self._calls.append((slot, len(self._versions)))
            for version in versions:
                first = len(self._sums)
                self._sums.append(self._sum(linked.workspace or ZERO, 0))
                self._sums += map(self._address, version.places)
                self._sums += (self._sum(ZERO, size) for size in call.sizes)
                symbol = version.kernel.compiled.symbol
                self._versions.append((numbers[symbol], first, len(self._sums)))

    def common(self) -> list[str]:
        """The tables, and the functions that the others call."""
        kernels = [f"ptr @{symbol}" for symbol in self._program.kernels]
        return [
            f"@model.kernels = private constant [{len(kernels)} x ptr] [{', '.join(kernels)}]",
            *(_table("bounds", self._bounds), _table("calls", self._calls)),
            *(_table("versions", self._versions), _table("sums", self._sums)),
            *(self._fill_slots(), self._call()),
        ]

    def arena_bytes(self) -> str:
        builder = Builder(self.declarations)
        return_unless_met(self._sizes(builder), self._program.requirements, f"i64 {BAD_SIZES}")
        slots = builder.slot(f"[{len(self._slots)} x i64]")
        builder.do(f"call void @model.fill_slots(ptr {slots}, ptr %sizes, ptr null)")
        builder.do(f"ret i64 {_load(builder, slots, self._slots[_END])}")
        return builder.definition(f"{self._linkage}i64 @{ARENA_BYTES}(ptr %sizes)")

    def run(self) -> str:
        builder = Builder(self.declarations)
        slots = self._filled_slots(builder)
        with builder.loop("0", str(len(self._calls))) as n:
            builder.do(f"call void @model.call(ptr {slots}, i64 {n}, i32 %threads)")
        builder.do("ret void")
        return builder.definition(f"{self._linkage}void @{RUN}({_PARAMETERS})")

    def run_timed(self) -> str:
        builder = Builder(self.declarations)
        slots = self._filled_slots(builder)

        def note_time(n: str) -> None:
            into = builder.fresh(f"getelementptr [2 x i64], ptr %times, i64 {n}")
            clock = f"i32 {time.CLOCK_MONOTONIC}"
            builder.fresh(builder.call("i32", "clock_gettime", [clock, f"ptr {into}"]))

        with builder.loop("%first", "%stop") as n:
            note_time(n)
            builder.do(f"call void @model.call(ptr {slots}, i64 {n}, i32 %threads)")
        note_time("%stop")
        builder.do("ret void")
        parameters = f"{_PARAMETERS}, i64 %first, i64 %stop, ptr %times"
        return builder.definition(f"{self._linkage}void @{RUN_TIMED}({parameters})")

    def _filled_slots(self, builder: Builder) -> str:
        slots, arrays = builder.slot(f"[{len(self._slots)} x i64]"), len(self._program.arrays)
        sizes = _element(builder, "%arguments", arrays)
        builder.do(f"call void @model.fill_slots(ptr {slots}, ptr {sizes}, ptr %arena)")
        with builder.loop("0", str(arrays)) as n:
            _store(builder, _load(builder, "%arguments", n), slots, n)
        builder.do(f"store ptr %weights, ptr {_element(builder, slots, self._slots[_WEIGHTS])}")
        return slots

    def _fill_slots(self) -> str:
        """All but those of the arrays and the weights."""
        builder = Builder(self.declarations)
        sizes = self._sizes(builder)
        cleared = ["ptr %slots", "i8 0", f"i64 {8 * len(self._slots)}", "i1 false"]
        builder.do(builder.call("void", "llvm.memset.p0.i64", cleared))
        builder.do(f"store ptr %arena, ptr {_element(builder, '%slots', self._slots[_ARENA])}")
        for length, slot in self._lengths.items():
            _store(builder, sizes.value(length).ref, "%slots", slot)
        for (points, lengths), slot in self._choices.items():
            values = [sizes.value(Index.of(length)).ref for length in lengths]
            _store(builder, emit_nearest(builder, points, values).ref, "%slots", slot)
        with builder.loop("0", str(len(self._bounds))) as n:
            slot_ref, *bound = _row(builder, "bounds", n, 4)
            both = _load(builder, "%slots", slot_ref), _evaluated(builder, *bound)
            start = builder.intrinsic("umax", *map(partial(Operand, dtype=DType.INT64), both))
            _store(builder, start.ref, "%slots", slot_ref)
        builder.do("ret void")
        head = "internal void @model.fill_slots(ptr %slots, ptr %sizes, ptr %arena)"
        return builder.definition(head)

    def _call(self) -> str:
        builder = Builder(self.declarations)
        most = max((stop - first for _, first, stop in self._versions), default=1)
        words = builder.slot(f"[{most} x i64]")
        choice, first_version = _row(builder, "calls", "%n", 2)
        version = builder.fresh(f"add i64 {first_version}, {_load(builder, '%slots', choice)}")
        number, first, stop = _row(builder, "versions", version, 3)
        with builder.loop(first, stop) as n:
            word = _evaluated(builder, *_row(builder, "sums", n, 3))
            _store(builder, word, words, builder.fresh(f"sub i64 {n}, {first}"))
        kernel = builder.fresh(f"load ptr, ptr {_element(builder, '@model.kernels', number)}")
        workspace, arguments = builder.fresh(f"load ptr, ptr {words}"), _element(builder, words, 1)
        builder.do(f"call void {kernel}(ptr {arguments}, ptr {workspace}, i32 %threads)")
        builder.do("ret void")
        return builder.definition("internal void @model.call(ptr %slots, i64 %n, i32 %threads)")

    def _sizes(self, builder: Builder) -> Indexing:
        indexing = Indexing(builder)
        for n, size in enumerate(self._program.sizes):
            address = builder.hoisted(f"getelementptr i64, ptr %sizes, i64 {n}", 0)
            indexing.set_counter(size, builder.hoisted(f"load i64, ptr {address}", 0))
        return indexing


def _table(name: str, rows: Iterable[Sequence[int]]) -> str:
    numbers = [f"i64 {number}" for row in rows for number in row]
    return f"@model.{name} = private constant [{len(numbers)} x i64] [{', '.join(numbers)}]"


def _row(builder: Builder, table: str, n: str, width: int) -> list[str]:
    start = builder.fresh(f"getelementptr [{width} x i64], ptr @model.{table}, i64 {n}")
    return [_load(builder, start, column) for column in range(width)]


def _evaluated(builder: Builder, base: str, length: str, constant: str) -> str:
    both = f"{_load(builder, '%slots', base)}, {_load(builder, '%slots', length)}"
    return builder.fresh(f"add i64 {builder.fresh(f'add i64 {both}')}, {constant}")


def _element(builder: Builder, array: str, n: str | int) -> str:
    return builder.fresh(f"getelementptr i64, ptr {array}, i64 {n}")


def _load(builder: Builder, array: str, n: str | int) -> str:
    return builder.fresh(f"load i64, ptr {_element(builder, array, n)}")


def _store(builder: Builder, value: str, array: str, n: str | int) -> None:
    builder.do(f"store i64 {value}, ptr {_element(builder, array, n)}")
