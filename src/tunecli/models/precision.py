"""Rounds the operands of products with weights to a narrower float. The sums stay in float32."""

from dataclasses import replace

from tunecli.dag.operation import Compute
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Binary, Expr, Load, binary, cast
from tunecli.models.editing import Editor
from tunecli.models.graph import Graph
from tunecli.models.patterns import is_channelwise
from tunecli.rewrites.products import is_plain_sum


def with_narrow_products(graph: Graph, dtype: DType) -> Graph:
    editor = Editor(graph)
    rounded: dict[Buffer, Buffer] = {}

    def narrow(op: Compute, read: Load) -> Expr:
        if read.buffer not in rounded:
            rounded[read.buffer] = editor.mapped(op, read.buffer, lambda x: cast(x, dtype))
        return cast(Load(rounded[read.buffer], read.indices), read.dtype)

    for op in graph.operations:
        if isinstance(op, Compute) and (factors := _factors(graph, op)):
            op = replace(op, body=(binary("mul", *(narrow(op, x) for x in factors)),))
        editor.keep(op)
    return editor.graph()


def _factors(graph: Graph, op: Compute) -> list[Load]:
    """None for a sum that would gain nothing: a depthwise one, or one whose terms make no pairs."""
    has_pairs = any(axis.extent % 2 == 0 for axis in op.reduce_axes)
    if not is_plain_sum(op) or not has_pairs or is_channelwise(op):
        return []
    match op.body[0]:
        case Binary("mul", Load() as a, Load() as b, DType.FLOAT32):
            has_weights = graph.is_stored_constant(a.buffer) or graph.is_stored_constant(b.buffer)
            return [a, b] if has_weights else []
    return []
