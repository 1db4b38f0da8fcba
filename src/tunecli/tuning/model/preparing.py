"""The long way to a model that can run: importing it, finding its schedules and checking it. What
a later start can use again is saved."""

from collections.abc import Mapping, Sequence
from functools import partial

from tunecli.backends.cpu import CpuDevice
from tunecli.errors import recorded_warnings
from tunecli.models.onnx.file import OnnxFile, open_model
from tunecli.records.writer import LogWriter
from tunecli.reference.values import Array
from tunecli.runtime.model.model import Model
from tunecli.runtime.model.specialising import SpecialisingModel
from tunecli.stopwatch import Stopwatch
from tunecli.tuning.model.from_log import logged_job
from tunecli.tuning.model.importing import ImportedModel, import_model, with_data
from tunecli.tuning.model.job import ModelJob, job_from_log
from tunecli.tuning.model.precision import warn_of_precision
from tunecli.tuning.model.report import ModelObserver
from tunecli.tuning.model.saving import save_tuned, saved_form
from tunecli.tuning.model.start_cache import SavedModel, Start, save_model
from tunecli.tuning.model.untimed import (
    linked,
    remembered_model,
    unchecked_model,
    untimed,
    untimed_model,
)
from tunecli.tuning.on_demand import usable_records
from tunecli.tuning.options import TuneOptions


def prepared_model(start: Start, key: str | None, stopwatch: Stopwatch) -> Model:
    with recorded_warnings() as warnings:
        job = _job_of(start)
        if _needs_tuning(job):
            return _tuned(job, stopwatch)
        checked = untimed(job)
    if key and remembered_model(job) and (saved := saved_form(job, checked.schedules, warnings)):
        save_model(start, key, saved)
    return checked.model or linked(job, checked.schedules)


def prepared_image(start: Start, key: str) -> SavedModel | None:
    """For another process, which gives the warnings. It is saved only if the first choices and the
    check are: what failed for a passing reason is to be tried again."""
    with recorded_warnings(withheld=True) as warnings:
        job = _job_of(start)
        if not isinstance(job.device, CpuDevice):
            return None
        schedules = untimed(job).schedules
    if (saved := saved_form(job, schedules, warnings)) and remembered_model(job):
        save_model(start, key, saved)
    return saved


def model_of_checked_kernels(file: OnnxFile, options: TuneOptions) -> Model:
    """The caller is to check the whole."""
    job = _job_of_file(file, options)
    return _tuned(job, Stopwatch()) if _needs_tuning(job) else unchecked_model(job)


def specialising_model(start: Start) -> SpecialisingModel:
    """For a model that raises `NeedsValues`."""
    file = open_model(start.source)
    weights = {tensor.name for tensor in file.proto.graph.initializer}
    names = [value.name for value in file.proto.graph.input if value.name not in weights]
    return SpecialisingModel(file.name, names, partial(_specialised, file, start.options))


def _specialised(
    file: OnnxFile, options: TuneOptions, arrays: Mapping[str, Array]
) -> tuple[Model, Sequence[str]]:
    model = import_model(file, arrays, options.narrow_type)
    job = _job_here(model, options)
    return _tuned(job, Stopwatch()) if _needs_tuning(job) else untimed_model(job), model.known


def _job_of(start: Start) -> ModelJob:
    options = start.options
    if start.follows_log:
        assert options.log is not None
        return logged_job(start.source, options.log, next(iter(options.targets), None), options)
    return _job_of_file(open_model(start.source), options)


def _job_of_file(file: OnnxFile, options: TuneOptions) -> ModelJob:
    plan = import_model(file, None, options.narrow_type).plan
    return _job_here(with_data(file, plan, options.inputs), options)


def _job_here(model: ImportedModel, options: TuneOptions) -> ModelJob:
    return job_from_log(model, options, usable_records(options))


def _needs_tuning(job: ModelJob) -> bool:
    return job.options.seconds is not None and bool(job.missing)


def _tuned(job: ModelJob, stopwatch: Stopwatch) -> Model:
    from tunecli.tuning.model.run import tune_job

    log = LogWriter(job.options.log, retain=False)
    report = tune_job(job, job.missing, log, ModelObserver(), stopwatch)
    if report.run and report.run.interrupted:
        raise KeyboardInterrupt
    save_tuned(job.model, job.options)
    warn_of_precision(report.plan.name, report.check, report.device)
    return report.model or linked(job, report.schedules)
