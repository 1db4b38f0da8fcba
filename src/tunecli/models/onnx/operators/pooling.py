"""Maxima, averages and norms over windows, with channels first."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import inf, prod
from typing import Any

from tunecli import ops
from tunecli.dag.functions import all_of, const, if_then_else, multiply, sqrt
from tunecli.dag.reduction import MAX, MIN, SUM, reduce_axis
from tunecli.dag.tensor import Tensor
from tunecli.dag.value import Value
from tunecli.ir.dtype import DType
from tunecli.ir.index import Index
from tunecli.models.onnx.context import NodeContext, Results
from tunecli.models.onnx.operators.windows import for_each_axis, window_of
from tunecli.models.onnx.registry import operator
from tunecli.ops.arguments import require
from tunecli.ops.lengths import as_index
from tunecli.ops.pooling import covered
from tunecli.ops.shapes import ravelled, unravelled
from tunecli.ops.windows import Window


class _Pooling:
    def __init__(self, node: NodeContext, x: Tensor) -> None:
        self._node = node
        self.kernel = for_each_axis(node, "kernel_shape", x.ndim - 2, 1)
        self.window: Window = window_of(node, x, self.kernel)
        self.overhangs = [self._overhang(n) for n in range(len(self.kernel))]

    def _overhang(self, n: int) -> int:
        """How far the last window may reach beyond the padding."""
        window = self.window
        if not self._node.attribute("ceil_mode"):
            return 0
        reach = (as_index(window.counts[n]) - 1) * window.strides[n]
        reach += (self.kernel[n] - 1) * window.dilations[n] + 1
        padded = Index.of(window.x.lengths[2 + n]) + as_index(window.before[n] + window.after[n])
        return min(max((reach - padded).high, 0), window.strides[n] - 1)

    @property
    def is_padded(self) -> bool:
        return any(n != 0 for n in (*self.window.before, *self.window.after, *self.overhangs))

    def source(self, fill: float) -> Tensor:
        return self.window.padded("pad", fill, self.overhangs) if self.is_padded else self.window.x

    def reduced(self, reducer: Callable[..., Any], term: Callable[..., Value]) -> Tensor:
        """`term` is given the place in the result, and that in the padded input."""
        offsets = [reduce_axis((0, size), f"r{n}") for n, size in enumerate(self.kernel)]
        return self._node.compute(
            self.window.shape,
            lambda *at: reducer(term(at, self.window.indices(at, offsets)), axis=offsets),
            "pool",
        )


@operator("MaxPool")
def max_pool(node: NodeContext) -> Results:
    x = node.input()
    pooling = _Pooling(node, x)
    source = pooling.source(-inf if x.dtype.is_float else x.dtype.limits[0])
    largest = pooling.reduced(MAX, lambda _, place: source(*place))
    if not node.wants(1):
        return largest

    def position(at: Sequence[Value], place: Sequence[Value]) -> Value:
        own = [index - before for index, before in zip(place[2:], pooling.window.before)]
        inside = [(index >= 0) & (index < length) for index, length in zip(own, x.shape[2:])]
        flat = ravelled([*at[:2], *own], x.shape).astype(DType.INT64)
        is_largest = all_of(*inside, source(*place) == largest(*at))
        return if_then_else(is_largest, flat, const(DType.INT64.limits[1], DType.INT64))

    def by_columns(flat: Value) -> Value:
        batch, channel, *own = unravelled(flat, x.shape)
        return ravelled([batch, channel, *own[::-1]], [*x.shape[:2], *x.shape[:1:-1]])

    first = pooling.reduced(MIN, position)
    return largest, node.map(by_columns, first) if node.attribute("storage_order") else first


@operator("AveragePool")
def average_pool(node: NodeContext) -> Tensor:
    x, counts_padding = node.input(), bool(node.attribute("count_include_pad"))
    pooling = _Pooling(node, x)
    # ONNX's tests count the overhang of such a window, and ONNX Runtime does not.
    is_disputed = counts_padding and any(pooling.overhangs) and max(pooling.window.dilations) > 1
    require(not is_disputed, "count_include_pad with ceil_mode and dilations is not supported")
    source = pooling.source(0)
    total = pooling.reduced(SUM, lambda _, place: source(*place).astype(x.dtype.arithmetic))
    is_uniform = not any(pooling.overhangs) if counts_padding else not pooling.is_padded

    def element(*at: Value) -> Value:
        sides = (
            covered(pooling.window, n, at, k, counts_padding) for n, k in enumerate(pooling.kernel)
        )
        count = prod(pooling.kernel) if is_uniform else MAX(reduce(multiply, sides), 1)
        return (total(*at) / count).astype(x.dtype, rounds=False)

    return node.compute(total.lengths, element)


def _powers(node: NodeContext) -> tuple[Callable[[Value], Value], Callable[[Value], Value]]:
    """The term of a norm, and the root of their sum."""
    p = node.attribute("p")
    require(p > 0, f"p must be positive, not {p}")
    if p == 2:
        return (lambda x: x * x), sqrt
    return (lambda x: abs(x) ** float(p)), (lambda x: x ** (1 / p))


@operator("LpPool")
def lp_pool(node: NodeContext) -> Tensor:
    term, root = _powers(node)
    pooling = _Pooling(node, node.input())
    source = pooling.source(0)
    return node.map(root, pooling.reduced(SUM, lambda _, place: term(source(*place))))


@operator("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool(node: NodeContext) -> Tensor:
    x = node.input()
    axes = range(2, x.ndim)
    require(axes, "it takes three dimensions at least")
    if node.type == "GlobalLpPool":
        term, root = _powers(node)
        return node.map(root, ops.sum(node.map(term, x), axes, keepdims=True))
    return (ops.max if node.type == "GlobalMaxPool" else ops.mean)(x, axes, keepdims=True)
