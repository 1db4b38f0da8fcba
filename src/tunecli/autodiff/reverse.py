"""The reverse pass over a list of operations."""

from collections.abc import Iterable, Mapping, Sequence
from typing import cast

from tunecli.autodiff.accesses import transposed
from tunecli.autodiff.derivatives import adjoints
from tunecli.autodiff.folds import folded, running_product
from tunecli.autodiff.padding import with_padded_factors
from tunecli.autodiff.primitives import of_running_sum, of_scatter, of_sort
from tunecli.autodiff.ragged import entries_of
from tunecli.autodiff.recurrences import of_recurrence
from tunecli.autodiff.reductions import has_rule, term_gradient
from tunecli.autodiff.terms import Term, axes_over, gradient_name, read, stage, total, zeros
from tunecli.dag.graph import stage_order
from tunecli.dag.operation import Compute, Operation
from tunecli.dag.primitives.recurrence import Recurrence
from tunecli.dag.primitives.scan import Scan
from tunecli.dag.primitives.scatter import Scatter
from tunecli.dag.primitives.sort import Sort
from tunecli.dag.tensor import Tensor, producers_of
from tunecli.ir.buffer import Buffer
from tunecli.ir.conditions import is_padding
from tunecli.ir.expr import Load
from tunecli.ir.index import Index, Var
from tunecli.ir.simplify import as_index, simplify


def gradients(
    operations: Sequence[Operation], seeds: Mapping[Buffer, Tensor], sources: Sequence[Buffer]
) -> list[Tensor]:
    """The gradients of `sources`, which the operations read, given those of some of their results.
    Producers come before their readers, and all tensors are `Tensor`s."""
    reverse = _ReversePass(operations, sources)
    for tensor, seed in seeds.items():
        reverse.add(tensor, seed)
    for op in reversed(operations):
        reverse.visit(op)
    return list(map(reverse.gradient, sources))


class _ReversePass:
    """Collects the terms of each gradient, which are written in the axes of its tensor."""

    def __init__(self, operations: Sequence[Operation], sources: Sequence[Buffer]) -> None:
        varied = list(sources)
        for op in operations:
            if not set(varied).isdisjoint(op.inputs):
                varied += (tensor for tensor in op.outputs if tensor.dtype.is_float)
        self._axes = {tensor: axes_over(tensor.lengths) for tensor in varied}
        self._terms: dict[Buffer, list[Term]] = {tensor: [] for tensor in varied}

    def add(self, tensor: Buffer, gradient: Tensor) -> None:
        if tensor in self._terms:
            self._terms[tensor].append(Term(read(gradient, self._axes[tensor])))

    def gradient(self, tensor: Buffer) -> Tensor:
        """Once all of the tensor's readers have been visited."""
        name, axes = gradient_name(tensor), self._axes[tensor]
        match list(map(with_padded_factors, self._terms[tensor])):
            case []:
                return zeros(name, tensor)
            case [Term(Load(Tensor() as whole) as load, (), ())] if _is_whole(load, axes):
                return whole
            case [term]:
                return stage(name, axes, term)
            case terms:
                parts = [
                    read(stage(f"{name}.part", axes, x), axes) if x.summed else x.guarded
                    for x in terms
                ]
                return stage(name, axes, Term(total(parts)))

    def visit(self, op: Operation) -> None:
        reached = [n for n, tensor in enumerate(op.outputs) if self._terms.get(tensor)]
        if not reached:
            return
        if isinstance(op, Compute) and all(has_rule(op, n) for n in reached):
            self._visit_compute(op, reached)
            return
        given = {x: self.gradient(x) for x in op.outputs if x in self._terms}
        for tensor, gradient in self._of_inputs(op, given):
            self.add(tensor, gradient)

    def _of_inputs(
        self, op: Operation, given: Mapping[Buffer, Tensor]
    ) -> Iterable[tuple[Buffer, Tensor]]:
        """For an operation that is differentiated as a whole."""
        sources, inputs = (
            [x for x in dict.fromkeys(op.inputs) if x in self._terms],
            cast(Sequence[Tensor], op.inputs),
        )
        match op:
            case Recurrence():
                return of_recurrence(op, given, sources, gradients)
            case Scatter():
                return zip((op.data, op.updates), of_scatter(op, inputs, given[op.outputs[0]]))
            case Sort():
                return [(op.data, of_sort(op, inputs[0], given[op.values]))] if op.values else []
            case Scan(mode="add"):
                return [(op.data, of_running_sum(op, inputs[0], given[op.output]))]
            case Scan():
                equals = [running_product(op)]
            case Compute():
                equals = folded(op)
        earlier = producers_of(inputs)
        added = [
            x for x in stage_order(equals, producers_of(equals)) if x.outputs[0] not in earlier
        ]
        seeds: dict[Buffer, Tensor] = {
            x: given[y] for x, y in zip(equals, op.outputs) if y in given
        }
        return zip(sources, gradients(added, seeds, sources))

    def _visit_compute(self, op: Compute, reached: Sequence[int]) -> None:
        seeds = [(op.body[n], term_gradient(op, n, self._seed(op, n))) for n in reached]
        results = () if op.reducer else zip(op.body, op.outputs)
        stored = {x: read(tensor, op.axes) for x, tensor in results if not x.dtype.is_half}
        entries = entries_of(op)
        for load, term in adjoints(seeds, self._terms, stored):
            at, terms = self._axes[load.buffer], self._terms[load.buffer]
            if entries:
                terms.append(transposed(*entries.of(load, term), entries.axes, at))
            else:
                terms.append(transposed(load, term, op.all_axes, at))

    def _seed(self, op: Compute, position: int) -> Term:
        """The gradient of a result, in the compute's axes. That of a padded tensor is passed on
        unsummed, so that it is never computed for the padding."""
        tensor = op.outputs[position]
        term, *others = self._terms[tensor]
        if not (others or op.reducer) and len(op.body) == 1 and is_padding(op.body[0]):
            return term.at(dict(zip(self._axes[tensor], map(Index.of, op.axes))))
        return Term(read(self.gradient(tensor), op.axes))


def _is_whole(load: Load, axes: Sequence[Var]) -> bool:
    indices = list(map(as_index, simplify(load.indices)))
    lengths = tuple(axis.length for axis in axes)
    return load.buffer.lengths == lengths and indices == list(map(Index.of, axes))
