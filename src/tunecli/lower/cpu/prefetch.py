"""What a stage with the prefetch hint asks into the cache while it computes.

In a chain of stages that runs row by row, the first waits for memory, the middle ones compute and
the last waits again. The hardware fetches ahead only within each; this overlaps the three.
"""

from __future__ import annotations

from collections.abc import Mapping

from tunecli.dag.analysis import accesses
from tunecli.ir.buffer import Buffer
from tunecli.ir.expr import Load
from tunecli.ir.index import Index
from tunecli.lower.layout import Storage
from tunecli.schedule.bounds import Bounds
from tunecli.schedule.state import Stage, State


def prefetches(
    state: State, stage: Stage, bounds: Bounds, storage: Mapping[Buffer, Storage]
) -> list[Load]:
    """The elements of inputs that the stage's next run reads at this point, and the elements at
    this point of those outputs of its hosts which have a point for each of its own."""
    own = bounds[stage]
    around = [bounds[at.stage].counters[at.loop] for at in stage.enclosing()]
    moving = [counter for counter in around if counter.extent > 1]
    if not stage.prefetching or not moving:
        return []
    here = [own.axes[axis] for axis in own.op.all_axes]
    following = {moving[-1]: Index.of(moving[-1]) + 1}
    ahead = {axis: value.substitute(following) for axis, value in own.axes.items()}
    elements = {}
    for access in accesses(own.op):
        indices = [index.substitute(ahead) for index in access.indices if index]
        moves = any(moving[-1] in index.variables for index in indices)
        if access.buffer in state.dag.inputs and moves and len(indices) == len(access.indices):
            elements[access.buffer] = storage[access.buffer].element(indices)
    for tensor in stage.enclosing()[0].stage.op.outputs:
        if tensor.shape == tuple(axis.extent for axis in own.op.all_axes):
            elements[tensor] = storage[tensor].element(here)
    return list(elements.values())
