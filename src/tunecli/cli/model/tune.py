"""`tunecli tune MODEL.onnx`."""

import shlex
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

from tunecli.cli import tune_summary
from tunecli.cli.formatting import counted, duration, tally
from tunecli.cli.model.layers import layer_tables
from tunecli.cli.model.progress import ModelProgress
from tunecli.cli.model.summary import (
    Field,
    ModelSummary,
    check_fields,
    describe_layers,
    labelled,
    record_numbers,
)
from tunecli.cli.options import DEFAULT_LOG
from tunecli.cli.outcome import INTERRUPTED, Outcome
from tunecli.cli.progress import progress
from tunecli.cli.terminal import Terminal
from tunecli.records.steps import rewrites_of
from tunecli.stopwatch import Stopwatch
from tunecli.tuning.model.report import ModelProfile, ModelReport
from tunecli.tuning.model.run import tune_model
from tunecli.tuning.options import TuneOptions
from tunecli.tuning.reports import RunReport


def tune(file: str, options: TuneOptions, verbose: bool, stopwatch: Stopwatch) -> Outcome:
    with progress(ModelProgress, verbose) as observer:
        report = tune_model(file, options, observer, stopwatch)
    run, plan, device = report.run, report.plan, report.device
    assert run
    # A layer without a record of its own keeps its first choice, so the model lacks no kernel.
    tune_summary.warn_of_failures(replace(run, tasks=[x for x in run.tasks if x.best]))
    tune_summary.warn_of_noise(plan.name, (each.noise for each in run.tasks))
    tables = layer_tables(plan, device, report.after, report.schedules)
    records = record_numbers((layer, x.best) for layer, own in report.tasks.items() for x in own)
    summary = ModelSummary(
        plan, str(device.target), device.description, tables, records, report.check
    )
    model: dict[str, Any] = summary.as_json()
    for n, times in enumerate(model["times"]):
        times["first_seconds"] = report.before[n].seconds if report.before else None
    show = partial(_show, summary, report, run, _next_steps(report, file, options))
    status = INTERRUPTED if run.interrupted else 0
    return Outcome(tune_summary.as_json(run) | {"model": model}, show, status)


def _show(
    summary: ModelSummary,
    report: ModelReport,
    run: RunReport,
    next_steps: list[Field],
    terminal: Terminal,
) -> None:
    start = "the log's earlier best" if any(x.resumed for x in run.tasks) else "the first choices"
    gains = map(partial(_gain, start), report.before, report.after) if report.trials else ()
    fields = [
        *summary.time_fields(),
        *labelled("speed-up", gains),
        *check_fields(report.check, report.device),
        ("not checked", "" if report.check else "the run ended before the whole was checked"),
        ("kernels", describe_layers(report.plan)),
        ("rewrites", _rewrites(report)),
        ("trials", _trials(run)),
    ]
    summary.show(terminal, fields)
    terminal.line()
    has_records = any(each.best for each in run.tasks)
    terminal.fields([tune_summary.wall_time(run), *(next_steps if has_records else ())])


def _gain(start: str, before: ModelProfile, after: ModelProfile) -> str:
    if not after.seconds or before.measured != after.measured:
        return ""
    about = "" if after.measured else "about "
    return f"{about}{before.seconds / after.seconds:.2f}x over {start} ({duration(before.seconds)})"


def _rewrites(report: ModelReport) -> str:
    used = Counter(
        name.replace("_", " ")
        for own in report.schedules.values()
        for name in sorted({x for _, candidate in own for x in rewrites_of(candidate.steps)})
    )
    listed = ", ".join(f"{name} in {counted(count, 'layer')}" for name, count in used.items())
    return listed and f"{listed}; --no-rewrites rules them out"


def _trials(run: RunReport) -> str:
    errors = sum((report.errors for report in run.tasks), Counter[str]())
    resumed = sum(report.resumed for report in run.tasks)
    stop = Counter(report.stop for report in run.tasks).most_common(1)
    earlier = f", after {resumed:,} in the log" if resumed else ""
    parts = [
        f"{sum(report.trials for report in run.tasks):,}{earlier}",
        f"{tally(errors)} failed" if errors else "none failed",
        *(tune_summary.STOPS[reason] for reason, _ in stop),
    ]
    return "; ".join(parts)


def _next_steps(report: ModelReport, file: str, options: TuneOptions) -> list[Field]:
    """They repeat the options without which the log's records would not be found or used."""
    log, device, targets = str(options.log), report.device, ", ".join(options.targets)
    words = [*([] if log == DEFAULT_LOG else [log]), "--workload", file]
    keywords: dict[str, object] = {"log": log}
    if targets != "llvm":
        keywords["target"] = targets
    if options.narrow_type:
        words += ["--precision", str(options.precision)]
        keywords["precision"] = options.precision
    named, listed = shlex.join(words), ", ".join(f"{k}={v!r}" for k, v in keywords.items())
    place = "on a GPU" if device.target.device == "gpu" else "on such a CPU"
    return [
        ("next", f"tunecli inspect {named} --html report.html"),
        (place, "" if device.machine else f"tunecli replay {named}"),
        ("to export", f"tunecli export {named} --output DIR"),
        ("in Python", f"model = tunecli.compile({file!r}, {listed})"),
    ]
