"""What a tuning run reports, as it goes and at its end."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from tunecli.api.device import Device
from tunecli.frontend.workload import Definition
from tunecli.measure.local import Untuned
from tunecli.records.record import Record, Task
from tunecli.reference.compare import Accuracy
from tunecli.search.tuner import Stop


@dataclass
class TaskReport:
    """`trials`, `errors` and `failures` count this run alone. `best` may be an earlier run's."""

    task: Task
    definition: Definition
    device: Device
    resumed: int = 0
    trials: int = 0
    dropped: int = 0  # For spilling registers, where nothing is timed.
    errors: Counter[str] = field(default_factory=Counter)
    failures: Counter[tuple[str, str]] = field(default_factory=Counter)
    best: Record | None = None
    stop: Stop | None = None
    untuned: Untuned | None = None
    accuracy: Accuracy | None = None

    @property
    def packing(self) -> str:
        return self.device.packing(self.definition.dag, self.best.candidate) if self.best else ""

    def count(self, record: Record) -> None:
        self.trials += 1
        if error := record.result.error:
            self.errors[error.label] += 1
            self.failures[error.label, record.result.message] += 1


@dataclass(frozen=True)
class RunReport:
    tasks: list[TaskReport]
    seconds: float
    phases: dict[str, float]
    interrupted: bool


class Observer:
    """Hears of a run's progress. It is never called while a kernel is being timed."""

    def started(self, report: TaskReport, deadline: float, trials: int | None) -> None:
        """`deadline` is on the clock of `time.monotonic`."""

    def measured(self, report: TaskReport, record: Record) -> None: ...
