"""`tunecli tune`."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import click

from tunecli.cli import options
from tunecli.cli.outcome import FAILED, INTERRUPTED, Outcome, reporting
from tunecli.stopwatch import Stopwatch


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE.py[:NAME]...")
@click.option("--args", multiple=True, metavar="512,k=64", help="Arguments; repeat for more sizes.")
@click.option("--target", "targets", multiple=True, metavar="T", help="llvm, the default, or cuda.")
@click.option("--time", "seconds", type=options.Duration(), help="For the whole run: 30s, 5m.")
@click.option("--trials", type=click.IntRange(0), metavar="N", help="For the whole run.")
@click.option(
    "--early-stopping",
    type=click.IntRange(1),
    metavar="N",
    help="Stop after N trials without gain.",
)
@click.option("--log", default=options.DEFAULT_LOG, metavar="LOG", help="Appended to, and resumed.")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="Seeds the search.")
@click.option("--threads", type=click.IntRange(1), metavar="N", help="Default: all cores.")
@options.reference
@click.option("--build-timeout", type=options.Duration(), default="15s", show_default=True)
@click.option("--run-timeout", type=options.Duration(), default="10s", show_default=True)
@options.require_device
@options.flush_l2
@reporting
def tune(
    files: tuple[str, ...],
    args: tuple[str, ...],
    targets: tuple[str, ...],
    reference: str | None,
    build_timeout: float,
    run_timeout: float,
    **settings: Any,
) -> Outcome:
    """Search for the fastest schedule of each workload.

    With neither --time nor --trials, it runs until the search stops gaining, at most 60 s a task.
    """
    stopwatch = Stopwatch()
    from tunecli.api.definitions import workloads_of
    from tunecli.api.tuning import TuneOptions, tune_tasks
    from tunecli.cli import tune_summary
    from tunecli.cli.progress import progress
    from tunecli.measure.services import Timeouts

    timeouts = Timeouts(build_timeout, run_timeout)
    chosen = TuneOptions(targets or ("llvm",), timeouts=timeouts, **settings)
    sizes = [options.parse_arguments(text) for text in args or ("",)]
    definitions = [size.define(w) for file in files for w in workloads_of(file) for size in sizes]
    if function := options.optional_function(reference):
        definitions = [replace(definition, reference=function) for definition in definitions]
    with progress() as observer:
        run = tune_tasks(definitions, chosen, observer, stopwatch)
    status = INTERRUPTED if run.interrupted else FAILED * any(not t.best for t in run.tasks)
    show = partial(tune_summary.show, run, settings["log"])
    tune_summary.warn_of_failures(run)
    return Outcome(tune_summary.as_json(run), show, status)
