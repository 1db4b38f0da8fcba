"""The closing summary of a tuning run."""

from __future__ import annotations

import shlex
from statistics import median
from typing import Any

from tunecli.api.reports import RunReport, TaskReport
from tunecli.api.tuning import why_no_kernel
from tunecli.cli.options import DEFAULT_LOG
from tunecli.cli.terminal import Terminal
from tunecli.cli.words import counted, duration, gigaflops, number, tally
from tunecli.dag.analysis import operation_count
from tunecli.errors import warn
from tunecli.records.record import Record
from tunecli.reference.compare import Accuracy
from tunecli.search.tuner import Stop

_STOPS = {
    Stop.TIME: "the time was up",
    Stop.TRIALS: "the trials were used up",
    Stop.NO_GAIN: "the search had stopped gaining",
    Stop.EXHAUSTED: "the search space is exhausted: every candidate in it has been tried",
    Stop.SHORTLISTED: "the shortlist was complete",
    Stop.FAILING: "every trial failed",
    Stop.INTERRUPTED: "it was interrupted",
    None: "the run ended before its turn",
}


def as_json(run: RunReport) -> dict[str, Any]:
    tasks = [
        {
            "workload": report.task.key,
            "target": report.task.target,
            "trials": report.trials,
            "errors": dict(report.errors),
            "best_seconds": report.best and (report.best.seconds or report.best.result.estimate),
            "measured": bool(report.best and report.best.seconds),
            "best_record": report.best and report.best.number,
            "stopped": report.stop,
            "operations": operation_count(report.definition.dag),
            "untuned_seconds": report.untuned and report.untuned.seconds,
            "untuned_measured": bool(report.untuned and report.untuned.measured),
            "sampled": bool(report.accuracy and report.accuracy.is_sampled),
            "error": report.accuracy and report.accuracy.error,
            "tolerance": report.accuracy and report.accuracy.tolerance,
        }
        for report in run.tasks
    ]
    return {"seconds": run.seconds, "tasks": tasks, "phases": run.phases}


def warn_of_failures(run: RunReport) -> None:
    for report in run.tasks:
        if report.best is None and not run.interrupted:
            warn(why_no_kernel(report))
        if wrong := report.errors["wrong_answer"] + report.errors["compile_host"]:
            warn(
                f"{counted(wrong, 'candidate')} of {report.task.title} failed to compile or gave a "
                "wrong answer. None is used, but that is a fault in tunecli: please report it"
            )


def show(run: RunReport, log: str, terminal: Terminal) -> None:
    for report in run.tasks:
        terminal.line(f"{report.task.title} on {report.device.description}", "bold")
        terminal.fields(_fields(report))
        terminal.line()
    spent = sorted(run.phases.items(), key=lambda phase: -phase[1])
    shares = ", ".join(f"{name} {seconds / run.seconds:.0%}" for name, seconds in spent)
    rows = [("wall time", f"{duration(run.seconds)}: {shares}")]
    named = "" if log == DEFAULT_LOG else f" {shlex.quote(log)}"
    if kernels := [report for report in run.tasks if report.best]:
        which = f", workload={kernels[0].task.name!r}" * (len(run.tasks) > 1)
        rows.append(("next", f"tunecli inspect{named} --best --show loops"))
        if any(report.device.machine is None for report in kernels):
            count = max(max(report.trials + report.resumed for report in kernels), 1)
            rows.append(("on a GPU", f"tunecli replay{named} --top {count} --append"))
        rows.append(("in Python", f"kernel = tunecli.load({log!r}{which})"))
    elif any(report.trials for report in run.tasks):
        rows.append(("next", f"tunecli inspect{named}"))
    terminal.fields(rows)


def describe_accuracy(accuracy: Accuracy) -> str:
    if not accuracy.error:
        return "equal to numpy's result" + describe_emulation(accuracy)
    return (
        f"off numpy's result by {accuracy.error:.2g} where the tolerance is "
        f"{accuracy.tolerance:.2g}, at the worst element{describe_emulation(accuracy)}"
    )


def describe_emulation(accuracy: Accuracy) -> str:
    if accuracy.blocks is None:
        return ""
    ran, total = accuracy.blocks
    sample = f", on a sample of {ran:,} of its {total:,} blocks, the corners included"
    return "; in the emulator" + sample * accuracy.is_sampled


def _fields(report: TaskReport) -> list[tuple[str, str]]:
    failed = f"{tally(report.errors)} failed" if report.errors else "none failed"
    earlier = f", after {report.resumed:,} in the log" * bool(report.resumed)
    failed += f"; {report.dropped:,} more dropped for spilling registers" * bool(report.dropped)
    trials = f"{report.trials:,}{earlier}; {failed}; {_STOPS[report.stop]}"
    if report.best is None:
        return [("best", "no valid kernel"), ("trials", trials)]
    return [
        ("best", _best(report.best, operation_count(report.definition.dag))),
        ("speed-up", _speed_up(report, report.best.seconds)),
        ("checked", describe_accuracy(report.accuracy) if report.accuracy else ""),
        ("packing", report.packing),
        ("trials", trials),
    ]


def _best(record: Record, operations: int) -> str:
    if record.seconds is None:
        estimate = duration(record.result.estimate)
        return f"about {estimate}: an estimate, as nothing was measured (record {record.number})"
    spread = " in one timing"
    if record.retiming and len(costs := record.retiming.costs) > 1:
        spread = f" at best in {len(costs)} rounds (median {duration(median(costs))})"
    speed = f", {gigaflops(operations, record.seconds)} GFLOP/s" * bool(operations)
    return f"{duration(record.seconds)}{spread}{speed} (record {record.number})"


def _speed_up(report: TaskReport, seconds: float | None) -> str:
    untuned = report.untuned
    if not untuned or not seconds:
        return ""
    ratio, time = number(untuned.seconds / seconds), duration(untuned.seconds)
    if untuned.measured:
        return f"{ratio}x over the untuned loop nest ({time})"
    return f"about {ratio}x over the untuned loop nest ({time}, estimated by timing a part of it)"
