"""`tunecli replay`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from tunecli.cli import options
from tunecli.cli.checks import describe_emulation
from tunecli.cli.formatting import duration
from tunecli.cli.outcome import FAILED, Outcome, reporting

if TYPE_CHECKING:
    from tunecli.cli.terminal import Terminal
    from tunecli.validation.recheck import Replayed


@click.command()
@click.argument("log", default=options.DEFAULT_LOG, type=options.PATH)
@options.record
@click.option("--top", type=click.IntRange(1), metavar="K", help="The K best of each task.")
@options.everything
@options.workload
@options.args
@options.sizes
@options.target
@click.option("--estimate", is_flag=True, help="Only estimate: build and run nothing.")
@click.option("--append", is_flag=True, help="Add the new results to the log.")
@options.inputs
@options.precision
@options.require_device
@options.flush_l2
@options.cold_weights
@reporting
def replay(
    log: str, record: int | None, top: int | None, everything: bool, args: str | None, **rest: Any
) -> Outcome:
    """Rebuild records, check them, and time them on this machine.

    By default it takes the best record of each task. With --workload MODEL.onnx, it times the whole
    model and its layers.
    """
    from tunecli.api import checking
    from tunecli.validation.recheck import Replayed

    options.at_most_one(record=record, top=top, all=everything)
    arguments = options.optional_arguments(args)
    found = checking.replay(
        log, record=record, top=top or 1, all=everything, args=arguments, **rest
    )
    if models := [each for each in found if not isinstance(each, Replayed)]:
        from tunecli.cli.model.recheck import replay_outcome

        return replay_outcome(models)
    replayed = [each for each in found if isinstance(each, Replayed)]
    records = [
        {
            "record": each.record.number,
            "recorded_seconds": each.record.seconds,
            "seconds": each.seconds,
            "measured": not each.estimated and each.seconds is not None,
            "reason": each.reason,
            "unchecked": each.unchecked or None,
        }
        for each in replayed
    ]
    status = FAILED if any(each.reason for each in replayed) else 0
    return Outcome({"records": records}, partial(_show, replayed), status)


def _show(replayed: list[Replayed], terminal: Terminal) -> None:
    from tunecli.cli.knob_sentences import short_title

    rows = []
    for each in replayed:
        record, seconds = each.record, each.seconds
        before = duration(record.seconds)
        if record.result.error:
            before = record.result.error.label
        elif record.result.estimate:
            before = f"estimated {duration(record.result.estimate)}"
        ratio = f"{seconds / record.seconds:.2f}" if seconds and record.seconds else ""
        check = "ok" + describe_emulation(each.accuracy) if each.accuracy else "ok"
        check = f"not checked: {each.unchecked}" if each.unchecked else check
        check = each.reason or ("" if each.estimated and not each.accuracy else check)
        times = before, duration(seconds), ratio
        rows.append([str(record.number), short_title(record.task), *times, check])
    now = "estimated" if any(each.estimated for each in replayed) else "measured"
    terminal.table(["record", "workload", "recorded", now, "ratio", "check"], rows, text=(1, 5))
