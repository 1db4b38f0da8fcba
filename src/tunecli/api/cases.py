"""Makes a definition's test case, and holds the definition against the user's own function."""

from __future__ import annotations

from math import inf
from time import monotonic

import numpy as np

from tunecli.errors import CheckError, WorkloadError
from tunecli.frontend.blame import blaming_user
from tunecli.frontend.workload import Definition, Function
from tunecli.records.record import Task
from tunecli.reference.bounded import Array
from tunecli.reference.case import Case, make_case
from tunecli.target.host import memory_bytes

# The reference works in float64 with error bounds, and the runner has its own copies.
_BYTES_PER_ELEMENT = 40


def checked_case(definition: Definition, seed: int = 0, deadline: float = inf) -> Case:
    """Raises a TimeoutError at the deadline."""

    def keep_time() -> None:
        if monotonic() > deadline:
            raise TimeoutError

    title = Task(definition.key, "").title
    tensors = [tensor for op in definition.dag.operations for tensor in op.outputs]
    needed = _BYTES_PER_ELEMENT * sum(tensor.size for tensor in tensors)
    if needed > memory_bytes():
        largest = max(tensors, key=lambda tensor: tensor.size)
        raise WorkloadError(
            f"checking {title} takes about {needed / 1e9:.3g} GB, and this machine has "
            f"{memory_bytes() / 1e9:.3g} GB; its largest tensor is "
            f"{largest.name}{list(largest.shape)}"
        )
    case = make_case(definition.dag, seed, keep_time)
    if definition.reference and (fault := _disagreement(case, definition.reference)):
        raise CheckError(f"{title} does not compute what its reference function does: {fault}")
    return case


def _disagreement(case: Case, reference: Function) -> str | None:
    """The function gets 64-bit inputs first, so that its own rounding and overflow do not count;
    then the inputs as they are, in case it relies on their types."""
    wide = [
        a.astype({"f": "float64", "V": "float64", "b": "bool"}.get(a.dtype.kind, "int64"))
        for a in case.inputs
    ]
    try:
        fault = _compared(case, reference, wide)
    except WorkloadError:
        fault = "it failed"
    return fault and _compared(case, reference, [array.copy() for array in case.inputs])


def _compared(case: Case, reference: Function, inputs: list[Array]) -> str | None:
    with blaming_user(reference, "in the reference function"), np.errstate(all="ignore"):
        returned = reference(*inputs)
        several = isinstance(returned, tuple | list) and len(case.expected) in (len(returned), 2)
        results = [np.asarray(result) for result in (returned if several else [returned])]
        if len(results) != len(case.expected):
            return f"the function returns {len(results)} arrays, not {len(case.expected)}"
        for result, expected in zip(results, case.expected):
            if result.shape != expected.value.shape:
                return f"{expected.name} has the shape {expected.value.shape}, not {result.shape}"
        outputs = [result.astype(x.value.dtype) for result, x in zip(results, case.expected)]
    faults = (x.mismatch(result, "the definition") for x, result in zip(case.expected, outputs))
    return next(filter(None, faults), None)
