"""Matrix products."""

from tunecli import ops
from tunecli.dag.functions import const
from tunecli.dag.tensor import Tensor
from tunecli.dag.value import Value
from tunecli.ir.printer import format_lengths
from tunecli.models.onnx.context import NodeContext
from tunecli.models.onnx.operators.shapes import reshaped
from tunecli.models.onnx.registry import operator
from tunecli.ops.arguments import placed, require


def multiplied(
    node: NodeContext,
    a: Tensor,
    b: Tensor,
    transposed: tuple[bool, bool] = (False, False),
    out_dtype: object = None,
) -> Tensor:
    """By numpy's rules for vectors and batches."""
    fault = f"the shapes {format_lengths(a.lengths)} and {format_lengths(b.lengths)}"
    require(a.ndim and b.ndim, f"{fault} cannot be multiplied")
    if b.ndim == 1:
        y = multiplied(
            node, a, reshaped(node, b, [*b.lengths, 1]), (transposed[0], False), out_dtype
        )
        return reshaped(node, y, y.lengths[:-1])
    if a.ndim == 1:
        y = multiplied(
            node, reshaped(node, a, [1, *a.lengths]), b, (False, transposed[1]), out_dtype
        )
        return reshaped(node, y, [*y.lengths[:-2], y.lengths[-1]])
    inner = (-2 if transposed[0] else -1), (-1 if transposed[1] else -2)
    depths = [x.lengths[n] for x, n in zip((a, b), inner)]
    is_fixed = all(isinstance(depth, int) for depth in depths)
    require(depths[0] == depths[1] or not is_fixed, f"{fault} cannot be multiplied")
    depth, batch = (
        node.sizes.equated(*depths),
        node.sizes.broadcast([a.lengths[:-2], b.lengths[:-2]]),
    )
    if depth == 0:
        sides = [x.lengths[-3 - n] for x, n in zip((a, b), inner)]
        return node.compute([*batch, *sides], lambda *_: const(0, out_dtype or a.dtype))
    a, b = (
        node.broadcasting_to(x, [*batch, *placed([depth], [n + 2], x.lengths[-2:])])
        for x, n in zip((a, b), inner)
    )
    return ops.matmul(a, b, *transposed, out_dtype)


@operator("MatMul")
def matmul(node: NodeContext) -> Tensor:
    return multiplied(node, node.input(0), node.input(1))


@operator("Gemm")
def gemm(node: NodeContext) -> Tensor:
    a, b, c = node.input(0), node.input(1), node.optional(2)
    fits = b.ndim == 2 and (a.ndim == 2 or node.opset >= 29)
    require(fits, "it multiplies matrices, of two dimensions each")
    y = multiplied(node, a, b, (bool(node.attribute("transA")), bool(node.attribute("transB"))))
    alpha, beta = node.attribute("alpha"), node.attribute("beta")

    def scaled(value: Value, factor: float) -> Value:
        return value if factor == 1 else value * factor

    if c is None or beta == 0:
        return y if alpha == 1 else node.map(lambda x: (x * alpha).astype(y.dtype, rounds=False), y)
    return node.map(
        lambda x, z: (scaled(x, alpha) + scaled(z, beta)).astype(y.dtype, rounds=False),
        y,
        node.broadcasting_to(c, y.lengths),
    )


@operator("Einsum")
def einsum(node: NodeContext) -> Tensor:
    return ops.einsum(node.attribute("equation").replace(" ", ""), *node.inputs)
