"""Compares a backward pass with central differences, both evaluated by the numpy reference."""

import numpy as np

from tunecli import te
from tunecli.autodiff.backward import backward_tensors, float_inputs
from tunecli.dag.serial import dag_from_json, dag_to_json
from tunecli.dag.sizes import fixed_at
from tunecli.dag.tensor import dag_of
from tunecli.reference.evaluate import Effort, Evaluation

STEP = 1e-6


def graph(function, *shapes, dtype="float64"):
    """A shape that begins with `int` is that of a tensor of integers."""
    inputs = [
        te.placeholder(*((x[1:], "int32") if x and x[0] is int else (x, dtype)), name=name)
        for name, x in zip("ABCDEFG", shapes)
    ]
    results = function(*inputs)
    return dag_of([*inputs, *(results if isinstance(results, tuple | list) else [results])])


def mapped(function):
    return lambda *xs: te.compute(xs[0].shape, lambda *at: function(*(x[at] for x in xs)))


def evaluated(dag, inputs):
    _, results = Evaluation(dag, inputs, Effort()).outputs()
    return [x.value.reshape(t.shape).astype(t.dtype.value) for x, t in zip(results, dag.outputs)]


def backward_dag(dag):
    """Of all float inputs, through the stored form, which checks every type and every read."""
    return dag_from_json(dag_to_json(dag_of(backward_tensors(dag, float_inputs(dag)))))


def gradients(dag, inputs, seeds, sizes=None):
    return evaluated(fixed_at(backward_dag(dag), sizes or {}), [*inputs, *seeds])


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

    found = gradients(dag, inputs, seeds, sizes)
    for position, gradient in zip(float_inputs(dag), found, strict=True):
        direction = rng.standard_normal(inputs[position].shape)
        sides = zip(seeds, moved(position, STEP * direction), moved(position, -STEP * direction))
        # A result that is infinite on both sides, such as an empty maximum, does not change.
        changes = [g * (np.where(a == b, 0, a) - np.where(a == b, 0, b)) for g, a, b in sides]
        expected = sum(x.sum() for x in changes) / (2 * STEP)
        scale = 1 + sum(np.abs(x).sum() for x in changes) / (2 * STEP)
        assert gradient.shape == direction.shape
        error = abs((gradient * direction).sum() - expected)
        assert error < 1e-6 * scale, dag.inputs[position].name


def _random(rng, tensor):
    if tensor.dtype.is_float:
        return np.asarray(rng.standard_normal(tensor.shape), tensor.dtype.value)
    return rng.integers(-1, 6, tensor.shape).clip(*tensor.dtype.limits).astype(tensor.dtype.value)
