"""The gradient of each term of a reduction, from that of its result."""

from dataclasses import replace
from math import prod

from tunecli.autodiff.terms import Term, defined, read
from tunecli.dag.dimensions import dimension
from tunecli.dag.operation import Compute, Reducer
from tunecli.dag.value import Value
from tunecli.ir.buffer import Buffer
from tunecli.ir.conditions import conjuncts
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Binary, Const, Expr, Load, Select, binary, cast, rewrite, select
from tunecli.ops.shapes import ravelled


def has_rule(op: Compute, position: int) -> bool:
    """Whether `term_gradient` takes that result."""
    reducer = op.reducer
    return not reducer or _merge_of(reducer, position) == "add" or bool(_beats(reducer, position))


def term_gradient(op: Compute, position: int, gradient: Term) -> Term:
    """For one result of the compute. If that is one of the terms, as a maximum is, the term is
    known by its number: a comparison of values would depend on how each of them was rounded."""
    if not op.reducer:
        return gradient
    gradient = gradient.under(*conjuncts(op.where))
    if not (beats := _beats(op.reducer, position)):
        return gradient
    number = _term_number(op)
    numbering = _numbering(op.reducer, beats, number.dtype)
    names = [*(f"{x.name}.again" for x in op.outputs), f"{op.name}.winner"]
    own = replace(op, name=names[-1], body=(*op.body, number), reducer=numbering)
    return gradient.under(binary("eq", read(defined(own, names)[-1], op.axes), number))


def _term_number(op: Compute) -> Expr:
    lengths = [dimension(axis.length) for axis in op.reduce_axes]
    is_short = prod(axis.extent for axis in op.reduce_axes) < 2**31
    number = ravelled(list(map(Value, op.reduce_axes)), lengths)
    return cast(number.expr, DType.INT32 if is_short else DType.INT64)


def _numbering(reducer: Reducer, beats: Expr, dtype: DType) -> Reducer:
    """With one more result: the number of the term that wins, or of the first of those that tie."""
    left, right = (Buffer(side, (), dtype) for side in "xy")
    a, b = Load(left, ()), Load(right, ())
    number = select(beats, a, select(_swapped(reducer, beats), b, binary("min", a, b)))
    return Reducer(
        (*reducer.left, left),
        (*reducer.right, right),
        (*reducer.combine, number),
        (*reducer.identity, Const(dtype.limits[1], dtype)),
    )


def _beats(reducer: Reducer, position: int) -> Expr | None:
    """If this result is that of one term, the condition that the left operand wins, and would
    from either side. A NaN beats every number, so the gradient goes where the result came from."""
    left, right = reducer.left[position], reducer.right[position]
    if (merge := _merge_of(reducer, position)) in ("max", "min"):
        x, y = Value(Load(left, ())), Value(Load(right, ()))
        return ((x > y if merge == "max" else x < y) | ((x != x) & (y == y))).expr
    match reducer.combine[position]:
        case Select(condition, Load(a), Load(b)) if {a, b} == {left, right}:
            own, other = Value(condition), Value(_swapped(reducer, condition))
            return (own & ~other if a is left else other & ~own).expr
    return None


def _swapped(reducer: Reducer, node: Expr) -> Expr:
    """With the reducer's left and right operands exchanged."""
    others = dict(zip(reducer.left + reducer.right, reducer.right + reducer.left))
    return rewrite([node], lambda x: Load(others[x.buffer], ()) if isinstance(x, Load) else x)[0]


def _merge_of(reducer: Reducer, position: int) -> str | None:
    """The operation that merges this result, if it is one of the three, and no other has a part."""
    match reducer.combine[position]:
        case Binary("add" | "max" | "min" as op, Load(a), Load(b)):
            if {a, b} == {reducer.left[position], reducer.right[position]}:
                return op
    return None
