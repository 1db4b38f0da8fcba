"""Notes: what Ansor's line has no field for, on `# tunecli {json}` lines that TVM skips.

Notes refer to records and to each other by hash, so the order of lines carries no meaning.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from math import inf
from typing import Any

from tunecli.records.record import Machine, Record, Retiming, Task, Variant

PREFIX = "# tunecli "
# The start of a trial's note, up to the link to its record.
TRIAL_PREFIX = PREFIX + '{"note":"trial","record":"'
FORMAT = 1

Note = dict[str, Any]


def link_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def task_link(task: Task) -> str:
    machine = task.machine and asdict(task.machine)
    return link_of(json.dumps([task.key, task.target, task.digest, machine]))


def task_note(task: Task) -> str:
    return _line(
        note="task",
        format=FORMAT,
        task=task_link(task),
        digest=task.digest,
        machine=task.machine and asdict(task.machine),
        definition=task.definition,
    )


def variant_note(variant: Variant) -> str:
    return _line(note="variant", variant=variant.digest, definition=variant.definition)


def trial_note(record: Record) -> str:
    result, variant = record.result, record.candidate.variant
    return _line(
        note="trial",
        record=record.link,
        task=task_link(record.task),
        at=round(result.timestamp, 3),
        choices=record.candidate.choices,
        variant=variant and variant.digest,
        knobs=variant and variant.knobs,
        message=result.message or None,
        phase=result.phase or None,
        estimate=result.estimate,
        pace=round(result.pace, 3) if result.pace != 1 else None,
    )


def retiming_note(task: Task, retimings: Mapping[str, Retiming]) -> str:
    return _line(
        note="retiming",
        task=task_link(task),
        at=round(max(retiming.timestamp for retiming in retimings.values()), 3),
        costs={link: retiming.costs for link, retiming in retimings.items()},
        final=any(retiming.is_final for retiming in retimings.values()) or None,
    )


def _line(**fields: object) -> str:
    present = {name: value for name, value in fields.items() if value is not None}
    return PREFIX + json.dumps(present, separators=(",", ":"))


class Notes:
    """The notes of one file that must be known before its records are read."""

    def __init__(self) -> None:
        self.trials: dict[str, Note] = {}
        self._task_notes: dict[str, Note] = {}
        self._definitions: dict[str, Note] = {}
        self._tasks: dict[tuple[str, Task], Task] = {}
        self._last: tuple[str, Task, Task] | None = None
        self._retimings: dict[str, Retiming] = {}

    def add(self, note: Note) -> None:
        """Notes of a kind that a later version adds are passed over, and so are damaged ones."""
        match note:
            case {"note": "task", "task": str(link)}:
                self._task_notes[link] = note
            case {"note": "variant", "variant": str(name), "definition": dict(definition)}:
                self._definitions[name] = definition
            case {"note": "trial", "record": str(link)}:
                self.trials[link] = note
            case {"note": "retiming", "at": float(at) | int(at), "costs": dict(costs)}:
                for link, times in costs.items():
                    earlier = self._retimings.get(link)
                    if _are_times(times) and (earlier is None or earlier.timestamp <= at):
                        self._retimings[link] = Retiming(times, at, note.get("final") is True)

    def annotate(self, record: Record, note: Note) -> None:
        record.task = self._task(str(note.get("task")), record.task)
        record.retiming = self._retimings.get(record.link)
        record.result.message = str(note.get("message", ""))
        record.result.phase = str(note.get("phase", ""))
        if isinstance(pace := note.get("pace"), float) and 0 < pace < inf:
            record.result.pace = pace
        if isinstance(choices := note.get("choices"), dict):
            record.candidate.choices = choices
        if isinstance(name := note.get("variant"), str) and isinstance(note.get("knobs"), dict):
            definition = self._definitions.get(name)
            fault = "" if definition else record.result.message or "the log lacks its definition"
            record.candidate.variant = Variant(name, note["knobs"], definition, fault)
        if isinstance(at := note.get("at"), float):
            record.result.timestamp = at
        if isinstance(estimate := note.get("estimate"), float):
            record.result.estimate = estimate

    def _task(self, link: str, plain: Task) -> Task:
        if self._last and self._last[0] == link and self._last[1] is plain:
            return self._last[2]
        if (link, plain) not in self._tasks:
            self._tasks[link, plain] = _described(plain, self._task_notes.get(link, {}))
        self._last = link, plain, self._tasks[link, plain]
        return self._last[2]


def _described(task: Task, note: Note) -> Task:
    """The task of a record line, with what its note adds."""
    digest, definition = note.get("digest"), note.get("definition")
    if not (isinstance(digest, str) and isinstance(definition, dict)):
        return task
    match note.get("machine"):
        case {"model": str(model), "features": str(features), "threads": int(threads)}:
            task = replace(task, machine=Machine(model, features, threads))
    return replace(task, digest=digest, definition=definition)


def _are_times(times: object) -> bool:
    return type(times) is list and bool(times) and all(type(t) is float and t > 0 for t in times)
