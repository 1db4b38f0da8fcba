"""Convolutions and pools. Each goes over the positions in its window, a whole array at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from tunecli.reference.values import Array
from tunecli.validation.models.operators.table import OperatorTable

table = OperatorTable()
Ints = Sequence[int] | None


@dataclass(frozen=True)
class _Axis:
    """How a window moves along one spatial axis. It stops at `count` places."""

    length: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int

    @property
    def reach(self) -> int:
        """The elements from the start of the first window to the end of the last."""
        return (self.count - 1) * self.stride + (self.kernel - 1) * self.dilation + 1

    def tap(self, position: int) -> slice:
        start = position * self.dilation
        return slice(start, start + (self.count - 1) * self.stride + 1, self.stride)


def _axes(
    shape: Sequence[int],
    kernel_shape: Sequence[int],
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> list[_Axis]:
    rank, axes = len(kernel_shape), []
    for n, (length, kernel) in enumerate(zip(shape[2:], kernel_shape)):
        stride, dilation = strides[n] if strides else 1, dilations[n] if dilations else 1
        span = (kernel - 1) * dilation + 1
        before, after = (pads[n], pads[n + rank]) if pads and auto_pad != "VALID" else (0, 0)
        if auto_pad.startswith("SAME"):
            total = max(0, (length - 1) // stride * stride + span - length)
            before, after = _halves(total, auto_pad)
        room = length + before + after - span
        count = room // stride + 1
        if ceil_mode and room % stride and count * stride < length + before:
            count += 1
        axes.append(_Axis(length, kernel, stride, dilation, before, after, count))
    return axes


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return before, total - before


def _cut(x: Array, last_dimensions: Iterable[slice]) -> Array:
    index: tuple[Any, ...] = (..., *last_dimensions)
    return np.asarray(x[index])


def _taps(padded: Array, axes: Sequence[_Axis]) -> Iterator[Array]:
    """For each position in the window, a view of the elements that it meets."""
    for position in np.ndindex(*(axis.kernel for axis in axes)):
        yield _cut(padded, (axis.tap(at) for axis, at in zip(axes, position)))


def _padded(x: Array, axes: Sequence[_Axis], value: Any = 0) -> Array:
    widths = [(a.before, max(0, a.reach - a.before - a.length)) for a in axes]
    if not np.any(widths):
        return x
    return np.pad(x, [(0, 0), (0, 0), *widths], constant_values=value)


def by_channel(vector: Array, rank: int) -> Array:
    return vector.reshape(-1, *[1] * (rank - 2))


@table.add("Conv")
def conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    group: int = 1,
    kernel_shape: Ints = None,
    **window: Any,
) -> Array:
    axes = _axes(x.shape, w.shape[2:], **window)
    counts = [axis.count for axis in axes]
    taps = list(_taps(_padded(x, axes), axes))
    columns = np.stack(taps, 2) if len(taps) > 1 else taps[0]
    columns = columns.reshape(len(x), group, prod(w.shape[1:]), prod(counts))
    y: Array = (w.reshape(group, len(w) // group, -1) @ columns).reshape(len(x), len(w), *counts)
    return y if bias is None else y + by_channel(bias, y.ndim)


@table.add("ConvTranspose")
def conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    group: int = 1,
    kernel_shape: Ints = None,
    strides: Ints = None,
    dilations: Ints = None,
    pads: Ints = None,
    auto_pad: str = "NOTSET",
    output_padding: Ints = None,
    output_shape: Ints = None,
) -> Array:
    rank, channels, axes = x.ndim - 2, w.shape[1] * group, []
    for n, (count, kernel) in enumerate(zip(x.shape[2:], w.shape[2:])):
        stride, dilation = strides[n] if strides else 1, dilations[n] if dilations else 1
        whole = (count - 1) * stride + (kernel - 1) * dilation + 1
        whole += output_padding[n] if output_padding else 0
        before, after = (pads[n], pads[n + rank]) if pads else (0, 0)
        length = whole - before - after
        if output_shape or auto_pad.startswith("SAME"):
            length = output_shape[n - rank] if output_shape else count * stride
            before, after = _halves(max(0, whole - length), auto_pad)
        axes.append(_Axis(length, kernel, stride, dilation, before, after, count))
    rows = w.reshape(group, len(w) // group, -1).swapaxes(1, 2)
    products = rows @ x.reshape(len(x), group, len(w) // group, prod(x.shape[2:]))
    products = products.reshape(len(x), channels, prod(w.shape[2:]), *x.shape[2:])
    y = np.zeros((len(x), channels, *(max(a.reach, a.before + a.length) for a in axes)), x.dtype)
    for n, tap in enumerate(_taps(y, axes)):
        tap += products[:, :, n]
    y = _cut(y, (slice(a.before, a.before + a.length) for a in axes))
    return y if bias is None else y + by_channel(bias, y.ndim)


@table.add("MaxPool")
def max_pool(x: Array, *, outputs: int, storage_order: int = 0, **window: Any) -> tuple[Array, ...]:
    axes = _axes(x.shape, **window)
    least = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    taps = list(_taps(_padded(x, axes, least), axes))
    y = reduce(np.maximum, taps)
    if outputs == 1:
        return (y,)
    places = np.arange(x.size).reshape(x.shape)
    if storage_order:
        spatial = range(2, x.ndim)
        places = places.reshape(*x.shape[:2], *x.shape[:1:-1]).transpose(0, 1, *spatial[::-1])
    indices = np.full(y.shape, -1, np.int64)
    for tap, at in zip(taps, _taps(_padded(places, axes, -1), axes)):
        indices = np.where((tap == y) & (indices < 0), at, indices)
    return y, indices


@table.add("AveragePool")
def average_pool(x: Array, *, count_include_pad: int = 0, **window: Any) -> Array:
    """What a window of `ceil_mode` covers beyond the padding never counts."""
    axes = _axes(x.shape, **window)
    counts = []
    for axis in axes:
        at = np.arange(axis.reach) - axis.before
        low, high = (
            (-axis.before, axis.length + axis.after) if count_include_pad else (0, axis.length)
        )
        counts.append(sum(_taps(((low <= at) & (at < high)).astype(x.dtype), [axis])))
    return np.asarray(sum(_taps(_padded(x, axes), axes)) / reduce(np.multiply.outer, counts))


@table.add("LpPool")
def lp_pool(x: Array, *, p: float = 2, **window: Any) -> Array:
    axes = _axes(x.shape, **window)
    return np.asarray(sum(_taps(_padded(np.abs(x) ** p, axes), axes)) ** (1 / p))
