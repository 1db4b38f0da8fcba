"""Turns the best record of a log into a callable."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tunecli.api.definitions import Arguments, Definitions
from tunecli.api.device import device_for_task
from tunecli.api.fitting import best_fits, for_target
from tunecli.api.selection import Selection
from tunecli.dag.graph import Dag
from tunecli.errors import CheckError, RecordError
from tunecli.frontend.workload import Function
from tunecli.records.reader import LogReader
from tunecli.records.record import ErrorKind, Record
from tunecli.runtime.kernel import Kernel
from tunecli.runtime.sizes import Size, SizedKernel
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

    Where the log has several workloads, `workload` names one. If that was tuned at several sizes,
    `args` may choose one; otherwise each call goes to the size that its arrays have.
    For a log from TVM, which holds no definition, `workload` is the function or `FILE.py[:NAME]`.
    """
    defines = callable(workload) or ".py" in str(workload)
    records = for_target(Selection(record).of(LogReader(log)), target, str(log))
    name = getattr(workload, "name", getattr(workload, "__name__", None)) if defines else workload
    if defines and isinstance(workload, str):
        name = workload.partition(".py:")[2] or None
    named = [each for each in records if name in (None, each.task.name, each.task.title)]
    if not named and not defines:
        known = sorted({each.task.name for each in records})
        others = suggestion(str(name), known) or f"; it has {', '.join(known)}"
        raise RecordError(f"{log} has no kernel of the workload {name!r}{others}")
    arguments = None if args is None else Arguments.of(args)
    chosen = best_fits(_with_arguments(named, arguments) if named else records, target, False)
    definitions = Definitions(workload if defines else None, None if named else arguments)
    if len({each.task.name for each in chosen}) > 1:
        titles = ", ".join(each.task.title for each in chosen)
        raise RecordError(f"{log} has several workloads ({titles}); choose with workload=")
    sizes = [
        Size(each.task.title, dag, partial(kernel_of, each, dag, target))
        for each, dag in zip(chosen, map(definitions.dag, chosen))
    ]
    return sizes[0].compile() if len(sizes) == 1 else SizedKernel(chosen[0].task.name, sizes)


def kernel_of(record: Record, dag: Dag, target: str | None = None) -> Kernel:
    if record.result.error is ErrorKind.WRONG_ANSWER:
        raise CheckError(f"record {record.number} gave a wrong answer: {record.result.message}")
    device = device_for_task(record.task, target)
    return Kernel(record.task.name, dag, device.executable(dag, record.candidate))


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
