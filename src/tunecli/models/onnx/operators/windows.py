"""The window of a convolution or a pooling, from the attributes that they all have."""

from collections.abc import Sequence

from tunecli.dag.tensor import Tensor
from tunecli.ir.index import ZERO, Index, Length, as_length, maximum
from tunecli.models.onnx.context import NodeContext, value_of
from tunecli.ops.arguments import require, shape_of
from tunecli.ops.lengths import as_index, unclamped
from tunecli.ops.windows import Window

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def for_each_axis(node: NodeContext, name: str, count: int, least: int) -> list[int]:
    """An attribute of `count` numbers, which by default are the `least` that they can be."""
    values: list[int] = node.attribute(name) or [least] * count
    fits = len(values) == count and all(value >= least for value in values)
    require(fits, f"{name} must be {count} numbers of at least {least}, not {values}")
    return values


def halves(total: Length, mode: str) -> tuple[Length, Length]:
    """The padding before and after. With SAME_UPPER an odd element comes after."""
    small, large = as_length(total // 2), as_length(total - total // 2)
    return (small, large) if mode == "SAME_UPPER" else (large, small)


def window_of(node: NodeContext, x: Tensor, kernel: Sequence[int]) -> Window:
    """With `ceil_mode`, a last window that overhangs counts, unless it starts after the data."""
    rank, mode = len(kernel), node.choice("auto_pad", AUTO_PADS, "NOTSET")
    require(rank and x.ndim == rank + 2, f"a window of {list(kernel)} does not suit {shape_of(x)}")
    strides, dilations = (for_each_axis(node, name, rank, 1) for name in ("strides", "dilations"))
    pads = for_each_axis(node, "pads", 2 * rank, 0) if mode == "NOTSET" else [0] * 2 * rank
    rounds_up = node.attribute("ceil_mode") and mode == "NOTSET"
    sides = []
    for n, (length, stride) in enumerate(zip(map(Index.of, x.lengths[2:]), strides)):
        span = (kernel[n] - 1) * dilations[n] + 1
        before: Length = pads[n]
        after: Length = pads[rank + n]
        if mode.startswith("SAME"):
            count = (length + (stride - 1)) // stride
            before, after = halves(maximum(span - 1 - (length - 1) % stride, ZERO), mode)
        else:
            overhang = min(stride - 1, span - 1 - pads[rank + n]) if rounds_up else 0
            places = as_index(unclamped(length + (before + after + overhang - span + 1)))
            count = (places + (stride - 1)) // stride
        require(count.high > 0, f"a window of {list(kernel)} does not fit in {shape_of(x)}")
        sides.append([value_of(each) for each in (before, after, count)])
    return Window(x, range(2, x.ndim), strides, dilations, *zip(*sides))
