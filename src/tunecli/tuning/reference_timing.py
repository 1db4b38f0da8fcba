"""Times a task's best kernel against the user's reference function, as a program would call either.

Both are called from Python on the same inputs, and allocate their results. They take short turns,
so that a change in the machine's speed hits both.
"""

from collections.abc import Sequence
from math import inf
from time import monotonic, perf_counter, sleep

import numpy as np

from tunecli.errors import WorkloadError
from tunecli.frontend.user_errors import user_errors
from tunecli.frontend.workload import Function
from tunecli.records.record import Layout, Record
from tunecli.reference.case import Case
from tunecli.reference.values import Array
from tunecli.runtime.kernel import Kernel
from tunecli.target.host import this_host
from tunecli.target.resources import running_threads, waiting_seconds
from tunecli.tuning.reports import ReferenceTime, TaskReport
from tunecli.validation.user_reference import ReferenceCall, is_result_of, widened

USUAL_SECONDS = 0.4  # Of all the turns of two quick functions.
_MOST_ROUNDS, _TURN_SECONDS = 5, 0.015
# OpenBLAS's idle threads spin for about a tenth of a second.
_LONGEST_WAIT, _POLL_SECONDS = 0.15, 0.002
_BUSY = 0.5
# A call from Python costs some microseconds, so a longer gap to the record has another cause.
_MOSTLY_THE_CALL, _LONGEST_OVERHEAD = 0.4, 10e-6
_WIDENED = "the reference was given 64-bit inputs"


class _TimedFunction:
    """A function with its own copies of the inputs. A first call shows whether it changes them, so
    that they must be restored, and whether it returns views of them, which are then copied."""

    def __init__(self, function: Function, inputs: Sequence[Array]) -> None:
        self._function, self._inputs = function, [array.copy() for array in inputs]
        self.first_result = function(*self._inputs)
        results, pairs = _as_sequence(self.first_result), zip(self._inputs, inputs)
        self._changed = [(own, given) for own, given in pairs if own.tobytes() != given.tobytes()]
        # Another library's array may not have been computed until it is converted.
        self._converts = not all(isinstance(x, np.ndarray | np.generic) for x in results)
        self.returns_views = not self._changed and any(
            np.may_share_memory(result, array) for result in results for array in self._inputs
        )
        self.seconds = inf

    def take_turn(self) -> None:
        _wait_for_idle_threads()
        end = monotonic() + _TURN_SECONDS
        while monotonic() < end:
            for own, given in self._changed:
                own[...] = given
            start = perf_counter()
            returned = self._function(*self._inputs)
            if self.returns_views:
                returned = [np.array(result, order="C") for result in _as_sequence(returned)]
            elif self._converts:
                returned = list(map(np.asarray, _as_sequence(returned)))
            self.seconds = min(self.seconds, perf_counter() - start)
            del returned


def time_reference(
    report: TaskReport, case: Case, checked: ReferenceCall, longest_call: float, deadline: float
) -> ReferenceTime:
    """For a task with a reference and a measured kernel. Neither is called again if that takes more
    than `longest_call` seconds; `checked` is the reference's call in the definition's check."""
    best, function = report.best, report.definition.reference
    assert best and best.seconds and function
    packed = [name for name, x in report.packing.items() if x.layout is Layout.PREPACKED]
    caveats = _caveats(best, packed)
    if checked.seconds > longest_call:
        caveats += [_WIDENED] * checked.is_widened
        caveats.append("the reference's time is that of one call, in the check")
        return ReferenceTime(checked.seconds, best.seconds, False, caveats)
    in_turns = best.task.kind == "llvm" and best.seconds <= longest_call
    kernels = [_timed_kernel(report, best, case, packed)] if in_turns else []
    with user_errors(function, "in the reference function"), np.errstate(all="ignore"):
        reference = _on_own_types(function, case)
        if reference is None:
            reference = _TimedFunction(function, list(map(widened, case.inputs)))
            caveats.append(_WIDENED)
        end = min(monotonic() + USUAL_SECONDS + 2 * (checked.seconds + best.seconds), deadline)
        steady = _take_turns([*kernels, reference], end) <= _BUSY
    if not steady:
        caveats.insert(0, "other work held the cores meanwhile, so this may be far off")
    if in_turns and best.task.machine and best.task.machine.has_cold_weights:
        caveats.append("both find their weights in the cache")
    if reference.returns_views:
        caveats.append("the reference returns a view, so its time includes a copy")
    seconds = kernels[0].seconds if in_turns else best.seconds
    if best.seconds < _MOSTLY_THE_CALL * seconds and seconds < _LONGEST_OVERHEAD:
        caveats.append("most of the kernel's time is the call from Python")
    return ReferenceTime(reference.seconds, seconds, in_turns, caveats, steady)


def _caveats(best: Record, packed: Sequence[str]) -> list[str]:
    caveats, machine = [], best.task.machine
    if packed:
        caveats.append(f"packing {', '.join(packed)} is not in the kernel's time")
    if best.task.kind != "llvm":
        caveats.append("the kernel's time has no copies to or from the GPU")
    elif machine and machine.threads < (cores := this_host().cores):
        caveats.append(f"the kernel has only {machine.threads} of {cores} cores")
    return caveats


def _timed_kernel(
    report: TaskReport, best: Record, case: Case, packed: Sequence[str]
) -> _TimedFunction:
    dag = report.dag
    kernel = Kernel(best.task.name, dag, report.device.executable(dag, best.candidate))
    arrays = dict(zip((tensor.name for tensor in dag.inputs), case.inputs))
    bound = kernel.bind(**{name: arrays.pop(name) for name in packed})
    return _TimedFunction(bound, list(arrays.values()))


def _on_own_types(function: Function, case: Case) -> _TimedFunction | None:
    """None for a function that is only right on 64-bit inputs, as where its integers overflow."""
    try:
        with user_errors(function, "in the reference function"):
            timed = _TimedFunction(function, case.inputs)
    except WorkloadError:
        return None
    has_integers = any(array.dtype.kind in "biu" for array in case.inputs)
    return None if has_integers and not is_result_of(case, timed.first_result) else timed


def _take_turns(functions: Sequence[_TimedFunction], deadline: float) -> float:
    """One round, and then as many as end before the deadline. Gives the time that threads waited
    for a CPU, as a share of the whole."""
    began, waited = monotonic(), waiting_seconds()
    for _ in range(_MOST_ROUNDS):
        start = monotonic()
        for function in functions:
            function.take_turn()
        if 2 * monotonic() - start > deadline:
            break
    return (waiting_seconds() - waited) / (monotonic() - began)


def _wait_for_idle_threads() -> None:
    """A pool's threads spin after a call, and would take cores from the other function."""
    end = monotonic() + _LONGEST_WAIT
    while running_threads() > 1 and monotonic() < end:
        sleep(_POLL_SECONDS)


def _as_sequence(returned: object) -> Sequence[object]:
    return returned if isinstance(returned, tuple | list) else [returned]
