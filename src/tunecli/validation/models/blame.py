"""Narrows a wrong kernel down to a node, and puts that into words.

A kernel may compute many nodes. Their imported definitions are evaluated in numpy, one by one. If
one differs from the file's node, the import is wrong; if none does, the fault came later.
"""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from tunecli.dag.graph import Dag
from tunecli.dag.operation import Placeholder
from tunecli.dag.sizes import fixed_at
from tunecli.errors import NeedsValues, WorkloadError
from tunecli.ir.buffer import Buffer
from tunecli.models.graph import Graph, Node
from tunecli.models.onnx.file import OnnxFile
from tunecli.models.onnx.importer import import_graph
from tunecli.reference.evaluate import Effort, Evaluation
from tunecli.reference.values import Array
from tunecli.validation.models.conditioning import unexplained
from tunecli.validation.models.difference import Difference, Tolerance, difference
from tunecli.validation.models.evaluator import Evaluator
from tunecli.validation.models.inputs import Arrays
from tunecli.validation.models.kernels import Mismatch

_MOST_LISTED = 4


def blame(
    file: OnnxFile,
    evaluator: Evaluator,
    mismatch: Mismatch,
    sizes: Mapping[str, int],
    tolerance: Tolerance,
) -> str:
    node, value, found = mismatch.node, mismatch.value, mismatch.difference
    cause = _kernel(mismatch)
    with suppress(WorkloadError):  # A definition with an empty tensor cannot be evaluated.
        graph = _imported(file, mismatch.right)
        if wrong := _first_wrong_definition(graph, evaluator, mismatch, sizes, tolerance):
            (node, value, found), cause = wrong, "tunecli's definition of that node is wrong"
    return (
        f"the first node that differs from onnx's evaluator is the {node}, whose result {value!r} "
        f"{found.text}. {cause}; please report it"
    )


def _kernel(mismatch: Mismatch) -> str:
    if not (call := mismatch.call):
        return "The fault is in tunecli"
    others = [str(node) for node in call.nodes if node != mismatch.node]
    if len(others) > _MOST_LISTED:
        others[_MOST_LISTED - 1 :] = [f"{len(others) - _MOST_LISTED + 1} more"]
    also = f", which also computes the {', '.join(others)}" if others else ""
    return f"The fault is in tunecli's kernel for it ({call.layer.description}){also}"


def _imported(file: OnnxFile, inputs: Arrays) -> Graph:
    known: dict[str, Array] = {}
    while True:
        try:
            return import_graph(file, known)
        except NeedsValues as error:
            known = {name: inputs[name] for name in error.names}


def _first_wrong_definition(
    graph: Graph,
    evaluator: Evaluator,
    mismatch: Mismatch,
    sizes: Mapping[str, int],
    tolerance: Tolerance,
) -> tuple[Node, str, Difference] | None:
    nodes = evaluator.nodes_between(mismatch.right, [mismatch.value])
    names = {tensor: source.value for tensor, source in graph.sources.items() if source.value}
    tensors = {name: tensor for tensor, name in names.items() if tensor in graph.producers}
    results = {x: node for node in nodes for x in evaluator.nodes[node].output if x in tensors}
    expected, right = evaluator.run(mismatch.right, results), dict(mismatch.right)
    for name, node in results.items():
        given = {(graph.inputs.get(x) or tensors.get(x)): array for x, array in right.items()}
        actual = _evaluated(graph, tensors[name], given, sizes)
        if actual.size == expected[name].size:
            actual = actual.reshape(expected[name].shape)
        found = {name: difference(actual, expected[name])}
        if unexplained(evaluator, right, expected, found, tolerance):
            return node, name, found[name]
        right[name] = expected[name]
    return None


def _evaluated(
    graph: Graph, wanted: Buffer, given: Mapping[Buffer | None, Array], sizes: Mapping[str, int]
) -> Array:
    needed, operations = {wanted}, []
    for op in reversed(graph.operations):
        if any(tensor in needed and tensor not in given for tensor in op.outputs):
            needed.difference_update(op.outputs)
            needed.update(op.inputs)
            operations.append(op)
    inputs = tuple(needed)
    dag = fixed_at(Dag((*map(Placeholder, inputs), *operations[::-1]), inputs, (wanted,)), sizes)
    arrays = [
        np.asarray(given[x] if x in given else graph.constants[x], x.dtype.value).reshape(own.shape)
        for x, own in zip(inputs, dag.inputs)
    ]
    _, (result,) = Evaluation(dag, arrays, Effort()).outputs()
    return np.broadcast_to(result.value, dag.outputs[0].shape).astype(wanted.dtype.value)
