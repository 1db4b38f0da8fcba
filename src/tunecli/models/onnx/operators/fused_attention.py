"""ONNX Runtime's operators for attention, which optimised transformers have."""

from collections.abc import Sequence

from tunecli import ops
from tunecli.dag.functions import const, if_then_else
from tunecli.dag.reduction import MAX
from tunecli.dag.tensor import Tensor, broadcast_read
from tunecli.dag.value import Value
from tunecli.ir.index import Index, Length
from tunecli.models.onnx.builder import is_empty
from tunecli.models.onnx.context import NodeContext, Results
from tunecli.models.onnx.operators.attention import (
    Visibility,
    after_past,
    attended,
    merge_heads,
    rotated,
    split_heads,
)
from tunecli.models.onnx.operators.fused import summed
from tunecli.models.onnx.operators.products import multiplied
from tunecli.models.onnx.operators.shapes import reshaped
from tunecli.models.onnx.operators.slicing import parts_of
from tunecli.models.onnx.registry import MICROSOFT, operator
from tunecli.ops.arguments import require


def _refuse(node: NodeContext, first_input: int, **defaults: object) -> None:
    """The inputs from that one on, and other values of these attributes, are not supported."""
    for position in range(first_input, len(node.operands)):
        require(not node.has(position), f"input {position} is not supported")
    for name, value in defaults.items():
        node.choice(name, [value], value)


def _padding_bias(node: NodeContext, mask: Tensor | None, q: Tensor, keys: Length) -> Tensor | None:
    """The mask has the number of keys of each batch, or a 1 for each key that is seen."""
    if mask is None:
        return None
    require(1 <= mask.ndim <= 3, f"a mask of {mask.ndim} dimensions is not supported")
    lengths = [q.lengths[0], 1, q.lengths[2] if mask.ndim == 3 else 1, keys]
    given = node.broadcasting_to(mask, [lengths[0], *lengths[5 - mask.ndim :]])
    hidden = const(node.attribute("mask_filter_value", -10000.0), q.dtype)

    def element(*at: Value) -> Value:
        entry = broadcast_read(given, [at[0], *at[5 - mask.ndim :]])
        return if_then_else(at[3] < entry if mask.ndim == 1 else entry > 0, 0.0, hidden)

    return node.compute(lengths, element, "mask")


def _with_masks(
    node: NodeContext, q: Tensor, k: Tensor, v: Tensor, past: Length, masks: Sequence[Tensor | None]
) -> Tensor:
    """`masks` are that of the padding, and a bias."""
    biases = [x for x in (_padding_bias(node, masks[0], q, k.lengths[2]), masks[1]) if x]
    right = 0 if node.attribute("unidirectional") else None
    seen = Visibility(summed(node, *biases) if biases else None, past, right=right)
    return merge_heads(node, attended(node, q, k, v, seen)[0])


@operator("Attention", domain=MICROSOFT)
def projected_attention(node: NodeContext) -> Results:
    """The past and the present have the keys and the values along their first axis."""
    _refuse(node, 6, do_rotary=0, past_present_share_buffer=0)
    packed = summed(node, multiplied(node, node.input(0), node.input(1)), node.optional(2))
    widths = node.attribute("qkv_hidden_sizes") or [packed.lengths[2] // 3] * 3
    q, k, v = (
        split_heads(node, x, node.attribute("num_heads")) for x in parts_of(node, packed, 2, widths)
    )
    if past := node.optional(4):
        old = (reshaped(node, x, past.lengths[1:]) for x in parts_of(node, past, 0, [1, 1]))
        k, v = after_past(node, next(old), k), after_past(node, next(old), v)
    y = _with_masks(
        node, q, k, v, past.lengths[3] if past else 0, [node.optional(3), node.optional(5)]
    )
    return y, ops.stack([k, v]) if node.wants(1) else None


@operator("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(node: NodeContext) -> Results:
    _refuse(node, 8)
    require(node.has(1) and node.has(2), "packed queries, keys and values are not supported")
    parts, heads = [node.input(n) for n in range(3)], node.attribute("num_heads")
    if bias := node.optional(3):
        widths = [x.lengths[2] if x.ndim == 3 else x.lengths[1] * x.lengths[3] for x in parts]
        biases = parts_of(node, bias, 0, widths)
        parts = [summed(node, x, own) if x.ndim == 3 else x for x, own in zip(parts, biases)]
    q, k, v = (split_heads(node, x, heads) for x in parts)
    k, v = after_past(node, node.optional(6), k), after_past(node, node.optional(7), v)
    past = node.input(6).lengths[2] if node.has(6) else 0
    return _with_masks(node, q, k, v, past, [node.optional(4), node.optional(5)]), k, v


@operator("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(node: NodeContext) -> Results:
    """Each batch has a length of its own, at whose end the new tokens go."""
    _refuse(node, 11, qk_output=0, causal=1, sliding_window_cache=0)
    require(node.attribute("smooth_softmax", 0) < 1, "smooth_softmax is not supported")
    heads = [node.attribute("num_heads"), *[node.attribute("kv_num_heads")] * 2]
    if node.has(1):
        q, k, v = (split_heads(node, node.input(n), count) for n, count in enumerate(heads))
    else:
        q, k, v = parts_of(node, split_heads(node, node.input(0), sum(heads)), 1, heads)
    valid = node.map(lambda last: last + 1, reshaped(node, node.input(5), q.lengths[:1]))
    offset = node.map(lambda count: MAX(count - q.shape[2], 0), valid)
    if node.attribute("do_rotary"):
        positions = node.optional(9)

        def row(batch: Value, token: Value) -> Sequence[Value]:
            return [
                broadcast_read(positions, [batch, token]) if positions else offset(batch) + token
            ]

        tables, interleaved = [node.input(7), node.input(8)], node.attribute("rotary_interleaved")
        q, k = (rotated(node, x, tables, row, interleaved) for x in (q, k))
    k, v = _cache(node, node.optional(3), k, offset), _cache(node, node.optional(4), v, offset)
    window = node.attribute("local_window_size", -1)
    seen = Visibility(node.optional(10), offset, window - 1 if window > 0 else None, 0, valid)
    return merge_heads(node, attended(node, q, k, v, seen)[0]), k, v


def _cache(node: NodeContext, past: Tensor | None, x: Tensor, offset: Tensor) -> Tensor:
    """The past grows by the new tokens, unless it is known to have room for the total."""
    if past is None or is_empty(past):
        return x
    old, (total,) = (
        node.conformed(past, [*x.lengths[:2], past.lengths[2], x.lengths[3]]),
        node.lengths(6),
    )
    has_room = Index.of(total - old.lengths[2]).high <= 0
    length = (
        old.lengths[2] if has_room else node.sizes.equated(total, old.lengths[2] + x.lengths[2])
    )

    def element(batch: Value, head: Value, token: Value, d: Value) -> Value:
        own = token - offset(batch)
        new = if_then_else(own < x.shape[2], x(batch, head, own, d), 0.0)
        return if_then_else(own < 0, old(batch, head, token, d), new)

    return node.compute([*x.lengths[:2], length, x.lengths[3]], element, "cache")


@operator("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(node: NodeContext) -> Tensor:
    """The positions are those of all tokens, or only that of the first."""
    _refuse(node, 4, is_packed_batching=0, scale=1.0)
    given, positions, *tables = node.inputs
    heads = node.attribute("num_heads") or Index.of(given.lengths[-1]).high // (
        2 * tables[0].shape[1]
    )
    x = split_heads(node, given, heads)
    if positions.ndim > 1:
        positions = node.broadcasting_to(positions, [x.lengths[0], x.lengths[2]])

    def row(batch: Value, token: Value) -> Sequence[Value]:
        if positions.ndim > 1:
            return [broadcast_read(positions, [batch, token])]
        return [node.scalar(1) + token]

    y = rotated(
        node,
        x,
        tables,
        row,
        node.attribute("interleaved"),
        node.attribute("rotary_embedding_dim", 0),
    )
    return y if given.ndim == 4 else merge_heads(node, y)
