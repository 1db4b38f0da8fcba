"""Attention and rotary embeddings. Inside, a tensor is (batch, heads, tokens, depth)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any

from tunecli import ops
from tunecli.dag.functions import add, all_of, const, if_then_else, subtract, tanh
from tunecli.dag.tensor import Tensor, broadcast_read
from tunecli.dag.value import Value
from tunecli.ir.dtype import DType
from tunecli.ir.index import Index, Length
from tunecli.models.onnx.context import NodeContext, Results, value_of
from tunecli.models.onnx.operators.elementwise import converted
from tunecli.models.onnx.operators.shapes import reshaped
from tunecli.models.onnx.operators.slicing import joined
from tunecli.models.onnx.registry import operator
from tunecli.ops.arguments import require
from tunecli.ops.attending import for_each_head

_SWAPPED = (0, 2, 1, 3)


def split_heads(node: NodeContext, x: Tensor, heads: int | None) -> Tensor:
    """From (batch, tokens, heads * depth), unless it has its heads apart already."""
    require(
        x.ndim == 4 or (x.ndim == 3 and heads),
        "it takes four dimensions, or three and a number of heads",
    )
    if x.ndim == 4 or heads is None:
        return x
    return ops.transpose(reshaped(node, x, [*x.lengths[:2], heads, -1]), _SWAPPED)


def merge_heads(node: NodeContext, x: Tensor) -> Tensor:
    batch, heads, tokens, depth = x.lengths
    return reshaped(node, ops.transpose(x, _SWAPPED), [batch, tokens, heads * depth])


def after_past(node: NodeContext, past: Tensor | None, x: Tensor) -> Tensor:
    return x if past is None else joined(node, [past, x], 2)


@dataclass(frozen=True)
class Visibility:
    """Which keys a query sees. Query `i` lies at key `i + offset`, and sees at most `left` keys
    before that and `right` after, and none from `valid` on. A tensor has a number for each batch.
    `mask` is added to the scores, or if it is boolean says which are seen."""

    mask: Tensor | None = None
    offset: Length | Tensor = 0
    left: int | None = None
    right: int | None = None
    valid: Tensor | None = None

    def conditions(self, batch: Value, query: Value, key: Value) -> list[Value]:
        offset = self.offset
        position = query + (offset(batch) if isinstance(offset, Tensor) else value_of(offset))
        found = [] if self.valid is None else [key < self.valid(batch)]
        found += [] if self.left is None else [key >= position - self.left]
        return found + ([] if self.right is None else [key <= position + self.right])

    def as_mask(self, node: NodeContext, scores: Sequence[Length]) -> Tensor | None:
        """All of it in one mask, for scores of these lengths."""
        mask = self.mask and node.broadcasting_to(self.mask, scores)
        if (self.left, self.right, self.valid) == (None, None, None):
            return mask
        is_batched = self.valid is not None or isinstance(self.offset, Tensor)
        own = [scores[0] if is_batched else 1, 1, *scores[2:]]

        def element(*at: Value) -> Value:
            is_seen = all_of(*self.conditions(at[0], at[2], at[3]))
            if mask is None:
                return is_seen
            hidden = const(0 if mask.dtype is DType.BOOL else -inf, mask.dtype)
            return if_then_else(is_seen, broadcast_read(mask, at), hidden)

        return node.compute(
            node.sizes.broadcast([own, mask.lengths if mask else ()]), element, "mask"
        )


def attended(
    node: NodeContext, q: Tensor, k: Tensor, v: Tensor, seen: Visibility, stage: int | None = None
) -> tuple[Tensor, Tensor | None]:
    """By the node's `scale` and `softcap`. With a `stage`, it also gives the scores: 0 as scaled,
    1 as capped, 2 as masked, 3 after the softmax."""
    batch, heads, queries, depth = q.lengths
    k = node.conformed(k, [batch, *k.lengths[1:3], depth])
    v = node.conformed(v, [*k.lengths[:3], v.lengths[3]])
    scale, cap = node.attribute("scale") or q.shape[3] ** -0.5, node.attribute("softcap")
    dtype, scores = q.dtype, [batch, heads, queries, k.lengths[2]]
    q, k, v = (converted(node, x, dtype.arithmetic) for x in (q, k, v))
    if cap or stage is not None:
        y, stages = _in_stages(node, q, k, v, scale, cap, seen.as_mask(node, scores))
        return converted(node, y, dtype), None if stage is None else converted(
            node, stages[stage], dtype
        )
    is_causal = seen.right == 0
    rest = replace(seen, right=None) if is_causal else seen
    offset = seen.offset if isinstance(seen.offset, Tensor) else value_of(seen.offset)
    y = ops.attention(
        q, k, v, scale, is_causal, rest.as_mask(node, scores), offset if is_causal else None
    )
    return converted(node, y, dtype), None


def _in_stages(
    node: NodeContext, q: Tensor, k: Tensor, v: Tensor, scale: Any, cap: float, mask: Tensor | None
) -> tuple[Tensor, list[Tensor]]:
    def masking(score: Value, term: Value) -> Value:
        return if_then_else(term, score, -inf) if term.dtype is DType.BOOL else score + term

    scaled = node.map(lambda x: x * scale, ops.matmul(q, for_each_head(k, q), transpose_b=True))
    capped = node.map(lambda x: tanh(x / cap) * cap, scaled) if cap else scaled
    masked = capped if mask is None else node.map(masking, capped, mask)
    weights = node.map(
        lambda weight, top: if_then_else(top == -inf, 0.0, weight),
        ops.softmax(masked),
        ops.max(masked, -1, keepdims=True),
    )
    return ops.matmul(weights, for_each_head(v, q)), [scaled, capped, masked, weights]


def _whole_mask(node: NodeContext, mask: Tensor, keys: Length, dtype: DType) -> Tensor:
    """A mask may stop short of the last keys, which are then hidden."""
    mask = converted(node, mask, dtype) if mask.dtype.is_integer else mask
    own = mask.lengths[-1]
    if not (isinstance(own, int) and isinstance(keys, int) and own < keys):
        return mask
    after = [*[0] * (mask.ndim - 1), keys - own]
    return ops.pad(mask, 0, after, 0 if mask.dtype is DType.BOOL else -inf)


@operator("Attention")
def attention(node: NodeContext) -> Results:
    q = split_heads(node, node.input(0), node.attribute("q_num_heads"))
    k, v = (split_heads(node, node.input(n), node.attribute("kv_num_heads")) for n in (1, 2))
    require(node.has(4) == node.has(5), "past keys and past values come together")
    k, v = after_past(node, node.optional(4), k), after_past(node, node.optional(5), v)
    offset: Length | Tensor = node.input(4).lengths[2] if node.has(4) else 0
    if valid := node.optional(6):
        require(not node.has(4), "nonpad_kv_seqlen does not go with past keys")
        valid = node.conformed(valid, q.lengths[:1])
        offset = node.map(lambda count: count - q.shape[2], valid)
    left, right = (node.attribute(f"{side}_window_size", -1) for side in ("left", "right"))
    seen = Visibility(
        _whole_mask(node, node.input(3), k.lengths[2], q.dtype) if node.has(3) else None,
        offset,
        left if left >= 0 else None,
        0 if node.attribute("is_causal") else right if right >= 0 else None,
        valid,
    )
    stage = node.choice("qk_matmul_output_mode", range(4)) if node.wants(3) else None
    y, scores = attended(node, q, k, v, seen, stage)
    return y if node.input(0).ndim == 4 else merge_heads(node, y), k, v, scores


def rotated(
    node: NodeContext,
    x: Tensor,
    tables: Sequence[Tensor],
    row: Callable[[Value, Value], Sequence[Value]],
    interleaved: bool,
    turned: int = 0,
) -> Tensor:
    """Turns pairs of the first `turned` elements of each head, by default as many as the tables of
    cosines and sines have angles for. `row` gives their place in those from the batch and token."""
    angles, depth = turned // 2 or tables[0].lengths[-1], x.lengths[3]
    for low, high in [*((angles, table.lengths[-1]) for table in tables), (2 * angles, depth)]:
        fits = Index.of(low - high).low <= 0
        require(fits, "the tables of cosines and sines do not suit the depth of a head")
        node.sizes.require_at_most(low, high)
    half = value_of(angles)

    def element(batch: Value, head: Value, token: Value, d: Value) -> Value:
        def turn(angle: Value, partner: Value, merge: Callable[[Value, Value], Value]) -> Value:
            cos, sin = (broadcast_read(table, [*row(batch, token), angle]) for table in tables)
            return merge(x(batch, head, token, d) * cos, x(batch, head, token, partner) * sin)

        if interleaved:
            first, second = turn(d // 2, d // 2 * 2 + 1, subtract), turn(d // 2, d // 2 * 2, add)
        else:
            first, second = turn(d, d + half, subtract), turn(d - half, d - half, add)
        value = if_then_else(d % 2 == 0 if interleaved else d < half, first, second)
        return (
            value
            if 2 * angles == depth
            else if_then_else(d < 2 * half, value, x(batch, head, token, d))
        )

    return node.compute(x.lengths, element, "rotary")


@operator("RotaryEmbedding")
def rotary_embedding(node: NodeContext) -> Tensor:
    x, tables = (
        split_heads(node, node.input(), node.attribute("num_heads")),
        [node.input(1), node.input(2)],
    )
    tokens = [x.lengths[0], x.lengths[2]]
    if positions := node.optional(3):
        positions = node.broadcasting_to(positions, tokens)
    else:
        tables = [node.broadcasting_to(table, [*tokens, table.lengths[-1]]) for table in tables]
    require(
        all(table.ndim == (2 if positions else 3) for table in tables), "a table has the wrong rank"
    )

    def row(*at: Value) -> Sequence[Value]:
        return [broadcast_read(positions, at)] if positions else at

    settings = (node.attribute(name) for name in ("interleaved", "rotary_embedding_dim"))
    y = rotated(node, x, tables, row, *settings)
    return y if node.input().ndim == 4 else merge_heads(node, y)
