"""What the public functions do when their workload is an ONNX model."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tunecli.backends.choice import DeviceUse
from tunecli.errors import CheckError
from tunecli.exporters.folder import write_files
from tunecli.exporters.names import ExportInfo, function_name
from tunecli.tuning.model.from_log import logged_job, on_this_machine
from tunecli.tuning.model.importing import open_and_import
from tunecli.tuning.model.job import ModelJob, model_device, model_job
from tunecli.tuning.model.recheck import first_failure, verify_kernels
from tunecli.tuning.model.untimed import checked_model
from tunecli.tuning.options import TuneOptions
from tunecli.validation.models.check import ModelCheck


@dataclass(frozen=True)
class ExportedModel:
    """`job` has the records of its layers, and a device that says where it was checked."""

    name: str
    target: str
    files: list[Path]
    check: ModelCheck
    job: ModelJob = field(repr=False)


def untuned_job(what: Any, options: TuneOptions) -> ModelJob:
    model = open_and_import(what, options)
    return model_job(model, model_device(model.plan, options), options, [])


def export_model(
    what: Any, log: str | Path, folder: Path, target: str | None, options: TuneOptions
) -> ExportedModel:
    """Of a model that is too large for the emulator, at least the kernels are checked."""
    job = logged_job(what, log, target, options, DeviceUse.NEVER)
    here = on_this_machine(job)
    if not here.can_run and (reason := first_failure(here, verify_kernels(here))):
        raise CheckError(f"{job.plan.name} is not exported: {reason}")
    checked, plan, record = checked_model(here), job.plan, next(iter(job.logged.values()))
    info = ExportInfo(function_name(plan.name), plan.name, str(job.device.target), record.host)
    schedules, check = checked.schedules, checked.check
    del checked  # It holds a copy of the weights.
    files = job.device.export_model(plan, schedules, info)
    write_files(folder, files)
    return ExportedModel(
        info.name,
        info.target,
        [folder / x for x in files],
        check,
        job if job.device.target.device == "cpu" else here,
    )
