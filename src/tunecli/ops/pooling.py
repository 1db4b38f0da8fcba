"""Maxima and averages over windows, in one to three dimensions."""

from functools import partial, reduce
from math import inf
from operator import mul

from tunecli.dag.functions import truncdiv
from tunecli.dag.reduction import MAX, SUM, reduce_axis
from tunecli.dag.tensor import Tensor, numbered
from tunecli.dag.value import Value, apply, as_value
from tunecli.ops.arguments import Ints, each_length, require
from tunecli.ops.lengths import count_of, is_fixed
from tunecli.ops.reductions import summing_type
from tunecli.ops.windows import Padding, Window, channels_first, spatial_axes


def pool(
    data: Tensor,
    kernel: Ints,
    stride: Ints | None = None,
    dilation: Ints = 1,
    padding: Padding = 0,
    pool_type: str = "max",
    ceil_mode: bool = False,
    layout: str | None = None,
    count_include_pad: bool = True,
    name: str = "pool",
) -> Tensor:
    """The stride is the window's size by default, and the layout has its channels first. As in
    TVM, an average of integers is rounded towards zero."""
    require(pool_type in ("max", "avg"), f"pool_type is max or avg, not {pool_type!r}")
    axes = spatial_axes(data, layout or channels_first(data))
    sizes = each_length(kernel, len(axes), "kernel")
    # A window as long as an axis that varies has one position, whatever its stride.
    steps = [1 if not is_fixed(k) and k == data.shape[n] else k for n, k in zip(axes, sizes)]
    window = Window.over(data, axes, sizes, stride or steps, padding, dilation, ceil_mode)
    extra = [step - 1 if ceil_mode else 0 for step in window.strides]
    least = -inf if data.dtype.is_float else data.dtype.limits[0]
    source = data
    if any(width != 0 for width in (*window.before, *window.after, *extra)):
        source = window.padded("pad_temp", least if pool_type == "max" else 0, extra)
    offsets = [reduce_axis((0, size), f"rv{n}") for n, size in enumerate(sizes)]
    reducer, suffix = (MAX, "max") if pool_type == "max" else (SUM, "sum")
    dtype = data.dtype if pool_type == "max" else summing_type(data.dtype, count_of(sizes))
    pooled = numbered(
        window.shape,
        lambda *at: reducer(source(*window.indices(at, offsets)).astype(dtype), axis=offsets),
        f"{name}_{suffix}",
    )
    if pool_type == "max":
        return pooled

    def average(*at: Value) -> Value:
        count = as_value(count_of(sizes))
        if source is not data and (ceil_mode or not count_include_pad):
            sides = (covered(window, n, at, k, count_include_pad) for n, k in enumerate(sizes))
            count = reduce(mul, sides)
        return truncdiv(pooled(*at), apply("max", count, 1)).astype(data.dtype, rounds=False)

    return numbered(window.shape, average, f"{name}_avg")


def covered(window: Window, n: int, at: tuple[Value, ...], size: int, with_padding: bool) -> Value:
    """How many of the window's elements along one axis lie in the data, or in its padding too."""
    start, step = at[window.axes[n]] * window.strides[n], window.dilations[n]
    end = window.before[n] + window.x.shape[window.axes[n]]
    low, high = (0, end + window.after[n]) if with_padding else (window.before[n], end)
    first, last = ((edge - start + (step - 1)) // step for edge in (low, high))
    return apply("max", apply("min", last, size) - apply("max", first, 0), 0)


max_pool = partial(pool, pool_type="max")
avg_pool = partial(pool, pool_type="avg")


def global_pool(data: Tensor, pool_type: str = "avg", layout: str | None = None) -> Tensor:
    sizes = [data.shape[n] for n in spatial_axes(data, layout or channels_first(data))]
    return pool(data, sizes, pool_type=pool_type, layout=layout, name="adaptive_pool")
