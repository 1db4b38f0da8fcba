"""Functions of single elements. Operands are converted first, by PyTorch's rules of promotion."""

import math
from typing import Any

import torch

from tunecli.integrations.pytorch.backend.translation import (
    Translation,
    example,
    operator_name,
    rule,
    supported_if,
)

_UNARY = {
    name.lower(): name
    for names in (
        ("Abs", "Neg", "Sqrt", "Reciprocal", "Exp", "Log", "Erf", "Sigmoid", "Relu", "HardSwish"),
        ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Mish"),
        ("Asinh", "Acosh", "Atanh", "Floor", "Ceil", "Round"),
    )
    for name in names
}
_ROUNDINGS = ("floor", "ceil", "round")
_BINARY = {"mul": "Mul", "maximum": "Max", "minimum": "Min"}
_COMPARISONS = {"eq": "Equal", "ne": "Equal", "lt": "Less", "gt": "Greater"}
_COMPARISONS |= {"le": "LessOrEqual", "ge": "GreaterOrEqual"}
_LOGIC = ("and", "or", "xor", "not")
_LOGARITHMS = {"log2": 2, "log10": 10}


def _name(call: Translation) -> str:
    return operator_name(call.node.target)


def _numbers(call: Translation, *names: str) -> list[str]:
    supported_if(call.result.dtype != torch.bool, "of booleans")
    return list(map(call.operand, names))


@rule(*_UNARY)
def unary(call: Translation) -> str:
    supported_if(not call["decimals"], "with decimals")
    (x,) = _numbers(call, "self")
    if _name(call) in _ROUNDINGS and not call.result.is_floating_point():
        return x
    return call.add(_UNARY[_name(call)], x)


@rule("log1p", "expm1")
def near_zero(call: Translation) -> str:
    return call.add(_name(call).capitalize(), call.operand("self"))


@rule(*_LOGARITHMS)
def logarithm(call: Translation) -> str:
    scale = call.value(math.log(_LOGARITHMS[_name(call)]))
    return call.add("Div", call.add("Log", call.operand("self")), scale)


@rule("rsqrt")
def inverse_root(call: Translation) -> str:
    return call.add("Pow", call.operand("self"), call.value(-0.5))


@rule("sign")
def sign(call: Translation) -> str:
    """That of NaN is 0."""
    (x,), zero = _numbers(call, "self"), call.value(0)
    above, below = (call.add(test, x, zero) for test in ("Greater", "Less"))
    return call.add("Where", above, call.value(1), call.add("Where", below, call.value(-1), zero))


@rule("gelu")
def gelu(call: Translation) -> str:
    return call.add("Gelu", call.operand("self"), approximate=call["approximate"])


@rule("silu")
def silu(call: Translation) -> str:
    return call.add("Mul", x := call.operand("self"), call.add("Sigmoid", x))


@rule("leaky_relu")
def leaky_relu(call: Translation) -> str:
    slope = float(call.fixed("negative_slope"))
    return call.add("LeakyRelu", call.operand("self"), alpha=slope)


@rule("elu")
def elu(call: Translation) -> str:
    """It is also `selu` and `celu`."""
    x = call.operand("self")
    curve = call.add("Expm1", call.add("Mul", x, call.operand("input_scale")))
    below = call.add("Mul", curve, call.operand("alpha"))
    unscaled = call.add("Where", call.add("Greater", x, call.value(0)), x, below)
    return call.add("Mul", unscaled, call.operand("scale"))


@rule("exp2")
def power_of_two(call: Translation) -> str:
    return call.add("Pow", call.value(2), call.operand("self"))


@rule("trunc")
def truncate(call: Translation) -> str:
    (x,) = _numbers(call, "self")
    return _truncated(call, x) if call.result.is_floating_point() else x


def _truncated(call: Translation, x: str) -> str:
    is_negative = call.add("Less", x, call.value(0))
    return call.add("Where", is_negative, call.add("Ceil", x), call.add("Floor", x))


@rule("hardsigmoid")
def hard_sigmoid(call: Translation) -> str:
    return call.add("HardSigmoid", call.operand("self"), alpha=1 / 6, beta=0.5)


@rule("clamp", "clamp_min", "clamp_max", "hardtanh")
def clamp(call: Translation) -> str:
    (x,) = _numbers(call, "self")
    for operator, name in ("Max", "min"), ("Max", "min_val"), ("Min", "max"), ("Min", "max_val"):
        if call[name] is not None:
            x = call.add(operator, x, call.operand(name))
    return x


@rule("add", "sub", "rsub")
def add(call: Translation) -> str:
    a, b = _numbers(call, *(("other", "self") if _name(call) == "rsub" else ("self", "other")))
    if call["alpha"] != 1:
        b = call.add("Mul", b, call.operand("alpha"))
    return call.add("Add" if _name(call) == "add" else "Sub", a, b)


@rule(*_BINARY)
def binary(call: Translation) -> str:
    if call.result.dtype == torch.bool:
        operator = "Or" if _name(call) == "maximum" else "And"
        return call.add(operator, call.operand("self"), call.operand("other"))
    return call.add(_BINARY[_name(call)], call.operand("self"), call.operand("other"))


@rule("div", "true_divide", "floor_divide")
def divide(call: Translation) -> str:
    mode = "floor" if _name(call) == "floor_divide" else call["rounding_mode"]
    if mode is None:
        return call.add("Div", call.operand("self"), call.operand("other"))
    a, b = _division_operands(call)
    if call.result.is_floating_point():
        quotient = call.add("Div", a, b)
        return _floored(call, a, b, quotient) if mode == "floor" else _truncated(call, quotient)
    if mode == "floor":
        a = call.add("Sub", a, call.add("Mod", a, b))
    return call.add("Div", a, b)


@rule("remainder", "fmod")
def remainder(call: Translation) -> str:
    a, b = _division_operands(call)
    if _name(call) == "fmod" or not call.result.is_floating_point():
        return call.add("Mod", a, b, fmod=int(_name(call) == "fmod"))
    rest = call.add("Mod", a, b, fmod=1)
    return call.add("Where", _is_opposite(call, rest, b), call.add("Add", rest, b), rest)


def _floored(call: Translation, a: str, b: str, quotient: str) -> str:
    """From the exact remainder, since 1 // 0.1 is 9 although the `quotient` rounds to 10."""
    rest = call.add("Mod", a, b, fmod=1)
    whole = call.add("Round", call.add("Div", call.add("Sub", a, rest), b))
    lower = call.add("Sub", whole, call.value(1))
    floor = call.add("Where", _is_opposite(call, rest, b), lower, whole)
    return call.add("Where", call.add("Equal", b, call.value(0)), quotient, floor)


def _is_opposite(call: Translation, rest: str, divisor: str) -> str:
    """Whether a remainder has the other sign than its divisor."""
    return call.add("Less", call.add("Mul", rest, call.add("Sign", divisor)), call.value(0))


def _division_operands(call: Translation) -> list[str]:
    """PyTorch raises an error where it divides integers by 0."""
    if call.result.is_floating_point():
        supported_if(call.result.dtype.itemsize > 2, f"in {call.result.dtype}, with rounding")
    else:
        divisor = call["other"]
        supported_if(not torch.is_tensor(example(divisor)) and divisor, "by what may be 0")
    return _numbers(call, "self", "other")


@rule("pow")
def power(call: Translation) -> str:
    return call.add("Pow", *_numbers(call, "self", "exponent"))


@rule(*_COMPARISONS)
def compare(call: Translation) -> str:
    dtype = _common_type(call["self"], call["other"])
    a, b = call.operand("self", dtype), call.operand("other", dtype)
    holds = call.add(_COMPARISONS[_name(call)], a, b)
    return call.add("Not", holds) if _name(call) == "ne" else holds


def _common_type(*operands: Any) -> Any:
    """Booleans have no order in ONNX. A symbolic integer promotes as any other does."""
    fakes = (0 if isinstance(x, torch.SymInt) else x for x in map(example, operands))
    dtype = torch.result_type(*(0.0 if isinstance(x, torch.SymFloat) else x for x in fakes))
    return torch.uint8 if dtype == torch.bool else dtype


@rule(*(f"{kind}_{name}" for kind in ("logical", "bitwise") for name in _LOGIC))
def logic(call: Translation) -> str:
    name = _name(call).partition("_")[2]
    operands = map(call.operand, ["self"] if name == "not" else ["self", "other"])
    prefix = "" if call.result.dtype == torch.bool else "Bitwise"
    return call.add(prefix + name.capitalize(), *operands)


@rule("isnan", "isinf")
def classify(call: Translation) -> str:
    supported_if(example(call["self"]).is_floating_point(), "of integers")
    return call.add("IsNaN" if _name(call) == "isnan" else "IsInf", call["self"].name)


@rule("where")
def where(call: Translation) -> str:
    condition = call.operand("condition", torch.bool)
    return call.add("Where", condition, call.operand("self"), call.operand("other"))


@rule("_to_copy", "clone", "lift_fresh_copy")
def convert(call: Translation) -> str:
    return call.operand("self")


@rule("prims.convert_element_type")
def convert_primitive(call: Translation) -> str:
    return call.operand("a")
