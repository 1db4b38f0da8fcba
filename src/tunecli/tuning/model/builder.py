"""What a worker does for a model: it finds first choices, and builds and checks kernels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import inf
from time import thread_time
from typing import TYPE_CHECKING, Any

from tunecli.backends.device import Device
from tunecli.choices import Chooser
from tunecli.codegen.compiled import Compiled
from tunecli.codegen.model.program import LayerKernel
from tunecli.dag.serial import dag_to_json, digest
from tunecli.errors import CheckError
from tunecli.frontend.workload import Definition
from tunecli.measure.failure import TrialFailure
from tunecli.measure.messages import Request
from tunecli.measure.pool import build_failure
from tunecli.measure.trial_setup import Factory
from tunecli.measure.worker import WorkerError, WorkerTimeout
from tunecli.records.record import Candidate, ErrorKind, Phase
from tunecli.reference.compare import Accuracy
from tunecli.stopwatch import Stopwatch
from tunecli.validation.checker import Checker

if TYPE_CHECKING:
    from tunecli.search.space import Space

# One evaluation of a layer's reference takes about these seconds, and samples the outputs to fit.
_REFERENCE_SECONDS = 0.03
# The test cases of layers that a worker keeps take no more memory than this.
KEPT_BYTES = 600 << 20


@dataclass(frozen=True)
class Estimated:
    candidate: Candidate
    seconds: float


def estimated(space: Space, chooser: Chooser) -> Estimated:
    schedule = space.derive(chooser)
    return Estimated(schedule.candidate(chooser.made), space.describe(schedule).seconds)


@dataclass(frozen=True)
class Checked:
    """`accuracy` is None for a kernel that was only built. `seconds` is how long it all took."""

    kernel: LayerKernel
    accuracy: Accuracy | None
    seconds: float


@dataclass
class _LayerChecks:
    """The checker of one task, and the builders and runners that were made for it. Analyses are
    cached by a graph's identity, so all builds use this `definition` and not a request's copy."""

    definition: Definition
    checker: Checker
    made: dict[Factory, Any] = field(default_factory=dict)

    def of(self, factory: Factory) -> Any:
        if factory not in self.made:
            self.made[factory] = factory.make()
        return self.made[factory]


class LayerBuilder:
    def __init__(self, device: Device, seed: int, rewrites: bool) -> None:
        self._device, self._seed, self._rewrites = device, seed, rewrites
        self._checks: dict[str, _LayerChecks] = {}  # From the least recently used.

    def first_choices(self, definition: Definition, effort: float) -> list[Estimated]:
        """The best by the estimate comes first."""
        from tunecli.search.rollout import Rollout  # A start from the cache needs no search.

        space = self._device.space(definition.dag, self._rewrites)
        if self._device.target.device == "gpu":  # A GPU's own is only a start for a search.
            found = Rollout(space, inf, effort).schedules()
        else:
            found = space.first_choices(inf, effort)
        return [estimated(space, Chooser(each)) for each in found]

    def checked(self, definition: Definition, candidate: Candidate) -> Checked:
        checks = self._checks_of(definition)
        setup, start = checks.checker.trial_setup(candidate), thread_time()
        kernel = self.built(checks.definition, candidate).kernel
        if self._device.machine and self._device.target.device == "cpu":
            binary = _with_packers(kernel)
        else:  # The emulator, and a stand-in for another CPU, need a form of their own.
            binary = checks.of(setup.builder).build(candidate)
        accuracy, *_ = (checks.of(x).check(binary) for x in (setup.runner, *setup.extra_runners))
        return Checked(kernel, accuracy, thread_time() - start)

    def built(self, definition: Definition, candidate: Candidate) -> Checked:
        """The kernel is then in the cache, where linking the model finds it."""
        start, kernel = thread_time(), self._device.layer_builder(definition.dag, candidate)
        return Checked(kernel, None, thread_time() - start)

    def _checks_of(self, definition: Definition) -> _LayerChecks:
        name = digest(dag_to_json(definition.dag))
        checks = self._checks.pop(name, None)
        while sum(x.bytes for each in self._checks.values() for x in each.made) > KEPT_BYTES:
            del self._checks[next(iter(self._checks))]
        if checks is None:
            checker = Checker(definition, self._device, Stopwatch(), {}, True, _REFERENCE_SECONDS)
            checker.prepare(self._seed, warns=False)
            checks = _LayerChecks(definition, checker)
        self._checks[name] = checks
        return checks


def trial_failure(error: WorkerError) -> TrialFailure:
    """Of a `BuildChecked`."""
    if isinstance(error, WorkerTimeout):
        message = "it took longer than --build-timeout and --run-timeout together"
        return TrialFailure(ErrorKind.BUILD_TIMEOUT, Phase.BUILD, message)
    failure = build_failure(error)
    return replace(failure, phase=Phase.CHECK) if isinstance(error.cause, CheckError) else failure


def _with_packers(kernel: LayerKernel) -> Compiled:
    files = {packer.symbol: packer.code for packer in kernel.packers.values()}
    symbols = {n: packer.symbol for n, packer in kernel.packers.items()}
    return replace(kernel.compiled, code=(*kernel.compiled.code, *files.values()), packers=symbols)


@dataclass(frozen=True)
class FindFirstChoices(Request[LayerBuilder, Sequence[Estimated]]):
    definition: Definition
    effort: float

    def answer(self, builder: LayerBuilder) -> Sequence[Estimated]:
        return builder.first_choices(self.definition, self.effort)


@dataclass(frozen=True)
class Build(Request[LayerBuilder, Checked]):
    definition: Definition
    candidate: Candidate

    def answer(self, builder: LayerBuilder) -> Checked:
        return builder.built(self.definition, self.candidate)


@dataclass(frozen=True)
class BuildChecked(Request[LayerBuilder, Checked]):
    definition: Definition
    candidate: Candidate

    def answer(self, builder: LayerBuilder) -> Checked:
        return builder.checked(self.definition, self.candidate)
