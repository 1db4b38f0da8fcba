"""Arithmetic, comparisons, logic and conversions, each of single elements."""

from collections.abc import Callable
from functools import partial, reduce
from math import inf

from tunecli.dag import functions as scalar
from tunecli.dag.functions import const, if_then_else
from tunecli.dag.tensor import Tensor
from tunecli.dag.value import Value, apply
from tunecli.ir.dtype import DType
from tunecli.ir.index import Index
from tunecli.models.onnx.builder import dtype_of
from tunecli.models.onnx.context import NodeContext
from tunecli.models.onnx.operators.shapes import reshaped
from tunecli.models.onnx.registry import operator
from tunecli.models.onnx.sizes import holds_when_large
from tunecli.models.onnx.static import NotStatic

_LARGEST_SPELLED_POWER = 8


def _sign(x: Value) -> Value:
    one = const(1, x.dtype)
    return if_then_else(x > 0, one, if_then_else(x < 0, -one, x))


def _divided(a: Value, b: Value) -> Value:
    """Integers round towards zero."""
    if a.dtype.is_float:
        return a / b
    floor = a // b
    if not a.dtype.is_signed:
        return floor
    rounded_up = if_then_else(a % b == 0, floor, floor + const(1, a.dtype))
    return if_then_else((a < 0) != (b < 0), rounded_up, floor)


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: getattr(scalar, name.lower()) for name in ("Exp", "Expm1", "Log1p", "Sqrt")},
    **{name: getattr(scalar, name.lower()) for name in ("Sin", "Cos", "Tan", "Floor", "Ceil")},
    **{name: getattr(scalar, name.lower()) for name in ("Asin", "Acos", "Atan", "Sinh", "Cosh")},
    **{name: getattr(scalar, name.lower()) for name in ("Asinh", "Acosh", "Atanh", "Tanh")},
    "Erf": lambda x: scalar.erf(x if x.dtype.is_float else x.astype("float64")).astype(x.dtype),
    "Abs": scalar.absolute,
    "Neg": Value.__neg__,
    "Round": scalar.nearest,
    "Reciprocal": lambda x: 1.0 / x,
    "Sign": _sign,
    "IsNaN": scalar.isnan,
    "Not": scalar.logical_not,
    "BitwiseNot": scalar.bitwise_not,
    "Add": scalar.add,
    "Sub": scalar.subtract,
    "Mul": scalar.multiply,
    **{name: partial(apply, name.lower()) for name in ("And", "Or", "Xor")},
    **{f"Bitwise{name}": partial(apply, name.lower()) for name in ("And", "Or", "Xor")},
    "Equal": partial(apply, "eq"),
    "Less": partial(apply, "lt"),
    "LessOrEqual": partial(apply, "le"),
    "Greater": lambda a, b: a > b,
    "GreaterOrEqual": lambda a, b: a >= b,
    "Where": if_then_else,
}


@operator(*_FUNCTIONS)
def function(node: NodeContext) -> Tensor:
    return node.map(_FUNCTIONS[node.type], *_aligned(node))


def _aligned(node: NodeContext) -> list[Tensor]:
    """Before opset 7, the second input may start at any `axis` of the first."""
    if (axis := node.attribute("axis")) is None:
        return node.inputs
    a, b = node.inputs
    return [a, reshaped(node, b, [*b.lengths, *[1] * (a.ndim - node.axis(a.ndim, axis) - b.ndim)])]


@operator("Div")
def divide(node: NodeContext) -> Tensor:
    a, b = _aligned(node)
    is_plain = _is_count(node, a) and _is_count(node, b)
    return node.map(scalar.floordiv if is_plain else _divided, a, b)


def _is_count(node: NodeContext, x: Tensor) -> bool:
    """Whether it is an integer of sizes that is not negative. Of one like `n - 1` that is required,
    which keeps the arithmetic of shapes simple."""
    if not (x.dtype.is_integer and x.length == 1 and node.builder.is_static(x)):
        return False
    try:
        (value,) = node.builder.static.elements(x)
    except NotStatic:
        return False
    if isinstance(value, Index) and holds_when_large(-value):
        node.sizes.require_at_most(0, value)
        return True
    return isinstance(value, int) and value >= 0


@operator("Sum", "Max", "Min", "Mean")
def variadic(node: NodeContext) -> Tensor:
    merge = partial(apply, {"Max": "max", "Min": "min"}.get(node.type, "add"))
    total = reduce(partial(node.map, merge), node.inputs)
    return node.map(lambda x: x / len(node.operands), total) if node.type == "Mean" else total


@operator("Mod")
def modulo(node: NodeContext) -> Tensor:
    return node.map(scalar.truncmod if node.attribute("fmod") else scalar.floormod, *node.inputs)


@operator("BitShift")
def bit_shift(node: NodeContext) -> Tensor:
    is_left = node.choice("direction", ("LEFT", "RIGHT")) == "LEFT"
    return node.map(scalar.shift_left if is_left else scalar.shift_right, *node.inputs)


@operator("IsInf")
def is_infinite(node: NodeContext) -> Tensor:
    signs = {inf: node.attribute("detect_positive"), -inf: node.attribute("detect_negative")}
    ends = [end for end, is_wanted in signs.items() if is_wanted]
    return node.map(lambda x: scalar.any_of(*[x == end for end in ends] or [False]), node.input())


@operator("Pow")
def power(node: NodeContext) -> Tensor:
    base, exponent = _aligned(node)
    number, dtype = node.number(1), base.dtype

    def element(x: Value, y: Value) -> Value:
        if dtype.is_float and number in (0.5, -0.5):
            return scalar.sqrt(x) if number > 0 else scalar.rsqrt(x)
        if number in range(
            -_LARGEST_SPELLED_POWER if dtype.is_float else 0, _LARGEST_SPELLED_POWER + 1
        ):
            product = reduce(scalar.multiply, [x] * abs(int(number)) or [const(1, dtype)])
            return product if number >= 0 else 1.0 / product
        if dtype.is_float:
            return scalar.power(x, y.astype(dtype, rounds=False))
        if y.dtype.is_float:
            return _truncated(scalar.power(x.astype("float64"), y.astype("float64")), dtype)
        return _integer_power(x, y.astype("int64"))

    return node.map(element, base, exponent)


def _truncated(power: Value, dtype: DType) -> Value:
    """A power that is whole may have been computed a few units in the last place too small."""
    whole = scalar.nearest(power)
    return if_then_else(abs(whole - power) <= abs(power) * 1e-13, whole, power).astype(dtype)


def _integer_power(base: Value, exponent: Value) -> Value:
    """By squaring, which is exact. Beyond an exponent of 63, only 0, 1 and -1 stay in range."""
    one = result = const(1, base.dtype)
    square, count = (
        base,
        if_then_else((exponent < 0) | (exponent > 63), 62 + exponent % 2, exponent),
    )
    for bit in range(6):
        result *= if_then_else((count >> bit) % 2 == 1, square, one)
        square *= square
    return if_then_else((exponent < 0) & (abs(base) != 1), const(0, base.dtype), result)


def converted(node: NodeContext, x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else node.map(lambda value: value.astype(dtype), x)


@operator("Cast")
def cast(node: NodeContext) -> Tensor:
    return converted(node, node.input(), dtype_of(node.attribute("to")))


@operator("CastLike")
def cast_like(node: NodeContext) -> Tensor:
    return converted(node, node.input(), node.input(1).dtype)
