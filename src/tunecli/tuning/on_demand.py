"""Finds a kernel's records in a log, and tunes only for those that it lacks. Only that imports the
search."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import filterfalse
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from tunecli import cache
from tunecli.backends.choice import device_for
from tunecli.backends.fitting import for_device
from tunecli.dag.graph import Dag
from tunecli.errors import CheckError, WorkloadError, recorded_warnings, warn
from tunecli.frontend.tuned_sizes import at_sizes
from tunecli.frontend.workload import Definition
from tunecli.records.record import Record, Task
from tunecli.records.selection import best_so_far
from tunecli.stopwatch import Stopwatch
from tunecli.tuning.locking import request_lock
from tunecli.tuning.options import TuneOptions
from tunecli.validation.inputs import as_array, inputs_digest, sizes_of_inputs

if TYPE_CHECKING:
    from tunecli.backends.device import Device
    from tunecli.tuning.reports import TaskReport

_FEW_TRIALS = 8  # A search's first round.


def kernel_records(
    definition: Definition, options: TuneOptions, stopwatch: Stopwatch
) -> tuple[list[Record], list[Dag]]:
    """One for each version of the kernel, with the graphs that they schedule. Without
    `options.seconds` a missing one is the first choice, which is kept in the cache, not the log."""
    (target,) = options.targets
    device = device_for(target, options.device)
    with request_lock(definition.key, options, stopwatch):
        records = for_device(usable_records(options), device, any_threads=not options.threads)
        wanted = [] if options.sizes else _logged_versions(definition, records)
        told = sizes_of_inputs(options.inputs, [definition.dag])
        wanted = wanted or at_sizes([definition], {**told, **(options.sizes or {})})
        if missing := [each for each in wanted if not _record_of(each, records)]:
            records += _new_records(missing, device, _options_for(missing, options), stopwatch)
    found = ((each, _record_of(each, records)) for each in wanted)
    versions = [(record, _graph(each, record)) for each, record in found if record]
    versions.sort(key=lambda version: version[1].values)
    return [record for record, _ in versions], [dag for _, dag in versions]


def is_logged(definition: Definition, options: TuneOptions) -> bool:
    """Whether `kernel_records` would take a record from the log."""
    (target,) = options.targets
    device = device_for(target, options.device)
    records = for_device(usable_records(options), device, any_threads=not options.threads)
    return bool(_record_of(definition, records) or _logged_versions(definition, records))


def usable_records(options: TuneOptions) -> list[Record]:
    """The best of each task in the log. Given time to tune, an estimate counts only where nothing
    can be measured."""
    best = best_so_far(options.log, options.rewrites) if options.log else []
    return [x for x in best if x.seconds or options.seconds is None or x.task.machine is None]


def _logged_versions(definition: Definition, best: Sequence[Record]) -> list[Definition]:
    title, found = Task(definition.key, "").title, []
    for record in (x for x in best if x.task.sizes and x.task.workload_title == title):
        with suppress(WorkloadError):  # The definition has changed, and refuses these sizes.
            if _record_of(fixed := definition.at(record.task.sizes), [record]):
                found.append(fixed)
    return found


def _record_of(definition: Definition, best: Sequence[Record]) -> Record | None:
    task = definition.task("", None)
    return next((x for x in best if (x.task.key, x.task.digest) == (task.key, task.digest)), None)


def _graph(definition: Definition, record: Record) -> Dag:
    return record.candidate.variant.dag() if record.candidate.variant else definition.dag


def _options_for(definitions: Sequence[Definition], options: TuneOptions) -> TuneOptions:
    shapes = {(t.name, t.shape) for each in definitions for t in each.dag.inputs}
    varying = {t.name for t in definitions[0].dag.general.inputs if t.varies}
    inputs = {name: as_array(data) for name, data in (options.inputs or {}).items()}
    # Data for a size that the log has is of no use to the others.
    inputs = {n: x for n, x in inputs.items() if n not in varying or (n, x.shape) in shapes}
    return replace(options, sizes=None, inputs=inputs)


def _new_records(
    definitions: Sequence[Definition], device: Device, options: TuneOptions, stopwatch: Stopwatch
) -> list[Record]:
    if options.seconds is None:
        return first_choice_records(definitions, device, options)
    if not options.log:
        with TemporaryDirectory() as folder:
            return _tuned(definitions, replace(options, log=f"{folder}/records.json"), stopwatch)
    records = _tuned(definitions, options, stopwatch)
    with recorded_warnings(withheld=True):
        usable_records(options)  # So that the next start finds the log in the cache.
    return records


def _tuned(
    definitions: Sequence[Definition], options: TuneOptions, stopwatch: Stopwatch
) -> list[Record]:
    """The log's best is taken from then on. A search that had time for only a few trials chose
    them in haste, so the first choice is timed too: it is logged as an estimate, which a search
    measures first."""
    reports = _reports(definitions, options, stopwatch)
    hasty, done = list(filter(_is_hasty, reports)), list(filterfalse(_is_hasty, reports))
    if lacking := ", ".join(report.task.title for report in hasty if not report.best):
        warn(f"the time ended before {lacking} was tuned, so it gets the first choice")
    if rest := [report.definition for report in hasty]:
        untimed = replace(_options_for(rest, options), seconds=None, trials=0)
        _reports(rest, untimed, Stopwatch())
        done += _reports(rest, replace(untimed, trials=len(rest)), Stopwatch())
    return winners(done)


def _is_hasty(report: TaskReport) -> bool:
    is_cut_short = report.stop == "time" or not report.best
    return is_cut_short and report.trials < _FEW_TRIALS and not report.failures


def first_choice_records(
    definitions: Sequence[Definition], device: Device, options: TuneOptions
) -> list[Record]:
    """They are kept only if every definition got one, since a failure may pass."""
    untimed = replace(options, seconds=None, trials=0, log=None)
    key = cache.key_of(
        "first choices of a kernel",
        list(map(_identity, definitions)),
        (str(device.target), repr(device.machine), device.hardware),
        (options.rewrites, options.seed, inputs_digest(options.inputs)),
    )
    return cache.get_or_make(
        key,
        lambda: winners(_reports(definitions, untimed, Stopwatch())),
        keep_if=lambda records: len(records) == len(definitions),
    )


def _identity(definition: Definition) -> object:
    """A task's digest leaves out a template's default knobs, and its schedule by hand."""
    task, template = definition.task("", None), definition.template
    instances = [template.default, *template.samples] if template else []
    schedules = [
        (x.choices, x.schedule and (x.schedule.steps, x.schedule.layout)) for x in instances
    ]
    return task.key, task.digest, task.definition, schedules, bool(definition.reference)


def _reports(
    definitions: Sequence[Definition], options: TuneOptions, stopwatch: Stopwatch
) -> Sequence[TaskReport]:
    from tunecli.tuning.reports import Observer
    from tunecli.tuning.run import tune_tasks

    run = tune_tasks(definitions, options, Observer(), stopwatch)
    if run.interrupted:
        raise KeyboardInterrupt
    return run.tasks


def winners(reports: Sequence[TaskReport]) -> list[Record]:
    """Any one schedule is right at every size, so a size that got none costs only speed."""
    records = [report.best for report in reports if report.best]
    if not records:
        raise CheckError(reports[0].why_no_kernel())
    for report in (report for report in reports if not report.best):
        warn(report.why_no_kernel())
    return records
