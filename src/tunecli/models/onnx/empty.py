"""Gives a node with empty inputs its empty results, though no compute can be empty."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from tunecli.dag.tensor import Tensor
from tunecli.errors import WorkloadError
from tunecli.ir.index import LARGEST_SIZE, ZERO, Index, Size, as_length
from tunecli.models.onnx.builder import GraphBuilder, is_empty
from tunecli.models.onnx.context import NodeContext, Operand, Results
from tunecli.ops.arguments import require

# Its limit tells it from a size of the model that has the same name.
_ZERO = Size("0", LARGEST_SIZE - 1)


def applied(implementation: Callable[[NodeContext], Results], node: NodeContext) -> list[Operand]:
    """Where an empty input stops the implementation, it is run with a size in place of each 0, for
    the shapes of its results."""
    try:
        return _listed(implementation(node))
    except WorkloadError:
        given = [node.operand(n) for n in range(len(node.operands))]
        operands = [_stand_in(node.builder, x) for x in given]
        if operands != given:
            with suppress(WorkloadError):
                results = _listed(implementation(replace(node, operands=operands)))
                node.sizes.forget(_ZERO)
                return [_emptied(node.builder, x) for x in results]
        raise


def _listed(results: Results) -> list[Operand]:
    return list(results) if isinstance(results, tuple) else [results]


def _stand_in(builder: GraphBuilder, x: Operand) -> Operand:
    if not (isinstance(x, Tensor) and is_empty(x)):
        return x
    return builder.empty([Index.of(_ZERO) if n == 0 else n for n in x.lengths], x.dtype)


def _emptied(builder: GraphBuilder, x: Operand) -> Operand:
    if not isinstance(x, Tensor):
        return None
    lengths = [as_length(Index.of(n).substitute({_ZERO: ZERO})) for n in x.lengths]
    require(0 in lengths, "the result is not empty")
    return builder.empty(lengths, x.dtype)
