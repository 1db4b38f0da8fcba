"""Logarithms of sums of exponentials, which keep a small probability beside one of nearly 1."""

from tunecli import ops
from tunecli.dag.functions import if_then_else, log, log1p
from tunecli.dag.operation import Compute
from tunecli.dag.tensor import Tensor, broadcast
from tunecli.dag.value import Value
from tunecli.ir.buffer import Buffer
from tunecli.ir.expr import Cast, Expr, Load, Unary
from tunecli.ir.index import Var
from tunecli.models.onnx.context import NodeContext
from tunecli.models.onnx.operators.shapes import reshaped
from tunecli.models.onnx.registry import operator
from tunecli.ops.elementwise import mapped


def _log_of_sum(terms: Tensor, axes: list[int]) -> Tensor:
    """The terms that are 1 are counted apart, since they would round the others away."""
    ones = ops.sum(mapped(lambda x: (x == 1).astype(x.dtype), terms), axes, True)
    others = ops.sum(mapped(lambda x: if_then_else(x == 1, 0.0, x), terms), axes, True)

    def element(count: Value, rest: Value) -> Value:
        return if_then_else(count > 0, log1p(count - 1 + rest), log(rest))

    return broadcast(element, [ones, others], "log")


def log_softmax(x: Tensor, axis: int) -> Tensor:
    wide = ops.cast(x, x.dtype.arithmetic) if x.dtype.is_half else x
    shifted = ops.subtract(wide, ops.max(wide, axis, True))
    parts = [shifted, _log_of_sum(ops.exp(shifted), [axis])]
    return broadcast(lambda a, b: (a - b).astype(x.dtype), parts, "log_softmax")


def _axes_read(load: Load) -> list[Expr]:
    """Its indices, without the casts that an axis of varying length has."""
    found: list[Expr] = []
    for index in load.indices:
        while isinstance(index, Cast):
            index = index.a
        found.append(index)
    return found


def _definition(x: Buffer) -> Compute | None:
    """The compute that gives a tensor, looking through casts between floats."""
    if not (isinstance(x, Tensor) and x.dtype.is_float and isinstance(x.op, Compute)):
        return None
    match x.op.body:
        case [Cast(Load() as load)] if not x.op.reducer and load.buffer.lengths == x.lengths:
            pairs = zip(_axes_read(load), x.op.axes)
            if all(index is axis or axis.length == 1 for index, axis in pairs):
                return _definition(load.buffer)
    return x.op


def _summed_exponentials(total: Tensor) -> tuple[Tensor, list[int]] | None:
    """If it is a sum over whole axes of a tensor of exponentials, that tensor and those axes."""
    op = _definition(total)
    if not (op and op.reducer and op.reducer.op == "add") or op.is_guarded:
        return None
    load = op.body[0]
    if not (isinstance(load, Load) and isinstance(terms := load.buffer, Tensor)):
        return None
    source, read = _definition(terms), _axes_read(load)
    is_exponential = source and isinstance(source.body[0], Unary) and source.body[0].op == "exp"
    is_whole = [x.length if isinstance(x, Var) else None for x in read] == [*terms.lengths]
    kept = [x for x in read if x not in op.reduce_axes]
    is_in_order = kept == [x for x in op.axes if x in kept] and len(set(read)) == len(read)
    if is_exponential and is_whole and is_in_order:
        return terms, [n for n, x in enumerate(read) if x in op.reduce_axes]
    return None


@operator("Log")
def logarithm(node: NodeContext) -> Tensor:
    """A LogSoftmax that is written out in other nodes is as exact as the operator."""
    x = node.input()
    if found := _summed_exponentials(x):
        return reshaped(node, node.map(lambda v: v.astype(x.dtype), _log_of_sum(*found)), x.lengths)
    return node.map(log, x)
