"""Resizing by nearest, linear or cubic interpolation, in any layout."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any

from tunecli.dag.functions import add, all_of, if_then_else, nearest, scalar_like
from tunecli.dag.reduction import MAX, MIN
from tunecli.dag.tensor import Tensor, compute_one
from tunecli.dag.value import Value, as_dtype
from tunecli.ir.dtype import DType
from tunecli.ops.arguments import Ints, axes_in_order, each_length, placed, require, shape_of
from tunecli.ops.coordinates import MODES, ROUNDINGS, Positions, Ratio, as_fraction, scaled_length
from tunecli.ops.lengths import as_index, extent, greatest
from tunecli.ops.windows import channels_first

# The elements that each method reads, counted from the one at or before the position.
_TAPS = {"nearest": (0,), "linear": (0, 1), "cubic": (-1, 0, 1, 2)}
_NARROWEST_VECTOR = 8


@dataclass(frozen=True)
class _Axis:
    """Dimension `number`, which has `old` elements and is to have `new`."""

    number: int
    old: int
    new: int
    positions: Positions

    def clamped(self, index: Value) -> Any:
        return MAX(MIN(index, self.old - 1), 0)

    def is_inside(self, i: Value) -> Value:
        numerator, last = (
            self.positions.numerator(i),
            self.positions.denominator * as_index(self.old - 1),
        )
        return all_of(numerator >= 0, numerator <= extent(last))


def resize(
    data: Tensor,
    size: Ints | None = None,
    method: str = "linear",
    coordinates: str = "half_pixel",
    *,
    scale: float | Sequence[float | Fraction | Ratio] | None = None,
    layout: str | None = None,
    axes: Ints | None = None,
    rounding: str | None = None,
    cubic_alpha: float = -0.75,
    exclude_outside: bool = False,
    roi: Sequence[float] | None = None,
    extrapolation_value: float = 0,
    out_dtype: object = None,
) -> Tensor:
    """ONNX's `Resize` without antialiasing, to a `size` or by a `scale`. The defaults give
    PyTorch's `interpolate`.

    It resizes the `axes`, or else D, H and W of the `layout`, whose channels are first by default.
    `roi` has the start of each axis and then the end of each, as shares of its length.
    Interpolated integers are rounded to the nearest, and held within the range of their type.
    """
    require(method in _TAPS, f"the method is nearest, linear or cubic, not {method!r}")
    require(coordinates in MODES, f"{coordinates!r} is not one of {', '.join(MODES)}")
    if rounding is None:
        rounds_down = coordinates in ("asymmetric", "tf_half_pixel_for_nn")
        rounding = "floor" if rounds_down else "round_prefer_ceil"
    require(rounding in ROUNDINGS, f"{rounding!r} is not one of {', '.join(ROUNDINGS)}")
    is_cropped = coordinates == "tf_crop_and_resize"
    require(is_cropped or roi is None, "roi needs coordinates='tf_crop_and_resize'")
    resized = _axes(data, _numbers(data, layout, axes), size, scale, coordinates, roi)
    dtype = as_dtype(out_dtype or data.dtype)
    moved = [x for x in resized if not (x.positions.is_identity and x.old == x.new)]
    stages = [] if method == "nearest" else _cheapest_first(moved)
    kernel = _Kernel(_TAPS[method], float(cubic_alpha), exclude_outside)
    source = data
    for axis in stages[:-1]:
        source = kernel.stage(source, axis)

    def element(*at: Value) -> Value:
        if stages:
            value = kernel.interpolated(source, stages[-1], at)
        else:
            indices = [x.clamped(x.positions.rounded(at[x.number], rounding)) for x in moved]
            value = data(*placed(indices, [x.number for x in moved], at))
        if value.dtype.is_float and not dtype.is_float:
            value = saturated(nearest(value), dtype)
        value = value.astype(dtype, rounds=False)
        if not is_cropped:
            return value
        inside = all_of(*(x.is_inside(at[x.number]) for x in resized))
        return if_then_else(inside, value, scalar_like(extrapolation_value, dtype))

    shape = placed([x.new for x in resized], [x.number for x in resized], data.shape)
    return compute_one(shape, element, "resize")


def _numbers(data: Tensor, layout: str | None, axes: Ints | None) -> list[int]:
    """The dimensions to resize. A layout may have inner blocks, as NCHW16c does."""
    if axes is not None:
        require(layout is None, "resize takes a layout or axes, not both")
        numbers = axes_in_order(data, axes)
    else:
        layout = layout or channels_first(data)
        letters = [letter for letter in layout if not letter.isdigit()]
        fits = len(letters) == len(set(letters)) == data.ndim and {*letters} <= {*"NCDHWnci"}
        require(fits, f"the layout {layout!r} does not describe {shape_of(data)}; or give axes=")
        numbers = [n for n, letter in enumerate(letters) if letter in "DHW"]
    require(numbers, f"resize is given no axis of {shape_of(data)}; give layout= or axes=")
    return numbers


def _axes(
    data: Tensor,
    numbers: Sequence[int],
    size: Ints | None,
    scale: Any,
    coordinates: str,
    roi: Sequence[float] | None,
) -> list[_Axis]:
    require((size is None) != (scale is None), "resize takes either a size or a scale")
    count, olds = len(numbers), [data.shape[n] for n in numbers]
    scales: Sequence[Fraction | Ratio | None] = [None] * count
    if scale is None:
        news = each_length(size, count, "size")
    else:
        given = scale if hasattr(scale, "__len__") else [scale] * count
        scales = ratios = [x if isinstance(x, Ratio) else as_fraction(x, "scale") for x in given]
        fits = len(ratios) == count and all(greatest(x.numerator) > 0 for x in ratios)
        require(fits, f"scale takes one positive number or {count}, not {scale!r}")
        news = tuple(extent(scaled_length(as_index(n), x)) for n, x in zip(olds, ratios))
        require(0 not in news, f"a scale of {scale!r} leaves nothing of {shape_of(data)}")
    ends = [as_fraction(x, "roi") for x in ([0] * count + [1] * count if roi is None else roi)]
    require(len(ends) == 2 * count, f"roi takes {count} starts and {count} ends, not {roi!r}")
    return [
        _Axis(
            number, old, new, Positions.of(coordinates, as_index(old), as_index(new), ratio, region)
        )
        for number, old, new, ratio, region in zip(
            numbers, olds, news, scales, zip(ends, ends[count:])
        )
    ]


def _cheapest_first(axes: Sequence[_Axis]) -> list[_Axis]:
    """Shrinking comes before enlarging, which keeps the temporaries small. The innermost axis is
    the dearest, since its elements are gathered, so it is resized where the data is smallest."""

    def rank(axis: _Axis) -> tuple[bool, int]:
        shrinks = axis.positions.shrinks
        return not shrinks, axis.number if shrinks else -axis.number

    return sorted(axes, key=rank)


@dataclass(frozen=True)
class _Kernel:
    """Linear or cubic interpolation along one axis. A stage for each axis takes fewer operations
    than one for all, and the search can still inline them into one."""

    taps: Sequence[int]
    alpha: float
    exclude_outside: bool

    def stage(self, x: Tensor, axis: _Axis) -> Tensor:
        shape = placed([axis.new], [axis.number], x.shape)
        return compute_one(
            shape, lambda *at: self.interpolated(x, axis, at), f"resize_axis{axis.number}"
        )

    def interpolated(self, x: Tensor, axis: _Axis, at: Sequence[Value]) -> Value:
        whole, fraction = axis.positions.split(at[axis.number])
        indices = [whole + tap for tap in self.taps]
        weights = [self._weight(tap, fraction) for tap in self.taps]
        if self.exclude_outside and len(weights) > 2:
            inside = ((index >= 0) & (index < axis.old) for index in indices)
            weights = [if_then_else(kept, weight, 0.0) for kept, weight in zip(inside, weights)]
            total = reduce(add, weights)
            weights = [weight / total for weight in weights]
        values = [_tap(x, axis, at, index) for index in indices]
        if not x.dtype.is_float:
            values = [v.astype("float64" if x.dtype.bits > 16 else "float32") for v in values]
        return reduce(add, (value * weight for value, weight in zip(values, weights)))

    def _weight(self, tap: int, fraction: Value) -> Value:
        """The triangle, or Keys's cubic, in a form that does not cancel near its zeros."""
        near, far = (fraction, 1 - fraction) if tap <= 0 else (1 - fraction, fraction)
        if len(self.taps) == 2:
            return far
        if tap in (0, 1):
            return far * (1 + near - (self.alpha + 2) * near * near)
        return self.alpha * near * far * far


def _tap(x: Tensor, axis: _Axis, at: Sequence[Value], index: Value) -> Value:
    """The element at `index`, or the nearer end."""

    def read(where: object) -> Value:
        return x(*placed([where], [axis.number], at))

    period = axis.positions.period
    if axis.number < x.ndim - 1 or not period or _NARROWEST_VECTOR % period:
        return read(axis.clamped(index))
    # Every vector between the edges has one pattern. Conditions are peeled off the loop, which
    # leaves a shuffle, where a clamp would leave a gather.
    inner = if_then_else(index < axis.old, read(index), read(axis.old - 1))
    return if_then_else(index < 0, read(0), inner)


def saturated(value: Value, dtype: DType) -> Value:
    """A float as an integer: rounded towards zero, and held within the range of the type."""
    wide, (least, greatest) = value.dtype.arithmetic, dtype.limits
    # The greatest integer of a type may round up to a float that the type does not hold.
    greatest -= int(greatest) >> (wide.precision.nmant + 1)
    held: Value = MAX(MIN(value.astype(wide), float(greatest)), float(least))
    return held.astype(dtype)
