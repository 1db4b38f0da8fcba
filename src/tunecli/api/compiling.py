"""`compile`: the one call for an application, from a workload or a model to a callable.

A start from the cache is mostly imports, so a model and a workload each import only their own.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunecli.api.keywords import command_spelling
from tunecli.api.model_options import refuse_precision
from tunecli.errors import NeedsValues, RecordError, TargetError, WorkloadError
from tunecli.models.onnx.file import is_model
from tunecli.stopwatch import Stopwatch
from tunecli.tuning.options import TuneOptions

if TYPE_CHECKING:
    from tunecli.frontend.tuned_sizes import SizeValues
    from tunecli.runtime.kernel import Kernel
    from tunecli.runtime.model.model import Model
    from tunecli.runtime.model.specialising import SpecialisingModel
    from tunecli.validation.inputs import Inputs


@command_spelling(workload="what")
def compile(
    what: Any,
    *,
    args: Sequence[Any] | Mapping[str, Any] = (),
    sizes: SizeValues | None = None,
    log: str | Path | None = None,
    seconds: float | None = None,
    target: str | None = None,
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
    if not isinstance(target, str | None):
        raise TargetError(f"compile takes one target, as a string, not {target!r}")
    if is_model(log):
        raise RecordError("log= names a file of records, not a model")
    options = TuneOptions(
        [target or "llvm"], seconds=seconds, log=log, seed=seed, threads=threads, inputs=inputs
    )
    options = replace(options, rewrites=rewrites, sizes=sizes, precision=precision)
    if is_model(what):
        if args:
            raise WorkloadError("a model takes no args; give its dimensions with sizes=")
        return _compiled_model(what, options, stopwatch)
    refuse_precision(precision)
    return _compiled_workload(what, args, options, stopwatch)


def _compiled_model(
    what: Any, options: TuneOptions, stopwatch: Stopwatch
) -> Model | SpecialisingModel:
    from tunecli.tuning.model.start_cache import Start
    from tunecli.tuning.model.starting import start_model

    start = Start(what, options)
    try:
        return start_model(start, stopwatch)
    except NeedsValues:
        from tunecli.tuning.model.preparing import specialising_model

        return specialising_model(start)


def _compiled_workload(
    what: Any, args: Sequence[Any] | Mapping[str, Any], options: TuneOptions, stopwatch: Stopwatch
) -> Kernel:
    from tunecli.api.loading import kernel_of
    from tunecli.frontend.definitions import is_source, one_definition
    from tunecli.tuning.on_demand import kernel_records

    if not is_source(what):
        shown = repr(str(what)) if isinstance(what, str | Path) else type(what).__name__
        raise WorkloadError(
            f"compile takes a workload function, 'FILE.py:NAME', 'FILE.onnx' or a ModelProto, "
            f"not {shown}"
        )
    records, dags = kernel_records(one_definition(what, args), options, stopwatch)
    return kernel_of(records, dags, threads=options.threads, log=options.log)
