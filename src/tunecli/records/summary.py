"""What a log says of each task: how many trials, which failed, and which are the best."""

from collections import Counter
from collections.abc import Iterable
from math import inf

from tunecli.records.record import Identity, Record, Task

_LEADERS = 64


class TaskSummary:
    """Keeps only the leading records, so that a log of any length fits in memory.

    A schedule's later timing supersedes its earlier one. And once a task's leaders have been timed
    against each other, a single earlier timing of any other schedule cannot outrank them. After
    a final retiming, no earlier timing of any kind can.
    """

    def __init__(self, task: Task, leaders: int = _LEADERS) -> None:
        self.task = task
        self.records = 0
        self.errors: Counter[str] = Counter()
        self._capacity = max(leaders, _LEADERS)
        self._leaders: dict[Identity, Record] = {}
        self._slowest_kept = inf
        self._retimed_at = self._settled_at = -inf
        self._estimated: list[Record] = []

    def add(self, record: Record) -> None:
        self.records += 1
        result, seconds = record.result, record.seconds
        if result.error:
            self.errors[result.error.label] += 1
        elif seconds is None:
            if result.estimate:
                self._add_estimate(record)
            return
        if record.retiming:
            self.note_retiming(record)
        # Only tunecli's own records, which have a link, supersede others.
        leads = record.retiming or (seconds is not None and seconds < self._slowest_kept)
        if leads or (record.link and record.candidate.identity in self._leaders):
            self._consider(record)

    def _add_estimate(self, record: Record) -> None:
        identity = record.candidate.identity
        others = [each for each in self._estimated if each.candidate.identity != identity]
        self._estimated = sorted([*others, record], key=_estimate)[: self._capacity]

    def note_retiming(self, record: Record) -> None:
        self._retimed_at = max(self._retimed_at, record.timed_at)
        if record.retiming and record.retiming.is_final:
            self._settled_at = max(self._settled_at, record.timed_at)

    def _consider(self, record: Record) -> None:
        identity = record.candidate.identity
        earlier = self._leaders.get(identity)
        if earlier is not None:
            later = record.timed_at >= earlier.timed_at
            if not (later if record.link else _seconds(record) < _seconds(earlier)):
                return
        self._leaders[identity] = record
        if len(self._leaders) > 2 * self._capacity:
            ranked = sorted(self._leaders.items(), key=lambda entry: _seconds(entry[1]))
            retimed = [entry for entry in ranked[self._capacity :] if entry[1].retiming]
            self._leaders = dict(ranked[: self._capacity] + retimed[: self._capacity // 2])
            self._slowest_kept = _seconds(ranked[self._capacity - 1][1])

    def fastest(self) -> list[Record]:
        """The leaders by their latest times alone."""
        timed = (record for record in self._leaders.values() if record.seconds is not None)
        return sorted(timed, key=lambda record: (_seconds(record), record.number))

    def ranked(self) -> list[Record]:
        """The leaders from the best down. An estimate counts only where nothing was measured."""
        return sorted(self.fastest(), key=self._is_superseded) or list(self._estimated)

    def _is_superseded(self, record: Record) -> bool:
        if record.retiming:
            return record.timed_at < self._settled_at
        return record.timed_at < self._retimed_at or record.timed_at == self._settled_at

    @property
    def best(self) -> Record | None:
        return next(iter(self.ranked()), None)


def summarise(records: Iterable[Record], leaders: int = _LEADERS) -> list[TaskSummary]:
    summaries: dict[Task, TaskSummary] = {}
    for record in records:
        summary = summaries.get(record.task)
        if summary is None:
            summary = summaries[record.task] = TaskSummary(record.task, leaders)
        summary.add(record)
    return list(summaries.values())


def _seconds(record: Record) -> float:
    return record.seconds or inf


def _estimate(record: Record) -> float:
    return record.result.estimate or inf
