"""Tunes a model under one budget, which also covers importing it and checking it at the end."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from math import inf
from time import monotonic
from typing import Any

from tunecli.backends.cpu import CpuDevice
from tunecli.measure.worker_queue import RequestQueue
from tunecli.records.selection import best_records
from tunecli.records.writer import LogWriter
from tunecli.runtime.model.model import Model
from tunecli.search.task_scheduler import Budget
from tunecli.search.tuner import Stop
from tunecli.stopwatch import Stopwatch
from tunecli.tuning.model.first_choices import first_choices
from tunecli.tuning.model.importing import open_and_import
from tunecli.tuning.model.in_place import InPlaceTuner
from tunecli.tuning.model.isolated import keep_faster, log_estimates, tune_isolated
from tunecli.tuning.model.job import ModelJob, model_device, model_job
from tunecli.tuning.model.report import ModelObserver, ModelReport
from tunecli.tuning.model.saving import save_for_compile
from tunecli.tuning.model.state import RunState
from tunecli.tuning.model.tasks import LayerTask, schedules_of
from tunecli.tuning.model.untimed import linked, open_queue, skipped_check
from tunecli.tuning.model.whole_check import check_whole, start_references
from tunecli.tuning.options import TuneOptions
from tunecli.tuning.reports import RunReport
from tunecli.tuning.run import DEFAULT_PATIENCE, DEFAULT_SECONDS
from tunecli.validation.models.expected import ModelCase

# Linking and checking the result get this multiple of their time at the start, and these seconds.
_RESERVE_FACTOR, _RESERVE_SECONDS = 1.2, 0.3


def tune_model(
    what: Any, options: TuneOptions, observer: ModelObserver, stopwatch: Stopwatch
) -> ModelReport:
    """`what` is an ONNX file or a ModelProto. A wrong result is a CheckError. After Ctrl-C the
    report has the best schedules so far, which the log has too, and no model or check."""
    model = open_and_import(what, options)
    device, log = model_device(model.plan, options), LogWriter(options.log, retain=False)
    job = model_job(model, device, options, best_records(log.records, options.rewrites))
    report = tune_job(job, job.tasks, log, observer, stopwatch)
    if report.model:
        save_for_compile(job)
    return report


def tune_job(
    job: ModelJob,
    tuned: Sequence[LayerTask],
    log: LogWriter,
    observer: ModelObserver,
    stopwatch: Stopwatch,
) -> ModelReport:
    """The job's other tasks keep the schedules that the log has."""
    job.require_memory()
    state, budget = RunState(job, tuned, log, observer, stopwatch), _budget(job.options, stopwatch)
    observer.planned(state.report)
    observer.began(budget, f"the host is '{state.host}'")
    stopwatch.on_phase, stop = observer.entered, Stop.INTERRUPTED
    try:
        with open_queue(job) as queue:
            stop = _ModelRun(state, queue).run(budget)
    except KeyboardInterrupt:
        state.report.schedules, state.report.check = schedules_of(state.best_candidates()), None
    reports = [report for own in state.report.tasks.values() for report in own]
    for report in reports:
        report.stop = report.stop or stop
        report.power = report.accuracy.power if report.accuracy else report.power
    totals, interrupted = stopwatch.totals(), stop is Stop.INTERRUPTED
    state.report.run = RunReport(reports, stopwatch.elapsed, totals, interrupted, state.host)
    return state.report


def _budget(options: TuneOptions, stopwatch: Stopwatch) -> Budget:
    seconds, patience = options.seconds or inf, options.early_stopping
    if options.seconds is None and options.trials is None:
        seconds, patience = DEFAULT_SECONDS, patience or DEFAULT_PATIENCE
    end = stopwatch.started + seconds
    return Budget(end, end, options.trials, patience)


class _ModelRun:
    def __init__(self, state: RunState, queue: RequestQueue) -> None:
        self._state, self._job, self._queue = state, state.job, queue
        self._expected: Future[list[ModelCase]] | None = None

    def run(self, budget: Budget) -> Stop:
        state, job = self._state, self._job
        if job.can_run:
            self._expected = start_references(job, self._queue)
        with state.stopwatch.phase("first choices"):
            state.begin_with(first_choices(job, self._queue))
        with state.stopwatch.phase("reference"):
            if self._expected:
                self._expected.exception()
        # A model that is imported wrongly fails now, and not when the budget is spent.
        start, first = monotonic(), self._checked_model()
        reserve = _RESERVE_FACTOR * (monotonic() - start) + _RESERVE_SECONDS
        budget = replace(budget, deadline=budget.deadline - reserve)
        if job.options.trials == 0 or not state.logs:
            log_estimates(state)
            state.report.model = first
            return Stop.TRIALS
        if first and isinstance(job.device, CpuDevice) and not job.options.cluster:
            program = first.executable.program
            del first  # Its weights take as much memory as those of the tuner.
            stop = self._in_place(InPlaceTuner(state, job.device, program), budget)
            state.report.model = self._checked_model()
            return stop
        state.report.model = self._isolated(first, budget)
        return Stop.TIME

    def _isolated(self, first: Model | None, budget: Budget) -> Model | None:
        state, job = self._state, self._job
        self._queue.close()
        log_estimates(state)
        tune_isolated(state, budget)
        tuned = self._checked_model()
        if first and tuned and job.device.machine and not job.options.cluster:
            tuned = keep_faster(state, first, tuned)
            state.report.schedules = schedules_of(state.best_candidates())
        return tuned

    def _in_place(self, tuner: InPlaceTuner, budget: Budget) -> Stop:
        seconds = tuner.final_seconds(budget)
        try:
            stop = tuner.search(self._queue, replace(budget, deadline=budget.deadline - seconds))
            self._queue.close()
            with self._state.stopwatch.phase("finals"):
                tuner.race(min(monotonic() + 2 * seconds, budget.deadline))
        finally:
            tuner.settle()
        self._state.observer.profiled(self._state.report)
        return stop

    def _checked_model(self) -> Model | None:
        """With the best schedules so far. None if this machine cannot run it."""
        report = self._state.report
        report.schedules, report.check = schedules_of(self._state.best_candidates()), None
        if self._expected is None:
            report.check = skipped_check(self._job)
            return None
        with self._state.stopwatch.phase("check"):
            model = linked(self._job, report.schedules)
            report.check = check_whole(self._job, report.schedules, model, self._expected)
        return model
