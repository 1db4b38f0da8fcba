"""`tunecli verify`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from tunecli.cli import options
from tunecli.cli.checks import describe_accuracy, describe_power
from tunecli.cli.formatting import counted
from tunecli.cli.outcome import FAILED, Outcome, reporting

if TYPE_CHECKING:
    from tunecli.cli.terminal import Terminal
    from tunecli.validation.recheck import Verdict


@click.command()
@click.argument(
    "source",
    default=options.DEFAULT_LOG,
    type=options.PATH,
    metavar="[LOG | FILE.py[:NAME] | MODEL.onnx]",
)
@options.record
@options.everything
@options.workload
@options.args
@options.sizes
@options.target
@options.reference
@options.inputs
@options.precision
@options.require_device
@reporting
def verify(everything: bool, args: str | None, **rest: Any) -> Outcome:
    """Check kernels against numpy, on fresh data.

    Given a log, it checks the best record of each task. Given a workload file, it checks the loops
    as written and a sample of random schedules. With --workload MODEL.onnx, it checks the model's
    kernels, and then the whole against onnx's evaluator.
    """
    from tunecli.api import checking
    from tunecli.tuning.model.recheck import ModelVerdict

    options.at_most_one(record=rest["record"], all=everything)
    verdicts = checking.verify(all=everything, args=options.optional_arguments(args), **rest)
    failed = [{"record": v.record, "reason": v.reason} for v in verdicts if v.reason]
    sampled = [v.record for v in verdicts if v.accuracy and v.accuracy.is_partial]
    unchecked = [{"record": v.record, "reason": v.unchecked} for v in verdicts if v.unchecked]
    data: dict[str, Any] = {
        "checked": len(verdicts) - len(unchecked),
        "failed": failed,
        "sampled": sampled,
    }
    if unchecked:
        data["unchecked"] = unchecked
    show_each = partial(_show_each, verdicts)
    if verdicts and isinstance(whole := verdicts[-1], ModelVerdict):
        from tunecli.cli.model.recheck import model_as_json, show_verdicts

        data["model"] = model_as_json(whole.job, whole.check) | {"reason": whole.reason}
        show_each = partial(show_verdicts, verdicts[:-1], whole)
    return Outcome(data, partial(_show, verdicts, show_each), FAILED if failed else 0)


def _show_each(verdicts: list[Verdict], terminal: Terminal) -> None:
    for task in dict.fromkeys(verdict.task for verdict in verdicts):
        own = [verdict for verdict in verdicts if verdict.task == task]
        if passed := [verdict.accuracy for verdict in own if verdict.accuracy]:
            which = f"record {own[0].record}" if len(own) == 1 else counted(len(passed), "schedule")
            power = min((each.power for each in passed), key=lambda power: power.rank)
            worst = describe_accuracy(max(passed, key=lambda each: (each.is_sampled, each.share)))
            if power.weakness:
                terminal.line(f"not checked  {task.title}, {which}: {power.weakness}", "yellow")
            else:
                terminal.line(f"ok      {task.title}, {which}: {worst}; {describe_power(power)}")
        for verdict in own:
            if verdict.reason:
                which = f"record {verdict.record}"
                terminal.line(f"FAILED  {task.title}, {which}: {verdict.reason}", "red")


def _show(
    verdicts: list[Verdict], show_each: Callable[[Terminal], None], terminal: Terminal
) -> None:
    show_each(terminal)
    failed = sum(bool(verdict.reason) for verdict in verdicts)
    unchecked = sum(bool(verdict.unchecked) for verdict in verdicts)
    others = f", {unchecked:,} not checked" if unchecked else ""
    terminal.line(f"{len(verdicts) - unchecked:,} checked, {failed:,} failed{others}", "bold")
