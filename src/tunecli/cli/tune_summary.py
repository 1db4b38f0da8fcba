"""The closing summary of a tuning run."""

import shlex
from collections.abc import Iterable
from statistics import median
from typing import Any

from tunecli.cli import reference
from tunecli.cli.checks import describe_accuracy, describe_power, power_as_json
from tunecli.cli.formatting import counted, duration, gigaflops, number, tally
from tunecli.cli.options import DEFAULT_LOG
from tunecli.cli.overview import describe_rewrites
from tunecli.cli.packing import describe_packing
from tunecli.cli.terminal import Terminal
from tunecli.dag.analysis import operation_count
from tunecli.errors import warn
from tunecli.records.record import ErrorKind, Noise, Phase, Record
from tunecli.records.steps import libraries_of, rewrites_of
from tunecli.reference.power import Power
from tunecli.search.tuner import Stop
from tunecli.tuning.reports import RunReport, TaskReport

_MOST_IN_FULL = 3
_UNSTEADY = Noise(spread=1.75, waiting=0.15)
_NOT_AGAIN = "when it was timed; this run did not get to check it again on fresh data"
STOPS = {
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
            "sizes": report.task.sizes,
            "target": report.task.target,
            "trials": report.trials,
            "errors": dict(report.errors),
            "best_seconds": report.seconds,
            "measured": bool(report.best and report.best.seconds),
            "best_record": report.best and report.best.number,
            "weight": report.definition.weight,
            "knobs": (variant := report.best and report.best.candidate.variant) and variant.knobs,
            "library": _libraries(report) or None,
            "rewrites": rewrites_of(report.best.candidate.steps) if report.best else [],
            "stopped": report.stop,
            "operations": operation_count(report.definition.dag),
            "untuned_seconds": report.untuned and report.untuned.seconds,
            "untuned_measured": bool(report.untuned and report.untuned.measured),
            **reference.as_json(report),
            "sampled": bool(report.accuracy and report.accuracy.is_partial),
            "error": report.accuracy and report.accuracy.error,
            "tolerance": report.accuracy and report.accuracy.tolerance,
            **power_as_json(report.power),
            "steady": not _unsteadiness(report.noise),
        }
        for report in run.tasks
    ]
    return {
        "seconds": run.seconds,
        "tasks": tasks,
        "phases": run.phases,
        "host": run.host,
        "weighted_seconds": _totals(run),
    }


def warn_of_failures(run: RunReport) -> None:
    for report in run.tasks:
        if report.best is None and not run.interrupted:
            warn(report.why_no_kernel())
        wrong = 0
        for first, count in report.failures.values():
            result = first.result
            if result.phase == Phase.DEFINITION and result.error is ErrorKind.WRONG_ANSWER:
                warn(f"{counted(count, 'trial')} of {report.task.title} failed: {result.message}")
            elif result.error in (ErrorKind.WRONG_ANSWER, ErrorKind.COMPILE_HOST):
                wrong += count
        if wrong:
            warn(
                f"{counted(wrong, 'candidate')} of {report.task.title} failed to compile or gave a "
                "wrong answer. None is used, but that is a fault in tunecli: please report it"
            )


def warn_of_noise(title: str, noises: Iterable[Noise]) -> None:
    if cause := next(filter(None, map(_unsteadiness, noises)), None):
        warn(
            f"the timings of {title} are unsteady: {cause}. The winner may not be the fastest; "
            "tune again with no other work running, or with fewer --threads"
        )


def _unsteadiness(noise: Noise) -> str | None:
    if noise.waiting >= _UNSTEADY.waiting:
        return f"threads waited for a CPU for {min(noise.waiting, 1):.0%} of the time"
    if noise.spread >= _UNSTEADY.spread:
        return f"the mean time of a run was {noise.spread:.1f} times the least"
    return None


def show(run: RunReport, log: str, terminal: Terminal) -> None:
    for report in run.tasks if len(run.tasks) <= _MOST_IN_FULL else ():
        terminal.line(f"{report.task.title} on {report.device.description}", "bold")
        terminal.fields(_fields(report))
        terminal.line()
    if len(run.tasks) > 1:
        _show_side_by_side(run, terminal)
    packing = describe_packing([report.packing for report in run.tasks])
    rows = [("packing", packing), *_size_fields(run), wall_time(run)]
    named = "" if log == DEFAULT_LOG else f" {shlex.quote(log)}"
    if kernels := [report for report in run.tasks if report.best]:
        rows.append(("next", f"tunecli inspect{named} --best --show analysis"))
        for kind, place in (("cuda", "on a GPU"), ("llvm", "on such a CPU")):
            if own := [r for r in kernels if r.device.machine is None and r.task.kind == kind]:
                count = max(*(report.trials + report.resumed for report in own), 1)
                rows.append((place, f"tunecli replay{named} --top {count} --append"))
        # The log may have other workloads from earlier runs, so the name is always given.
        rows.append(("in Python", f"kernel = tunecli.load({log!r}, {kernels[0].task.name!r})"))
    elif any(report.trials for report in run.tasks):
        rows.append(("next", f"tunecli inspect{named}"))
    terminal.fields(rows)


def wall_time(run: RunReport) -> tuple[str, str]:
    spent = sorted(run.phases.items(), key=lambda phase: -phase[1])
    shares = ", ".join(f"{name} {seconds / run.seconds:.0%}" for name, seconds in spent)
    return "wall time", f"{duration(run.seconds)}: {shares}"


def _size_fields(run: RunReport) -> list[tuple[str, str]]:
    tasks = (report.task for report in run.tasks if report.best and report.task.sizes)
    return [
        (
            "sizes",
            f"{title} takes any {', '.join(sizes)}; its versions were checked at others too",
        )
        for title, sizes in {task.workload_title: task.sizes for task in tasks}.items()
    ]


def _show_side_by_side(run: RunReport, terminal: Terminal) -> None:
    """A row for each workload, and columns for each device."""
    devices = {report.task.target: report.device for report in run.tasks}
    weighted = any(report.definition.weight != 1 for report in run.tasks)
    rows: dict[tuple[str, str], list[str]] = {}
    for report in run.tasks:
        task, measured = report.task, report.best.seconds if report.best else None
        weight = f"{report.definition.weight:g}" if weighted else ""
        row = rows.setdefault((task.key, task.digest), [task.title, weight])
        time = f"about {duration(report.seconds)}" if report.best else "no kernel"
        failed = f" ({report.errors.total():,} failed)" if report.errors else ""
        speed = gigaflops(operation_count(report.definition.dag), measured)
        row += [duration(measured) if measured else time, speed, f"{report.trials:,}{failed}"]
    totals = ["weighted total" if weighted else "total", ""]
    for target, total in _totals(run).items():
        is_estimate = total and not devices[target].machine
        totals += [f"about {duration(total)}" if is_estimate else duration(total), "", ""]
    headings = [x for device in devices.values() for x in (device.target.kind, "GFLOP/s", "trials")]
    for device in devices.values():
        terminal.line(f"{device.target.kind}: {device.description}", "bold")
    # The versions of one kernel never run together, so their times have no total.
    has_total = len(rows) > 1 and not any(report.task.sizes for report in run.tasks)
    table = [*rows.values(), totals] if has_total else rows.values()
    terminal.table(["workload", "weight", *headings], table, text=(0,))
    timed = [report for report in run.tasks if report.best and report.best.seconds]
    if len(run.tasks) > _MOST_IN_FULL and timed:
        checked = [report for report in timed if not (report.power and report.power.weakness)]
        again = sum(bool(report.accuracy) for report in checked)
        terminal.line(
            f"{'all' if len(checked) == len(timed) else len(checked)} were checked against numpy, "
            f"and {again} of {len(timed)} again on fresh data"
        )
    for report in run.tasks if len(run.tasks) > _MOST_IN_FULL else ():
        if report.best and report.power and report.power.weakness:
            terminal.line(f"{report.task.title} is not checked: {report.power.weakness}")
        if comparison := reference.describe(report):
            terminal.line(f"{report.task.title}, reference: {comparison}")
        if report.best and (rewrites := describe_rewrites(report.best)):
            terminal.line(f"{report.task.title} uses {rewrites}")
    terminal.line()


def _totals(run: RunReport) -> dict[str, float | None]:
    """By target, the time of all kernels, each as often as it runs; None if one is missing."""
    totals: dict[str, float | None] = {}
    for report in run.tasks:
        earlier, seconds = totals.get(report.task.target, 0.0), report.seconds
        if earlier is None or seconds is None:
            totals[report.task.target] = None
        else:
            totals[report.task.target] = earlier + report.definition.weight * seconds
    return totals


def _libraries(report: TaskReport) -> str:
    return ", ".join(libraries_of(report.best.candidate.steps)) if report.best else ""


def _fields(report: TaskReport) -> list[tuple[str, str]]:
    failed = f"{tally(report.errors)} failed" if report.errors else "none failed"
    earlier = f", after {report.resumed:,} in the log" if report.resumed else ""
    if report.dropped:
        failed += f"; {report.dropped:,} more dropped for spilling registers"
    trials = f"{report.trials:,}{earlier}; {failed}; {STOPS[report.stop]}"
    if report.best is None:
        return [("best", "no valid kernel"), ("trials", trials)]
    return [
        ("best", _best(report.best, operation_count(report.definition.dag))),
        ("speed-up", _speed_up(report, report.best.seconds)),
        ("reference", reference.describe(report)),
        ("knobs", variant.setting() if (variant := report.best.candidate.variant) else ""),
        ("library", _library_use(report) if report.device.target.libraries else ""),
        ("rewrite", describe_rewrites(report.best)),
        *_check_fields(report),
        ("trials", trials),
    ]


def _check_fields(report: TaskReport) -> list[tuple[str, str]]:
    power, accuracy = report.power or Power(), report.accuracy
    if power.weakness:
        return [("not checked", power.weakness)]
    checked = describe_accuracy(accuracy) if accuracy else _NOT_AGAIN
    if accuracy and power.resolution and not accuracy.power.resolution:
        checked += ", on inputs of 1 and -1"
    return [("checked", checked), ("its power", describe_power(power) if report.power else "")]


def _library_use(report: TaskReport) -> str:
    libraries = ", ".join(report.device.target.libraries)
    if used := _libraries(report):
        return f"the best kernel calls {used}"
    if any(report.device.space(report.dag, rewrites=False).required_choices()):
        return f"the best kernel is generated code, not {libraries}"
    return f"{libraries} can compute no stage of this"


def _best(record: Record, operations: int) -> str:
    if record.seconds is None:
        estimate = duration(record.result.estimate)
        return f"about {estimate}: an estimate, as nothing was measured (record {record.number})"
    spread = " in one timing"
    if record.retiming and len(costs := record.retiming.costs) > 1:
        spread = f" at best in {len(costs)} rounds (median {duration(median(costs))})"
    speed = f", {gigaflops(operations, record.seconds)} GFLOP/s" if operations else ""
    return f"{duration(record.seconds)}{spread}{speed} (record {record.number})"


def _speed_up(report: TaskReport, seconds: float | None) -> str:
    untuned = report.untuned
    if not untuned or not seconds:
        return ""
    ratio, time = number(untuned.seconds / seconds), duration(untuned.seconds)
    if untuned.measured:
        return f"{ratio}x over the untuned loop nest ({time})"
    return f"about {ratio}x over the untuned loop nest ({time}, estimated by timing a part of it)"
