"""The progress of a tuning run, on standard error: live in a terminal, else as plain lines."""

import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from time import monotonic
from typing import TypeVar

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tunecli.backends.device import Device
from tunecli.cli.formatting import counted, duration, gigaflops, printable, tally
from tunecli.cli.terminal import Terminal
from tunecli.dag.analysis import operation_count
from tunecli.errors import warn
from tunecli.records.record import Record, Task
from tunecli.search.task_scheduler import Budget
from tunecli.tuning.reports import Observer, TaskReport

_FAILURES_BEFORE_DETAIL = 4
# What each phase of the stopwatch is called, and where that differs for a GPU or with no timing.
_PHASES = {
    "reference": "computing the reference",
    "first choices": "finding first choices",
    "search": "searching",
    "build": "compiling",
    "check": "checking",
    "check and time": "measuring",
    "finals": "measuring the best again",
}
_GPU_PHASES = {"build": "compiling and assembling"}
_UNTIMED_PHASES = {"search": "estimating"}
_EMULATED_PHASES = {"check": "emulating"}


class Progress(Observer, ABC):
    """What is common to workloads and models. Without a `live` display it prints lines."""

    def __init__(self, terminal: Terminal, live: Live | None, verbose: bool) -> None:
        self._terminal, self._live, self._verbose = terminal, live, verbose
        self._interval = 0.1 if live else 2.0
        self._failing = Counter[Task]()  # For each task that has started: failures in a row.
        self._trials, self._phase = 0, ""

    @abstractmethod
    def _status(self) -> str: ...

    @abstractmethod
    def _seconds_allowed(self) -> float: ...

    def _details(self) -> list[RenderableType]:
        """What a live display has below the status."""
        return []

    def began(self, budget: Budget, host: str) -> None:
        self._start = self._shown = monotonic()
        self._budget = budget
        if self._verbose:
            self._terminal.line(host)

    def measured(self, report: TaskReport, record: Record) -> None:
        result, self._trials = record.result, self._trials + 1
        failing = self._failing[report.task] = self._failing[report.task] + 1 if result.error else 0
        outcome = f"{result.error.label}: {result.message}"
        if failing == _FAILURES_BEFORE_DETAIL:
            warn(
                f"{failing} trials in a row failed; the last, record {record.number}, "
                f"in the {result.phase} phase as {outcome}"
            )
        if self._verbose:
            outcome = outcome if result.error else duration(record.seconds or result.estimate)
            self._terminal.line(f"  record {record.number}: {outcome}")

    def _announce(self, title: str, device: Device, resumed: int) -> None:
        after = f", resuming after {counted(resumed, 'record')}" if resumed else ""
        self._terminal.line(f"tuning {title} for {device.description}{after}")
        if device.machine is None:
            self._terminal.line(f"  {device.why_not_timed}")
            self._terminal.line(
                "  nothing is measured: candidates are ranked by an estimate, and the best are "
                f"checked {device.where_checked}"
            )

    def _enter(self, phase: str, device: Device) -> None:
        """Where nothing is timed, trials are few and phases long, so plain lines name them too."""
        if (name := _phase_name(phase, device)) == self._phase:
            return
        self._phase = name
        self._draw()
        if not self._live and device.machine is None:
            self._terminal.line(f"  {monotonic() - self._start:5.1f} s  {name}")

    def _refresh(self, at_once: bool) -> None:
        if at_once or monotonic() - self._shown >= self._interval:
            self._shown = monotonic()
            self._draw()
            if not self._live:
                self._terminal.line(f"  {self._shown - self._start:5.1f} s  {self._status()}")

    def _draw(self) -> None:
        if not self._live:
            return
        spent, seconds = monotonic() - self._start, self._seconds_allowed()
        done = min(max(spent / max(seconds, 1e-9), self._trials / (self._budget.trials or inf)), 1)
        left = spent / done - spent if done else inf
        bar = Table.grid(padding=(0, 2))
        remaining = f"{max(left, 0):.0f} s left" if left < inf else ""
        bar.add_row(ProgressBar(1, done, width=40), remaining, self._phase)
        status = Text(printable(self._status()))
        self._live.update(Group(bar, status, *self._details()), refresh=True)


class TaskProgress(Progress):
    """It shows the task whose turn it is."""

    _report: TaskReport

    def started(self, report: TaskReport) -> None:
        self._failing[report.task], self._report = 0, report
        self._announce(report.task.title, report.device, report.resumed)
        self._draw()

    def entered(self, phase: str) -> None:
        if self._failing:
            self._enter(phase, self._report.device)

    def measured(self, report: TaskReport, record: Record) -> None:
        super().measured(report, record)
        self._report = report
        self._refresh(at_once=self._trials == 1)

    def _seconds_allowed(self) -> float:
        budget = self._budget
        return min(budget.deadline - self._start, budget.seconds_each * len(self._failing))

    def _status(self) -> str:
        report = self._report
        parts = [report.task.title] if len(self._failing) > 1 else []
        parts.append(counted(report.trials, "trial"))
        if report.best and (seconds := report.best.seconds):
            parts.append(f"best {duration(seconds)}")
            if speed := gigaflops(operation_count(report.definition.dag), seconds):
                parts.append(f"{speed} GFLOP/s")
        elif report.best:
            parts.append(f"best estimated at {duration(report.seconds)}")
        if report.errors:
            parts.append(f"failed: {tally(report.errors)}")
        return ", ".join(parts)


Shown = TypeVar("Shown", bound=Progress)


@contextmanager
def progress(kind: type[Shown], verbose: bool) -> Iterator[Shown]:
    terminal = Terminal(sys.stderr)
    if not terminal.console.is_terminal or terminal.console.is_dumb_terminal:
        yield kind(terminal, None, verbose)
        return
    # It is drawn between trials only: a refreshing thread would disturb the timing.
    with Live(console=terminal.console, auto_refresh=False, transient=True) as live:
        yield kind(terminal, live, verbose)


def _phase_name(phase: str, device: Device) -> str:
    is_gpu, is_timed = device.target.device == "gpu", device.machine is not None
    names = _PHASES | (_GPU_PHASES if is_gpu else {})
    if not is_timed:
        names |= _UNTIMED_PHASES | (_EMULATED_PHASES if is_gpu else {})
    return names.get(phase, phase)
