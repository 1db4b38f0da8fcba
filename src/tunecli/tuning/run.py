"""Tunes tasks under one budget."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, inf
from time import monotonic

from tunecli.backends.choice import DeviceOptions, DeviceUse, device_for, target_set
from tunecli.backends.device import Device
from tunecli.frontend.workload import Definition
from tunecli.records.record import Task
from tunecli.records.writer import LogWriter
from tunecli.reference.inputs import Given
from tunecli.search.model import CostModel
from tunecli.search.task_scheduler import Budget, schedule_tasks
from tunecli.stopwatch import Stopwatch
from tunecli.target.target import Target
from tunecli.tuning.executor import open_bench
from tunecli.tuning.options import TuneOptions
from tunecli.tuning.reports import Observer, RunReport, TaskReport
from tunecli.tuning.task_run import TaskRun, TuningContext, reference_seconds
from tunecli.validation.cases import require_memory
from tunecli.validation.inputs import given_inputs

# With no budget at all: the most seconds that a task gets, and trials that it goes without gain.
DEFAULT_SECONDS = 60
DEFAULT_PATIENCE = 160
# How far past its time a run may go, to find a first kernel or to check the last.
_GRACE = 1.5


def tune_tasks(
    definitions: Sequence[Definition],
    options: TuneOptions,
    observer: Observer,
    stopwatch: Stopwatch,
) -> RunReport:
    """Tunes each definition for each device. The devices take turns, with equal budgets."""
    targets = target_set(options.targets, options.target_host)
    host = str(
        device_for(targets.host or Target("llvm"), DeviceOptions(use=DeviceUse.NEVER)).target
    )
    definitions = _distinct(definitions)
    for definition in definitions:
        seconds = reference_seconds((options.seconds or inf) / len(definitions))
        require_memory(definition.dag, Task(definition.key, "").title, seconds)
    given = given_inputs(options.inputs, [definition.dag for definition in definitions])
    use = DeviceUse.REQUIRED if options.require_device else DeviceUse.IF_PRESENT
    choice, interrupted = DeviceOptions(options.threads, use, options.flush_l2), False
    with open_bench(options.cluster, options.timeouts, stopwatch) as bench:
        devices = [bench.device(target, choice) for target in targets.targets]
        groups = [[_report(each, device) for each in definitions] for device in devices]
        reports = [report for group in groups for report in group]
        log = LogWriter(options.log, retain=False)
        shop = TuningContext(bench, log, observer, stopwatch, options.seed, host)
        whole = _whole_budget(options, stopwatch)
        try:
            observer.began(whole, f"the host is '{host}': {targets.host_rule}")
            for number, group in enumerate(groups):
                budget = _part(whole, len(groups) - number, sum(each.trials for each in reports))
                _tune_device(group, given, shop, budget, options)
        except KeyboardInterrupt:
            interrupted = True
    return RunReport(reports, stopwatch.elapsed, stopwatch.totals(), interrupted, host)


def _distinct(definitions: Sequence[Definition]) -> list[Definition]:
    """A task that is listed twice runs twice as often."""
    found: dict[Task, Definition] = {}
    for definition in definitions:
        earlier = found.get(task := definition.task("", None))
        found[task] = replace(
            definition, weight=definition.weight + (earlier.weight if earlier else 0)
        )
    return list(found.values())


def _report(definition: Definition, device: Device) -> TaskReport:
    return TaskReport(definition.task(str(device.target), device.machine), definition, device)


def _whole_budget(options: TuneOptions, stopwatch: Stopwatch) -> Budget:
    if options.seconds is None and options.trials is None:
        patience = options.early_stopping or DEFAULT_PATIENCE
        return Budget(patience=patience, seconds_each=DEFAULT_SECONDS)
    end = stopwatch.started + (options.seconds or inf)
    return Budget(end, end + _GRACE, options.trials, options.early_stopping)


def _part(budget: Budget, parts: int, trials_spent: int) -> Budget:
    """The first of so many equal parts of what is left."""
    now = monotonic()
    trials = budget.trials and ceil(max(budget.trials - trials_spent, 0) / parts)
    return replace(budget, deadline=now + (budget.deadline - now) / parts, trials=trials)


def _tune_device(
    reports: Sequence[TaskReport],
    given: Sequence[Given],
    shop: TuningContext,
    budget: Budget,
    options: TuneOptions,
) -> None:
    model, count = CostModel(shop.seed), len(reports)
    runs = [TaskRun(report, shop, own, model, budget, count) for report, own in zip(reports, given)]
    if options.trials == 0 or reports[0].device.machine is None:
        for number, run in enumerate(runs):
            part = _part(budget, count - number, sum(report.trials for report in reports))
            run.shortlist(
                replace(part, deadline=min(part.deadline, monotonic() + part.seconds_each))
            )
        return
    schedule_tasks([run.share for run in runs], budget, options.evenly)
    for run in runs:
        run.finish()
    end = min(budget.deadline + _GRACE / 2, monotonic() + _GRACE)
    for run in runs:
        run.time_untuned(end)
