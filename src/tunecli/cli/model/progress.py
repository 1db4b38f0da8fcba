"""The progress of tuning a model: its time as a whole, and in a terminal its slowest layers."""

from collections.abc import Sequence
from itertools import starmap, zip_longest

from rich.console import RenderableType
from rich.text import Text

from tunecli.cli.formatting import counted, duration, one_line, tally
from tunecli.cli.model.layers import LayerTable, roofline_of
from tunecli.cli.model.summary import describe_layers
from tunecli.cli.progress import Progress
from tunecli.tuning.model.report import ModelObserver, ModelProfile, ModelReport

_MOST_ROWS, _OTHER_LINES = 8, 7


class ModelProgress(Progress, ModelObserver):
    _table: LayerTable | None = None
    _profiles: Sequence[ModelProfile] = ()

    def planned(self, report: ModelReport) -> None:
        self._model, plan = report, report.plan
        self._entered: set[str] = set()
        resumed = sum(each.resumed for own in report.tasks.values() for each in own)
        self._announce(f"{one_line(plan.name)} ({describe_layers(plan)})", report.device, resumed)

    def entered(self, phase: str) -> None:
        """Layers repeat the same phases, so plain lines name each only once."""
        if self._live or phase not in self._entered:
            self._entered.add(phase)
            self._enter(phase, self._model.device)

    def profiled(self, report: ModelReport) -> None:
        is_first = self._table is None
        self._profiles = list(starmap(_best, zip_longest(self._profiles, report.after)))
        if self._profiles:
            roofline = roofline_of(report.plan, report.device) if self._live else None
            self._table = LayerTable.of(report.plan, self._profiles[-1], report.schedules, roofline)
        self._refresh(at_once=is_first)

    def _seconds_allowed(self) -> float:
        return self._budget.deadline - self._start

    def _status(self) -> str:
        report = self._model
        parts = [counted(self._trials, "trial")]
        if self._profiles:
            about = "" if self._profiles[0].measured else "about "
            times = " and ".join(duration(profile.seconds) for profile in self._profiles)
            parts.append(f"the model takes {about}{times}")
        failed = [each.errors for own in report.tasks.values() for each in own if each.errors]
        if failed:
            parts.append(f"failed: {tally(sum(failed[1:], failed[0]))}")
        return ", ".join(parts)

    def _details(self) -> list[RenderableType]:
        console = self._terminal.console
        rows = min(_MOST_ROWS, console.height - _OTHER_LINES)
        return [Text(), self._table.drawn(console.width, rows)] if self._table and rows > 0 else []


def _best(earlier: ModelProfile | None, latest: ModelProfile) -> ModelProfile:
    """A search only ever takes faster kernels, so a slower timing shows the machine's noise."""
    if earlier and earlier.measured and latest.measured and earlier.seconds < latest.seconds:
        return earlier
    return latest
