"""Lists of steps: to and from their form in a record, and replayed on a graph."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

from tunecli.dag.graph import Dag
from tunecli.errors import ScheduleError
from tunecli.schedule import loop_steps, stage_steps
from tunecli.schedule.state import State
from tunecli.schedule.step import Names, Step

RawStep = list[Any]

STEP_TYPES: dict[str, type[Step]] = {
    kind.tag: kind
    for module in (loop_steps, stage_steps)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Step) and kind is not Step
}


def encode(step: Step) -> RawStep:
    return [step.tag, *(list(v) if isinstance(v, tuple) else v for v in vars(step).values())]


def decode(raw: object) -> Step:
    if not isinstance(raw, list) or not raw or not isinstance(raw[0], str):
        raise ScheduleError("a step is a list that starts with its tag")
    tag, *values = raw
    if tag not in STEP_TYPES:
        raise ScheduleError(f"{tag!r} is not one of Ansor's steps")
    expected = fields(STEP_TYPES[tag])
    if len(values) != len(expected):
        names = ", ".join(field.name for field in expected)
        raise ScheduleError(f"{tag} takes {len(expected)} arguments ({names}), not {len(values)}")
    for field, value in zip(expected, values):
        if not _has_type(value, str(field.type)):
            raise ScheduleError(f"{json.dumps(value)} is not a valid {field.name} for {tag}")
    arguments: list[Any] = [tuple(v) if isinstance(v, list) else v for v in values]
    return STEP_TYPES[tag](*arguments)


def steps_of(state: State) -> list[RawStep]:
    return [encode(step) for step in state.history if isinstance(step, Step)]


def apply_raw(state: State, raw: RawStep) -> None:
    try:
        state.apply(decode(raw))
    except ScheduleError as error:
        raise step_error(len(state.history), raw, str(error)) from None


def replay(dag: Dag, steps: Iterable[RawStep]) -> State:
    state = State(dag)
    for raw in steps:
        apply_raw(state, raw)
    return state


def sentences(steps: Iterable[RawStep], dag: Dag | None = None) -> list[str]:
    """Each step in words: by name for as long as the steps fit `dag`, and by number otherwise."""
    state, said = State(dag) if dag else None, []
    for raw in steps:
        try:
            step = decode(raw)
        except ScheduleError as error:
            state = None
            said.append(f"unknown: {error}")
            continue
        try:
            said.append(step.sentence(Names(state)))
            if state:
                state.apply(step)
        except ScheduleError as error:
            del said[len(state.history) if state else -1 :]
            state = None
            said.append(f"{step.sentence(Names())} (does not fit the definition: {error})")
    return said


def step_error(position: int, raw: RawStep, reason: str) -> ScheduleError:
    """Steps are numbered from 0, as FSP and FFSP refer to them."""
    return ScheduleError(f"step {position}, {json.dumps(raw)}, does not apply: {reason}")


def _has_type(value: object, annotation: str) -> bool:
    if annotation.startswith("tuple"):
        return isinstance(value, list) and all(type(item) is int for item in value)
    return type(value).__name__ == annotation
