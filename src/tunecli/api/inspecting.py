"""Surveys logs in one pass, and copies chosen records to a new one."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tunecli.api.selection import best_of, no_such_record
from tunecli.errors import RecordError, warn
from tunecli.records.history import TaskHistory
from tunecli.records.reader import LogReader
from tunecli.records.record import Candidate, Record, Task
from tunecli.records.steps import hint_of, libraries_of
from tunecli.records.writer import LogWriter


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
    copies = list(map(_portable, records) if portable else records)
    if not copies:
        raise RecordError("there is no record to write; choose one that calls no library")
    writer = LogWriter(path)
    writer.copy(copies)
    return len(writer.records)


def calls_library(record: Record) -> bool:
    """Without its hints, such a record's steps are not the program that was timed."""
    return bool(libraries_of(record.candidate.steps))


def portable_records(records: Iterable[Record]) -> list[Record]:
    listed = list(records)
    kept = [record for record in listed if not calls_library(record)]
    if left_out := len(listed) - len(kept):
        warn(f"Ansor's steps cannot call a library, so {left_out} of the records cannot be copied")
    return kept


def _portable(record: Record) -> Record:
    steps = [step for step in record.candidate.steps if not hint_of(step)]
    if len(steps) == len(record.candidate.steps):
        return record
    message = record.result.message or "it was timed with hints that have since been removed"
    hinted = record.candidate
    candidate = Candidate(steps, hinted.layout, hinted.choices, hinted.variant)
    return replace(record, candidate=candidate, result=replace(record.result, message=message))
