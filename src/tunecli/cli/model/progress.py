"""The progress of tuning a model: its time as a whole, and in a terminal its slowest layers."""

from functools import cached_property

from rich.console import RenderableType
from rich.text import Text

from tunecli.cli.formatting import counted, duration, one_line, tally
from tunecli.cli.model.layers import LayerTable, roofline_of
from tunecli.cli.model.summary import describe_layers
from tunecli.cli.progress import Progress
from tunecli.records.record import Record
from tunecli.tuning.model.headroom import Roofline
from tunecli.tuning.model.report import ModelObserver, ModelReport
from tunecli.tuning.reports import TaskReport

_MOST_ROWS, _OTHER_LINES = 8, 7


class ModelProgress(Progress, ModelObserver):
    _table: LayerTable | None = None

    def planned(self, report: ModelReport) -> None:
        self._model, plan = report, report.plan
        resumed = sum(each.resumed for own in report.tasks.values() for each in own)
        self._announce(f"{one_line(plan.name)} ({describe_layers(plan)})", report.device, resumed)

    def measured(self, report: TaskReport, record: Record) -> None:
        super().measured(report, record)
        if not self._model.after or not self._model.after[0].measured:
            self._refresh(at_once=False)  # Otherwise a new time of the model follows.

    def entered(self, phase: str) -> None:
        self._enter(phase, self._model.device)

    def profiled(self, report: ModelReport) -> None:
        is_first = self._table is None
        if report.after:
            roofline = self._roofline if self._live else None
            self._table = LayerTable.of(report.plan, report.after[-1], report.schedules, roofline)
        self._refresh(at_once=is_first)

    @cached_property
    def _roofline(self) -> Roofline | None:
        return roofline_of(self._model.plan, self._model.device)

    def _seconds_allowed(self) -> float:
        return self._budget.deadline - self._start

    def _status(self) -> str:
        report = self._model
        parts = [counted(self._trials, "trial")]
        if report.after:
            about = "" if report.after[0].measured else "about "
            times = " and ".join(duration(profile.seconds) for profile in report.after)
            parts.append(f"the model takes {about}{times}")
        failed = [each.errors for own in report.tasks.values() for each in own if each.errors]
        if failed:
            parts.append(f"failed: {tally(sum(failed[1:], failed[0]))}")
        return ", ".join(parts)

    def _details(self) -> list[RenderableType]:
        console = self._terminal.console
        rows = min(_MOST_ROWS, console.height - _OTHER_LINES)
        return [Text(), self._table.drawn(console.width, rows)] if self._table and rows > 0 else []
