"""`tunecli export`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from tunecli.cli import options
from tunecli.cli.outcome import Outcome, reporting

if TYPE_CHECKING:
    from tunecli.api.exporting import Exported
    from tunecli.cli.terminal import Terminal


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
@options.target
@options.rewrites
@reporting
def export(log: str, args: str | None, **rest: Any) -> Outcome:
    """Write kernels for use without Python: for C, or as PTX.

    By default it takes the best record of each workload and device. With --workload MODEL.onnx, it
    checks the whole model, and writes it with its weights.
    """
    from tunecli.api import exporting

    found = exporting.export(log, args=options.optional_arguments(args), **rest)
    if found and not isinstance(found[0], exporting.Exported):
        from tunecli.cli.model.recheck import export_outcome

        return export_outcome(found[0])
    exported = [each for each in found if isinstance(each, exporting.Exported)]
    kernels = [
        {
            "record": each.record.number,
            "records": [version.number for version in each.versions],
            "workload": each.record.task.key,
            "name": each.name,
            "target": each.target,
            "files": list(map(str, each.files)),
        }
        for each in exported
    ]
    return Outcome({"kernels": kernels}, partial(_show, exported))


def _show(exported: list[Exported], terminal: Terminal) -> None:
    for each in exported:
        records = ", ".join(str(version.number) for version in each.versions)
        noun = "records" if len(each.versions) > 1 else "record"
        terminal.line(f"{each.record.task.workload_title}, {noun} {records}", "bold")
        files = " ".join(map(str, each.files))
        terminal.fields([("target", each.target), ("files", files)])
