"""Arithmetic on arrays that carry a bound on how far a correct kernel may be from them.

Floats are held in float64 and integers exactly. Each operation passes on its operands' errors
and adds its own rounding. A condition that rounding could flip has an error of 1, and a choice
made on it may go either way. An infinite error means that any result is acceptable.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunecli.ir.dtype import DType
from tunecli.ir.expr import COMPARISONS, ROUNDINGS

Array = NDArray[Any]

# Transcendental functions may be off by this many times the machine epsilon, relatively.
FUNCTION_EPSILONS = 4

_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.rint,
}
_OPERATORS: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.mod,
    "pow": np.power,
    "min": np.minimum,
    "max": np.maximum,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": lambda a, b: np.left_shift(a, b & (8 * a.itemsize - 1)),
    "shr": lambda a, b: np.right_shift(a, b & (8 * a.itemsize - 1)),
}


@dataclass(frozen=True)
class Bounded:
    """`value`, give or take `error`, which has the same shape or is None for an exact value."""

    value: Array
    error: Array | None = None

    @property
    def slack(self) -> Array:
        return np.zeros(()) if self.error is None else self.error

    def map(self, rearrange: Callable[[Array], Array]) -> Bounded:
        return Bounded(rearrange(self.value), None if self.error is None else rearrange(self.error))


def holder(dtype: DType) -> str:
    """The numpy type that values of `dtype` are evaluated in."""
    return "float64" if dtype.is_float else dtype.value


def exact(value: object, dtype: DType) -> Bounded:
    return Bounded(np.asarray(value, dtype=holder(dtype)))


def bounded(value: Array, error: Array) -> Bounded:
    value = np.asarray(value)
    if value.dtype.kind != "f" and not np.any(error):
        return Bounded(value)
    return Bounded(value, np.broadcast_to(error, value.shape))


def rounded(value: Array, error: Array | None, dtype: DType, epsilons: float = 1) -> Bounded:
    """Adds the rounding to `dtype`, underflow and overflow included."""
    info = dtype.precision
    size = np.asarray(np.abs(value))
    # float16 may be held in float32 until it is returned, so its overflow is left to the end.
    greatest = dtype.arithmetic.limits[1]
    overflows = not size.max() <= greatest
    if overflows:
        value = np.where(size > greatest, value * np.inf, value)
    size *= epsilons * float(info.eps)
    size += float(info.smallest_subnormal if dtype is DType.FLOAT16 else info.tiny)
    if error is not None:
        size += error
    if overflows:
        unknown = np.isinf(error) & np.isnan(value) if error is not None else False
        size = np.where(np.isfinite(value), size, np.where(unknown, np.inf, 0))
    return Bounded(np.asarray(value), size)


def is_whole(values: Array, dtype: DType, times: float = 1) -> bool:
    """Whether all are integers that stay exact in `dtype`, even when multiplied by `times`."""
    limit = 2.0 ** (dtype.precision.nmant + 1) / max(times, 1)
    parts = (np.asarray(values.flat[:16]), values)  # Most data fail on the first few.
    return all(np.all((np.rint(part) == part) & (np.abs(part) < limit)) for part in parts)


def distance(a: Array, b: Array) -> Array:
    """`|a - b|`; 0 for equal infinities or two NaNs, and infinite for one NaN."""
    gap = np.abs(np.subtract(a, b, dtype=np.float64))
    if np.isnan(gap).any():
        same = (a == b) | ((a != a) & (b != b))
        gap = np.where(same, 0, np.where(np.isnan(gap), np.inf, gap))
    return np.asarray(gap)


def unary(op: str, a: Bounded, dtype: DType) -> Bounded:
    if op in ("neg", "abs", "not"):
        plain: Any = {"neg": np.negative, "abs": np.abs, "not": np.invert}[op]
        return Bounded(np.asarray(plain(a.value)), a.error)
    function = _FUNCTIONS[op]
    value, error = np.asarray(function(a.value)), None
    if a.error is not None:  # All of these functions are monotonic.
        below = a.value - a.error
        if op == "sqrt":  # The allowance for underflow must not put an exact 0 out of the domain.
            below = np.where((below < 0) & (below > -1e-30) & (a.value >= 0), 0, below)
        ends = (distance(function(end), value) for end in (below, a.value + a.error))
        error = np.maximum(*ends)
    if op in ROUNDINGS:
        return Bounded(value, error)
    return rounded(value, error, dtype.arithmetic, FUNCTION_EPSILONS)


def binary(op: str, a: Bounded, b: Bounded, dtype: DType, epsilons: float = 1) -> Bounded:
    """`dtype` is that of the operands; a float result is rounded `epsilons` times."""
    if dtype.is_float and op in ("floordiv", "mod"):
        whole = unary("floor", binary("div", a, b, dtype), dtype)
        return (
            whole if op == "floordiv" else binary("sub", a, binary("mul", whole, b, dtype), dtype)
        )
    value = np.asarray(_OPERATORS[op](a.value, b.value))
    error = None if a.error is None and b.error is None else _passed_on(op, a, b, value)
    if not dtype.is_float or op in COMPARISONS or op in ("min", "max"):
        return Bounded(value) if error is None else bounded(value, error)
    plain = error is None and epsilons == 1 and op in ("add", "sub", "mul")
    if plain and all(is_whole(x, dtype.arithmetic) for x in (a.value, b.value, value)):
        return Bounded(value)
    if op == "pow":
        epsilons *= FUNCTION_EPSILONS
        if dtype is DType.FLOAT64:  # It is exp(y * log(x)), with no wider type to work in.
            growth = np.nan_to_num(np.abs(value * np.log(np.abs(value))), posinf=0) * 2.0**-50
            error = growth if error is None else error + growth
    return rounded(value, error, dtype.arithmetic, epsilons)


def _passed_on(op: str, a: Bounded, b: Bounded, value: Array) -> Array:
    """How far the operands' errors can move the result."""
    x, y, dx, dy = a.value, b.value, a.slack, b.slack
    if op in ("add", "sub"):
        return dx + dy
    if op == "mul":
        return _defined(_size(x) * dy + (_size(y) + dy) * dx)
    if op == "div":
        return _defined((dx + np.abs(value) * dy) / np.maximum(np.abs(y) - dy, 0))
    if op == "pow":
        corners = [np.power(x + s * dx, y + t * dy) for s in (-1, 1) for t in (-1, 1)]
        return np.asarray(np.max([distance(corner, value) for corner in corners], axis=0))
    if op in COMPARISONS:
        return ((distance(x, y) <= dx + dy) & (dx + dy > 0)).astype(np.float64)
    if op in ("min", "max"):
        return np.asarray(np.maximum(dx - _gap(x, value, dx), dy - _gap(y, value, dy)))
    if value.dtype == bool and op in ("and", "or"):
        settled = ((x == (op == "or")) & (dx == 0)) | ((y == (op == "or")) & (dy == 0))
        return np.where(settled, 0.0, np.maximum(dx, dy))
    return np.where(dx + dy > 0, np.inf, 0.0)


def _size(value: Array) -> Array:
    return np.abs(np.asarray(value, dtype=np.float64))


def _gap(operand: Array, winner: Array, most: Array) -> Array:
    return np.where(np.isinf(most), 0, np.minimum(distance(operand, winner), most))


def _defined(error: Array) -> Array:
    """Infinity times zero says nothing about a result."""
    return np.where(np.isnan(error), np.inf, error)


def cast(a: Bounded, source: DType, dtype: DType) -> Bounded:
    if dtype.is_float:
        value = a.value.astype(np.float64)
        if dtype.bits > source.bits or (a.error is None and is_whole(value, dtype)):
            return Bounded(value, a.error)
        return rounded(value, a.error, dtype)
    if dtype is DType.BOOL:
        return binary("ne", a, exact(0, source), source)
    if not source.is_float:
        wraps = a.error is not None and dtype.bits <= source.bits and dtype != source
        error = np.where(a.slack > 0, np.inf, 0.0) if wraps else a.slack
        return bounded(a.value.astype(dtype.value), error)
    whole = unary("trunc", a, source)
    least, greatest = dtype.limits
    fits = (whole.value - whole.slack >= least) & (whole.value + whole.slack < greatest + 1)
    value = np.where(fits, whole.value, 0).astype(dtype.value)
    return bounded(value, np.where(fits, whole.slack, np.inf))


def select(condition: Bounded, then: Bounded, otherwise: Bounded) -> Bounded:
    value = np.where(condition.value, then.value, otherwise.value)
    if condition.error is None and then.error is None and otherwise.error is None:
        return Bounded(value)
    error = np.where(condition.value, then.slack, otherwise.slack)
    if condition.error is not None:
        error = np.where(condition.error > 0, either(then, otherwise).slack, error)
    return bounded(value, error)


def either(a: Bounded, b: Bounded) -> Bounded:
    """`a`, with room for `b` as well."""
    return bounded(
        a.value + np.zeros_like(b.value), np.maximum(a.slack, b.slack) + distance(a.value, b.value)
    )
