"""`tunecli inspect`."""

import shlex
from contextlib import suppress
from functools import partial
from typing import Any

import click

from tunecli.cli import options
from tunecli.cli.outcome import Outcome, reporting
from tunecli.errors import TunecliError, WorkloadError, warn

FORMS = ("steps", "loops", "python", "ir", "passes", "llvm", "asm", "analysis")


@click.command()
@click.argument("logs", nargs=-1, type=options.PATH, metavar="[LOG]...")
@options.record
@click.option("--best", is_flag=True, help="The best record of each task.")
@click.option(
    "--show",
    type=click.Choice(FORMS),
    help="The schedule in this form, or why it is as fast as it is.",
)
@options.workload
@options.args
@options.sizes
@options.inputs
@options.precision
@options.target
@click.option("--output", metavar="LOG", help="Write the chosen records to a new log.")
@click.option("--portable", is_flag=True, help="With --output: only Ansor's standard steps.")
@click.option("--html", type=options.PATH, metavar="FILE", help="Write a report as one web page.")
@reporting
def inspect(
    logs: tuple[str, ...],
    record: int | None,
    best: bool,
    show: str | None,
    workload: str | None,
    args: str | None,
    sizes: dict[str, list[int]],
    inputs: dict[str, Any],
    precision: str | None,
    target: str | None,
    html: str | None,
    output: str | None,
    portable: bool,
) -> Outcome:
    """Summarise logs, or explain a record field by field.

    A LOG may come from tunecli, Ansor or AutoTVM, and be compressed; - is standard input. With
    --workload MODEL.onnx, it shows the model's time by layer.
    """
    from tunecli.api.model_options import refuse_for_model, refuse_without_model, require_log
    from tunecli.backends.fitting import for_target
    from tunecli.cli import explanation, overview
    from tunecli.frontend.definitions import Definitions
    from tunecli.models.onnx.file import is_model
    from tunecli.records.distil import best_portable_records, distil, portable_records
    from tunecli.records.history import survey
    from tunecli.records.reader import LogReader

    options.at_most_one(record=record, best=best)
    if target and show not in ("ir", "passes", "llvm", "asm", "analysis"):
        raise TunecliError("--target changes the code that is shown; add --show ir, llvm or asm")
    if portable and not output:
        raise TunecliError("--portable changes what is written; name a new log with --output")
    logs = logs or (options.DEFAULT_LOG,)
    model, workload = (workload, None) if is_model(workload) else (None, workload)
    for log in logs:
        require_log(log)
    if model:
        refuse_for_model(args=args)
    else:
        unused = {} if show == "analysis" else inputs
        refuse_without_model(size=sizes, input=unused, precision=precision)
    reader = LogReader(*logs)
    definitions = Definitions(workload, options.optional_arguments(args))
    detailed = bool(record or best or show)
    found = survey(reader, record)
    for message in reader.warnings():
        warn(message)
    whole = None
    if model:
        from tunecli.cli.model.inspect import InspectedModel
        from tunecli.tuning.options import TuneOptions

        given = TuneOptions(inputs=inputs, sizes=sizes, precision=precision)
        whole = InspectedModel.of(model, found, given, target)
        found = whole.survey
    data: dict[str, Any] = overview.as_json(found)
    data |= {"model": whole.summary.as_json()} if whole else {}
    chosen = for_target(found.chosen(), target, reader.name, strict=False) if detailed else []
    if html:
        from tunecli.cli.report.page import write_report

        for leader in (history.best for history in found.tasks):
            if leader and leader.config:
                with suppress(WorkloadError):  # The page then shows the task without its loops.
                    leader.candidate = definitions.scheduled([leader])[0].candidate
        write_report(html, found, definitions, whole)
        data["html"] = html
        if not (detailed or output):
            return Outcome(data, lambda terminal: terminal.line(f"wrote {html}"))
    if output:
        selection = chosen if detailed else list(found.all_records())
        if portable and detailed and not record:  # The best of those that can be copied.
            selection = best_portable_records(reader, chosen)
        elif portable:
            selection = portable_records(selection)
        data["written"] = distil(selection, output, logs, portable)
        message = f"wrote {data['written']:,} of {found.records:,} records to {output}"
        return Outcome(data, lambda terminal: terminal.line(message))
    if not detailed:
        return Outcome(data, whole.show if whole else partial(overview.show, found, definitions))
    named = shlex.join([*logs, "--workload", workload] if workload else logs)
    chosen = explanation.with_schedules(chosen, definitions, bool(workload), show)
    explained = [explanation.explain(each, definitions, show, named, target) for each in chosen]
    data["shown"] = [each.as_json() for each in explained]
    if show != "analysis":
        return Outcome(data, partial(explanation.show, explained))
    from tunecli.analysis.commands import Invocation
    from tunecli.analysis.kernel import analyse
    from tunecli.cli import analysis
    from tunecli.cli.knob_sentences import short_title

    again = (
        [*whole.size_options, *(["--precision", precision] if precision else ())] if whole else []
    )
    invocation = Invocation(logs, model or workload, {x.task.name for x in found.tasks}, again)
    analyses = analyse(
        chosen, found, definitions.dag, invocation, target, None if model else inputs
    )
    for shown, each in zip(data["shown"], analyses):
        shown["analysis"] = analysis.as_json(each)
    if whole:
        analyses.sort(key=lambda each: -(each.record.seconds or 0))
    title_of = whole.title_of if whole and not record else short_title
    return Outcome(data, partial(analysis.show, analyses, title_of))
