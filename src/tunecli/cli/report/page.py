"""Gathers what `templates/page.html` shows, and writes the page."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tunecli.cli import knob_sentences
from tunecli.cli.formatting import gigaflops, tally, time_of
from tunecli.cli.overview import counts, place_of
from tunecli.cli.report import TEMPLATES
from tunecli.cli.report.chart import Chart
from tunecli.cli.report.roofline import roofline
from tunecli.cli.report.timeline import Timeline
from tunecli.dag.analysis import operation_count
from tunecli.errors import ScheduleError, TunecliError, WorkloadError
from tunecli.frontend.definitions import Definitions
from tunecli.records.history import Survey, TaskHistory
from tunecli.records.steps import replay, sentences
from tunecli.schedule.printer import format_loops

if TYPE_CHECKING:
    from tunecli.cli.model.inspect import InspectedModel

# How the template starts. Only a file that starts so is overwritten.
_START = b'<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta name="generator" content="tunecli">'


def write_report(
    name: str, found: Survey, definitions: Definitions, model: InspectedModel | None = None
) -> None:
    path = Path(name)
    try:
        if path.is_file() and path.stat().st_size:
            with path.open("rb") as file:
                if file.read(len(_START)) != _START:
                    raise TunecliError(f"{name} exists and is no report; name another with --html")
        sections = {history.task: _Section(history, definitions) for history in found.tasks}
        for record in found.all_records():
            sections[record.task].timeline.add(record)
        template = TEMPLATES.get_template("page.html", globals={"place_of": place_of})
        page = template.render(
            name=found.reader.name, counts=counts(found), sections=sections, model=model
        )
        path.write_bytes(page.encode())
    except OSError as error:
        raise TunecliError(f"cannot write {name}: {error.strerror}") from None


class _Section:
    """What the page shows of one task."""

    def __init__(self, history: TaskHistory, definitions: Definitions) -> None:
        self.history, self.best, self.timeline = history, history.best, Timeline()
        try:
            self._dag = definitions.dag(self.best) if self.best else None
        except WorkloadError:
            self._dag = None

    def summary(self) -> list[str]:
        """The cells of the task's row in the table at the top."""
        history, best = self.history, self.best
        time = time_of(best) if best else "no valid kernel"
        speed = gigaflops(operation_count(self._dag), best.seconds) if best and self._dag else ""
        failed = tally(history.errors) or "none"
        return [history.task.kind, f"{history.records:,}", time, speed, failed]

    def charts(self) -> Iterator[Chart]:
        if self.timeline.is_timed:
            yield self.timeline.best_so_far()
            yield self.timeline.scatter(self.best, has_failures=bool(self.history.errors))
        if self.best and self._dag and (chart := roofline(self.best, self._dag)):
            yield chart

    def schedule(self) -> tuple[str, list[str]]:
        """A remark on the best schedule, and its loops or else its steps in words."""
        assert self.best
        steps, variant = self.best.candidate.steps, self.best.candidate.variant
        if self._dag is None:
            remark = "The log has no definition; --workload FILE.py gives the loops."
            knobs = self.best.config.knobs if self.best.config else ()
            return remark, [*map(knob_sentences.sentence, knobs), *sentences(steps)]
        try:
            loops = format_loops(replay(self._dag.general, steps))
        except ScheduleError as error:
            return str(error), sentences(steps)
        return variant.setting() if variant else "", loops.splitlines()
