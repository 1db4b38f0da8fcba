"""One task's course through a run: its start, and what becomes of its winner."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from math import inf
from time import monotonic

from tunecli.dag.analysis import operation_count
from tunecli.measure.failure import OutOfTime, TrialFailure
from tunecli.measure.trial_setup import TrialSetup
from tunecli.records.record import LONG_RUN, Candidate, Record, Result
from tunecli.records.related import nearby_shapes, same_shape
from tunecli.records.summary import TaskSummary, summarise
from tunecli.records.writer import LogWriter
from tunecli.reference.inputs import Given
from tunecli.search.evolution import Evolution
from tunecli.search.model import CostModel
from tunecli.search.task_scheduler import Budget, TaskBudget
from tunecli.search.tuner import Stop, Tuner, finalists
from tunecli.stopwatch import Stopwatch
from tunecli.tuning.executor import Bench
from tunecli.tuning.reports import Observer, TaskReport
from tunecli.tuning.shortlist import Shortlist
from tunecli.validation.checker import Checker

# The last race takes this share of a task's time, within these seconds.
_RACE_SHARE, _SHORTEST_RACE, _LONGEST_RACE = 0.08, 0.1, 2.0
# The seconds past its time that a run may spend on checking its winners, all together.
_LATE_CHECKS = 0.8
_CHECK_SECONDS = 0.05
# One evaluation of the reference takes this share of a task's time, within these seconds.
_REFERENCE_SHARE, _SHORTEST_REFERENCE, _LONGEST_REFERENCE = 0.025, 0.5, 4.0


def reference_seconds(task_seconds: float) -> float:
    return min(max(_REFERENCE_SHARE * task_seconds, _SHORTEST_REFERENCE), _LONGEST_REFERENCE)


@dataclass(frozen=True)
class TuningContext:
    """What the tasks of a run have in common. `host` is the target that records name as such, and
    `summaries` has those of the tasks that have started."""

    bench: Bench
    log: LogWriter
    observer: Observer
    stopwatch: Stopwatch
    seed: int
    host: str
    summaries: list[TaskSummary] = field(default_factory=list)


class TaskRun:
    """`tasks` is how many share the `budget`, and `model` is the cost model of them all."""

    def __init__(
        self,
        report: TaskReport,
        shop: TuningContext,
        given: Given,
        model: CostModel,
        budget: Budget,
        tasks: int,
    ) -> None:
        self.report, self._shop, self._model, self._tasks = report, shop, model, tasks
        definition, device = report.definition, report.device
        self.share = TaskBudget(self._start, definition.weight, operation_count(definition.dag))
        self._budget, self._even_seconds = budget, (budget.deadline - monotonic()) / tasks
        self._blank = Record(report.task, Candidate([]), Result([]), device.hardware, shop.host)
        self._blank.inputs = list(given)
        self._space = definition.space(device.space)
        seconds = reference_seconds(self._even_seconds)
        self._checker = Checker(definition, device, shop.stopwatch, given, True, seconds)
        self._measurer = shop.bench.measurer(device, self._checker.trial_setup)
        self._earlier = [record for record in shop.log.records if record.task == report.task]
        report.resumed = len(self._earlier)
        report.best = next((summary.best for summary in summarise(self._earlier)), None)

    def _prepare(self, deadline: float) -> None:
        if self.report.stop is None:
            self.report.stop = Stop.INTERRUPTED
            self._shop.observer.started(self.report)
        self._checker.deadline = deadline
        self._checker.prepare(self._shop.seed)
        self.report.power = self._checker.power
        self._shop.log.describe(self.report.task)

    def _start(self, deadline: float) -> Tuner:
        shop, task = self._shop, self.report.task
        self._prepare(deadline)
        self._checker.deadline = self._budget.hard_deadline
        self.share.reserve = self._reserve(self.report.best)
        evolution = Evolution(self._space, shop.seed, self._model)
        tools = self._measurer, shop.log, shop.stopwatch
        tuner = Tuner(self._blank, evolution, *tools, self._count, self._is_late)
        known = [*shop.log.records, *(r for summary in shop.summaries for r in summary.fastest())]
        tuner.resume(self._earlier, same_shape(known, task), nearby_shapes(known, task))
        shop.summaries.append(tuner.summary)
        return tuner

    def _is_late(self) -> bool:
        return monotonic() >= self._budget.deadline - self.share.reserve

    def _count(self, record: Record) -> None:
        self.report.count(record)
        if self.share.tuner:
            self.report.best = best = self.share.tuner.summary.best
            self.share.reserve = self._reserve(best)
        self._shop.observer.measured(self.report, record)

    def _reserve(self, best: Record | None) -> float:
        """The seconds to leave for the race, and for building and checking the winner again."""
        race, checking = self._race_seconds(), self._checker.case_seconds + _CHECK_SECONDS
        if best and best.seconds:
            checking += best.result.elapsed
            race = race if finalists(best.seconds, race) else 0
        return max(checking - _LATE_CHECKS / self._tasks, 0) + race

    def _race_seconds(self) -> float:
        seconds = self._even_seconds if self._even_seconds < inf else self.share.spent
        return min(max(_RACE_SHARE * seconds, _SHORTEST_RACE), _LONGEST_RACE)

    def finish(self) -> None:
        """Races the leaders, and checks the winner on fresh data."""
        report, tuner, stopwatch = self.report, self.share.tuner, self._shop.stopwatch
        if tuner:
            tuner.drain(self._budget.hard_deadline)
            with stopwatch.phase("finals"):
                seconds = self._race_seconds()
                tuner.race(min(monotonic() + seconds, self._budget.hard_deadline))
                report.noise = tuner.noise
                self._check_again(tuner)
        if report.best:
            self._shop.log.restore(report.best)
        report.stop = self.share.stop

    def _check_again(self, tuner: Tuner) -> None:
        """A winner that fails is recorded as such, and the next takes its place."""
        report, shop = self.report, self._shop
        while (best := tuner.summary.best) and best.seconds:
            report.best = best
            try:
                fresh = self._last_services(best)
            except (TimeoutError, OutOfTime):
                return
            measurer = shop.bench.measurer(report.device, lambda _, fresh=fresh: fresh)  # type: ignore[misc]
            _, outcome = next(
                measurer.check([best.candidate], self._budget.hard_deadline), (None, None)
            )
            if not isinstance(outcome, TrialFailure):
                report.accuracy = outcome
                return
            tuner.record(best.candidate, outcome.result())
        report.best = best

    def _last_services(self, best: Record) -> TrialSetup:
        """A long kernel that was not raced may have had only the first of its checks."""
        if not best.retiming and (best.seconds or 0) > LONG_RUN:
            own = self._checker.trial_setup(best.candidate)
            if own.extra_runners:
                return replace(
                    own, runner=own.extra_runners[0], extra_runners=own.extra_runners[1:]
                )
        return self._checker.fresh_setup(self.report.dag, self._shop.seed + 1)

    def time_untuned(self, deadline: float) -> None:
        best = self.report.best
        if self.share.tuner and best and best.seconds and monotonic() + best.seconds < deadline:
            with self._shop.stopwatch.phase("finals"):
                self.report.untuned = self._measurer.untuned(best.candidate, deadline)

    def shortlist(self, budget: Budget) -> None:
        """In place of a search, where nothing is to be timed."""
        shop, report = self._shop, self.report
        try:
            self._prepare(budget.hard_deadline)
        except TimeoutError:
            report.stop = Stop.TIME
            return
        evolution = Evolution(self._space, shop.seed)
        for record in self._earlier if report.best else ():
            evolution.exclude(record.candidate)

        def on_trial(record: Record) -> None:
            if budget.trials != 0 or record.result.error:
                self._count(record)

        tools = self._measurer, shop.log, shop.stopwatch
        report.stop = Shortlist(report, self._blank, evolution, *tools, on_trial).run(budget)
