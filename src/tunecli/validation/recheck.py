"""Rebuilds schedules on this machine, from a log or drawn at random, to check or time them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from math import inf
from pathlib import Path
from random import Random
from time import monotonic

from tunecli.backends.device import Device
from tunecli.backends.fitting import for_target
from tunecli.choices import Chooser
from tunecli.errors import ScheduleError, warn
from tunecli.frontend.definitions import Definitions
from tunecli.frontend.workload import Definition
from tunecli.measure.failure import TrialFailure
from tunecli.measure.local import LocalMeasurer
from tunecli.measure.pool import Pool
from tunecli.measure.trial_setup import Timeouts, TrialSetup
from tunecli.records.reader import LogReader
from tunecli.records.record import Candidate, ErrorKind, Phase, Record, Result, Retiming, Task
from tunecli.records.selection import Selection
from tunecli.records.writer import LogWriter
from tunecli.reference.compare import Accuracy
from tunecli.stopwatch import Stopwatch
from tunecli.validation.checker import REFERENCE_SECONDS, Checker
from tunecli.validation.inputs import Inputs, given_inputs

# Other people's schedules, and the loops as written, can be far slower than a search's.
_TIMEOUTS = Timeouts(build=120, run=600)
_BATCH = 16
FRESH_SEED = 2**31  # One that no search is likely to have used, so that the data is new.
_SAMPLED_SCHEDULES = 8
_RACE_SECONDS = 0.25  # For each record.


@dataclass(frozen=True)
class Verdict:
    """`reason` says why a schedule failed. Those of a workload file are numbered like records."""

    record: int
    task: Task
    reason: str | None
    accuracy: Accuracy | None = None

    @property
    def unchecked(self) -> str:
        """Why the check was too weak to mean anything, if it was."""
        return self.accuracy.power.weakness if self.accuracy else ""


@dataclass(frozen=True)
class Replayed:
    record: Record
    result: Result
    estimated: bool = False
    accuracy: Accuracy | None = None  # Of one that was checked but could not be timed.
    unchecked: str = ""  # Why the check was too weak to mean anything, if it was.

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
class RecordGroup:
    """Records of one task, and the device to rebuild them for."""

    definition: Definition
    device: Device
    records: Sequence[Record]

    def trial_setup(self, checker: Checker, candidate: Candidate) -> TrialSetup:
        """A variant that the log calls wrong stays wrong, unless there is a reference to ask."""
        for record in self.records if candidate.variant and not self.definition.reference else ():
            result = record.result
            if result.phase == Phase.DEFINITION and record.candidate.identity == candidate.identity:
                raise TrialFailure(result.error, Phase.DEFINITION, result.message)
        return checker.trial_setup(candidate)


def recorded_groups(
    log: str | Path,
    selection: Selection,
    definitions: Definitions,
    target: str | None,
    device_of: Callable[[Task], Device],
) -> list[RecordGroup]:
    reader = LogReader(log)
    tasks: dict[Task, list[Record]] = {}
    chosen = for_target(selection.of(reader), target, reader.name, strict=False)
    for record in definitions.scheduled(chosen):
        tasks.setdefault(record.task, []).append(record)
    for message in reader.warnings():
        warn(message)
    return [RecordGroup(definitions.require(t), device_of(t), own) for t, own in tasks.items()]


def sampled_groups(definitions: list[Definition], devices: list[Device]) -> list[RecordGroup]:
    """The plain schedule, the required candidates and a few random ones, numbered as records."""
    groups, rng, count = [], Random(0), 0
    for definition, device in product(definitions, devices):
        template, task = definition.template, Task(definition.key, str(device.target))
        space = definition.space(device.space)
        choosers = [
            *map(Chooser, space.required_choices()),
            *(Chooser({}, rng) for _ in range(_SAMPLED_SCHEDULES)),
        ]
        drawn = [space.derive(chooser).candidate(chooser.made) for chooser in choosers]
        # Values that a template itself rules out are no fault.
        drawn = [each for each in drawn if not (each.variant and each.variant.fault)]
        first = template.samples[0].variant if template else None
        plain = [Candidate(x.steps, variant=first) for x in device.plain_schedules]
        distinct = {candidate.identity: candidate for candidate in plain + drawn}.values()
        records = [Record(task, c, Result([]), number=n) for n, c in enumerate(distinct, count + 1)]
        groups.append(RecordGroup(definition, device, records))
        count += len(records)
    return groups


def verify_groups(
    groups: Sequence[RecordGroup],
    inputs: Inputs | None,
    reference_seconds: float = REFERENCE_SECONDS,
) -> list[Verdict]:
    return [
        Verdict(each.number, each.task, f"{outcome.kind.label}: {outcome}")
        if isinstance(outcome, TrialFailure)
        else Verdict(each.number, each.task, None, outcome)
        for _, batch, measurer, _ in _batches(groups, inputs, reference_seconds)
        for each, (_, outcome) in zip(batch, measurer.check([r.candidate for r in batch]))
    ]


def estimate_groups(groups: Sequence[RecordGroup], log: LogWriter) -> Iterator[Replayed]:
    for group in groups:
        yield from _stored(log, group, [_estimated(group, record) for record in group.records])


def replay_groups(
    groups: Sequence[RecordGroup], inputs: Inputs | None, log: LogWriter
) -> Iterator[Replayed]:
    """Checks the records and times them in turns; or estimates them, where nothing can be timed."""
    for why, where in {g.device.why_not_timed: g.device.where_checked for g in groups}.items():
        if why:
            warn(f"{why}, so records are checked {where} and nothing is measured")
    for group, batch, measurer, checker in _batches(groups, inputs):
        candidates = [each.candidate for each in batch]
        if group.device.machine is None:
            outcomes = (outcome for _, outcome in measurer.check(candidates))
            replayed = [_estimated(group, *pair) for pair in zip(batch, outcomes)]
        else:
            raced = measurer.race(candidates, monotonic() + _RACE_SECONDS * (4 + len(batch)), inf)
            replayed = [Replayed(each, result) for each, result in zip(batch, raced) if result]
        replayed = [x if x.reason else _with_weakness(x, checker) for x in replayed]
        yield from _stored(log, group, replayed)


def _batches(
    groups: Sequence[RecordGroup],
    inputs: Inputs | None,
    reference_seconds: float = REFERENCE_SECONDS,
) -> Iterator[tuple[RecordGroup, Sequence[Record], LocalMeasurer, Checker]]:
    given = given_inputs(inputs, [group.definition.dag for group in groups])
    with Pool(_TIMEOUTS, Stopwatch(), max(len(group.records) for group in groups)) as pool:
        for group, own in zip(groups, given):
            checker = Checker(
                group.definition, group.device, pool.stopwatch, own, False, reference_seconds
            )
            checker.prepare(FRESH_SEED, any(each.candidate.variant for each in group.records))
            measurer = LocalMeasurer(pool, partial(group.trial_setup, checker))
            for start in range(0, len(group.records), _BATCH):
                yield group, group.records[start : start + _BATCH], measurer, checker


def _with_weakness(replayed: Replayed, checker: Checker) -> Replayed:
    power = checker.power_of(replayed.record.candidate)
    return replace(replayed, unchecked=power.weakness) if power else replayed


def _estimated(
    group: RecordGroup, record: Record, outcome: Accuracy | TrialFailure | None = None
) -> Replayed:
    if isinstance(outcome, TrialFailure):
        return Replayed(record, outcome.result(), True)
    try:
        variant = record.candidate.variant
        space = group.device.space(variant.dag() if variant else group.definition.dag)
        seconds = space.describe(space.replay(record.candidate)).seconds
    except ScheduleError as error:
        failure = TrialFailure(ErrorKind.INSTANTIATION, Phase.BUILD, str(error))
        return Replayed(record, failure.result(), True)
    return Replayed(record, Result.estimated(seconds), True, outcome)


def _stored(log: LogWriter, group: RecordGroup, batch: list[Replayed]) -> list[Replayed]:
    """Appends the batch to the log, under the task for this machine, and returns it."""
    device, first, raced = group.device, group.records[0], []
    task = group.definition.task(str(device.target), device.machine)
    if first.candidate.variant:  # A template's digest covers definitions that the log may lack.
        task = replace(task, digest=first.task.digest)
    for each in batch:
        record = Record(task, each.record.candidate, each.result, device.hardware, each.record.host)
        log.append(record)
        if each.result.seconds:
            raced.append((record, Retiming(each.result.costs, each.result.timestamp)))
    log.retime(task, raced)
    return batch
