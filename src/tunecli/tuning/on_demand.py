"""Finds a kernel's records in a log, and tunes only for those that it lacks."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from tunecli import cache
from tunecli.backends.choice import device_for
from tunecli.backends.fitting import for_device
from tunecli.dag.graph import Dag
from tunecli.errors import CheckError, WorkloadError, warn
from tunecli.frontend.tuned_sizes import at_sizes
from tunecli.frontend.workload import Definition
from tunecli.records.record import Record, Task
from tunecli.records.selection import best_so_far
from tunecli.stopwatch import Stopwatch
from tunecli.tuning.options import TuneOptions
from tunecli.tuning.reports import Observer
from tunecli.tuning.run import tune_tasks
from tunecli.validation.inputs import as_array, sizes_of_inputs

_LONG_LOG_BYTES = 1 << 20


def kernel_records(
    definition: Definition, options: TuneOptions, stopwatch: Stopwatch
) -> tuple[list[Record], list[Dag]]:
    """One for each version of the kernel, with the graphs that they schedule. Without
    `options.seconds` a missing one is the first choice, which is not added to the log."""
    (target,) = options.targets
    device = device_for(target, options.device)
    best = for_device(usable_records(options), device, any_threads=not options.threads)
    wanted = [] if options.sizes else _logged_versions(definition, best)
    told = sizes_of_inputs(options.inputs, [definition.dag])
    wanted = wanted or at_sizes([definition], {**told, **(options.sizes or {})})
    found = [(each, _record_of(each, best)) for each in wanted]
    versions = [(record, _graph(each, record)) for each, record in found if record]
    if missing := [each for each, record in found if not record]:
        versions += _tuned(missing, options, stopwatch)
    versions.sort(key=lambda version: version[1].values)
    return [record for record, _ in versions], [dag for _, dag in versions]


def usable_records(options: TuneOptions) -> list[Record]:
    """The best of each task in the log. Given time to tune, an estimate counts only where nothing
    can be measured."""
    best = _best_in(Path(options.log), options.rewrites) if options.log else []
    return [x for x in best if x.seconds or options.seconds is None or x.task.machine is None]


def _best_in(log: Path, rewrites: bool) -> list[Record]:
    """Hashing a long log takes a small part of the time of reading it."""
    read = partial(best_so_far, log, rewrites)
    if not (log.is_file() and os.access(log, os.R_OK)) or log.stat().st_size < _LONG_LOG_BYTES:
        return read()
    with log.open("rb") as file:
        key = cache.key_of(
            "best records", hashlib.file_digest(file, "sha256").hexdigest(), rewrites
        )
    return cache.get_or_make(key, read)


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


def _tuned(
    definitions: Sequence[Definition], options: TuneOptions, stopwatch: Stopwatch
) -> list[tuple[Record, Dag]]:
    shapes = {(t.name, t.shape) for each in definitions for t in each.dag.inputs}
    varying = {t.name for t in definitions[0].dag.general.inputs if t.varies}
    inputs = {name: as_array(data) for name, data in (options.inputs or {}).items()}
    # Data for a size that the log has is of no use to the others.
    inputs = {n: x for n, x in inputs.items() if n not in varying or (n, x.shape) in shapes}
    options = replace(options, sizes=None, inputs=inputs)
    if options.seconds is None:
        options = replace(options, trials=0, log=None)
    run = tune_tasks(definitions, options, Observer(), stopwatch)
    if run.interrupted:
        raise KeyboardInterrupt
    found = [(report.best, report.dag) for report in run.tasks if report.best]
    lacking = [report for report in run.tasks if not report.best]
    if lacking and options.seconds and not any(report.failures for report in lacking):
        titles = ", ".join(report.task.title for report in lacking)
        warn(f"the time ended before {titles} was tuned, so it gets the first choice")
        untimed = replace(options, seconds=None)
        return found + _tuned([report.definition for report in lacking], untimed, Stopwatch())
    if not found:
        raise CheckError(lacking[0].why_no_kernel())
    for report in lacking:
        warn(report.why_no_kernel())
    return found
