"""Operators that cut tensors, join them and pad them."""

from collections.abc import Sequence
from itertools import accumulate

from tunecli import ops
from tunecli.dag.functions import all_of, const, floormod, if_then_else
from tunecli.dag.tensor import Tensor
from tunecli.dag.value import Value, apply
from tunecli.ir.index import LARGEST_SIZE, ZERO, Index, Length, as_length, maximum, minimum
from tunecli.models.onnx.builder import is_empty
from tunecli.models.onnx.context import NodeContext, Results, value_of
from tunecli.models.onnx.registry import operator
from tunecli.models.onnx.sizes import SHORT, Sizes, holds_when_large
from tunecli.ops.arguments import placed, require
from tunecli.ops.lengths import as_index, unclamped


def strided(node: NodeContext, x: Tensor, ranges: dict[int, tuple[Length, int, Length]]) -> Tensor:
    """`ranges` has the start, the step and the count for each axis that is cut."""
    cut = {
        n: (a, step, count)
        for n, (a, step, count) in ranges.items()
        if (as_length(a), step, as_length(count)) != (0, 1, x.lengths[n])
    }
    if not cut:
        return x

    def element(*at: Value) -> Value:
        indices = [at[n] * step + value_of(start) for n, (start, step, _) in cut.items()]
        return x(*placed(indices, list(cut), at))

    return node.compute(
        placed([each[2] for each in cut.values()], list(cut), x.lengths), element, "slice"
    )


@operator("Slice")
def slice_of(node: NodeContext) -> Tensor:
    x, starts, ends = node.input(), node.lengths(1, "starts"), node.lengths(2, "ends")
    axes = node.axes(x.ndim, node.integers(3, "axes") or range(len(starts)))
    steps = node.integers(4) or [1] * len(starts)
    fits = len(starts) == len(ends) == len(axes) == len(steps)
    require(fits, "starts, ends, axes and steps differ in length")
    require(all(steps), "a step cannot be 0")
    ranges: dict[int, tuple[Length, int, Length]] = {}
    for axis, start, end, step in zip(axes, starts, ends, steps):
        length = Index.of(x.lengths[axis])
        if step > 0:
            first, stop = (_position(node.sizes, n, length, ZERO, length) for n in (start, end))
        else:
            first = _position(node.sizes, start, length, ZERO, length - 1)
            stop = _position(node.sizes, end, length, Index.of(-1), length - 1)
        span = as_index(unclamped(stop - first if step > 0 else first - stop))
        stride = min(abs(step), LARGEST_SIZE)
        count = maximum((span + (stride - 1)) // stride, ZERO)
        ranges[axis] = first, stride if step > 0 else -stride, 0 if length == ZERO else count
    return strided(node, x, ranges)


def _position(sizes: Sizes, bound: Length, length: Index, low: Index, high: Index) -> Index:
    """A bound of a slice, counted from the start and held from `low` to `high`. One that has sizes
    or is near an end is required to lie there, so that `table[:n]` has exactly `n` rows."""
    if isinstance(bound, int):
        if abs(bound) >= LARGEST_SIZE and length.terms:
            return high if bound > 0 else low
        at = length + bound if bound < 0 else Index.of(bound)
        if length.is_constant or abs(bound) > SHORT or length.high <= SHORT:
            return minimum(maximum(at, low), high)
    elif bound.high <= 0 or (bound.high <= SHORT and holds_when_large(bound)):
        sizes.require_at_most(bound, -1)
        at = length + bound
    else:
        sizes.require_at_most(0, bound)
        at = bound
    if (at - high).low >= 0 or (at - low).high <= 0:
        return minimum(maximum(at, low), high)
    sizes.require_at_most(low, at)
    sizes.require_at_most(at, high)
    return at


def parts_of(node: NodeContext, x: Tensor, axis: int, lengths: Sequence[Length]) -> list[Tensor]:
    node.sizes.equated(x.lengths[axis], as_length(sum(lengths)))
    starts = accumulate(lengths, initial=0)
    return [strided(node, x, {axis: (start, 1, count)}) for start, count in zip(starts, lengths)]


@operator("Split")
def split(node: NodeContext) -> Results:
    x, count = node.input(), len(node.proto.output)
    axis = node.axis(x.ndim, node.attribute("axis", 0))
    if not (lengths := node.lengths(1, "split")):
        require(node.attribute("num_outputs", count) == count, f"num_outputs should be {count}")
        most = as_length((x.lengths[axis] + (count - 1)) // count)
        lengths = [*[most] * (count - 1), as_length(x.lengths[axis] - most * (count - 1))]
    require(len(lengths) == count, f"there are {len(lengths)} lengths for {count} outputs")
    return tuple(parts_of(node, x, axis, lengths))


def joined(node: NodeContext, parts: Sequence[Tensor], axis: int) -> Tensor:
    """Parts that are empty along the axis are left out, whatever their other lengths."""
    parts = [x for x in parts if x.lengths != (0,)] or parts[:1]
    require(len({x.ndim for x in parts}) == 1, "the parts differ in their number of dimensions")
    axis = node.axis(parts[0].ndim, axis)
    parts = [x for x in parts if x.lengths[axis] != 0] or parts[:1]
    common = list(parts[0].lengths)
    for x in parts[1:]:
        common = [
            a if n == axis else node.sizes.equated(a, b)
            for n, (a, b) in enumerate(zip(common, x.lengths))
        ]
    parts = [node.conformed(x, placed([x.lengths[axis]], [axis], common)) for x in parts]
    if len(parts) == 1:
        return parts[0]
    whole = ops.concatenate(parts, axis)
    # The parts of a rolled axis come to `max(n - 3, 0) + 3`, which must be `n` again.
    total = node.sizes.simplified(whole.lengths[axis], keeping=False)
    if total == whole.lengths[axis] or Index.of(total).low < 0:
        return whole
    return node.compute(placed([total], [axis], common), whole, "copy")


@operator("Concat")
def concat(node: NodeContext) -> Tensor:
    return joined(node, node.inputs, node.attribute("axis", 1))


@operator("Pad")
def pad(node: NodeContext) -> Tensor:
    x, widths = node.input(), node.lengths(1, "pads")
    axes = node.axes(x.ndim, node.integers(3) if node.has(3) else range(x.ndim))
    require(len(widths) == 2 * len(axes), f"there are {len(widths)} pads for {len(axes)} axes")
    mode = node.choice("mode", ("constant", "edge", "reflect", "wrap"))
    sides = {n: (a, b) for n, a, b in zip(axes, widths, widths[len(axes) :]) if (a, b) != (0, 0)}
    if mode != "constant":
        return _extended(node, x, sides, mode)
    has_value = node.has(2) and not is_empty(node.input(2))
    fill = node.scalar(2) if has_value else const(node.attribute("value", 0), x.dtype)

    def element(*at: Value) -> Value:
        indices = [at[n] - value_of(before) for n, (before, _) in sides.items()]
        inside = [i >= 0 for i, (a, _) in zip(indices, sides.values()) if Index.of(a).high > 0]
        inside += [i < x.shape[n] for i, n in zip(indices, sides) if Index.of(sides[n][1]).high > 0]
        value = x(*placed(indices, list(sides), at))
        return if_then_else(all_of(*inside), value, fill) if inside else value

    lengths = placed([x.lengths[n] + a + b for n, (a, b) in sides.items()], list(sides), x.lengths)
    return node.compute(lengths, (lambda *_: fill) if is_empty(x) else element) if sides else x


def _extended(
    node: NodeContext, x: Tensor, sides: dict[int, tuple[Length, Length]], mode: str
) -> Tensor:
    """Negative pads remove elements first, and the new ones are copies of those that are left."""
    kept, widths = {}, {}
    for axis, ends in sides.items():
        cut_before, cut_after = (node.sizes.simplified(maximum(-Index.of(n), ZERO)) for n in ends)
        kept[axis] = cut_before, 1, x.lengths[axis] - cut_before - cut_after
        widths[axis] = as_length(ends[0] + cut_before), as_length(ends[1] + cut_after)
    source = strided(node, x, kept)

    def position(i: Value, axis: int) -> Value:
        length, (before, after) = source.lengths[axis], widths[axis]
        i, last = i - value_of(before), value_of(length - 1)
        if mode == "edge" or length == 1:
            return apply("max", apply("min", i, last), 0)
        if mode == "wrap":
            return floormod(i + value_of(length * before), value_of(length))
        if isinstance(length, int) and max(Index.of(n).high for n in (before, after)) >= length:
            i %= 2 * last
        else:
            node.sizes.require_at_most(maximum(Index.of(before), Index.of(after)), length - 1)
        return apply("max", last - abs(last - abs(i)), 0)

    lengths = [source.lengths[n] + a + b for n, (a, b) in widths.items()]
    return node.compute(
        placed(lengths, list(widths), source.lengths),
        lambda *at: source(*(position(i, n) if n in widths else i for n, i in enumerate(at))),
    )


@operator("Trilu")
def triangle(node: NodeContext) -> Tensor:
    x, is_upper = node.input(), node.attribute("upper")
    require(x.ndim >= 2, "it takes two dimensions at least")
    diagonal = node.scalar(1) if node.has(1) else 0

    def element(*at: Value) -> Value:
        offset = at[-1] - at[-2]
        is_kept = offset >= diagonal if is_upper else offset <= diagonal
        return if_then_else(is_kept, x(*at), const(0, x.dtype))

    return node.compute(x.lengths, element)
