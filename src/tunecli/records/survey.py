"""Reads a log in one pass into the history of each of its tasks."""

from __future__ import annotations

from dataclasses import dataclass

from tunecli.records.history import TaskHistory
from tunecli.records.reader import LogReader
from tunecli.records.record import Record, Task
from tunecli.records.selection import best_of, no_such_record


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
