"""The page itself. All text from a log goes through `_text`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from html import escape
from pathlib import Path

from tunecli.cli.overview import place_of
from tunecli.cli.report.course import Course
from tunecli.cli.report.roofline import roofline
from tunecli.cli.words import counted, duration, gigaflops, printable, tally
from tunecli.dag.analysis import operation_count
from tunecli.dag.graph import Dag
from tunecli.errors import ScheduleError, TunecliError, WorkloadError
from tunecli.frontend.definitions import Definitions
from tunecli.records.history import TaskHistory
from tunecli.records.reader import LogReader
from tunecli.records.record import Record, Task
from tunecli.records.steps import replay, sentences
from tunecli.records.survey import Survey
from tunecli.schedule.printer import format_loops

_START = """<!DOCTYPE html>
<html lang="en">
<head>
<meta name="generator" content="tunecli">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
"""
_STYLE = """<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1a202c; background: white;
       max-width: 1120px; margin: 2em auto; padding: 0 1.2em; overflow-wrap: anywhere }
h1 { margin-bottom: 0 } h2 { margin: 0 } h3 { margin: .8em 0 .3em; font-size: 1em }
section { border-top: 1px solid #cbd5e0; margin-top: 2em; padding-top: 1.2em }
p, figcaption { color: #4a5568; margin: .3em 0 } figcaption { font-size: .9em } figure { margin: 0 }
.panels { display: grid; gap: .6em 2em;
          grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)) }
.panels > * { min-width: 0 }
table { border-collapse: collapse; margin: .6em 0 } a { color: #2b6cb0 }
th, td { text-align: left; padding: .25em 1.4em .25em 0; border-bottom: 1px solid #e5e9f0;
         vertical-align: top }
th, td:not(:first-child):not(:last-child) { white-space: nowrap }
pre { background: #f5f7fa; padding: .8em; margin: 0; overflow-x: auto; font-size: 12.5px }
</style>"""


def write_report(name: str, found: Survey, reader: LogReader, definitions: Definitions) -> None:
    path = Path(name)
    try:
        if path.is_file() and path.stat().st_size:
            with path.open("rb") as file:
                if file.read(len(_START)) != _START.encode():
                    raise TunecliError(f"{name} exists and is no report; name another with --html")
        path.write_bytes(_page(found, reader, definitions).encode(errors="replace"))
    except OSError as error:
        raise TunecliError(f"cannot write {name}: {error.strerror}") from None


def _page(found: Survey, reader: LogReader, definitions: Definitions) -> str:
    courses: dict[Task, Course] = defaultdict(Course)
    for record in reader:
        courses[record.task].add(record)
    dags = [_dag(history.best, definitions) for history in found.tasks]
    rows = [
        [f'<a href="#task{n}">{_text(history.task.title)}</a>', *map(_text, _figures(history, dag))]
        for n, (history, dag) in enumerate(zip(found.tasks, dags))
    ]
    counts = f"{counted(found.records, 'record')}, {counted(len(found.tasks), 'task')}"
    skipped = f", {counted(reader.skipped_count, 'line')} skipped" * bool(reader.skipped)
    return "\n".join(
        [
            f"{_START}<title>tunecli: {_text(found.name)}</title>\n{_STYLE}\n</head>\n<body>",
            f"<h1>{_text(found.name)}</h1>\n<p>{counts}{skipped}</p>",
            _table(["workload", "target", "trials", "best", "GFLOP/s", "failed"], rows),
            *(
                _section(n, history, courses[history.task], dag)
                for n, (history, dag) in enumerate(zip(found.tasks, dags))
            ),
            "</body>\n</html>\n",
        ]
    )


def _dag(record: Record | None, definitions: Definitions) -> Dag | None:
    try:
        return definitions.dag(record) if record else None
    except WorkloadError:
        return None


def _figures(history: TaskHistory, dag: Dag | None) -> list[str]:
    best, time, speed = history.best, "no valid kernel", ""
    if best:
        time = (
            duration(best.seconds)
            if best.seconds
            else f"estimated {duration(best.result.estimate)}"
        )
        speed = gigaflops(operation_count(dag) if dag else 0, best.seconds)
    return [history.task.kind, f"{history.records:,}", time, speed, tally(history.errors) or "none"]


def _section(number: int, history: TaskHistory, course: Course, dag: Dag | None) -> str:
    best, panels = history.best, []
    if course.is_timed:
        marks = "; the winner is orange" + ", and failures are red, at the top" * bool(
            history.errors
        )
        panels.append(_figure("Best so far", course.best_so_far(), "By each trial's first timing."))
        panels.append(_figure("Trials", course.scatter(best), f"{course.selection}{marks}."))
    if best and dag and (roof := roofline(best, dag)):
        panels.append(_figure("Roofline", *roof))
    panels.append(f"<div><h3>Failures</h3>{_failures(history)}</div>")
    heading = f"<h2>{_text(history.task.title)}</h2>\n<p>{_text(place_of(history.task))}</p>"
    schedule = _schedule(best, dag) if best else ""
    parts = [heading, '<div class="panels">', *panels, "</div>", schedule]
    return "\n".join([f'<section id="task{number}">', *parts, "</section>"])


def _failures(history: TaskHistory) -> str:
    failures = sorted(history.failures.values(), key=lambda failure: -failure.count)
    rows = [[f"{f.count:,}", f.kind, str(f.first_record), _text(f.message)] for f in failures]
    return _table(["count", "kind", "first record", "message"], rows) if rows else "<p>None.</p>"


def _schedule(best: Record, dag: Dag | None) -> str:
    steps, variant = best.candidate.steps, best.candidate.variant
    remark = variant.setting() if variant else ""
    try:
        lines = format_loops(replay(dag, steps)).splitlines() if dag else sentences(steps)
        remark = remark if dag else "The log has no definition; --workload FILE.py gives the loops."
    except ScheduleError as error:
        lines, remark = sentences(steps), str(error)
    listing = "\n".join(map(_text, lines))
    heading = f"<h3>The best schedule, record {best.number}</h3>"
    return f"{heading}{f'<p>{_text(remark)}</p>' * bool(remark)}\n<pre>{listing}</pre>"


def _figure(title: str, svg: str, caption: str) -> str:
    return f"<figure><h3>{title}</h3>\n{svg}<figcaption>{_text(caption)}</figcaption></figure>"


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Cells are HTML."""
    lines = ["".join(f"<th>{heading}</th>" for heading in headings)]
    lines += ["".join(f"<td>{cell}</td>" for cell in row) for row in rows]
    return "<table>\n" + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table>"


def _text(text: str) -> str:
    return escape(printable(text))
