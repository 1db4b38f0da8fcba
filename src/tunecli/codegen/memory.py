"""Emits loads and stores: scalar, contiguous, strided, gathered and masked."""

from collections.abc import Callable
from math import gcd

from tunecli.codegen import arithmetic
from tunecli.codegen.builder import Builder, Operand, constant, mangled, type_of
from tunecli.codegen.indexing import Indexing
from tunecli.ir.buffer import Buffer, Scope
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Load
from tunecli.ir.index import ZERO, Index


class Memory:
    """An address is an `Index` plus, if data takes part in it, an int64 value. `pointers` has every
    buffer that is not in registers."""

    def __init__(self, builder: Builder, indexing: Indexing, pointers: dict[Buffer, str]) -> None:
        self.builder, self.indexing, self.pointers = builder, indexing, pointers
        self._registers: dict[Buffer, dict[tuple[int, int], str]] = {}

    def release(self, buffers: tuple[Buffer, ...]) -> None:
        """Ends the life of registers, which another version of their tile may divide otherwise."""
        for buffer in buffers:
            self._registers.pop(buffer, None)

    def load(
        self, buffer: Buffer, index: Index, extra: Operand | None, mask: Operand | None
    ) -> Operand:
        """Lanes outside `mask` touch no memory, and give 0."""
        if buffer.scope is Scope.REGISTER:
            return self._load_register(buffer, index)
        value = self._load(buffer, stored_type(buffer), index, extra, mask)
        return arithmetic.convert(self.builder, value, buffer.dtype)

    def store(
        self, buffer: Buffer, index: Index, value: Operand, mask: Operand | None, lanes: int
    ) -> None:
        builder = self.builder
        if buffer.scope is Scope.REGISTER:
            slot = self._register(buffer, index)
            if mask:
                value = builder.select(mask, value, self.load(buffer, index, None, None))
            builder.do(f"store {builder.spread(value, lanes)}, ptr {slot}")
            return
        value = builder.spread(arithmetic.convert(builder, value, stored_type(buffer)), lanes)
        pointer, offsets = self._start(buffer, index, None) or ("", [])
        suffix = mangled(value.dtype, lanes)
        if offsets == list(range(lanes)) and not mask:
            builder.write(buffer, f"store {value}, ptr {pointer}, {self._align(buffer, index, 0)}")
        elif offsets == list(range(lanes)):
            arguments = [str(value), f"ptr {pointer}", str(mask)]
            builder.write(buffer, builder.call("void", f"llvm.masked.store.{suffix}.p0", arguments))
        elif len(offsets) == lanes and not mask:
            for run in _runs(offsets):
                offset, part = offsets[run[0]], builder.picked(value, run)
                at, align = self._at(buffer, pointer, offset), self._align(buffer, index, offset)
                builder.write(buffer, f"store {part}, ptr {at}, {align}")
        else:
            every = mask or constant(1, DType.BOOL, lanes)
            arguments = [str(value), self._each(buffer, index, None, lanes), str(every)]
            function = f"llvm.masked.scatter.{suffix}.v{lanes}p0"
            builder.write(buffer, builder.call("void", function, arguments))

    def address(self, element: Load) -> str:
        (index,) = element.indices
        assert isinstance(index, Index)
        start = self._start(element.buffer, index, None)
        assert start is not None
        return start[0]

    def _load(
        self,
        buffer: Buffer,
        dtype: DType,
        index: Index,
        extra: Operand | None,
        mask: Operand | None,
    ) -> Operand:
        builder = self.builder
        pointer, offsets = self._start(buffer, index, extra) or ("", [])

        def read(offset: int, count: int) -> Operand:
            align = self._align(buffer, None if extra else index, offset)
            instruction = (
                f"load {type_of(dtype, count)}, ptr {self._at(buffer, pointer, offset)}, {align}"
            )
            return Operand(builder.read(buffer, instruction), dtype, count)

        if offsets and not mask:
            return self._collect(read, offsets)
        lanes = max(_lanes(index), extra.lanes if extra else 1, mask.lanes if mask else 1)
        vector, suffix = type_of(dtype, lanes), mangled(dtype, lanes)
        if offsets == list(range(lanes)):
            function, source = f"llvm.masked.load.{suffix}.p0", f"ptr {pointer}"
        else:
            function = f"llvm.masked.gather.{suffix}.v{lanes}p0"
            source = self._each(buffer, index, extra, lanes)
        arguments = [
            source,
            str(mask or constant(1, DType.BOOL, lanes)),
            f"{vector} zeroinitializer",
        ]
        return Operand(
            builder.read(buffer, builder.call(vector, function, arguments)), dtype, lanes
        )

    def _collect(self, read: Callable[[int, int], Operand], offsets: list[int]) -> Operand:
        """The elements at `offsets`, reading nothing before the first or after the last."""
        lanes, low, high = len(offsets), min(offsets), max(offsets)
        if low == high or offsets == list(range(low, low + lanes)):
            return read(low, high - low + 1)
        width = min(lanes, high - low + 1)
        if width < lanes and offsets == list(range(low, high + 1)) * (lanes // width):
            return self._repeated(read(low, width), lanes)
        last = high - width + 1
        if all(offset < low + width or offset >= last for offset in offsets):
            picks = [n - low if n < low + width else width + n - last for n in offsets]
            return self.builder.shuffle(read(low, width), read(last, width), picks)
        elements = [read(offset, 1) for offset in offsets]
        vector = Operand("poison", elements[0].dtype, lanes)
        for lane, element in enumerate(elements):
            vector = vector._replace(
                ref=self.builder.pure(f"insertelement {vector}, {element}, i32 {lane}")
            )
        return vector

    def _repeated(self, run: Operand, lanes: int) -> Operand:
        """As one integer, a short run is broadcast straight from memory."""
        builder, bits = self.builder, run.lanes * run.dtype.bits
        if bits not in (16, 32, 64):
            return builder.shuffle(run, run, [n % run.lanes for n in range(lanes)])
        word = Operand(builder.pure(f"bitcast {run} to i{bits}"), DType(f"int{bits}"))
        words = builder.spread(word, lanes // run.lanes)
        ref = builder.pure(f"bitcast {words} to {type_of(run.dtype, lanes)}")
        return Operand(ref, run.dtype, lanes)

    def _start(
        self, buffer: Buffer, index: Index, extra: Operand | None
    ) -> tuple[str, list[int]] | None:
        """A pointer and each lane's offset from it, if those offsets are constants."""
        if extra and extra.lanes > 1:
            return None
        element = type_of(stored_type(buffer))
        found = self.indexing.address(self.pointers[buffer], element, index)
        if not (found and extra):
            return found
        return self.builder.pure(f"getelementptr {element}, ptr {found[0]}, {extra}"), found[1]

    def _align(self, buffer: Buffer, index: Index | None, offset: int) -> str:
        """What is proven of the address `offset` elements past that of the first lane."""
        elements = 1
        if index is not None and buffer.alignment > 1:
            first = index.substitute({index.lane: ZERO}) if index.lane else index
            elements = gcd(first.offset + offset, *first.terms.values())
        return f"align {gcd(buffer.alignment, elements * buffer.dtype.bytes)}"

    def _at(self, buffer: Buffer, pointer: str, offset: int) -> str:
        if not offset:
            return pointer
        return self.builder.pure(
            f"getelementptr {type_of(stored_type(buffer))}, ptr {pointer}, i64 {offset}"
        )

    def _each(self, buffer: Buffer, index: Index, extra: Operand | None, lanes: int) -> str:
        """A vector with each lane's pointer."""
        builder, offsets = self.builder, self.indexing.value(index)
        if extra:
            offsets = builder.binary(
                "add", arithmetic.convert(builder, offsets, DType.INT64), extra
            )
        element, base = type_of(stored_type(buffer)), self.pointers[buffer]
        ref = builder.pure(f"getelementptr {element}, ptr {base}, {builder.spread(offsets, lanes)}")
        return f"<{lanes} x ptr> {ref}"

    def _register(self, buffer: Buffer, index: Index) -> str:
        """Each vector of a tile is a variable of its own, which LLVM then keeps in a register."""
        lane = index.lane
        assert index.terms == ({lane: 1} if lane else {}), "a register has a constant index"
        slots, lanes = self._registers.setdefault(buffer, {}), _lanes(index)
        if (index.offset, lanes) not in slots:
            slots[index.offset, lanes] = self.builder.slot(type_of(buffer.dtype, lanes))
        return slots[index.offset, lanes]

    def _load_register(self, buffer: Buffer, index: Index) -> Operand:
        """A whole register, or some neighbouring lanes of one."""
        builder, lanes = self.builder, _lanes(index)
        slots = self._registers.get(buffer, {})
        start, width = index.offset, lanes
        if (start, width) not in slots:
            wider = (k for k in slots if k[0] <= index.offset and index.offset + lanes <= sum(k))
            start, width = min(wider, key=lambda key: key[1], default=(start, width))
        slot = slots.get((start, width)) or self._register(buffer, index)
        ref = builder.fresh(f"load {type_of(buffer.dtype, width)}, ptr {slot}")
        whole, first = Operand(ref, buffer.dtype, width), index.offset - start
        return whole if width == lanes else builder.picked(whole, range(first, first + lanes))


def _lanes(index: Index) -> int:
    return lane.extent if (lane := index.lane) else 1


def _runs(offsets: list[int]) -> list[list[int]]:
    """The lanes, in groups that go to consecutive addresses."""
    runs: list[list[int]] = []
    for lane in sorted(range(len(offsets)), key=offsets.__getitem__):
        if runs and offsets[runs[-1][-1]] + 1 == offsets[lane]:
            runs[-1].append(lane)
        else:
            runs.append([lane])
    return runs


def stored_type(buffer: Buffer) -> DType:
    return DType.UINT8 if buffer.dtype is DType.BOOL else buffer.dtype
