"""What a tuning run reports, as it goes and at its end."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from tunecli.api.device import Device
from tunecli.frontend.workload import Definition
from tunecli.lower.storage import packed_input, why_unpacked
from tunecli.measure.local import Untuned
from tunecli.records.record import Layout, Record, Task
from tunecli.reference.compare import Accuracy
from tunecli.schedule.bounds import infer_bounds
from tunecli.schedule.steps import replay
from tunecli.search.tuner import Stop


@dataclass
class TaskReport:
    """`trials`, `errors` and `failures` count this run alone. `best` may be an earlier run's."""

    task: Task
    definition: Definition
    device: Device
    resumed: int = 0
    trials: int = 0
    errors: Counter[str] = field(default_factory=Counter)
    failures: Counter[tuple[str, str]] = field(default_factory=Counter)
    best: Record | None = None
    stop: Stop | None = None
    untuned: Untuned | None = None
    accuracy: Accuracy | None = None

    @property
    def packing(self) -> str:
        """What the best kernel does with layout-free inputs, in words."""
        dag = self.definition.dag
        if not self.best or not dag.layout_free:
            return ""
        candidate = self.best.candidate
        bounds = infer_bounds(replay(dag, candidate.steps))
        notes = []
        for tensor in dag.layout_free:
            if candidate.layout is Layout.PLAIN or not packed_input(tensor, bounds):
                notes.append(f"{tensor.name} is read as it is: {why_unpacked(tensor, bounds)}")
            elif candidate.layout is Layout.PREPACKED:
                bind = f"kernel.bind({tensor.name}=...) packs it once"
                notes.append(f"{tensor.name} is packed outside the time; {bind}")
            else:
                notes.append(f"{tensor.name} is packed in every call, inside the time")
        return "; ".join(notes)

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
