"""Rebuilds recorded schedules on this machine: `verify` checks them, `replay` times them too."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from math import inf
from pathlib import Path
from random import Random
from time import monotonic
from typing import Any

from tunecli.api.definitions import Arguments, Definitions, definitions_of
from tunecli.api.device import (
    Device,
    DeviceOptions,
    DeviceUse,
    device_for,
    device_for_task,
    target_set,
)
from tunecli.api.examiner import Examiner
from tunecli.api.fitting import for_target
from tunecli.api.inputs import Inputs, given_inputs
from tunecli.api.selection import Selection, by_task
from tunecli.dag.graph import Dag
from tunecli.dag.serial import dag_from_json
from tunecli.errors import RecordError, ScheduleError, TunecliError, warn
from tunecli.frontend.loader import split_name
from tunecli.frontend.workload import Definition, Function
from tunecli.measure.failure import TrialFailure
from tunecli.measure.local import LocalMeasurer
from tunecli.measure.pool import Pool
from tunecli.measure.services import Services, Timeouts
from tunecli.records.reader import LogReader
from tunecli.records.record import Candidate, ErrorKind, Phase, Record, Result, Retiming, Task
from tunecli.records.writer import LogWriter
from tunecli.reference.compare import Accuracy
from tunecli.search.choices import Chooser
from tunecli.search.individual import candidate_of
from tunecli.search.templates import TemplateSpace
from tunecli.stopwatch import Stopwatch

Args = Arguments | Mapping[str, Any] | Sequence[Any] | None

# Other people's schedules, and the loops as written, can be far slower than a search's.
_TIMEOUTS = Timeouts(build=120, run=600)
_BATCH = 16
_SEED = 2**31  # Other data than any search is likely to have had.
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
    accuracy: Accuracy | None = None  # Of one that was checked but could not be timed.

    @property
    def reason(self) -> str | None:
        """Why it failed, if it did."""
        return f"{self.result.error.label}: {self.result.message}" if self.result.error else None

    @property
    def seconds(self) -> float | None:
        if self.result.error:
            return None
        return self.result.estimate if self.estimated else min(self.result.costs)


@dataclass(frozen=True)
class _Job:
    definition: Definition
    device: Device
    records: Sequence[Record]

    @property
    def task(self) -> Task:
        """The task that times measured here belong to."""
        task = self.definition.task(str(self.device.target), self.device.machine)
        first = self.records[0]
        return replace(task, digest=first.task.digest) if first.candidate.variant else task

    def dag(self, record: Record) -> Dag:
        variant = record.candidate.variant
        if variant and variant.definition is None:
            raise ScheduleError(variant.fault)
        return (
            dag_from_json(variant.definition)
            if variant and variant.definition
            else self.definition.dag
        )

    def services(self, examiner: Examiner, candidate: Candidate) -> Services:
        """A definition that a reference found wrong stays so, unless one is there to ask again."""
        for record in self.records if candidate.variant and not self.definition.reference else ():
            result = record.result
            if result.phase == Phase.DEFINITION and record.candidate.identity == candidate.identity:
                raise TrialFailure(result.error, Phase.DEFINITION, result.message)
        return examiner.services(candidate)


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
    if callable(source) or split_name(str(source))[0].suffix == ".py":
        targets = target_set(target or "llvm").targets
        jobs = _sampled_jobs(
            source, arguments, [device_for(x, DeviceOptions(use=use)) for x in targets]
        )
    else:
        selection = Selection(record, everything=all)
        choose = partial(device_for_task, target=target, use=use)
        jobs = _recorded_jobs(source, selection, Definitions(workload, arguments), target, choose)
    if reference:
        jobs = [replace(j, definition=replace(j.definition, reference=reference)) for j in jobs]
    return [
        Verdict(each.number, each.task, f"{outcome.kind.label}: {outcome}")
        if isinstance(outcome, TrialFailure)
        else Verdict(each.number, each.task, None, outcome)
        for _, batch, measurer in _batches(jobs, inputs)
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
    jobs = _recorded_jobs(log, Selection(record, top, all), definitions, target, choose)
    writer = LogWriter(log if append else None)
    replayed = []
    for job, batch in _estimated_batches(jobs) if estimate else _run_batches(jobs, inputs):
        replayed += batch
        _store(writer, job, batch)
    return replayed


def _estimated_batches(jobs: Sequence[_Job]) -> Iterator[tuple[_Job, list[Replayed]]]:
    return ((job, [_estimated(job, record) for record in job.records]) for job in jobs)


def _run_batches(
    jobs: Sequence[_Job], inputs: Inputs | None
) -> Iterator[tuple[_Job, list[Replayed]]]:
    for obstacle, stand_in in {j.device.obstacle: j.device.stand_in for j in jobs}.items():
        if obstacle:
            warn(f"{obstacle}, so records are checked {stand_in} and nothing is measured")
    for job, batch, measurer in _batches(jobs, inputs):
        candidates = [each.candidate for each in batch]
        if job.device.machine is None:
            outcomes = (outcome for _, outcome in measurer.check(candidates))
            yield job, [_estimated(job, *pair) for pair in zip(batch, outcomes)]
        else:
            raced = measurer.race(candidates, monotonic() + _RACE_SECONDS * (4 + len(batch)), inf)
            yield job, [Replayed(each, result) for each, result in zip(batch, raced) if result]


def _estimated(
    job: _Job, record: Record, outcome: Accuracy | TrialFailure | None = None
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


def _store(log: LogWriter, job: _Job, batch: list[Replayed]) -> None:
    task, raced = job.task, []
    for each in batch:
        result = each.result
        record = Record(task, each.record.candidate, result, job.device.hardware, each.record.host)
        log.append(record)
        raced += [(record, Retiming(result.costs, result.timestamp))] if result.seconds else []
    log.retime(task, raced)


def _recorded_jobs(
    log: str | Path,
    selection: Selection,
    definitions: Definitions,
    target: str | None,
    choose: Callable[[Task], Device],
) -> list[_Job]:
    reader = LogReader(log)
    groups = by_task(for_target(selection.of(reader), target, reader.name, strict=False))
    for message in reader.warnings():
        warn(message)
    return [
        _Job(definitions.require(task), choose(task), records) for task, records in groups.items()
    ]


def _sampled_jobs(source: object, arguments: Arguments | None, devices: list[Device]) -> list[_Job]:
    jobs, rng, count = [], Random(0), 0
    for definition, device in product(
        definitions_of(source, [arguments] if arguments else []), devices
    ):
        template, task = definition.template, Task(definition.key, str(device.target))
        space = TemplateSpace(template, device.space) if template else device.space(definition.dag)
        choosers = [
            *map(Chooser, space.openings()),
            *(Chooser({}, rng) for _ in range(_SAMPLED_SCHEDULES)),
        ]
        drawn = [candidate_of(space.derive(chooser), chooser) for chooser in choosers]
        # Values that a template itself rules out are no fault.
        drawn = [each for each in drawn if not (each.variant and each.variant.fault)]
        first = template.samples[0].variant if template else None
        plain = [Candidate(x.steps, variant=first) for x in device.plain_schedules]
        distinct = {candidate.identity: candidate for candidate in plain + drawn}.values()
        records = [Record(task, c, Result([]), number=n) for n, c in enumerate(distinct, count + 1)]
        jobs.append(_Job(definition, device, records))
        count += len(records)
    return jobs


def _batches(
    jobs: Sequence[_Job], inputs: Inputs | None
) -> Iterator[tuple[_Job, Sequence[Record], LocalMeasurer]]:
    given = given_inputs(inputs, [job.definition.dag for job in jobs])
    with Pool(_TIMEOUTS, Stopwatch(), max(len(job.records) for job in jobs)) as pool:
        for job, own in zip(jobs, given):
            examiner = Examiner(job.definition, job.device, pool.stopwatch, own)
            examiner.prepare(_SEED, varied=any(each.candidate.variant for each in job.records))
            measurer = LocalMeasurer(pool, partial(job.services, examiner))
            for start in range(0, len(job.records), _BATCH):
                yield job, job.records[start : start + _BATCH], measurer
