"""ONNX Runtime's operators for attention. Heads are laid out as [batch, head, token, element]."""

from typing import Any

import numpy as np

from tunecli.reference.values import Array
from tunecli.validation.models.operators.basic import softmax
from tunecli.validation.models.operators.fused import plus
from tunecli.validation.models.operators.table import MICROSOFT, OperatorTable

table = OperatorTable()


def _heads(x: Array, count: int) -> Array:
    if x.ndim == 4:
        return x
    return x.reshape(*x.shape[:2], count, x.shape[2] // count).swapaxes(1, 2)


def _joined(x: Array) -> Array:
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], x.shape[1] * x.shape[3])


def _scores(q: Array, k: Array, scale: float) -> Array:
    return np.asarray(q @ k.swapaxes(2, 3) * (scale or q.shape[3] ** -0.5))


def _masked_attention(
    q: Array,
    k: Array,
    v: Array,
    past: int,
    mask: Array | None,
    bias: Array | None,
    scale: float = 0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000,
) -> Array:
    """A mask has the number of keys in each batch, or a flag for each key."""
    scores, keys = plus(_scores(q, k, scale), bias), np.arange(k.shape[2])
    if mask is not None:
        seen = keys < mask[:, None] if mask.ndim == 1 else mask > 0
        seen = seen.reshape(len(seen), 1, -1, len(keys))
        scores = np.where(seen, scores, scores + mask_filter_value)
    if unidirectional:
        scores = np.where(keys <= past + np.arange(q.shape[2])[:, None], scores, -np.inf)
    return _joined(softmax(scores) @ v)


@table.add("Attention", MICROSOFT)
def projected_attention(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    past: Array | None = None,
    score_bias: Array | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: list[int] | None = None,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    **masking: Any,
) -> tuple[Array, ...]:
    assert not (do_rotary or past_present_share_buffer)
    cuts = np.cumsum(qkv_hidden_sizes[:2]) if qkv_hidden_sizes else 3
    q, k, v = (_heads(part, num_heads) for part in np.split(plus(x @ weights, bias), cuts, -1))
    if past is not None:
        k, v = np.concatenate([past, [k, v]], 3)
    y = _masked_attention(q, k, v, k.shape[2] - q.shape[2], mask, score_bias, **masking)
    return (y, np.stack([k, v])) if k.shape == v.shape else (y,)


@table.add("MultiHeadAttention", MICROSOFT)
def multi_head_attention(
    q: Array,
    k: Array,
    v: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    score_bias: Array | None = None,
    past_k: Array | None = None,
    past_v: Array | None = None,
    *,
    num_heads: int,
    **masking: Any,
) -> tuple[Array, ...]:
    if bias is not None:
        width = q.shape[2]
        parts = zip((q, k, v), np.split(bias, [width, 2 * width]))
        q, k, v = (x + own if x.ndim == 3 else x for x, own in parts)
    q, k, v = (_heads(x, num_heads) for x in (q, k, v))
    if past_k is not None and past_v is not None:
        k, v = np.concatenate([past_k, k], 2), np.concatenate([past_v, v], 2)
    past = 0 if past_k is None else past_k.shape[2]
    return _masked_attention(q, k, v, past, mask, score_bias, **masking), k, v


@table.add("GroupQueryAttention", MICROSOFT)
def group_query_attention(
    q: Array,
    k: Array | None,
    v: Array | None,
    past_k: Array | None,
    past_v: Array | None,
    last_tokens: Array,
    total: Array,
    cosines: Array | None = None,
    sines: Array | None = None,
    positions: Array | None = None,
    score_bias: Array | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0,
    softcap: float = 0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
) -> tuple[Array, ...]:
    assert smooth_softmax <= 0
    if k is None or v is None:
        q, k, v = np.split(_heads(q, num_heads + 2 * kv_num_heads), [num_heads, -kv_num_heads], 1)
    q, k, v = _heads(q, num_heads), _heads(k, kv_num_heads), _heads(v, kv_num_heads)
    last = last_tokens.reshape(-1, 1)
    places = np.maximum(last + 1 - q.shape[2], 0) + np.arange(q.shape[2])  # By batch and token.
    if do_rotary and cosines is not None and sines is not None:
        at = places if positions is None else positions
        q, k = (_rotated(x, cosines[at], sines[at], rotary_interleaved) for x in (q, k))
    k, v = (_cached(old, new, places, total.item()) for old, new in ((past_k, k), (past_v, v)))
    scores = _scores(q, k.repeat(num_heads // kv_num_heads, 1), scale)
    scores = plus(softcap * np.tanh(scores / softcap) if softcap else scores, score_bias)
    keys, places = np.arange(k.shape[2]), places[:, None, :, None]
    seen = keys <= np.minimum(places, last[..., None, None])
    if local_window_size > 0:
        seen &= keys > places - local_window_size
    weights = softmax(np.where(seen, scores, -np.inf))
    return _joined(weights @ v.repeat(num_heads // kv_num_heads, 1)), k, v


def _cached(old: Array | None, new: Array, places: Array, total: int) -> Array:
    length = max(total, 0 if old is None else old.shape[2])
    cache = np.zeros((*new.shape[:2], length, new.shape[3]), new.dtype)
    for batch, (start, *_) in enumerate(places):
        if old is not None:
            cache[batch, :, :start] = old[batch, :, :start]
        cache[batch, :, start : start + new.shape[2]] = new[batch]
    return cache


def _rotated(x: Array, cosines: Array, sines: Array, interleaved: int) -> Array:
    """The angles are by batch, token and pair. The elements beyond the pairs stay as they are."""
    pairs, cosines, sines = cosines.shape[-1], cosines[:, None], sines[:, None]
    first, second = slice(0, pairs), slice(pairs, 2 * pairs)
    if interleaved:
        first, second = slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)
    y = x.copy()
    y[..., first] = x[..., first] * cosines - x[..., second] * sines
    y[..., second] = x[..., first] * sines + x[..., second] * cosines
    return y


@table.add("RotaryEmbedding", MICROSOFT)
def rotary_embedding(
    x: Array,
    positions: Array,
    cosines: Array,
    sines: Array,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,
    is_packed_batching: int = 0,
) -> Array:
    assert scale == 1 and not is_packed_batching
    heads = _heads(x, num_heads or x.shape[-1] // (2 * cosines.shape[1]))
    if positions.ndim < 2:  # It is that of the first token.
        positions = positions.reshape(1, 1) + np.arange(heads.shape[2])
    pairs = rotary_embedding_dim // 2 or heads.shape[3] // 2
    y = _rotated(heads, cosines[positions, :pairs], sines[positions, :pairs], interleaved)
    return y if x.ndim == 4 else _joined(y)
