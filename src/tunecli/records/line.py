"""Ansor's record line: reads versions v0.1 to v0.6, and writes v0.6 as TVM's reader wants it."""

from __future__ import annotations

import json
from functools import lru_cache
from typing import Any

from tunecli.records.record import Candidate, ErrorKind, Layout, Record, Result, Task

_LAYOUTS = dict(enumerate(Layout))
_ERRORS = dict(enumerate(ErrorKind))
_ABSENT: list[Any] = [None, None, None, "", 0, None]
_plain_task = lru_cache(maxsize=256)(Task)


def record_from_json(data: object) -> Record:
    """Raises a ValueError that says what is wrong. Steps are only checked when they are used."""
    match data:
        case {"i": [list(task), [_, list(steps)]], "r": [list(costs), int(error), elapsed, at]}:
            version = str(data.get("v", ""))  # type: ignore[attr-defined]
        case _:
            raise ValueError('it is not of the form {"i": [task, [[], steps]], "r": [4 items]}')
    match task + _ABSENT[len(task) :]:
        case [str(key), str(target), list() | None as hardware, str(host), int(layout), inputs]:
            if layout not in _LAYOUTS:
                raise ValueError(f"the layout option is {layout}, not 0, 1 or 2")
        case _:
            raise ValueError("its task is not [key, target, hardware, host, layout, inputs]")
    try:
        times = list(map(float, costs))
        result = Result(times, _ERRORS.get(error, ErrorKind.UNKNOWN), float(elapsed), float(at))
    except (TypeError, ValueError, OverflowError):
        raise ValueError("its result holds something other than numbers") from None
    candidate = Candidate(steps, _LAYOUTS[layout])
    return Record(_plain_task(key, target), candidate, result, hardware, host, inputs, version)


def record_line(record: Record) -> str:
    """TVM reads no `\\u` escapes, and no version that has a host but no hardware parameters."""
    task: list[object] = [record.task.key, record.task.target]
    if record.hardware is not None:
        task += [record.hardware, record.host, int(record.candidate.layout), record.inputs or []]
    result = record.result
    outcome = [result.costs, int(result.error), round(result.elapsed, 6), int(result.timestamp)]
    version = "v0.2" if record.hardware is None else "v0.6"
    data = {"i": [task, [[], record.candidate.steps]], "r": outcome, "v": version}
    return json.dumps(data, ensure_ascii=False)
