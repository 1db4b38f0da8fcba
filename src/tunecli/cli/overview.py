"""What `inspect` shows of whole logs: a table of tasks, their failures, and their progress."""

from __future__ import annotations

from bisect import bisect_right
from math import log
from typing import Any

from tunecli.cli.terminal import Terminal
from tunecli.cli.words import counted, duration, gigaflops, tally
from tunecli.dag.analysis import operation_count
from tunecli.errors import WorkloadError, warn
from tunecli.frontend.definitions import Definitions
from tunecli.records.history import TaskHistory
from tunecli.records.reader import LogReader
from tunecli.records.record import Task
from tunecli.records.survey import Survey

_PLOT_WIDTH, _PLOT_HEIGHT = 56, 5
_MOST_PLOTS = 3
_MOST_FAILURES = 5
_LONGEST_TITLE = 60


def as_json(found: Survey, reader: LogReader) -> dict[str, Any]:
    tasks = [
        {
            "workload": history.task.key,
            "target": history.task.target,
            "records": history.records,
            "errors": dict(history.errors),
            "best_seconds": (best := history.best) and best.seconds,
            "best_record": best and best.number,
            "median_seconds": history.median_seconds,
            "estimated_seconds": best and best.result.estimate,
            "failures": [vars(failure) for failure in history.failures.values()],
        }
        for history in found.tasks
    ]
    skipped = [{"file": s.file, "line": s.line, "reason": s.reason} for s in reader.skipped]
    return {"records": found.records, "skipped": skipped, "tasks": tasks}


def show(found: Survey, reader: LogReader, definitions: Definitions, terminal: Terminal) -> None:
    tasks = found.tasks
    skipped = f", {counted(reader.skipped_count, 'line')} skipped" * bool(reader.skipped)
    counts = f"{counted(found.records, 'record')}, {counted(len(tasks), 'task')}{skipped}"
    terminal.line(f"{found.name}: {counts}", "bold")
    places = list(dict.fromkeys(place_of(history.task) for history in tasks))
    letters = {place: f"[{n}]" if len(places) > 1 else "" for n, place in enumerate(places, 1)}
    for place, letter in letters.items():
        terminal.line(f"target{f' {letter}' * bool(letter)}: {place}")
    terminal.line()
    rows = [_row(history, letters[place_of(history.task)], definitions) for history in tasks]
    headings = ["workload", "target", "trials", "failed", "best", "median", "GFLOP/s"]
    terminal.table([*headings, "record", "found after"], rows, text=(0, 3))
    _show_failures(tasks, terminal)
    _show_progress([history for history in tasks if len(history.gains) > 1], terminal)


def place_of(task: Task) -> str:
    machine = task.machine
    return task.target + (
        f" on {machine.model}, {counted(machine.threads, 'thread')}" if machine else ""
    )


def _title(task: Task) -> str:
    title = task.title
    return title if len(title) <= _LONGEST_TITLE else title[: _LONGEST_TITLE - 3] + "..."


def _row(history: TaskHistory, letter: str, definitions: Definitions) -> list[str]:
    row = [_title(history.task), letter, f"{history.records:,}", tally(history.errors) or "0"]
    best = history.best
    if best is None:
        return [*row, "-", "-", "", "-", ""]
    try:
        definition = definitions.find(history.task)
    except WorkloadError as error:
        warn(str(error))
        definition = None
    after = best.result.timestamp - history.started
    return [
        *row,
        duration(best.seconds) if best.seconds else f"estimated {duration(best.result.estimate)}",
        duration(history.median_seconds),
        gigaflops(operation_count(definition.dag) if definition else 0, best.seconds),
        str(best.number),
        duration(after) if after > 0 else "0 s",
    ]


def _show_failures(tasks: list[TaskHistory], terminal: Terminal) -> None:
    rows = [
        [_title(history.task), f"{f.count:,}", str(f.first_record), f.kind, f.message]
        for history in tasks
        for f in sorted(history.failures.values(), key=lambda f: -f.count)[:_MOST_FAILURES]
    ]
    if rows:
        terminal.line()
        terminal.table(["failures of", "count", "first record", "kind", "message"], rows, (0, 3, 4))


def _show_progress(tasks: list[TaskHistory], terminal: Terminal) -> None:
    """A plot for each of a few tasks; with more, a single line each."""
    shades = " ▁▂▃▄▅▆▇█" if terminal.is_unicode else " ..::::##"
    if len(tasks) > _MOST_PLOTS:
        rows = [
            [
                _title(h.task),
                duration(h.gains[0][1]),
                *_plot(h, 24, 1, shades),
                duration(h.gains[-1][1]),
            ]
            for h in tasks
        ]
        terminal.line()
        terminal.table(["best so far", "first", "by trial", "last"], rows, text=(0, 2))
        return
    for history in tasks:
        terminal.line()
        terminal.line(f"best so far: {_title(history.task)}")
        labels = {0: history.gains[0][1], _PLOT_HEIGHT - 1: history.gains[-1][1]}
        for n, line in enumerate(_plot(history, _PLOT_WIDTH, _PLOT_HEIGHT, shades)):
            terminal.line(f"{duration(labels[n]) if n in labels else '':>10} |{line}".rstrip())
        terminal.line(f"{'trial 1':>19}{history.records:>{_PLOT_WIDTH - 7},}")


def _plot(history: TaskHistory, width: int, height: int, shades: str) -> list[str]:
    """Columns of the best time so far on a logarithmic scale, in eighths of a line."""
    trials, times = zip(*history.gains)
    heights = []
    for column in range(width):
        reached = bisect_right(trials, 1 + column * (history.records - 1) / (width - 1))
        share = log(times[reached - 1] / times[-1]) / log(times[0] / times[-1])
        heights.append(1 + round(share * (8 * height - 1)) if reached else 0)
    return [
        "".join(shades[min(max(eighths - 8 * line, 0), 8)] for eighths in heights)
        for line in reversed(range(height))
    ]
