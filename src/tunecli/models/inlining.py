"""Inlines the stages of a group wherever every schedule would, so that few are left to search."""

from collections.abc import Sequence

from tunecli.dag.operation import Compute
from tunecli.ir.expr import walk
from tunecli.models.patterns import (
    affine_indices,
    has_divisions,
    inlined_into,
    is_product,
    loads_of,
    moved,
    reads_each_once,
)

_LARGEST_BODY = 150  # In nodes.


def with_few_stages(group: Sequence[Compute]) -> list[Compute]:
    """A move with no division is inlined, and so is a map of which each element is used once."""
    kept = [group[-1]]
    for op in reversed(group[:-1]):
        readers = [each for each in kept if not set(op.outputs).isdisjoint(each.inputs)]
        if op.reducer or not _is_free_to_inline(op, readers):
            kept.insert(0, op)
        else:
            kept = [inlined_into(each, op) if each in readers else each for each in kept]
    return kept


def _is_free_to_inline(op: Compute, readers: Sequence[Compute]) -> bool:
    reads = [(each, x) for each in readers for x in loads_of(each) if x.buffer in op.outputs]
    if any(affine_indices(load) is None for _, load in reads):
        return False
    if load := moved(op):
        if not has_divisions(load):
            return True
    elif not op.inputs and len(walk(op.body)) == 1:
        return True
    if len(reads) != 1 or len(walk([*op.body, *readers[0].expressions])) > _LARGEST_BODY:
        return False
    return reads_each_once(*reads[0]) and not is_product(readers[0])
