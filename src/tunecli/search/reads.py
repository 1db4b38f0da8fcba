"""The reads of a compute in plain numbers, with axes known by their positions."""

from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf, prod

from tunecli.dag.analysis import LONGEST_PERIOD, Access, accesses, cached, case_periods
from tunecli.dag.operation import Compute
from tunecli.ir.buffer import Buffer
from tunecli.ir.index import Division, Index, Minimum, Var

_GATHERED_REUSE = (
    4  # Indices from data for each place that they can name, from which on that counts.
)


@dataclass(frozen=True, slots=True)
class Dimension:
    """An index: the weighted axes in `terms`, plus a constant from `low` to `high`. One from
    data may be anything in that range, and is another number for each value of its `sources`."""

    size: int
    terms: tuple[tuple[int, float], ...]
    low: int
    high: int
    sources: tuple[int, ...] | None = None

    def span(self, spans: Sequence[int]) -> int:
        """The length of the range of the index, as each axis takes its span of values. Under a
        division, those are taken to start at a multiple of the divisor."""
        moved = 0.0
        for axis, weight in self.terms:
            moved += weight * (spans[axis] - 1)
        if self.sources is not None:
            return min(self.size, (int(moved) + 1) * prod(spans[axis] for axis in self.sources))
        return min(self.size, self.high - self.low + int(moved) + 1)


@dataclass(frozen=True, slots=True, eq=False)
class Read:
    """`count` reads of a buffer that differ only in constants, as those of a stencil do.

    `offsets` has the constants of each, by dimension.
    `strides` has each axis's step in row-major elements: 0 if unused, infinite if irregular.
    `moves` has, for each axis, the first dimension that it moves and by how much. A read
    `is_regular` if each index is a weighted sum of axes; `is_exact` if those axes are also distinct
    and cover just the dimension; and `is_reused` if several results read the same element.
    `quotients` has the divisor of each axis that occurs only in a quotient, as `h` in `K[h // 4]`.
    """

    buffer: Buffer
    dimensions: tuple[Dimension, ...]
    strides: tuple[float, ...]
    moves: dict[int, tuple[int, float]]
    is_regular: bool
    is_exact: bool
    is_reused: bool
    quotients: dict[int, int]
    offsets: frozenset[tuple[int, ...]]
    count: int = 1

    @property
    def is_gathered(self) -> bool:
        """Whether an index comes from data."""
        return any(dimension.sources is not None for dimension in self.dimensions)

    def addresses(self, axis: int, count: int) -> int:
        """How many places are read by `count` unrolled iterations of an axis."""
        if not self.strides[axis]:
            return 1
        divisor = self.quotients.get(axis, 1)
        return count if count % divisor and divisor % count else max(count // divisor, 1)

    def places(self, rows: Iterable[tuple[int, int]]) -> int:
        """How many places are read by a tile that unrolls each of those axes so many times. The
        windows of a stencil's neighbouring rows overlap."""
        if len(self.offsets) == 1 or not self.is_regular:
            return self.count * prod(self.addresses(axis, count) for axis, count in rows)
        places: Collection[tuple[float, ...]] = self.offsets
        for axis, count in rows:
            step = [dict(dimension.terms).get(axis, 0) for dimension in self.dimensions]
            places = {
                tuple(start + n * each for start, each in zip(place, step))
                for place in places
                for n in range(count)
            }
        return len(places)

    def slides(self, first: Container[int], second: Container[int]) -> bool:
        """Whether one index sums an axis of each set, as that of a sliding window does."""
        return any(
            any(axis in first for axis, _ in x.terms) and any(axis in second for axis, _ in x.terms)
            for x in self.dimensions
        )

    def box(self, spans: Sequence[int]) -> list[int]:
        """The extents of what is read, as each axis takes its span of values."""
        return [dimension.span(spans) for dimension in self.dimensions]


@cached
def reads_of(op: Compute) -> tuple[Read, ...]:
    merged: dict[object, Read] = {}
    for access in accesses(op):
        read = _read(access, op)
        pattern = (read.buffer, tuple(dimension.terms for dimension in read.dimensions))
        if earlier := merged.get(pattern):
            dimensions = tuple(
                replace(a, low=min(a.low, b.low), high=max(a.high, b.high))
                for a, b in zip(read.dimensions, earlier.dimensions)
            )
            offsets, count = earlier.offsets | read.offsets, earlier.count + 1
            read = replace(
                read, dimensions=dimensions, is_exact=False, offsets=offsets, count=count
            )
        merged[pattern] = read
    return tuple(merged.values())


@cached
def write_of(op: Compute) -> Read:
    """The store of `op`, in the form of a read."""
    access = Access(op.outputs[0], tuple(map(Index.of, op.axes)), frozenset(op.axes))
    return replace(_read(access, op), count=len(op.outputs))


@cached
def address_periods(op: Compute) -> dict[int, int]:
    """By position, the axes that a read divides by a small number. A block whose length is a
    multiple of that shares no element of the operand with its neighbours."""
    atoms = (atom for x in accesses(op) for index in x.indices if index for atom in index.terms)
    return {
        op.all_axes.index(var): atom.divisor
        for atom in atoms
        if isinstance(atom, Division) and atom.divisor <= LONGEST_PERIOD
        for var in atom.variables
        if atom.dividend == Index.of(var)
    }


def has_reuse(op: Compute) -> bool:
    return any(read.is_reused for read in reads_of(op))


def is_shared_by_cases(op: Compute, read: Read) -> bool:
    """Whether the cases of a body take different parts of one element, as of a byte's halves."""
    summed = (axis for axis in case_periods(op) if axis >= len(op.axes))
    is_repeated = any(not read.strides[axis] for axis in summed)
    return is_repeated or not read.quotients.keys().isdisjoint(case_periods(op))


@cached
def slides_over_channels(op: Compute) -> bool:
    """Whether it is a window over data with the channels last, of which no two share an element, as
    a depthwise convolution or a pooling may be. Such a stage is bound by memory."""
    spatial, reduced = range(len(op.axes)), range(len(op.axes), len(op.all_axes))
    return any(
        all(stride or axis.extent == 1 for stride, axis in zip(read.strides, op.all_axes))
        and read.slides(spatial, reduced)
        and not read.slides(spatial[-1:], reduced)
        for read in reads_of(op)
    )


def _read(access: Access, op: Compute) -> Read:
    axes, strides = op.all_axes, [0.0] * len(op.all_axes)
    moves: dict[int, tuple[int, float]] = {}
    dimensions = []
    buffer, indices, row = access.buffer, access.indices, access.buffer.size
    gathers = {number: (index, sources) for number, index, sources in access.gathers}
    for number, (index, size) in enumerate(zip(indices, buffer.shape)):
        row //= size
        if index is None:
            dimensions.append(gathered := _gathered(size, *gathers[number], axes))
            for axis, weight in gathered.terms:
                strides[axis] += weight * row
            for axis in gathered.sources or ():
                strides[axis] = inf
            continue
        terms = sorted((axes.index(var), weight) for var, weight in _slopes(index))
        dimensions.append(Dimension(size, tuple(terms), index.offset, index.offset))
        for axis, weight in terms:
            moves.setdefault(axis, (number, weight))
            strides[axis] += weight * row if axes[axis] in index.terms else inf
    for var in access.axes:
        strides[axes.index(var)] = strides[axes.index(var)] or inf
    atoms = [atom for index in indices if index for atom in index.terms]
    covers = all(x and (x.low, x.high) == (0, n - 1) for x, n in zip(indices, buffer.shape))
    is_regular = None not in indices and inf not in strides
    is_exact = covers and is_regular and len(set(atoms)) == len(atoms)
    is_reused = any(axis.extent > 1 and not stride for axis, stride in zip(op.axes, strides))
    for each in dimensions:
        is_reused |= prod(axes[n].extent for n in each.sources or ()) >= _GATHERED_REUSE * each.size
    quotients = {
        axes.index(var): atom.divisor
        for atom in atoms
        if isinstance(atom, Division) and not atom.remainder and len(atom.variables) == 1
        for var in atom.variables
        if sum(var in other.variables for other in atoms) == 1
    }
    kinds = is_regular, is_exact, is_reused
    offsets = frozenset([tuple(dimension.low for dimension in dimensions)])
    return Read(buffer, (*dimensions,), (*strides,), moves, *kinds, quotients, offsets)


def _gathered(size: int, index: Index, sources: Iterable[Var], axes: Sequence[Var]) -> Dimension:
    """The dimension of an index that is `index` plus a number from data."""
    terms = sorted((axes.index(var), weight) for var, weight in _slopes(index))
    return Dimension(size, tuple(terms), 0, size - 1, tuple(sorted(map(axes.index, sources))))


def _slopes(index: Index) -> Iterator[tuple[Var, float]]:
    for atom, weight in index.terms.items():
        if isinstance(atom, Var):
            yield atom, abs(weight)
        elif isinstance(atom, Minimum):
            parts = (*_slopes(atom.a), *_slopes(atom.b))
            yield from ((var, slope * abs(weight)) for var, slope in parts)
        else:
            assert isinstance(atom, Division), "a search sees fixed sizes"
            scale = abs(weight) / (1 if atom.remainder else atom.divisor)
            yield from ((var, slope * scale) for var, slope in _slopes(atom.dividend))
