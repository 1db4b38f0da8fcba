"""Operators on quantised tensors. Each is its plain operator between conversions, and the passes on
the graph then keep the arithmetic in integers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from onnx import NodeProto

from tunecli import ops
from tunecli.dag.functions import add, if_then_else, multiply, nearest
from tunecli.dag.reduction import MAX, SUM, reduce_axis
from tunecli.dag.tensor import Tensor, broadcast_read
from tunecli.dag.value import Value
from tunecli.ir.dtype import DType
from tunecli.models.onnx.context import NodeContext, Results
from tunecli.models.onnx.operators.convolution import convolved, with_channel_bias
from tunecli.models.onnx.operators.elementwise import converted
from tunecli.models.onnx.operators.fused import embed_layer_norm, summed
from tunecli.models.onnx.operators.fused_attention import projected_attention
from tunecli.models.onnx.operators.products import multiplied
from tunecli.models.onnx.operators.quantisation import (
    Codes,
    Parameter,
    along,
    code_of,
    dequantised,
    dynamically_quantised,
    unpacked,
)
from tunecli.models.onnx.operators.shapes import reshaped
from tunecli.models.onnx.operators.slicing import joined
from tunecli.models.onnx.registry import MICROSOFT, implementations, operator
from tunecli.models.onnx.schemas import schema_of
from tunecli.ops.arguments import placed, require

_ROWS, _COLUMNS = -2, -1
_INT8_ACTIVATIONS = 4  # The `accuracy_level` that allows them.


def _parameter(node: NodeContext, tensor: Tensor, x: Tensor, axis: int) -> Parameter:
    """One number, a vector along the `axis`, or a tensor that broadcasts to `x`."""
    if tensor.ndim > 1 and tensor.length != 1:
        return partial(broadcast_read, node.broadcasting_to(tensor, x.lengths))
    return along(node, tensor, x.lengths, axis)


def _bytes(x: Tensor) -> Codes:
    require(x.dtype in (DType.INT8, DType.UINT8), f"{x.name!r} should be int8 or uint8")
    return Codes(x)


def _centred(node: NodeContext, x: Tensor, zeros: Tensor | None, axis: int) -> Tensor:
    zero = zeros and _parameter(node, zeros, x, axis)
    return node.compute(x.lengths, lambda *at: _bytes(x).centred(at, zero), "centred")


def _floats(node: NodeContext, position: int, axis: int = 1) -> Tensor:
    """Of an input that its scale and its zero point follow."""
    return _floats_of(node, range(position, position + 3), axis)


def _floats_of(node: NodeContext, positions: Sequence[int], axis: int = 1) -> Tensor:
    """The `positions` are those of the codes, their scale and their zero point."""
    x, zeros = node.input(positions[0]), node.optional(positions[2])
    scale = _parameter(node, node.input(positions[1]), x, axis)
    return dequantised(node, _bytes(x), scale, zeros and _parameter(node, zeros, x, axis))


def _codes(node: NodeContext, y: Tensor, position: int, like: int = 0) -> Tensor:
    """The scale is at `position`. With no zero point after it, the type is input `like`'s."""
    scale, zeros = _parameter(node, node.input(position), y, _ROWS), node.optional(position + 1)
    zero, dtype = zeros and _parameter(node, zeros, y, _ROWS), (zeros or node.input(like)).dtype

    def element(*at: Value) -> Value:
        return code_of(y(*at) / scale(at).astype(y.dtype), zero and zero(at), dtype)

    return node.compute(y.lengths, element, "quantised")


def _integer_product(node: NodeContext, a: Tensor, b: Tensor, *zeros: Tensor | None) -> Tensor:
    return multiplied(
        node, _centred(node, a, zeros[0], _ROWS), _centred(node, b, zeros[1], _COLUMNS)
    )


@operator("MatMulInteger")
def matmul_integer(node: NodeContext) -> Tensor:
    return _integer_product(node, node.input(0), node.input(1), node.optional(2), node.optional(3))


@operator("ConvInteger")
def conv_integer(node: NodeContext) -> Tensor:
    x, w = (_centred(node, node.input(n), node.optional(n + 2), 1 - n) for n in range(2))
    return convolved(node, x, w)


def _scaled(node: NodeContext, sums: Tensor, first: Tensor, second: Tensor) -> Tensor:
    scales = node.map(multiply, first, second)
    return node.map(
        lambda x, scale: (x.astype("float32") * scale).astype(scale.dtype), sums, scales
    )


@operator("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(node: NodeContext) -> Tensor:
    sums = _integer_product(node, node.input(0), node.input(1), node.optional(4), node.optional(5))
    return summed(node, _scaled(node, sums, node.input(2), node.input(3)), node.optional(6))


@operator("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(node: NodeContext) -> Tensor:
    a, scale, zero = dynamically_quantised(node, node.input())
    sums = _integer_product(node, a, node.input(1), zero, node.optional(3))
    return summed(node, _scaled(node, sums, scale, node.input(2)), node.optional(4))


@operator("QLinearMatMul")
def qlinear_matmul(node: NodeContext) -> Tensor:
    return _codes(node, multiplied(node, _floats(node, 0, _ROWS), _floats(node, 3, _COLUMNS)), 6)


def _bias(node: NodeContext, position: int) -> Tensor | None:
    """Its integers have the scale of the products of the inputs 0 and 3."""
    bias, scales = node.optional(position), node.map(multiply, node.input(1), node.input(4))
    return bias and node.map(lambda x, scale: x.astype("float32") * scale, bias, scales)


@operator("QLinearConv")
def qlinear_conv(node: NodeContext) -> Tensor:
    y = convolved(node, _floats(node, 0), _floats(node, 3, 0))
    return _codes(node, with_channel_bias(node, y, _bias(node, 8)), 6)


@operator("QGemm", domain=MICROSOFT)
def qgemm(node: NodeContext) -> Tensor:
    transposed = bool(node.attribute("transA")), bool(node.attribute("transB"))
    a, b = _floats(node, 0), _floats(node, 3, _ROWS if transposed[1] else _COLUMNS)
    y, alpha = (
        summed(node, multiplied(node, a, b, transposed), _bias(node, 6)),
        node.attribute("alpha", 1),
    )
    y = y if alpha == 1 else node.map(lambda x: x * alpha, y)
    return _codes(node, y, 7) if node.has(7) else y


@operator("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def qlinear_arithmetic(node: NodeContext) -> Tensor:
    function = add if node.type == "QLinearAdd" else multiply
    return _codes(node, node.map(function, _floats(node, 0), _floats(node, 3)), 6)


@operator("QLinearWhere", domain=MICROSOFT)
def qlinear_where(node: NodeContext) -> Tensor:
    y = node.map(if_then_else, node.input(0), _floats(node, 1), _floats(node, 4))
    return _codes(node, y, 7, like=1)


@operator("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(node: NodeContext) -> Tensor:
    parts = [_floats(node, n) for n in range(2, len(node.operands), 3)]
    return _codes(node, joined(node, parts, node.attribute("axis")), 0, like=2)


_UNARY = ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool", "ReduceMean")


@operator(*(f"QLinear{name}" for name in _UNARY), domain=MICROSOFT)
def qlinear_unary(node: NodeContext) -> Tensor:
    name, opset = node.type.removeprefix("QLinear"), node.attribute("opset", 13)
    x, is_last = _floats(node, 0), node.attribute("channels_last")
    x = ops.transpose(x, [0, x.ndim - 1, *range(1, x.ndim - 1)]) if is_last else x
    schema = schema_of("", name, opset)
    assert schema
    plain = replace(
        node,
        proto=NodeProto(op_type=name, output=node.proto.output),
        opset=opset,
        attributes={**schema.defaults, **node.attributes},
        operands=[x],
    )
    y = implementations()["", name](plain)
    assert isinstance(y, Tensor)
    return _codes(node, ops.transpose(y, [0, *range(2, y.ndim), 1]) if is_last else y, 3)


@operator("QAttention", domain=MICROSOFT)
def quantised_attention(node: NodeContext) -> Results:
    x, weights = _floats_of(node, (0, 3, 6)), _floats_of(node, (1, 4, 7), _COLUMNS)
    return projected_attention(replace(node, operands=[x, weights, *map(node.optional, (2, 5, 8))]))


@operator("QEmbedLayerNormalization", domain=MICROSOFT)
def quantised_embed_layer_norm(node: NodeContext) -> Results:
    tables = (_floats_of(node, (n, n + 6, n + 11)) if node.has(n) else None for n in range(2, 7))
    operands = [node.input(0), node.optional(1), *tables, node.optional(7)]
    return embed_layer_norm(replace(node, operands=operands))


@operator("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(node: NodeContext) -> Tensor:
    """The sum has an axis for the blocks, and one for the places in a block."""
    depth, columns, block = (node.attribute(name, 0) for name in ("K", "N", "block_size"))
    require(min(depth, columns, block) > 0, "K, N and block_size must be positive")
    require(not node.has(4), "g_idx is not supported")
    node.choice("weight_prepacked", (0,), 0)
    x, count = node.input(), -(-depth // block)
    x = node.conformed(x, placed([depth], [x.ndim - 1], x.lengths))
    *outer, _ = x.lengths
    if count * block > depth:
        x = ops.pad(x, [0] * x.ndim, [*[0] * len(outer), count * block - depth])
    weights = _block_weights(node, [columns, count, block])

    def data(*at: Value) -> Value:
        return x(*at[:-2], at[-2] * block + at[-1]).astype(DType.FLOAT32)

    if node.attribute("accuracy_level") == _INT8_ACTIVATIONS:
        data = _rounded_to_bytes(node, data, [*outer, count, block])
    terms = reduce_axis((0, count), "b"), reduce_axis((0, block), "k")
    y = node.compute(
        [*outer, columns], lambda *at: SUM(data(*at[:-1], *terms) * weights(at[-1], *terms), terms)
    )
    return summed(node, converted(node, y, x.dtype), node.optional(5))


def _block_weights(node: NodeContext, shape: Sequence[int]) -> Tensor:
    bits = node.choice("bits", (2, 4, 8), 4)
    codes = unpacked(node, node.input(1), bits, shape)._replace(offset=2 ** (bits - 1))
    scales, zeros = reshaped(node, node.input(2), shape[:2]), node.optional(3)
    if zeros and zeros.dtype.is_float:
        zeros = reshaped(node, zeros, shape[:2])
    elif zeros:
        zeros = unpacked(node, zeros, bits, shape[:2]).tensor
    return dequantised(node, codes, _by_block(scales), zeros and _by_block(zeros))


def _by_block(tensor: Tensor) -> Parameter:
    return lambda at: tensor(*at[:-1])


def _rounded_to_bytes(
    node: NodeContext, x: Callable[..., Value], shape: Sequence[object]
) -> Tensor:
    """Each block, along the last dimension, gets the scale that makes its largest code 127."""
    k, most = reduce_axis((0, shape[-1]), "k"), float(DType.INT8.limits[1])
    largest = node.compute(shape[:-1], lambda *at: MAX(abs(x(*at, k)), axis=k), "largest")
    scales = node.map(lambda value: value / most, largest)

    def code(*at: Value) -> Value:
        scale = scales(*at[:-1])
        return nearest(x(*at) * if_then_else(scale > 0, 1.0 / scale, 0.0)).astype(DType.INT8)

    return dequantised(node, Codes(node.compute(shape, code, "quantised")), _by_block(scales), None)
