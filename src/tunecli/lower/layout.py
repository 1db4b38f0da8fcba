"""Index maps: where each element of a tensor lies in the memory that holds it.

Every access goes through its buffer's map, and every map gives distinct elements distinct
addresses. So the choice of a map can change speed, never a result.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tunecli.dag.analysis import clamped
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Const, Expr, Load, binary
from tunecli.ir.index import Atom, Division, Index, Var
from tunecli.ir.simplify import as_index, simplify
from tunecli.schedule.loops import ceil_div

_MOST_PHASES = 8


@dataclass(frozen=True)
class Digit:
    """`index // divisor % radix` of one dimension. A dimension's top digit takes no remainder."""

    dimension: int
    divisor: int
    radix: int
    top: bool = True


@dataclass(frozen=True)
class IndexMap:
    digits: tuple[Digit, ...]
    strides: tuple[int, ...]
    size: int

    @staticmethod
    def of(
        digits: Sequence[Digit], alignments: Mapping[int, tuple[int, int]] | None = None
    ) -> IndexMap:
        """The digits laid out in order, the last one contiguous."""
        strides, size = [], 1
        for digit in reversed(digits):
            if alignments and digit.top and digit.dimension in alignments:
                factor, offset = alignments[digit.dimension]
                size += (offset - size) % factor
            strides.append(size)
            size *= digit.radix
        return IndexMap(tuple(digits), tuple(reversed(strides)), size)


@dataclass(frozen=True)
class Storage:
    """The flat memory that holds the part of a tensor which begins at `starts`."""

    memory: Buffer
    starts: tuple[Index, ...]
    index_map: IndexMap

    def element(self, indices: Sequence[Expr]) -> Load:
        """An index that is no `Index` must be int64, and belong to a dimension of one digit."""
        parts: list[tuple[Index, int]] = []
        from_data: list[Expr] = []
        for digit, stride in zip(self.index_map.digits, self.index_map.strides):
            index = indices[digit.dimension]
            if isinstance(index, Index):
                value = (index - self.starts[digit.dimension]) // digit.divisor
                parts.append((value if digit.top else value % digit.radix, stride))
            else:
                parts.append((self.starts[digit.dimension], -stride))
                from_data.append(binary("mul", index, Const(stride, DType.INT64)))
        address: Expr = Index.sum(parts).recombined()
        for term in from_data:
            address = binary("add", address, term)
        return Load(self.memory, (address,))


def held_in_range(load: Load) -> Load:
    """A simplified load with each index that has no known bounds clamped to its dimension."""
    sizes = load.buffer.shape
    indices = [as_index(i) or simplify([clamped(i, n)])[0] for i, n in zip(load.indices, sizes)]
    return Load(load.buffer, tuple(indices))


def plain_digits(shape: Sequence[int]) -> list[Digit]:
    return [Digit(dimension, 1, size) for dimension, size in enumerate(shape)]


def reading_order(
    indices: Sequence[Index | None], shape: Sequence[int], depths: Mapping[Var, int]
) -> list[Digit]:
    """Digits that lay a tensor out in the order in which loops read it at `indices`.

    A dimension that tiled loops run through gets a digit for each of them. Any other, such as one
    under a sliding window, stays whole, at the place of its innermost loop. If the innermost loop
    of all strides through it, the elements that this loop reads in one go are put together.
    """

    def place(atom: Atom) -> tuple[int, int]:
        depth = max(depths[var] for var in atom.variables)
        return depth, -_step(atom)

    innermost = max((depth for var, depth in depths.items() if var.extent > 1), default=None)
    placed: list[tuple[tuple[int, int], Digit]] = []
    for dimension, (index, size) in enumerate(zip(indices, shape)):
        terms = sorted(index.terms.items(), key=lambda term: term[1]) if index else []
        weights = [weight for _, weight in terms]
        tiled = (
            index
            and index.offset == 0
            and weights[:1] == [1]
            and all(
                above == weight * (atom.high + 1)
                for (atom, weight), above in zip(terms, weights[1:])
            )
        )
        if not tiled:
            last, step = max(
                ((place(atom), weight) for atom, weight in terms), default=((-1, 0), 1)
            )
            if last == (innermost, -1) and 1 < step <= _MOST_PHASES:
                placed.append((last, Digit(dimension, 1, step, top=False)))
                placed.append((last, Digit(dimension, step, ceil_div(size, step))))
            else:
                placed.append((last, Digit(dimension, 1, size)))
            continue
        for atom, weight in terms:
            top = weight == weights[-1]
            radix = ceil_div(size, weight) if top else atom.high + 1
            placed.append((place(atom), Digit(dimension, weight, radix, top)))
    return [digit for _, digit in sorted(placed, key=lambda entry: entry[0])]


def _step(atom: Atom) -> int:
    """How many iterations of its loop pass before a part of a fused loop changes."""
    if not isinstance(atom, Division):
        return 1
    below = max(map(_step, atom.dividend.terms))
    return below if atom.remainder else below * atom.divisor
