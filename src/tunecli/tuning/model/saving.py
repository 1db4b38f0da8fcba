"""Makes the image of a model for later starts, once it is prepared or has been tuned."""

from collections.abc import Sequence
from dataclasses import replace

from tunecli.backends.cpu import CpuDevice
from tunecli.errors import recorded_warnings
from tunecli.models.plan import Schedules
from tunecli.tuning.model.importing import ImportedModel, with_data
from tunecli.tuning.model.job import ModelJob, job_from_log
from tunecli.tuning.model.start_cache import SavedModel, Start, save_model, start_key
from tunecli.tuning.model.untimed import remembered_model, warn_of_check
from tunecli.tuning.on_demand import usable_records
from tunecli.tuning.options import TuneOptions


def saved_form(job: ModelJob, schedules: Schedules, warnings: Sequence[str]) -> SavedModel | None:
    """Only a model for this machine's CPU has one."""
    if not isinstance(job.device, CpuDevice):
        return None
    image = job.device.model_image(job.plan, schedules)
    try:
        return SavedModel(image.to_bytes(), job.model.file.files, warnings)
    except RecursionError:  # A constant is the end of a very long chain of operations.
        return None


def save_for_compile(job: ModelJob) -> None:
    """After tuning, for `compile` with the same log, with the same sizes or with none."""
    own = job.options
    if job.device.machine and not own.cluster:
        options = TuneOptions(own.targets, log=own.log, seed=own.seed, threads=own.threads)
        options = replace(options, rewrites=own.rewrites, precision=own.precision)
        for sizes in [None, own.sizes] if own.sizes else [None]:
            for seconds in (None, 1):  # All budgets have one key.
                save_tuned(job.model, replace(options, sizes=sizes, seconds=seconds))


def save_tuned(model: ImportedModel, options: TuneOptions) -> None:
    """For a start with these options, if the log has all its layers and the cache its check."""
    start = Start(model.file.path, options)
    if model.known or not options.log or not (key := start_key(start)):
        return
    with recorded_warnings(withheld=True) as warnings:
        model = with_data(model.file, model.plan, options.inputs)
        job = job_from_log(model, options, usable_records(options))
        if job.missing or not (checked := remembered_model(job)):
            return
        warn_of_check(job, checked.check)
    if saved := saved_form(job, checked.schedules, warnings):
        save_model(start, key, saved)
