"""Queries and edits on a list of operations in which producers come before their readers."""

from collections.abc import Collection, Iterable, Sequence
from typing import TypeVar

from tunecli.dag.operation import Compute, Operation, Placeholder
from tunecli.ir.buffer import Buffer

_Op = TypeVar("_Op", bound=Operation)


def dependents(operations: Sequence[Operation], tensors: Iterable[Buffer]) -> list[Operation]:
    """The operations that read one of `tensors`, directly or through others."""
    reached, found = set(tensors), []
    for op in operations:
        if not reached.isdisjoint(op.inputs):
            reached.update(op.outputs)
            found.append(op)
    return found


def is_rounded(op: Operation, outputs: Collection[Buffer]) -> bool:
    """Whether readers see a result rounded to 16 bits. Only the graph's outputs are stored so."""
    return any(tensor.dtype.is_half and tensor in outputs for tensor in op.outputs)


def inlinable(operations: Iterable[Operation], outputs: Collection[Buffer]) -> tuple[Compute, ...]:
    """The elementwise stages whose bodies have the very values that their readers see."""
    computes = (op for op in operations if isinstance(op, Compute))
    return tuple(op for op in computes if not op.reducer and not is_rounded(op, outputs))


def in_order(operations: Sequence[Operation]) -> list[Operation]:
    """The operations in the given order, except that each is preceded by all that it reads."""
    producers = {tensor: op for op in operations for tensor in op.outputs}
    order: dict[Operation, None] = {}
    stack = list(reversed(operations))
    while stack:
        needed = (producers[tensor] for tensor in stack[-1].inputs)
        if waiting := next((op for op in needed if op not in order), None):
            stack.append(waiting)
        else:
            order[stack.pop()] = None
    return list(order)


def without_dead(operations: Sequence[_Op], outputs: Collection[Buffer]) -> list[_Op]:
    """The inputs, and the computes that one of `outputs` needs."""
    needed, kept = set(outputs), []
    for op in reversed(operations):
        if isinstance(op, Placeholder) or not needed.isdisjoint(op.outputs):
            needed.update(op.inputs)
            kept.append(op)
    return kept[::-1]


def with_stages(
    operations: Sequence[Operation], outputs: Collection[Buffer], stages: Sequence[Compute]
) -> tuple[Operation, ...]:
    """The last of `stages` takes the place of the operation that gave its tensors, and the others
    come before it. Computes that are no longer needed are left out."""
    spliced = (stages if op.outputs == stages[-1].outputs else [op] for op in operations)
    return tuple(without_dead([op for part in spliced for op in part], outputs))
