"""A model with the device and the sizes to schedule it for, and what a log has of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod

from tunecli.backends.choice import DeviceOptions, default_threads, device_for, target_set
from tunecli.backends.device import Device
from tunecli.backends.fitting import for_device
from tunecli.dag.analysis import operation_count
from tunecli.dag.sizes import format_sizes
from tunecli.errors import ModelError, TargetError
from tunecli.models.plan import Layer, Plan
from tunecli.records.record import Record
from tunecli.runtime.model.signature import shape_at
from tunecli.target.resources import memory_bytes
from tunecli.target.target import Target
from tunecli.tuning.model.importing import ImportedModel
from tunecli.tuning.model.logged import has_cold_weights, records_by_layer
from tunecli.tuning.model.sizes import Point, model_points, tuned_points, values_at
from tunecli.tuning.model.tasks import LayerTask, layer_tasks
from tunecli.tuning.options import TuneOptions
from tunecli.validation.models.inputs import Arrays, model_inputs

_MOST_EMULATED = 2e8  # Operations.


@dataclass(frozen=True)
class ModelJob:
    """`logged` has the best record of each task that the log has for this device."""

    model: ImportedModel
    device: Device
    options: TuneOptions
    points: list[Point]
    tasks: Sequence[LayerTask]
    logged: Mapping[LayerTask, Record]

    @property
    def plan(self) -> Plan:
        return self.model.plan

    @property
    def settings(self) -> list[object]:
        """What results in the cache depend on, besides the model. The first two are the device."""
        device, options = self.device, self.options
        machine = device.machine and (device.machine.hardware, device.machine.threads)
        return [str(device.target), machine, device.description, options.rewrites, options.seed]

    @property
    def can_run(self) -> bool:
        """Whether this machine can run the whole model. The emulator is too slow for most."""
        if self.device.machine or self.device.target.device == "cpu":
            return self.device.machine is not None
        each = (operation_count(task.definition.dag) * len(task.calls) for task in self.tasks)
        return sum(each) <= _MOST_EMULATED

    def require_memory(self) -> None:
        """Refuses sizes at which the arguments of one call exceed this machine's memory."""
        memory = memory_bytes()
        for point, call in product(self.points, self.plan.calls):
            values, tensors = values_at(self.plan, point), {*call.inputs, *call.outputs}
            needed = sum(prod(shape_at(tensor, values)) * tensor.dtype.bytes for tensor in tensors)
            if needed > memory:
                at = f" at {format_sizes(point)}" if point else ""
                raise ModelError(
                    f"{self.plan.name} is too large{at}: '{call.layer.description}' takes "
                    f"{needed / 2**30:,.1f} GiB, and there is {memory / 2**30:,.1f} GiB of memory"
                )

    def inputs_at(self, point: Point) -> Arrays:
        return model_inputs(self.model.file, self.plan, point, self.model.given, self.options.seed)

    @cached_property
    def missing(self) -> list[LayerTask]:
        return [task for task in self.tasks if task not in self.logged]


def model_job(
    model: ImportedModel,
    device: Device,
    options: TuneOptions,
    best: Sequence[Record],
    keeps_versions: bool = False,
) -> ModelJob:
    """`best` are the best records of a log's tasks. Where no sizes are given, those of the log
    count. With `keeps_versions`, a layer that it has for any sizes then gets no others."""
    by_layer = records_by_layer(model.plan, for_device(best, device))
    return job_with_records(model, device, options, by_layer, keeps_versions and not options.sizes)


def job_with_records(
    model: ImportedModel,
    device: Device,
    options: TuneOptions,
    by_layer: Mapping[Layer, Sequence[Record]],
    keeps_versions: bool,
) -> ModelJob:
    plan = model.plan
    records = {(x, tuple(r.task.sizes.values())): r for x, own in by_layer.items() for r in own}
    tuned = {layer: sorted(sizes for x, sizes in records if x is layer) for layer in by_layer}
    settled = tuned if keeps_versions else {}
    sizes = {**model.sizes, **(options.sizes or {})}
    is_open = any(layer.dag.sizes and layer not in settled for layer in plan.layers)
    points = [] if sizes else tuned_points(plan, tuned)
    points = points or model_points(plan, sizes, says_so=is_open)
    tasks = layer_tasks(plan, points, settled)
    found = ((task, records.get((task.layer, task.definition.dag.values))) for task in tasks)
    return ModelJob(model, device, options, points, tasks, {t: r for t, r in found if r})


def job_from_log(model: ImportedModel, options: TuneOptions, best: Sequence[Record]) -> ModelJob:
    """For running the model here. Unless the options give the threads, a log that has every layer
    for another number of them serves too, with as many of those as this machine allows."""
    target, device = _target(options), model_device(model.plan, options)
    if device.machine is None and target.device == "cpu":
        raise TargetError(device.why_not_timed)
    if options.threads is None and not _has_all(model.plan, for_device(best, device)):
        others = for_device(best, device, any_threads=True)
        machines = {record.task.machine for record in others if record.task.machine}
        for threads in sorted({machine.threads for machine in machines}, reverse=True):
            tuned_on = device_for(target, replace(options.device, threads=threads))
            if _has_all(model.plan, for_device(best, tuned_on)):
                usable = replace(options.device, threads=min(threads, default_threads()))
                job = model_job(model, tuned_on, options, best, keeps_versions=True)
                return replace(job, device=device_for(target, usable))
    return model_job(model, device, options, best, keeps_versions=True)


def _has_all(plan: Plan, records: Sequence[Record]) -> bool:
    return len(records_by_layer(plan, records)) == len(plan.layers)


def model_device(plan: Plan, options: TuneOptions) -> Device:
    return device_for(_target(options), device_options(plan, options))


def device_options(plan: Plan, options: TuneOptions) -> DeviceOptions:
    is_cold = _target(options).device == "cpu" and has_cold_weights(plan)
    return replace(options.device, cold_weights=options.cold_weights or is_cold)


def _target(options: TuneOptions) -> Target:
    first, *others = target_set(options.targets, options.target_host).targets
    if others:
        raise TargetError("a model takes one device at a time, and the targets name several")
    return first
