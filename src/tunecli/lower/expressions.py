"""A stage's expressions in terms of its loop counters and of flat memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tunecli.dag.operation import Reducer
from tunecli.ir.buffer import Buffer
from tunecli.ir.expr import FUSED_ADD, Binary, Expr, Load, binary, cast, rewrite, select
from tunecli.ir.simplify import fold, simplify
from tunecli.ir.stmt import Store
from tunecli.lower.layout import Storage, held_in_range
from tunecli.lower.widen import widened
from tunecli.schedule.bounds import StageBounds


def flattened(bounds: StageBounds, storage: Mapping[Buffer, Storage]) -> tuple[Expr, ...]:
    """The values of the body, and last the reduction's condition."""

    def clamp(node: Expr) -> Expr:
        return held_in_range(node) if isinstance(node, Load) else node

    def flatten(load: Load) -> Expr:
        return storage[load.buffer].element(load.indices)

    expressions = rewrite(simplify(bounds.op.expressions), clamp)
    return widened(simplify(expressions, bounds.axes), flatten)


def identity_of(reducer: Reducer) -> tuple[Expr, ...]:
    return widened(simplify(reducer.identity), lambda load: load)


def merged(reducer: Reducer, left: Sequence[Expr], right: Sequence[Expr]) -> tuple[Expr, ...]:
    operands = dict(zip(reducer.left + reducer.right, (*left, *right)))
    return widened(simplify(reducer.combine), lambda load: operands[load.buffer])


def with_term(
    reducer: Reducer, current: Sequence[Expr], term: Sequence[Expr], where: Expr
) -> tuple[Expr, ...]:
    updated = merged(reducer, current, term)
    return tuple(fold(select(where, _fused(new, old), old)) for new, old in zip(updated, current))


def _fused(updated: Expr, accumulator: Expr) -> Expr:
    """Products are fused only into the additions of a float sum, whose rounding is open anyway.
    Anywhere else, one reader of a product could see it rounded and another not."""

    def added(a: Expr, b: Expr) -> Expr:
        if isinstance(b, Binary) and b.op == "add":
            b = added(b.a, b.b)
        return binary(FUSED_ADD, a, b)

    match updated:
        case Binary("add", total, term, dtype) if dtype.is_float and total is accumulator:
            return added(total, term)
    return updated


def store(
    targets: Sequence[Load], values: Sequence[Expr], prefetches: Sequence[Load] = ()
) -> Store:
    converted = tuple(cast(value, target.dtype) for value, target in zip(values, targets))
    return Store(tuple(targets), converted, tuple(prefetches))
