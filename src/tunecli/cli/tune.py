"""`tunecli tune`."""

from dataclasses import replace
from functools import partial
from typing import Any

import click

from tunecli.cli import options
from tunecli.cli.outcome import FAILED, INTERRUPTED, Outcome, reporting
from tunecli.errors import TunecliError
from tunecli.stopwatch import Stopwatch


@click.command()
@click.argument(
    "files", nargs=-1, type=options.PATH, required=True, metavar="FILE.py[:NAME]... | MODEL.onnx"
)
@click.option("--args", multiple=True, metavar="512,k=64", help="Arguments; repeat for more sizes.")
@options.sizes
@click.option("--backward", is_flag=True, help="Tune the backward pass of each workload too.")
@click.option(
    "--weight",
    "weights",
    type=float,
    multiple=True,
    metavar="W",
    help="How often a kernel runs; one for each task.",
)
@click.option(
    "--target",
    "targets",
    multiple=True,
    metavar="T",
    help="llvm, the default; cuda; cblas; or a list.",
)
@click.option("--target-host", metavar="T", help="The CPU that launches the kernels.")
@click.option("--time", "seconds", type=options.Duration(), help="For the whole run: 30s, 5m.")
@click.option("--trials", type=click.IntRange(0), metavar="N", help="For the whole run.")
@click.option(
    "--early-stopping",
    type=click.IntRange(1),
    metavar="N",
    help="Stop after N trials without gain.",
)
@click.option(
    "--log",
    default=options.DEFAULT_LOG,
    type=options.PATH,
    metavar="LOG",
    help="Appended to, and resumed.",
)
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="Seeds the search.")
@click.option("--threads", type=click.IntRange(1), metavar="N", help="Default: all cores.")
@options.reference
@options.inputs
@options.precision
@click.option("--build-timeout", type=options.Duration(), default="15s", show_default=True)
@click.option("--run-timeout", type=options.Duration(), default="10s", show_default=True)
@options.require_device
@options.flush_l2
@options.cold_weights
@options.rewrites
@click.option("--cluster", metavar="ADDRESS", help="Measure on the workers of this Dask scheduler.")
@click.option("--evenly", is_flag=True, help="Give all tasks the same time.")
@click.option("-v", "--verbose", is_flag=True, help="Also tell of the host, and of each trial.")
@reporting
def tune(
    files: tuple[str, ...],
    args: tuple[str, ...],
    weights: tuple[float, ...],
    targets: tuple[str, ...],
    backward: bool,
    verbose: bool,
    reference: str | None,
    build_timeout: float,
    run_timeout: float,
    **settings: Any,
) -> Outcome:
    """Search for the fastest schedule of each workload, or of each layer of an ONNX model.

    With neither --time nor --trials, it runs until the search stops gaining: at most 60 s for a
    task, or for a whole model.
    """
    stopwatch = Stopwatch()
    from tunecli.api.model_options import refuse_for_model, refuse_precision
    from tunecli.backends.choice import target_set
    from tunecli.cli import tune_summary
    from tunecli.cli.progress import TaskProgress, progress
    from tunecli.frontend.backward import backward_definition
    from tunecli.frontend.definitions import definitions_of
    from tunecli.frontend.loader import load_function
    from tunecli.frontend.workload import weight_of
    from tunecli.measure.trial_setup import Timeouts
    from tunecli.models.onnx.file import is_model
    from tunecli.tuning.options import TuneOptions, warn_of_no_weights
    from tunecli.tuning.run import tune_tasks

    timeouts = Timeouts(build_timeout, run_timeout)
    chosen = TuneOptions(targets or ("llvm",), timeouts=timeouts, **settings)
    if any(map(is_model, files)):
        from tunecli.cli.model import tune as model

        if len(files) > 1:
            raise TunecliError("a model is tuned by itself; give each file a command of its own")
        refuse_for_model(args=args, weight=weights, reference=reference, backward=backward)
        return model.tune(files[0], chosen, verbose, stopwatch)
    refuse_precision(chosen.precision)
    arguments = [options.parse_arguments(text) for text in args]
    definitions = [definition for file in files for definition in definitions_of(file, arguments)]
    if weights and len(weights) != len(definitions):
        raise TunecliError(
            f"there are {len(definitions)} tasks and {len(weights)} --weight; give one for each, "
            "in the order of the files, their workloads and the --args"
        )
    for n, weight in enumerate(weights):
        definitions[n] = replace(definitions[n], weight=weight_of(weight))
    if reference is not None:
        function = load_function(reference)
        definitions = [replace(definition, reference=function) for definition in definitions]
    if chosen.cold_weights:
        warn_of_no_weights([x.dag for x in definitions], target_set(chosen.targets).targets)
    if backward:
        definitions += [backward_definition(definition) for definition in definitions]
    with progress(TaskProgress, verbose) as observer:
        run = tune_tasks(definitions, chosen, observer, stopwatch)
    status = 0 if all(report.best for report in run.tasks) else FAILED
    show = partial(tune_summary.show, run, settings["log"])
    tune_summary.warn_of_failures(run)
    for report in run.tasks:
        tune_summary.warn_of_noise(report.task.title, [report.noise])
    return Outcome(tune_summary.as_json(run), show, INTERRUPTED if run.interrupted else status)
