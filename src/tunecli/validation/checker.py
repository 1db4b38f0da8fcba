"""Sets the test for the candidates of one task.

A kernel is held against its own definition. Where a template has several definitions, each of
those is first held against the user's function, or for want of one against the others.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from time import monotonic

from tunecli.backends.device import Device
from tunecli.dag.graph import Dag
from tunecli.dag.serial import dag_from_json, dag_to_json, digest
from tunecli.errors import CheckError, warn
from tunecli.frontend.workload import Definition, Function
from tunecli.measure.failure import OutOfTime, TrialFailure
from tunecli.measure.trial_setup import TrialSetup
from tunecli.records.record import Candidate, ErrorKind, Phase, Task, Variant
from tunecli.reference.case import Case, make_case, make_cases
from tunecli.reference.coverage import unread_parts
from tunecli.reference.evaluate import Effort
from tunecli.reference.inputs import NONE_GIVEN, Given
from tunecli.reference.power import Power
from tunecli.stopwatch import Stopwatch
from tunecli.validation.cases import disagreement, require_memory, timekeeper

_KEPT_SERVICES = 6
# The seconds that one evaluation of the reference may take, where no budget asks for less.
REFERENCE_SECONDS = 20.0
# The seconds that may go into comparing a template's definitions before any is tuned.
_SURVEY_SECONDS = 3


class Checker:
    """`prepare` it first. Work on a reference ends at `deadline`. One that would take longer than
    `reference_seconds` covers a sample of the outputs."""

    def __init__(
        self,
        definition: Definition,
        device: Device,
        stopwatch: Stopwatch,
        given: Given = NONE_GIVEN,
        searching: bool = False,
        reference_seconds: float = REFERENCE_SECONDS,
    ) -> None:
        self._definition, self._device, self._stopwatch = definition, device, stopwatch
        self._given, self._searching = given, searching
        self._title = Task(definition.key, "").title
        data = dag_to_json(definition.dag)
        self._own = Variant(digest(data), {}, data)
        self._cases: list[Case] = []
        self._services: dict[str, TrialSetup] = {}
        self._faults: dict[str, tuple[ErrorKind, str]] = {}
        self._seconds, self._seed = reference_seconds, 0
        self.deadline = inf
        self.case_seconds = 0.0  # What it took to make one test case.

    @property
    def power(self) -> Power:
        return self._cases[0].power

    @property
    def _effort(self) -> Effort:
        return Effort(self._seconds, timekeeper(self.deadline))

    def prepare(self, seed: int, varied: bool = False) -> None:
        """Raises a TimeoutError at the deadline. `varied` says that candidates may come with other
        definitions, so that a fault in the first is not the end."""
        dag, template = self._definition.dag, self._definition.template
        require_memory(dag, self._title, self._seconds)
        with self._stopwatch.phase("reference"):
            start = monotonic()
            self._cases, self._seed = make_cases(dag, seed, self._effort, self._given), seed
            self.case_seconds = (monotonic() - start) / len(self._cases)
            samples = template.samples if template else []
            if not (varied or len(samples) > 1):
                self._require_right()
        _warn_of_weakness(self._title, self.power)
        end = min(monotonic() + _SURVEY_SECONDS, self.deadline)
        for sample in samples[1:] if not self._definition.reference else ():
            if sample is samples[1] or monotonic() < end:
                self._examine(sample.variant)

    def _require_right(self) -> None:
        reference = self._definition.reference
        if reference and (
            fault := self._disagreement(self._definition.dag, self._cases, reference)
        ):
            raise CheckError(
                f"{self._title} does not compute what its reference function does: "
                f"{fault}{_never_read(self._definition.dag).replace(':', ';', 1)}"
            )
        self._keep(self._own.digest, self._definition.dag, self._cases)

    def _disagreement(self, dag: Dag, cases: Sequence[Case], reference: Function) -> str | None:
        """A function may round the 16-bit temporaries that kernels keep in float32, so long as the
        tolerance for that still checks something."""
        fault = disagreement(cases, reference)
        temporaries = (t for op in dag.computes for t in op.outputs if t not in dag.outputs)
        if not fault or not any(tensor.dtype.is_half for tensor in temporaries):
            return fault
        effort, seed = self._effort, self._seed
        wider = [Case.on(dag, x.inputs, effort, seed, rounds_temporaries=True) for x in cases]
        if wider[0].power.weakness or disagreement(wider, reference):
            return fault
        warn(
            f"{self._title} agrees with its reference function only if that rounds 16-bit "
            f"temporaries, and so only to within {wider[0].power.resolution:.1%}"
        )
        return None

    def trial_setup(self, candidate: Candidate) -> TrialSetup:
        """Raises a TrialFailure if the candidate's definition is at fault."""
        variant, start = candidate.variant or self._own, monotonic()
        if variant.digest not in self._services and variant.digest not in self._faults:
            try:
                self._examine(variant)
            except TimeoutError:
                raise OutOfTime from None
        if fault := self._faults.get(variant.digest):
            failure = TrialFailure(fault[0], Phase.DEFINITION, fault[1])
            failure.spent = monotonic() - start
            raise failure
        self._services[variant.digest] = self._services.pop(variant.digest)
        return self._services[variant.digest]

    def fresh_setup(self, dag: Dag, seed: int) -> TrialSetup:
        """For one more check of a winner, on data that the search never saw."""
        with self._stopwatch.phase("reference"):
            case = make_case(dag, seed, self._effort, self._given)
        return self._device.trial_setup(dag_to_json(dag), [case], self._searching)

    def _examine(self, variant: Variant) -> None:
        template, reference = self._definition.template, self._definition.reference
        if variant.definition is None:
            self._faults[variant.digest] = ErrorKind.INSTANTIATION, variant.fault
            return
        dag, setting = dag_from_json(variant.definition), self._setting(variant)
        if _signature(dag) != _signature(self._definition.dag):
            fault = f"with {setting} the kernel would take or give other shapes or types"
            self._faults[variant.digest] = ErrorKind.INSTANTIATION, fault
            return
        require_memory(dag, self._title, self._seconds)
        with self._stopwatch.phase("reference"):
            cases = self._cases
            if variant.digest != self._own.digest:
                cases = [Case.on(dag, case.inputs, self._effort, self._seed) for case in cases]
            wrong = reference and self._disagreement(dag, cases, reference)
        if wrong:
            fault = f"with {setting} the definition is wrong{_never_read(dag)}; {wrong}"
            self._faults[variant.digest] = ErrorKind.WRONG_ANSWER, fault
            return
        if template and not reference and (conflict := _conflict(self._cases, cases)):
            raise CheckError(
                f"{self._title} gives different results with "
                f"{self._setting(template.samples[0].variant)} and with {setting}: {conflict}. "
                "Say which is right with --reference FILE.py:FUNCTION"
            )
        self._keep(variant.digest, dag, cases)

    def _keep(self, name: str, dag: Dag, cases: Sequence[Case]) -> None:
        self._services[name] = self._device.trial_setup(dag_to_json(dag), cases, self._searching)
        if len(self._services) > _KEPT_SERVICES:
            del self._services[next(iter(self._services))]

    def _setting(self, variant: Variant) -> str:
        template = self._definition.template
        return (
            variant.setting(template.defining_knobs if template else None)
            or variant.setting()
            or "no knobs"
        )


def _warn_of_weakness(title: str, power: Power) -> None:
    remedy = "give realistic data with --input NAME=FILE.npy"
    if power.weakness:
        warn(f"{title} is not checked: {power.weakness}; {remedy}")
    elif power.hidden:
        warn(
            f"on this data the result of {title} hardly depends on its early stages, so a fault in "
            f"{power.hidden} would not show; {remedy}"
        )


def _signature(dag: Dag) -> list[object]:
    return [len(dag.inputs), *((t.shape, t.dtype) for t in dag.inputs + dag.outputs)]


def _never_read(dag: Dag) -> str:
    parts = unread_parts(dag)
    return f": it never reads {'; '.join(parts)}" if parts else ""


def _conflict(first: Sequence[Case], second: Sequence[Case]) -> str | None:
    pairs = (pair for a, b in zip(first, second) for pair in zip(a.expected, b.expected))
    return next(filter(None, (a.conflict(b) for a, b in pairs)), None)
