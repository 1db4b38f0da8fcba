"""The scalar functions of the workload language."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from tunecli.dag.value import Value, apply, as_dtype, as_expr, call, constant, unify
from tunecli.errors import WorkloadError
from tunecli.ir.dtype import DType
from tunecli.ir.expr import ROUNDINGS, Expr, binary, cast, loads, select


def _unary(op: str) -> Callable[[object], Value]:
    def function(x: object) -> Value:
        operand = Value(as_expr(x))
        return operand if op in ROUNDINGS and operand.dtype.is_integer else call(op, operand)

    function.__name__ = op
    return function


absolute, exp, log, sqrt, rsqrt = map(_unary, ("abs", "exp", "log", "sqrt", "rsqrt"))
tanh, sigmoid, erf = map(_unary, ("tanh", "sigmoid", "erf"))
floor, ceil, trunc, nearest = map(_unary, ("floor", "ceil", "trunc", "round"))


def power(x: object, y: object) -> Value:
    return apply("pow", x, y)


def floordiv(a: object, b: object) -> Value:
    return apply("floordiv", a, b)


def floormod(a: object, b: object) -> Value:
    return apply("mod", a, b)


def const(value: float, dtype: object = None) -> Value:
    return Value(as_expr(value) if dtype is None else constant(value, as_dtype(dtype)))


def min_value(dtype: object) -> Value:
    """The least finite value of a type."""
    return const(as_dtype(dtype).limits[0], dtype)


def max_value(dtype: object) -> Value:
    """The greatest finite value of a type."""
    return const(as_dtype(dtype).limits[1], dtype)


def if_then_else(cond: object, t: object, f: object) -> Value:
    """`t` where `cond` holds and `f` elsewhere. The branch not taken may read out of bounds."""
    return Value(select(_condition(cond), *unify(t, f)))


def all_of(*conditions: object) -> Value:
    """Whether all conditions hold. One may read out of bounds where an earlier one fails."""
    return _chain("and", conditions)


def any_of(*conditions: object) -> Value:
    """Whether any condition holds. One may read out of bounds where an earlier one holds."""
    return _chain("or", conditions)


def _condition(value: object) -> Expr:
    return cast(as_expr(value), DType.BOOL)


def _chain(op: str, conditions: tuple[object, ...]) -> Value:
    def join(a: Expr, b: Expr) -> Expr:
        if not any(load.indices for load in loads([b])):
            return binary(op, a, b)
        return select(a, b, a) if op == "and" else select(a, a, b)

    if not conditions:
        raise WorkloadError("te.all and te.any need at least one condition")
    return Value(reduce(join, map(_condition, conditions)))
