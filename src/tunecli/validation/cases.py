"""Holds a definition against the user's own function, and against the limits of time and memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic

import numpy as np

from tunecli.dag.graph import Dag
from tunecli.errors import WorkloadError
from tunecli.frontend.user_errors import user_errors
from tunecli.frontend.workload import Function
from tunecli.ir.dtype import DType
from tunecli.reference.case import Case
from tunecli.reference.compare import Expected
from tunecli.reference.regions import choose_regions
from tunecli.reference.values import Array, distance
from tunecli.target.resources import memory_bytes

# The reference works in float64 with error bounds, and the runner has its own copies.
_BYTES_PER_ELEMENT, _INDEX_BYTES, _ARGUMENT_COPIES = 24, 8, 4
_FINE = 2e-3
_WIDE = {"b": "bool", "i": "int64", "u": "int64"}


def timekeeper(deadline: float) -> Callable[[], None]:
    """A function that raises a TimeoutError once the deadline has passed."""

    def keep_time() -> None:
        if monotonic() > deadline:
            raise TimeoutError

    return keep_time


def require_memory(dag: Dag, title: str, seconds: float) -> None:
    """`seconds` is the time that the reference may take, which decides how much of it is held."""
    tensors = [tensor for op in dag.operations for tensor in op.outputs]
    needed = _ARGUMENT_COPIES * sum(tensor.bytes for tensor in dag.inputs + dag.outputs)
    needed += _INDEX_BYTES * sum(axis.extent for op in dag.computes for axis in op.all_axes)
    held = sum(tensor.size for tensor in tensors)
    if needed <= memory_bytes() < needed + _BYTES_PER_ELEMENT * held:
        held = sum(region.size for region in choose_regions(dag, seconds, 0).values())
    needed += _BYTES_PER_ELEMENT * held
    if needed > memory_bytes():
        largest = max(tensors, key=lambda tensor: tensor.size)
        raise WorkloadError(
            f"checking {title} takes about {needed / 1e9:.3g} GB, and this machine has "
            f"{memory_bytes() / 1e9:.3g} GB; its largest tensor is "
            f"{largest.name}{list(largest.shape)}"
        )


def disagreement(cases: Sequence[Case], reference: Function) -> str | None:
    """The function may agree on 64-bit inputs, where its own rounding and overflow do not count,
    or on the inputs as they are, in case it relies on their types. On a large case the second is
    tried first, since it is the faster."""
    power = cases[0].power
    is_large = power.compared < power.elements
    # So many elements at so fine a tolerance show a term that the definition lacks.
    for case in cases[:1] if is_large and power.resolution < _FINE else cases:
        compared = partial(_compared, case, reference, of_signs=case is not cases[0])
        attempts = [_as_given, _widened] if is_large else [_widened, _as_given]
        try:
            fault = compared(list(map(attempts[0], case.inputs)))
        except WorkloadError:
            fault = "it failed"
        if fault := fault and compared(list(map(attempts[1], case.inputs))):
            return fault
    return None


def _widened(array: Array) -> Array:
    return array.astype(_WIDE.get(array.dtype.kind, "float64"))


def _as_given(array: Array) -> Array:
    return array.copy()


def _compared(case: Case, reference: Function, inputs: list[Array], of_signs: bool) -> str | None:
    with user_errors(reference, "in the reference function"), np.errstate(all="ignore"):
        returned = reference(*inputs)
        several = isinstance(returned, tuple | list) and len(case.expected) in (len(returned), 2)
        results = [np.asarray(result) for result in (returned if several else [returned])]
        if len(results) != len(case.expected):
            return f"the function returns {len(results)} arrays, not {len(case.expected)}"
        for result, expected in zip(results, case.expected):
            if result.shape != expected.region.shape:
                return f"{expected.name} has the shape {expected.region.shape}, not {result.shape}"
        outputs = [result.astype(x.value.dtype) for result, x in zip(results, case.expected)]
        outputs = list(map(_forgiven, outputs, case.expected)) if of_signs else outputs
    faults = (
        x.mismatch(result, actual_is_reference=True) for x, result in zip(case.expected, outputs)
    )
    return next(filter(None, faults), None)


def _forgiven(result: Array, expected: Expected) -> Array:
    """On inputs of +-1 a function may settle ties otherwise, or round where the definition is
    exact, as one that goes through an FFT does. A lost term changes a sum by 1 at least."""
    if DType(result.dtype.name).is_float:
        part = expected.region.of(result)
        part = np.where(distance(part, expected.value) < 0.25, expected.value, part)
    else:
        part = expected.value
    expected.region.put(result, part)
    return result
