"""Makes a group of operations into a layer, in a form that does not depend on the model."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

from tunecli.dag.graph import Dag, stage_order, with_bodies
from tunecli.dag.operation import Compute, Operation, Placeholder
from tunecli.dag.serial import dag_from_json, dag_to_json, digest
from tunecli.dag.sizes import with_safe_reads
from tunecli.ir.buffer import Buffer
from tunecli.ir.expr import Binary, Expr, Load, binary, loads, rewrite, variables_in
from tunecli.ir.index import Index, Length, Size, Var, as_length
from tunecli.ir.printer import format_length
from tunecli.models.axes import Stages, with_fewest_axes
from tunecli.models.descriptions import description_of, kind_of
from tunecli.models.divisions import with_few_divisions
from tunecli.models.graph import Computed, Graph
from tunecli.models.inlining import with_few_stages
from tunecli.models.patterns import is_product, operands_of
from tunecli.models.plan import Layer, LayerCall
from tunecli.rewrites.products import reindexed


def call_of(graph: Graph, group: Sequence[Computed], known: dict[str, Layer]) -> LayerCall:
    """`known` has the layers so far, by their digests."""
    made = (tensor for op in group for tensor in op.outputs)
    nodes = sorted({graph.sources[tensor].node for tensor in made if tensor in graph.sources})
    originals: dict[Buffer, Buffer] = {}
    if computes := [op for op in group if isinstance(op, Compute)]:
        computes = with_few_stages(with_few_divisions(with_few_stages(computes)))
        stages = with_fewest_axes(Stages.of(computes))
        group = [_with_ordered_sums(op, stages) for op in _with_weights_marked(graph, stages)]
        originals = stages.originals
    dag = _dag_of(group)
    renaming = _Renaming(dag)
    data = dag_to_json(renaming.dag())
    if (name := digest(data)) not in known:
        known[name] = _layer(dag_from_json(data))
    inputs, outputs = (
        tuple(originals.get(x, x) for x in each) for each in (dag.inputs, dag.outputs)
    )
    sizes = tuple(renaming.values[size] for size in known[name].dag.sizes)
    return LayerCall(known[name], inputs, outputs, sizes, tuple(nodes))


def _with_weights_marked(graph: Graph, stages: Stages) -> list[Compute]:
    """Weights are the constants that a product sums over, directly or through other stages."""
    known = {x for x, original in stages.originals.items() if original in graph.constants}
    weights: set[Buffer] = set()
    marked = []
    for op in reversed(stages.computes):
        if is_product(op):
            weights.update(load.buffer for load in operands_of(op) if load.buffer in known)
        elif not weights.isdisjoint(op.outputs):
            weights.update(op.inputs)
        marked.append(op)
    weights -= {tensor for op in stages.computes for tensor in op.outputs}
    return [
        replace(op, layout_free=tuple(x for x in op.inputs if x in weights)) for op in marked[::-1]
    ]


def _with_ordered_sums(op: Compute, stages: Stages) -> Compute:
    """Of two terms, the one that reads a later stage comes first. So `bias + y` is `y + bias`."""
    positions = {tensor: n for n, each in enumerate(stages.computes) for tensor in each.outputs}

    def latest(term: Expr) -> int:
        return max((positions.get(load.buffer, -1) for load in loads([term])), default=-2)

    def ordered(node: Expr) -> Expr:
        is_sum = isinstance(node, Binary) and node.op == "add" and node.dtype.is_float
        if isinstance(node, Binary) and is_sum and latest(node.a) < latest(node.b):
            return binary("add", node.b, node.a)
        return node

    return op.rewritten(ordered)


def _dag_of(group: Sequence[Computed]) -> Dag:
    """In an order that does not depend on that of the model's nodes."""
    producers: dict[Buffer, Operation] = {x: Placeholder(x) for op in group for x in op.inputs}
    producers |= {tensor: op for op in group for tensor in op.outputs}
    operations = tuple(stage_order(group[-1].outputs, producers))
    inputs = tuple(op.output for op in operations if isinstance(op, Placeholder))
    return Dag(operations, inputs, group[-1].outputs)


class _Renaming:
    """Numbers the tensors, the axes and the sizes. A length such as `batch * sequence` becomes one
    size, if nothing else depends on its parts. `values` has what each new size stands for."""

    def __init__(self, dag: Dag) -> None:
        self._dag, numbers = dag, count()
        self.values: dict[Size, Length] = {}
        self._lengths: dict[Length, Length] = {}
        self._sizes: dict[Var, Index] = {}
        axes = (axis for op in dag.all_computes for axis in op.reduce_axes)
        every = (*(x for t in dag.tensors for x in t.lengths), *(axis.length for axis in axes))
        lengths = list(dict.fromkeys(x for x in every if isinstance(x, Index)))
        in_bodies = variables_in(x for op in dag.all_computes for x in op.expressions)
        for length in lengths:
            elsewhere = in_bodies.union(*(x.variables for x in lengths if x != length))
            if length.variables.isdisjoint(elsewhere) and len(length.variables) > 1:
                self.values[size := Size(f"n{next(numbers)}")] = length
                self._lengths[length] = Index.of(size)
            else:
                self._number(sorted(length.variables, key=str), numbers)
        self._number(sorted(in_bodies, key=str), numbers)
        self._tensors = {
            tensor: Buffer.of(name, list(map(self._length, tensor.lengths)), tensor.dtype)
            for tensor, name in _tensor_names(dag)
        }

    def _number(self, variables: Sequence[Var], numbers: Iterator[int]) -> None:
        for old in variables:
            if isinstance(old, Size) and old not in self._sizes:
                self.values[size := Size(f"n{next(numbers)}", old.limit)] = Index.of(old)
                self._sizes[old] = Index.of(size)

    def _length(self, length: Length) -> Length:
        if isinstance(length, int):
            return length
        return self._lengths.get(length) or as_length(length.substitute(self._sizes))

    def _all(self, tensors: Sequence[Buffer]) -> tuple[Buffer, ...]:
        return tuple(self._tensors[tensor] for tensor in tensors)

    def dag(self) -> Dag:
        old = self._dag
        operations = tuple(map(self._operation, old.operations))
        return Dag(operations, self._all(old.inputs), self._all(old.outputs))

    def _operation(self, op: Operation) -> Operation:
        if isinstance(op, Placeholder):
            return Placeholder(self._tensors[op.output])
        if isinstance(op, Compute):
            return self._compute(op)
        outputs, body = self._all(op.outputs), tuple(map(self._compute, op.body))
        return replace(op, name=op.kind, outputs=outputs, inputs=self._all(op.inputs), body=body)

    def _compute(self, op: Compute) -> Compute:
        axes, reduce_axes = (
            tuple(Var(f"{letter}{n}", self._length(x.length)) for n, x in enumerate(own))
            for letter, own in (("i", op.axes), ("k", op.reduce_axes))
        )
        values = self._sizes | dict(zip(op.all_axes, map(Index.of, axes + reduce_axes)))

        def read(node: Expr) -> Expr:
            return (
                Load(self._tensors[node.buffer], node.indices) if isinstance(node, Load) else node
            )

        *body, where = (reindexed(x, values) for x in rewrite(op.expressions, read))
        outputs, free = self._all(op.outputs), self._all(op.layout_free)
        name = outputs[0].name
        new = Compute(name, outputs, axes, tuple(body), op.reducer, reduce_axes, where, free)
        # A read that was inlined under a condition may be in range only at the model's sizes.
        return with_safe_reads(new) if new.varies and op in self._dag.computes else new


def _tensor_names(dag: Dag) -> Iterator[tuple[Buffer, str]]:
    for n, tensor in enumerate(dag.inputs):
        yield tensor, f"{'w' if tensor in dag.layout_free else 'x'}{n}"
    made = ((op, tensor) for op in with_bodies(dag.computed) for tensor in op.outputs)
    for n, (op, tensor) in enumerate(made):
        reducer = op.reducer if isinstance(op, Compute) else None
        role = {"add": "sum"}.get(reducer.op or "", reducer.op or "reduce") if reducer else "t"
        yield tensor, f"{role}{n}"


def _layer(dag: Dag) -> Layer:
    """Layers with the same stages have the same name, and differ in their arguments. So a search
    for one starts from the choices that won for the others."""
    stages = [(op.name, len(op.outputs[0].shape), len(op.inputs)) for op in dag.operations]
    axes = (axis for op in dag.computes if op.reducer for axis in op.all_axes)
    lengths = [axis.length for axis in axes] or dag.outputs[0].lengths
    arguments = [x if isinstance(x, int) else format_length(x) for x in lengths]
    key = [
        f"{kind_of(dag)}_{digest({'stages': stages})[:4]}",
        *arguments,
        digest(dag_to_json(dag))[:6],
    ]
    return Layer(json.dumps(key), description_of(dag), dag)


def is_layer_title(title: str) -> bool:
    """Whether a workload's title has the two digests that `_layer` puts in a key."""
    return bool(re.fullmatch(r'.*_[0-9a-f]{4}\(.*"[0-9a-f]{6}"\)', title))
