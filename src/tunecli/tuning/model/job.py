"""A model with the device and the sizes to schedule it for, and what a log has of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tunecli.backends.choice import default_threads, device_for
from tunecli.backends.device import Device
from tunecli.backends.fitting import for_device
from tunecli.models.plan import Plan
from tunecli.records.record import Record
from tunecli.target.cpu import local_cpu
from tunecli.target.target import Target
from tunecli.tuning.model.importing import ImportedModel
from tunecli.tuning.model.logged import records_by_layer
from tunecli.tuning.model.sizes import Point, model_points, tuned_points
from tunecli.tuning.model.tasks import LayerTask, layer_tasks
from tunecli.tuning.options import TuneOptions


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
    plan = model.plan
    by_layer = records_by_layer(plan, for_device(best, device))
    records = {(x, tuple(r.task.sizes.values())): r for x, own in by_layer.items() for r in own}
    tuned = {layer: sorted(sizes for x, sizes in records if x is layer) for layer in by_layer}
    settled = tuned if keeps_versions and not options.sizes else {}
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
    (target,) = options.targets
    device = device_for(target, replace(options.device, cold_weights=has_cold_weights(model.plan)))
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


def has_cold_weights(plan: Plan) -> bool:
    """Whether the weights take over half of this CPU's last cache, and so leave it between runs."""
    bases = {plan.view_of(tensor).base for call in plan.calls for tensor in call.inputs}
    weights = sum(tensor.bytes for tensor in bases if tensor in plan.constants)
    return weights > local_cpu(Target("llvm"), None).cache_bytes[-1] / 2
