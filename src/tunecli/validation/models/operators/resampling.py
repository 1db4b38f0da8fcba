"""Operators that read between elements."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np

from tunecli.reference.values import Array
from tunecli.validation.models.operators.table import OperatorTable

table = OperatorTable()

_LARGEST_DENOMINATOR = 4096
_NEAREST: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@table.add("Upsample")
def upsample(x: Array, scales: Any, *, mode: str = "nearest") -> Array:
    """Also Resize at opset 10. Along an axis that shrinks, the nearest element is the next."""
    for axis, (above, below) in enumerate(map(_meant, scales)):
        at = np.arange(x.shape[axis] * above // below) * below / above
        x = _sampled(x, axis, at, mode, "ceil" if above < below else "floor")
    return x


def _meant(scale: float) -> tuple[int, int]:
    """The simple fraction that was rounded to this scale, if there is one. With it, a coordinate
    that should be whole is so."""
    simple = Fraction(float(scale)).limit_denominator(_LARGEST_DENOMINATOR)
    is_meant = np.float32(simple.numerator / simple.denominator) == scale
    return (simple if is_meant else float(scale)).as_integer_ratio()


@table.add("Resize")
def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    opset: int,
    mode: str = "nearest",
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    keep_aspect_ratio_policy: str = "stretch",
    extrapolation_value: float = 0,
    antialias: int = 0,
    **sampling: Any,
) -> Array | None:
    if opset < 11:
        return upsample(x, roi, mode=mode)
    if coordinate_transformation_mode == "tf_crop_and_resize":
        return None
    axes = axes or range(x.ndim)
    lengths = [x.shape[axis] for axis in axes]
    if sizes is None or not sizes.size:
        assert scales is not None
        fractions = list(map(_meant, scales))
        counts = [length * above // below for length, (above, below) in zip(lengths, fractions)]
    else:
        counts = sizes.tolist()
        fractions = list(zip(counts, lengths))
        if keep_aspect_ratio_policy != "stretch":
            choose = min if keep_aspect_ratio_policy == "not_larger" else max
            above, below = choose(fractions, key=lambda each: each[0] / each[1])
            fractions = [(above, below)] * len(axes)
            counts = [int(length * above / below + 0.5) for length in lengths]
    for axis, count, (above, below) in zip(axes, counts, fractions):
        if above != below:
            at = _coordinates(coordinate_transformation_mode, x.shape[axis], count, above, below)
            width = max(1, below / above) if antialias else 1
            x = _sampled(x, axis, at, mode, width=width, **sampling)
    return x


def _coordinates(mode: str, length: int, count: int, above: float, below: float) -> Array:
    """Where each of `count` results lies in the input, at a scale of `above / below`."""
    at, exact_count = np.arange(count), length * above / below
    centres = (at + 0.5) * below / above - 0.5
    found: Array = {
        "asymmetric": at * below / above,
        "align_corners": at * (length - 1) / (count - 1) if count > 1 else at,
        "half_pixel": centres,
        "half_pixel_symmetric": centres + length / 2 * (1 - count / exact_count),
        "pytorch_half_pixel": centres if count > 1 else at,
        "tf_half_pixel_for_nn": centres + 0.5,
    }[mode]
    return found


def _sampled(
    x: Array,
    axis: int,
    at: Array,
    mode: str,
    nearest_mode: str = "round_prefer_floor",
    width: float = 1,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
) -> Array:
    """A filter that is `width` times as wide as usual removes aliasing."""
    if mode == "nearest":
        return x.take(_NEAREST[nearest_mode](at).astype(np.intp), axis, mode="clip")
    radius = int(np.ceil(width * (2 if mode == "cubic" else 1)))
    neighbours = np.floor(at).astype(np.intp) + np.arange(1 - radius, radius + 1)[:, None]
    distance, a = np.abs(neighbours - at) / width, float(cubic_coeff_a)
    weights = _cubic(distance, a) if mode == "cubic" else np.maximum(1 - distance, 0)
    if exclude_outside:
        weights *= (neighbours >= 0) & (neighbours < x.shape[axis])
    weights = (weights / weights.sum(0)).astype(np.result_type(x, np.float32))
    rows = np.moveaxis(x, axis, -1)
    y = sum(
        rows.take(index, -1, mode="clip") * weight for index, weight in zip(neighbours, weights)
    )
    return np.moveaxis(np.asarray(y), -1, axis).astype(x.dtype)


def _cubic(distance: Array, a: float) -> Array:
    near, far = np.polyval([a + 2, -a - 3, 0, 1], distance), np.polyval([1, -5, 8, -4], distance)
    return np.select([distance < 1, distance < 2], [near, a * far])


@table.add("GridSample")
def grid_sample(
    x: Array,
    grid: Array,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Array | None:
    """A cubic clamps only its neighbours to the border, as PyTorch's does. onnx's evaluator clamps
    the coordinate too."""
    if padding_mode == "reflection":
        return None
    is_cubic = "cubic" in mode
    neighbours = []  # For each spatial axis: indices with their weights.
    for n, length in enumerate(x.shape[2:]):
        at = (grid[..., -1 - n] + 1) / 2
        at = at * (length - 1) if align_corners else at * length - 0.5
        at = np.clip(at, 0, length - 1) if padding_mode == "border" and not is_cubic else at
        at = np.rint(at) if mode == "nearest" else at
        sides = np.array([np.floor(at) + step for step in ((-1, 0, 1, 2) if is_cubic else (0, 1))])
        weights = _cubic(np.abs(sides - at), -0.75) if is_cubic else 1 - np.abs(sides - at)
        if padding_mode == "zeros":
            weights *= (sides >= 0) & (sides < length)
        neighbours.append(
            [(np.clip(s, 0, length - 1).astype(np.intp), w) for s, w in zip(sides, weights)]
        )
    pixels, batch = np.moveaxis(x, 1, -1), np.arange(len(x)).reshape(-1, *[1] * (x.ndim - 2))
    y = 0
    for corner in product(*neighbours):
        indices, factors = zip(*corner)
        y += pixels[(batch, *indices)] * np.prod(factors, 0)[..., None]
    return np.moveaxis(np.asarray(y, x.dtype), -1, 1)
