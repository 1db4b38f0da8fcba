"""Bounds narrowed by a mask: a condition on indices becomes the `where` of a reduction, whose loops
then skip what it hides.

The mask may make terms vanish, as the zeros of a triangular matrix do. Or the one reader of the
reduction may use its results only under the mask, as when a triangle of a product is kept.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tunecli.dag.analysis import cached, inlined
from tunecli.dag.operation import Compute, Operation
from tunecli.ir.buffer import Buffer
from tunecli.ir.conditions import conjunction, conjuncts, implied_guards
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Cast, Const, Expr, Load, Select, children, loads, walk
from tunecli.ir.index import Index, Var
from tunecli.ir.simplify import simplify
from tunecli.rewrites.operations import inlinable
from tunecli.rewrites.products import axes_of, factors_of, reindexed

_MOST_FACTORS = 8


@cached
def narrowed(
    operations: tuple[Operation, ...], outputs: tuple[Buffer, ...], stage: int
) -> Compute | None:
    """The stage with the masks in its `where`; None if it is no plain reduction, or has none."""
    op = operations[stage]
    if not isinstance(op, Compute) or not op.reducer or not op.reducer.op or op.is_guarded:
        return None
    direct = [each for each in inlinable(operations, outputs) if each.outputs[0] in op.inputs]
    masks = list(_hiding_terms(inlined(op, tuple(direct))))
    readers = [each for each in operations if op.outputs[0] in each.inputs]
    if len(readers) == 1 and isinstance(readers[0], Compute) and op.outputs[0] not in outputs:
        masks += _hiding_results(readers[0], op)
    masks = [x for x in masks if not loads([x]) and implied_guards(simplify([x])[0])]
    return replace(op, where=conjunction(masks)) if masks else None


def _hiding_terms(op: Compute) -> Iterator[Expr]:
    """Conditions outside which the term is the reducer's identity."""
    assert op.reducer
    term, (identity,) = _uncast(op.body[0]), op.reducer.identity
    assert isinstance(identity, Const)
    factors = factors_of(term, _MOST_FACTORS if op.reducer.op == "add" else 1)
    for value in (_uncast(x.value, op.reducer.op == "add") for x in factors if not x.is_divisor):
        match value:
            case Select(condition, _, Const(hidden)) if hidden == identity.value:
                yield from conjuncts(condition)
            case Select(condition, Const(hidden), _) if hidden == identity.value:
                yield from conjuncts(condition, holds=False)
            case _ if value.dtype is DType.BOOL and op.reducer.op == "add":
                yield from conjuncts(value)


def _uncast(value: Expr, any_type: bool = False) -> Expr:
    """A cast between floats keeps an infinity, and any cast keeps a zero."""
    while isinstance(value, Cast) and (
        any_type or (value.dtype.is_float and value.a.dtype.is_float)
    ):
        value = value.a
    return value


def _hiding_results(reader: Compute, op: Compute) -> Iterator[Expr]:
    """Conditions on the axes of `op`, outside which `reader` does not use its result."""
    reads = [x for x in loads(reader.expressions) if x.buffer is op.outputs[0]]
    places = {children(read) for read in simplify(reads)}
    if len(places) != 1 or (own := _as_axes(places.pop(), op.axes)) is None:
        return
    for choice in (x for x in walk(reader.expressions) if isinstance(x, Select)):
        for holds in (True, False):
            if not _is_read_elsewhere(reader, reads, choice, holds):
                conditions = conjuncts(choice.condition, holds)
                yield from (reindexed(x, own) for x in conditions if axes_of(x) <= own.keys())


def _as_axes(indices: Sequence[Expr], axes: Sequence[Var]) -> dict[Var, Index] | None:
    """For each of the reader's axes among the indices, the producer's that equals it."""
    own = {}
    for index, axis in zip(indices, axes):
        if not isinstance(index, Index):
            return None
        if len(index.variables) == 1 and index == Index.of(*index.variables):
            own[next(iter(index.variables))] = Index.of(axis)
    return own


def _is_read_elsewhere(reader: Compute, reads: list[Load], choice: Select, holds: bool) -> bool:
    """Than in the arm of `choice` that is taken where its condition `holds`, or does not."""
    outside = choice.condition, choice.otherwise if holds else choice.then
    reached = walk(reader.expressions, lambda node: outside if node is choice else children(node))
    return any(read in reached for read in reads)
