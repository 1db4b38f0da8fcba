"""Finds a maximum that only keeps exponentials in range, as that of a softmax does.

If every output stays the same when a number is added to the maximum, its gradient is 0. Computing
that 0 would take as long as the rest of a softmax's backward pass.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf

from tunecli.dag.graph import Dag
from tunecli.dag.operation import Compute
from tunecli.ir.buffer import Buffer
from tunecli.ir.expr import (
    Binary,
    Cast,
    Const,
    Expr,
    Load,
    Select,
    Unary,
    binary,
    children,
    walk,
)
from tunecli.ir.index import Index
from tunecli.ir.simplify import as_index, simplify


@dataclass(frozen=True)
class _Change:
    """When the maximum grows by `d`, `x` becomes `x + shift * d` or `x * exp(scale * d)`."""

    shift: float = 0
    scale: float = 0


_NONE = _Change()


def is_cancelled(op: Compute, dag: Dag) -> bool:
    """Whether it is such a maximum. False if there is no proof."""
    if not (op.reducer and op.reducer.op == "max"):
        return False
    # For each tensor that changes: how, and its dimension for each of the maximum's.
    changed = {op.outputs[0]: (_Change(shift=1), [n for n, x in enumerate(op.lengths) if x != 1])}
    for reader in dag.computed:
        if changed.keys().isdisjoint(reader.inputs):
            continue
        if not (isinstance(reader, Compute) and (found := _of_stage(reader, changed))):
            return False
        if found[0] != _NONE:
            changed[reader.outputs[0]] = found
    return changed.keys().isdisjoint(dag.outputs)


def _of_stage(
    op: Compute, changed: Mapping[Buffer, tuple[_Change, list[int]]]
) -> tuple[_Change, list[int]] | None:
    """All of its reads must change with the same element of the maximum."""
    changes: dict[Expr, _Change] = {}
    places: set[tuple[Index | None, ...]] = set()
    for node in walk(op.expressions):
        if (change := _of_node(node, [changes[x] for x in children(node)])) is None:
            return None
        if isinstance(node, Load) and node.buffer in changed:
            change, dimensions = changed[node.buffer]
            places.add(tuple(map(as_index, simplify([node.indices[n] for n in dimensions]))))
        changes[node] = change
    if len(op.body) > 1 or len(places) > 1 or None in (place := places.pop()):
        return None
    if (change := changes[op.body[0]]) == _NONE:
        return change, []
    axes = list(map(Index.of, op.axes))
    passes = not op.reducer or (op.reducer.op == "add" and not change.shift)
    if not passes or any(index not in axes for index in place):
        return None
    return change, [axes.index(index) for index in place if index]


def _of_node(node: Expr, operands: list[_Change]) -> _Change | None:
    if all(x == _NONE for x in operands):
        return _NONE
    a, b = operands[0], operands[-1]
    has_shift, has_scale = any(x.shift for x in operands), any(x.scale for x in operands)
    match node:
        case Cast(_, dtype) if dtype.is_float:
            return a
        case Unary("neg"):
            return _Change(-a.shift, a.scale)
        case Unary("exp") if not has_scale:
            return _Change(scale=a.shift)
        case Unary("log") if not has_shift:
            return _Change(shift=a.scale)
        case Binary("add" | "sub" as op) if a.scale == b.scale:
            return _Change(a.shift + (b.shift if op == "add" else -b.shift), a.scale)
        case Binary("mul" | "div" as op) if not has_shift:
            return _Change(scale=a.scale + (b.scale if op == "mul" else -b.scale))
        case Binary("eq" | "ne") if _tests_for_infinity(node):
            return _NONE
        case Select(_, then, otherwise):
            sides = zip((then, otherwise), operands[1:])
            own = {change for x, change in sides if has_shift or not _is_constant(x, 0)}
            return own.pop() if len(own) == 1 else None
    return None


def _is_constant(node: Expr, value: float) -> bool:
    return isinstance(node, Const) and node.value == value


def _tests_for_infinity(node: Expr) -> bool:
    return isinstance(node, Binary) and node.op in ("eq", "ne") and _is_constant(node.b, -inf)


def with_finite_shifts(dag: Dag, shifts: Sequence[Compute]) -> Dag:
    """Where a stage gives another result if such a maximum is -inf, as attention does for a query
    that sees no key, the arithmetic gets a finite one. Its NaNs would reach every gradient."""
    tests = (x for op in dag.computes for x in walk(op.expressions) if _tests_for_infinity(x))
    tested = {x.buffer for test in tests for x in children(test) if isinstance(x, Load)}
    maxima = tested & {op.outputs[0] for op in shifts}

    def rule(node: Expr) -> Expr:
        match node:
            case Binary("sub", a, Load(tensor) as b) if tensor in maxima:
                return binary("sub", a, binary("max", b, Const(b.dtype.limits[0], b.dtype)))
        return node

    operations = (x.rewritten(rule) if isinstance(x, Compute) else x for x in dag.operations)
    return replace(dag, operations=tuple(operations))
