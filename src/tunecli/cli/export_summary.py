"""What `export` shows of a kernel or a model, and of its version for each target."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tunecli.api.exporting import Exported
from tunecli.api.models import ExportedModel
from tunecli.backends.cpu import CpuDevice
from tunecli.backends.device import Device
from tunecli.cli.formatting import counted, one_line
from tunecli.cli.model.recheck import model_as_json
from tunecli.cli.model.summary import check_fields, describe_layers, labelled
from tunecli.cli.outcome import Outcome
from tunecli.cli.terminal import Terminal
from tunecli.records.record import Record
from tunecli.target.features import exported_features
from tunecli.tuning.exporting.kernels import KernelVersion
from tunecli.tuning.exporting.models import ModelVersion

_Fields = list[tuple[str, str]]


def kernels_outcome(exported: Sequence[Exported]) -> Outcome:
    kernels, shown = [], []
    for each in exported:
        versions = list(map(_kernel_version, each.targets))
        kernels.append(_as_json(each, each.record.task.key, versions))
        shown.append((each.record.task.workload_title, _fields(versions, each.files)))
    return Outcome({"kernels": kernels}, partial(_show, shown))


def model_outcome(exported: ExportedModel) -> Outcome:
    job, versions = exported.targets[0].job, list(map(_model_version, exported.targets))
    data = {
        "kernels": [_as_json(exported, job.plan.name, versions)],
        "model": model_as_json(job, exported.check),
    }
    title = f"{job.plan.name}, {describe_layers(job.plan)}"
    return Outcome(data, partial(_show, [(title, _fields(versions, exported.files))]))


def _kernel_version(version: KernelVersion) -> dict[str, Any]:
    logged = [record for record in version.records if record.number]
    if device := version.checked_on:
        checked = "against numpy" + ("" if device.machine else f", {device.where_checked}")
    else:
        was_run = all(record.task.machine for record in logged)
        checked = "when it was tuned" + ("" if was_run else f", {version.device.where_checked}")
    numbers = ", ".join(str(record.number) for record in logged)
    schedule = f"record{'s' if logged[1:] else ''} {numbers}" if logged else "the first choice"
    check = ("not checked", version.unchecked) if version.unchecked else ("checked", checked)
    return _version(version.device, logged, schedule, [check])


def _model_version(version: ModelVersion) -> dict[str, Any]:
    job, logged = version.job, list(version.job.logged.values())
    sources = [(len(logged), "record"), (len(job.missing), "first choice")]
    schedule = " and ".join(counted(*each) for each in sources if each[0])
    return _version(job.device, logged, schedule, check_fields(version.check, version.checked_on))


def _version(
    device: Device, logged: Sequence[Record], schedule: str, checks: _Fields
) -> dict[str, Any]:
    target = str(device.target)
    if others := sorted({record.task.target for record in logged} - {target}):
        schedule += f", tuned for {' and '.join(map(repr, others))}"
    return {
        "target": target,
        "features": exported_features(device.cpu) if isinstance(device, CpuDevice) else (),
        "records": [record.number for record in logged],
        "schedule": schedule,
        "checks": {label: text for label, text in checks if text},
    }


def _as_json(
    exported: Exported | ExportedModel, workload: str, versions: Sequence[dict[str, Any]]
) -> dict[str, Any]:
    numbers = versions[0]["records"]
    return {
        "record": numbers[-1] if numbers else None,
        "records": numbers,
        "workload": workload,
        "name": exported.name,
        "target": exported.target,
        "targets": versions,
        "files": list(map(str, exported.files)),
    }


def _fields(versions: Sequence[dict[str, Any]], files: Sequence[Path]) -> _Fields:
    fields = []
    for each in versions:
        own = {"needs": " ".join(each["features"]), "schedule": each["schedule"], **each["checks"]}
        fields += [("target", each["target"]), *((f"  {x}", text) for x, text in own.items())]
    return fields + labelled("files", map(str, files))


def _show(exports: Sequence[tuple[str, _Fields]], terminal: Terminal) -> None:
    for title, fields in exports:
        terminal.line(one_line(title), "bold")
        terminal.fields(fields)
