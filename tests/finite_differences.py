"""Compares a backward pass with central differences, both evaluated by the numpy reference."""

import numpy as np

from tunecli.autodiff.backward import backward_dag, float_inputs
from tunecli.dag.serial import dag_from_json, dag_to_json
from tunecli.dag.sizes import fixed_at
from tunecli.reference.evaluate import Effort, Evaluation

STEP = 1e-6


def evaluated(dag, inputs):
    _, results = Evaluation(dag, inputs, Effort()).outputs()
    return [x.value.reshape(t.shape).astype(t.dtype.value) for x, t in zip(results, dag.outputs)]


def gradients(dag, inputs, seeds, sizes=None):
    """Of all float inputs, through the stored form, which checks every type and every read."""
    backward = dag_from_json(dag_to_json(backward_dag(dag, float_inputs(dag))))
    return evaluated(fixed_at(backward, sizes or {}), [*inputs, *seeds])


def assert_gradients(dag, given=None, sizes=None, seed=0):
    """Along a random direction for each float input. `given` has data for some inputs, by name."""
    rng, fixed = np.random.default_rng(seed), fixed_at(dag, sizes or {})
    inputs = [np.asarray((given or {}).get(t.name, _random(rng, t)), t.dtype) for t in fixed.inputs]
    floats = [n for n, tensor in enumerate(fixed.outputs) if tensor.dtype.is_float]
    seeds = [_random(rng, fixed.outputs[n]) for n in floats]

    def moved(position, change):
        results = evaluated(
            fixed, [x + change if n == position else x for n, x in enumerate(inputs)]
        )
        return [results[n] for n in floats]

    for position, gradient in zip(
        float_inputs(dag), gradients(dag, inputs, seeds, sizes), strict=True
    ):
        direction = rng.standard_normal(inputs[position].shape)
        sides = zip(seeds, moved(position, STEP * direction), moved(position, -STEP * direction))
        # A result that is infinite on both sides, such as an empty maximum, does not change.
        changes = [g * (np.where(a == b, 0, a) - np.where(a == b, 0, b)) for g, a, b in sides]
        expected = sum(x.sum() for x in changes) / (2 * STEP)
        scale = 1 + sum(np.abs(x).sum() for x in changes) / (2 * STEP)
        assert gradient.shape == direction.shape
        assert abs((gradient * direction).sum() - expected) < 1e-6 * scale, dag.inputs[
            position
        ].name


def _random(rng, tensor):
    if tensor.dtype.is_float:
        return np.asarray(rng.standard_normal(tensor.shape), tensor.dtype.value)
    return rng.integers(-1, 6, tensor.shape).clip(*tensor.dtype.limits).astype(tensor.dtype.value)
