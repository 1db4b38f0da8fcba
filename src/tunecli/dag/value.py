"""Expressions as a workload writes them: Python operators, and the rules for mixing types."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

import numpy as np

from tunecli.errors import WorkloadError
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Const, Expr, Unary, accepts, binary, cast
from tunecli.ir.index import Var


def _operator(op: str, swapped: bool = False) -> Callable[[Value, object], Value]:
    def method(self: Value, other: object) -> Value:
        return apply(op, other, self) if swapped else apply(op, self, other)

    return method


class Value:
    """A scalar expression."""

    __array_ufunc__ = None  # A numpy scalar on the left leaves the operation to this class.

    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    @property
    def dtype(self) -> DType:
        return self.expr.dtype

    def astype(self, dtype: object) -> Value:
        return Value(cast(self.expr, as_dtype(dtype)))

    def equal(self, other: object) -> Value:
        return apply("eq", self, other)

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", swapped=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", swapped=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", swapped=True)
    __and__, __rand__ = _operator("and"), _operator("and", swapped=True)
    __or__, __ror__ = _operator("or"), _operator("or", swapped=True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", swapped=True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", swapped=True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", swapped=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swapped=True)
    __le__, __ge__ = _operator("le"), _operator("le", swapped=True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> Value:
        return call("neg", self)

    def __pos__(self) -> Value:
        return self

    def __abs__(self) -> Value:
        return call("abs", self)

    def __invert__(self) -> Value:
        return call("not", self)

    def __bool__(self) -> NoReturn:
        raise WorkloadError(
            "Python's `if`, `and`, `or`, `not`, `max`, `min` and `a < b < c` cannot look into a "
            "tensor expression; use te.if_then_else, te.all, te.any, te.max or te.min"
        )


class ReduceAxis(Value):
    """An axis to reduce over. Its counter starts at 0, wherever its range does."""

    def __init__(self, counter: Var, start: int) -> None:
        super().__init__((Value(counter) + start).expr if start else counter)
        self.counter = counter

    @property
    def var(self) -> Value:
        return Value(self.expr)


def as_dtype(dtype: object) -> DType:
    try:
        # As in TVM, and unlike in numpy, the bare names mean 32 bits.
        name = {"float": "float32", "int": "int32", "uint": "uint32"}.get(str(dtype), dtype)
        return DType.named(name if name == "bfloat16" else np.dtype(name).name)  # type: ignore[arg-type,call-overload,unused-ignore]
    except (TypeError, ValueError):
        raise WorkloadError(f"unknown dtype {dtype!r}; use one of {', '.join(DType)}") from None


def constant(value: float, dtype: DType) -> Const:
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return Const(float(np.array(float(value)).astype(dtype.value)), dtype)
    if not dtype.holds(value, value):
        raise WorkloadError(f"the constant {value} does not fit in {dtype}")
    return Const(int(value), dtype)


def as_expr(value: object, beside: DType | None = None) -> Expr:
    """The expression for `value`. A Python number takes its type from the operand `beside` it."""
    if isinstance(value, Value):
        return value.expr
    if isinstance(value, bool | np.bool_):
        return Const(int(value), DType.BOOL)
    if isinstance(value, int | float | np.integer | np.floating):
        if beside and beside.is_float:
            return constant(float(value), beside)
        if isinstance(value, float | np.floating):
            return constant(float(value), DType.FLOAT32)
        choices = [beside] if beside and beside.bits >= 32 else []
        choices += [DType.INT32, DType.INT64]
        number = int(value)
        return constant(number, next((t for t in choices if t.holds(number, number)), DType.UINT64))
    if scalar := getattr(value, "as_scalar", None):
        return as_expr(scalar())
    raise WorkloadError(f"expected a number or a tensor expression, not {type(value).__name__}")


def unify(a: object, b: object) -> tuple[Expr, Expr]:
    """Both operands in one type: a float over an integer, and else the wider."""
    left = as_expr(a, b.dtype if isinstance(b, Value) else None)
    right = as_expr(b, left.dtype)
    first, second = left.dtype, right.dtype
    if first != second and first.is_integer and second.is_integer and first.bits == second.bits:
        raise WorkloadError(f"{first} and {second} have no common type; convert one with .astype")
    common = max(first, second, key=lambda t: (t.is_float, t.is_integer, t.bits))
    if first != second and first.is_half and second.is_half:
        common = DType.FLOAT32
    return cast(left, common), cast(right, common)


def apply(op: str, a: object, b: object) -> Value:
    left, right = unify(a, b)
    if not accepts(op, left.dtype, 2):
        remedy = "use // or convert" if op == "div" else "convert"
        raise WorkloadError(f"{op} is not defined for {left.dtype}; {remedy} with .astype")
    return Value(binary(op, left, right))


def call(op: str, a: object) -> Value:
    operand = as_expr(a)
    if not accepts(op, operand.dtype, 1):
        raise WorkloadError(f"{op} is not defined for {operand.dtype}; convert with .astype")
    return Value(Unary(op, operand, operand.dtype))
