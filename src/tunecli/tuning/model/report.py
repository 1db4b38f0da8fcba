"""What the tuning of a model reports, as it goes and at its end."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod

from tunecli.backends.device import Device
from tunecli.models.plan import Layer, Plan, Schedules
from tunecli.runtime.model.model import Model
from tunecli.tuning.model.sizes import Point
from tunecli.tuning.reports import Observer, RunReport, TaskReport
from tunecli.validation.models.check import ModelCheck


@dataclass(frozen=True)
class ModelProfile:
    """The seconds of one inference at `sizes`, and of each of the plan's calls within it. Unless
    `measured`, they are estimates."""

    sizes: Point
    seconds: float
    calls: Sequence[float]
    measured: bool = True

    def by_layer(self, plan: Plan) -> dict[Layer, float]:
        """The time of all the calls of each."""
        totals = dict.fromkeys(plan.layers, 0.0)
        for call, seconds in zip(plan.calls, self.calls):
            totals[call.layer] += seconds
        return totals


def is_faster(profiles: Sequence[ModelProfile], others: Sequence[ModelProfile]) -> bool:
    """All points count alike, though the small ones take less time."""
    return prod(a.seconds / b.seconds for a, b in zip(profiles, others) if b.seconds) < 1


@dataclass
class ModelReport:
    """It is filled in as the run goes on, and an interrupted run may leave the last fields empty.

    `tasks` has a report for each set of a layer's own sizes. `before` and `after` have a profile
    for each of the `points`: with the schedules that the run began with, and with the best so far.
    """

    plan: Plan
    device: Device
    points: list[Point]
    tasks: dict[Layer, list[TaskReport]]
    before: list[ModelProfile] = field(default_factory=list)
    after: list[ModelProfile] = field(default_factory=list)
    schedules: Schedules = field(default_factory=dict)
    model: Model | None = None  # None where this machine cannot run the target.
    check: ModelCheck | None = None
    run: RunReport | None = None

    @property
    def trials(self) -> int:
        return sum(report.trials for reports in self.tasks.values() for report in reports)


class ModelObserver(Observer):
    """The calls come in the order `planned`, `began`, and then any of the others."""

    def planned(self, report: ModelReport) -> None:
        """The layers are known, and have no schedules yet."""

    def profiled(self, report: ModelReport) -> None:
        """`report.after` has changed."""
