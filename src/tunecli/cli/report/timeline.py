"""The charts of a task's search: the best time so far, and every trial."""

from math import inf
from typing import NamedTuple

from tunecli.cli.formatting import duration
from tunecli.cli.report.chart import BLUE, ORANGE, RED, Chart, Dot, Line, PlotAxis, Point
from tunecli.records.record import Record

_MOST_POINTS = 3000
# A longer gap between trials is taken to be one between runs.
_LONGEST_PAUSE = 120


class _TrialPoint(NamedTuple):
    position: int
    record: int
    seconds: float | None
    error: str


class Timeline:
    """Keeps every new best time, and of a long search only every n-th trial."""

    def __init__(self) -> None:
        self._trials: list[_TrialPoint] = []
        self._improvements: list[Point] = []
        self._count, self._stride, self._clock, self._last = 0, 1, 0.0, -inf

    @property
    def is_timed(self) -> bool:
        return bool(self._improvements)

    def add(self, record: Record) -> None:
        result, seconds = record.result, record.result.seconds
        gap = result.timestamp - self._last
        self._clock += gap if 0 <= gap < _LONGEST_PAUSE else max(result.elapsed, 0)
        self._count, self._last = self._count + 1, result.timestamp
        if seconds and (not self._improvements or seconds < self._improvements[-1][1]):
            self._improvements.append((self._clock, seconds))
        if self._count % self._stride == 0:
            error = result.error.label if result.error else ""
            self._trials.append(_TrialPoint(self._count, record.number, seconds, error))
        if len(self._trials) > _MOST_POINTS:
            self._trials, self._stride = self._trials[1::2], 2 * self._stride

    def best_so_far(self) -> Chart:
        end, (starts, times) = max(self._clock, 1e-3), zip(*self._improvements)
        steps = zip(starts, (*starts[1:], end), times)
        line = Line([(at, seconds) for start, stop, seconds in steps for at in (start, stop)], BLUE)
        x = PlotAxis("seconds since the first trial began", 0, end)
        y = PlotAxis.around("time a run", times, duration)
        return Chart("Best so far", x, y, "By each trial's first timing.", [line])

    def scatter(self, best: Record | None, has_failures: bool) -> Chart:
        times = [trial.seconds for trial in self._trials if trial.seconds]
        x = PlotAxis("trial", 0, self._count + 1)
        y = PlotAxis.around("time a run", [*times, self._improvements[-1][1]], duration)
        dots, winner = [], []
        for position, record, seconds, error in self._trials:
            if error:
                dots.append(Dot((position, y.high), RED, f"record {record}: {error}"))
            elif seconds:
                dots.append(Dot((position, seconds), BLUE, f"record {record}: {duration(seconds)}"))
                if best and record == best.number:
                    winner = [Dot((position, seconds), ORANGE, f"record {record}, the best", 6)]
        shown = "Every trial" if self._stride == 1 else f"One trial in {self._stride}"
        failures = ", and failures are red, at the top" if has_failures else ""
        caption = f"{shown}; the winner is orange{failures}."
        return Chart("Trials", x, y, caption, dots=dots + winner)
