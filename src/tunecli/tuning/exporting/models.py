"""The versions of an exported model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from tunecli.backends.choice import DeviceUse, one_target
from tunecli.backends.device import Device
from tunecli.errors import CheckError, TargetError, warn
from tunecli.models.plan import Schedules
from tunecli.records.reader import LogReader
from tunecli.records.record import Record, Result, Task
from tunecli.records.selection import Selection
from tunecli.tuning.exporting.targets import closest_records, is_tuned_for, other_targets, suits
from tunecli.tuning.model.first_choices import first_choices
from tunecli.tuning.model.from_log import job_of_records, on_this_machine, warn_of_missing
from tunecli.tuning.model.importing import open_and_import
from tunecli.tuning.model.job import ModelJob
from tunecli.tuning.model.logged import records_by_layer
from tunecli.tuning.model.recheck import first_failure, verify_kernels
from tunecli.tuning.model.untimed import checked_model, open_queue
from tunecli.tuning.options import TuneOptions
from tunecli.validation.models.check import ModelCheck


@dataclass(frozen=True)
class ModelVersion:
    """A model for the device of the `job`, which has the records that were used."""

    job: ModelJob = field(repr=False)
    schedules: Schedules = field(repr=False)
    check: ModelCheck
    checked_on: Device


def model_versions(
    what: Any, log: str | Path, targets: Sequence[str], options: TuneOptions
) -> list[ModelVersion]:
    """Without `targets`, for that of the log which fits this machine most, and then for its other
    CPUs that have every layer."""
    if len({one_target(target).device for target in targets}) > 1:
        raise TargetError("a model's weights differ for a CPU and a GPU; export each on its own")
    model, reader = open_and_import(what, options), LogReader(log)
    best = Selection(rewrites=options.rewrites).of(reader)
    for message in reader.warnings():
        warn(message)
    layers = records_by_layer(model.plan, best).values()
    job_of = partial(job_of_records, model, log=reader.name, options=options, use=DeviceUse.NEVER)

    def job_for(target: str) -> ModelJob:
        if one_target(target).device != "cpu":
            return job_of(best, target=target)
        return job_of([x for own in layers for x in closest_records(own, target)], target=target)

    jobs = [job_for(target) for target in targets] or [job_of(best, target=None)]
    warn_of_missing(jobs[0], reader.name, "first choices stand in")
    if targets[1:]:
        jobs = sorted(map(_with_suitable_records, jobs), key=lambda job: not job.logged)
    elif not targets:
        for other in other_targets(str(jobs[0].device.target), [x for own in layers for x in own]):
            if all(any(is_tuned_for(record, other) for record in own) for own in layers):
                jobs.append(job_for(other))
    return list(map(_checked, jobs))


def _with_suitable_records(job: ModelJob) -> ModelJob:
    """Tiles for other registers would defeat the purpose of a further version."""
    target = str(job.device.target)
    return replace(job, logged={task: x for task, x in job.logged.items() if suits(x, target)})


def _checked(job: ModelJob) -> ModelVersion:
    """Of a model that is too large for the emulator, at least the kernels are checked."""
    here, is_cpu = on_this_machine(job), job.device.target.device == "cpu"
    if is_cpu and job.missing and not job.can_run:  # They are chosen for that CPU, not for this.
        with open_queue(job) as queue:
            choices = first_choices(job, queue)
        task = Task(job.plan.name, str(job.device.target))
        chosen = {each: Record(task, x.candidate, Result([])) for each, x in choices.items()}
        here = replace(here, logged={**job.logged, **chosen})
    if not here.can_run and (reason := first_failure(here, verify_kernels(here))):
        raise CheckError(f"{job.plan.name} is not exported: {reason}")
    checked = checked_model(here)
    return ModelVersion(
        job, checked.schedules, checked.check, job.device if is_cpu else here.device
    )
