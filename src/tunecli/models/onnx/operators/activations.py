"""Activation functions."""

from collections.abc import Callable
from math import pi, sqrt

from tunecli import ops
from tunecli.dag.functions import const, exp, expm1, if_then_else, log1p, sigmoid, tanh
from tunecli.dag.tensor import Tensor
from tunecli.dag.value import Value, apply
from tunecli.models.onnx.context import NodeContext
from tunecli.models.onnx.registry import operator


def _positive_part(x: Value) -> Value:
    return apply("max", x, const(0, x.dtype))


def _hard_sigmoid(x: Value, alpha: float, beta: float) -> Value:
    return _positive_part(apply("min", x * alpha + beta, 1.0))


def _softplus(x: Value) -> Value:
    return _positive_part(x) + log1p(exp(-abs(x)))


def _shrink(x: Value, bias: float, lambd: float) -> Value:
    shrunk = if_then_else(x < -lambd, x + bias, if_then_else(x > lambd, x - bias, 0.0))
    return shrunk.astype(x.dtype, rounds=False)


def tanh_gelu(x: Value) -> Value:
    return x * 0.5 * (1.0 + tanh((x + x * x * x * 0.044715) * sqrt(2 / pi)))


# Each function takes the node's attributes by name.
ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "Relu": _positive_part,
    "Sigmoid": sigmoid,
    "LeakyRelu": lambda x, alpha: if_then_else(x < 0, x * alpha, x),
    "ThresholdedRelu": lambda x, alpha: if_then_else(x > alpha, x, 0.0),
    "Elu": lambda x, alpha: if_then_else(x < 0, expm1(x) * alpha, x),
    "Selu": lambda x, alpha, gamma: if_then_else(x > 0, x, expm1(x) * alpha) * gamma,
    "Celu": lambda x, alpha: if_then_else(x > 0, x, expm1(x / alpha) * alpha),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5),
    "Swish": lambda x, alpha: x * sigmoid(x if alpha == 1 else x * alpha),
    "Softplus": _softplus,
    "Softsign": lambda x: x / (1.0 + abs(x)),
    "Mish": lambda x: x * tanh(_softplus(x)),
    "Shrink": _shrink,
}


@operator(*ACTIVATIONS)
def activation(node: NodeContext) -> Tensor:
    settings = {name: node.attribute(name) for name in node.attributes if name != "consumed_inputs"}
    return node.map(lambda x: ACTIVATIONS[node.type](x, **settings), node.input())


@operator("Gelu")
def gelu(node: NodeContext) -> Tensor:
    is_exact = node.choice("approximate", ("none", "tanh"), "none") == "none"
    return ops.gelu(node.input()) if is_exact else node.map(tanh_gelu, node.input())


@operator("PRelu")
def parametric_relu(node: NodeContext) -> Tensor:
    x, slope = node.inputs
    if node.opset < 7 and slope.ndim == 1 and x.ndim > 2:
        slope = ops.reshape(slope, [-1, *[1] * (x.ndim - 2)])
    return node.map(lambda value, scale: if_then_else(value < 0, value * scale, value), x, slope)


@operator("Clip")
def clip(node: NodeContext) -> Tensor:
    x = node.input()
    low, high = (
        node.scalar(n) if node.has(n) else node.attribute(name)
        for n, name in ((1, "min"), (2, "max"))
    )

    def clipped(value: Value) -> Value:
        for op, end in (("max", low), ("min", high)):
            value = value if end is None else apply(op, value, end)
        return value

    return x if low is None and high is None else node.map(clipped, x)
