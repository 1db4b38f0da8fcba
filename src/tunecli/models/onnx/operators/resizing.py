"""Resize, and Upsample, which it replaced."""

from dataclasses import dataclass, replace
from fractions import Fraction
from math import ceil, floor

import numpy as np

from tunecli import ops
from tunecli.dag.functions import nearest
from tunecli.dag.reduction import SUM, reduce_axis
from tunecli.dag.tensor import Tensor
from tunecli.dag.value import Value
from tunecli.errors import WorkloadError
from tunecli.ir.dtype import DType
from tunecli.ir.index import Index, Length, as_length
from tunecli.models.onnx.builder import is_empty
from tunecli.models.onnx.context import NodeContext, value_of
from tunecli.models.onnx.operators.elementwise import converted
from tunecli.models.onnx.registry import operator
from tunecli.ops.arguments import placed, require
from tunecli.ops.coordinates import MODES, ROUNDINGS, Ratio, as_fraction, scaled_length
from tunecli.ops.resizing import saturated
from tunecli.reference.values import Array

_SYMMETRIC, _CROPPED = "half_pixel_symmetric", "tf_crop_and_resize"
_LONGEST_TABLE = 1 << 24


@dataclass(frozen=True)
class _Axis:
    """Without a `scale`, that is the ratio of the lengths."""

    number: int
    old: Length
    new: Length
    scale: Fraction | Ratio | None = None

    @property
    def is_rounded(self) -> bool:
        """Whether the new length may differ from the old one times the scale."""
        scale = self.scale
        return bool(scale and as_length(self.old * scale.numerator - self.new * scale.denominator))


def _axes(node: NodeContext, x: Tensor) -> list[_Axis]:
    numbers = node.axes(x.ndim, node.attribute("axes") or range(x.ndim))
    position = 1 if node.opset < 11 else 2
    scales = node.elements(position) if node.has(position) else node.attribute("scales", [])
    sizes = node.lengths(3)
    require(bool(scales) != bool(sizes), "it takes either scales or sizes")
    require(len(scales or sizes) == len(numbers), f"it takes {len(numbers)} scales or sizes")
    olds = [x.lengths[n] for n in numbers]
    policy = node.choice(
        "keep_aspect_ratio_policy", ("stretch", "not_larger", "not_smaller"), "stretch"
    )
    if sizes and policy == "stretch":
        return list(map(_Axis, numbers, olds, sizes))
    if sizes:
        ratios = [Fraction(_fixed(new), _fixed(old)) for new, old in zip(sizes, olds)]
        common = min(ratios) if policy == "not_larger" else max(ratios)
        news = [floor(common * _fixed(old) + Fraction(1, 2)) for old in olds]
        return [_Axis(n, old, new, common) for n, old, new in zip(numbers, olds, news)]
    factors = [x if isinstance(x, Ratio) else as_fraction(x, "scales") for x in scales]
    return [
        _Axis(number, old, as_length(scaled_length(Index.of(old), ratio)), ratio)
        for number, old, ratio in zip(numbers, olds, factors)
    ]


def _exact_if_it_varies(node: NodeContext, axis: _Axis) -> _Axis:
    """A rounded length needs a table in some modes, so one that varies must need no rounding."""
    if not (axis.scale and axis.is_rounded and isinstance(axis.new, Index)):
        return axis
    node.sizes.equated(axis.old * axis.scale.numerator, axis.new * axis.scale.denominator)
    return replace(axis, scale=None)


def _fixed(length: Length) -> int:
    if isinstance(length, Index):
        raise WorkloadError("this form of resizing needs fixed lengths")
    return int(length)


@operator("Resize", "Upsample")
def resize(node: NodeContext) -> Tensor:
    x, method = node.input(), node.choice("mode", ("nearest", "linear", "cubic"))
    mode = node.choice("coordinate_transformation_mode", (*MODES, _SYMMETRIC), "asymmetric")
    axes, roi = _axes(node, x), None
    if mode == _CROPPED:
        roi = node.array(1).tolist() if node.has(1) and not is_empty(node.input(1)) else None
    elif not (axes := [a for a in axes if a.old != a.new or a.scale not in (None, 1)]):
        return x
    is_filtered = node.attribute("antialias") and method != "nearest"
    if mode == "align_corners" and not is_filtered:
        axes = [replace(axis, scale=None) for axis in axes]
    if mode == _SYMMETRIC:
        axes = [_exact_if_it_varies(node, axis) for axis in axes]
    if is_filtered or (mode == _SYMMETRIC and any(a.is_rounded for a in axes)):
        return _by_tables(node, x, axes, method, mode)
    scales = [axis.scale for axis in axes if axis.scale]
    by_scale = (
        len(scales) == len(axes)
        and node.attribute("keep_aspect_ratio_policy", "stretch") == "stretch"
    )
    if not by_scale and any(axis.is_rounded for axis in axes):
        return _by_tables(node, x, axes, method, mode)
    # Before opset 11, the nearest element is found by rounding down, or up where an axis shrinks.
    shrinks = scales and all(isinstance(scale, Fraction) and scale < 1 for scale in scales)
    return ops.resize(
        x,
        None if by_scale else [value_of(axis.new) for axis in axes],
        method,
        "half_pixel" if mode == _SYMMETRIC else mode,
        scale=scales if by_scale else None,
        axes=[axis.number for axis in axes],
        rounding=node.choice("nearest_mode", list(ROUNDINGS), "ceil" if shrinks else "floor"),
        cubic_alpha=node.attribute("cubic_coeff_a", -0.75),
        exclude_outside=bool(node.attribute("exclude_outside")),
        roi=roi,
        extrapolation_value=node.attribute("extrapolation_value", 0),
    )


def _by_tables(node: NodeContext, x: Tensor, axes: list[_Axis], method: str, mode: str) -> Tensor:
    """One axis at a time, as a weighted sum of elements that a table lists."""
    require(mode != _CROPPED, f"this form of {_CROPPED} is not supported")
    wide = x.dtype.arithmetic if x.dtype.is_float else DType.FLOAT64
    result = converted(node, x, wide)
    for axis in axes:
        indices, weights = _table(node, axis, method, mode)
        result = _weighted(node, result, axis.number, indices, weights.astype(wide.value))
    if x.dtype.is_float:
        return converted(node, result, x.dtype)
    return node.map(lambda value: saturated(nearest(value), x.dtype), result)


def _weighted(node: NodeContext, x: Tensor, axis: int, indices: Array, weights: Array) -> Tensor:
    where, factors = node.constant(indices.astype(np.int32)), node.constant(weights)
    tap = reduce_axis((0, indices.shape[1]), "tap")

    def element(*at: Value) -> object:
        value = x(*placed([where(at[axis], tap)], [axis], at))
        return SUM(value * factors(at[axis], tap), axis=tap)

    return node.compute(placed([len(indices)], [axis], x.lengths), element)


def _positions(mode: str, old: int, new: int, scale: float) -> Array:
    """Where in the source each new element lies."""
    i, exact = np.arange(new, dtype=np.float64), old * scale
    if mode == "align_corners":
        return i * (old - 1) / max(new - 1, 1)
    if mode == "asymmetric" or (mode == "pytorch_half_pixel" and new == 1):
        return i / scale
    shift = {_SYMMETRIC: old / 2 * (1 - new / exact), "tf_half_pixel_for_nn": 0.5}.get(mode, 0)
    return (i + 0.5) / scale - 0.5 + shift


def _table(node: NodeContext, axis: _Axis, method: str, mode: str) -> tuple[Array, Array]:
    """For each new element, a row of indices and a row of weights."""
    old, new = _fixed(axis.old), _fixed(axis.new)
    require(0 < new <= _LONGEST_TABLE >= old, f"a length of {old} cannot be resized to {new}")
    scale = float(axis.scale) if isinstance(axis.scale, Fraction) else new / old
    positions = _positions(mode, old, new, scale)[:, None]
    if method == "nearest":
        halves, up = ROUNDINGS[node.choice("nearest_mode", list(ROUNDINGS))]
        chosen = (np.ceil if up else np.floor)(positions + halves / 2)
        return np.clip(chosen, 0, old - 1), np.ones_like(chosen)
    # Antialiasing widens the filter by as much as the axis shrinks.
    narrowing = min(scale, 1) if node.attribute("antialias") else 1
    reach = ceil((1 if method == "linear" else 2) / narrowing)
    indices = np.floor(positions) + np.arange(1 - reach, reach + 1)
    d, a = np.abs(indices - positions) * narrowing, node.attribute("cubic_coeff_a")
    if method == "linear":
        weights = np.maximum(1 - d, 0)
    else:
        outer = np.where(d < 2, a * (d - 1) * (d - 2) ** 2, 0)
        weights = np.where(d < 1, 1 + d * d * ((a + 2) * d - a - 3), outer)
    if node.attribute("exclude_outside"):
        weights *= (indices >= 0) & (indices < old)
    return np.clip(indices, 0, old - 1), weights / weights.sum(axis=1, keepdims=True)
