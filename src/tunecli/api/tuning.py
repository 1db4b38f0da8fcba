"""`tune`: tunes one workload and returns its fastest kernel."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tunecli.api.keywords import command_spelling
from tunecli.api.loading import kernel_of
from tunecli.api.model_options import refuse_for_model, refuse_precision
from tunecli.backends.choice import target_set
from tunecli.errors import RecordError, warn
from tunecli.frontend.backward import backward_definition
from tunecli.frontend.definitions import one_definition
from tunecli.frontend.tuned_sizes import SizeValues
from tunecli.frontend.workload import Function, weight_of
from tunecli.measure.trial_setup import Timeouts
from tunecli.models.onnx.file import is_model
from tunecli.records.record import Task
from tunecli.runtime.model.model import Model
from tunecli.stopwatch import Stopwatch
from tunecli.tuning.on_demand import winners
from tunecli.tuning.options import TuneOptions, warn_of_no_weights
from tunecli.tuning.reports import Observer, Standing, TaskReport
from tunecli.tuning.run import tune_tasks
from tunecli.validation.inputs import Inputs


@command_spelling()
def tune(
    workload: Function | str | Path,
    args: Sequence[Any] | Mapping[str, Any] = (),
    *,
    target: str | Sequence[str] = "llvm",
    target_host: str | None = None,
    device: str | None = None,
    seconds: float | None = None,
    trials: int | None = None,
    early_stopping: int | None = None,
    log: str | Path | None = None,
    seed: int = 0,
    threads: int | None = None,
    reference: Function | None = None,
    inputs: Inputs | None = None,
    build_timeout: float = Timeouts.build,
    run_timeout: float = Timeouts.run,
    require_device: bool = False,
    flush_l2: bool = False,
    cluster: str | None = None,
    rewrites: bool = True,
    cold_weights: bool = False,
    sizes: SizeValues | None = None,
    precision: str | None = None,
    weight: float | None = None,
    evenly: bool = False,
    backward: bool = False,
) -> Any:
    """Tunes a workload function, or `"FILE.py:NAME"`, and returns the fastest kernel.

    The options are those of `tunecli tune`, except that no log is written unless one is named.
    Of several targets it returns the CPU's kernel, unless `device` is "gpu".
    `sizes={"n": (1, 16, 128)}` gives the values of each `te.var` to tune for.
    With `backward` its backward pass is tuned too, into the log, where the kernel finds it.
    Given an ONNX file or a `ModelProto`, it tunes all the layers and returns a `Model`.
    """
    options = TuneOptions(
        [target] if isinstance(target, str) else target,
        *(target_host, seconds, trials, early_stopping, log, seed, threads, inputs),
        *(Timeouts(build_timeout, run_timeout), require_device, flush_l2, cluster),
        evenly=evenly,
        rewrites=rewrites,
        cold_weights=cold_weights,
        sizes=sizes,
        precision=precision,
    )
    if is_model(workload):
        refuse_for_model(args=args, weight=weight, reference=reference, backward=backward)
        return _tuned_model(workload, options)
    refuse_precision(precision)
    if backward and not log:
        raise RecordError("a kernel finds its backward pass in its log, so backward= needs log=")
    targets = target_set(options.targets)
    wanted = targets.for_device(device or targets.targets[0].device)
    stopwatch, definition = Stopwatch(), one_definition(workload, args)
    definition = replace(definition, reference=reference or definition.reference)
    if weight is not None:
        definition = replace(definition, weight=weight_of(weight))
    if cold_weights:
        warn_of_no_weights([definition.dag], targets.targets)
    definitions = [definition, backward_definition(definition)] if backward else [definition]
    run = tune_tasks(definitions, options, Observer(), stopwatch)
    if run.interrupted:
        raise KeyboardInterrupt
    own = Task(definition.key, "").name, wanted.kind
    reports = [each for each in run.tasks if (each.task.name, each.task.kind) == own]
    _warn_of_losses(reports)
    dags = [each.dag for each in reports if each.best]
    return kernel_of(winners(reports), dags, threads=threads, log=log)


def _warn_of_losses(reports: Sequence[TaskReport]) -> None:
    for report in reports:
        if (timed := report.reference) and timed.standing is Standing.SLOWER:
            warn(
                f"{report.task.title} is slower than its reference function: a call takes "
                f"{timed.kernel_seconds:.3g} s, and the reference {timed.seconds:.3g} s"
                + "".join(f"; {caveat}" for caveat in timed.caveats)
            )


def _tuned_model(what: Any, options: TuneOptions) -> Model:
    from tunecli.tuning.model.precision import warn_of_precision
    from tunecli.tuning.model.report import ModelObserver
    from tunecli.tuning.model.run import tune_model

    report = tune_model(what, options, ModelObserver(), Stopwatch())
    if report.run and report.run.interrupted:
        raise KeyboardInterrupt
    warn_of_precision(report.plan.name, report.check, report.device)
    return report.model or Model(report.device.model(report.plan, report.schedules))
