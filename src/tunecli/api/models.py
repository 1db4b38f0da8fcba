"""What the public functions do when their workload is an ONNX model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tunecli.exporters.folder import write_files
from tunecli.exporters.names import ExportInfo, function_name
from tunecli.tuning.exporting.models import ModelVersion, model_versions
from tunecli.tuning.model.importing import open_and_import
from tunecli.tuning.model.job import ModelJob, model_device, model_job
from tunecli.tuning.options import TuneOptions
from tunecli.validation.models.check import ModelCheck


@dataclass(frozen=True)
class ExportedModel:
    """`target` and `check` are those of the first of the `targets`."""

    name: str
    target: str
    files: list[Path]
    check: ModelCheck
    targets: Sequence[ModelVersion] = field(repr=False)


def untuned_job(what: Any, options: TuneOptions) -> ModelJob:
    model = open_and_import(what, options)
    return model_job(model, model_device(model.plan, options), options, [])


def export_model(
    what: Any, log: str | Path, folder: Path, targets: Sequence[str], options: TuneOptions
) -> ExportedModel:
    first, *others = versions = model_versions(what, log, targets, options)
    plan, device = first.job.plan, first.job.device
    host = next((record.host for record in first.job.logged.values()), "")
    info = ExportInfo(function_name(plan.name), plan.name, str(device.target), host)
    further = [(each.job.device, each.schedules) for each in others]
    write_files(folder, files := device.export_model(plan, first.schedules, info, further))
    return ExportedModel(info.name, info.target, [folder / x for x in files], first.check, versions)
