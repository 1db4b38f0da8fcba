"""The fused operators of ONNX Runtime that optimised transformers have, other than attention."""

from functools import reduce

from tunecli import ops
from tunecli.dag.functions import add, sigmoid
from tunecli.dag.tensor import Tensor
from tunecli.ir.dtype import DType
from tunecli.models.onnx.context import NodeContext, Results
from tunecli.models.onnx.operators.activations import tanh_gelu
from tunecli.models.onnx.operators.indexing import taken
from tunecli.models.onnx.operators.normalisation import normalised, statistics
from tunecli.models.onnx.operators.products import multiplied
from tunecli.models.onnx.operators.slicing import strided
from tunecli.models.onnx.registry import MICROSOFT, operator
from tunecli.ops.arguments import require

_EPSILON = 1e-12


def summed(node: NodeContext, first: Tensor, *others: Tensor | None) -> Tensor:
    """Of those that are present."""
    return reduce(lambda total, x: node.map(add, total, x), filter(None, others), first)


@operator("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def gelu(node: NodeContext) -> Tensor:
    x = summed(node, node.input(), node.optional(1))
    return node.map(tanh_gelu, x) if node.type == "FastGelu" else ops.gelu(x)


@operator("QuickGelu", domain=MICROSOFT)
def quick_gelu(node: NodeContext) -> Tensor:
    alpha = node.attribute("alpha", 1.702)
    return node.map(lambda x: x * sigmoid(x if alpha == 1 else x * alpha), node.input())


@operator("FusedMatMul", domain=MICROSOFT)
def fused_matmul(node: NodeContext) -> Tensor:
    def operand(x: Tensor, letter: str) -> Tensor:
        moves = node.attribute(f"transBatch{letter}")
        return ops.transpose(x, [*range(1, x.ndim - 1), 0, x.ndim - 1]) if moves else x

    a, b = map(operand, node.inputs, "AB")
    y = multiplied(node, a, b, (bool(node.attribute("transA")), bool(node.attribute("transB"))))
    alpha = node.attribute("alpha", 1)
    return y if alpha == 1 else node.map(lambda x: x * alpha, y)


@operator("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(node: NodeContext) -> Results:
    centres, epsilon = node.type == "SkipLayerNormalization", node.attribute("epsilon", _EPSILON)
    require(centres or not (node.wants(1) or node.wants(2)), "its statistics are not supported")
    shift, bias = (node.optional(3), node.optional(4)) if centres else (None, node.optional(3))
    total = summed(node, node.input(0), bias, node.input(1))
    y = normalised(node, total, node.input(2), shift, -1, epsilon, centres)
    return y, *statistics(node, total, -1, epsilon), total


@operator("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(node: NodeContext) -> Results:
    """The second result counts the tokens that the mask keeps, in each batch."""
    tokens, table = node.input(0), node.input(3)
    if node.has(8):
        positions = taken(node, table, node.input(8))
    else:
        node.sizes.require_at_most(tokens.lengths[1], table.lengths[0])
        positions = strided(node, table, {0: (0, 1, tokens.lengths[1])})
    segments = taken(node, node.input(4), node.input(1)) if node.has(1) else None
    total = summed(node, taken(node, node.input(2), tokens), positions, segments)
    epsilon = node.attribute("epsilon", _EPSILON)
    y = normalised(node, total, node.input(5), node.optional(6), -1, epsilon, centres=True)
    if mask := node.optional(7):
        return y, ops.sum(node.map(lambda x: (x == 1).astype(DType.INT32), mask), 1), total
    return y, node.compute(tokens.lengths[:1], lambda _: 0), total
