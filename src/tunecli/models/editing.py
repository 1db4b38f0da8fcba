"""A graph that is being rebuilt, one operation after another."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tunecli.dag.operation import Compute, Reducer
from tunecli.ir.buffer import Buffer
from tunecli.ir.expr import Expr, Load, loads, variables_in
from tunecli.ir.index import Index, Var
from tunecli.ir.simplify import simplify
from tunecli.models.graph import Computed, Graph, Provenance


class Editor:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.constants, self._sources = graph.constants.only(graph.constants), dict(graph.sources)
        self.producers: dict[Buffer, Computed] = {}

    def graph(self) -> Graph:
        changed = replace(self._graph, constants=self.constants, sources=self._sources)
        return changed.with_operations(dict.fromkeys(self.producers.values()))

    def keep(self, op: Computed) -> None:
        self.producers |= dict.fromkeys(op.outputs, op)

    def add(self, op: Compute, origin: Compute) -> None:
        """A new operation that does a part of the work of `origin`. It is folded if it can be."""
        if self.is_constant(*op.expressions) and not op.varies:
            self.constants.fold(op)
            return
        self.keep(op)
        if source := self._sources.get(origin.outputs[0]):
            self._sources[op.outputs[0]] = Provenance(source.node)

    def stage(
        self, origin: Compute, axes: Sequence[Var], value: Expr, summed: Sequence[Var] = ()
    ) -> Load:
        """Adds a tensor with the `value` at each point of those `axes` that it depends on, or with
        its sum over the `summed` axes. It gives the read of that point."""
        (value,) = simplify([value])
        used = variables_in([value])
        axes = [axis for axis in axes if axis in used or axis.length == 1]
        own = tuple(Var(axis.name, axis.length) for axis in (*axes, *summed))
        body = simplify([value], dict(zip((*axes, *summed), map(Index.of, own))))
        tensor = Buffer.of(origin.name, [axis.length for axis in axes], value.dtype)
        reducer = Reducer.built_in("add", value.dtype) if summed else None
        count = len(axes)
        self.add(Compute(tensor.name, (tensor,), own[:count], body, reducer, own[count:]), origin)
        return Load(tensor, tuple(map(Index.of, axes)))

    def mapped(self, origin: Compute, tensor: Buffer, function: Callable[[Expr], Expr]) -> Buffer:
        """Adds a tensor with the `function` of each element of another."""
        axes = [Var(f"i{n}", length) for n, length in enumerate(tensor.lengths)]
        return self.stage(origin, axes, function(Load(tensor, tuple(map(Index.of, axes))))).buffer

    def is_constant(self, *values: Expr) -> bool:
        return all(load.buffer in self.constants for load in loads(values))
