"""One task in a tuning run: starts its tuner, and at the end checks its winner."""

from dataclasses import dataclass, field, replace
from functools import partial
from math import inf
from time import monotonic

from tunecli.dag.analysis import operation_count
from tunecli.errors import WorkloadError
from tunecli.measure.failure import OutOfTime, TrialFailure
from tunecli.records.record import LONG_RUN, Candidate, Record, Result
from tunecli.records.related import nearby_shapes, same_shape
from tunecli.records.steps import rewrites_of
from tunecli.records.summary import TaskSummary, summarise
from tunecli.records.writer import LogWriter
from tunecli.reference.compare import Accuracy
from tunecli.reference.inputs import Given
from tunecli.search.evolution import Evolution
from tunecli.search.model import CostModel
from tunecli.search.task_scheduler import Budget, TaskBudget
from tunecli.search.tuner import Stop, Tuner, finalists
from tunecli.stopwatch import Stopwatch
from tunecli.tuning.executor import Executor
from tunecli.tuning.reference_timing import USUAL_SECONDS, time_reference
from tunecli.tuning.reports import Observer, TaskReport
from tunecli.validation.checker import Checker

# The final race takes this share of a task's time, within these seconds.
_RACE_SHARE, _SHORTEST_RACE, _LONGEST_RACE = 0.08, 0.1, 2.0
# The seconds past its deadline that a run may spend on checking all its winners.
_LATE_CHECKS = 0.8
_CHECK_SECONDS = 0.05
# One evaluation of the reference takes this share of a task's time, within these seconds.
_REFERENCE_SHARE, _SHORTEST_REFERENCE, _LONGEST_REFERENCE = 0.025, 0.5, 4.0
# To time the user's reference, a task sets aside this share of its time at most. A function is
# called again only if a call takes less than a third of that, within these seconds.
_COMPARISON_SHARE, _SHORT_CALL, _LONG_CALL = 0.15, 0.1, 1.0


def reference_seconds(task_seconds: float) -> float:
    return min(max(_REFERENCE_SHARE * task_seconds, _SHORTEST_REFERENCE), _LONGEST_REFERENCE)


@dataclass(frozen=True)
class TuningContext:
    """What all tasks of a run share. `host` is the host target that records name, and `summaries`
    has one for each task that has started."""

    log: LogWriter
    observer: Observer
    stopwatch: Stopwatch
    seed: int
    host: str
    rewrites: bool = True
    summaries: list[TaskSummary] = field(default_factory=list)


@dataclass(frozen=True)
class DeviceContext:
    """What the tasks of one device share, and how many they are."""

    executor: Executor
    model: CostModel
    budget: Budget
    tasks: int


class TaskRun:
    def __init__(
        self, report: TaskReport, given: Given, context: TuningContext, shared: DeviceContext
    ) -> None:
        self.report, self.context, self._shared = report, context, shared
        definition, device, task = report.definition, report.device, report.task
        self.budget = TaskBudget(self._start, definition.weight, operation_count(definition.dag))
        self._deadline, self._hard_deadline = shared.budget.deadline, shared.budget.hard_deadline
        self._even_seconds = (self._deadline - monotonic()) / shared.tasks
        self.prototype = Record(task, Candidate([]), Result([]), device.hardware, context.host)
        self.prototype.inputs = list(given)
        self.space = definition.space(partial(device.space, rewrites=context.rewrites))
        seconds = reference_seconds(self._even_seconds)
        self._checker = Checker(definition, device, context.stopwatch, given, True, seconds)
        self.measurer = shared.executor.measurer(self._checker.trial_setup)
        self.earlier = [record for record in context.log.records if record.task == task]
        if not context.rewrites:
            self.earlier = [x for x in self.earlier if not rewrites_of(x.candidate.steps)]
        report.resumed = len(self.earlier)
        report.best = next((summary.best for summary in summarise(self.earlier)), None)

    def prepare(self, deadline: float) -> None:
        """Makes the test cases. After a TimeoutError at the deadline it may be called again."""
        if self.report.stop is None:
            self.report.stop = Stop.INTERRUPTED  # Until the task ends for another reason.
            self.context.observer.started(self.report)
        self._checker.deadline = deadline
        self._checker.prepare(self.context.seed)
        self._report_power()
        self.context.log.describe(self.report.task)

    def _report_power(self) -> None:
        best, checker = self.report.best, self._checker
        self.report.power = checker.power_of(best.candidate) if best else checker.power

    def _start(self, deadline: float) -> Tuner:
        context, task = self.context, self.report.task
        self.prepare(deadline)
        self._checker.deadline = self._hard_deadline
        self.budget.reserve = self._reserve(self.report.best)
        evolution = Evolution(self.space, context.seed, self._shared.model)
        tools = self.measurer, context.log, context.stopwatch
        tuner = Tuner(self.prototype, evolution, *tools, self.count, self._is_late)
        known = [*context.log.records, *(r for each in context.summaries for r in each.fastest())]
        tuner.resume(self.earlier, same_shape(known, task), nearby_shapes(known, task))
        context.summaries.append(tuner.summary)
        return tuner

    def _is_late(self) -> bool:
        return monotonic() >= self._deadline - self.budget.reserve

    def count(self, record: Record) -> None:
        self.report.count(record)
        if self.budget.tuner:
            self.report.best = best = self.budget.tuner.summary.best
            self.budget.reserve = self._reserve(best)
        self._report_power()
        self.context.observer.measured(self.report, record)

    def _reserve(self, best: Record | None) -> float:
        """The seconds to leave for the race, for building and checking the winner again, and for
        timing the user's reference."""
        race, checking = self._race_seconds(), self._checker.case_seconds + _CHECK_SECONDS
        comparison = 0.0
        if best and best.seconds:
            checking += best.result.elapsed
            race = race if finalists(best.seconds, race) else 0
            comparison = self._comparison_seconds(best.seconds, best.result.elapsed)
        return max(checking - _LATE_CHECKS / self._shared.tasks, 0) + race + comparison

    def _comparison_seconds(self, kernel_seconds: float, build_seconds: float) -> float:
        calls = self._checker.reference_calls
        if not calls or min(calls).seconds > self._longest_call:
            return 0
        needed = build_seconds + USUAL_SECONDS + 3 * (min(calls).seconds + kernel_seconds)
        return min(needed, _COMPARISON_SHARE * self._even_seconds)

    @property
    def _longest_call(self) -> float:
        return min(max(_COMPARISON_SHARE * self._even_seconds / 3, _SHORT_CALL), _LONG_CALL)

    def _race_seconds(self) -> float:
        seconds = self._even_seconds if self._even_seconds < inf else self.budget.spent
        return min(max(_RACE_SHARE * seconds, _SHORTEST_RACE), _LONGEST_RACE)

    def finish(self) -> None:
        """Races the leaders, and checks the winner on fresh data."""
        report, tuner, stopwatch = self.report, self.budget.tuner, self.context.stopwatch
        if tuner:
            tuner.drain(self._hard_deadline)
            with stopwatch.phase("finals"):
                seconds = self._race_seconds()
                tuner.race(min(monotonic() + seconds, self._hard_deadline))
                report.noise = tuner.noise
                self._check_winner(tuner)
        if report.best:
            self.context.log.restore(report.best)
        self.report_winners_power()
        report.stop = self.budget.stop

    def report_winners_power(self) -> None:
        if self.report.best:
            self.report.power = self._checker.winners_power(self.report.best.candidate)

    def _check_winner(self, tuner: Tuner) -> None:
        """A winner that fails is recorded as such, and the next takes its place."""
        while (best := tuner.summary.best) and best.seconds:
            self.report.best = best
            try:
                outcome = self._check_again(best)
            except (TimeoutError, OutOfTime):
                return
            if not isinstance(outcome, TrialFailure):
                self.report.accuracy = outcome
                return
            tuner.record(best.candidate, outcome.result())
        self.report.best = best

    def _check_again(self, best: Record) -> Accuracy | TrialFailure | None:
        """On fresh data; but a slow kernel that was not raced gets the cases that it skipped."""
        may_have_skipped = not best.retiming and (best.seconds or 0) > LONG_RUN
        if may_have_skipped and (own := self._checker.trial_setup(best.candidate)).extra_runners:
            setup = replace(own, runner=own.extra_runners[0], extra_runners=own.extra_runners[1:])
        else:
            seed = self.context.seed + 1
            setup = self._checker.fresh_setup(self.report.dag, seed, best.candidate)
        measurer = self._shared.executor.measurer(lambda _: setup)
        return next((x for _, x in measurer.check([best.candidate], self._hard_deadline)), None)

    def time_reference(self, deadline: float) -> None:
        """Past the deadline nothing more is called, and the time is the one from the check."""
        report, calls = self.report, self._checker.reference_calls
        if not (calls and report.best and report.best.seconds):
            return
        longest = min(self._longest_call, deadline - monotonic())
        case = self._checker.timed_case
        try:
            with self.context.stopwatch.phase("finals"):
                report.reference = time_reference(report, case, min(calls), longest, deadline)
        except WorkloadError as error:
            report.why_reference_not_timed = str(error)

    def time_untuned(self, deadline: float) -> None:
        best = self.report.best
        if self.budget.tuner and best and best.seconds and monotonic() + best.seconds < deadline:
            with self.context.stopwatch.phase("finals"):
                self.report.untuned = self.measurer.untuned(best.candidate, deadline)
