"""Makes a checked model without timing anything, from a log, the cache and first choices."""

from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import closing, contextmanager
from functools import partial

from tunecli.dag.analysis import operation_count
from tunecli.errors import warn
from tunecli.measure.worker_queue import InlineQueue, RequestQueue, WorkerQueue
from tunecli.models.plan import Schedules
from tunecli.runtime.model.model import Model
from tunecli.target.host import this_host
from tunecli.tuning.model.builder import KEPT_BYTES, LayerBuilder
from tunecli.tuning.model.first_choices import (
    first_choices,
    remembered_choices,
    starting_candidates,
)
from tunecli.tuning.model.job import ModelJob
from tunecli.tuning.model.tasks import schedules_of
from tunecli.tuning.model.whole_check import check_whole, remembered_check, start_references

_MOST_WORKERS = 16
# A model within all three limits is compiled in less time than starting workers would save.
_FEW_TASKS, _FEW_BYTES, _FEW_OPERATIONS = 48, 4 << 20, 2e7


def untimed_model(job: ModelJob) -> Model:
    if (choices := remembered_choices(job)) is not None:
        schedules = schedules_of(starting_candidates(job, choices))
        if remembered_check(job, schedules):
            return linked(job, schedules)
    with open_queue(job, in_process=_is_small(job)) as queue:
        expected = start_references(job, queue) if job.can_run else None
        schedules = schedules_of(starting_candidates(job, first_choices(job, queue)))
        wait([expected] if expected else [])  # The workers end before the weights are loaded.
    model = linked(job, schedules)
    if expected:
        check_whole(job, schedules, model, expected)
    else:
        warn(f"{job.plan.name} is too large to check as a whole {job.device.where_checked}")
    return model


def linked(job: ModelJob, schedules: Schedules) -> Model:
    return Model(job.plan, job.device.model(job.plan, schedules))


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
