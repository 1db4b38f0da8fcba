"""Checks each kernel of a model on the inputs that the model itself gave it.

The evaluator goes on from each value that a kernel computed, so no error is carried further.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tunecli.models.graph import Node, Provenance
from tunecli.models.plan import LayerCall, Plan
from tunecli.reference.values import Array
from tunecli.runtime.model.executable import ModelExecutable
from tunecli.validation.models.conditioning import unexplained
from tunecli.validation.models.difference import Difference, Tolerance, difference
from tunecli.validation.models.evaluator import Evaluator
from tunecli.validation.models.inputs import Arrays


@dataclass
class Mismatch(Exception):
    """The `value` of a `node` is wrong, though the values in `right`, which came before, are not.
    If the `call` that gave it is not known, it is an output."""

    node: Node
    value: str
    difference: Difference
    call: LayerCall | None
    right: Arrays


def first_mismatch(
    evaluator: Evaluator,
    plan: Plan,
    executable: ModelExecutable,
    inputs: Arrays,
    outputs: Arrays,
    tolerance: Tolerance,
) -> Mismatch | None:
    """`outputs` are those of a whole run, which a run call by call need not repeat."""
    traced: dict[str, tuple[Array, Provenance | None, LayerCall | None]] = {}
    for call, results in executable.trace(inputs):
        for tensor, result in zip(call.outputs, results):
            if (source := plan.sources.get(tensor)) and source.value:
                traced[source.value] = result, source, call
    for name, array in outputs.items():
        traced[name] = array, None, traced[name][2] if name in traced else None
    right = dict(inputs)

    def compared(node: Node, name: str, expected: Any) -> Any:
        if name not in traced or not isinstance(expected, np.ndarray):
            return expected
        result, source, call = traced.pop(name)
        actual = as_in_file(result, source, expected.shape) if source else result
        found = {name: difference(actual, expected)}
        if unexplained(evaluator, right, {name: expected}, found, tolerance):
            raise Mismatch(node, name, found[name], call, right)
        right[name] = actual.astype(expected.dtype, copy=False)
        return right[name]

    try:
        evaluator.run(inputs, evaluator.outputs, on_result=compared)
    except Mismatch as mismatch:
        return mismatch
    return None


def as_in_file(array: Array, source: Provenance, shape: tuple[int, ...]) -> Array:
    """With the layout and the `shape` of the file's value, if it has as many elements."""
    if array.size != np.prod(shape):
        return array
    order = source.order or range(len(shape))
    return array.reshape([shape[n] for n in order]).transpose(np.argsort(order).astype(int))
