"""`compile`: the one call for an application, from a workload or a model to a callable."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tunecli.api.loading import kernel_of
from tunecli.api.model_options import refuse_precision
from tunecli.api.tuning import one_definition
from tunecli.errors import WorkloadError
from tunecli.frontend.definitions import is_source
from tunecli.frontend.tuned_sizes import SizeValues
from tunecli.models.onnx.file import OnnxFile, is_model, open_model
from tunecli.records.writer import LogWriter
from tunecli.reference.values import Array
from tunecli.runtime.model.model import Model
from tunecli.runtime.model.specialising import SpecialisingModel
from tunecli.stopwatch import Stopwatch
from tunecli.tuning.model.importing import ImportedModel, import_model, with_data
from tunecli.tuning.model.job import job_from_log
from tunecli.tuning.model.precision import warn_of_precision
from tunecli.tuning.model.report import ModelObserver
from tunecli.tuning.model.untimed import linked, untimed_model
from tunecli.tuning.on_demand import kernel_records, usable_records
from tunecli.tuning.options import TuneOptions
from tunecli.validation.inputs import Inputs


def compile(
    what: Any,
    *,
    args: Sequence[Any] | Mapping[str, Any] = (),
    sizes: SizeValues | None = None,
    log: str | Path | None = None,
    seconds: float | None = None,
    target: str = "llvm",
    threads: int | None = None,
    inputs: Inputs | None = None,
    rewrites: bool = True,
    seed: int = 0,
    precision: str | None = None,
) -> Any:
    """A `Model` for an ONNX file or a `ModelProto`; a `Kernel` for a workload function or
    `"FILE.py:NAME"`.

    It takes what the log has for this machine, and leaves the log untouched if that is everything.
    What is missing is tuned for `seconds`, and added to the log. Without `seconds` it gets the
    first choice, checked. `sizes` gives the values of symbolic dimensions to choose schedules for,
    and `inputs` real data to check with. With `precision="bfloat16"` a model's products round their
    operands to that, and a warning gives the error that it causes.
    """
    stopwatch = Stopwatch()
    options = TuneOptions(
        [target], seconds=seconds, log=log, seed=seed, threads=threads, inputs=inputs
    )
    options = replace(options, rewrites=rewrites, sizes=sizes, precision=precision)
    if is_model(what):
        if args:
            raise WorkloadError("a model takes no args; give its dimensions with sizes=")
        return _compiled_file(open_model(what), options, stopwatch)
    refuse_precision(precision)
    if not is_source(what):
        shown = repr(str(what)) if isinstance(what, str | Path) else type(what).__name__
        raise WorkloadError(
            f"compile takes a workload function, 'FILE.py:NAME', 'FILE.onnx' or a ModelProto, "
            f"not {shown}"
        )
    records, dags = kernel_records(one_definition(what, args), options, stopwatch)
    return kernel_of(records, dags, threads=threads)


def _compiled_file(
    file: OnnxFile, options: TuneOptions, stopwatch: Stopwatch
) -> Model | SpecialisingModel:
    from tunecli.models.onnx.importer import NeedsValues

    try:
        plan = import_model(file, None, options.narrow_type).plan
    except NeedsValues:
        weights = {tensor.name for tensor in file.proto.graph.initializer}
        names = [value.name for value in file.proto.graph.input if value.name not in weights]
        return SpecialisingModel(file.name, names, partial(_specialised, file, options))
    return _compiled(with_data(file, plan, options.inputs), options, stopwatch)


def _specialised(
    file: OnnxFile, options: TuneOptions, arrays: Mapping[str, Array]
) -> tuple[Model, Sequence[str]]:
    model = import_model(file, arrays, options.narrow_type)
    return _compiled(model, options, Stopwatch()), model.known


def _compiled(model: ImportedModel, options: TuneOptions, stopwatch: Stopwatch) -> Model:
    job = job_from_log(model, options, usable_records(options))
    if options.seconds is None or not job.missing:
        return untimed_model(job)
    from tunecli.tuning.model.run import tune_job

    log = LogWriter(options.log, retain=False)
    report = tune_job(job, job.missing, log, ModelObserver(), stopwatch)
    if report.run and report.run.interrupted:
        raise KeyboardInterrupt
    warn_of_precision(report.plan.name, report.check, report.device)
    return report.model or linked(job, report.schedules)
