"""Finds the definition behind a record: in the log itself, or in a workload file."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from tunecli.dag.graph import Dag
from tunecli.dag.serial import dag_from_json
from tunecli.errors import RecordError, WorkloadError, warn
from tunecli.frontend.loader import load_workloads, split_name
from tunecli.frontend.logged_trials import scheduled_trial
from tunecli.frontend.tuned_sizes import at_sizes
from tunecli.frontend.workload import Definition, Workload
from tunecli.records.record import Record, Task
from tunecli.target.target import suggestion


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
        """`("TENSOR", shape, dtype)` stands for a placeholder, as in AutoTVM's logs."""
        if not self.named and any(map(_is_tensor, self.positional)):
            return workload.define_from_key(_as_lists(self.positional))
        return workload.define(self.positional, self.named)


def _is_tensor(value: object) -> bool:
    return isinstance(value, tuple | list) and len(value) == 3 and str(value[0]) == "TENSOR"


def _as_lists(value: Any) -> Any:
    return list(map(_as_lists, value)) if isinstance(value, tuple | list) else value


Args = Arguments | Mapping[str, Any] | Sequence[Any] | None


def is_source(what: object) -> bool:
    """Whether it is a function or a Python file, and not a log or the name of a workload."""
    if isinstance(what, str | os.PathLike):
        return split_name(os.fspath(what))[0].suffix.lower() == ".py"
    return callable(what)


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


def one_workload(source: object) -> Workload:
    workloads = workloads_of(source)
    if len(workloads) > 1:
        names = ", ".join(each.name for each in workloads)
        raise WorkloadError(f"{source} has several workloads ({names}); add :NAME to choose one")
    return workloads[0]


def one_definition(source: object, args: Args) -> Definition:
    return Arguments.of(() if args is None else args).define(one_workload(source))


class Definitions:
    """Finds the definition of each task in a log.

    If `source` is a function or `FILE.py:NAME`, it defines every task. If it is `FILE.py`, a task
    with no definition in the log uses the workload of the same name. A task whose key is a hash
    has no name, and uses the file's workload if there is only one.

    A record from AutoTVM must go through `scheduled` before its steps or its graph are used.
    """

    def __init__(self, source: object = None, args: Args = None) -> None:
        self._source, self._arguments = source, None if args is None else Arguments.of(args)
        self._workloads = [] if source is None else workloads_of(source)
        self._defines_all = callable(source) or bool(source and split_name(str(source))[1])
        self._scheduled: dict[Task, Definition] = {}
        self.find = cache(self._find)
        if self._arguments and source is None:
            raise WorkloadError("--args needs a function to call; add --workload FILE.py:NAME")

    @property
    def name(self) -> str | None:
        """Of the one function that the source names, as a log has it."""
        return self._workloads[0].name if self._defines_all else None

    def require(self, task: Task) -> Definition:
        if definition := self.find(task):
            return definition
        if task.from_autotvm:
            raise WorkloadError(self._lacks_templates([task.name]))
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

    def scheduled(self, records: Sequence[Record]) -> list[Record]:
        """The records, those from AutoTVM with the schedules that their templates give.

        Those that have no template are left out with a warning, and one whose knobs do not match
        has that as its variant's fault. Either is an error if it goes for all the records.
        """
        names = {record.task.name for record in records if record.config}
        known = {workload.name for workload in self._workloads}
        lacking = set() if self._defines_all and not names & known else names - known
        kept = [record for record in records if not (record.config and record.task.name in lacking)]
        if lacking and not kept:
            raise WorkloadError(self._lacks_templates(sorted(lacking)))
        if lacking:
            warn(f"some records get no schedule: {self._lacks_templates(sorted(lacking))}")
        result, mismatches = [], []
        for record in kept:
            if record.config:
                record, definition, mismatch = scheduled_trial(record, self.require(record.task))
                self._scheduled.setdefault(record.task, definition)
                if mismatch:
                    mismatches.append(f"record {record.number}: {mismatch}")
            result.append(record)
        if mismatches and len(mismatches) == len(result):
            raise WorkloadError(mismatches[0])
        return result

    def warn_of_defining_knobs(self) -> None:
        """AutoTVM seldom checked results, so its best record may be of a wrong definition."""
        for task in self._scheduled:
            definition = self.require(replace(task, digest=""))
            knobs = definition.template.defining_knobs if definition.template else ()
            if knobs and not definition.reference:
                warn(
                    f"the definition of {task.name} depends on {', '.join(sorted(knobs))}, and "
                    "each record is only checked against its own; `tunecli verify --reference "
                    "FILE.py:FUNCTION` says whether that is right"
                )

    def _lacks_templates(self, names: Sequence[str]) -> str:
        wanted = ", ".join(map(repr, names))
        templates = f"template {wanted}" if len(names) == 1 else f"templates {wanted}"
        if self._source is None:
            return (
                "AutoTVM's records hold knob values and no schedule; name the file that has the "
                f"{templates} with --workload FILE.py"
            )
        known = [workload.name for workload in self._workloads]
        if self._defines_all:
            return f"they are of the {templates}, and not of {self.name!r}"
        others = suggestion(names[0], known) or f"; it has {', '.join(known)}."
        return (
            f"{self._source} has no template named {wanted}{others} "
            f"Choose a function with --workload {self._source}:NAME"
        )

    def _find(self, task: Task) -> Definition | None:
        if task in self._scheduled:
            return self._scheduled[task]
        workload = next(
            (w for w in self._workloads if self._defines_all or w.name == task.name), None
        )
        if task.definition is not None and not self._defines_all:
            stored = Definition(task.key, dag_from_json(task.definition))
            return replace(stored, reference=workload.reference) if workload else stored
        hashed = task.is_hashed
        if workload is None and hashed and len(self._workloads) == 1:
            workload = self._workloads[0]
            warn(f"the key {task.name} names no function, so {workload.name} is taken to be it")
        if workload is None:
            return None
        definition = self._defined(workload, task, hashed)
        if not definition.dag.sizes:
            return definition
        # A log from TVM names no sizes, and any values serve to check its steps.
        names = [size.name for size in definition.dag.sizes]
        given = {name: value for name, value in task.sizes.items() if name in names}
        return at_sizes([definition], given, says_so=False)[-1]

    def _defined(self, workload: Workload, task: Task, hashed: bool) -> Definition:
        if self._arguments:
            return self._arguments.define(workload)
        values = task.call[1]
        if task.from_autotvm:
            return _defined_as_logged(workload, values)
        # A hashed key lists the shapes of tensors, which are not the function's arguments.
        shapes = hashed and not all(type(value) is int for value in values)
        if (self._defines_all or hashed) and (shapes or not workload.accepts(values)):
            return workload.define()
        return workload.define_from_key(values)


def _defined_as_logged(workload: Workload, values: list[Any]) -> Definition:
    """The last of an AutoTVM task's values may hold its named arguments."""
    logged, signature = json.dumps(values, ensure_ascii=False), workload.signature
    if values and isinstance(values[-1], dict):
        with suppress(TypeError):
            bound = signature.bind(*values[:-1], **values[-1])
            bound.apply_defaults()
            values = [*bound.args, *bound.kwargs.values()]
    if not workload.accepts(values):
        raise WorkloadError(
            f"the log's arguments {logged} do not fit the template {workload.name}{signature}"
        )
    return workload.define_from_key(values)
