"""Makes the test cases that the candidates of one task must pass.

A kernel is compared with its own definition. Each of a template's definitions is first compared
with the user's reference function or, if there is none, with the template's first definition.
A kernel on tensor cores, or with online softmax, gets the same inputs and the tolerance of its own
arithmetic. Those cases are made when the first such candidate comes. A kernel with sizes that vary
is also checked at a few other values of them.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from math import inf
from time import monotonic

from tunecli.backends.device import Device
from tunecli.dag.graph import Dag
from tunecli.dag.serial import dag_to_json, digest
from tunecli.errors import CheckError, VariantError, WorkloadError, warn
from tunecli.frontend.workload import Definition
from tunecli.measure.failure import OutOfTime, TrialFailure
from tunecli.measure.trial_setup import TrialSetup
from tunecli.records.arithmetic import arithmetic_of
from tunecli.records.record import Candidate, ErrorKind, Phase, Task, Variant
from tunecli.reference.arithmetic import PLAIN, Arithmetic
from tunecli.reference.case import Case, exact_cases, make_case, make_cases
from tunecli.reference.coverage import unread_parts
from tunecli.reference.evaluate import Effort
from tunecli.reference.inputs import NONE_GIVEN, Given
from tunecli.reference.power import Power
from tunecli.reference.regions import choose_regions
from tunecli.reference.repeats import sorts
from tunecli.stopwatch import Stopwatch
from tunecli.target.resources import memory_bytes
from tunecli.validation.awkward_sizes import THOROUGH, USUAL, around_tiles, awkward_graphs
from tunecli.validation.user_reference import ReferenceCall, disagreement

REFERENCE_SECONDS = 20.0
_KEPT_VARIANTS = 6
# The seconds that may go into comparing a template's definitions before any is tuned.
_COMPARISON_SECONDS = 3
_OTHER_SIZE_SECONDS = 0.02  # For the reference at each size but the one that is tuned for.
# The reference works in float64 with error bounds, and the runner has its own copies.
_BYTES_PER_ELEMENT, _INDEX_BYTES, _ARGUMENT_COPIES = 24, 8, 4


class Checker:
    """Call `prepare` first. Evaluating a reference is abandoned at `deadline`, and covers only a
    sample of the outputs if the whole would take longer than `reference_seconds`."""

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
        self._other_sizes = USUAL if searching else THOROUGH
        self._title = Task(definition.key, "").title
        data = dag_to_json(definition.dag)
        self._own = Variant(digest(data), {}, data)
        self._cases: list[Case] = []
        # All three are by the digest of a variant.
        self._setups: dict[str, dict[Arithmetic, TrialSetup]] = {}
        self._powers: dict[tuple[str, Arithmetic], Power] = {}
        self._faults: dict[str, tuple[ErrorKind, str]] = {}
        self._effort, self._seed = Effort(reference_seconds, self._check_deadline), 0
        self.deadline = inf
        self.case_seconds = 0.0  # What it took to make one test case.
        self.reference_calls: list[ReferenceCall] = []  # Of the user's function.

    @property
    def timed_case(self) -> Case:
        return self._cases[0]

    @property
    def power(self) -> Power:
        """Of the check of plain arithmetic."""
        return self._cases[0].power

    def power_of(self, candidate: Candidate) -> Power | None:
        """Of the check that the candidate is held to; None until that has been set up."""
        variant, arithmetic = candidate.variant or self._own, arithmetic_of(candidate.steps)
        return self.power if arithmetic == PLAIN else self._powers.get((variant.digest, arithmetic))

    def winners_power(self, candidate: Candidate) -> Power | None:
        """Like `power_of`, but it sets up the check of an earlier run's winner if there is time.
        It warns if that is weak in a way that `prepare` has not warned of."""
        if not self._cases:
            return None
        if not self.power_of(candidate):
            with suppress(OutOfTime, TrialFailure):
                self.trial_setup(candidate)
        power = self.power_of(candidate)
        if power and (power.weakness, power.hidden) != (self.power.weakness, self.power.hidden):
            _warn_of_weakness(f"{self._title} with {arithmetic_of(candidate.steps)}", power)
        return power

    def prepare(self, seed: int, has_variants: bool = False, warns: bool = True) -> None:
        """Raises a TimeoutError at the deadline. A wrong definition is a CheckError, unless
        candidates may bring others: from a template's samples, or with `has_variants`."""
        dag, template = self._definition.dag, self._definition.template
        samples = template.samples if template else []
        require_memory(dag, self._title, self._effort.seconds)
        with self._stopwatch.phase("reference"):
            start = monotonic()
            self._cases, self._seed = make_cases(dag, seed, self._effort, self._given), seed
            self.case_seconds = (monotonic() - start) / len(self._cases)
            if not (has_variants or len(samples) > 1):
                if fault := self._disagreement(dag, self._cases):
                    raise CheckError(
                        f"{self._title} does not compute what its reference function does: "
                        f"{fault}{_never_read(dag, ';')}"
                    )
                self._keep(self._own, dag, self._cases)
        if warns:
            _warn_of_weakness(self._title, self.power)
        end = min(monotonic() + _COMPARISON_SECONDS, self.deadline)
        for sample in samples[1:] if not self._definition.reference else ():
            if sample is samples[1] or monotonic() < end:
                self._add(sample.variant)

    def trial_setup(self, candidate: Candidate) -> TrialSetup:
        """Raises a TrialFailure if the candidate's definition is at fault."""
        variant, start = candidate.variant or self._own, monotonic()
        arithmetic = arithmetic_of(candidate.steps)
        try:
            if variant.digest not in self._setups and variant.digest not in self._faults:
                self._add(variant)
            if fault := self._faults.get(variant.digest):
                raise TrialFailure(fault[0], Phase.DEFINITION, fault[1], spent=monotonic() - start)
            setups = self._setups.pop(variant.digest)
            self._setups[variant.digest] = setups  # Now the last to go.
            if arithmetic not in setups:
                setups[arithmetic] = self._wider_setup(variant, arithmetic)
        except TimeoutError:
            raise OutOfTime from None
        return setups[arithmetic]

    def fresh_setup(self, dag: Dag, seed: int, candidate: Candidate) -> TrialSetup:
        """For one more check of a winner, on data and at sizes that the search never saw."""
        arithmetic = arithmetic_of(candidate.steps)
        with self._stopwatch.phase("reference"):
            cases = [make_case(dag, seed, self._effort, self._given, arithmetic)]
            if dag.origin:
                cases += self._at_other_sizes(dag, around_tiles(dag, candidate), arithmetic)
        return self._device.trial_setup(dag_to_json(dag), cases, self._searching)

    def _at_other_sizes(
        self, dag: Dag, values: Sequence[int], arithmetic: Arithmetic
    ) -> list[Case]:
        """Float inputs of constant shape keep their data, which saves drawing weights again."""
        effort, cases = replace(self._effort, seconds=_OTHER_SIZE_SECONDS), []
        constant = zip(dag.general.inputs, self._cases[0].inputs)
        given = {t.name: data for t, data in constant if t.dtype.is_float and not t.varies}
        for other in awkward_graphs(dag, values):
            cases.append(make_case(other, self._seed, effort, given, arithmetic))
        return cases

    def _wider_setup(self, variant: Variant, arithmetic: Arithmetic) -> TrialSetup:
        dag, effort, seed = variant.dag(), self._effort, self._seed
        with self._stopwatch.phase("reference"):
            start = monotonic()
            cases = [Case.on(dag, self._cases[0].inputs, effort, seed, arithmetic=arithmetic)]
            self.case_seconds = max(self.case_seconds, monotonic() - start)
            cases += exact_cases(dag, seed, effort, self._given, arithmetic)
            cases += self._at_other_sizes(dag, self._other_sizes, arithmetic)
        self._powers[variant.digest, arithmetic] = cases[0].power
        return self._device.trial_setup(dag_to_json(dag), cases, self._searching)

    def _add(self, variant: Variant) -> None:
        """Checks a variant's definition, and stores either its setup or its fault."""
        template, setting = self._definition.template, self._setting(variant)
        try:
            dag = variant.dag()
            if _signature(dag) != _signature(self._definition.dag):
                raise VariantError(
                    f"with {setting} the kernel would take or give other shapes or types"
                )
        except VariantError as error:
            self._faults[variant.digest] = ErrorKind.INSTANTIATION, str(error)
            return
        require_memory(dag, self._title, self._effort.seconds)
        with self._stopwatch.phase("reference"):
            cases = self._cases
            if variant.digest != self._own.digest:
                cases = [Case.on(dag, case.inputs, self._effort, self._seed) for case in cases]
            wrong = self._disagreement(dag, cases)
        if wrong:
            fault = f"with {setting} the definition is wrong{_never_read(dag, ':')}; {wrong}"
            self._faults[variant.digest] = ErrorKind.WRONG_ANSWER, fault
            return
        if template and not self._definition.reference and (how := _conflict(self._cases, cases)):
            raise CheckError(
                f"{self._title} gives different results with "
                f"{self._setting(template.samples[0].variant)} and with {setting}: {how}. "
                "Say which is right with --reference FILE.py:FUNCTION"
            )
        self._keep(variant, dag, cases)

    def _disagreement(self, dag: Dag, cases: Sequence[Case]) -> str | None:
        """With the reference function, if there is one. It may round the 16-bit temporaries that
        kernels keep in float32, provided that the wider tolerance still checks something."""
        reference = self._definition.reference
        # Inputs of +-1 are all ties, which a function with numpy's default sort orders at random.
        cases = cases[:1] if sorts(dag) else cases
        if not reference or not (fault := disagreement(cases, reference, self.reference_calls)):
            return None
        temporaries = (t for op in dag.computes for t in op.outputs if t not in dag.outputs)
        if not any(tensor.dtype.is_half for tensor in temporaries):
            return fault
        effort, seed = self._effort, self._seed
        wider = [Case.on(dag, x.inputs, effort, seed, rounds_temporaries=True) for x in cases]
        if wider[0].power.weakness or disagreement(wider, reference, self.reference_calls):
            return fault
        warn(
            f"{self._title} agrees with its reference function only if that rounds 16-bit "
            f"temporaries, and so only to within {wider[0].power.resolution:.1%}"
        )
        return None

    def _keep(self, variant: Variant, dag: Dag, cases: Sequence[Case]) -> None:
        cases = [*cases, *self._at_other_sizes(dag, self._other_sizes, PLAIN)]
        setup = self._device.trial_setup(dag_to_json(dag), cases, self._searching)
        self._setups[variant.digest] = {PLAIN: setup}
        if len(self._setups) > _KEPT_VARIANTS:
            del self._setups[next(iter(self._setups))]

    def _setting(self, variant: Variant) -> str:
        """The knobs that change the definition, in words, or else all of them."""
        template = self._definition.template
        defining = template.defining_knobs if template else None
        return variant.setting(defining) or variant.setting() or "no knobs"

    def _check_deadline(self) -> None:
        if monotonic() > self.deadline:
            raise TimeoutError


def require_memory(dag: Dag, title: str, seconds: float) -> None:
    """Raises if checking would not fit. The reference's `seconds` decide how much it samples."""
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


def _never_read(dag: Dag, separator: str) -> str:
    parts = unread_parts(dag)
    return f"{separator} it never reads {'; '.join(parts)}" if parts else ""


def _conflict(first: Sequence[Case], second: Sequence[Case]) -> str | None:
    pairs = (pair for a, b in zip(first, second) for pair in zip(a.expected, b.expected))
    return next(filter(None, (a.conflict(b) for a, b in pairs)), None)
