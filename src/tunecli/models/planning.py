"""From a model's graph to its plan."""

from dataclasses import replace

from tunecli.dag.operation import Compute
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.models.duplicates import join_moves, merge_duplicates
from tunecli.models.folding import fold_constants
from tunecli.models.graph import Graph
from tunecli.models.grouping import groups_of
from tunecli.models.layers import call_of
from tunecli.models.layouts import choose_layouts
from tunecli.models.patterns import copy_of, simplified
from tunecli.models.plan import Layer, Plan
from tunecli.models.precision import with_narrow_products
from tunecli.models.quantised.coded import coded_by
from tunecli.models.quantised.moves import move_codes
from tunecli.models.quantised.packing import pack_codes
from tunecli.models.quantised.products import use_integer_products
from tunecli.models.scales import fold_scales
from tunecli.models.views import Views


def plan_of(graph: Graph, precision: DType | None = None) -> Plan:
    """With a `precision`, the operands of products with weights are rounded to that."""
    graph = fold_constants(graph.with_operations(graph.operations))
    graph = _with_simple_indices(graph)
    graph = _with_integers_kept(graph)
    graph = merge_duplicates(graph)
    graph = join_moves(graph)
    graph = fold_scales(graph)
    graph = with_narrow_products(graph, precision) if precision else graph
    graph = choose_layouts(graph)
    graph = _with_own_outputs(graph)
    views, layers = Views(graph), dict[str, Layer]()
    groups = (group for group in groups_of(graph) if not views.takes(group))
    calls = tuple(call_of(graph, group, layers) for group in groups)
    read = (tensor for call in calls for tensor in call.inputs)
    constants = graph.constants.only(filter(graph.is_stored_constant, read))
    return Plan(
        *(graph.name, graph.inputs, graph.outputs, graph.sizes, calls),
        *(constants, views.resolved(), graph.sources, graph.requirements, precision),
    )


def _with_simple_indices(graph: Graph) -> Graph:
    operations = (simplified(op) if isinstance(op, Compute) else op for op in graph.operations)
    return graph.with_operations(operations)


def _with_integers_kept(graph: Graph) -> Graph:
    if not any(map(coded_by, graph.operations)):
        return graph
    return pack_codes(use_integer_products(move_codes(graph)))


def _with_own_outputs(graph: Graph) -> Graph:
    """An output that is an input, a constant or another output becomes a copy of that."""
    outputs: dict[str, Buffer] = {}
    operations = list(graph.operations)
    for name, tensor in graph.outputs.items():
        if tensor not in graph.producers or tensor in outputs.values():
            source, tensor = tensor, Buffer.of(name, tensor.lengths, tensor.dtype)
            if 0 not in tensor.shape:  # An empty output needs no kernel.
                operations.append(copy_of(source, tensor))
        outputs[name] = tensor
    return replace(graph, outputs=outputs).with_operations(operations)
