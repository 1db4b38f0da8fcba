"""Folds the operations that depend on constants alone."""

from dataclasses import replace

from tunecli.dag.analysis import profile
from tunecli.dag.operation import Compute
from tunecli.dag.promotion import constant
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Expr, Load
from tunecli.models.constants import Constants
from tunecli.models.evaluation import can_evaluate
from tunecli.models.graph import Computed, Graph
from tunecli.models.patterns import only_selects, with_loads
from tunecli.models.quantised.coded import coded_by, converts_codes

# A result is stored if it has at most these bytes, or this many times those it is computed from.
_SMALL_BYTES, _MOST_GROWTH = 1 << 14, 2
_LARGEST_REDUCTION = 1 << 26  # In points, each of which numpy may hold at once.


def fold_constants(graph: Graph) -> Graph:
    """An operation stays if it is cheap and its result is far larger than the stored tensors behind
    it, as a broadcast or a causal mask is. A dequantisation always stays, and so do moves of its
    result. Scalars go into the bodies."""
    constants = graph.constants.only(graph.constants)
    # For the result of each operation that stays, the bytes of the stored tensors behind it.
    behind: dict[Buffer, int] = {}
    dequantised: set[Buffer] = set()
    kept: list[Computed] = []
    for op in graph.operations:
        if not isinstance(op, Compute):
            kept.append(op)
            continue
        if _is_known(op, constants):
            constants.fold(op)
            stored = sum(behind.get(tensor, tensor.bytes) for tensor in op.inputs)
            if coded_by(op) or (not dequantised.isdisjoint(op.inputs) and only_selects(op)):
                dequantised.update(op.outputs)
            elif not _is_cheaper_than_stored(op, stored):
                continue
            behind |= dict.fromkeys(op.outputs, stored)
        kept.append(op if _takes_scales(op) else _with_scalars(op, constants))
    return replace(graph, constants=constants).with_operations(kept)


def _is_known(op: Compute, constants: Constants) -> bool:
    is_affordable = not op.reducer or op.points <= _LARGEST_REDUCTION
    return all(x in constants for x in op.inputs) and can_evaluate(op) and is_affordable


def _is_cheaper_than_stored(op: Compute, stored_bytes: int) -> bool:
    grows = op.outputs[0].bytes > max(_SMALL_BYTES, _MOST_GROWTH * stored_bytes)
    return grows and not op.reducer and not profile(op).transcendentals


def _takes_scales(op: Compute) -> bool:
    """Scales and zero points differ from layer to layer. As inputs, they let those be one task."""
    is_scale = op.outputs[0].dtype.is_float and op.outputs[0].length == 1 and not op.reducer
    return converts_codes(op) or (is_scale and len(op.inputs) > 1)


def _with_scalars(op: Compute, constants: Constants) -> Compute:
    def value(load: Load) -> Expr:
        if load.buffer not in scalars:
            return load
        number = constants[load.buffer].flat[0]
        return constant(float(number) if load.dtype.is_float else int(number), load.dtype)

    scalars = [tensor for tensor in op.inputs if tensor in constants and _is_one(tensor, constants)]
    return with_loads(op, value) if scalars else op


def _is_one(tensor: Buffer, constants: Constants) -> bool:
    """Whether it has one value. Exporters write a mask that hides nothing out in full."""
    if tensor.dtype is not DType.BOOL:
        return tensor.size == 1
    mask = constants[tensor]
    return bool(mask.all() or not mask.any())
