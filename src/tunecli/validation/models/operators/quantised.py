"""Operators on quantised tensors. Integers are summed in float64, which holds them exactly."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from tunecli.reference.values import Array
from tunecli.validation.models.operators.attention import projected_attention
from tunecli.validation.models.operators.basic import softmax
from tunecli.validation.models.operators.fused import embed_layer_norm
from tunecli.validation.models.operators.table import MICROSOFT, OperatorTable
from tunecli.validation.models.operators.windows import average_pool, by_channel, conv

table = OperatorTable()


def _spread(parameter: Array, x: Array, axis: int, block_size: int = 0) -> Array:
    """A scale or a zero point, in a shape that broadcasts to `x`."""
    if parameter.size == 1:
        return parameter.reshape(())
    if block_size:
        return parameter.take(np.arange(x.shape[axis]) // block_size, axis)
    return parameter.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


def _centred(x: Array, zero: Array | None, axis: int) -> Array:
    return x.astype(np.float64) - (0 if zero is None else _spread(zero, x, axis))


def _rounded(x: Array, zero: Array) -> Array:
    limits = np.iinfo(zero.dtype)
    return np.asarray(np.clip(np.rint(x) + zero, limits.min, limits.max), zero.dtype)


@table.add("DequantizeLinear", MICROSOFT)
@table.add("DequantizeLinear")
def dequantize_linear(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    y = x.astype(np.float32)
    if zero is not None:
        y -= _spread(zero.astype(np.float32), x, axis, block_size)
    dtype = tensor_dtype_to_np_dtype(output_dtype) if output_dtype else scale.dtype
    return np.asarray(y * _spread(scale, x, axis, block_size), dtype)


@table.add("QuantizeLinear", MICROSOFT)
def quantize_linear(x: Array, scale: Array, zero: Array | None = None, *, axis: int = 1) -> Array:
    zero = np.zeros((), np.uint8) if zero is None else zero
    return _rounded(x / _spread(scale, x, axis), _spread(zero, x, axis))


def _product(a: Array, b: Array, a_zero: Array | None, b_zero: Array | None) -> Array:
    """A vector of zero points is for the rows of `a`, or the columns of `b`."""
    a_zero, b_zero = (np.zeros(()) if zero is None else zero for zero in (a_zero, b_zero))
    return np.asarray((a - _by_row(a_zero).astype(np.float64)) @ (b - b_zero.astype(np.float64)))


def _by_row(parameter: Array) -> Array:
    return parameter[:, None] if parameter.ndim == 1 and parameter.size > 1 else parameter


@table.add("MatMulInteger")
def matmul_integer(
    a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Array:
    return _product(a, b, a_zero, b_zero).astype(np.int64).astype(np.int32)


@table.add("QLinearMatMul")
def qlinear_matmul(
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    scale: Array,
    zero: Array,
) -> Array:
    return _rounded(_product(a, b, a_zero, b_zero) * (_by_row(a_scale) * b_scale / scale), zero)


@table.add("ConvInteger")
def conv_integer(
    x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None, **window: Any
) -> Array:
    return conv(_centred(x, x_zero, 1), _centred(w, w_zero, 0), **window).astype(np.int32)


@table.add("QLinearConv")
def qlinear_conv(
    x: Array,
    x_scale: Array,
    x_zero: Array,
    w: Array,
    w_scale: Array,
    w_zero: Array,
    scale: Array,
    zero: Array,
    bias: Array | None = None,
    **window: Any,
) -> Array:
    sums = conv(_centred(x, x_zero, 1), _centred(w, w_zero, 0), bias, **window)
    return _rounded(sums * by_channel(x_scale * w_scale / scale, x.ndim), zero)


def _unpacked(packed: Array, bits: int) -> Array:
    """The fields of each byte in the last dimension, lowest first."""
    fields = [(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    return np.stack(fields, -1).reshape(*packed.shape[:-1], -1)


@table.add("MatMulNBits", MICROSOFT)
def matmul_n_bits(
    a: Array,
    b: Array,
    scales: Array,
    zeros: Array | None = None,
    blocks_of_rows: Array | None = None,
    bias: Array | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Array:
    scales = scales.reshape(N, -1)
    if zeros is None:
        zeros = np.full(scales.shape, 2 ** (bits - 1), np.uint8)
    elif zeros.dtype == np.uint8:
        zeros = _unpacked(zeros.reshape(N, -1), bits)
    block = np.arange(K) // block_size if blocks_of_rows is None else blocks_of_rows[:K]
    weights = _unpacked(b.reshape(N, -1), bits)[:, :K].astype(a.dtype)
    weights -= zeros.reshape(N, -1).take(block, 1)
    weights *= scales.take(block, 1)
    data = _in_bytes(a, block_size) if accuracy_level == 4 else a
    return np.asarray(data @ weights.T + (0 if bias is None else bias), a.dtype)


def _in_bytes(a: Array, block_size: int) -> Array:
    """Rounded to 127 steps up to the largest magnitude of each block, as ONNX Runtime does."""
    starts = np.arange(0, a.shape[-1], block_size)
    steps = _spread(np.maximum.reduceat(np.abs(a), starts, -1) / 127, a, -1, block_size)
    return np.asarray(np.rint(a / np.where(steps > 0, steps, 1)) * steps)


@table.add("GatherBlockQuantized", MICROSOFT)
def gather_block_quantized(
    data: Array,
    indices: Array,
    scales: Array,
    zeros: Array | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Array:
    if data.dtype == np.uint8:
        data, middle = _unpacked(data, bits), np.array(2 ** (bits - 1))
        zeros = middle if zeros is None else _unpacked(zeros, bits)[..., : scales.shape[-1]]
    values = dequantize_linear(data, scales, zeros, axis=quantize_axis, block_size=block_size)
    return values.take(indices, gather_axis)


@table.add("MatMulIntegerToFloat", MICROSOFT)
def matmul_integer_to_float(
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero: Array | None = None,
    b_zero: Array | None = None,
    bias: Array | None = None,
) -> Array:
    y = _product(a, b, a_zero, b_zero) * a_scale * b_scale
    return np.asarray(y + (0 if bias is None else bias), a_scale.dtype)


@table.add("DynamicQuantizeMatMul", MICROSOFT)
def dynamic_quantize_matmul(
    a: Array, b: Array, b_scale: Array, b_zero: Array | None = None, bias: Array | None = None
) -> Array:
    low, high = a.min(initial=0), a.max(initial=0)
    scale = np.asarray((high - low) / 255 or 1, a.dtype)
    zero = _rounded(-low / scale, np.zeros((), np.uint8))
    return matmul_integer_to_float(_rounded(a / scale, zero), b, scale, b_scale, zero, b_zero, bias)


@table.add("QGemm", MICROSOFT)
def qgemm(
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    bias: Array | None = None,
    scale: Array | None = None,
    zero: Array | None = None,
    *,
    transA: int = 0,
    transB: int = 0,
    alpha: float = 1.0,
) -> Array:
    sums = _product(a.T if transA else a, b.T if transB else b, a_zero, b_zero)
    y = (sums + (0 if bias is None else bias)) * (alpha * a_scale * b_scale)
    return y.astype(np.float32) if scale is None else _like(a, y, scale, zero)


def _like(x: Array, y: Array, scale: Array, zero: Array | None = None) -> Array:
    """`y` quantised. Without a zero point it has the type of `x`."""
    return quantize_linear(y, scale, np.zeros((), x.dtype) if zero is None else zero)


def _add_binary(name: str, function: Callable[[Array, Array], Array]) -> None:
    @table.add(name, MICROSOFT)
    def run(*inputs: Any) -> Array:
        a, b = dequantize_linear(*inputs[:3]), dequantize_linear(*inputs[3:6])
        return _like(inputs[0], function(a, b), *inputs[6:])


def _add_unary(name: str, function: Callable[..., Array]) -> None:
    @table.add(name, MICROSOFT)
    def run(*inputs: Any, channels_last: int = 0, **attributes: Any) -> Array:
        x = dequantize_linear(*inputs[:3])
        if channels_last:
            y = np.moveaxis(function(np.moveaxis(x, -1, 1), **attributes), 1, -1)
        else:
            y = function(x, **attributes)
        return _like(inputs[0], y, *inputs[3:])


def _softmax(x: Array, opset: int, axis: int = -1) -> Array:
    rows = x if opset >= 13 else x.reshape(*x.shape[:axis], -1)
    return softmax(rows, axis if opset >= 13 else -1).reshape(x.shape)


def _mean(x: Array, axes: Sequence[int] = (), keepdims: int = 1) -> Array:
    return np.asarray(x.mean(tuple(axes) or None, keepdims=bool(keepdims)))


_add_binary("QLinearAdd", np.add)
_add_binary("QLinearMul", np.multiply)
_add_unary("QLinearSigmoid", lambda x: 1 / (1 + np.exp(-x)))
_add_unary("QLinearLeakyRelu", lambda x, alpha=0.01: np.where(x < 0, alpha * x, x))
_add_unary("QLinearSoftmax", _softmax)
_add_unary("QLinearAveragePool", average_pool)
_add_unary("QLinearGlobalAveragePool", lambda x: _mean(x, range(2, x.ndim)))
_add_unary("QLinearReduceMean", _mean)


@table.add("QAttention", MICROSOFT)
def quantised_attention(
    x: Array,
    w: Array,
    bias: Array,
    x_scale: Array,
    w_scale: Array,
    mask: Array | None = None,
    x_zero: Array | None = None,
    w_zero: Array | None = None,
    past: Array | None = None,
    **attributes: Any,
) -> tuple[Array, ...]:
    x, w = dequantize_linear(x, x_scale, x_zero), dequantize_linear(w, w_scale, w_zero)
    return projected_attention(x, w, bias, mask, past, **attributes)


@table.add("QEmbedLayerNormalization", MICROSOFT)
def quantised_embed_layer_norm(
    tokens: Array, segments: Array | None, *inputs: Any, epsilon: float = 1e-12
) -> tuple[Array, ...]:
    parts = zip(inputs[:5], inputs[6:11], inputs[11:], strict=True)
    floats: list[Any] = [None if part[0] is None else dequantize_linear(*part) for part in parts]
    floats.append(inputs[5])
    return embed_layer_norm(tokens, segments, *floats, epsilon=epsilon)[:2]


@table.add("QLinearWhere", MICROSOFT)
def qlinear_where(condition: Array, *inputs: Any) -> Array:
    y = np.where(condition, dequantize_linear(*inputs[:3]), dequantize_linear(*inputs[3:6]))
    return _like(inputs[0], y, *inputs[6:])


@table.add("QLinearConcat", MICROSOFT)
def qlinear_concat(scale: Array, zero: Array, *inputs: Any, axis: int) -> Array:
    parts = [dequantize_linear(*inputs[n : n + 3]) for n in range(0, len(inputs), 3)]
    return quantize_linear(np.concatenate(parts, axis), scale, zero)
