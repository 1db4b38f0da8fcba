"""The charts of a task's search: the best time so far, and every trial."""

from __future__ import annotations

from math import inf
from typing import NamedTuple

from tunecli.cli.report.chart import BLUE, ORANGE, RED, Axis, Chart, Point
from tunecli.cli.words import duration
from tunecli.records.record import Record

_MOST_POINTS = 3000
# A longer gap between trials is taken to be one between runs.
_LONGEST_PAUSE = 120


class _Trial(NamedTuple):
    place: int
    record: int
    seconds: float | None
    error: str


class Course:
    """Of a long search it keeps every gain, and an even selection of the trials."""

    def __init__(self) -> None:
        self._trials: list[_Trial] = []
        self._gains: list[Point] = []
        self._count, self._stride, self._clock, self._last = 0, 1, 0.0, -inf

    @property
    def is_timed(self) -> bool:
        return bool(self._gains)

    @property
    def selection(self) -> str:
        return "Every trial" if self._stride == 1 else f"One trial in {self._stride}"

    def add(self, record: Record) -> None:
        result, seconds = record.result, record.result.seconds
        gap = result.timestamp - self._last
        self._clock += gap if 0 <= gap < _LONGEST_PAUSE else max(result.elapsed, 0)
        self._count, self._last = self._count + 1, result.timestamp
        if seconds and (not self._gains or seconds < self._gains[-1][1]):
            self._gains.append((self._clock, seconds))
        if self._count % self._stride == 0:
            error = result.error.label * bool(result.error)
            self._trials.append(_Trial(self._count, record.number, seconds, error))
        if len(self._trials) > _MOST_POINTS:
            self._trials, self._stride = self._trials[1::2], 2 * self._stride

    def best_so_far(self) -> str:
        end, times = max(self._clock, 1e-3), [seconds for _, seconds in self._gains]
        x = Axis("seconds since the first trial began", 0, end)
        chart = Chart("Best so far", x, Axis.around("time a run", times, duration))
        changes = [at for at, _ in self._gains[1:]] + [end]
        steps = zip(self._gains, changes)
        chart.line([point for gain, until in steps for point in (gain, (until, gain[1]))], BLUE)
        return chart.svg()

    def scatter(self, best: Record | None) -> str:
        times = [trial.seconds for trial in self._trials if trial.seconds] + [self._gains[-1][1]]
        y = Axis.around("time a run", times, duration)
        chart = Chart("Trials", Axis("trial", 0, self._count + 1, words="{:,g}".format), y)
        for place, record, seconds, error in self._trials:
            if seconds or error:
                tip = f"record {record}: {error or duration(seconds)}"
                chart.dot((place, seconds or y.high), RED if error else BLUE, tip)
        for place, record, seconds, _ in self._trials:
            if best and record == best.number and seconds:
                chart.dot((place, seconds), ORANGE, f"record {record}, the best", 6)
        return chart.svg()
