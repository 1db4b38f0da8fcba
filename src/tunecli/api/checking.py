"""Rebuilds recorded schedules on this machine: `verify` checks them, `replay` times them too."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from random import Random
from statistics import median
from time import monotonic
from typing import Any

from tunecli.api.cases import checked_case
from tunecli.api.definitions import Arguments, Definitions, workloads_of
from tunecli.api.device import Device, device_for, device_for_task
from tunecli.api.selection import Selection, by_task
from tunecli.dag.serial import dag_to_json, digest
from tunecli.errors import RecordError, warn
from tunecli.frontend.loader import split_name
from tunecli.frontend.workload import Definition, Function
from tunecli.measure.local import LocalMeasurer, Timeouts, TrialFailure
from tunecli.records.reader import LogReader
from tunecli.records.record import Candidate, Record, Result, Retiming, Task
from tunecli.records.writer import LogWriter
from tunecli.reference.compare import Accuracy
from tunecli.schedule.steps import steps_of
from tunecli.search.choices import Chooser
from tunecli.stopwatch import Stopwatch

Args = Arguments | Mapping[str, Any] | Sequence[Any] | None

# Other people's schedules, and the loops as written, can be far slower than a search's.
_TIMEOUTS = Timeouts(build=120, run=600)
_BATCH = 16
_SAMPLED_SCHEDULES = 8
_RACE_SECONDS = 0.25


@dataclass(frozen=True)
class Verdict:
    """`reason` says why a schedule failed. Those of a workload file are numbered like records."""

    record: int
    task: Task
    reason: str | None
    accuracy: Accuracy | None = None


@dataclass(frozen=True)
class Replayed:
    record: Record
    result: Result
    estimated: bool = False

    @property
    def reason(self) -> str | None:
        """Why it failed, if it did."""
        return f"{self.result.error.label}: {self.result.message}" if self.result.error else None

    @property
    def seconds(self) -> float | None:
        if self.result.error:
            return None
        return self.result.estimate if self.estimated else median(self.result.costs)


@dataclass(frozen=True)
class _Job:
    definition: Definition
    device: Device
    records: Sequence[Record]

    @property
    def task(self) -> Task:
        """The task that times measured here belong to."""
        data, device = dag_to_json(self.definition.dag), self.device
        return Task(self.definition.key, str(device.target), digest(data), device.machine, data)


def verify(
    source: str | Path | Function = "records.json",
    *,
    record: int | None = None,
    all: bool = False,
    workload: str | Path | Function | None = None,
    args: Args = None,
    target: str | None = None,
    reference: Function | None = None,
) -> list[Verdict]:
    """Checks records against numpy; or a workload, under its plain schedule and random ones."""
    arguments = None if args is None else Arguments.of(args)
    if callable(source) or split_name(str(source))[0].suffix == ".py":
        jobs = _sampled_jobs(source, arguments or Arguments(), device_for(target or "llvm"))
    else:
        selection = Selection(record, everything=all)
        jobs = _recorded_jobs(source, selection, Definitions(workload, arguments), target)
    if reference:
        jobs = [replace(j, definition=replace(j.definition, reference=reference)) for j in jobs]
    return [
        Verdict(each.number, each.task, f"{outcome.kind.label}: {outcome}")
        if isinstance(outcome, TrialFailure)
        else Verdict(each.number, each.task, None, outcome)
        for _, batch, measurer in _batches(jobs)
        for each, outcome in zip(batch, measurer.check([r.candidate for r in batch]))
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
) -> list[Replayed]:
    """Checks records and times them in turns, or with `estimate` only asks the analytic model."""
    definitions = Definitions(workload, None if args is None else Arguments.of(args))
    if append and str(log) == "-":
        raise RecordError("--append needs a file, not standard input")
    jobs = _recorded_jobs(log, Selection(record, top, all), definitions, target)
    writer = LogWriter(log if append else None)
    replayed = []
    for job, batch, measurer in _batches(jobs):
        candidates = [each.candidate for each in batch]
        if estimate:
            results = [
                _estimated(job, *pair) for pair in zip(candidates, measurer.check(candidates))
            ]
        else:
            raced = measurer.race(candidates, monotonic() + _RACE_SECONDS * (1 + len(batch)), inf)
            results = [result for result in raced if result]
        replayed += [Replayed(each, result, estimate) for each, result in zip(batch, results)]
        _store(writer, job, candidates, results)
    return replayed


def _estimated(job: _Job, candidate: Candidate, outcome: Accuracy | TrialFailure) -> Result:
    if isinstance(outcome, TrialFailure):
        return outcome.result()
    space = job.device.space(job.definition.dag)
    return Result.estimated(space.describe(space.replay(candidate)).seconds)


def _store(log: LogWriter, job: _Job, candidates: list[Candidate], results: list[Result]) -> None:
    task, raced = job.task, []
    for candidate, result in zip(candidates, results):
        record = Record(task, candidate, result, job.device.hardware)
        log.append(record)
        raced += [(record, Retiming(result.costs, result.timestamp))] if result.seconds else []
    log.retime(task, raced)


def _recorded_jobs(
    log: str | Path, selection: Selection, definitions: Definitions, target: str | None
) -> list[_Job]:
    reader = LogReader(log)
    groups = by_task(selection.of(reader))
    for message in reader.warnings():
        warn(message)
    return [
        _Job(definitions.require(task), device_for_task(task, target), records)
        for task, records in groups.items()
    ]


def _sampled_jobs(source: object, arguments: Arguments, device: Device) -> list[_Job]:
    jobs, rng, count = [], Random(0), 0
    for workload in workloads_of(source):
        definition = arguments.define(workload)
        space, task = device.space(definition.dag), Task(definition.key, str(device.target))
        schedules = [space.derive(Chooser({}, rng)) for _ in range(_SAMPLED_SCHEDULES)]
        drawn = [Candidate([]), *(Candidate(steps_of(s.state), s.layout) for s in schedules)]
        distinct = {candidate.identity: candidate for candidate in drawn}.values()
        records = [Record(task, c, Result([]), number=n) for n, c in enumerate(distinct, count + 1)]
        jobs.append(_Job(definition, device, records))
        count += len(records)
    return jobs


def _batches(jobs: Sequence[_Job]) -> Iterator[tuple[_Job, Sequence[Record], LocalMeasurer]]:
    builders = max(len(job.records) for job in jobs)
    with LocalMeasurer(_TIMEOUTS, Stopwatch(), builders) as measurer:
        for job in jobs:
            case = checked_case(job.definition, seed=1)
            measurer.prepare(dag_to_json(job.definition.dag), job.device.cpu, case)
            for start in range(0, len(job.records), _BATCH):
                yield job, job.records[start : start + _BATCH], measurer
