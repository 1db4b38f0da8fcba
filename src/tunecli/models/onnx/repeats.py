"""Imports a node by copying the operations of an earlier one that differs only in its tensors.

A model repeats its layers, and a copy is several times faster than a definition.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

from tunecli.dag.graph import Copy, Dag
from tunecli.dag.tensor import Tensor
from tunecli.ir.buffer import Buffer
from tunecli.models.graph import Computed
from tunecli.models.onnx.builder import GraphBuilder, is_small
from tunecli.models.onnx.context import NodeContext, Operand, stored_dtype


@dataclass(frozen=True)
class _Template:
    """The `operations` that gave a node's `results` from its `inputs`."""

    inputs: Sequence[Tensor]
    operations: tuple[Computed, ...]
    results: Sequence[Operand]

    def applied(self, inputs: Sequence[Tensor]) -> list[Operand]:
        new: dict[Buffer, Tensor] = dict(zip(self.inputs, inputs))
        for op in self.operations:
            new |= {old: Tensor(op.name, old.lengths, old.dtype) for old in op.outputs}
        tensors = {x: x for op in self.operations for x in op.inputs} | new
        copies = Copy(tensors, lambda length, _: length, {}, ()).dag(Dag(self.operations, (), ()))
        for op, copy in zip(self.operations, copies.operations):
            for old in op.outputs:
                new[old].op = copy
        return [new.get(x, x) if isinstance(x, Tensor) else x for x in self.results]


class Repeats:
    def __init__(self) -> None:
        self._templates: dict[object, _Template] = {}

    def results(
        self, form: object, node: NodeContext, define: Callable[[NodeContext], list[Operand]]
    ) -> list[Operand]:
        """`form` is equal for nodes that differ at most in their inputs."""
        given = [n for n in range(len(node.operands)) if node.has(n)]
        if not all(stored_dtype(node.operands[n]) for n in given):
            return define(node)
        builder, inputs = node.builder, list(map(node.input, given))
        key = (form, *((n, inputs.index(x), _kind(builder, x)) for n, x in zip(given, inputs)))
        if key in self._templates:
            return self._templates[key].applied(inputs)
        uses, count = builder.uses_of_values, len(builder.producers)
        results = define(node)[: len(node.proto.output)]
        for result in (x for x in results if isinstance(x, Tensor)):
            builder.add(result, node.origin)
        if uses == builder.uses_of_values and not any(isinstance(x, list) for x in results):
            made = list(
                islice(reversed(builder.producers.values()), len(builder.producers) - count)
            )
            self._templates[key] = _Template(inputs, tuple(dict.fromkeys(made[::-1])), results)
        return results


def _kind(builder: GraphBuilder, x: Tensor) -> object:
    """All that an implementation can learn of an input, unless it reads a large constant."""
    is_weight = x in builder.constants and not is_small(x)
    return x if builder.is_static(x) and not is_weight else (x.lengths, x.dtype, is_weight)
