"""Gathering and scattering at indices, and sorting."""

from contextlib import suppress
from typing import Any

from tunecli import ops
from tunecli.dag.functions import if_then_else
from tunecli.dag.tensor import Tensor
from tunecli.dag.value import Value
from tunecli.ir.dtype import DType
from tunecli.ir.index import Index, Length
from tunecli.models.onnx.builder import is_empty
from tunecli.models.onnx.context import NodeContext, Results, value_of
from tunecli.models.onnx.registry import operator
from tunecli.models.onnx.static import NotStatic
from tunecli.ops.arguments import placed, require


def wrapped(index: Value, length: Length) -> Value:
    """A negative index counts from the end."""
    wide = index.astype("int64")
    return if_then_else(wide < 0, wide + value_of(length), wide)


def taken(node: NodeContext, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    stop, length = axis + indices.ndim, x.lengths[axis]
    known = _one_index(node, indices, length)
    _require_last_inside(node, indices, length)

    def element(*at: Value) -> Value:
        index = wrapped(indices(*at[axis:stop]), length) if known is None else known
        return x(*at[:axis], index, *at[stop:])

    return node.compute([*x.lengths[:axis], *indices.lengths, *x.lengths[axis + 1 :]], element)


def _require_last_inside(node: NodeContext, indices: Tensor, length: Length) -> None:
    """Indices that are made of sizes, as positions are, rise. A kernel would clamp the last one if
    it were out of range, so a call is refused instead."""
    node.builder.add(indices, node.origin)
    if indices.varies and node.builder.is_static(indices):
        with suppress(NotStatic):
            last = node.builder.static.last(indices)
            if isinstance(last, Index):
                node.sizes.require_at_most(last + 1, length, unless_empty=indices.lengths)


def _one_index(node: NodeContext, indices: Tensor, length: Length) -> Any:
    """A single constant index, which makes the read a slice. Constants are checked here."""
    if indices not in node.builder.constants or is_empty(indices):
        return None
    array = node.array(indices)
    for index in (int(array.min()), int(array.max())):
        needed = index + 1 if index >= 0 else -index
        require(needed <= Index.of(length).high, f"the index {index} is out of range")
        node.sizes.require_at_most(needed, length)
    return value_of(index if index >= 0 else length + index) if array.size == 1 else None


@operator("Gather")
def gather(node: NodeContext) -> Tensor:
    x, indices = node.inputs
    return taken(node, x, indices, node.axis(x.ndim))


@operator("GatherElements")
def gather_elements(node: NodeContext) -> Tensor:
    x, indices = node.inputs
    axis = node.axis(x.ndim)
    require(indices.ndim == x.ndim, "the indices must have as many dimensions as the data")
    return node.compute(
        indices.lengths,
        lambda *at: x(*placed([wrapped(indices(*at), x.lengths[axis])], [axis], at)),
    )


@operator("GatherND")
def gather_nd(node: NodeContext) -> Tensor:
    x, indices = node.inputs
    batch, outer = node.attribute("batch_dims", 0), indices.ndim - 1
    require(0 <= batch <= outer, "the indices have too few dimensions")
    count = indices.shape[-1]
    fits = not isinstance(indices.lengths[-1], Index) and batch + count <= x.ndim
    require(fits, f"an index has {count} coordinates, for {x.ndim - batch} dimensions")
    _require_last_inside(node, indices, x.lengths[batch + count - 1])
    indices = node.conformed(indices, [*x.lengths[:batch], *indices.lengths[batch:]])

    def element(*at: Value) -> Value:
        place = (wrapped(indices(*at[:outer], n), x.lengths[batch + n]) for n in range(count))
        return x(*at[:batch], *place, *at[outer:])

    return node.compute([*indices.lengths[:-1], *x.lengths[batch + count :]], element)


def _scatter_mode(node: NodeContext) -> str:
    mode: str = node.choice("reduction", ("none", "add", "mul", "min", "max"), "none")
    return "update" if mode == "none" else mode


@operator("ScatterElements", "Scatter")
def scatter_elements(node: NodeContext) -> Tensor:
    x, indices, updates = node.inputs
    if is_empty(indices):
        return x
    updates = node.conformed(updates, indices.lengths)
    return ops.scatter_elements(x, indices, updates, node.axis(x.ndim), _scatter_mode(node))


@operator("ScatterND")
def scatter_nd(node: NodeContext) -> Tensor:
    x, indices, updates = node.inputs
    if is_empty(updates):
        return x
    updates = node.conformed(updates, [*indices.lengths[:-1], *x.lengths[indices.shape[-1] :]])
    return ops.scatter_nd(x, indices, updates, _scatter_mode(node), index_axis=-1)


@operator("TopK")
def top_k(node: NodeContext) -> Results:
    x, (count,) = node.input(), node.lengths(1, "k")
    axis = node.axis(x.ndim)
    node.sizes.require_at_most(count, x.lengths[axis])
    if count == 0:
        lengths = placed([0], [axis], x.lengths)
        return node.builder.empty(lengths, x.dtype), node.builder.empty(lengths, DType.INT64)
    return ops.topk(x, value_of(count), axis, bool(node.attribute("largest", 1)))
