"""Picks the records of a log that a command is to work on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunecli.errors import CheckError, RecordError, warn
from tunecli.records.cached import read_cached
from tunecli.records.record import Record, Task
from tunecli.records.summary import TaskSummary, summarise
from tunecli.target.target import suggestion

if TYPE_CHECKING:
    from tunecli.records.reader import LogReader


@dataclass(frozen=True)
class Selection:
    """One record by its number, every record, or else the `top` best of each task. Without
    `rewrites`, records that use one do not count."""

    record: int | None = None
    top: int = 1
    everything: bool = False
    rewrites: bool = True

    def of(self, reader: LogReader) -> list[Record]:
        if self.record is not None:
            record = _numbered(reader, self.record)
            if not self.rewrites and (used := _rewrites(record)):
                raise RecordError(
                    f"record {self.record} uses {used[0]}, and rewrites are turned off"
                )
            return [record]
        records = reader.required() if self.rewrites else _without_rewrites(reader)
        if self.everything:
            return list(records)
        return best_of(summarise(records, self.top), self.top, reader.name)

    def of_log(self, log: str | Path) -> list[Record]:
        """Through the cache."""
        return read_cached(log, astuple(self), self.of)


def best_so_far(log: str | Path, rewrites: bool = True) -> list[Record]:
    """Through the cache. A log that does not exist is empty."""

    def best_in(reader: LogReader) -> list[Record]:
        best = best_records(reader, rewrites)
        for message in reader.warnings():
            warn(message)
        return best

    return read_cached(log, ("best", rewrites), best_in) if Path(log).exists() else []


def best_records(records: Iterable[Record], rewrites: bool = True) -> list[Record]:
    """Of each task that has one."""
    allowed = (x for x in records if rewrites or not _rewrites(x))
    return [best for summary in summarise(allowed) if (best := summary.best)]


def _rewrites(record: Record) -> list[str]:
    from tunecli.records.steps import rewrites_of  # It imports every step, which is slow.

    return rewrites_of(record.candidate.steps)


def _without_rewrites(reader: LogReader) -> Iterator[Record]:
    has_plain: dict[Task, bool] = {}
    for record in reader.required():
        is_plain = not _rewrites(record)
        has_plain[record.task] = is_plain or has_plain.get(record.task, False)
        if is_plain:
            yield record
    if lacking := ", ".join(task.title for task, found in has_plain.items() if not found):
        message = f"every record of {lacking} uses a rewrite; tune with --no-rewrites for others"
        if not any(has_plain.values()):
            raise RecordError(message)
        warn(message)


def best_of(summaries: Iterable[TaskSummary], top: int, log: str) -> list[Record]:
    if chosen := [record for summary in summaries for record in summary.ranked()[:top]]:
        return chosen
    raise CheckError(
        f"every trial in {log} failed; `tunecli inspect` says why, "
        "and --record N chooses one all the same"
    )


def no_such_record(log: str, count: int, number: int) -> RecordError:
    return RecordError(f"{log} has records 1 to {count}, so no record {number}")


def of_workload(records: Sequence[Record], name: object) -> list[Record]:
    """Those whose workload has this name or this title; all if the name is None."""
    return [
        each
        for each in records
        if name in (None, each.task.name, each.task.workload_title, each.task.title)
    ]


def backward_name(name: str) -> str:
    """That of a workload's backward pass."""
    return f"{name}_backward"


def without_backward_passes(records: Sequence[Record]) -> list[Record]:
    """Without those whose forward workload is among the records too."""
    derived = {backward_name(record.task.name) for record in records}
    return [record for record in records if record.task.name not in derived]


def required_workload(records: Sequence[Record], name: object, log: str) -> list[Record]:
    if named := of_workload(records, name):
        return named
    known = sorted({each.task.name for each in records})
    others = suggestion(str(name), known) or f"; it has {', '.join(known)}"
    raise RecordError(f"{log} has no kernel of the workload {name!r}{others}")


def with_arguments(records: list[Record], arguments: Sequence[Any]) -> list[Record]:
    """Those whose key starts with the arguments."""
    wanted = _flattened(arguments)
    found = [r for r in records if _flattened(r.task.call[1])[: len(wanted)] == wanted]
    if not found:
        titles = ", ".join(dict.fromkeys(record.task.title for record in records))
        raise RecordError(f"no kernel has the arguments {tuple(wanted)}; there are {titles}")
    return found


def _flattened(values: Sequence[Any]) -> list[Any]:
    return [x for v in values for x in (_flattened(v) if isinstance(v, list | tuple) else [v])]


def _numbered(reader: LogReader, number: int) -> Record:
    count = 0
    for record in reader.required():
        if (count := record.number) == number:
            return record
    raise no_such_record(reader.name, count, number)
