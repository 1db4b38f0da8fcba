"""Determinants, by Gaussian elimination in float64 with a few stages for each column."""

from tunecli import ops
from tunecli.dag.functions import const, if_then_else
from tunecli.dag.tensor import Tensor
from tunecli.dag.value import Value
from tunecli.ir.dtype import DType
from tunecli.models.onnx.context import NodeContext
from tunecli.models.onnx.registry import operator
from tunecli.ops.arguments import require

_MOST_ROWS = 32


@operator("Det")
def determinant(node: NodeContext) -> Tensor:
    x = node.input()
    rows = x.lengths[-1] if x.ndim >= 2 else None
    fits = isinstance(rows, int) and rows == x.lengths[-2] and rows <= _MOST_ROWS
    require(fits, f"it takes square matrices of a fixed size, up to {_MOST_ROWS} rows")
    matrix = node.map(lambda value: value.astype(DType.FLOAT64), x)
    result = node.compute(x.lengths[:-2], lambda *_: const(1, DType.FLOAT64))
    for _ in range(x.shape[-1]):
        matrix, result = _eliminated(node, matrix, result)
    return node.map(lambda value: value.astype(x.dtype), result)


def _eliminated(node: NodeContext, matrix: Tensor, result: Tensor) -> tuple[Tensor, Tensor]:
    """The matrix without its first column and the row of that column's largest element, and the
    result times that pivot."""
    sizes = node.compute(matrix.lengths[:-1], lambda *at: abs(matrix(*at, 0)))
    chosen = ops.argmax(sizes, -1, keepdims=True)

    def remaining(*at: Value) -> Value:
        *batch, i, j = at
        top = chosen(*batch, 0)
        row, pivot = if_then_else(top == i + 1, 0, i + 1), matrix(*batch, top, 0)
        factor = if_then_else(pivot == 0.0, 0.0, matrix(*batch, row, 0) / pivot)
        return matrix(*batch, row, j + 1) - factor * matrix(*batch, top, j + 1)

    def product(*batch: Value) -> Value:
        top = chosen(*batch, 0)
        value = result(*batch) * matrix(*batch, top, 0)
        return if_then_else(top == 0, value, -value)

    rest = [*result.lengths, *[matrix.shape[-1] - 1] * 2]
    return node.compute(rest, remaining), node.compute(result.lengths, product)
