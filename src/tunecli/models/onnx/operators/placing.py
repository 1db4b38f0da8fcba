"""Operators that put elements at places which indices, lengths or windows give."""

from math import prod

from tunecli import ops
from tunecli.dag.functions import all_of, const, if_then_else
from tunecli.dag.reduction import MIN, SUM, reduce_axis
from tunecli.dag.tensor import Tensor
from tunecli.dag.value import Value
from tunecli.ir.dtype import DType
from tunecli.ir.index import as_length, product
from tunecli.models.onnx.builder import dtype_of, is_empty
from tunecli.models.onnx.context import NodeContext, value_of
from tunecli.models.onnx.operators.indexing import wrapped
from tunecli.models.onnx.operators.shapes import reshaped
from tunecli.models.onnx.operators.windows import for_each_axis
from tunecli.models.onnx.registry import operator
from tunecli.ops.arguments import placed, require
from tunecli.ops.shapes import ravelled


@operator("OneHot")
def one_hot(node: NodeContext) -> Tensor:
    indices, values = node.input(0), node.conformed(node.input(2), [2])
    (depth,) = node.lengths(node.map(lambda x: x.astype(DType.INT64), node.input(1)))
    axis = node.axis(indices.ndim + 1)

    def element(*at: Value) -> Value:
        index = wrapped(indices(*at[:axis], *at[axis + 1 :]).astype(DType.INT64), depth)
        return if_then_else(index == at[axis], values(1), values(0))

    return node.compute([*indices.lengths[:axis], depth, *indices.lengths[axis:]], element)


@operator("EyeLike")
def eye_like(node: NodeContext) -> Tensor:
    x, given, diagonal = node.input(), node.attribute("dtype"), node.attribute("k")
    require(x.ndim == 2, "it takes a matrix")
    dtype = dtype_of(given) if given else x.dtype
    return node.compute(x.lengths, lambda i, j: (j - i == diagonal).astype(dtype))


@operator("ReverseSequence")
def reverse_sequence(node: NodeContext) -> Tensor:
    x = node.input()
    batch, time = node.axes(x.ndim, [node.attribute("batch_axis"), node.attribute("time_axis")])
    lengths = node.conformed(node.input(1), [x.lengths[batch]])

    def element(*at: Value) -> Value:
        mirrored = MIN(lengths(at[batch]), x.shape[time]) - 1 - at[time]
        return x(*placed([if_then_else(mirrored >= 0, mirrored, at[time])], [time], at))

    return node.compute(x.lengths, element)


@operator("TensorScatter")
def tensor_scatter(node: NodeContext) -> Tensor:
    cache, update, starts = node.input(0), node.input(1), node.optional(2)
    axis, is_circular = (
        node.axis(cache.ndim),
        node.choice("mode", ("linear", "circular")) != "linear",
    )
    require(axis > 0 and update.ndim == cache.ndim, "it takes batches of as many dimensions")
    count = update.lengths[axis]
    if is_empty(update):
        return cache
    update = node.conformed(update, placed([count], [axis], cache.lengths))
    starts = starts and node.conformed(starts, cache.lengths[:1])
    node.sizes.require_at_most(count, cache.lengths[axis])

    def element(*at: Value) -> Value:
        place = at[axis] - starts(at[0]) if starts else at[axis]
        place = place % cache.shape[axis] if is_circular else place
        is_new = all_of(place >= 0, place < value_of(count))
        return if_then_else(is_new, update(*placed([place], [axis], at)), cache(*at))

    return node.compute(cache.lengths, element)


@operator("MaxUnpool")
def max_unpool(node: NodeContext) -> Tensor:
    x, rank = node.input(), node.input().ndim - 2
    kernel, strides = (for_each_axis(node, name, rank, 1) for name in ("kernel_shape", "strides"))
    pads = for_each_axis(node, "pads", 2 * rank, 0)
    sides = [
        (length - 1) * strides[n] + kernel[n] - pads[n] - pads[rank + n]
        for n, length in enumerate(x.lengths[2:])
    ]
    lengths = node.lengths(2) or [*x.lengths[:2], *sides]
    zeros = node.compute([as_length(product(lengths))], lambda _: const(0, x.dtype), "zeros")
    indices = node.conformed(node.input(1), x.lengths)
    return reshaped(node, ops.scatter(zeros, indices, x), lengths)


@operator("Col2Im")
def columns_to_image(node: NodeContext) -> Tensor:
    """Each pixel sums the blocks that cover it."""
    x, sides, block = node.input(), node.lengths(1), node.integers(2)
    rank = len(sides)
    fits = x.ndim == 3 and len(block) == rank > 0 and min(block) > 0
    require(fits, "it takes three dimensions, and a block with as many sides as the image")
    strides, dilations = (for_each_axis(node, name, rank, 1) for name in ("strides", "dilations"))
    pads = for_each_axis(node, "pads", 2 * rank, 0)
    counts = [
        (side + pads[n] + pads[rank + n] - (block[n] - 1) * dilations[n] - 1) // strides[n] + 1
        for n, side in enumerate(sides)
    ]
    batch, channels = x.lengths[0], x.lengths[1] // prod(block)
    columns = reshaped(node, x, [batch, channels * prod(block), *counts])
    taps = [reduce_axis((0, size), f"r{n}") for n, size in enumerate(block)]

    def element(b: Value, channel: Value, *at: Value) -> object:
        place, covers = [], []
        for n, (index, tap) in enumerate(zip(at, taps)):
            start = index + pads[n] - tap * dilations[n]
            place.append(start // strides[n])
            covers += [start % strides[n] == 0, place[n] >= 0, place[n] < value_of(counts[n])]
        value = columns(b, channel * prod(block) + ravelled(taps, block), *place)
        return SUM(if_then_else(all_of(*covers), value, const(0, x.dtype)), axis=taps)

    return node.compute([batch, channels, *sides], element)
