"""Surveys logs in one pass, and copies chosen records to a new one."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tunecli.api.selection import best_of, no_such_record
from tunecli.errors import RecordError
from tunecli.records.history import TaskHistory
from tunecli.records.reader import LogReader
from tunecli.records.record import Candidate, Record, Task
from tunecli.records.writer import LogWriter
from tunecli.schedule.step import HINT_PREFIX


@dataclass(frozen=True)
class Survey:
    name: str
    tasks: list[TaskHistory]
    wanted: Record | None

    @property
    def records(self) -> int:
        return sum(history.records for history in self.tasks)

    def chosen(self) -> list[Record]:
        """The record that was asked for, or else the best of each task."""
        return [self.wanted] if self.wanted else best_of(self.tasks, 1, self.name)


def survey(reader: LogReader, number: int | None = None) -> Survey:
    histories: dict[Task, TaskHistory] = {}
    task, wanted = None, None
    for record in reader.required():
        if record.task is not task:  # Records of one task mostly come in runs.
            task = record.task
            history = histories.get(task) or histories.setdefault(task, TaskHistory(task))
        history.add(record)
        wanted = record if record.number == number else wanted
    found = Survey(reader.name, list(histories.values()), wanted)
    if number is not None and wanted is None:
        raise no_such_record(reader.name, found.records, number)
    return found


def distil(records: Iterable[Record], output: str, inputs: Sequence[Path], portable: bool) -> int:
    """Writes records to a log that must be new, and returns how many there were."""
    path = Path(output)
    if path.exists() and any(p.exists() and os.path.samefile(p, path) for p in inputs):
        raise RecordError(f"{output} is one of the inputs; name a new file with --output")
    if path.exists() and path.stat().st_size:
        raise RecordError(f"{output} exists already; remove it, or name a new file with --output")
    writer = LogWriter(path)
    writer.copy(map(_portable, records) if portable else records)
    return len(writer.records)


def _portable(record: Record) -> Record:
    steps = [step for step in record.candidate.steps if not _is_hint(step)]
    if len(steps) == len(record.candidate.steps):
        return record
    message = record.result.message or "it was timed with hints that have since been removed"
    hinted = record.candidate
    candidate = Candidate(steps, hinted.layout, hinted.choices, hinted.variant)
    return replace(record, candidate=candidate, result=replace(record.result, message=message))


def _is_hint(step: object) -> bool:
    match step:
        case ["PR", _, _, str(text)]:
            return text.startswith(HINT_PREFIX)
    return False
