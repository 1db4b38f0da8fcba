"""From a model's graph to its plan."""

from dataclasses import replace

from tunecli.dag.operation import Compute
from tunecli.ir.buffer import Buffer
from tunecli.ir.expr import Load
from tunecli.ir.index import Var
from tunecli.models.graph import Graph
from tunecli.models.layers import call_of
from tunecli.models.plan import Layer, Plan


def plan_of(graph: Graph) -> Plan:
    graph = _with_own_outputs(graph)
    known: dict[str, Layer] = {}
    calls = tuple(call_of(graph, [op], known) for op in graph.operations)
    return Plan(
        *(graph.name, graph.inputs, graph.outputs, graph.sizes, calls),
        *(graph.constants, {}, graph.sources, graph.requirements),
    )


def _with_own_outputs(graph: Graph) -> Graph:
    """An output that is an input, a constant or another output becomes a copy of that."""
    outputs: dict[str, Buffer] = {}
    operations = list(graph.operations)
    for name, tensor in graph.outputs.items():
        if tensor not in graph.producers or tensor in outputs.values():
            axes = tuple(Var(f"i{n}", length) for n, length in enumerate(tensor.lengths))
            copy = Buffer.of(name, tensor.lengths, tensor.dtype)
            operations.append(Compute(name, (copy,), axes, (Load(tensor, axes),)))
            tensor = copy
        outputs[name] = tensor
    return replace(graph, outputs=outputs).with_operations(operations)
