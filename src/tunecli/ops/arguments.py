"""Checks and normalises the arguments that several operators take."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from tunecli.dag.tensor import Tensor
from tunecli.errors import WorkloadError

Ints = int | Sequence[int]
Padding = Ints | str


def require(condition: object, message: str) -> None:
    if not condition:
        raise WorkloadError(message)


def shape_of(x: Tensor) -> str:
    return f"{x.name}{list(x.shape)}"


def require_shape(x: Tensor, shape: tuple[int, ...]) -> None:
    require(x.shape == shape, f"{shape_of(x)} should be {list(shape)}")


def each(value: Any, count: int, name: str, least: int = 1) -> tuple[int, ...]:
    """One number for each of `count` dimensions, from one for all or from a sequence."""
    values = tuple(map(operator.index, value if hasattr(value, "__len__") else [value] * count))
    valid = len(values) == count and all(number >= least for number in values)
    require(valid, f"{name} takes one number or {count}, each at least {least}, not {value!r}")
    return values


def axes_of(x: Tensor, axis: Ints | None) -> list[int]:
    """Positions in rising order. Negative ones count from the end, and None means all."""
    given = range(x.ndim) if axis is None else axis if isinstance(axis, Sequence) else [axis]
    axes = sorted({n % x.ndim for n in given if -x.ndim <= n < x.ndim})
    require(len(axes) == len(given), f"{axis!r} does not name distinct axes of {shape_of(x)}")
    return axes


def pad_widths(padding: Padding, window: Sequence[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The padding before and after each dimension. As in TVM, `SAME` adds one less than the
    window whatever the stride, and puts an odd element before."""
    rank = len(window)
    if isinstance(padding, str):
        require(padding.upper() in ("SAME", "VALID"), f"padding {padding!r} is not SAME or VALID")
        totals = [size - 1 if padding.upper() == "SAME" else 0 for size in window]
        return tuple((n + 1) // 2 for n in totals), tuple(n // 2 for n in totals)
    if isinstance(padding, Sequence) and len(padding) == 2 * rank:
        both = each(padding, 2 * rank, "padding", least=0)
        return both[:rank], both[rank:]
    return (each(padding, rank, "padding", least=0),) * 2


def spatial_axes(x: Tensor, layout: str) -> list[int]:
    """The positions of the letters other than N and C, as in NCHW or NDHWC."""
    fits = len(layout) == len(set(layout)) == x.ndim > 2 and {"N", "C"} <= set(layout) <= {*"NCDHW"}
    require(fits, f"the layout {layout!r} does not describe {shape_of(x)}")
    return [n for n, letter in enumerate(layout) if letter not in "NC"]


def channels_first(x: Tensor) -> str:
    return "NC" + "DHW"[max(5 - x.ndim, 0) :]


def placed(values: Sequence[Any], positions: Sequence[int], others: Sequence[Any]) -> list[Any]:
    """`others` with `values` in place of those at `positions`."""
    replacements = dict(zip(positions, values))
    return [replacements.get(n, other) for n, other in enumerate(others)]
