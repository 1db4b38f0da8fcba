"""Operators whose results come from attributes and shapes, and those that pass a value on."""

from math import ceil

import numpy as np

from tunecli.dag.functions import const
from tunecli.dag.tensor import Tensor
from tunecli.errors import WorkloadError
from tunecli.ir.dtype import DType
from tunecli.ir.index import ZERO, Index, Length, as_length, maximum
from tunecli.models.onnx.context import NodeContext, Operand, Results, value_of
from tunecli.models.onnx.registry import operator
from tunecli.models.onnx.static import as_ratio, rounded_down
from tunecli.ops.arguments import require
from tunecli.ops.coordinates import Ratio

_LISTED_TYPES = {"float": "float32", "floats": "float32", "int": "int64", "ints": "int64"}


@operator("Constant")
def constant(node: NodeContext) -> Tensor:
    require(len(node.attributes) == 1, "a constant has exactly one attribute")
    (name,) = node.attributes
    if name in ("value", "sparse_value"):
        return node.builder.stored(node.attribute(name))
    kind = name.removeprefix("value_")
    require(kind in _LISTED_TYPES, f"a constant given as {name} is not supported")
    return node.constant(np.array(node.attribute(name), _LISTED_TYPES[kind]))


@operator("ConstantOfShape")
def constant_of_shape(node: NodeContext) -> Tensor:
    value = const(0, DType.FLOAT32)
    if (given := node.attribute("value")) is not None:
        tensor = node.builder.stored(given)
        require(tensor.length == 1, "the value must have one element")
        value = const(node.array(tensor).item(), tensor.dtype)
    return node.compute(node.lengths(0), lambda *_: value)


@operator("Shape")
def shape(node: NodeContext) -> Tensor:
    lengths = node.input().lengths[node.attribute("start") : node.attribute("end")]
    node.sizes.keep(lengths)
    return node.builder.of_lengths(lengths, [len(lengths)], DType.INT64)


@operator("Size")
def size(node: NodeContext) -> Tensor:
    node.sizes.keep(node.input().lengths)
    return node.builder.of_lengths([as_length(node.input().length)], [], DType.INT64)


@operator("Range")
def arithmetic_range(node: NodeContext) -> Tensor:
    dtype = node.input().dtype
    (start,), (limit,), (delta,) = (node.elements(n) for n in range(3))
    if not isinstance(delta, int | float) or not delta:
        raise WorkloadError("the step must be a constant other than 0")
    count: Length
    if isinstance(start, float) and isinstance(limit, float):
        count = max(ceil((limit - start) / delta), 0)
    else:
        a, b, step = map(as_ratio, (start, limit, abs(delta)))
        span = (b.numerator * a.denominator - a.numerator * b.denominator) * step.denominator
        unit = a.denominator * b.denominator * step.numerator
        steps = rounded_down(Ratio((span if delta > 0 else -span) + unit - 1, unit))
        count = node.sizes.simplified(as_length(maximum(steps, ZERO)))
    first = value_of(start).astype(dtype) if isinstance(start, Index) else node.scalar(0)
    return node.compute(
        [count], lambda i: first + i.astype(dtype, rounds=False) * const(delta, dtype)
    )


@operator("NonZero")
def non_zero(node: NodeContext) -> Tensor:
    """Only of what follows from constants and sizes. Before `Range`, exporters wrote a range as the
    positions in a row of ones."""
    x = node.input()
    require(node.builder.is_static(x), "the shape of its result would depend on data")
    if x.varies and x.ndim == 1 and node.builder.static.uniform(x):
        return node.compute([1, *x.lengths], lambda _, i: i.astype(DType.INT64))
    values = node.array(x)
    return node.constant(np.argwhere(np.atleast_1d(values)).T.astype("int64"))


@operator("Identity")
def identity(node: NodeContext) -> Operand:
    return node.operand(0)


@operator("Dropout")
def dropout(node: NodeContext) -> Results:
    x = node.input()
    if node.has(2) and node.array(2).any():
        require(node.has(1) and not node.array(1).any(), "dropout in training is not supported")
    kept = const(1, DType.BOOL if node.opset >= 10 else x.dtype)
    return x, node.compute(x.lengths, lambda *_: kept) if node.wants(1) else None
