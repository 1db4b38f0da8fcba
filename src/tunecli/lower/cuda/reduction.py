"""A reduction on a GPU. Each thread accumulates by itself; then those that shared the terms merge.

Threads along x merge by warp shuffles, which leave the result in all of them. What remains, the
warps of a row or the threads along y and z, merges through shared memory.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tunecli.dag.operation import Reducer
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.ir.expr import SHUFFLE, Binary, Const, Expr, Load
from tunecli.ir.index import Index, Var
from tunecli.ir.simplify import is_negative
from tunecli.ir.stmt import Allocate, Collective, For, LoopKind, Stmt, block, branch
from tunecli.lower.cuda.launch import Launch
from tunecli.lower.expressions import identity_of, merged, store, with_term
from tunecli.lower.layout import IndexMap, plain_digits
from tunecli.lower.plan import PlannedLoop
from tunecli.lower.stage import StageLoops
from tunecli.schedule.loops import Annotation, Role
from tunecli.schedule.threads import THREAD_AXES
from tunecli.target.gpu import WARP

_MOST_UNROLLED = 256


@dataclass(frozen=True)
class ThreadReduction:
    """Buffers for merging through shared memory are added to `shared`."""

    stage: StageLoops
    reducer: Reducer
    launch: Launch
    shared: list[Buffer]

    def build(
        self, term: Sequence[Expr], where: Expr, write: Callable[[Sequence[Expr]], Stmt]
    ) -> Stmt:
        stage, loops = self.stage, self.stage.loops
        first = next((n for n, x in enumerate(loops) if x.role is Role.REDUCE), len(loops))
        spatial = [replace(x, guests=()) for x in loops[first:] if x.role is Role.SPATIAL]
        own = [loop.counter for loop in spatial if not loop.kind.is_launched]
        held = self._scratch("acc", own)
        if held[0].buffer.size <= _MOST_UNROLLED:  # Only constant indices keep them in registers.
            spatial = list(map(_unrolled, spatial))
            loops = tuple(_unrolled(x) if x.counter in own else x for x in loops)
        steps = [
            stage.nest(spatial, store(held, identity_of(self.reducer))),
            stage.nest(loops[first:], store(held, with_term(self.reducer, held, term, where))),
        ]
        bound = stage.bounds.residence.bound.items()
        axes = {
            a for x, a in bound if x.role is Role.REDUCE and stage.bounds.counters[x].extent > 1
        }
        if axes:
            merging = self._across_threads(held, axes)
            for counter in own:
                merging = For(counter, merging, LoopKind.UNROLLED)
            steps.append(Collective(merging, repeated=True))
        steps.append(stage.nest(spatial, write(held)))
        body = Allocate(tuple(load.buffer for load in held), block(steps))
        return stage.nest(loops[:first], body)

    def _across_threads(self, held: list[Load], axes: set[Annotation]) -> Stmt:
        x = self.launch.indices[Annotation.THREAD_X]
        width = min(x.extent, WARP) if Annotation.THREAD_X in axes else 1
        steps: list[Stmt] = []
        for level in reversed(range(width.bit_length() - 1)):
            distance = Const(1 << level, DType.INT32)
            others = [Binary(SHUFFLE, value, distance, value.dtype) for value in held]
            steps.append(Collective(self._merge(held, others, through=True), repeated=True))
        ours = {axis: self.launch.index(axis) for axis in THREAD_AXES}
        ours[Annotation.THREAD_X] //= width
        slots = {axis: Var(f"{axis.label}.slot", index.high + 1) for axis, index in ours.items()}
        remaining = [slots[axis] for axis in THREAD_AXES if axis in axes and slots[axis].extent > 1]
        if not remaining:
            return block(steps)
        theirs = self._scratch("partial", list(slots.values()))
        self.shared.extend(load.buffer for load in theirs)

        def at(axes: Sequence[Annotation]) -> list[Load]:
            values = {slots[axis]: ours[axis] for axis in axes}
            return [Load(t.buffer, (_index(t).substitute(values),)) for t in theirs]

        leader = is_negative(Index.of(x) % width - 1)
        gather = self._merge(held, at([a for a in THREAD_AXES if slots[a] not in remaining]))
        for slot in remaining:
            gather = For(
                slot, gather, LoopKind.UNROLLED if slot.extent <= WARP else LoopKind.SERIAL
            )
        steps.append(Collective(branch(leader, store(at(THREAD_AXES), held)), repeated=True))
        steps += [store(held, identity_of(self.reducer)), gather]
        return block(steps)

    def _merge(self, held: list[Load], others: Sequence[Expr], through: bool = False) -> Stmt:
        """`through` evaluates `others` first, so that no branch of the reducer can skip them."""
        if not through:
            return store(held, merged(self.reducer, held, others))
        copies = self._scratch("other", [])
        body = block([store(copies, others), self._merge(held, copies)])
        return Allocate(tuple(load.buffer for load in copies), body)

    def _scratch(self, suffix: str, counters: Sequence[Var]) -> list[Load]:
        """For each of the stage's results, an array with an element per value of `counters`."""
        layout = IndexMap.of(plain_digits([counter.extent for counter in counters]))
        index = Index.sum((Index.of(c), stride) for c, stride in zip(counters, layout.strides))
        return [
            Load(Buffer(f"{t.name}.{suffix}", (layout.size,), t.dtype.arithmetic), (index,))
            for t in self.stage.bounds.op.outputs
        ]


def _unrolled(loop: PlannedLoop) -> PlannedLoop:
    plain = loop.kind is LoopKind.SERIAL and not loop.guests
    return replace(loop, kind=LoopKind.UNROLLED) if plain else loop


def _index(load: Load) -> Index:
    (index,) = load.indices
    assert isinstance(index, Index)
    return index
