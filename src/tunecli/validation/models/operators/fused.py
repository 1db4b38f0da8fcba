"""ONNX Runtime's fused operators for transformers, other than attention."""

import numpy as np

from tunecli.reference.values import Array
from tunecli.validation.models.operators.basic import gelu
from tunecli.validation.models.operators.table import MICROSOFT, OperatorTable

table = OperatorTable()


def plus(x: Array, other: Array | None) -> Array:
    return x if other is None else x + other


@table.add("Gelu", MICROSOFT)
@table.add("BiasGelu", MICROSOFT)
def bias_gelu(x: Array, bias: Array | None = None) -> Array:
    return gelu(plus(x, bias))


@table.add("FastGelu", MICROSOFT)
def fast_gelu(x: Array, bias: Array | None = None) -> Array:
    return gelu(plus(x, bias), approximate="tanh")


@table.add("QuickGelu", MICROSOFT)
def quick_gelu(x: Array, *, alpha: float = 1.702) -> Array:
    return np.asarray(x / (1 + np.exp(-alpha * x)))


@table.add("FusedMatMul", MICROSOFT)
def fused_matmul(a: Array, b: Array, *, alpha: float = 1, **flags: int) -> Array:
    def operand(x: Array, letter: str) -> Array:
        x = np.moveaxis(x, 0, -2) if flags.get(f"transBatch{letter}") else x
        return x.swapaxes(-1, -2) if flags.get(f"trans{letter}") and x.ndim > 1 else x

    return np.asarray(operand(a, "A") @ operand(b, "B") * alpha)


@table.add("SimplifiedLayerNormalization")
def rms_norm(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    squares = np.mean(x * x, tuple(range(axis % x.ndim, x.ndim)), keepdims=True)
    return np.asarray(x / np.sqrt(squares + epsilon) * scale)


def _layer_norm(x: Array, scale: Array, shift: Array | None, epsilon: float) -> Array:
    return plus(rms_norm(x - x.mean(-1, keepdims=True), scale, epsilon=epsilon), shift)


@table.add("SkipLayerNormalization", MICROSOFT)
def skip_layer_norm(
    x: Array,
    skip: Array,
    scale: Array,
    shift: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Array, ...]:
    total = plus(x + skip, bias)
    return _layer_norm(total, scale, shift, epsilon), *_statistics(total, epsilon), total


@table.add("SkipSimplifiedLayerNormalization", MICROSOFT)
def skip_rms_norm(
    x: Array, skip: Array, scale: Array, bias: Array | None = None, *, epsilon: float = 1e-12
) -> tuple[Array, ...]:
    total = plus(x + skip, bias)
    return rms_norm(total, scale, epsilon=epsilon), *_statistics(total, epsilon), total


def _statistics(x: Array, epsilon: float) -> tuple[Array, Array]:
    return x.mean(-1, keepdims=True), 1 / np.sqrt(x.var(-1, keepdims=True) + epsilon)


@table.add("EmbedLayerNormalization", MICROSOFT)
def embed_layer_norm(
    tokens: Array,
    segments: Array | None,
    token_table: Array,
    position_table: Array,
    segment_table: Array,
    scale: Array,
    shift: Array | None,
    mask: Array | None = None,
    positions: Array | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 0,
) -> tuple[Array, ...]:
    positions = np.arange(tokens.shape[1]) if positions is None else positions
    total = token_table[tokens] + position_table[positions]
    total = plus(total, None if segments is None else segment_table[segments])
    counts = np.zeros(len(tokens)) if mask is None else np.sum(mask == 1, 1)
    return _layer_norm(total, scale, shift, epsilon), counts.astype(np.int32), total
