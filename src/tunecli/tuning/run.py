"""Tunes tasks under one budget."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, inf
from time import monotonic

from tunecli.backends.choice import DeviceOptions, DeviceUse, device_for, target_set
from tunecli.frontend.tuned_sizes import at_sizes
from tunecli.frontend.workload import Definition
from tunecli.records.record import Task
from tunecli.records.writer import LogWriter
from tunecli.search.model import CostModel
from tunecli.search.task_scheduler import Budget, schedule_tasks
from tunecli.stopwatch import Stopwatch
from tunecli.target.target import Target
from tunecli.tuning.executor import open_executors
from tunecli.tuning.options import TuneOptions
from tunecli.tuning.reports import Observer, RunReport, TaskReport
from tunecli.tuning.shortlist import store_shortlist
from tunecli.tuning.task_run import DeviceContext, TaskRun, TuningContext, reference_seconds
from tunecli.validation.checker import require_memory
from tunecli.validation.inputs import given_inputs, sizes_of_inputs

# With no budget given, a task stops after these seconds, or this many trials without a gain.
DEFAULT_SECONDS = 60
DEFAULT_PATIENCE = 160
# The seconds that a run may go past its deadline, to find a first kernel or to check a winner.
_GRACE = 1.5


def tune_tasks(
    definitions: Sequence[Definition],
    options: TuneOptions,
    observer: Observer,
    stopwatch: Stopwatch,
) -> RunReport:
    """Tunes each definition for each device. The devices take turns, with equal budgets."""
    targets = target_set(options.targets, options.target_host)
    host, interrupted = host_of(options), False
    told = sizes_of_inputs(options.inputs, [definition.dag for definition in definitions])
    definitions = _distinct(at_sizes(definitions, {**told, **(options.sizes or {})}))
    for definition in definitions:
        seconds = reference_seconds((options.seconds or inf) / len(definitions))
        require_memory(definition.dag, Task(definition.key, "").title, seconds)
    given = given_inputs(options.inputs, [definition.dag for definition in definitions])
    with open_executors(targets.targets, options, stopwatch) as executors:
        groups = [[TaskReport(each, x.device) for each in definitions] for x in executors]
        reports = [report for group in groups for report in group]
        log = LogWriter(options.log, retain=False)
        context = TuningContext(log, observer, stopwatch, options.seed, host, options.rewrites)
        whole, stopwatch.on_phase = _whole_budget(options, stopwatch), observer.entered
        try:
            observer.began(whole, f"the host is '{host}': {targets.host_rule}")
            for number, (executor, group) in enumerate(zip(executors, groups)):
                budget = _part(whole, len(groups) - number, sum(each.trials for each in reports))
                shared = DeviceContext(executor, CostModel(options.seed), budget, len(group))
                runs = [TaskRun(each, own, context, shared) for each, own in zip(group, given)]
                _tune_device(runs, budget, options)
        except KeyboardInterrupt:
            interrupted = True
    return RunReport(reports, stopwatch.elapsed, stopwatch.totals(), interrupted, host)


def host_of(options: TuneOptions) -> str:
    """The host target that records name."""
    host = target_set(options.targets, options.target_host).host or Target("llvm")
    return str(device_for(host, DeviceOptions(use=DeviceUse.NEVER)).target)


def _distinct(definitions: Sequence[Definition]) -> list[Definition]:
    """Merges equal definitions, adding their weights."""
    found: dict[Task, Definition] = {}
    for definition in definitions:
        task = definition.task("", None)
        earlier = found[task].weight if task in found else 0
        found[task] = replace(definition, weight=earlier + definition.weight)
    return list(found.values())


def _whole_budget(options: TuneOptions, stopwatch: Stopwatch) -> Budget:
    if options.seconds is None and options.trials is None:
        patience = options.early_stopping or DEFAULT_PATIENCE
        return Budget(patience=patience, seconds_each=DEFAULT_SECONDS)
    end = stopwatch.started + (options.seconds or inf)
    return Budget(end, end + _GRACE, options.trials, options.early_stopping)


def _part(budget: Budget, parts: int, trials_spent: int) -> Budget:
    """The first of `parts` equal parts of what is left of the budget."""
    now = monotonic()
    trials = budget.trials and ceil(max(budget.trials - trials_spent, 0) / parts)
    return replace(budget, deadline=now + (budget.deadline - now) / parts, trials=trials)


def _tune_device(runs: Sequence[TaskRun], budget: Budget, options: TuneOptions) -> None:
    if options.trials == 0 or runs[0].report.device.machine is None:
        for number, run in enumerate(runs):
            part = _part(budget, len(runs) - number, sum(each.report.trials for each in runs))
            deadline = min(part.deadline, monotonic() + part.seconds_each)
            run.report.stop = store_shortlist(run, replace(part, deadline=deadline))
            run.report_winners_power()
            run.report.why_reference_not_timed = "this run timed no kernel to compare it with"
        return
    # A kernel's small sizes matter as much as its large ones, though they take less time.
    evenly = options.evenly or any(run.report.task.sizes for run in runs)
    schedule_tasks([run.budget for run in runs], budget, evenly)
    for run in runs:
        run.finish()
    for run in runs:
        if options.cluster:
            run.report.why_reference_not_timed = "the kernel was timed on another machine"
        else:
            run.time_reference(budget.deadline + _GRACE / 2)
    end = min(budget.deadline + _GRACE / 2, monotonic() + _GRACE)
    for run in runs:
        run.time_untuned(end)
