"""Reductions and running sums over axes."""

from collections.abc import Callable
from math import inf, nan

from tunecli import ops
from tunecli.dag import functions as scalar
from tunecli.dag.tensor import Tensor
from tunecli.dag.value import Value
from tunecli.ir.dtype import DType
from tunecli.models.onnx.builder import is_empty
from tunecli.models.onnx.context import NodeContext
from tunecli.models.onnx.operators.elementwise import converted
from tunecli.models.onnx.operators.shapes import reshaped
from tunecli.models.onnx.registry import operator
from tunecli.ops.elementwise import mapped

Reduction = Callable[[Tensor, list[int], bool], Tensor]


def _of_sum(
    term: Callable[[Value], Value] | None, last: Callable[[Value], Value] | None
) -> Reduction:
    def reduction(x: Tensor, axes: list[int], keepdims: bool) -> Tensor:
        total = ops.sum(mapped(term, x) if term else x, axes, keepdims)
        return mapped(last, total) if last else total

    return reduction


def _log_sum_exp(x: Tensor, axes: list[int], keepdims: bool) -> Tensor:
    """The largest term is taken out first, unless it is infinite."""
    top = mapped(lambda v: scalar.if_then_else(scalar.isfinite(v), v, 0.0), ops.max(x, axes, True))
    result = ops.add(ops.log(ops.sum(ops.exp(ops.subtract(x, top)), axes, True)), top)
    return result if keepdims else ops.squeeze(result, axes)


# Each with its result for no terms.
_REDUCTIONS: dict[str, tuple[Reduction, float]] = {
    "ReduceSum": (ops.sum, 0),
    "ReduceMean": (ops.mean, nan),
    "ReduceProd": (ops.prod, 1),
    "ReduceMax": (ops.max, -inf),
    "ReduceMin": (ops.min, inf),
    "ReduceSumSquare": (_of_sum(lambda x: x * x, None), 0),
    "ReduceL1": (_of_sum(abs, None), 0),
    "ReduceL2": (_of_sum(lambda x: x * x, scalar.sqrt), 0),
    "ReduceLogSum": (_of_sum(None, scalar.log), -inf),
    "ReduceLogSumExp": (_log_sum_exp, -inf),
}
_ONLY_OF_FLOATS = ("ReduceMean", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp")


@operator(*_REDUCTIONS)
def reduce_over_axes(node: NodeContext) -> Tensor:
    x, keepdims = node.input(), bool(node.attribute("keepdims"))
    reduction, of_nothing = _REDUCTIONS[node.type]
    axes = sorted({node.axis(x.ndim, axis) for axis in node.integers(1, "axes")})
    if not axes and not node.attribute("noop_with_empty_axes"):
        axes = list(range(x.ndim))
    lengths = [1 if n in axes else m for n, m in enumerate(x.lengths) if keepdims or n not in axes]
    if any(x.lengths[axis] == 0 for axis in axes):
        low, high = (-inf, inf) if x.dtype.is_float else x.dtype.limits
        fill = scalar.const(
            of_nothing if x.dtype.is_float else min(high, max(low, of_nothing)), x.dtype
        )
        return node.compute(lengths, lambda *_: fill)
    is_inexact = node.type in _ONLY_OF_FLOATS and not x.dtype.is_float
    terms = converted(node, x, DType.FLOAT64 if is_inexact else x.dtype.arithmetic)
    if axes:
        return converted(node, reduction(terms, axes, keepdims), x.dtype)
    single = reshaped(node, terms, [*x.lengths, 1])
    return converted(node, reduction(single, [x.ndim], False), x.dtype)


@operator("ArgMax", "ArgMin")
def arg_extremum(node: NodeContext) -> Tensor:
    x, search = node.input(), ops.argmax if node.type == "ArgMax" else ops.argmin
    flags = (bool(node.attribute(name)) for name in ("keepdims", "select_last_index"))
    return converted(node, search(x, node.axis(x.ndim), *flags), DType.INT64)


@operator("CumSum", "CumProd")
def running(node: NodeContext) -> Tensor:
    x, (axis,) = node.input(), node.integers(1)
    if is_empty(x):
        return x
    scan = ops.cumsum if node.type == "CumSum" else ops.cumprod
    exclusive, reverse = map(node.attribute, ("exclusive", "reverse"))
    return scan(x, node.axis(x.ndim, axis), x.dtype, exclusive, reverse)
