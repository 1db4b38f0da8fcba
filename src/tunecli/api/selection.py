"""Picks the records of a log that a command is to work on."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from tunecli.errors import CheckError, RecordError
from tunecli.records.reader import LogReader
from tunecli.records.record import Record, Task
from tunecli.records.summary import TaskSummary, summarise


@dataclass(frozen=True)
class Selection:
    """One record by its number, every record, or else the `top` best of each task."""

    record: int | None = None
    top: int = 1
    everything: bool = False

    def of(self, reader: LogReader) -> list[Record]:
        if self.record is not None:
            return [_numbered(reader, self.record)]
        if self.everything:
            return list(reader.required())
        return best_of(summarise(reader.required(), self.top), self.top, reader.name)


def best_of(summaries: Iterable[TaskSummary], top: int, log: str) -> list[Record]:
    if chosen := [record for summary in summaries for record in summary.ranked()[:top]]:
        return chosen
    raise CheckError(
        f"every trial in {log} failed; `tunecli inspect` says why, "
        "and --record N chooses one all the same"
    )


def no_such_record(log: str, count: int, number: int) -> RecordError:
    return RecordError(f"{log} has records 1 to {count}, so no record {number}")


def by_task(records: Iterable[Record]) -> dict[Task, list[Record]]:
    groups: dict[Task, list[Record]] = {}
    for record in records:
        groups.setdefault(record.task, []).append(record)
    return groups


def _numbered(reader: LogReader, number: int) -> Record:
    count = 0
    for record in reader.required():
        if (count := record.number) == number:
            return record
    raise no_such_record(reader.name, count, number)
