"""Conversions between floats and the integer *codes* that stand for them.

A code stands for `(code - zero) * scale`. Codes of less than a byte get a byte each. Those from the
file are unsigned, and are read through a mask, which tells a later pass that it can pack them.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from tunecli.dag.functions import const, if_then_else, nearest
from tunecli.dag.reduction import MAX, MIN, comm_reducer
from tunecli.dag.tensor import Tensor, broadcast_read
from tunecli.dag.value import Value, apply
from tunecli.ir.dtype import DType
from tunecli.ir.index import Length, as_length
from tunecli.models.constants import Recipe
from tunecli.models.onnx.builder import dtype_of
from tunecli.models.onnx.context import NodeContext, Results
from tunecli.models.onnx.operators.indexing import taken
from tunecli.models.onnx.operators.shapes import reshaped
from tunecli.models.onnx.registry import MICROSOFT, operator
from tunecli.models.quantised.fields import flat_codes, row_codes
from tunecli.ops.arguments import placed, require
from tunecli.ops.reductions import reduced

# By name, since an older onnx lacks some: the bits of a type, and its least value.
_NARROW = {"UINT2": (2, 0), "INT2": (2, -2), "UINT4": (4, 0), "INT4": (4, -8)}

# A scale or a zero point, given the place of an element.
Parameter = Callable[[Sequence[Value]], Value]


class Codes(NamedTuple):
    """Each element has `bits` if those are given, and is `offset` above its value in the file."""

    tensor: Tensor
    bits: int = 0
    offset: int = 0

    def centred(self, at: Sequence[Value], zero: Parameter | None) -> Value:
        code = self.tensor(*at)
        if self.bits:
            code &= const(2**self.bits - 1, code.dtype)
        value = code.astype(DType.INT32)
        if zero is None:
            return value - self.offset if self.offset else value
        point = zero(at)
        wide = point.dtype.arithmetic if point.dtype.is_float else DType.INT32
        return value.astype(wide) - point.astype(wide)


def codes_at(node: NodeContext, position: int) -> Codes:
    stored, file = node.operands[position], node.builder.file
    if not (isinstance(stored, TensorProto) and (narrow := _narrow(stored.data_type))):
        return Codes(node.input(position))
    bits, least = narrow
    decode = partial(flat_codes, bits=bits, least=least, shape=tuple(stored.dims))
    read = Recipe(decode, file.raw_reader(stored))
    tensor = node.builder.lazy_constant(stored.name, tuple(stored.dims), DType.UINT8, read)
    return Codes(tensor, bits, -least)


def _narrow(element_type: int) -> tuple[int, int] | None:
    return _NARROW.get(TensorProto.DataType.Name(element_type))


def unpacked(node: NodeContext, x: Tensor, bits: int, shape: Sequence[int]) -> Codes:
    """The bytes of `x` as codes of this shape. Each row of those starts at a new byte."""
    *outer, length = shape
    row = -(-length * bits // 8)
    fits = x.dtype is DType.UINT8 and x.length == row * int(np.prod(outer))
    require(fits, f"{x.name!r} should be uint8, with {bits} bits for each of {list(shape)}")
    constants, narrow = node.builder.constants, bits if bits < 8 else 0
    if x in constants:
        read = constants.recipe(partial(row_codes, bits=bits, shape=tuple(map(int, shape))), x)
        return Codes(node.builder.lazy_constant(x.name, shape, x.dtype, read), narrow)
    rows, each = reshaped(node, x, [*outer, row]), 8 // bits

    def field(*at: Value) -> Value:
        byte: Value = rows(*at[:-1], at[-1] // each).astype(DType.INT32)
        return (byte >> at[-1] % each * bits).astype(x.dtype)

    return Codes(node.compute(shape, field), narrow)


def along(
    node: NodeContext, tensor: Tensor, lengths: Sequence[Length], axis: int, block: int = 0
) -> Parameter:
    """A parameter for a whole tensor of these `lengths`, for each index along its `axis`, or for
    each `block` of those."""
    if tensor.length == 1:
        return lambda _: tensor(*[0] * tensor.ndim)
    axis = node.axis(len(lengths), axis)
    if not block:
        vector = node.conformed(tensor, [lengths[axis]])
        return lambda at: vector(at[axis])
    require(block > 0, f"block_size cannot be {block}")
    count = as_length((lengths[axis] + (block - 1)) // block)
    blocks = node.broadcasting_to(tensor, placed([count], [axis], lengths))
    return lambda at: broadcast_read(blocks, placed([at[axis] // block], [axis], at))


def dequantised(
    node: NodeContext,
    codes: Codes,
    scale: Parameter,
    zero: Parameter | None,
    dtype: DType = DType.FLOAT32,
) -> Tensor:
    def element(*at: Value) -> Value:
        value = codes.centred(at, zero).astype(dtype.arithmetic)
        return (value * scale(at).astype(dtype.arithmetic)).astype(dtype, rounds=False)

    return node.compute(codes.tensor.lengths, element, "dequantised")


def code_of(ratio: Value, zero: Value | None, dtype: DType, limits: Sequence[float] = ()) -> Value:
    """Ties go to the even integer. A value beyond the range gets the code at its end."""
    value = nearest(ratio.astype(DType.FLOAT32))
    if zero is not None:
        value += zero.astype(DType.FLOAT32)
    least, greatest = map(float, limits or dtype.limits)
    return apply("min", apply("max", value, least), greatest).astype(dtype)


def _parameters(node: NodeContext, x: Tensor, *tensors: Tensor | None) -> list[Parameter | None]:
    axis, block = node.attribute("axis", 1), node.attribute("block_size", 0)
    return [each and along(node, each, x.lengths, axis, block) for each in tensors]


@operator("DequantizeLinear", domain=MICROSOFT)
@operator("DequantizeLinear")
def dequantize_linear(node: NodeContext) -> Tensor:
    codes, scales = codes_at(node, 0), node.input(1)
    zeros = codes_at(node, 2) if node.has(2) else None
    require(codes.tensor.dtype.is_integer, f"it cannot take {codes.tensor.dtype}")
    if zeros and zeros.offset != codes.offset:  # A QuantizeLinear made the codes, with their signs.
        zeros = Codes(_signed(node, zeros))
    scale, zero = _parameters(node, codes.tensor, scales, zeros and zeros.tensor)
    assert scale
    wanted = node.attribute("output_dtype")
    return dequantised(node, codes, scale, zero, dtype_of(wanted) if wanted else scales.dtype)


def _signed(node: NodeContext, codes: Codes) -> Tensor:
    return node.map(lambda x: x.astype(DType.INT8) - const(codes.offset, "int8"), codes.tensor)


@operator("QuantizeLinear", domain=MICROSOFT)
@operator("QuantizeLinear")
def quantize_linear(node: NodeContext) -> Tensor:
    x, scales = node.input(0), node.input(1)
    zeros, dtype, limits = _result_codes(node)
    scale, zero = _parameters(node, x, scales, zeros)
    assert scale
    wanted = node.attribute("precision")
    precision = dtype_of(wanted) if wanted else scales.dtype
    precision = precision if precision.is_float else DType.FLOAT64

    def element(*at: Value) -> Value:
        a, b = (each.astype(precision).astype(precision.arithmetic) for each in (x(*at), scale(at)))
        return code_of((a / b).astype(precision), zero and zero(at), dtype, limits)

    return node.compute(x.lengths, element, "quantised")


def _result_codes(node: NodeContext) -> tuple[Tensor | None, DType, Sequence[float]]:
    """The zero points of a QuantizeLinear, and the type and the range of its result."""
    zeros = codes_at(node, 2) if node.has(2) else None
    element_type = node.attribute("output_dtype") or TensorProto.UINT8
    narrow = (zeros.bits, -zeros.offset) if zeros else _narrow(element_type)
    if narrow and narrow[0]:
        bits, least = narrow
        return zeros and _signed(node, zeros), DType.INT8, (least, least + 2**bits - 1)
    dtype = zeros.tensor.dtype if zeros else dtype_of(element_type)
    require(dtype.is_integer and dtype.bytes <= 2, f"it cannot give {dtype}")
    return zeros and zeros.tensor, dtype, dtype.limits


_RANGE = comm_reducer(
    lambda a, b: (MIN(a[0], b[0]), MAX(a[1], b[1])),
    lambda low, high: (const(0, low), const(0, high)),
    name="range",
)


def dynamically_quantised(node: NodeContext, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Unsigned bytes, with the scale and the zero point that span the values of `x` and 0."""
    x = x if x.ndim else reshaped(node, x, [1])
    low, high = reduced(
        x, None, False, "range", lambda value, axes: _RANGE((value, value), axis=axes)
    )
    scale = node.map(lambda a, b: if_then_else(a == b, 1.0, (b - a) / 255.0), low, high)
    zero = node.map(lambda a, step: code_of(abs(a) / step, None, DType.UINT8), low, scale)
    codes = node.map(lambda a, step, point: code_of(a / step, point, DType.UINT8), x, scale, zero)
    return codes, scale, zero


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(node: NodeContext) -> Results:
    codes, scale, zero = dynamically_quantised(node, node.input())
    return codes if node.input().ndim else reshaped(node, codes, []), scale, zero


@operator("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(node: NodeContext) -> Tensor:
    codes, scales = codes_at(node, 0), node.input(2)
    zeros = codes_at(node, 3) if node.has(3) else None
    if not codes.bits:
        bits, (*outer, length) = node.choice("bits", (2, 4, 8), 4), codes.tensor.shape
        codes = unpacked(node, codes.tensor, bits, [*outer, length * 8 // bits])
        codes = codes._replace(offset=2 ** (bits - 1))
        zeros = zeros and unpacked(node, zeros.tensor, bits, scales.shape)
    axis, block = node.attribute("quantize_axis", 1), node.attribute("block_size", 128)
    lengths = codes.tensor.lengths
    scale = along(node, scales, lengths, axis, block)
    zero = zeros and along(node, zeros.tensor, lengths, axis, block)
    table = dequantised(node, codes, scale, zero, scales.dtype)
    return taken(
        node, table, node.input(1), node.axis(table.ndim, node.attribute("gather_axis", 0))
    )
