"""Finds the definition behind a record: in the log itself, or in a workload file."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from tunecli.dag.graph import Dag
from tunecli.dag.serial import dag_from_json
from tunecli.errors import RecordError, WorkloadError, warn
from tunecli.frontend.loader import load_workloads, split_name
from tunecli.frontend.workload import Definition, Workload
from tunecli.records.record import Record, Task


@dataclass(frozen=True)
class Arguments:
    positional: Sequence[Any] = ()
    named: Mapping[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(given: Arguments | Mapping[str, Any] | Sequence[Any] | int) -> Arguments:
        if isinstance(given, Arguments):
            return given
        if isinstance(given, Mapping):
            return Arguments((), given)
        return Arguments(given if isinstance(given, tuple | list) else (given,))

    def by_position(self) -> Sequence[Any]:
        """For comparing with a workload key, which holds no names."""
        if self.named:
            raise RecordError("a log knows arguments by position only; give `args` as a tuple")
        return self.positional

    def define(self, workload: Workload) -> Definition:
        return workload.define(self.positional, self.named)


Args = Arguments | Mapping[str, Any] | Sequence[Any] | None


def is_source(what: object) -> bool:
    """Whether it is a function or a Python file, and not a log or the name of a workload."""
    return callable(what) or split_name(str(what))[0].suffix.lower() == ".py"


def workloads_of(source: object) -> list[Workload]:
    """The workloads of a function, or of `FILE.py[:NAME]`."""
    if isinstance(source, Workload):
        return [source]
    return [Workload(source)] if callable(source) else load_workloads(str(source))


def definitions_of(source: object, sizes: Sequence[Arguments]) -> list[Definition]:
    """Each workload of `source` at each of `sizes`, or at its own sizes if `sizes` is empty."""
    return [
        definition
        for workload in workloads_of(source)
        for definition in [size.define(workload) for size in sizes] or workload.define_all()
    ]


class Definitions:
    """Finds the definition of each task in a log.

    If `source` is a function or `FILE.py:NAME`, it defines every task. If it is `FILE.py`, a task
    with no definition in the log uses the workload of the same name. A task whose key is a hash
    has no name, and uses the file's workload if there is only one.
    """

    def __init__(self, source: object = None, args: Args = None) -> None:
        self._source, self._arguments = source, None if args is None else Arguments.of(args)
        self._workloads = [] if source is None else workloads_of(source)
        self._defines_all = callable(source) or bool(source and split_name(str(source))[1])
        self.find = cache(self._find)
        if self._arguments and source is None:
            raise WorkloadError("--args needs a function to call; add --workload FILE.py:NAME")

    def require(self, task: Task) -> Definition:
        if definition := self.find(task):
            return definition
        if self._source is None:
            raise WorkloadError(
                f"the log does not hold the definition of {task.title}; "
                "name its file with --workload FILE.py"
            )
        raise WorkloadError(
            f"{self._source} has no workload named {task.name!r}; "
            f"choose a function with --workload {self._source}:NAME"
        )

    def dag(self, record: Record) -> Dag:
        """The graph that the record's steps apply to."""
        if variant := record.candidate.variant:
            return variant.dag(f"record {record.number} has no definition: ")
        return self.require(record.task).dag

    def _find(self, task: Task) -> Definition | None:
        workload = next(
            (w for w in self._workloads if self._defines_all or w.name == task.name), None
        )
        if task.definition is not None and not self._defines_all:
            stored = Definition(task.key, dag_from_json(task.definition))
            return replace(stored, reference=workload.reference) if workload else stored
        hashed = re.fullmatch("[0-9a-f]{32}", task.name)
        if workload is None and hashed and len(self._workloads) == 1:
            workload = self._workloads[0]
            warn(f"the key {task.name} names no function, so {workload.name} is taken to be it")
        if workload is None:
            return None
        if self._arguments:
            return self._arguments.define(workload)
        values = task.call[1]
        # A hashed key lists the shapes of tensors, which are not the function's arguments.
        shapes = hashed and not all(type(value) is int for value in values)
        if (self._defines_all or hashed) and (shapes or not workload.accepts(values)):
            return workload.define()
        return workload.define_from_key(values)
