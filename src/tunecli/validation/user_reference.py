"""Compares a definition with the numpy function that the user gave as its reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from tunecli.errors import WorkloadError
from tunecli.frontend.user_errors import user_errors
from tunecli.frontend.workload import Function
from tunecli.ir.dtype import DType
from tunecli.reference.case import Case
from tunecli.reference.compare import Expected
from tunecli.reference.values import Array, distance

_FINE_RESOLUTION = 2e-3
_WIDE = {"b": "bool", "i": "int64", "u": "int64"}


@dataclass(frozen=True, order=True)
class ReferenceCall:
    """A call that gave the right result. It `is_widened` if the inputs had been made wider."""

    seconds: float
    is_widened: bool


def disagreement(
    cases: Sequence[Case], reference: Function, calls: list[ReferenceCall] | None = None
) -> str | None:
    """How the function's results differ from the definition's, if they do. Adds to `calls`.

    It passes if it agrees on inputs widened to 64 bits, where its own rounding does not count, or
    on inputs of their own types. A large case tries the latter first, since that is faster.
    """
    power = cases[0].power
    is_large = power.compared < power.elements
    # With many elements and a fine tolerance, the first case alone shows a missing term.
    for case in cases[:1] if is_large and power.resolution < _FINE_RESOLUTION else cases:
        on_signs = case is not cases[0]
        compared = partial(_compared, case, reference, on_signs, [] if calls is None else calls)
        first, second = (np.copy, widened) if is_large else (widened, np.copy)
        try:
            agrees = not compared([first(array) for array in case.inputs])
        except WorkloadError:
            agrees = False
        if not agrees and (fault := compared([second(array) for array in case.inputs])):
            return fault
    return None


def is_result_of(case: Case, returned: object) -> bool:
    return not _mismatch(case, returned, False)


def widened(array: Array) -> Array:
    return array.astype(_WIDE.get(array.dtype.kind, "float64"))


def _compared(
    case: Case, reference: Function, on_signs: bool, calls: list[ReferenceCall], inputs: list[Array]
) -> str | None:
    with user_errors(reference, "in the reference function"), np.errstate(all="ignore"):
        start = perf_counter()
        returned = reference(*inputs)
        seconds = perf_counter() - start
        fault = _mismatch(case, returned, on_signs)
    if not fault:
        is_widened = any(a.dtype != b.dtype for a, b in zip(inputs, case.inputs))
        calls.append(ReferenceCall(seconds, is_widened))
    return fault


def _mismatch(case: Case, returned: Any, on_signs: bool) -> str | None:
    several = isinstance(returned, tuple | list) and len(case.expected) in (len(returned), 2)
    results = [np.asarray(result) for result in (returned if several else [returned])]
    if len(results) != len(case.expected):
        return f"the function returns {len(results)} arrays, not {len(case.expected)}"
    for result, expected in zip(results, case.expected):
        if result.shape != expected.region.shape:
            return f"{expected.name} has the shape {expected.region.shape}, not {result.shape}"
    outputs = [result.astype(x.value.dtype) for result, x in zip(results, case.expected)]
    outputs = list(map(_without_rounding, outputs, case.expected)) if on_signs else outputs
    faults = (
        x.mismatch(result, actual_is_reference=True) for x, result in zip(case.expected, outputs)
    )
    return next(filter(None, faults), None)


def _without_rounding(result: Array, expected: Expected) -> Array:
    """Removes the differences that are no fault on inputs of +-1: ties broken another way, and
    rounding, as in an FFT. A missing term changes a float sum by at least 1, and stays visible."""
    if DType(result.dtype.name).is_float:
        part = expected.region.of(result)
        part = np.where(distance(part, expected.value) < 0.25, expected.value, part)
    else:
        part = expected.value
    expected.region.put(result, part)
    return result
