"""What a tuning run reports, as it goes and at its end."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING

from tunecli.backends.device import Device
from tunecli.dag.graph import Dag
from tunecli.frontend.workload import Definition
from tunecli.measure.local import Untuned
from tunecli.records.history import without_figures
from tunecli.records.record import ErrorKind, InputLayout, Noise, Phase, Record, Task
from tunecli.reference.compare import Accuracy
from tunecli.reference.power import Power

if TYPE_CHECKING:  # Loading a model imports this module, and needs no search.
    from tunecli.search.task_scheduler import Budget
    from tunecli.search.tuner import Stop

# Times that differ by less than this factor are within the noise of a short comparison.
_TIE = 1.05


class Standing(StrEnum):
    """Of a kernel beside its reference."""

    FASTER = "faster"
    TIE = "tie"
    SLOWER = "slower"


@dataclass(frozen=True)
class ReferenceTime:
    """The least seconds of a call of the user's reference, and of the best kernel. Unless they were
    timed `in_turns`, the kernel's are its record's. `caveats` say how their work differed. They
    are not `steady` if other work held the cores, which can slow threads many times over."""

    seconds: float
    kernel_seconds: float
    in_turns: bool
    caveats: list[str]
    steady: bool = True

    @property
    def speed_up(self) -> float:
        return self.seconds / self.kernel_seconds

    @property
    def standing(self) -> Standing:
        if self.speed_up > _TIE:
            return Standing.FASTER
        return Standing.SLOWER if self.speed_up < 1 / _TIE else Standing.TIE


@dataclass
class TaskReport:
    """`trials`, `errors` and `failures` count this run alone. `best` may be an earlier run's.

    `failures` has, for each cause, the first such record and their number.
    """

    definition: Definition
    device: Device
    resumed: int = 0
    trials: int = 0
    dropped: int = 0  # Candidates left off a shortlist because they spill registers.
    errors: Counter[str] = field(default_factory=Counter)
    failures: dict[tuple[str, str], tuple[Record, int]] = field(default_factory=dict)
    best: Record | None = None
    stop: Stop | None = None
    untuned: Untuned | None = None
    accuracy: Accuracy | None = None
    noise: Noise = field(default_factory=Noise)
    power: Power | None = None  # Of the check that the best trial passed.
    reference: ReferenceTime | None = None
    why_reference_not_timed: str = ""

    @cached_property
    def task(self) -> Task:
        return self.definition.task(str(self.device.target), self.device.machine)

    @property
    def dag(self) -> Dag:
        """What the best kernel computes."""
        variant = self.best and self.best.candidate.variant
        return variant.dag() if variant else self.definition.dag

    @property
    def seconds(self) -> float | None:
        """The best kernel's time, measured or estimated."""
        return (self.best.seconds or self.best.result.estimate) if self.best else None

    @property
    def packing(self) -> dict[str, InputLayout]:
        return self.device.packing(self.dag, self.best.candidate) if self.best else {}

    def count(self, record: Record) -> None:
        self.trials += 1
        if error := record.result.error:
            self.errors[error.label] += 1
            cause = error.label, without_figures(record.result.message)
            first, count = self.failures.get(cause, (record, 0))
            self.failures[cause] = first, count + 1

    def why_no_kernel(self) -> str:
        title = self.task.title
        if not self.failures:
            from tunecli.search.tuner import Stop

            remedy = "--trials" if self.stop is Stop.TRIALS else "--time"
            return f"the budget ended before a kernel of {title} was checked; raise {remedy}"
        first, count = max(self.failures.values(), key=lambda failure: failure[1])
        result = first.result
        return (
            f"no valid kernel was found for {title}: {count} of {self.trials} trials failed as "
            f"{result.error.label}: {result.message}. {_remedy(first)}"
        )


def _remedy(record: Record) -> str:
    result = record.result
    if result.phase == Phase.DEFINITION:
        if result.error is ErrorKind.WRONG_ANSWER:
            return "Correct the template, or the --reference function"
        return "Correct the template"
    if result.error in (ErrorKind.RUN_TIMEOUT, ErrorKind.BUILD_TIMEOUT):
        return f"Raise --{result.error.label.replace('_', '-')}"
    if "memory" in result.message and result.error is not ErrorKind.INSTANTIATION:
        return "Free some memory, or tune a smaller size with --args"
    if result.error is ErrorKind.INSTANTIATION:
        return "Change the schedule, or choose another --target"
    return f"`tunecli inspect --record {record.number}` has the details for a report"


@dataclass(frozen=True)
class RunReport:
    tasks: list[TaskReport]
    seconds: float
    phases: dict[str, float]
    interrupted: bool
    host: str


class Observer:
    """Is told of a run's progress. It is never called while a kernel is being timed."""

    def began(self, budget: Budget, host: str) -> None:
        """`host` is a sentence that names the host target and says why it was chosen."""

    def started(self, report: TaskReport) -> None: ...

    def entered(self, phase: str) -> None:
        """`phase` is a key of `RunReport.phases`."""

    def measured(self, report: TaskReport, record: Record) -> None: ...
