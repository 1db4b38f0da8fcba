"""A model with the schedules that a log has for it, whichever machine that log is from."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tunecli.backends.choice import (
    DeviceOptions,
    DeviceUse,
    default_threads,
    device_for,
    device_for_task,
)
from tunecli.backends.device import Device
from tunecli.backends.fitting import for_target
from tunecli.errors import RecordError, warn
from tunecli.frontend.tuned_sizes import SizeValues
from tunecli.models.plan import Layer, Plan
from tunecli.records.reader import LogReader
from tunecli.records.record import Record
from tunecli.records.selection import Selection
from tunecli.tuning.model.importing import ImportedModel, open_and_import
from tunecli.tuning.model.job import ModelJob, job_with_records
from tunecli.tuning.model.logged import fitting_records, records_by_layer
from tunecli.tuning.model.sizes import tuned_points
from tunecli.tuning.options import TuneOptions

_MOST_LISTED = 3


def logged_job(
    what: Any,
    log: str | Path,
    target: str | None,
    options: TuneOptions,
    use: DeviceUse = DeviceUse.IF_PRESENT,
) -> ModelJob:
    """`what` is an ONNX file or a ModelProto. It warns of layers that the log lacks. The device is
    that of the records, unless there is a `target`."""
    model, reader = open_and_import(what, options), LogReader(log)
    best = Selection(rewrites=options.rewrites).of(reader)
    for message in reader.warnings():
        warn(message)
    job = job_of_records(model, best, reader.name, target, options, use)
    warn_of_missing(job, reader.name, "first choices stand in")
    return job


def job_of_records(
    model: ImportedModel,
    best: Sequence[Record],
    log: str,
    target: str | None,
    options: TuneOptions,
    use: DeviceUse,
    keeps_versions: bool = True,
) -> ModelJob:
    """`best` are the best records of the log's tasks. Of several kinds of target, the one that has
    most layers counts."""
    plan = model.plan
    own = [record for each in records_by_layer(plan, best).values() for record in each]
    if not own:
        raise RecordError(f"{log} has no layer of {plan.name}; {_remedy(model, log)}")
    own = for_target(own, target, log, strict=False)
    kinds = Counter(kind for kind, _ in {(x.task.kind, x.task.workload_title) for x in own})
    kind = max(sorted(kinds, reverse=True), key=kinds.__getitem__)
    own = [record for record in own if record.task.kind == kind]
    by_layer = fitting_records(plan, own, target, options.threads, use)
    device = _device([x for each in by_layer.values() for x in each], target, options, use)
    if device.target.kind != kind:
        raise RecordError(f"{log} has {plan.name} only for {kind}, not for {device.target.kind}")
    options = replace(options, targets=[str(device.target)])
    if len(by_layer) < len(plan.layers) and not (options.sizes or model.sizes):
        options = replace(options, sizes=_sizes_of_part(plan, by_layer))
    return job_with_records(model, device, options, by_layer, keeps_versions)


def _sizes_of_part(plan: Plan, by_layer: Mapping[Layer, Sequence[Record]]) -> SizeValues:
    """Those that the layers which a log has were tuned for."""
    part = replace(plan, calls=tuple(call for call in plan.calls if call.layer in by_layer))
    tuned = {layer: [tuple(x.task.sizes.values()) for x in own] for layer, own in by_layer.items()}
    points = tuned_points(part, tuned)
    return {size.name: [point[size.name] for point in points] for size in plan.sizes if points}


def _device(
    records: Sequence[Record], target: str | None, options: TuneOptions, use: DeviceUse
) -> Device:
    places = Counter((record.task.target, record.task.machine) for record in records)
    task = max((record.task for record in records), key=lambda x: places[x.target, x.machine])
    return device_for_task(task, target, use, threads=options.threads)


def on_this_machine(job: ModelJob) -> ModelJob:
    """With this machine's GPU, if any; or with its CPU, in place of one that is not here."""
    device = job.device
    if device.target.device == "gpu":
        return replace(job, device=device_for(device.target))
    threads = min(device.machine.threads, default_threads()) if device.machine else None
    target = device.target if device.machine else "llvm"
    return replace(job, device=device_for(target, DeviceOptions(threads)))


def warn_of_missing(job: ModelJob, log: str, consequence: str) -> None:
    if layers := list(dict.fromkeys(task.layer for task in job.missing)):
        names = [name_of(job.plan, layer) for layer in layers[:_MOST_LISTED]]
        more = f"; and {len(layers) - len(names)} more" if layers[_MOST_LISTED:] else ""
        warn(
            f"{log} lacks {len(layers)} of the {len(job.plan.layers)} layers of {job.plan.name}, "
            f"so {consequence} for: {'; '.join(names)}{more}. To add them, "
            f"{_remedy(job.model, log)}"
        )


def name_of(plan: Plan, layer: Layer) -> str:
    nodes = next(call.nodes for call in plan.calls if call.layer is layer)
    return f"{layer.description} ({nodes[0]})" if nodes else layer.description


def _remedy(model: ImportedModel, log: str) -> str:
    precision = f" --precision {model.plan.precision}" if model.plan.precision else ""
    return f"run tunecli tune {model.file.path or 'MODEL.onnx'} --log {log}{precision}"
