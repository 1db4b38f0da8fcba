"""Fourier transforms, as products with their basis, and mel filters.

A complex number is a last axis of 2, and a real one a last axis of 1.
"""

from collections.abc import Callable
from math import log, pi

import numpy as np

from tunecli.dag.functions import cos, if_then_else
from tunecli.dag.reduction import SUM, reduce_axis
from tunecli.dag.tensor import Tensor
from tunecli.dag.value import Value
from tunecli.ir.dtype import DType
from tunecli.ir.index import Index, Length, as_length, minimum
from tunecli.models.onnx.builder import dtype_of
from tunecli.models.onnx.context import NodeContext, value_of
from tunecli.models.onnx.operators.shapes import reshaped
from tunecli.models.onnx.registry import operator
from tunecli.ops.arguments import placed, require

# The basis of a longer transform would take too much memory, so each term computes its own.
_LONGEST_STORED = 4096


def _basis(period: Length, is_inverse: bool, is_mirrored: bool) -> Callable[..., Value]:
    """What part `p` of element `j` adds to part `q` of result `k`. If `is_mirrored`, an element
    also stands for its conjugate."""
    n = value_of(period).astype(DType.INT64)

    def element(j: Value, p: Value, k: Value, q: Value) -> Value:
        turns = j.astype(DType.INT64) * k % n
        quarters = turns * (4 if is_inverse else -4) + (p - q) * n
        weight = cos(quarters.astype(DType.FLOAT64) * (pi / 2) / n.astype(DType.FLOAT64))
        if is_mirrored:
            weight = if_then_else((j == 0) | (2 * j == n), weight, weight * 2.0)
        return weight / n.astype(DType.FLOAT64) if is_inverse else weight

    return element


def _transform(node: NodeContext, x: Tensor, axis: int, period: Length) -> Tensor:
    """Sums are in float64, since a quiet frequency is the small difference of large terms."""
    is_inverse, is_onesided = bool(node.attribute("inverse")), bool(node.attribute("onesided"))
    is_mirrored, parts, half = is_inverse and is_onesided, x.lengths[-1], period // 2 + 1
    require(parts in (1, 2), "the last dimension must be 1 for real or 2 for complex numbers")
    require(Index.of(period).high > 0, "the length of the transform must be positive")
    terms = as_length(minimum(*map(Index.of, (x.lengths[axis], half if is_mirrored else period))))
    results = [half if is_onesided and not is_inverse else period, 1 if is_mirrored else 2]
    basis = _basis(period, is_inverse, is_mirrored)
    if Index.of(period).high <= _LONGEST_STORED:
        basis = node.compute([terms, parts, *results], basis, "basis")
    j, p = reduce_axis((0, value_of(terms)), "j"), reduce_axis((0, parts), "p")
    places = [axis, x.ndim - 1]

    def element(*at: Value) -> object:
        term = x(*placed([j, p], places, at)).astype(DType.FLOAT64)
        return SUM(term * basis(j, p, at[axis], at[-1]), axis=[j, p])

    sums = node.compute(placed(results, places, x.lengths), element)
    return node.map(lambda value: value.astype(node.input().dtype), sums)


@operator("DFT")
def fourier_transform(node: NodeContext) -> Tensor:
    x = node.input()
    (given,) = node.integers(2, "axis") or [-2]
    axis = node.axis(x.ndim, given)
    require(axis < x.ndim - 1, "the last dimension cannot be transformed")
    length = x.lengths[axis]
    is_mirrored = node.attribute("inverse") and node.attribute("onesided")
    # ONNX's tests of it allow less than the rounding error that their own expected values have.
    require(is_mirrored or not node.attribute("inverse"), "an inverse must be onesided")
    (period,) = node.lengths(1) or [2 * (length - 1) if is_mirrored else length]
    return _transform(node, x, axis, period)


@operator("STFT")
def short_time_fourier_transform(node: NodeContext) -> Tensor:
    signal, (step,), window = node.input(), node.integers(1), node.optional(2)
    if signal.ndim == 2:  # As PyTorch exports it.
        signal = reshaped(node, signal, [*signal.lengths, 1])
    require(signal.ndim == 3 and step > 0, "it takes a signal of three dimensions, and a step")
    batch, length, parts = signal.lengths
    (period,) = node.lengths(3) or (window.lengths if window else [length])
    weights = window and node.conformed(window, [period])
    node.sizes.require_at_most(period, length)

    def element(b: Value, frame: Value, j: Value, p: Value) -> Value:
        value = signal(b, frame * step + j, p)
        return value * weights(j) if weights else value

    frames = node.compute([batch, (length - period) // step + 1, period, parts], element, "frames")
    return _transform(node, frames, 2, period)


@operator("MelWeightMatrix")
def mel_weight_matrix(node: NodeContext) -> Tensor:
    """Triangles whose corners are at whole bins, evenly spaced in mels."""
    count, period, rate, low, high = (node.array(n).item() for n in range(5))
    require(min(count, period, rate) > 0 and 0 <= low <= high, "its inputs must be positive")
    mels = np.linspace(log(1 + low / 700), log(1 + high / 700), count + 2, endpoint=False)
    corners = node.constant((period + 1) * 700 * np.expm1(mels) // rate)
    dtype = dtype_of(node.attribute("output_datatype"))

    def element(row: Value, n: Value) -> Value:
        place, left, top, right = row.astype(DType.FLOAT64), *(corners(n + i) for i in range(3))
        slope = if_then_else(
            place < top, (place - left) / (top - left), (right - place) / (right - top)
        )
        weight = if_then_else((left < place) & (place < right), slope, 0.0)
        return if_then_else(place == top, 1.0, weight).astype(dtype)

    return node.compute([period // 2 + 1, count], element)
