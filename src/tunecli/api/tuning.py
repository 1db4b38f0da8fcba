"""Tunes tasks under one budget."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import ceil, inf
from pathlib import Path
from time import monotonic
from typing import Any

from tunecli.api.cases import checked_case
from tunecli.api.definitions import Arguments, workloads_of
from tunecli.api.device import DeviceOptions, GpuUse, device_for
from tunecli.api.reports import Observer, RunReport, TaskReport
from tunecli.api.shortlist import Shortlist
from tunecli.dag.serial import dag_to_json, digest
from tunecli.errors import CheckError, TunecliError, WorkloadError
from tunecli.frontend.workload import Definition, Function
from tunecli.measure.failure import TrialFailure
from tunecli.measure.local import LocalMeasurer
from tunecli.measure.pool import Pool
from tunecli.measure.services import Timeouts
from tunecli.records.record import Candidate, Record, Result, Task
from tunecli.records.related import nearby_shapes, same_shape
from tunecli.records.writer import LogWriter
from tunecli.runtime.kernel import Kernel
from tunecli.search.evolution import Evolution
from tunecli.search.tuner import Budget, Stop, Tuner
from tunecli.stopwatch import Stopwatch
from tunecli.target.cpu import MOST_THREADS

# With no budget at all: the most seconds that a task gets, and trials that it goes without gain.
DEFAULT_SECONDS = 60
DEFAULT_PATIENCE = 160
# How far past its time a run may go to find a first kernel.
_GRACE = 1.5


@dataclass(frozen=True)
class TuneOptions:
    targets: Sequence[str] = ("llvm",)
    seconds: float | None = None
    trials: int | None = None
    early_stopping: int | None = None
    log: str | Path | None = None
    seed: int = 0
    threads: int | None = None
    timeouts: Timeouts = field(default_factory=Timeouts)
    require_device: bool = False
    flush_l2: bool = False

    def __post_init__(self) -> None:
        limits = {
            "seconds": (self.seconds, 1e-9, inf),
            "trials": (self.trials, 0, inf),
            "early_stopping": (self.early_stopping, 1, inf),
            "seed": (self.seed, 0, inf),
            "threads": (self.threads, 1, MOST_THREADS),
            "build_timeout": (self.timeouts.build, 1e-9, 1e6),
            "run_timeout": (self.timeouts.run, 1e-9, 1e6),
        }
        for name, (value, least, most) in limits.items():
            if value is not None and not (
                isinstance(value, int | float) and least <= value <= most
            ):
                raise TunecliError(f"{value!r} is not a valid value for {name}")


def tune(
    workload: Function | str | Path,
    args: Sequence[Any] | Mapping[str, Any] = (),
    *,
    target: str = "llvm",
    seconds: float | None = None,
    trials: int | None = None,
    early_stopping: int | None = None,
    log: str | Path | None = None,
    seed: int = 0,
    threads: int | None = None,
    reference: Function | None = None,
    build_timeout: float = Timeouts.build,
    run_timeout: float = Timeouts.run,
    require_device: bool = False,
    flush_l2: bool = False,
) -> Kernel:
    """Tunes a workload function, or `"FILE.py:NAME"`, and returns the fastest kernel.

    The options are those of `tunecli tune`, except that no log is written unless one is named.
    """
    timeouts = Timeouts(build_timeout, run_timeout)
    options = TuneOptions((target,), seconds, trials, early_stopping, log, seed, threads, timeouts)
    options = replace(options, require_device=require_device, flush_l2=flush_l2)
    stopwatch, workloads = Stopwatch(), workloads_of(workload)
    if len(workloads) > 1:
        names = ", ".join(each.name for each in workloads)
        raise WorkloadError(f"{workload} has several workloads ({names}); add :NAME to choose one")
    definition = Arguments.of(args).define(workloads[0])
    definition = replace(definition, reference=reference or definition.reference)
    run = tune_tasks([definition], options, Observer(), stopwatch)
    if run.interrupted:
        raise KeyboardInterrupt
    (report,) = run.tasks
    if report.best is None:
        raise CheckError(why_no_kernel(report))
    executable = report.device.executable(definition.dag, report.best.candidate)
    return Kernel(report.task.name, definition.dag, executable)


def why_no_kernel(report: TaskReport) -> str:
    for (kind, message), _ in report.failures.most_common(1):
        return (
            f"no valid kernel was found for {report.task.title}: "
            f"{report.errors[kind]} of {report.trials} trials failed as {kind}: {message}"
        )
    remedy = "--trials" if report.stop is Stop.TRIALS else "--time"
    return f"the budget ended before a kernel of {report.task.title} was checked; raise {remedy}"


def tune_tasks(
    definitions: Sequence[Definition],
    options: TuneOptions,
    observer: Observer,
    stopwatch: Stopwatch,
) -> RunReport:
    """Tunes each definition for each target. A task gets an even share of what budget is left."""
    use = GpuUse.REQUIRED if options.require_device else GpuUse.IF_PRESENT
    choice = DeviceOptions(options.threads, use, options.flush_l2)
    devices = [device_for(target, choice) for target in options.targets]
    reports: dict[Task, TaskReport] = {}
    for definition in definitions:
        data = dag_to_json(definition.dag)
        for device in devices:
            task = Task(definition.key, str(device.target), digest(data), device.machine, data)
            reports.setdefault(task, TaskReport(task, definition, device))
    tasks, interrupted = list(reports.values()), False
    with Pool(options.timeouts, stopwatch) as pool:
        run = _Run(options, LogWriter(options.log), pool, observer, stopwatch)
        try:
            for number, report in enumerate(tasks):
                run.tune(report, run.budget(len(tasks) - number, sum(r.trials for r in tasks)))
        except KeyboardInterrupt:
            interrupted = True
    return RunReport(tasks, stopwatch.elapsed, stopwatch.totals(), interrupted)


@dataclass(frozen=True)
class _Run:
    options: TuneOptions
    log: LogWriter
    pool: Pool
    observer: Observer
    stopwatch: Stopwatch

    def budget(self, tasks_left: int, trials_spent: int) -> Budget:
        options, now = self.options, monotonic()
        if options.seconds is None and options.trials is None:
            return Budget(
                now + DEFAULT_SECONDS, inf, None, options.early_stopping or DEFAULT_PATIENCE
            )
        end = self.stopwatch.started + (options.seconds or inf)
        trials = options.trials and ceil(max(options.trials - trials_spent, 0) / tasks_left)
        return Budget(now + (end - now) / tasks_left, end + _GRACE, trials, options.early_stopping)

    def tune(self, report: TaskReport, budget: Budget) -> None:
        task, device = report.task, report.device
        blank = Record(task, Candidate([]), Result([]), device.hardware)
        evolution = Evolution(device.space(report.definition.dag), self.options.seed)

        def on_trial(record: Record) -> None:
            report.count(record)
            report.best = tuner.summary.best
            self.observer.measured(report, record)

        measurer = LocalMeasurer(self.pool, lambda _: services)
        tuner = Tuner(blank, evolution, measurer, self.log, self.stopwatch, on_trial)
        earlier = [record for record in self.log.records if record.task == task]
        tuner.resume(
            earlier, same_shape(self.log.records, task), nearby_shapes(self.log.records, task)
        )
        report.resumed, report.best, report.stop = (
            len(earlier),
            tuner.summary.best,
            Stop.INTERRUPTED,
        )
        self.observer.started(report, budget.deadline, budget.trials)
        try:
            with self.stopwatch.phase("reference"):
                case = checked_case(report.definition, self.options.seed, budget.last_chance)
        except TimeoutError:
            report.stop = Stop.TIME
            return
        services = device.services(task.definition or {}, [case], searching=True)
        if self.options.trials == 0 or device.machine is None:
            report.stop = self._shortlist(measurer, report, blank, earlier, budget)
            return
        stop = tuner.run(budget)
        report.best = tuner.summary.best
        with self.stopwatch.phase("finals"):
            self._characterise(measurer, report, min(budget.last_chance, monotonic() + _GRACE))
        report.stop = stop

    def _shortlist(
        self,
        measurer: LocalMeasurer,
        report: TaskReport,
        blank: Record,
        earlier: list[Record],
        budget: Budget,
    ) -> Stop:
        evolution = Evolution(report.device.space(report.definition.dag), self.options.seed)
        for record in earlier:
            evolution.exclude(record.candidate)

        def on_trial(record: Record) -> None:
            if budget.trials != 0 or record.result.error:
                report.count(record)
                self.observer.measured(report, record)

        tools = measurer, self.log, self.stopwatch
        return Shortlist(report, blank, evolution, *tools, on_trial).run(budget)

    def _characterise(self, measurer: LocalMeasurer, report: TaskReport, deadline: float) -> None:
        """The winner's error and the untuned time, as far as there is time for them."""
        seconds = report.best.seconds if report.best else None
        if report.best and seconds and monotonic() + seconds < deadline:
            for _, outcome in measurer.check([report.best.candidate]):
                report.accuracy = None if isinstance(outcome, TrialFailure) else outcome
            report.untuned = measurer.untuned(report.best.candidate, deadline)
