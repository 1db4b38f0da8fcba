"""Checks a model end to end. The reference is evaluated in the background, and a model that has
passed with the same kernels is not checked again."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Any

from tunecli import cache
from tunecli.dag.serial import dag_to_json
from tunecli.ir.buffer import Buffer
from tunecli.measure.messages import Request
from tunecli.measure.worker import WorkerError
from tunecli.measure.worker_queue import InlineQueue, RequestQueue
from tunecli.models.constants import Constants
from tunecli.models.onnx.file import OnnxFile, open_model
from tunecli.models.plan import Plan, Schedules
from tunecli.runtime.model.model import Model
from tunecli.tuning.model.job import ModelJob
from tunecli.tuning.model.sizes import Point
from tunecli.validation.inputs import inputs_digest
from tunecli.validation.models.check import ModelCheck, check_model
from tunecli.validation.models.expected import ModelCase, references
from tunecli.validation.models.inputs import Arrays


@dataclass(frozen=True)
class _EvaluateReferences(Request[object, list[ModelCase]]):
    """`source` is an open file, or what opens one in a worker."""

    source: Any
    plan: Plan
    points: Sequence[Point]
    given: Arrays
    seed: int

    def answer(self, _: object) -> list[ModelCase]:
        file = self.source if isinstance(self.source, OnnxFile) else open_model(self.source)
        return references(file, self.plan, self.points, self.given, self.seed)


def start_references(job: ModelJob, queue: RequestQueue) -> Future[list[ModelCase]]:
    file, plan = job.model.file, job.plan
    source: OnnxFile | Path | Any = file
    if not isinstance(queue, InlineQueue):
        source = file.path.absolute() if file.path else file
        plan = _interface(plan)
    request = _EvaluateReferences(source, plan, job.points, job.model.given, job.options.seed)
    return queue.submit(request, inf)


def _interface(plan: Plan) -> Plan:
    """Only the inputs, the outputs and the sizes, which can be pickled."""
    inputs, outputs = (
        {name: Buffer.of(name, tensor.lengths, tensor.dtype) for name, tensor in side.items()}
        for side in (plan.inputs, plan.outputs)
    )
    return Plan(plan.name, inputs, outputs, plan.sizes, (), Constants(), {}, {}, plan.requirements)


def check_whole(
    job: ModelJob, schedules: Schedules, model: Model, expected: Future[list[ModelCase]]
) -> ModelCheck:
    """A mismatch is a CheckError."""
    try:
        cases = expected.result()
    except WorkerError as error:
        if error.cause:
            raise error.cause from None
        lost = ModelCase({}, fault=f"its evaluation failed: {error}")
        return check_model(job.model.file, job.plan, model, [lost])
    check = check_model(job.model.file, job.plan, model, cases)
    cache.put(_key(job, schedules), check)
    return check


def remembered_check(job: ModelJob, schedules: Schedules) -> ModelCheck | None:
    check: ModelCheck | None = cache.get(_key(job, schedules))
    return check


def _key(job: ModelJob, schedules: Schedules) -> str:
    kernels = [
        (dag_to_json(dag), candidate.steps, candidate.layout)
        for layer in job.plan.layers
        for dag, candidate in schedules[layer]
    ]
    data = inputs_digest(job.model.given)
    machine = job.settings[:2]
    return cache.key_of("model check", job.model.file.fingerprint, *machine, kernels, data)
