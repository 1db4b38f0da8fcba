"""Finds the reduce axes whose lengths come from data, and how long they are on average.

The length of such an axis is only a bound: in a CSR product it is the number of stored elements.
Counts of arithmetic, the search and the test data all go by the mean that is worked out here.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from math import ceil, prod

from tunecli.dag.graph import Dag
from tunecli.dag.operation import Compute
from tunecli.ir.expr import (
    Binary,
    Cast,
    Const,
    Expr,
    Load,
    Unary,
    children,
    loads,
    substitute,
    variables_in,
    walk,
)
from tunecli.ir.index import Var, VariableExtent, extent_of


@dataclass(frozen=True)
class RaggedAxis:
    """Only terms with `axis < count` are merged. They are read from the offsets in `starts` on.
    `conditions` are the parts of the reduction's `where` that say so. `room` is how many terms
    the tensors hold, which is more than the axis's length if the range has a limit of its own."""

    axis: Var
    count: Expr
    starts: tuple[Expr, ...]
    conditions: tuple[Expr, ...]
    room: int

    @property
    def start_reads(self) -> list[Load]:
        return _distinct_reads(self.starts)

    @property
    def other_reads(self) -> list[Load]:
        """Those that the count depends on, and the starts do not."""
        starts = self.start_reads
        return [x for x in _distinct_reads([self.count]) if not any(_same(x, y) for y in starts)]

    @property
    def pointers(self) -> tuple[Load, int] | None:
        """A read of a tensor of row pointers, and the dimension along which those rise."""
        reads = self.start_reads + self.other_reads
        for a, b in ((a, b) for a in reads for b in reads if a.buffer is b.buffer):
            for dimension, (x, y) in enumerate(zip(a.indices, b.indices)):
                if not _same(x, y) and variables_in([x]):
                    return a, dimension
        return None

    @property
    def rows(self) -> int | None:
        """How many rows lie one after another in the `room`; None if each has the axis's length."""
        if pointers := self.pointers:
            return max(_extents(pointers[0])[pointers[1]] - 1, 1)
        if not self.start_reads or len(self.start_reads + self.other_reads) < 2:
            return None
        read = self.start_reads[0]
        return prod(n for x, n in zip(read.indices, _extents(read)) if variables_in([x]))

    @property
    def mean(self) -> float:
        """Rows that each have room for the longest are taken to be half full."""
        if rows := self.rows:
            return min(self.room / rows, self.axis.extent)
        return self.axis.extent / (2 if self.other_reads else 1)


@lru_cache(maxsize=2048)
def ragged_axes(op: Compute) -> tuple[RaggedAxis, ...]:
    """In the order of the reduce axes."""
    found = []
    parts = walk([op.where], lambda x: children(x) if getattr(x, "op", "") == "and" else ())
    tests = [x for x in parts if isinstance(x, Binary) and x.op in ("lt", "le")]
    for axis in op.reduce_axes:
        limits = [x for x in tests if x.op == "lt" and _is_axis(x.a, axis) and _is_data(x.b, axis)]
        starts = {
            test: side
            for test in tests
            for side in (test.a, test.b)
            if isinstance(side, Binary) and side.op == "add"
            if _is_data(side.a, axis) and axis in variables_in([side.b])
        }
        if limits:
            offsets = tuple(position.a for position in starts.values())
            plain = [position for position in starts.values() if _is_axis(position.b, axis)]
            sides = (zip(load.indices, _extents(load)) for load in loads(op.expressions))
            room = min((n for each in sides for at, n in each if at in plain), default=axis.extent)
            found.append(RaggedAxis(axis, limits[0].b, offsets, (limits[0], *starts), room))
    return tuple(found)


def mean_lengths(op: Compute) -> dict[Var, float]:
    """Of each reduce axis. In a graph from `at_mean_lengths`, they are the axes' own."""
    lengths: dict[Var, float] = {axis: axis.extent for axis in op.reduce_axes}
    return lengths | {x.axis: x.mean for x in ragged_axes(op) if type(x.axis) is Var}


class _MeanAxis(Var):
    """A ragged axis whose length is its mean already."""

    __slots__ = ()


@lru_cache(maxsize=64)
def at_mean_lengths(dag: Dag) -> Dag:
    """The graph that a search looks at. It has the same stages, so the same steps apply."""
    if not any(map(ragged_axes, dag.computes)):
        return dag
    operations = (_at_mean(op) if isinstance(op, Compute) else op for op in dag.operations)
    return replace(dag, operations=tuple(operations), origin=dag.general)


def _at_mean(op: Compute) -> Compute:
    axes: dict[Var, Var] = {
        x.axis: _MeanAxis(x.axis.name, VariableExtent(min(max(ceil(x.mean), 2), x.axis.extent)))
        for x in ragged_axes(op)
    }
    if not axes:
        return op
    *body, where = substitute(op.expressions, axes)
    reduce_axes = tuple(axes.get(axis, axis) for axis in op.reduce_axes)
    return replace(op, body=tuple(body), where=where, reduce_axes=reduce_axes)


def _extents(load: Load) -> list[int]:
    """The shape of a `Tensor` whose lengths vary holds expressions."""
    return list(map(extent_of, load.buffer.lengths))


def _is_axis(node: Expr, axis: Var) -> bool:
    return node is axis or (isinstance(node, Cast) and _is_axis(node.a, axis))


def _is_data(node: Expr, axis: Var) -> bool:
    is_fixed = node.dtype.is_integer and axis not in variables_in([node])
    return is_fixed and bool(_distinct_reads([node]))


def _distinct_reads(roots: tuple[Expr, ...] | list[Expr]) -> list[Load]:
    """Without those that only form the indices of others."""
    found: list[Load] = []
    for node in walk(roots, lambda node: () if isinstance(node, Load) else children(node)):
        if isinstance(node, Load) and not any(_same(node, other) for other in found):
            found.append(node)
    return found


def _same(a: Expr, b: Expr) -> bool:
    """Whether they are spelled alike, conversions aside."""
    match a, b:
        case _ if a is b:
            return True
        case (Cast(inner), other) | (other, Cast(inner)):
            return _same(inner, other)
        case Const(x), Const(y):
            return x == y
        case (Load(x), Load(y)) | (Binary(x), Binary(y)) | (Unary(x), Unary(y)):
            return x == y and all(map(_same, children(a), children(b)))
    return False
