"""How PyTorch's operators are broken down into those that have a rule."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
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
    return {op: each for op, each in table.items() if operator_name(op) not in RULES}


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


def _encoder_layer(x: Any, width: int, heads: int, *arguments: Any) -> Any:
    """What `nn.TransformerEncoderLayer` calls for inference."""
    if x.is_nested:
        return NotImplemented
    projections, (uses_gelu, norms_first, epsilon) = arguments[:4], arguments[4:7]
    norms, up, down = (arguments[7:9], arguments[9:11]), arguments[11:13], arguments[13:15]
    mask, mask_type = (*arguments[15:], None, None)[:2]
    weight, bias, out_weight, out_bias = projections

    def attention(x: Any) -> Any:
        operands = x, x, x, width, heads, weight, bias, out_weight, out_bias
        return _multi_head_attention(*operands, mask, need_weights=False, mask_type=mask_type)[0]

    def feed_forward(x: Any) -> Any:
        activation = functional.gelu if uses_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *up)), *down)

    for block, (scale, shift) in zip((attention, feed_forward), norms):
        if norms_first:
            x = x + block(functional.layer_norm(x, [width], scale, shift, epsilon))
        else:
            x = functional.layer_norm(x + block(x), [width], scale, shift, epsilon)
    return x
