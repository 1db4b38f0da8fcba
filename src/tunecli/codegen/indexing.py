"""Emits index arithmetic, each part of it in the outermost loop that has its variables."""

from collections.abc import Iterable

from tunecli.codegen.builder import Builder, Operand, constant, constants
from tunecli.ir.dtype import DType
from tunecli.ir.index import Atom, Division, Index, Minimum, Var

# A pointer, the first lane's offset from it, and each lane's offset from the first.
_Address = tuple[str, int, list[int]]


class Indexing:
    """`counters` has the value and the scope depth of each enclosing loop."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.counters: dict[Var, tuple[str, int]] = {}
        # Each entry holds its index, so that the identity in its key stays taken.
        self._addresses: dict[tuple[str, int], tuple[Index, _Address | None]] = {}

    def value(self, index: Index) -> Operand:
        """An int64 scalar, or a vector of the narrowest convenient type if the lanes differ."""
        if (lane := index.lane) is None:
            return Operand(self._scalar(index)[0], DType.INT64)
        return self._vector(index, lane, DType.INT32 if _fits_int32(index) else DType.INT64)

    def address(self, base: str, element: str, index: Index) -> tuple[str, list[int]] | None:
        """A pointer to the first lane's element, and each lane's offset from that, if those are
        constants. `base` must exist from the start of the function."""
        key = base, id(index.terms)
        if key not in self._addresses:  # Unrolled copies of an access share their terms.
            self._addresses[key] = index, self._address(base, element, index - index.offset)
        if (found := self._addresses[key][1]) is None:
            return None
        pointer, first, offsets = found
        if start := index.offset + first:
            pointer = self.builder.pure(f"getelementptr {element}, ptr {pointer}, i64 {start}")
        return pointer, offsets

    def set_counter(self, var: Var, value: str | None) -> None:
        """Gives a counter its value in the builder's present scope, or ends it with None."""
        self._addresses.clear()
        if value is None:
            del self.counters[var]
        else:
            self.counters[var] = value, self.builder.depth

    def _address(self, base: str, element: str, index: Index) -> _Address | None:
        offsets = [0]
        if lane := index.lane:
            index, own = index.separate({lane})
            if len(own.variables) > 1:
                return None
            offsets = _lane_values(own, lane.extent)
        for term, depth in self._terms(index):
            base = self.builder.hoisted(f"getelementptr {element}, ptr {base}, i64 {term}", depth)
        return base, offsets[0], [offset - offsets[0] for offset in offsets]

    def _terms(self, index: Index) -> list[tuple[str, int]]:
        terms = []
        for atom, weight in index.terms.items():
            ref, depth = self._atom(atom)
            scaled = (
                ref if weight == 1 else self.builder.hoisted(f"mul nsw i64 {ref}, {weight}", depth)
            )
            terms.append((scaled, depth))
        return sorted(terms, key=lambda term: term[1])

    def _scalar(self, index: Index) -> tuple[str, int]:
        total, depth = str(index.offset), 0
        for term, depth in self._terms(index):
            total = (
                term
                if total == "0"
                else self.builder.hoisted(f"add nsw i64 {term}, {total}", depth)
            )
        return total, depth

    def _atom(self, atom: Atom) -> tuple[str, int]:
        if isinstance(atom, Var):
            return self.counters[atom]
        if isinstance(atom, Minimum):
            (a, first), (b, second) = self._scalar(atom.a), self._scalar(atom.b)
            depth = max(first, second)
            instruction = self.builder.call("i64", "llvm.smin.i64", [f"i64 {a}", f"i64 {b}"])
        else:
            dividend, depth = self._scalar(atom.dividend)
            instruction = f"{'urem' if atom.remainder else 'udiv'} i64 {dividend}, {atom.divisor}"
        return self.builder.hoisted(instruction, depth), depth

    def _vector(self, index: Index, lane: Var, dtype: DType) -> Operand:
        builder = self.builder
        shared, own = index.separate({lane})
        total = Operand(self._scalar(shared + own.offset)[0], DType.INT64)
        total = total if dtype is DType.INT64 else builder.convert("trunc", total, dtype)
        for atom, weight in own.terms.items():
            if isinstance(atom, Var):
                term = constants(range(lane.extent), dtype)
            elif isinstance(atom, Minimum):
                term = builder.intrinsic(
                    "smin", self._vector(atom.a, lane, dtype), self._vector(atom.b, lane, dtype)
                )
            else:
                opcode, divisor = (
                    "urem" if atom.remainder else "udiv",
                    constant(atom.divisor, dtype),
                )
                term = builder.binary(opcode, self._vector(atom.dividend, lane, dtype), divisor)
            total = builder.binary(
                "add", total, builder.binary("mul", term, constant(weight, dtype))
            )
        return total


def _lane_values(index: Index, lanes: int) -> list[int]:
    """The value in each lane of an index that has no other variable."""
    total = [index.offset] * lanes
    for atom, weight in index.terms.items():
        values: Iterable[int] = range(lanes)
        if isinstance(atom, Minimum):
            values = map(min, _lane_values(atom.a, lanes), _lane_values(atom.b, lanes))
        elif isinstance(atom, Division):
            dividends = _lane_values(atom.dividend, lanes)
            values = [divmod(each, atom.divisor)[atom.remainder] for each in dividends]
        total = [before + weight * value for before, value in zip(total, values)]
    return total


def _fits_int32(index: Index) -> bool:
    """Sums may wrap on the way; what is divided or compared may not."""
    parts = [
        part
        for atom in index.terms
        if not isinstance(atom, Var)
        for part in ((atom.a, atom.b) if isinstance(atom, Minimum) else (atom.dividend,))
    ]
    return DType.INT32.holds(index.low, index.high) and all(map(_fits_int32, parts))
