"""Elementwise operators, normalisations and indexing."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from tunecli.reference.values import Array
from tunecli.validation.models.operators.table import OperatorTable
from tunecli.validation.models.operators.windows import by_channel

table = OperatorTable()

# float32's erf is interpolated in a table, to within 1e-8. It is 1 from the table's end on.
_ERF_END, _ERF_STEPS = 4, 4096


@cache
def _erf_table() -> tuple[Array, Array]:
    values = np.array([math.erf(n / _ERF_STEPS) for n in range(_ERF_END * _ERF_STEPS + 2)])
    return values.astype(np.float32), np.diff(values).astype(np.float32)


@table.add("Erf")
def erf(x: Array) -> Array:
    if x.dtype != np.float32:
        return np.asarray(np.vectorize(math.erf, [np.float64])(x), x.dtype)
    values, slopes = _erf_table()
    at = np.minimum(np.abs(x), _ERF_END) * _ERF_STEPS
    whole = np.floor(at)
    index = whole.astype(np.intp)
    y = values.take(index, mode="clip") + slopes.take(index, mode="clip") * (at - whole)
    return np.asarray(np.copysign(y, x))


@table.add("Gelu")
def gelu(x: Array, *, approximate: str = "none") -> Array:
    if approximate == "tanh":
        step = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))
    else:
        step = erf(x * math.sqrt(0.5))
    return np.asarray(x * (1 + step) / 2)


@table.add("BatchNormalization")
def batch_normalization(
    x: Array,
    *statistics: Array,
    outputs: int,
    epsilon: float = 1e-5,
    training_mode: int = 0,
    **_: float,
) -> Array | None:
    """Up to opset 13, onnx's own uses the batch's statistics even for inference."""
    if training_mode or outputs > 1:
        return None
    scale, bias, mean, variance = (by_channel(v, x.ndim) if v.ndim == 1 else v for v in statistics)
    return np.asarray((x - mean) * (scale / np.sqrt(variance + epsilon)) + bias, x.dtype)


def softmax(x: Array, axis: int = -1) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return np.asarray(powers / powers.sum(axis, keepdims=True))


def _log_softmax(x: Array, axis: int) -> Array:
    """onnx's own takes the logarithm of a softmax, which may have underflowed."""
    x = x - x.max(axis, keepdims=True, initial=-np.inf)
    return np.asarray(x - np.log(np.exp(x).sum(axis, keepdims=True)))


def _hardmax(x: Array, axis: int) -> Array:
    y = np.zeros_like(x)
    if x.size:
        np.put_along_axis(y, x.argmax(axis, keepdims=True), 1, axis)
    return y


def _over_rows(
    function: Callable[[Array, int], Array], x: Array, *, opset: int, axis: int | None = None
) -> Array:
    """Up to opset 12, a row has all the dimensions from `axis` on."""
    if opset >= 13:
        return function(x, -1 if axis is None else axis)
    outer = x.shape[: 1 if axis is None else axis]
    return function(x.reshape(*outer, math.prod(x.shape[len(outer) :])), -1).reshape(x.shape)


table.add("Softmax")(partial(_over_rows, softmax))
table.add("LogSoftmax")(partial(_over_rows, _log_softmax))
table.add("Hardmax")(partial(_over_rows, _hardmax))


@table.add("Unsqueeze")
def unsqueeze(x: Array, axes: Any) -> Array:
    """Up to opset 12, onnx's own needs the axes in rising order."""
    return np.expand_dims(x, np.ravel(axes).tolist())


@table.add("OneHot")
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Array:
    """onnx's own does not truncate indices that are floats."""
    count, whole = int(depth.item()), indices.astype(np.int64)
    is_on = np.where(whole < 0, whole + count, whole)[..., None] == np.arange(count)
    return np.asarray(np.moveaxis(np.where(is_on, values[1], values[0]), -1, axis))


@table.add("Einsum")
def einsum(*operands: Array, equation: str) -> Array:
    return np.asarray(
        np.einsum(equation.replace(" ", ""), *operands, optimize=True), operands[0].dtype
    )


@table.add("GatherND")
def gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return np.asarray(x[(*batches, *np.moveaxis(indices, -1, 0))])


@table.add("ScatterND")
def scatter_nd(
    x: Array, indices: Array, updates: Array, *, reduction: str = "none"
) -> Array | None:
    return _scattered(x, tuple(np.moveaxis(indices, -1, 0)), updates, reduction)


@table.add("Scatter")
@table.add("ScatterElements")
def scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none"
) -> Array | None:
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[axis] = indices
    return _scattered(x, tuple(places), updates, reduction)


def _scattered(x: Array, places: tuple[Array, ...], updates: Array, reduction: str) -> Array | None:
    if reduction == "mean":
        return None
    y = x.copy()
    if reduction == "none":
        y[places] = updates
    else:
        merges = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
        merges[reduction].at(y, places, updates)
    return y
