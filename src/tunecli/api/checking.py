"""Rebuilds recorded schedules on this machine: `verify` checks them, `replay` times them too."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from pathlib import Path
from time import monotonic
from typing import Any

from tunecli.backends.choice import (
    DeviceOptions,
    DeviceUse,
    device_for,
    device_for_task,
    target_set,
)
from tunecli.errors import RecordError, ScheduleError, TunecliError, warn
from tunecli.frontend.definitions import Arguments, Definitions, is_source
from tunecli.frontend.workload import Function
from tunecli.measure.failure import TrialFailure
from tunecli.records.record import ErrorKind, Phase, Record, Result, Retiming, Task
from tunecli.records.selection import Selection
from tunecli.records.writer import LogWriter
from tunecli.reference.compare import Accuracy
from tunecli.validation.inputs import Inputs
from tunecli.validation.jobs import Job, batches_of, recorded_jobs, sampled_jobs

Args = Arguments | Mapping[str, Any] | Sequence[Any] | None

_RACE_SECONDS = 0.25


@dataclass(frozen=True)
class Verdict:
    """`reason` says why a schedule failed. Those of a workload file are numbered like records."""

    record: int
    task: Task
    reason: str | None
    accuracy: Accuracy | None = None

    @property
    def unchecked(self) -> str:
        """Why passing says nothing of the schedule, if that is so."""
        return self.accuracy.power.weakness if self.accuracy else ""


@dataclass(frozen=True)
class Replayed:
    record: Record
    result: Result
    estimated: bool = False
    accuracy: Accuracy | None = None  # Of one that was checked but could not be timed.
    unchecked: str = ""  # Why passing the check says nothing of it, if that is so.

    @property
    def reason(self) -> str | None:
        """Why it failed, if it did."""
        return f"{self.result.error.label}: {self.result.message}" if self.result.error else None

    @property
    def seconds(self) -> float | None:
        if self.result.error:
            return None
        return self.result.estimate if self.estimated else min(self.result.costs)


def verify(
    source: str | Path | Function = "records.json",
    *,
    record: int | None = None,
    all: bool = False,
    workload: str | Path | Function | None = None,
    args: Args = None,
    target: str | None = None,
    reference: Function | None = None,
    inputs: Inputs | None = None,
    require_device: bool = False,
) -> list[Verdict]:
    """Checks records against numpy; or a workload, under its plain schedule and random ones."""
    arguments = None if args is None else Arguments.of(args)
    use = DeviceUse.REQUIRED if require_device else DeviceUse.IF_PRESENT
    if is_source(source):
        targets = target_set(target or "llvm").targets
        jobs = sampled_jobs(
            source, arguments, [device_for(x, DeviceOptions(use=use)) for x in targets]
        )
    else:
        selection = Selection(record, everything=all)
        choose = partial(device_for_task, target=target, use=use)
        jobs = recorded_jobs(
            str(source), selection, Definitions(workload, arguments), target, choose
        )
    if reference:
        jobs = [replace(j, definition=replace(j.definition, reference=reference)) for j in jobs]
    return [
        Verdict(each.number, each.task, f"{outcome.kind.label}: {outcome}")
        if isinstance(outcome, TrialFailure)
        else Verdict(each.number, each.task, None, outcome)
        for _, batch, measurer, _ in batches_of(jobs, inputs)
        for each, (_, outcome) in zip(batch, measurer.check([r.candidate for r in batch]))
    ]


def replay(
    log: str | Path = "records.json",
    *,
    record: int | None = None,
    top: int = 1,
    all: bool = False,
    workload: str | Path | Function | None = None,
    args: Args = None,
    target: str | None = None,
    estimate: bool = False,
    append: bool = False,
    require_device: bool = False,
    flush_l2: bool = False,
    inputs: Inputs | None = None,
) -> list[Replayed]:
    """Checks records and times them in turns. With `estimate` it only asks the analytic model;
    with no GPU for a GPU's records, it checks them in the emulator and asks the model too."""
    definitions = Definitions(workload, None if args is None else Arguments.of(args))
    if append and str(log) == "-":
        raise RecordError("--append needs a file, not standard input")
    if estimate and require_device:
        raise TunecliError("--estimate and --require-device exclude each other; give one of them")
    use = (
        DeviceUse.NEVER
        if estimate
        else DeviceUse.REQUIRED
        if require_device
        else DeviceUse.IF_PRESENT
    )
    choose = partial(device_for_task, target=target, use=use, flush_l2=flush_l2)
    jobs = recorded_jobs(log, Selection(record, top, all), definitions, target, choose)
    writer = LogWriter(log if append else None)
    replayed = []
    for job, batch in _estimated_batches(jobs) if estimate else _run_batches(jobs, inputs):
        replayed += batch
        _store(writer, job, batch)
    return replayed


def _estimated_batches(jobs: Sequence[Job]) -> Iterator[tuple[Job, list[Replayed]]]:
    return ((job, [_estimated(job, record) for record in job.records]) for job in jobs)


def _run_batches(
    jobs: Sequence[Job], inputs: Inputs | None
) -> Iterator[tuple[Job, list[Replayed]]]:
    for obstacle, stand_in in {
        j.device.why_not_timed: j.device.where_checked for j in jobs
    }.items():
        if obstacle:
            warn(f"{obstacle}, so records are checked {stand_in} and nothing is measured")
    for job, batch, measurer, power in batches_of(jobs, inputs):
        candidates = [each.candidate for each in batch]
        if job.device.machine is None:
            outcomes = (outcome for _, outcome in measurer.check(candidates))
            replayed = [_estimated(job, *pair) for pair in zip(batch, outcomes)]
        else:
            raced = measurer.race(candidates, monotonic() + _RACE_SECONDS * (4 + len(batch)), inf)
            replayed = [Replayed(each, result) for each, result in zip(batch, raced) if result]
        yield job, [x if x.reason else replace(x, unchecked=power.weakness) for x in replayed]


def _estimated(
    job: Job, record: Record, outcome: Accuracy | TrialFailure | None = None
) -> Replayed:
    if isinstance(outcome, TrialFailure):
        return Replayed(record, outcome.result(), True)
    try:
        space = job.device.space(job.dag(record))
        seconds = space.describe(space.replay(record.candidate)).seconds
    except ScheduleError as error:
        failure = TrialFailure(ErrorKind.INSTANTIATION, Phase.BUILD, str(error))
        return Replayed(record, failure.result(), True)
    return Replayed(record, Result.estimated(seconds), True, outcome)


def _store(log: LogWriter, job: Job, batch: list[Replayed]) -> None:
    task, raced = job.task, []
    for each in batch:
        result = each.result
        record = Record(task, each.record.candidate, result, job.device.hardware, each.record.host)
        log.append(record)
        raced += [(record, Retiming(result.costs, result.timestamp))] if result.seconds else []
    log.retime(task, raced)
