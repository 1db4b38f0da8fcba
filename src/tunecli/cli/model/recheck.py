"""What `verify` and `replay` show of a model."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from tunecli.cli.formatting import counted, duration, one_line
from tunecli.cli.model.layers import layer_tables
from tunecli.cli.model.summary import (
    ModelSummary,
    check_as_json,
    check_fields,
    describe_check,
    describe_layers,
    labelled,
    logged_numbers,
    untuned_as_json,
)
from tunecli.cli.outcome import Outcome
from tunecli.cli.terminal import Terminal
from tunecli.tuning.model.from_log import name_of
from tunecli.tuning.model.job import ModelJob
from tunecli.tuning.model.precision import describe_precision
from tunecli.tuning.model.recheck import ModelVerdict, ReplayedModel
from tunecli.validation.models.check import ModelCheck
from tunecli.validation.recheck import Verdict


def model_as_json(job: ModelJob, check: ModelCheck | None) -> dict[str, Any]:
    return {
        "name": job.plan.name,
        "target": str(job.device.target),
        "check": check_as_json(check),
        "untuned": untuned_as_json(job.plan, logged_numbers(job)),
    }


def show_verdicts(kernels: Sequence[Verdict], whole: ModelVerdict, terminal: Terminal) -> None:
    """The kernels that passed share one line."""
    job, name = whole.job, one_line(whole.job.plan.name)
    if passed := [x for x in kernels if not (x.reason or x.unchecked)]:
        terminal.line(f"ok      {counted(len(passed), 'kernel')} from the log, each against numpy")
    for task, verdict in zip(job.logged, kernels):
        which = f"{name_of(job.plan, task.layer)}, record {verdict.record}"
        if verdict.reason:
            terminal.line(f"FAILED  {which}: {verdict.reason}", "red")
        elif verdict.unchecked:
            terminal.line(f"not checked  {which}: {verdict.unchecked}", "yellow")
    if job.missing and whole.check:
        terminal.line(f"ok      {counted(len(job.missing), 'first choice')}, each against numpy")
    if any(verdict.reason for verdict in kernels):
        terminal.line(f"FAILED  {name}: it is not run with a kernel that failed", "red")
    elif whole.reason:
        terminal.line(f"FAILED  {whole.reason}", "red")
    elif whole.unchecked:
        terminal.line(f"not checked  {name} as a whole: {whole.unchecked}", "yellow")
    elif whole.check:
        terminal.line(f"ok      {name} as a whole: {describe_check(whole.check, job.device)}")
        if precision := describe_precision(whole.check, job.device):
            terminal.line(f"        {precision}")


def replay_outcome(replayed: Sequence[ReplayedModel]) -> Outcome:
    first, profiles = replayed[0], [each.profile for each in replayed]
    job, device = first.job, first.job.device
    tables = layer_tables(job.plan, device, profiles, first.schedules)
    summary = ModelSummary(
        job.plan, str(device.target), device.description, tables, logged_numbers(job), first.check
    )
    model = summary.as_json()
    for times, each in zip(model["times"], replayed):
        times["recorded_seconds"] = each.recorded_seconds
    records = [
        {
            "record": record.number,
            "recorded_seconds": record.seconds,
            "seconds": task.seconds_in(profiles),
            "measured": not first.estimated,
            "reason": None,
            "unchecked": first.unchecked or None,
        }
        for task, record in job.logged.items()
        if task.calls
    ]
    return Outcome({"records": records, "model": model}, partial(_show_replay, summary, replayed))


def _show_replay(
    summary: ModelSummary, replayed: Sequence[ReplayedModel], terminal: Terminal
) -> None:
    recorded = (duration(x.recorded_seconds) if x.recorded_seconds else "" for x in replayed)
    fields = [
        *summary.time_fields(),
        *labelled("recorded", recorded),
        *check_fields(summary.check, replayed[0].job.device),
        ("kernels", describe_layers(summary.plan)),
    ]
    summary.show(terminal, fields)
