"""Turns the best record of a log into a callable."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tunecli.api.definitions import Arguments, Definitions
from tunecli.api.device import device_for, device_for_task
from tunecli.api.selection import Selection
from tunecli.errors import RecordError, TargetError
from tunecli.frontend.workload import Function
from tunecli.records.reader import LogReader
from tunecli.records.record import Record
from tunecli.runtime.kernel import Kernel
from tunecli.target.target import suggestion


def load(
    log: str | Path = "records.json",
    workload: str | Function | None = None,
    *,
    args: Sequence[Any] | Mapping[str, Any] | None = None,
    record: int | None = None,
    target: str | None = None,
) -> Kernel:
    """The best kernel in a log, compiled for this machine.

    Where the log has several workloads, `workload` names one, and `args` chooses among its sizes.
    For a log from TVM, which holds no definition, `workload` is the function or `FILE.py[:NAME]`.
    """
    defines = callable(workload) or ".py" in str(workload)
    records = Selection(record).of(LogReader(log))
    name = getattr(workload, "name", getattr(workload, "__name__", None)) if defines else workload
    if defines and isinstance(workload, str):
        name = workload.partition(".py:")[2] or None
    named = [each for each in records if name in (None, each.task.name, each.task.title)]
    if not named and not defines:
        known = sorted({each.task.name for each in records})
        others = suggestion(str(name), known) or f"; it has {', '.join(known)}"
        raise RecordError(f"{log} has no kernel of the workload {name!r}{others}")
    arguments = None if args is None else Arguments.of(args)
    chosen = _most_fitting(log, _with_arguments(named, arguments) if named else records)
    definitions = Definitions(workload if defines else None, None if named else arguments)
    dag = definitions.require(chosen.task).dag
    device = device_for_task(chosen.task, target)
    return Kernel(chosen.task.name, dag, device.executable(dag, chosen.candidate))


def _with_arguments(records: list[Record], arguments: Arguments | None) -> list[Record]:
    """Those whose key starts with the arguments. A key does not hold their names."""
    if arguments is None:
        return records
    if arguments.named:
        raise RecordError("a log knows arguments by position only; give `args` as a tuple")
    wanted = _flattened(arguments.positional)
    found = [r for r in records if _flattened(r.task.call[1])[: len(wanted)] == wanted]
    if not found:
        titles = ", ".join(dict.fromkeys(record.task.title for record in records))
        raise RecordError(f"no kernel has the arguments {tuple(wanted)}; there are {titles}")
    return found


def _flattened(values: Sequence[Any]) -> list[Any]:
    return [x for v in values for x in (_flattened(v) if isinstance(v, list | tuple) else [v])]


def _most_fitting(log: str | Path, records: list[Record]) -> Record:
    """Of one workload's tasks: the latest definition, as timed on the machine most like this."""
    titles = list(dict.fromkeys(record.task.title for record in records))
    if len(titles) > 1:
        raise RecordError(
            f"{log} has several workloads ({', '.join(titles)}); choose with workload= and args="
        )
    latest = max(records, key=lambda r: (bool(r.task.digest), r.timed_at, r.number)).task.digest

    def fit(record: Record) -> tuple[object, ...]:
        task = record.task
        try:
            here = device_for(task.target).machine
        except TargetError:
            return (task.digest == latest,)
        same_model = bool(here and task.machine and here.model == task.machine.model)
        closeness = (here is not None, same_model, here == task.machine)
        return task.digest == latest, *closeness, bool(record.seconds), -(record.seconds or 0)

    return max(records, key=fit)
