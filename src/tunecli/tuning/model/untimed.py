"""Makes a checked model without timing anything, from a log, the cache and first choices."""

from collections.abc import Iterator, Mapping
from concurrent.futures import wait
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

from tunecli.dag.analysis import operation_count
from tunecli.errors import warn
from tunecli.measure.worker_queue import InlineQueue, RequestQueue, WorkerQueue
from tunecli.models.plan import Schedules
from tunecli.records.record import Candidate
from tunecli.runtime.model.model import Model
from tunecli.target.host import this_host
from tunecli.tuning.model.builder import KEPT_BYTES, LayerBuilder
from tunecli.tuning.model.first_choices import (
    first_choices,
    remembered_choices,
    starting_candidates,
)
from tunecli.tuning.model.job import ModelJob
from tunecli.tuning.model.precision import warn_of_precision
from tunecli.tuning.model.tasks import LayerTask, schedules_of
from tunecli.tuning.model.whole_check import check_whole, remembered_check, start_references
from tunecli.validation.models.check import ModelCheck

_MOST_WORKERS = 16
# A model within all three limits is compiled in less time than starting workers would save.
_FEW_TASKS, _FEW_BYTES, _FEW_OPERATIONS = 48, 4 << 20, 2e7


@dataclass(frozen=True)
class CheckedModel:
    """There is no `model` where this machine cannot run it, or where the check was remembered."""

    candidates: Mapping[LayerTask, Candidate]
    model: Model | None
    check: ModelCheck

    @property
    def schedules(self) -> Schedules:
        return schedules_of(self.candidates)


def untimed_model(job: ModelJob) -> Model:
    checked = untimed(job)
    return checked.model or linked(job, checked.schedules)


def untimed(job: ModelJob) -> CheckedModel:
    """It is checked unless an earlier check is remembered. The warnings are the same either way."""
    if checked := remembered_model(job):
        warn_of_check(job, checked.check)
        return checked
    checked = checked_model(job)
    warn_of_precision(job.plan.name, checked.check, job.device)
    return checked


def warn_of_check(job: ModelJob, remembered: ModelCheck) -> None:
    if remembered.unchecked:
        warn(f"{job.plan.name} is not checked as a whole: {remembered.unchecked}")
    warn_of_precision(job.plan.name, remembered, job.device)


def remembered_model(job: ModelJob) -> CheckedModel | None:
    """If the cache has its first choices, and its check with those."""
    if (choices := remembered_choices(job)) is None:
        return None
    candidates = starting_candidates(job, choices)
    check = remembered_check(job, schedules_of(candidates))
    return CheckedModel(candidates, None, check) if check else None


def checked_model(job: ModelJob) -> CheckedModel:
    """It is checked even if an earlier check is remembered."""
    job.require_memory()
    with open_queue(job, in_process=_is_small(job)) as queue:
        expected = start_references(job, queue) if job.can_run else None
        candidates = starting_candidates(job, first_choices(job, queue))
        wait([expected] if expected else [])  # The workers end before the weights are loaded.
    if expected is None:
        return CheckedModel(candidates, None, skipped_check(job))
    model = linked(job, schedules := schedules_of(candidates))
    return CheckedModel(candidates, model, check_whole(job, schedules, model, expected))


def unchecked_model(job: ModelJob) -> Model:
    """Each kernel is checked, and the whole is left to a caller that has a reference of its own."""
    job.require_memory()
    if (choices := remembered_choices(job)) is None:
        with open_queue(job, in_process=_is_small(job)) as queue:
            choices = first_choices(job, queue)
    return linked(job, schedules_of(starting_candidates(job, choices)))


def skipped_check(job: ModelJob) -> ModelCheck:
    device = job.device
    is_cpu = device.target.device == "cpu"
    reason = device.why_not_timed if is_cpu else f"it is too large to run {device.where_checked}"
    warn(f"{job.plan.name} is not checked as a whole: {reason}")
    return ModelCheck(None, None, unchecked=reason, precision=job.plan.precision)


def linked(job: ModelJob, schedules: Schedules) -> Model:
    return Model(job.device.model(job.plan, schedules))


@contextmanager
def open_queue(job: ModelJob, in_process: bool = False) -> Iterator[RequestQueue]:
    make = partial(LayerBuilder, job.device, job.options.seed, job.options.rewrites)
    workers = min(this_host().cores, _MOST_WORKERS)
    queue = InlineQueue(make) if in_process else WorkerQueue(make, workers, 4 * KEPT_BYTES)
    with closing(queue):
        yield queue


def _is_small(job: ModelJob) -> bool:
    graphs = [task.definition.dag for task in job.tasks]
    return (
        len(graphs) <= _FEW_TASKS
        and sum(tensor.bytes for dag in graphs for tensor in dag.tensors) <= _FEW_BYTES
        and sum(map(operation_count, graphs)) <= _FEW_OPERATIONS
    )
