"""Tunes a model's layers one by one, as separate workloads: on a GPU, on a cluster, or by the
estimate where nothing can be timed."""

from collections.abc import Mapping
from dataclasses import replace
from math import inf

from tunecli.records.record import Record, Result, Task
from tunecli.runtime.model.model import Model
from tunecli.search.task_scheduler import Budget
from tunecli.tuning.model.job import device_options
from tunecli.tuning.model.report import ModelProfile, is_faster
from tunecli.tuning.model.state import RunState
from tunecli.tuning.model.tasks import summed_profiles
from tunecli.tuning.reports import Observer, TaskReport
from tunecli.tuning.run import tune_tasks

# A task with less than this share of the model's time is not worth a search's fixed costs.
_LEAST_SHARE = 0.005
_PROFILE_SECONDS = 0.2


class _Relay(Observer):
    """Passes on all but the start of the run, which has begun already. It also keeps the model's
    time up to date."""

    def __init__(self, state: RunState) -> None:
        self._state, self._observer = state, state.observer
        self._seconds: dict[Task, float] = {}

    def started(self, report: TaskReport) -> None:
        self._observer.started(report)

    def entered(self, phase: str) -> None:
        self._observer.entered(phase)

    def measured(self, report: TaskReport, record: Record) -> None:
        if report.seconds:
            self._seconds[report.task] = report.seconds
        self._state.report.after = _summed(self._state, self._seconds)
        self._observer.measured(report, record)
        self._observer.profiled(self._state.report)


def log_estimates(state: RunState) -> None:
    for task, choice in state.choices.items():
        if log := state.logs.get(task):
            log.report.best = log.add(choice.candidate, Result.estimated(choice.estimate))
    state.report.before = state.report.after = _summed(state, {})
    state.observer.profiled(state.report)


def _summed(state: RunState, newer: Mapping[Task, float]) -> list[ModelProfile]:
    """`newer` has times that the state's reports do not have yet."""
    seconds = {task: newer.get(x.task, x.seconds or 0) for task, x in state.reports.items()}
    return summed_profiles(state.job.points, seconds)


def tune_isolated(state: RunState, budget: Budget) -> None:
    options, before = state.job.options, state.report.before
    tasks = [x for x in state.logs if options.evenly or x.share_in(before) >= _LEAST_SHARE]
    seconds = budget.deadline - state.stopwatch.started
    if not tasks or seconds <= state.stopwatch.elapsed:
        return
    is_cold = device_options(state.job.plan, options).cold_weights
    options = replace(options, sizes=None, inputs=None, cold_weights=is_cold)
    options = replace(options, seconds=seconds if seconds < inf else None)
    definitions = [task.definition for task in tasks]
    run = tune_tasks(definitions, options, _Relay(state), state.stopwatch)
    for task, report in zip(tasks, run.tasks):
        state.replace_report(task, report)
    state.report.after = _summed(state, {})
    if any(report.best and report.best.seconds for report in run.tasks):
        state.report.before = state.report.after  # Times do not compare with estimates.
    state.observer.profiled(state.report)
    if run.interrupted:
        raise KeyboardInterrupt


def keep_faster(state: RunState, first: Model, tuned: Model) -> Model:
    """Times both models on the device, and records the schedules of the faster as the best."""
    report = state.report
    report.before, report.after = _profiles(state, first), _profiles(state, tuned)
    chosen = state.best_candidates()
    if not is_faster(report.after, report.before):
        report.after, chosen, tuned = report.before, state.first, first
    for task, log in state.logs.items():
        seconds = task.seconds_in(report.after)
        log.settle(log.timed(chosen[task], seconds), seconds)
    return tuned


def _profiles(state: RunState, model: Model) -> list[ModelProfile]:
    job = state.job
    timed = (model.executable.profile(job.inputs_at(x), _PROFILE_SECONDS) for x in job.points)
    return [ModelProfile(point, sum(calls), calls) for point, calls in zip(job.points, timed)]
