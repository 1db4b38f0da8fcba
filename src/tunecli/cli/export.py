"""`tunecli export`."""

from typing import Any

import click

from tunecli.cli import options
from tunecli.cli.outcome import Outcome, reporting


@click.command()
@click.argument("log", default=options.DEFAULT_LOG, type=options.PATH)
@click.option(
    "-o", "--output", required=True, type=options.PATH, metavar="DIR", help="Where to write."
)
@options.record
@click.option(
    "--workload",
    type=options.PATH,
    metavar="MODEL.onnx | NAME | FILE.py[:NAME]",
    help="A model; one workload of the log; or the definitions, for a log that has none.",
)
@options.args
@options.sizes
@options.inputs
@options.precision
@click.option(
    "--target",
    multiple=True,
    metavar="T",
    help="In place of the log's own. Repeat it for a version for each of several CPUs.",
)
@options.rewrites
@reporting
def export(log: str, args: str | None, **rest: Any) -> Outcome:
    """Write kernels for use without Python: for C, or as PTX.

    By default it takes the best record of each workload and device. With --workload MODEL.onnx, it
    checks the whole model, and writes it with its weights.
    """
    from tunecli.api import exporting
    from tunecli.cli.export_summary import kernels_outcome, model_outcome

    found = exporting.export(log, args=options.optional_arguments(args), **rest)
    if found and not isinstance(found[0], exporting.Exported):
        return model_outcome(found[0])
    return kernels_outcome([each for each in found if isinstance(each, exporting.Exported)])
