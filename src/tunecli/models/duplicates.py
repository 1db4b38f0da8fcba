"""Removes operations that repeat an earlier one, and joins moves that follow each other."""

from collections.abc import Hashable
from dataclasses import replace

from tunecli.dag.analysis import cached
from tunecli.dag.operation import Compute
from tunecli.ir.buffer import Buffer
from tunecli.ir.expr import Cast, Const, Load, children, variables_in, walk
from tunecli.ir.index import Index, Length, Var
from tunecli.models.graph import Computed, Graph
from tunecli.models.patterns import (
    has_divisions,
    inlined_into,
    is_reshape,
    loads_of,
    moved,
    moving,
    with_loads,
)


def merge_duplicates(graph: Graph) -> Graph:
    """Exporters compute a mask, or a table of rotations, again for each layer."""
    first: dict[Hashable, Compute] = {}
    same: dict[Buffer, Buffer] = {}
    kept: list[Computed] = []
    for op in graph.operations:
        op = with_inputs(op, same)
        if isinstance(op, Compute) and _is_comparable(op) and graph.returned.isdisjoint(op.outputs):
            same |= zip(op.outputs, first.setdefault(_structure(op), op).outputs)
        kept.append(op)
    return graph.with_operations(kept)


def with_inputs(op: Computed, tensors: dict[Buffer, Buffer]) -> Computed:
    """The operation on other tensors of the same shapes."""

    def changed(stage: Compute) -> Compute:
        return with_loads(stage, lambda x: Load(tensors.get(x.buffer, x.buffer), x.indices))

    if all(tensors.get(tensor, tensor) is tensor for tensor in op.inputs):
        return op
    if isinstance(op, Compute):
        return changed(op)
    inputs = tuple(tensors.get(tensor, tensor) for tensor in op.inputs)
    return replace(op, inputs=inputs, body=tuple(map(changed, op.body)))


def _is_comparable(op: Compute) -> bool:
    return not op.reducer or (op.reducer.op is not None and not op.is_guarded)


def _structure(op: Compute) -> Hashable:
    """Equal only for operations that give the same tensor."""
    shared = {x: Index.of(_shared_axis(n, x.length)) for n, x in enumerate(op.all_axes)}
    numbers: dict[int, int] = {}
    entries: list[tuple[object, ...]] = []
    for node in walk(op.body):
        label: Hashable = getattr(node, "op", None)
        match node:
            case Index():
                label = node.substitute(shared)
            case Const(value):
                label = repr(value)
            case Load(buffer):
                label = buffer
            case Cast():
                label = node.rounds
        numbers[id(node)] = len(entries)
        entries.append((type(node), node.dtype, label, *(numbers[id(x)] for x in children(node))))
    reduction = op.reducer and op.reducer.op, *(axis.length for axis in op.reduce_axes)
    return op.lengths, reduction, *entries, *(numbers[id(root)] for root in op.body)


@cached
def _shared_axis(position: int, length: Length) -> Var:
    return Var(f"i{position}", length)


def join_moves(graph: Graph) -> Graph:
    """A move reads past a reshape, if it is one too; and past a broadcast, which would otherwise be
    stored for a reshape after it, as the repeated heads of keys are."""
    producers: dict[Buffer, Computed] = {}
    for op in graph.operations:
        while (load := moved(op)) and moved(inner := producers.get(load.buffer, op)):
            assert isinstance(op, Compute) and isinstance(inner, Compute)
            if inner is op or not (_broadcasts(inner) or (is_reshape(op) and is_reshape(inner))):
                break
            joined = inlined_into(op, inner)
            if is_reshape(inner) and not is_reshape(joined):
                break
            op = joined
        producers |= dict.fromkeys(op.outputs, op)
    return graph.with_operations(dict.fromkeys(producers.values()))


def _broadcasts(op: Compute) -> bool:
    (load,) = loads_of(op)
    return not has_divisions(load) and not variables_in(load.indices).issuperset(moving(op.axes))
