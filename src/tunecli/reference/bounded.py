"""Arithmetic on arrays that carry a bound on how far a correct kernel may be from them.

Floats are held in float64 and integers exactly. Each operation passes on its operands' errors
and adds its own rounding. A condition that rounding could flip has an error of 1, and a choice
made on it may go either way. An infinite error means that any result is acceptable.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tunecli.ir.dtype import DType
from tunecli.ir.expr import COMPARISONS, ROUNDINGS, TRANSCENDENTALS
from tunecli.reference.values import BINARY, UNARY, Array, distance, evaluation_dtype

# Transcendental functions may be off by this many times the machine epsilon, relatively.
FUNCTION_EPSILONS = 4


@dataclass(frozen=True)
class Bounded:
    """`value`, give or take `error`, which has the same shape or is None for an exact value."""

    value: Array
    error: Array | None = None

    @property
    def slack(self) -> Array:
        """`error`, or zero for an exact value."""
        return np.zeros(()) if self.error is None else self.error

    def map(self, rearrange: Callable[[Array], Array]) -> Bounded:
        return Bounded(rearrange(self.value), None if self.error is None else rearrange(self.error))


def exact(value: object, dtype: DType) -> Bounded:
    return Bounded(np.asarray(value, dtype=evaluation_dtype(dtype)))


def bounded(value: Array, error: Array) -> Bounded:
    value = np.asarray(value)
    if value.dtype.kind != "f" and not np.any(error):
        return Bounded(value)
    return Bounded(value, np.broadcast_to(error, value.shape))


def rounded(value: Array, error: Array | None, dtype: DType, epsilons: float = 1) -> Bounded:
    """Adds the rounding to `dtype`, underflow and overflow included."""
    info = dtype.precision
    size = np.abs(value)
    bound = np.asarray(size * (epsilons * float(info.eps)))
    bound += float(info.smallest_subnormal if dtype is DType.FLOAT16 else info.tiny)
    if error is not None:
        bound += error
    greatest = dtype.limits[1]
    if size.max() + bound.max() <= greatest:
        return Bounded(np.asarray(value), bound)
    overflow = greatest * (1 + float(info.eps) / 4)
    if dtype.is_half and error is not None:  # Its range is short enough for data to end near it.
        bound = np.where(np.abs(size - overflow) < error, np.inf, bound)
    value = np.where((size > overflow) & np.isfinite(bound), value * np.inf, value)
    unknown = np.isinf(error) & np.isnan(value) if error is not None else False
    return Bounded(value, np.where(np.isfinite(value), bound, np.where(unknown, np.inf, 0)))


def stored(result: Bounded, dtype: DType) -> Bounded:
    """Adds the rounding to a 16-bit float. Exact values that the type can hold stay exact."""
    narrow = rounded(result.value, result.error, dtype)
    if result.error is not None:
        return narrow
    kept = distance(result.value.astype(dtype.value), result.value) == 0
    return result if kept.all() else Bounded(narrow.value, np.where(kept, 0, narrow.slack))


def is_exact_integer(values: Array, dtype: DType, times: float = 1) -> bool:
    """Whether all are integers that stay exact in `dtype`, even when multiplied by `times`."""
    limit = 2.0 ** (dtype.precision.nmant + 1) / max(times, 1)
    parts = (np.asarray(values.flat[:16]), values)  # Most data fail on the first few.
    return all(np.all((np.rint(part) == part) & (np.abs(part) < limit)) for part in parts)


def unary(op: str, a: Bounded, dtype: DType) -> Bounded:
    value = np.asarray(UNARY[op](a.value))
    if op in ("neg", "abs", "not"):
        return Bounded(value, a.error)
    if op == "popcount":
        return bounded(value, np.where(a.slack > 0, np.inf, 0.0))
    error = None if a.error is None else _propagated_unary(op, a.value, a.error, value)
    if op in ROUNDINGS:
        return Bounded(value, error)
    return rounded(value, error, dtype.arithmetic, FUNCTION_EPSILONS)


def _propagated_unary(op: str, x: Array, dx: Array, value: Array) -> Array:
    """How far an error in its argument can move a function's value."""
    function, below, above = UNARY[op], x - dx, x + dx
    if op in ("sin", "cos"):
        steepest = np.minimum(np.sqrt(1 - value * value) + dx, 1)
        return np.where(np.isfinite(x), nan_as_unbounded(np.minimum(steepest * dx, 2)), dx)
    if op == "sqrt":  # The allowance for underflow must not put an exact 0 out of the domain.
        below = np.where((below < 0) & (below > -1e-30) & (x >= 0), 0, below)
    # The others move furthest at one of the two ends, unless a pole lies between.
    low, high = function(below), function(above)
    error = np.maximum(distance(low, value), distance(high, value))
    return np.where((high < low) | (dx > 1), np.inf, error) if op == "tan" else np.asarray(error)


def binary(op: str, a: Bounded, b: Bounded, dtype: DType, epsilons: float = 1) -> Bounded:
    """`dtype` is that of the operands; a float result is rounded `epsilons` times."""
    value = np.asarray(BINARY[op](a.value, b.value))
    error = None if a.error is None and b.error is None else _propagated(op, a, b, value)
    if not dtype.is_float or op in COMPARISONS or op in ("min", "max", "fmod", "copysign"):
        return Bounded(value) if error is None else bounded(value, error)
    plain = epsilons == 1 and op in ("add", "sub", "mul")
    if plain and all(is_exact_integer(x, dtype.arithmetic) for x in (a.value, b.value, value)):
        if error is None:
            return Bounded(value)
        return bounded(
            value, np.where(error == 0, 0, rounded(value, error, dtype.arithmetic).slack)
        )
    if op == "floordiv":  # A large quotient is rounded twice before it is made whole.
        if error is None and is_exact_integer(value, dtype.arithmetic, times=8):
            return Bounded(value)
        small = np.abs(value) * dtype.arithmetic.precision.eps < 1 / 4
        result = rounded(value, error, dtype.arithmetic, 4 * epsilons)
        return bounded(result.value, np.where(small, 0 if error is None else error, result.slack))
    if op in TRANSCENDENTALS:
        epsilons *= FUNCTION_EPSILONS
    if op == "pow" and dtype is DType.FLOAT64:  # It is exp(y * log(x)), in no wider type.
        growth = np.nan_to_num(np.abs(value * np.log(np.abs(value))), posinf=0) * 2.0**-50
        error = growth if error is None else error + growth
    return rounded(value, error, dtype.arithmetic, epsilons)


def compared_with_itself(op: str, a: Bounded) -> Bounded:
    """A test for NaN, which only an unbounded error can change."""
    return bounded(BINARY[op](a.value, a.value), np.isinf(a.slack).astype(np.float64))


def _propagated(op: str, a: Bounded, b: Bounded, value: Array) -> Array:
    """How far the operands' errors can move the result."""
    x, y, dx, dy = a.value, b.value, a.slack, b.slack
    if op in ("add", "sub", "hypot"):
        return dx + dy
    if op == "mul":
        return nan_as_unbounded(_size(x) * dy + (_size(y) + dy) * dx)
    if op == "div":
        return nan_as_unbounded((dx + np.abs(value) * dy) / np.maximum(np.abs(y) - dy, 0))
    if op == "atan2":  # With a negative second operand, it jumps as the first changes sign.
        jumps = _may_cross_zero(a) & (y <= dy)
        return np.where(jumps, np.pi + np.abs(value), _at_corners(op, a, b, value))
    if op == "pow":
        has_pole = _may_cross_zero(a) & (y < dy)
        return np.where(has_pole, np.inf, _at_corners(op, a, b, value))
    if op == "copysign":
        return np.where(_may_cross_zero(b), dx + 2 * np.abs(x), dx)
    if op in ("floordiv", "mod", "fmod") and value.dtype.kind == "f":
        quotient = np.floor_divide(x, y)
        steps = np.where(_may_cross_zero(b), np.inf, _at_corners("floordiv", a, b, quotient))
        if op == "floordiv":
            return steps
        return nan_as_unbounded(
            np.where(steps > 0, 2 * np.abs(y), 0) + dx + (np.abs(quotient) + 1) * dy
        )
    if op in COMPARISONS:
        return ((distance(x, y) <= dx + dy) & (dx + dy > 0)).astype(np.float64)
    if op in ("min", "max"):
        return np.asarray(np.maximum(dx - _gap(x, value, dx), dy - _gap(y, value, dy)))
    if value.dtype == bool and op in ("and", "or"):
        settled = ((x == (op == "or")) & (dx == 0)) | ((y == (op == "or")) & (dy == 0))
        return np.where(settled, 0.0, np.maximum(dx, dy))
    return np.where(dx + dy > 0, np.inf, 0.0)


def _may_cross_zero(a: Bounded) -> Array:
    return np.asarray((np.abs(a.value) <= a.slack) & (a.slack > 0))


def _at_corners(op: str, a: Bounded, b: Bounded, value: Array) -> Array:
    ends = [(x.value - x.slack, x.value + x.slack) for x in (a, b)]
    corners = (BINARY[op](x, y) for x in ends[0] for y in ends[1])
    return np.asarray(np.max([distance(corner, value) for corner in corners], axis=0))


def _size(value: Array) -> Array:
    return np.abs(np.asarray(value, dtype=np.float64))


def _gap(operand: Array, winner: Array, most: Array) -> Array:
    return np.where(np.isinf(most), 0, np.minimum(distance(operand, winner), most))


def nan_as_unbounded(error: Array) -> Array:
    """A bound that came out as NaN, as from infinity times zero, accepts any result."""
    return np.where(np.isnan(error), np.inf, error)


def cast(a: Bounded, source: DType, dtype: DType) -> Bounded:
    if dtype.is_float:
        value = a.value.astype(np.float64)
        if dtype.bits > source.bits or (a.error is None and is_exact_integer(value, dtype)):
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
    """`a`, with an error bound that covers `b` as well."""
    return bounded(
        a.value + np.zeros_like(b.value), np.maximum(a.slack, b.slack) + distance(a.value, b.value)
    )
