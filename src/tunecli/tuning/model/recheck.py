"""Checks or times a model again, with the schedules of a log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tunecli.errors import CheckError, warn
from tunecli.models.plan import Schedules
from tunecli.records.record import Candidate, Record, Result, Task
from tunecli.records.writer import LogWriter
from tunecli.tuning.model.from_log import name_of
from tunecli.tuning.model.job import ModelJob
from tunecli.tuning.model.report import ModelProfile
from tunecli.tuning.model.tasks import LayerTask, layer_tasks, schedules_of, summed_profiles
from tunecli.tuning.model.untimed import checked_model
from tunecli.validation.checker import REFERENCE_SECONDS
from tunecli.validation.models.check import ModelCheck
from tunecli.validation.recheck import (
    FRESH_SEED,
    RecordGroup,
    Verdict,
    estimate_groups,
    verify_groups,
)

_PROFILE_SECONDS = 1.0  # At each set of sizes.


@dataclass(frozen=True)
class ModelVerdict(Verdict):
    """Of the whole model, which is no record and has the number 0."""

    check: ModelCheck | None = None
    job: ModelJob = field(kw_only=True, repr=False)

    @property
    def unchecked(self) -> str:
        return self.check.unchecked if self.check else ""


@dataclass(frozen=True)
class ReplayedModel:
    """The model at one set of sizes: as it runs now, and as the times in the log add up, if that
    has them all for these sizes."""

    job: ModelJob = field(repr=False)
    schedules: Schedules = field(repr=False)
    check: ModelCheck | None
    profile: ModelProfile
    recorded_seconds: float | None
    reason = None  # A wrong result is a CheckError.

    @property
    def seconds(self) -> float:
        return self.profile.seconds

    @property
    def estimated(self) -> bool:
        return not self.profile.measured

    @property
    def unchecked(self) -> str:
        return self.check.unchecked if self.check else ""


def verify_kernels(job: ModelJob) -> list[Verdict]:
    """Those of the log, in the order of the model. They share the time that the reference of one
    workload may take."""
    groups = _groups(job, job.logged)
    return verify_groups(groups, None, REFERENCE_SECONDS / len(groups)) if groups else []


def _groups(job: ModelJob, records: Mapping[LayerTask, Record]) -> list[RecordGroup]:
    return [RecordGroup(task.definition, job.device, [x]) for task, x in records.items()]


def verify_model(job: ModelJob) -> list[Verdict]:
    """A verdict for each kernel of the log, and a last one for the whole. That is not run with a
    kernel that failed, which could end this process."""
    verdicts, task = verify_kernels(job), Task(job.plan.name, str(job.device.target))
    check, reason = None, first_failure(job, verdicts)
    if not reason:
        try:
            check = checked_model(_with_fresh_data(job)).check
        except CheckError as error:
            reason = str(error)
    return [*verdicts, ModelVerdict(0, task, reason, check=check, job=job)]


def first_failure(job: ModelJob, verdicts: Sequence[Verdict]) -> str | None:
    failed = ((task, x) for task, x in zip(job.logged, verdicts) if x.reason)
    for task, verdict in failed:
        return f"record {verdict.record}, for {name_of(job.plan, task.layer)}, {verdict.reason}"
    return None


def _with_fresh_data(job: ModelJob) -> ModelJob:
    return replace(job, options=replace(job.options, seed=FRESH_SEED))


def replay_model(job: ModelJob) -> list[ReplayedModel]:
    """Checks the model and times it; or estimates it, where nothing can be timed."""
    if why := job.device.why_not_timed:
        warn(f"{why}, so nothing is measured")
    checked = checked_model(_with_fresh_data(job))
    if checked.model and job.device.machine:
        profiles = []
        for point in job.points:
            calls = checked.model.executable.profile(job.inputs_at(point), _PROFILE_SECONDS)
            profiles.append(ModelProfile(point, sum(calls), calls))
    else:
        profiles = _estimates(job, checked.candidates)
    return _replayed(job, checked.schedules, checked.check, profiles)


def estimate_model(job: ModelJob) -> list[ReplayedModel]:
    """It builds and runs nothing, so a layer that the log lacks has no time."""
    candidates = {task: record.candidate for task, record in job.logged.items()}
    return _replayed(job, schedules_of(candidates), None, _estimates(job, candidates))


def _estimates(job: ModelJob, candidates: Mapping[LayerTask, Candidate]) -> list[ModelProfile]:
    task = Task(job.plan.name, str(job.device.target))
    records = {each: Record(task, x, Result([])) for each, x in candidates.items()}
    found = estimate_groups(_groups(job, records), LogWriter(None))
    seconds = dict.fromkeys(job.tasks, 0.0)
    for each, estimated in zip(records, found):
        if estimated.reason:
            raise CheckError(f"{name_of(job.plan, each.layer)} failed as {estimated.reason}")
        seconds[each] = estimated.seconds or 0
    return summed_profiles(job.points, seconds)


def _replayed(
    job: ModelJob, schedules: Schedules, check: ModelCheck | None, profiles: Sequence[ModelProfile]
) -> list[ReplayedModel]:
    recorded = (
        each.seconds if each.measured and _is_timed_at(job, point) else None
        for point, each in enumerate(recorded_profiles(job))
    )
    return [ReplayedModel(job, schedules, check, *each) for each in zip(profiles, recorded)]


def _is_timed_at(job: ModelJob, point: int) -> bool:
    exact = layer_tasks(job.plan, [job.points[point]], {})
    logged = {(task.layer, task.definition.dag.values) for task in job.logged}
    return all((task.layer, task.definition.dag.values) in logged for task in exact)


def recorded_profiles(job: ModelJob) -> list[ModelProfile]:
    """The log's times of the layers, or its estimates. A layer that it lacks has no time."""
    seconds = {task: x.seconds or x.result.estimate or 0 for task, x in job.logged.items()}
    measured = all(record.seconds for record in job.logged.values())
    profiles = summed_profiles(job.points, dict.fromkeys(job.tasks, 0.0) | seconds)
    return [replace(profile, measured=measured) for profile in profiles]
