"""The progress of a tuning run, on standard error: live in a terminal, else as plain lines."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from time import monotonic

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tunecli.api.reports import Observer, TaskReport
from tunecli.cli.terminal import Terminal
from tunecli.cli.words import counted, duration, gigaflops, printable, tally
from tunecli.dag.analysis import operation_count
from tunecli.errors import warn
from tunecli.records.record import Record

_FAILURES_BEFORE_DETAIL = 4
_NO_DEVICE = (
    "  nothing is measured: candidates are ranked by an estimate, and the best are checked "
    "in the emulator"
)


@contextmanager
def progress() -> Iterator[Observer]:
    terminal = Terminal(sys.stderr)
    if not terminal.console.is_terminal or terminal.console.is_dumb_terminal:
        yield _Progress(terminal, None)
        return
    # It is drawn between trials only: a refreshing thread would disturb the timing.
    with Live(console=terminal.console, auto_refresh=False, transient=True) as live:
        yield _Progress(terminal, live)


class _Progress(Observer):
    def __init__(self, terminal: Terminal, live: Live | None) -> None:
        self._terminal, self._live = terminal, live
        self._interval = 0.1 if live else 2.0

    def started(self, report: TaskReport, deadline: float, trials: int | None) -> None:
        self._start = self._shown = monotonic()
        self._deadline, self._trials, self._failing = deadline, trials, 0
        self._operations = operation_count(report.definition.dag)
        resumed = f", resuming after {counted(report.resumed, 'record')}" * bool(report.resumed)
        self._terminal.line(f"tuning {report.task.title} for {report.device.description}{resumed}")
        if report.device.machine is None:
            self._terminal.line(_NO_DEVICE)
        self._draw(report)

    def measured(self, report: TaskReport, record: Record) -> None:
        self._failing = self._failing + 1 if record.result.error else 0
        if self._failing == _FAILURES_BEFORE_DETAIL:
            warn(
                f"{self._failing} trials in a row failed; the last, record {record.number}, "
                f"as {record.result.error.label}: {record.result.message}"
            )
        if monotonic() - self._shown >= self._interval or report.trials == 1:
            self._shown = monotonic()
            self._draw(report)
            if not self._live:
                self._terminal.line(f"  {self._shown - self._start:5.1f} s  {self._status(report)}")

    def _status(self, report: TaskReport) -> str:
        parts = [counted(report.trials, "trial")]
        if report.best and (seconds := report.best.seconds):
            parts.append(f"best {duration(seconds)}")
            parts += [f"{gigaflops(self._operations, seconds)} GFLOP/s"] * bool(self._operations)
        elif report.best:
            parts.append(f"best estimated at {duration(report.best.result.estimate)}")
        parts += [f"failed: {tally(report.errors)}"] * bool(report.errors)
        return ", ".join(parts)

    def _draw(self, report: TaskReport) -> None:
        if not self._live:
            return
        spent = monotonic() - self._start
        by_time = spent / max(self._deadline - self._start, 1e-9)
        done = min(max(by_time, report.trials / (self._trials or inf)), 1)
        left = spent / done - spent if done else self._deadline - monotonic()
        bar = Table.grid(padding=(0, 2))
        remaining = f"{max(left, 0):.0f} s left" if left < inf else ""
        bar.add_row(ProgressBar(1, done, width=40), remaining)
        self._live.update(Group(bar, Text(printable(self._status(report)))), refresh=True)
