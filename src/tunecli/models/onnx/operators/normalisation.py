"""Softmax and the norms."""

from collections.abc import Callable, Sequence

from tunecli import ops
from tunecli.dag.functions import const, if_then_else, rsqrt, sqrt
from tunecli.dag.reduction import SUM, reduce_axis
from tunecli.dag.tensor import Tensor, numbered
from tunecli.dag.value import Value
from tunecli.ir.index import product
from tunecli.models.onnx.builder import dtype_of
from tunecli.models.onnx.context import NodeContext, Results
from tunecli.models.onnx.operators.elementwise import converted
from tunecli.models.onnx.operators.logarithms import log_softmax
from tunecli.models.onnx.operators.shapes import reshaped
from tunecli.models.onnx.registry import operator
from tunecli.ops.arguments import placed, require


def _hardmax(x: Tensor, axis: int) -> Tensor:
    first = ops.argmax(x, axis, keepdims=True)
    return numbered(
        x.shape,
        lambda *at: (first(*placed([0], [axis], at)) == at[axis]).astype(x.dtype),
        "hardmax",
    )


_ALONG_ROWS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "Softmax": ops.softmax,
    "LogSoftmax": log_softmax,
    "Hardmax": _hardmax,
}


@operator(*_ALONG_ROWS)
def softmax(node: NodeContext) -> Tensor:
    """Before opset 13, a row has all the dimensions from the axis on."""
    x, function = node.input(), _ALONG_ROWS[node.type]
    axis = node.axis(x.ndim)
    if node.opset >= 13:
        return function(x, axis)
    rows = reshaped(node, x, [*x.lengths[:axis], product(x.lengths[axis:])])
    return reshaped(node, function(rows, axis), x.lengths)


def _per_channel(node: NodeContext, x: Tensor, positions: Sequence[int]) -> list[Tensor]:
    require(x.ndim >= 2, "it takes two dimensions at least")
    wide = x.dtype.arithmetic
    return [converted(node, node.conformed(node.input(n), x.lengths[1:2]), wide) for n in positions]


def _scaled_by_channel(node: NodeContext, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return node.compute(
        x.lengths, lambda *at: (x(*at) * scale(at[1]) + shift(at[1])).astype(x.dtype, rounds=False)
    )


@operator("BatchNormalization")
def batch_norm(node: NodeContext) -> Results:
    x, epsilon = node.input(), node.attribute("epsilon")
    require(node.attribute("spatial", 1), "statistics for each position are not supported")
    gain, bias, mean, variance = _per_channel(node, x, range(1, 5))
    running: list[Tensor] = []
    if node.attribute("training_mode"):
        others, kept = [0, *range(2, x.ndim)], node.attribute("momentum")
        wide = converted(node, x, mean.dtype)
        measured = ops.mean(wide, others), ops.var(wide, others)
        for old, new in zip((mean, variance), measured):
            blended = node.map(lambda a, b: a * kept + b * (1 - kept), old, new)
            running.append(converted(node, blended, node.input(3).dtype))
        mean, variance = measured
    scale = node.map(lambda g, v: g / sqrt(v + epsilon), gain, variance)
    shift = node.map(lambda b, m, s: b - m * s, bias, mean, scale)
    return _scaled_by_channel(node, x, scale, shift), *running


@operator("InstanceNormalization")
def instance_norm(node: NodeContext) -> Tensor:
    x = node.input()
    require(x.ndim > 2, "it takes three dimensions at least")
    normal = ops.layer_norm(x, axis=range(2, x.ndim), epsilon=node.attribute("epsilon"))
    return _scaled_by_channel(node, normal, *_per_channel(node, x, (1, 2)))


@operator("GroupNormalization")
def group_norm(node: NodeContext) -> Tensor:
    """Before opset 21, the scale and the bias have an element for each group."""
    x, groups = node.input(), node.attribute("num_groups")
    require(x.ndim >= 2 and groups > 0, "it takes two dimensions and one group at least")
    grouped = reshaped(node, x, [x.lengths[0], groups, -1, *x.lengths[2:]])
    normal = ops.layer_norm(grouped, axis=range(2, grouped.ndim), epsilon=node.attribute("epsilon"))
    if node.opset < 21:
        scaled = _scaled_by_channel(node, normal, *_per_channel(node, normal, (1, 2)))
        return reshaped(node, scaled, x.lengths)
    return _scaled_by_channel(
        node, reshaped(node, normal, x.lengths), *_per_channel(node, x, (1, 2))
    )


def normalised(
    node: NodeContext,
    x: Tensor,
    gain: Tensor,
    bias: Tensor | None,
    axis: int,
    epsilon: float,
    centres: bool,
) -> Tensor:
    """The layer norm over the dimensions from `axis` on, or without `centres` the RMS norm."""
    axes = range(node.axis(x.ndim, axis), x.ndim)
    fits = all(
        each is None or (each.lengths == x.lengths[axes[0] :] and each.dtype is x.dtype)
        for each in (gain, bias)
    )
    if centres:
        y = ops.layer_norm(x, gain if fits else None, bias if fits else None, axes, epsilon)
    else:
        y = ops.rms_norm(x, gain if fits else None, axes, epsilon)
    if not fits:
        y = node.map(lambda v, g: v.astype(g.dtype) * g, y, node.broadcasting_to(gain, x.lengths))
    if bias is None or (fits and centres):
        return y
    return node.map(Value.__add__, y, node.broadcasting_to(bias, x.lengths))


@operator("LayerNormalization")
def layer_norm(node: NodeContext) -> Results:
    x, axis, epsilon = node.input(), node.attribute("axis", -1), node.attribute("epsilon", 1e-5)
    y = normalised(node, x, node.input(1), node.optional(2), axis, epsilon, centres=True)
    return y, *statistics(node, x, axis, epsilon)


def statistics(node: NodeContext, x: Tensor, axis: int, epsilon: float) -> list[Tensor | None]:
    """The mean and the inverse deviation, if the node has them as its second and third outputs."""
    if not (node.wants(1) or node.wants(2)):
        return [None, None]
    wide = converted(node, x, dtype_of(node.attribute("stash_type", 1)))
    axes = range(node.axis(x.ndim, axis), x.ndim)
    inverse = node.map(lambda v: rsqrt(v + epsilon), ops.var(wide, axes, keepdims=True))
    return [ops.mean(wide, axes, keepdims=True), inverse]


@operator("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(node: NodeContext) -> Tensor:
    axis, epsilon = node.attribute("axis", -1), node.attribute("epsilon", 1e-5)
    return normalised(node, node.input(0), node.input(1), None, axis, epsilon, centres=False)


@operator("LpNormalization")
def lp_norm(node: NodeContext) -> Tensor:
    x, is_euclidean = node.input(), node.choice("p", (1, 2)) == 2
    terms = node.map((lambda v: v * v) if is_euclidean else abs, x)
    total = ops.sum(terms, node.axis(x.ndim), keepdims=True)
    return node.map(
        lambda v, t: if_then_else(t == 0, const(0, x.dtype), v / (sqrt(t) if is_euclidean else t)),
        x,
        total,
    )


@operator("LRN")
def local_response_norm(node: NodeContext) -> Tensor:
    x, size = node.input(), node.attribute("size")
    require(x.ndim >= 2 and size > 0, "it takes two dimensions at least, and a positive size")
    alpha, beta, bias = map(node.attribute, ("alpha", "beta", "bias"))
    before, after = (placed([n], [1], [0] * x.ndim) for n in ((size - 1) // 2, size // 2))
    squares = ops.pad(
        node.map(lambda v: v * v, converted(node, x, x.dtype.arithmetic)), before, after
    )
    k = reduce_axis((0, size), "k")
    total = node.compute(x.lengths, lambda *at: SUM(squares(at[0], at[1] + k, *at[2:]), axis=k))
    result = node.map(lambda v, t: v * (bias + t * (alpha / size)) ** -beta, x, total)
    return converted(node, result, x.dtype)
