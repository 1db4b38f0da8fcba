"""Operators that give the same elements another shape or order, or repeat them."""

from collections import Counter
from collections.abc import Sequence

from tunecli import ops
from tunecli.dag.tensor import Tensor, broadcast_read
from tunecli.ir.index import ZERO, Index, Length, as_length, maximum, product
from tunecli.ir.printer import format_lengths
from tunecli.models.onnx.builder import is_empty
from tunecli.models.onnx.context import NodeContext, value_of
from tunecli.models.onnx.registry import operator
from tunecli.ops.arguments import require
from tunecli.ops.lengths import as_index, quotient_of
from tunecli.ops.shapes import ravelled, unravelled


def _clamped(lengths: Sequence[Length]) -> list[Length]:
    """As a tensor has them: one of sizes is 0 where it would be negative."""
    return [n if isinstance(n, int) else maximum(n, ZERO) for n in lengths]


def reshaped(node: NodeContext, x: Tensor, lengths: Sequence[Length]) -> Tensor:
    """One length may be -1. If both shapes have as many elements only at some sizes, each call
    must have such sizes."""
    fault = f"the shape {format_lengths(x.lengths)} cannot become {format_lengths(lengths)}"
    known = _clamped([n for n in lengths if n != -1])
    require(len(known) >= len(lengths) - 1 and all(Index.of(n).low >= 0 for n in known), fault)
    # Lengths that both shapes have are left out, which keeps the division and the equation simple.
    old, new = Counter(x.lengths), Counter(known)
    own, others = (as_length(product(each.elements())) for each in (old - new, new - old))
    if len(known) < len(lengths):
        require(0 not in known, fault)
        exact = quotient_of(own, others)
        rest = as_length(Index.of(own) // others if exact is None else as_index(exact))
        known.insert(list(lengths).index(-1), rest)
        others = as_length(others * rest)
    if tuple(known) == x.lengths:
        return x
    if is_empty(x) and 0 in known:
        return node.builder.empty(known, x.dtype)
    shape = [value_of(length) for length in known]
    if own == others:
        return ops.reshape(x, shape)
    require(isinstance(own, Index) or isinstance(others, Index), fault)
    node.sizes.equated(own, others)
    return node.compute(known, lambda *at: x(*unravelled(ravelled(at, shape), x.shape)), "reshape")


@operator("Reshape")
def reshape(node: NodeContext) -> Tensor:
    x, lengths = node.input(), node.lengths(1, "shape")
    if not node.attribute("allowzero"):
        require(0 not in lengths[x.ndim :], "a 0 in the shape has no dimension to copy")
        lengths = [x.lengths[n] if length == 0 else length for n, length in enumerate(lengths)]
    return reshaped(node, x, lengths)


@operator("Flatten")
def flatten(node: NodeContext) -> Tensor:
    x, axis = node.input(), node.attribute("axis")
    axis = axis if axis == x.ndim else node.axis(x.ndim)
    return reshaped(node, x, [product(x.lengths[:axis]), product(x.lengths[axis:])])


@operator("Squeeze")
def squeeze(node: NodeContext) -> Tensor:
    x = node.input()
    axes = node.axes(x.ndim, node.integers(1, "axes"))
    axes = axes or [n for n, length in enumerate(x.lengths) if length == 1]
    x = node.conformed(x, [1 if n in axes else length for n, length in enumerate(x.lengths)])
    return reshaped(node, x, [length for n, length in enumerate(x.lengths) if n not in axes])


@operator("Unsqueeze")
def unsqueeze(node: NodeContext) -> Tensor:
    x, given = node.input(), node.integers(1, "axes")
    rank, lengths = x.ndim + len(given), iter(x.lengths)
    axes = node.axes(rank, given)
    return reshaped(node, x, [1 if n in axes else next(lengths) for n in range(rank)])


@operator("Transpose")
def transpose(node: NodeContext) -> Tensor:
    x = node.input()
    order = node.axes(x.ndim, node.attribute("perm", range(x.ndim)[::-1]))
    return x if order == list(range(x.ndim)) else ops.transpose(x, order)


@operator("Expand")
def expand(node: NodeContext) -> Tensor:
    x = node.input()
    lengths = node.sizes.broadcast([x.lengths, _clamped(node.lengths(1))])
    if tuple(lengths) == x.lengths:
        return x
    source = node.broadcasting_to(x, lengths)
    return node.compute(lengths, lambda *at: broadcast_read(source, at))


@operator("Tile")
def tile(node: NodeContext) -> Tensor:
    x, repeats = node.input(), node.lengths(1)
    require(len(repeats) == x.ndim, f"there are {len(repeats)} repeats for {x.ndim} dimensions")
    if all(count == 1 for count in repeats):
        return x
    sides = list(zip(x.shape, repeats))
    return node.compute(
        [length * count for length, count in zip(x.lengths, repeats)],
        lambda *at: x(*(i if count == 1 else i % size for i, (size, count) in zip(at, sides))),
    )


@operator("DepthToSpace")
def depth_to_space(node: NodeContext) -> Tensor:
    x, block, is_depth_first = _blocks(node)
    batch, depth, height, width = x.lengths
    channels = depth // block**2
    if is_depth_first:
        split, order = [batch, block, block, channels, height, width], (0, 3, 4, 1, 5, 2)
    else:
        split, order = [batch, channels, block, block, height, width], (0, 1, 4, 2, 5, 3)
    moved = ops.transpose(reshaped(node, x, split), order)
    return reshaped(node, moved, [batch, channels, height * block, width * block])


@operator("SpaceToDepth")
def space_to_depth(node: NodeContext) -> Tensor:
    x, block, is_depth_first = _blocks(node)
    batch, channels, height, width = x.lengths
    rows, columns = height // block, width // block
    split = reshaped(node, x, [batch, channels, rows, block, columns, block])
    moved = ops.transpose(split, (0, 3, 5, 1, 2, 4) if is_depth_first else (0, 1, 3, 5, 2, 4))
    return reshaped(node, moved, [batch, channels * block**2, rows, columns])


def _blocks(node: NodeContext) -> tuple[Tensor, int, bool]:
    """The input, the side of a block, and whether the channels run fastest."""
    x, block = node.input(), node.attribute("blocksize")
    require(x.ndim == 4 and block > 0, "it takes four dimensions, and a positive blocksize")
    return x, block, node.choice("mode", ("DCR", "CRD"), "DCR") == "DCR"
