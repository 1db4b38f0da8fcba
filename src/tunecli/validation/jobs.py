"""Schedules to rebuild, from a log or drawn for a workload, and what it takes to check them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from random import Random

from tunecli.backends.device import Device
from tunecli.backends.fitting import for_target
from tunecli.dag.graph import Dag
from tunecli.dag.serial import dag_from_json
from tunecli.errors import ScheduleError, warn
from tunecli.frontend.definitions import Arguments, Definitions, definitions_of
from tunecli.frontend.workload import Definition
from tunecli.measure.failure import TrialFailure
from tunecli.measure.local import LocalMeasurer
from tunecli.measure.pool import Pool
from tunecli.measure.trial_setup import Timeouts, TrialSetup
from tunecli.records.reader import LogReader
from tunecli.records.record import Candidate, Phase, Record, Result, Task
from tunecli.records.selection import Selection, by_task
from tunecli.reference.power import Power
from tunecli.search.choices import Chooser
from tunecli.search.individual import candidate_of
from tunecli.stopwatch import Stopwatch
from tunecli.validation.checker import Checker
from tunecli.validation.inputs import Inputs, given_inputs

# Other people's schedules, and the loops as written, can be far slower than a search's.
_TIMEOUTS = Timeouts(build=120, run=600)
_BATCH = 16
_SEED = 2**31  # Other data than any search is likely to have had.
_SAMPLED_SCHEDULES = 8


@dataclass(frozen=True)
class Job:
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
        if variant is None:
            return self.definition.dag
        if variant.definition is None:
            raise ScheduleError(variant.fault)
        return dag_from_json(variant.definition)

    def trial_setup(self, checker: Checker, candidate: Candidate) -> TrialSetup:
        """A definition that a reference found wrong stays so, unless one is there to ask again."""
        for record in self.records if candidate.variant and not self.definition.reference else ():
            result = record.result
            if result.phase == Phase.DEFINITION and record.candidate.identity == candidate.identity:
                raise TrialFailure(result.error, Phase.DEFINITION, result.message)
        return checker.trial_setup(candidate)


def recorded_jobs(
    log: str | Path,
    selection: Selection,
    definitions: Definitions,
    target: str | None,
    choose: Callable[[Task], Device],
) -> list[Job]:
    reader = LogReader(log)
    groups = by_task(for_target(selection.of(reader), target, reader.name, strict=False))
    for message in reader.warnings():
        warn(message)
    return [
        Job(definitions.require(task), choose(task), records) for task, records in groups.items()
    ]


def sampled_jobs(source: object, arguments: Arguments | None, devices: list[Device]) -> list[Job]:
    jobs, rng, count = [], Random(0), 0
    for definition, device in product(
        definitions_of(source, [arguments] if arguments else []), devices
    ):
        template, task = definition.template, Task(definition.key, str(device.target))
        space = definition.space(device.space)
        choosers = [
            *map(Chooser, space.required_choices()),
            *(Chooser({}, rng) for _ in range(_SAMPLED_SCHEDULES)),
        ]
        drawn = [candidate_of(space.derive(chooser), chooser) for chooser in choosers]
        # Values that a template itself rules out are no fault.
        drawn = [each for each in drawn if not (each.variant and each.variant.fault)]
        first = template.samples[0].variant if template else None
        plain = [Candidate(x.steps, variant=first) for x in device.plain_schedules]
        distinct = {candidate.identity: candidate for candidate in plain + drawn}.values()
        records = [Record(task, c, Result([]), number=n) for n, c in enumerate(distinct, count + 1)]
        jobs.append(Job(definition, device, records))
        count += len(records)
    return jobs


def batches_of(
    jobs: Sequence[Job], inputs: Inputs | None
) -> Iterator[tuple[Job, Sequence[Record], LocalMeasurer, Power]]:
    given = given_inputs(inputs, [job.definition.dag for job in jobs])
    with Pool(_TIMEOUTS, Stopwatch(), max(len(job.records) for job in jobs)) as pool:
        for job, own in zip(jobs, given):
            checker = Checker(job.definition, job.device, pool.stopwatch, own)
            checker.prepare(_SEED, varied=any(each.candidate.variant for each in job.records))
            measurer = LocalMeasurer(pool, partial(job.trial_setup, checker))
            for start in range(0, len(job.records), _BATCH):
                yield job, job.records[start : start + _BATCH], measurer, checker.power
