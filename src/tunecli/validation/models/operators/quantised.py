"""Operators on quantised tensors. Integers are summed in float64, which holds them exactly."""

from typing import Any

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from tunecli.reference.values import Array
from tunecli.validation.models.operators.table import MICROSOFT, OperatorTable
from tunecli.validation.models.operators.windows import by_channel, conv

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
    return np.asarray(a @ weights.T + (0 if bias is None else bias), a.dtype)
