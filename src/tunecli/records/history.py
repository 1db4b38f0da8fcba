"""The history of each task in a log, read in one pass and in memory that does not grow with it."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from math import exp, inf, log
from statistics import median

from tunecli.records.reader import LogReader
from tunecli.records.record import Record, Task
from tunecli.records.selection import best_of, no_such_record
from tunecli.records.summary import TaskSummary

_EXACT_TIMES = 20_000
_BINS_PER_E = 2000  # Beyond that many times, the median is good to one part in this many.
_MOST_IMPROVEMENTS = 2000
_MOST_MESSAGES = 100
_MISMATCH = re.compile(r"\d+ of \d+ (sampled )?elements|; the worst is .*|up to \d+ bytes")


@dataclass
class Failure:
    kind: str
    message: str
    first_record: int
    count: int = 0


def without_figures(message: str) -> str:
    """The message without the figures that differ between failures of one cause."""
    return _MISMATCH.sub("", message)


class TaskHistory(TaskSummary):
    """`improvements` has the trial, counted within the task, and the time of each new best."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.improvements: list[tuple[int, float]] = []
        self.failures: dict[tuple[str, str], Failure] = {}
        self.started = inf
        self._fastest = inf
        self._times: list[float] = []
        self._bins: Counter[int] = Counter()

    def add(self, record: Record) -> None:
        super().add(record)
        result = record.result
        self.started = min(self.started, result.timestamp)
        if seconds := record.seconds:
            self._times.append(seconds)
            if len(self._times) > _EXACT_TIMES:
                self._bin_times()
            if seconds < self._fastest:
                self._fastest = seconds
                self.improvements.append((self.records, seconds))
                if len(self.improvements) > _MOST_IMPROVEMENTS:
                    del self.improvements[1::2]
        elif result.error:
            kind, message = result.error.label, result.message
            is_new = (kind, without_figures(message)) not in self.failures
            if is_new and len(self.failures) >= _MOST_MESSAGES:
                message = "(other messages)"
            failure = Failure(kind, message, record.number)
            self.failures.setdefault((kind, without_figures(message)), failure).count += 1

    def commonest_failures(self) -> list[Failure]:
        return sorted(self.failures.values(), key=lambda failure: -failure.count)

    @property
    def median_seconds(self) -> float | None:
        if not self._bins:
            return median(self._times) if self._times else None
        self._bin_times()
        below = self._bins.total() / 2
        for position, count in sorted(self._bins.items()):
            if (below := below - count) <= 0:
                return exp(position / _BINS_PER_E)
        raise AssertionError("half of the times lie in some bin or below")

    def _bin_times(self) -> None:
        self._bins.update(round(log(seconds) * _BINS_PER_E) for seconds in self._times)
        self._times.clear()


@dataclass(frozen=True)
class Survey:
    """The tasks that `reader` gave, and the record that was asked for by its number, if any."""

    reader: LogReader
    tasks: list[TaskHistory]
    wanted: Record | None

    @property
    def records(self) -> int:
        return sum(history.records for history in self.tasks)

    def all_records(self) -> Iterator[Record]:
        """Those of the `tasks`, read again."""
        tasks = {history.task for history in self.tasks}
        return (record for record in self.reader.required() if record.task in tasks)

    def chosen(self) -> list[Record]:
        """The record that was asked for, or else the best of each task."""
        return [self.wanted] if self.wanted else best_of(self.tasks, 1, self.reader.name)


def survey(reader: LogReader, number: int | None) -> Survey:
    histories: dict[Task, TaskHistory] = {}
    task, wanted = None, None
    for record in reader.required():
        if record.task is not task:  # Records of one task mostly come in runs.
            task = record.task
            history = histories.get(task) or histories.setdefault(task, TaskHistory(task))
        history.add(record)
        wanted = record if record.number == number else wanted
    found = Survey(reader, list(histories.values()), wanted)
    if number is not None and wanted is None:
        raise no_such_record(reader.name, found.records, number)
    return found
