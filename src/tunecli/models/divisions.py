"""Takes divisions out of the inner loops of a group that has a product.

Each change rounds about as much as the division did, and comes after a sum that is inexact anyway.
"""

from collections.abc import Sequence
from dataclasses import replace

from tunecli.dag.operation import Compute
from tunecli.dag.promotion import constant
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.ir.expr import (
    Binary,
    Const,
    Expr,
    Load,
    Select,
    Unary,
    binary,
    loads,
    select,
    variables_in,
)
from tunecli.ir.index import Index, Var
from tunecli.ir.simplify import simplify
from tunecli.models.patterns import affine_indices, is_product
from tunecli.rewrites.algebra import are_equal
from tunecli.rewrites.operations import dependents, without_dead
from tunecli.rewrites.products import is_plain_sum

_WIDE = DType.FLOAT32, DType.FLOAT64


def with_few_divisions(group: Sequence[Compute]) -> list[Compute]:
    sums = [op.outputs[0] for op in group if is_product(op) and op.outputs[0].dtype in _WIDE]
    inexact = {*sums, *(tensor for op in dependents(group, sums) for tensor in op.outputs)}

    def multiplied(node: Expr) -> Expr:
        match node:
            case Binary("div", a, Const(value), dtype) if dtype in _WIDE and 1e-9 < value < 1e9:
                if any(load.buffer in inexact for load in loads([a])):
                    return binary("mul", a, constant(1 / value, dtype))
        return node

    producers = {op.outputs[0]: op for op in group}
    stages = [new.rewritten(multiplied) for op in group for new in _divided_last(op, producers)]
    return [op for op in without_dead(stages, group[-1].outputs) if isinstance(op, Compute)]


def _divided_last(op: Compute, producers: dict[Buffer, Compute]) -> list[Compute]:
    """`sum(softmax * v)` becomes `sum(exponentials * v) / total`."""
    match op.body:
        case [Binary("mul", Load() as weights, values, dtype)] if (
            is_plain_sum(op) and dtype in _WIDE
        ):
            quotient, is_guarded = _unguarded(_definition(weights, producers), producers)
        case _:
            return [op]
    match quotient:
        case Binary("div", Load() as raised, Load() as total) if _is_softmax(
            raised, total, producers
        ):
            if not variables_in([total]).isdisjoint(op.reduce_axes):
                return [op]
        case _:
            return [op]
    sums = Buffer.of(op.name, op.lengths, dtype)
    axes = tuple(Var(axis.name, axis.length) for axis in op.axes)
    (divisor,) = simplify([total], dict(zip(op.axes, map(Index.of, axes))))
    value: Expr = binary("div", Load(sums, tuple(map(Index.of, axes))), divisor)
    if is_guarded:
        value = select(binary("ne", divisor, divisor), Const(0.0, dtype), value)
    if _may_have_no_terms(op):
        value = select(binary("eq", divisor, Const(0.0, dtype)), Const(0.0, dtype), value)
    product = replace(op, outputs=(sums,), body=(binary("mul", raised, values),))
    return [product, Compute(op.name, op.outputs, axes, (value,))]


def _may_have_no_terms(op: Compute) -> bool:
    """While it has results, as attention to an empty memory does."""
    own = variables_in(map(Index.of, op.lengths))
    lengths = (Index.of(axis.length) for axis in op.reduce_axes if axis.varies)
    return any(length.low <= 0 and own.isdisjoint(length.variables) for length in lengths)


def _definition(node: Expr, producers: dict[Buffer, Compute]) -> Expr:
    """What a read of a map of the group stands for."""
    if not isinstance(node, Load) or not (op := producers.get(node.buffer)) or op.reducer:
        return node
    indices = affine_indices(node)
    return node if indices is None else simplify(op.body, dict(zip(op.axes, indices)))[0]


def _unguarded(node: Expr, producers: dict[Buffer, Compute]) -> tuple[Expr, bool]:
    """PyTorch turns the NaNs of a softmax into zeros, for a row that sees no key. A row has either
    no NaN or nothing else, and its total tells which."""
    match node:
        case Select(condition, Const(0), value):
            match _definition(condition, producers):
                case Binary("ne", a, b) if are_equal(a, b) and are_equal(a, value):
                    return _definition(value, producers), True
    return node, False


def _is_softmax(raised: Load, total: Load, producers: dict[Buffer, Compute]) -> bool:
    summed = producers.get(total.buffer)
    if not (summed and is_plain_sum(summed) and summed.inputs == (raised.buffer,)):
        return False
    match _definition(raised, producers):
        case Unary("exp", Binary("sub", _, Load(top))) if maximum := producers.get(top):
            is_maximum = maximum.reducer is not None and maximum.reducer.op == "max"
            return is_maximum and isinstance(summed.body[0], Load)
    return False
