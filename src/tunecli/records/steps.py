"""Steps as a record stores them: a list of a tag and the step's fields, in their order.

A step that has no tag is stored as Ansor's pragma, `["PR", stage, loop, "NAME$ARGUMENT"]`.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, get_type_hints

from tunecli.dag.graph import Dag
from tunecli.errors import ScheduleError
from tunecli.ir.buffer import Scope
from tunecli.schedule import hints, loop_steps, rewrite_steps, stage_steps
from tunecli.schedule.bounds import check_placements
from tunecli.schedule.loops import Annotation
from tunecli.schedule.state import State
from tunecli.schedule.step import Names, Step, StepError
from tunecli.target.target import suggestion

RawStep = list[Any]

TAGS: dict[str, type[Step]] = {
    "AN": loop_steps.Annotate,
    "FU": loop_steps.FuseLoops,
    "RE": loop_steps.Reorder,
    "SP": loop_steps.SplitLoop,
    "FSP": loop_steps.FollowSplit,
    "FFSP": loop_steps.FollowFusedSplit,
    "SA": loop_steps.StorageAlign,
    "CA": stage_steps.ComputeAt,
    "CI": stage_steps.ComputeInline,
    "CR": stage_steps.ComputeRoot,
    "CHR": stage_steps.CacheRead,
    "CHW": stage_steps.CacheWrite,
    "RF": stage_steps.Rfactor,
}
PRAGMAS: dict[str, type[Step]] = {
    "auto_unroll_max_step": loop_steps.AutoUnroll,
    "tunecli.pack": hints.Pack,
    "tunecli.double_buffer": hints.DoubleBuffer,
    "tunecli.prefetch": hints.Prefetch,
    "tunecli.prefetch_panels": hints.PrefetchPanels,
    "tunecli.widen": hints.Widen,
    "tunecli.precompute": hints.Precompute,
    "tunecli.stream": hints.Stream,
    "tunecli.lanes": hints.VectorizeReduction,
    "tunecli.tensorize": hints.Tensorize,
    "tunecli.matrix_tiles": hints.MatrixTiles,
    "tunecli.library": hints.CallLibrary,
    "tunecli.online_softmax": rewrite_steps.OnlineSoftmax,
    "tunecli.contraction_order": rewrite_steps.ContractionOrder,
    "tunecli.winograd": rewrite_steps.Winograd,
    "tunecli.narrow_bounds": rewrite_steps.NarrowBounds,
    "tunecli.zero_point": rewrite_steps.ZeroPoint,
}
_NAMES = {kind: name for name, kind in (TAGS | PRAGMAS).items()}
_SCOPES = {scope.value: scope for scope in (Scope.GLOBAL, Scope.SHARED, Scope.LOCAL)}
# TVM's finer scopes, as the nearest that tunecli has.
_SCOPES |= {"shared.dyn": Scope.SHARED, "warp": Scope.LOCAL}


def encode(step: Step) -> RawStep:
    name, values = _NAMES[type(step)], list(vars(step).values())
    if name in PRAGMAS:
        return ["PR", *values[:2], "$".join([name, *map(str, values[2:])])]
    return [name, *(_WRITERS[type(v)](v) if type(v) in _WRITERS else v for v in values)]


def decode(raw: object) -> Step:
    match raw:
        case ["PR", int(stage), int(loop), str(text)]:
            return pragma(text, stage, loop)
        case ["PR", *_]:
            raise ScheduleError("PR takes a stage, a loop and a text")
        case [str(tag), *values] if tag in TAGS:
            return _with_fields(tag, TAGS[tag], values)
        case [str(tag), *_]:
            raise ScheduleError(f"{tag!r} is not one of Ansor's steps")
    raise ScheduleError("a step is a list that starts with its tag")


def pragma(text: str, stage: int, loop: int) -> Step:
    name, *given = text.split("$")
    if name not in PRAGMAS:
        raise ScheduleError(f"the pragma {text!r} is not supported{suggestion(name, PRAGMAS)}")
    arguments = [int(each) if each.isdecimal() and len(each) < 19 else each for each in given]
    return _with_fields(name, PRAGMAS[name], [stage, loop, *arguments])


def scope_named(name: object) -> Scope:
    if not isinstance(name, str) or name not in _SCOPES:
        raise ScheduleError(f"there is no scope {name!r}; use global, shared or local")
    return _SCOPES[name]


def steps_of(state: State) -> list[RawStep]:
    return list(map(encode, state.history))


def replay(dag: Dag, steps: Sequence[RawStep]) -> State:
    """The state after the steps. An error quotes the step at fault as the record has it."""
    state = State(dag)
    try:
        for raw in steps:
            state.apply(decode(raw))
        check_placements(state)
    except ScheduleError as error:
        fault = error if isinstance(error, StepError) else StepError(len(state.history), str(error))
        step = f"step {fault.position}, {json.dumps(steps[fault.position])},"
        raise ScheduleError(f"{step} does not apply: {fault.reason}") from None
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
            sentence = step.sentence(Names(state))
            if state:
                state.apply(step)
        except ScheduleError as error:
            state = None
            sentence = f"{step.sentence(Names())} (does not fit the definition: {error})"
        said.append(sentence)
    return said


def is_hint(raw: object) -> bool:
    """Whether a stored step is one that Ansor lacks and that can be cut off, known or not."""
    return pragma_text(raw).startswith("tunecli.") and not rewrites_of([raw])


def rewrites_of(steps: Iterable[object]) -> list[str]:
    """The names of the rewrites among the steps, such as `online_softmax`, each once."""
    names = dict.fromkeys(pragma_text(raw).partition("$")[0] for raw in steps)
    known = (name for name in names if issubclass(PRAGMAS.get(name, Step), rewrite_steps.Rewrite))
    return [name.removeprefix("tunecli.") for name in known]


def libraries_of(steps: Iterable[RawStep]) -> list[str]:
    """The libraries that the steps call, each once."""
    return _arguments_of(hints.CallLibrary, steps)


def intrinsics_of(steps: Iterable[RawStep]) -> list[str]:
    """The names of the intrinsics that the steps ask for, each once."""
    return _arguments_of(hints.Tensorize, steps)


def _arguments_of(hint: type[Step], steps: Iterable[RawStep]) -> list[str]:
    parts = (pragma_text(raw).partition("$") for raw in steps)
    return list(dict.fromkeys(x for name, _, x in parts if PRAGMAS.get(name) is hint))


def pragma_text(raw: object) -> str:
    """Empty for a step that is not stored as a pragma."""
    match raw:
        case ["PR", _, _, str(text)]:
            return text
    return ""


def _with_fields(name: str, kind: type[Step], values: Sequence[Any]) -> Step:
    expected = _field_types(kind)
    if len(values) != len(expected):
        names = ", ".join(expected)
        raise ScheduleError(f"{name} takes {len(expected)} arguments ({names}), not {len(values)}")
    arguments = []
    for field, value in zip(expected, values):
        stored, read = _READERS[expected[field]]
        items = value if type(value) is list else ()
        if type(value) is not stored or any(type(item) is not int for item in items):
            raise ScheduleError(f"{json.dumps(value)} is not a valid {field} for {name}")
        arguments.append(read(value))
    return kind(*arguments)


def _annotation(number: int) -> Annotation:
    if not 0 <= number < len(Annotation):
        raise ScheduleError(f"annotation {number} is not supported")
    return Annotation(number)


_field_types = cache(get_type_hints)
# By the type of a step's field: the JSON type that stores it, and how that is read.
_READERS: dict[object, tuple[type, Callable[[Any], Any]]] = {
    int: (int, int),
    bool: (int, bool),
    str: (str, str),
    tuple[int, ...]: (list, tuple),
    Annotation: (int, _annotation),
    Scope: (str, scope_named),
}
_WRITERS: dict[type, type] = {bool: int, tuple: list, Annotation: int, Scope: str}
