"""Measures what rounding errors can do to a value, by evaluating it again with small errors."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from tunecli.models.graph import Node
from tunecli.reference.values import Array
from tunecli.validation.models.difference import Difference, Tolerance, difference
from tunecli.validation.models.evaluator import EvaluationError, Evaluator

# Each pattern of errors is tried with both signs, so that one of the two crosses a near threshold.
_RUNS = ((0, 1), (0, -1), (1, 1), (1, -1))


def unexplained(
    evaluator: Evaluator,
    given: Mapping[str, Array],
    expected: Mapping[str, Array],
    differences: Mapping[str, Difference],
    tolerance: Tolerance,
) -> dict[str, Difference]:
    """Those `differences` that are far larger than rounding errors in the nodes from the `given`
    values on would make. So a tie, a step of quantisation or a cancellation is no fault."""
    left = {name: x for name, x in differences.items() if not x.is_within(tolerance.close)}
    for seed, sign in _RUNS if left else ():
        rng, data = np.random.default_rng(seed), evaluator.dependents(given)
        try:
            hook = partial(_perturbed, rng, sign * tolerance.noise, data)
            results = evaluator.run(given, left, on_read=hook)
        except EvaluationError:  # An index has left its range.
            continue
        for name, result in results.items():
            if result.shape == expected[name].shape and left[name].is_within(
                tolerance.close, difference(result, expected[name])
            ):
                del left[name]
    return left


def _perturbed(
    rng: np.random.Generator, noise: float, data: set[str], node: Node, name: str, value: Any
) -> Any:
    """Constants and whole numbers are exact. But an operator from integers to integers rounds
    inside, and only its scales can stand for that."""
    is_inexact = name in data or node.operator.startswith(("QLinear", "QGemm"))
    if not (is_inexact and isinstance(value, np.ndarray) and value.dtype.kind == "f"):
        return value
    errors = np.asarray(noise * rng.uniform(-1, 1, value.shape), value.dtype)
    with np.errstate(all="ignore"):
        return np.where(value == np.rint(value), value, value + value * errors)
