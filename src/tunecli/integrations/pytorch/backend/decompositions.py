"""How PyTorch's operators are broken down into those that have a rule."""

from collections.abc import Callable, Sequence
from functools import cache
from math import ceil
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._prims_common import suggest_memory_format
from torch.fx.experimental.symbolic_shapes import guard_or_false
from torch.nn import functional

from tunecli.integrations.pytorch.backend import rules  # noqa: F401
from tunecli.integrations.pytorch.backend.translation import RULES, operator_name

aten = torch.ops.aten

# The `mask_type` of a mask with a row of keys for each item of the batch.
_KEY_PADDING = 1


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = dict(core_aten_decompositions().items())
    table |= get_decompositions([aten.native_batch_norm])
    table[aten._native_multi_head_attention.default] = _multi_head_attention
    table[aten._transformer_encoder_layer_fwd.default] = _encoder_layer
    table[aten.adaptive_max_pool2d.default] = _adaptive_max_pool
    table[aten.index_put.default] = _masked_assignment
    table = {op: each for op, each in table.items() if operator_name(op) not in RULES}
    # These take the uses that their operators' rules do not.
    table[aten._adaptive_avg_pool2d.default] = _uneven_average_pool
    table[aten.slice_scatter.default] = _slice_assignment
    return table


def _even_window(x: Any, sizes: Sequence[Any]) -> list[int] | None:
    """Of an adaptive pooling, if all are alike and no length is a symbol."""
    pairs = list(zip(x.shape[-2:], sizes))
    is_even = all(isinstance(a, int) and isinstance(b, int) and b and not a % b for a, b in pairs)
    return [a // b for a, b in pairs] if is_even else None


def _adaptive_max_pool(x: Any, sizes: Sequence[Any]) -> Any:
    window = _even_window(x, sizes)
    return aten.max_pool2d_with_indices(x, window) if window else NotImplemented


def _uneven_average_pool(x: Any, sizes: Sequence[Any]) -> Any:
    """Along each dimension, it gathers windows of the longest size and masks their ends."""
    if _even_window(x, sizes) or not all(isinstance(n, int) and n for n in (*x.shape[-2:], *sizes)):
        return NotImplemented
    means = x.to(torch.promote_types(x.dtype, torch.float32))
    for size in reversed(sizes):
        length, places = means.shape[-1], torch.arange(size, device=x.device)[:, None]
        starts, ends = places * length // size, ((places + 1) * length + size - 1) // size
        indices = starts + torch.arange(ceil(length / size) + 1, device=x.device)
        windows = aten._unsafe_index(means, [None] * (x.ndim - 1) + [indices.clamp(max=length - 1)])
        means = (windows.masked_fill(indices >= ends, 0).sum(-1) / (ends - starts)[:, 0]).mT
    return means.to(x.dtype).contiguous(memory_format=suggest_memory_format(x))


def _masked_assignment(x: Any, indices: Sequence[Any], value: Any, accumulate: bool = False) -> Any:
    """`x[mask] = number`"""
    mask = indices[0]
    if accumulate or value.ndim or len(indices) > 1 or mask is None or mask.dtype != torch.bool:
        return NotImplemented
    return aten.copy(x, x.masked_fill(mask[(..., *[None] * (x.ndim - mask.ndim))], value))


def _slice_assignment(
    x: Any, source: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Any:
    """With a step or a symbol, each element is chosen from one of the two tensors."""
    length, count, first = x.shape[dim], source.shape[dim], start or 0
    is_fixed = not any(isinstance(n, torch.SymInt) for n in (length, start, end))
    if not isinstance(step, int) or (is_fixed and step == 1) or not guard_or_false(count > 0):
        return NotImplemented
    if guard_or_false(first < 0):
        first = torch.sym_max(first + length, 0)
    elif not guard_or_false(first >= 0):
        return NotImplemented
    offsets = torch.arange(length, device=x.device) - first
    is_written = (offsets >= 0) & (offsets < count * step) & (offsets % step == 0)
    indices = [None] * (dim % x.ndim) + [(offsets // step).clamp(0, count - 1)]
    mask = is_written[(..., *[None] * (x.ndim - len(indices)))]
    chosen = torch.where(mask, aten._unsafe_index(source, indices).to(x.dtype), x)
    return aten.copy(x, chosen)  # Later views rely on the strides of `x`.


def _multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    weight: Any,
    bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> Any:
    """What `nn.MultiheadAttention` calls for inference. Any element of the mask that is not 0 hides
    its key, even if the mask has floats."""
    if query.is_nested:
        return NotImplemented
    q, k, v = (
        functional.linear(*each).unflatten(-1, (heads, -1)).transpose(1, 2)
        for each in zip((query, key, value), weight.chunk(3), bias.chunk(3))
    )
    scores = q @ k.mT * (width // heads) ** -0.5
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == _KEY_PADDING else mask
        scores = scores.masked_fill(hidden != 0, -torch.inf)
    shares = scores.softmax(-1)
    result = functional.linear((shares @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, result.new_empty(0)
    return result, shares.mean(1) if average_weights else shares


def _encoder_layer(
    x: Any,
    width: int,
    heads: int,
    weight: Any,
    bias: Any,
    out_weight: Any,
    out_bias: Any,
    uses_gelu: bool,
    norms_first: bool,
    epsilon: float,
    first_scale: Any,
    first_shift: Any,
    second_scale: Any,
    second_shift: Any,
    up_weight: Any,
    up_bias: Any,
    down_weight: Any,
    down_bias: Any,
    mask: Any = None,
    mask_type: int | None = None,
) -> Any:
    """What `nn.TransformerEncoderLayer` calls for inference. The parameters are ATen's."""
    if x.is_nested:
        return NotImplemented

    def attention(x: Any) -> Any:
        operands = x, x, x, width, heads, weight, bias, out_weight, out_bias
        return _multi_head_attention(*operands, mask, need_weights=False, mask_type=mask_type)[0]

    def feed_forward(x: Any) -> Any:
        activation = functional.gelu if uses_gelu else functional.relu
        hidden = activation(functional.linear(x, up_weight, up_bias))
        return functional.linear(hidden, down_weight, down_bias)

    blocks = (attention, first_scale, first_shift), (feed_forward, second_scale, second_shift)
    for block, scale, shift in blocks:
        if norms_first:
            x = x + block(functional.layer_norm(x, [width], scale, shift, epsilon))
        else:
            x = functional.layer_norm(x + block(x), [width], scale, shift, epsilon)
    return x
