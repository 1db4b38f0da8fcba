"""Arithmetic, comparisons, logic and conversions, each of single elements."""

from collections.abc import Callable
from functools import partial, reduce
from math import inf

from tunecli.dag import functions as scalar
from tunecli.dag.functions import const, if_then_else
from tunecli.dag.tensor import Tensor
from tunecli.dag.value import Value, apply
from tunecli.ir.dtype import DType
from tunecli.models.onnx.builder import dtype_of
from tunecli.models.onnx.context import NodeContext
from tunecli.models.onnx.registry import operator
from tunecli.ops.arguments import require

_LARGEST_SPELLED_POWER = 8


def _sign(x: Value) -> Value:
    one = const(1, x.dtype)
    return if_then_else(x > 0, one, if_then_else(x < 0, -one, x))


def _divided(a: Value, b: Value) -> Value:
    """Integers round towards zero. Signs are asked first, since those of sizes are often known."""
    if a.dtype.is_float:
        return a / b
    floor = a // b
    if not a.dtype.is_signed:
        return floor
    rounded_up = if_then_else(a % b == 0, floor, floor + const(1, a.dtype))
    return if_then_else((a < 0) != (b < 0), rounded_up, floor)


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: getattr(scalar, name.lower()) for name in ("Exp", "Expm1", "Log", "Log1p", "Sqrt")},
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
    "Div": _divided,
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
    require(
        node.attribute("axis") is None, "broadcasting at an axis, before opset 7, is not supported"
    )
    return node.map(_FUNCTIONS[node.type], *node.inputs)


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
    base, exponent = node.inputs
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
            return scalar.power(x.astype("float64"), y.astype("float64")).astype(dtype)
        return _integer_power(x, y.astype("int64"))

    return node.map(element, base, exponent)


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
