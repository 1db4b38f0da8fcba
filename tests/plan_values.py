"""Evaluates a model's plan in numpy, so that the passes are tested without the compiler."""

from math import prod

import numpy as np

from graph_values import evaluated
from tunecli.dag.size_inference import SizeInference
from tunecli.ir.index import length_at
from tunecli.models.constants import Constants
from tunecli.models.graph import Graph
from tunecli.models.plan import Plan


def plan_results(plan: Plan, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
    inference = SizeInference()
    inference.read({tensor: inputs[name].shape for name, tensor in plan.inputs.items()})
    sizes = inference.values
    assert all(requirement.holds(sizes) for requirement in plan.requirements)
    memory = {tensor: inputs[name].ravel() for name, tensor in plan.inputs.items()}
    memory |= {tensor: array.ravel() for tensor, array in plan.constants.items()}

    def elements(tensor, shape):
        view = plan.view_of(tensor)
        if view.base not in memory:
            memory[view.base] = np.full(length_at(view.base.length, sizes), 77, tensor.dtype.value)
        assert prod(shape) == length_at(tensor.length, sizes)
        return memory[view.base][length_at(view.offset, sizes) :][: prod(shape)].reshape(shape)

    for call in plan.calls:
        dag = call.layer.dag
        own = dict(zip(dag.sizes, call.sizes_at(sizes).values()))
        shapes = {x: [length_at(n, own) for n in x.lengths] for x in dag.inputs + dag.outputs}
        given = {x.name: elements(tensor, shapes[x]) for x, tensor in zip(dag.inputs, call.inputs)}
        sides = ({x.name: x for x in side} for side in (dag.inputs, dag.outputs))
        results = evaluated(Graph("layer", *sides, dag.computed, Constants()), given, own)
        for x, tensor, result in zip(dag.outputs, call.outputs, results):
            elements(tensor, shapes[x])[...] = result
    return [elements(x, [length_at(n, sizes) for n in x.lengths]) for x in plan.outputs.values()]
