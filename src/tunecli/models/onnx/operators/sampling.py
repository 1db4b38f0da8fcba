"""Operators that read an image between its pixels, at positions that come from data."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from math import prod
from typing import Any

from tunecli.dag.functions import add, all_of, ceil, const, floor, if_then_else, multiply, nearest
from tunecli.dag.reduction import MAX, MIN, SUM, reduce_axis
from tunecli.dag.tensor import Tensor
from tunecli.dag.value import Value
from tunecli.ir.dtype import DType
from tunecli.ir.index import Length
from tunecli.models.onnx.context import NodeContext, value_of
from tunecli.models.onnx.operators.convolution import with_channel_bias
from tunecli.models.onnx.operators.windows import window_of
from tunecli.models.onnx.registry import operator
from tunecli.ops.arguments import require, shape_of
from tunecli.ops.shapes import ravelled

# Along one axis, the pixels that a position is interpolated from, each with its weight.
_Taps = list[tuple[Value, Value]]
_CUBIC_ALPHA = -0.75


def _clamped(x: Value, low: object, high: object) -> Value:
    result: Value = MAX(MIN(x, high), low)
    return result


def _pixel(whole: Value) -> Value:
    """With room left for arithmetic on it."""
    return _clamped(whole, -(2.0**29), 2.0**29).astype(DType.INT32)


def _nearest_taps(position: Value) -> _Taps:
    return [(_pixel(nearest(position)), const(1, position.dtype))]


def _linear_taps(position: Value) -> _Taps:
    first, fraction = _pixel(floor(position)), position - floor(position)
    return [(first, 1.0 - fraction), (first + 1, fraction)]


def _cubic_taps(position: Value) -> _Taps:
    (first, rest), (_, fraction) = _linear_taps(position)
    near = [1.0 + x * x * (x * (_CUBIC_ALPHA + 2) - (_CUBIC_ALPHA + 3)) for x in (fraction, rest)]
    outer = fraction * rest * _CUBIC_ALPHA
    return list(zip((first + n for n in range(-1, 3)), [outer * rest, *near, outer * fraction]))


_TAPS = {"nearest": _nearest_taps, "linear": _linear_taps, "cubic": _cubic_taps}


def _weighted(x: Tensor, outer: Sequence[Value], taps: Sequence[_Taps]) -> Iterator[Value]:
    """Each pixel that takes part, times its weight. One outside the image is zero."""
    for corner in product(*taps):
        place, weights = zip(*corner)
        inside = all_of(*((i >= 0) & (i < n) for i, n in zip(place, x.shape[2:])))
        yield if_then_else(inside, x(*outer, *place), 0.0) * reduce(multiply, weights)


def _reflected(index: Value, length: Any, aligns_corners: bool) -> Value:
    """The mirrors are at the centres of the end pixels, or else at their outer edges."""
    period = MAX(2 * length - 2, 1) if aligns_corners else 2 * length
    place = index % period
    return if_then_else(place < length, place, period - place - int(not aligns_corners))


@operator("GridSample")
def grid_sample(node: NodeContext) -> Tensor:
    x, grid = node.inputs
    rank, aligns_corners = x.ndim - 2, bool(node.attribute("align_corners"))
    require(rank > 0 and grid.ndim == x.ndim, f"{shape_of(grid)} does not suit {shape_of(x)}")
    grid = node.conformed(grid, [x.lengths[0], *grid.lengths[1:-1], rank])
    mode = node.choice("mode", (*_TAPS, "bilinear", "bicubic")).removeprefix("bi")
    padding = node.choice("padding_mode", ("zeros", "border", "reflection"))

    def taps(coordinate: Value, length: Any) -> _Taps:
        shifted, side = coordinate + 1.0, length.astype(coordinate.dtype.arithmetic)
        position = shifted * 0.5 * (side - 1.0) if aligns_corners else (shifted * side - 1.0) * 0.5
        found = _TAPS[mode](position)
        if padding == "reflection":
            return [(_reflected(i, length, aligns_corners), weight) for i, weight in found]
        return [(_clamped(i, 0, length - 1), w) for i, w in found] if padding == "border" else found

    def element(batch: Value, channel: Value, *at: Value) -> Value:
        axes = [taps(grid(batch, *at, rank - 1 - n), x.shape[2 + n]) for n in range(rank)]
        return reduce(add, _weighted(x, (batch, channel), axes)).astype(x.dtype, rounds=False)

    return node.compute([*x.lengths[:2], *grid.lengths[1:-1]], element)


@operator("AffineGrid")
def affine_grid(node: NodeContext) -> Tensor:
    batch, _, *sides = node.lengths(1)
    rank, aligns_corners = len(sides), node.attribute("align_corners")
    theta = node.conformed(node.input(), [batch, rank, rank + 1])

    def coordinate(index: Value, length: Length) -> Value:
        place, side = (x.astype(DType.FLOAT64) for x in (index, value_of(length)))
        span: Value = MAX(side - 1, 1) if aligns_corners else side
        return (2 * place + 1 - side) / span

    def element(b: Value, *at: Value) -> Value:
        point = list(map(coordinate, at, sides))[::-1]
        terms = (theta(b, at[-1], n).astype(DType.FLOAT64) * x for n, x in enumerate([*point, 1]))
        return reduce(add, terms).astype(theta.dtype)

    return node.compute([batch, *sides, rank], element)


@operator("DeformConv")
def deformable_convolution(node: NodeContext) -> Tensor:
    """The pixels under each weight are sampled first, so that a plain product remains."""
    x, w, offsets = (node.input(n) for n in range(3))
    groups, offset_groups = node.attribute("group"), node.attribute("offset_group")
    require(w.ndim == x.ndim and not w.varies, f"{shape_of(w)} does not suit {shape_of(x)}")
    outputs, inputs, *kernel = map(int, w.shape)
    batch, channels, rank = x.lengths[0], inputs * groups, len(kernel)
    fits = min(groups, offset_groups) > 0 and not (outputs % groups or channels % offset_groups)
    require(fits, "the channels do not divide into the groups")
    x = node.conformed(x, [batch, channels, *x.lengths[2:]])
    window = window_of(node, x, kernel)
    sides = [getattr(count, "length", count) for count in window.counts]
    offsets = node.conformed(offsets, [batch, offset_groups * prod(kernel) * rank, *sides])
    mask = node.optional(4)
    mask = mask and node.conformed(mask, [batch, offset_groups * prod(kernel), *sides])

    def sample(b: Value, channel: Value, *rest: Value) -> Value:
        tap, at = rest[:rank], rest[rank:]
        number = ravelled([channel // (channels // offset_groups), *tap], [offset_groups, *kernel])
        padded = window.indices([b, channel, *at], tap)[2:]
        axes = [
            _linear_taps(offsets(b, number * rank + n, *at) + (padded[n] - window.before[n]))
            for n in range(rank)
        ]
        value = reduce(add, _weighted(x, (b, channel), axes))
        return value * mask(b, number, *at) if mask else value

    sampled = node.compute([batch, channels, *kernel, *sides], sample, "sampled")
    own, *tap = axes = [reduce_axis((0, n), f"r{i}") for i, n in enumerate([inputs, *kernel])]

    def element(b: Value, channel: Value, *at: Value) -> object:
        source = own if groups == 1 else channel // (outputs // groups) * inputs + own
        return SUM(sampled(b, source, *tap, *at) * w(channel, own, *tap), axis=axes)

    y = node.compute([batch, outputs, *sides], element)
    return with_channel_bias(node, y, node.optional(3))


class _Bins:
    """One axis of the regions of a RoiAlign, each of which is cut into `count` bins."""

    def __init__(self, node: NodeContext, regions: Tensor, axis: int, count: int) -> None:
        self._regions, self._column, self._count = regions, 1 - axis, count
        self._length = node.input().shape[2 + axis]
        self._scale, self._ratio = node.attribute("spatial_scale"), node.attribute("sampling_ratio")
        modes = ("half_pixel", "output_half_pixel")
        self._is_shifted = (
            node.choice("coordinate_transformation_mode", modes, modes[1]) == modes[0]
        )

    def _start_and_size(self, region: Value) -> tuple[Value, Value]:
        """The region's start, and the size of one bin."""
        start, end = (
            self._regions(region, n) * self._scale - (0.5 if self._is_shifted else 0.0)
            for n in (self._column, self._column + 2)
        )
        return start, (end - start if self._is_shifted else MAX(end - start, 1.0)) / self._count

    def samples(self, region: Value) -> Value:
        """How many each bin has."""
        if self._ratio > 0:
            return const(self._ratio, DType.INT32)
        return _pixel(ceil(self._start_and_size(region)[1]))

    def sampled(self, region: Value, number: Value) -> tuple[Value, _Taps]:
        """An axis over the samples of a bin, and the taps of each."""
        start, size = self._start_and_size(region)
        start, samples = start + size * number, self.samples(region)
        spacing = size / samples
        if self._ratio > 0:
            sample: Value = reduce_axis((0, self._ratio), "sample")
            position = start + (sample + 0.5) * spacing
        else:
            # Samples are over half a pixel apart, which bounds those that can be in the image.
            skipped = _clamped(_pixel(floor((-1.0 - start) / spacing)) - 1, 0, samples - 1)
            sample = reduce_axis((0, MIN(samples - skipped, 2 * self._length + 8)), "sample")
            position = start + (sample + skipped + 0.5) * spacing
        is_near = (position >= -1.0) & (position <= self._length)
        moved = if_then_else(is_near, _clamped(position, 0.0, (self._length - 1) * 1.0), -2.0)
        return sample, _linear_taps(moved)


@operator("RoiAlign")
def roi_align(node: NodeContext) -> Tensor:
    """ONNX takes a maximum over the weighted pixels, and not over the interpolated values."""
    x, regions, images = node.inputs
    require(x.ndim == 4 and images.ndim == 1, "it takes images, regions, and an index for each")
    regions = node.conformed(regions, [*images.lengths, 4])
    counts = [node.attribute("output_height"), node.attribute("output_width")]
    bins = [_Bins(node, regions, axis, count) for axis, count in enumerate(counts)]
    reducer = SUM if node.choice("mode", ("avg", "max")) == "avg" else MAX

    def pooled(region: Value, channel: Value, *at: Value) -> object:
        axes, taps = zip(*(each.sampled(region, i) for each, i in zip(bins, at)))
        return reducer(reduce(reducer, _weighted(x, (images(region), channel), taps)), axis=axes)

    def element(region: Value, *at: Value) -> Value:
        rows, columns = (each.samples(region) for each in bins)
        value = totals(region, *at)
        value = value / rows / columns if reducer is SUM else value
        return if_then_else(MIN(rows, columns) > 0, value, 0.0)

    totals = node.compute([*images.lengths, x.lengths[1], *counts], pooled)
    return node.compute(totals.lengths, element)
