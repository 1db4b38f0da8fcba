"""The compute graph of a workload, with its operations in Ansor's stage order."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import TopologicalSorter
from itertools import count

from tunecli.dag.operation import Compute, Operation, Placeholder
from tunecli.errors import WorkloadError
from tunecli.ir.buffer import Buffer
from tunecli.ir.expr import Expr, Load
from tunecli.ir.index import Var


@dataclass(frozen=True, eq=False)
class Dag:
    """Producers come before their readers. An input that nothing reads has no operation."""

    operations: tuple[Operation, ...]
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]

    @cached_property
    def computes(self) -> tuple[Compute, ...]:
        return tuple(op for op in self.operations if isinstance(op, Compute))

    @cached_property
    def layout_free(self) -> tuple[Buffer, ...]:
        marked = {buffer for op in self.computes for buffer in op.layout_free}
        return tuple(buffer for buffer in self.inputs if buffer in marked)


def build_dag(arguments: Sequence[Buffer], producers: dict[Buffer, Operation]) -> Dag:
    """The graph behind a workload's arguments, copied so that every name is unique."""
    inputs = [t for t in arguments if isinstance(producers[t], Placeholder)]
    outputs = [t for t in arguments if isinstance(producers[t], Compute)]
    if not outputs:
        raise WorkloadError("the workload returns no te.compute, so there is nothing to tune")
    for tensor in arguments:
        if arguments.count(tensor) > 1:
            raise WorkloadError(f"the workload returns {tensor.name} twice")
    order = stage_order(arguments, producers)
    for op in order:
        if isinstance(op, Placeholder) and op.output not in inputs:
            raise WorkloadError(
                f"the placeholder {op.name} is read but not returned; return it too"
            )
    tensors = list(dict.fromkeys([*arguments, *(t for op in order for t in op.outputs)]))
    names = unique_names(tensor.name for tensor in tensors)
    copies = {t: Buffer(name, tuple(map(int, t.shape)), t.dtype) for t, name in zip(tensors, names)}
    return Dag(
        tuple(_copied(op, copies) for op in order),
        tuple(copies[tensor] for tensor in inputs),
        tuple(copies[tensor] for tensor in outputs),
    )


def unique_names(names: Iterable[str]) -> list[str]:
    """The names, with `_1`, `_2`, ... after those that repeat an earlier one."""
    given = list(names)
    taken = set(given)
    numbers: dict[str, Iterator[int]] = {}
    result = []
    for name in given:
        if name in numbers:
            name = next(new for n in numbers[name] if (new := f"{name}_{n}") not in taken)
            taken.add(name)
        else:
            numbers[name] = count(1)
        result.append(name)
    return result


def stage_order(arguments: Sequence[Buffer], producers: dict[Buffer, Operation]) -> list[Operation]:
    """Steps refer to stages by position, so this order is part of the record format."""
    reads = {op: [producers[tensor] for tensor in op.inputs] for op in producers.values()}
    returned = [producers[tensor] for tensor in arguments]
    rank: dict[Operation, int] = {}
    stack = list(returned)
    while stack:
        op = stack.pop()
        if op not in rank:
            rank[op] = len(rank)
            stack += reads[op]
    # A topological sort in which, of the ready operations, the one of highest rank comes next.
    sorter = TopologicalSorter({op: reads[op] for op in rank})
    sorter.prepare()
    ready: list[Operation] = []
    emitted = []
    while ready := sorted([*ready, *sorter.get_ready()], key=rank.__getitem__):
        emitted.append(ready.pop())
        sorter.done(emitted[-1])
    # The result is a depth-first post-order from the unread computes, taken in that sorted order.
    read = {producer for op in rank for producer in reads[op]}
    order: dict[Operation, None] = {}
    stack = [op for op in reversed(emitted) if isinstance(op, Compute) and op not in read]
    while stack:
        waiting = next((producer for producer in reads[stack[-1]] if producer not in order), None)
        if waiting:
            stack.append(waiting)
        else:
            order[stack.pop()] = None
    return list(order)


def _copied(op: Operation, copies: dict[Buffer, Buffer]) -> Operation:
    if isinstance(op, Placeholder):
        return Placeholder(copies[op.output])
    names = unique_names(axis.name for axis in op.all_axes)
    axes = {axis: Var(name, axis.extent) for axis, name in zip(op.all_axes, names)}

    def rule(node: Expr) -> Expr:
        if isinstance(node, Load):
            return Load(copies[node.buffer], node.indices)
        return axes[node] if isinstance(node, Var) else node

    outputs = tuple(copies[tensor] for tensor in op.outputs)
    return replace(
        op.rewritten(rule),
        name=op.name if len(outputs) > 1 else outputs[0].name,
        outputs=outputs,
        axes=tuple(axes[axis] for axis in op.axes),
        reduce_axes=tuple(axes[axis] for axis in op.reduce_axes),
        layout_free=tuple(copies[tensor] for tensor in op.layout_free),
    )
