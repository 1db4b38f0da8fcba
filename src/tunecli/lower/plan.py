"""Decides how each loop of a stage really runs. Annotations that cannot be honoured are dropped."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tunecli.ir.index import Var
from tunecli.ir.stmt import LoopKind
from tunecli.schedule.bounds import StageBounds
from tunecli.schedule.loops import Annotation, Loop, Role
from tunecli.schedule.state import Stage, State

_KINDS = {Annotation.UNROLL: LoopKind.UNROLLED, Annotation.VECTORIZE: LoopKind.VECTOR}


@dataclass(frozen=True)
class PlannedLoop:
    counter: Var
    role: Role
    kind: LoopKind = LoopKind.SERIAL
    unroll_limit: int = 0
    attached: tuple[Stage, ...] = ()
    in_lanes: bool = False
    intrinsic: str = ""


@dataclass(frozen=True)
class LoopPlan:
    """The `attached` stages run before all loops: theirs were outer loops of one iteration."""

    attached: tuple[Stage, ...]
    loops: tuple[PlannedLoop, ...]


def plan_loops(
    state: State, stage: Stage, bounds: StageBounds, parallel: Mapping[Loop, LoopKind]
) -> LoopPlan:
    """Loops of one iteration vanish. At most one loop is a vector loop, and it is the innermost.
    Only the loops in `parallel` go to threads. One whose length varies is never unrolled."""
    leading: tuple[Stage, ...] = ()
    loops: list[PlannedLoop] = []
    limit = 0
    for at in stage.nest():
        loop = at.loop
        limit = limit if loop.unroll_limit is None else loop.unroll_limit
        if at.stage is not stage:
            continue
        counter, attached = bounds.counters[loop], tuple(state.attached(stage, loop))
        kind = parallel.get(loop) or _KINDS.get(loop.annotation, LoopKind.SERIAL)
        if counter.varies:
            kind = LoopKind.SERIAL if kind is LoopKind.UNROLLED else kind
            loops.append(PlannedLoop(counter, loop.role, kind, limit, attached))
        elif counter.extent > 1:
            hints = loop.in_lanes, loop.intrinsic
            loops.append(PlannedLoop(counter, loop.role, kind, limit, attached, *hints))
        elif loops:
            loops[-1] = replace(loops[-1], attached=loops[-1].attached + attached)
        else:
            leading += attached
    return LoopPlan(leading, _with_vector_innermost(loops))


def _with_vector_innermost(loops: list[PlannedLoop]) -> tuple[PlannedLoop, ...]:
    """A spatial loop can always move inwards, unless stages are computed inside it."""
    marked = [n for n, loop in enumerate(loops) if loop.kind is LoopKind.VECTOR]
    movable = marked and not any(loop.attached for loop in loops[marked[-1] :])
    vector = [loops.pop(marked[-1])] if movable else []
    plain = (replace(x, kind=LoopKind.SERIAL) if x.kind is LoopKind.VECTOR else x for x in loops)
    return (*plain, *vector)
