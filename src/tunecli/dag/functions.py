"""The scalar functions of the workload language."""

import math
from collections.abc import Callable
from functools import partial, reduce

from tunecli.dag.promotion import constant, is_nonnegative, literal
from tunecli.dag.value import Value, apply, as_dtype, as_expr, as_value, call, combined
from tunecli.errors import WorkloadError
from tunecli.ir.dtype import DType
from tunecli.ir.expr import ROUNDINGS, Expr, binary, cast, loads, select


def _unary(op: str) -> Callable[[object], Value]:
    def function(x: object) -> Value:
        operand = as_value(x)
        return operand if op in ROUNDINGS and not operand.dtype.is_float else call(op, operand)

    function.__name__ = op
    return function


def _binary(op: str) -> Callable[[object, object], Value]:
    def function(a: object, b: object) -> Value:
        return apply(op, a, b)

    function.__name__ = op
    return function


absolute, sqrt, rsqrt, sigmoid, erf = map(_unary, ("abs", "sqrt", "rsqrt", "sigmoid", "erf"))
exp, exp2, exp10, expm1 = map(_unary, ("exp", "exp2", "exp10", "expm1"))
log, log2, log10, log1p = map(_unary, ("log", "log2", "log10", "log1p"))
sin, cos, tan, asin, acos, atan = map(_unary, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh = map(_unary, ("sinh", "cosh", "tanh"))
asinh, acosh, atanh = map(_unary, ("asinh", "acosh", "atanh"))
floor, ceil, trunc, nearest = map(_unary, ("floor", "ceil", "trunc", "round"))
bitwise_not, popcount = map(_unary, ("not", "popcount"))

add, subtract, multiply = map(_binary, ("add", "sub", "mul"))
floordiv, floormod = map(_binary, ("floordiv", "mod"))
atan2, hypot, copysign = map(_binary, ("atan2", "hypot", "copysign"))
bitwise_and, bitwise_or, bitwise_xor = map(_binary, ("and", "or", "xor"))
shift_left, shift_right = map(_binary, ("shl", "shr"))


def power(x: object, y: object) -> Value:
    return apply("pow", x, y)


def truncdiv(a: object, b: object) -> Value:
    """The quotient of integers rounded towards zero, as in C. Floats are simply divided."""
    x, y = as_value(a), as_value(b)
    if x.dtype.is_float or y.dtype.is_float:
        return x / y
    quotient = x // y
    if is_nonnegative(x.expr) and is_nonnegative(y.expr):
        return quotient
    one = 1 if quotient.is_weak else const(1, quotient.dtype)
    return if_then_else((x % y != 0) & ((x < 0) != (y < 0)), quotient + one, quotient)


def truncmod(a: object, b: object) -> Value:
    """The remainder with the sign of `a`, as C's `%` and `fmod` give it."""
    x, y = as_value(a), as_value(b)
    remainder = x % y
    if remainder.dtype.is_float:
        return apply("fmod", x, y)
    if is_nonnegative(x.expr) and is_nonnegative(y.expr):
        return remainder
    return if_then_else((remainder != 0) & ((x < 0) != (y < 0)), remainder - y, remainder)


def ceildiv(a: object, b: object) -> Value:
    """The quotient of integers, rounded up."""
    return floordiv(add(a, b) - 1, b)


def sign(x: object) -> Value:
    value = as_value(x)
    dtype = value.dtype
    below = if_then_else(value < 0, const(-1, dtype), value) if dtype.is_signed else value
    return if_then_else(value > 0, const(1, dtype), below)


def isnan(x: object) -> Value:
    return apply("ne", x, x)


def isinf(x: object) -> Value:
    return absolute(x) == math.inf


def isfinite(x: object) -> Value:
    return absolute(x) < math.inf


def ldexp(x: object, exponent: object) -> Value:
    """`x * 2 ** exponent`. The power is applied in halves, as it may overflow on its own."""
    value, whole = as_value(x), as_value(exponent).astype("int32")
    halves = (exp2(n.astype(value.dtype, rounds=False)) for n in (whole // 2, whole - whole // 2))
    return reduce(multiply, halves, value)


def logaddexp(a: object, b: object) -> Value:
    larger = apply("max", a, b)
    gap = if_then_else(apply("eq", a, b), 0, apply("min", a, b) - larger)
    return larger + log1p(exp(gap))


def clz(x: object) -> Value:
    """The number of zeros above an integer's highest one bit, as an int32."""
    value = as_value(x)
    if not value.dtype.is_integer:
        raise WorkloadError(f"clz is not defined for {value.dtype}; convert with .astype")
    bits = value.dtype.bits
    filled = value.astype(f"uint{bits}")
    for step in range(bits.bit_length() - 1):
        filled |= filled >> const(1 << step, filled.dtype)
    return bits - popcount(filled).astype("int32")


def const(value: float, dtype: object = None) -> Value:
    """With a `dtype` it is rounded to that type. Without one it is like the bare number."""
    return as_value(value) if dtype is None else Value(constant(value, as_dtype(dtype)))


def scalar_like(value: float | Value, dtype: DType) -> Value:
    """An operator's argument, such as a padding value, in the type of its tensor."""
    return value if isinstance(value, Value) else Value(literal(value, dtype))


def min_value(dtype: object) -> Value:
    """The least finite value of a type."""
    return const(as_dtype(dtype).limits[0], dtype)


def max_value(dtype: object) -> Value:
    """The greatest finite value of a type."""
    return const(as_dtype(dtype).limits[1], dtype)


def infinity(dtype: object) -> Value:
    return const(math.inf, dtype)


def if_then_else(cond: object, t: object, f: object) -> Value:
    """`t` where `cond` holds and `f` elsewhere. The branch not taken may read out of bounds."""
    return combined("select", partial(select, _condition(cond)), t, f)


def all_of(*conditions: object) -> Value:
    """Whether all conditions hold. One may read out of bounds where an earlier one fails."""
    return _chain("and", conditions)


def any_of(*conditions: object) -> Value:
    """Whether any condition holds. One may read out of bounds where an earlier one holds."""
    return _chain("or", conditions)


def logical_not(condition: object) -> Value:
    return ~Value(_condition(condition))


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
