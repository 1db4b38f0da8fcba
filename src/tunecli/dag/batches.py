"""Finds the graphs whose one size only counts independent items, as a batch of images does."""

from tunecli.dag.analysis import accesses, cached
from tunecli.dag.graph import Dag
from tunecli.dag.operation import Compute
from tunecli.ir.buffer import Buffer
from tunecli.ir.expr import Expr, Load, children, variables_in, walk
from tunecli.ir.index import Index, Size
from tunecli.ir.simplify import simplify


@cached
def is_batch(dag: Dag) -> bool:
    """Whether the graph at a size of n is the graph at 1, on each of n equal and contiguous parts
    of every tensor that varies."""
    if len(dag.sizes) != 1 or dag.primitives:
        return False
    varying = [tensor for tensor in dag.tensors if tensor.varies]
    return (
        all(_has_items(tensor, dag.sizes[0]) for tensor in varying)
        and all(tensor.varies for tensor in dag.outputs)
        and all(_keeps_items_apart(op) for op in dag.computes if op.varies)
    )


def _has_items(tensor: Buffer, size: Size) -> bool:
    first, *others = map(Index.of, tensor.lengths)
    return list(first.terms) == [size] and not first.offset and all(x.is_constant for x in others)


def _keeps_items_apart(op: Compute) -> bool:
    """Its first axis is the first index of each tensor that varies, and is used in no other way."""
    if not op.outputs[0].varies or any(axis.varies for axis in op.reduce_axes):
        return False
    first = op.axes[0]
    reads = (read for read in accesses(op) if read.buffer.varies)
    if any((x.indices[0], x.buffer.lengths[0]) != (Index.of(first), first.length) for x in reads):
        return False

    def others(node: Expr) -> tuple[Expr, ...]:
        return node.indices[1:] if isinstance(node, Load) and node.buffer.varies else children(node)

    indices = (node for node in walk(simplify(op.expressions), others) if isinstance(node, Index))
    return not any(variable.varies for variable in variables_in(indices))
