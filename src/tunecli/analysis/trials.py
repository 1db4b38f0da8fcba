"""What a log shows of the search for one task."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from tunecli.records.history import Survey, TaskHistory
from tunecli.records.record import Task
from tunecli.records.steps import intrinsics_of, libraries_of, rewrites_of
from tunecli.records.summary import TaskSummary


@dataclass(frozen=True)
class Trials:
    """`using` has a summary of the records that use each rewrite, intrinsic and library."""

    history: TaskHistory
    using: dict[str, TaskSummary]

    @property
    def recent_gain(self) -> float:
        """The share of the best time that the last third of the trials took off."""
        improvements, start = self.history.improvements, self.history.records * 2 / 3
        before = [seconds for trial, seconds in improvements if trial <= start]
        return 1 - improvements[-1][1] / before[-1] if before else 0


def trials_by_task(found: Survey, tasks: Collection[Task]) -> dict[Task, Trials]:
    """It reads the logs once more."""
    using: defaultdict[Task, dict[str, TaskSummary]] = defaultdict(dict)
    for record in (record for record in found.all_records() if record.task in tasks):
        steps, own = record.candidate.steps, using[record.task]
        for name in (*rewrites_of(steps), *intrinsics_of(steps), *libraries_of(steps)):
            (own.get(name) or own.setdefault(name, TaskSummary(record.task))).add(record)
    return {x.task: Trials(x, using[x.task]) for x in found.tasks if x.task in tasks}
