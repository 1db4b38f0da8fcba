"""Evaluates a model's graph in numpy, so that the importer is tested without the compiler."""

import numpy as np
from onnx.reference import ReferenceEvaluator

from tunecli.dag.graph import Copy, Dag
from tunecli.dag.operation import Placeholder
from tunecli.dag.size_inference import SizeInference
from tunecli.errors import ArgumentError
from tunecli.ir.buffer import Buffer
from tunecli.ir.index import length_at
from tunecli.models.evaluation import can_evaluate, evaluate
from tunecli.models.graph import Graph
from tunecli.models.onnx.file import open_model
from tunecli.models.onnx.importer import import_graph
from tunecli.reference.evaluate import Effort, Evaluation


def evaluated(graph: Graph, inputs: dict[str, np.ndarray], sizes=None) -> list[np.ndarray]:
    if sizes is None:
        inference = SizeInference()
        inference.read({tensor: inputs[name].shape for name, tensor in graph.inputs.items()})
        sizes = inference.values
    for requirement in graph.requirements:
        if not requirement.holds(sizes):
            raise ArgumentError(requirement.text)
    in_steps = [t for op in graph.operations for t in getattr(op, "results", ())]
    fixed = {
        t: Buffer.of(t.name, [length_at(n, sizes) for n in t.lengths], t.dtype)
        for t in (*graph.inputs.values(), *graph.constants, *graph.producers, *in_steps)
    }
    arrays = {fixed[tensor]: inputs[name] for name, tensor in graph.inputs.items()}
    arrays |= {fixed[t]: x.reshape(fixed[t].shape) for t, x in graph.constants.items()}
    copy = Copy(fixed, lambda length, _: length_at(length, sizes), sizes, ())
    for op in copy.dag(Dag(graph.operations, (), ())).operations:
        arrays.update(zip(op.outputs, _results(op, arrays)))
    return [arrays[fixed[tensor]] for tensor in graph.outputs.values()]


def _results(op, arrays):
    if 0 in op.outputs[0].shape:
        return [np.zeros(tensor.shape, tensor.dtype.value) for tensor in op.outputs]
    if can_evaluate(op):
        # A branch that is not taken may read an empty tensor.
        read = {
            t: np.zeros([n or 1 for n in t.shape], t.dtype.value) if 0 in t.shape else arrays[t]
            for t in op.inputs
        }
        return evaluate(op, read)
    alone = Dag((*map(Placeholder, op.inputs), op), op.inputs, op.outputs)
    _, results = Evaluation(alone, [arrays[t] for t in op.inputs], Effort()).outputs()
    return [x.value.reshape(t.shape).astype(t.dtype.value) for x, t in zip(results, op.outputs)]


def imported(model, known=None):
    return import_graph(open_model(model), known)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("float32")


def assert_like_reference(model, *input_sets):
    """One import serves all the sets of inputs. It gives the graph."""
    graph, reference = imported(model), ReferenceEvaluator(model)
    for inputs in input_sets:
        pairs = zip(evaluated(graph, inputs), reference.run(None, inputs), strict=True)
        for result, expected in pairs:
            np.testing.assert_allclose(result, expected, 1e-4, 1e-5, strict=True)
    return graph
