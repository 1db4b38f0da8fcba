"""Turns the stages of one kernel into loops. Those bound to threads are still loops here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from tunecli.dag.analysis import accesses
from tunecli.errors import ScheduleError
from tunecli.ir.buffer import Buffer, Scope
from tunecli.ir.expr import FALSE, TRUE, Const, Expr, binary, select
from tunecli.ir.index import Index
from tunecli.ir.simplify import fold, is_negative
from tunecli.ir.stmt import Allocate, Collective, Stmt, block, branch
from tunecli.lower.cuda.launch import Launch
from tunecli.lower.cuda.reduction import ThreadReduction
from tunecli.lower.expressions import flattened, store
from tunecli.lower.layout import Storage
from tunecli.lower.plan import plan_loops
from tunecli.lower.stage import StageLoops
from tunecli.schedule.bounds import Bounds, StageBounds
from tunecli.schedule.loops import Role
from tunecli.schedule.state import Stage, State
from tunecli.schedule.threads import THREAD_AXES

_VECTOR_BYTES = 16


@dataclass
class Nests:
    """`shared` gathers the buffers that belong to a block; all other scratch is a thread's own."""

    state: State
    bounds: Bounds
    storage: dict[Buffer, Storage]
    launch: Launch
    shared: list[Buffer] = field(default_factory=list)

    def stage(self, stage: Stage) -> Stmt:
        bounds = self.bounds[stage]
        op, scope = bounds.op, bounds.residence.scope
        for loop in stage.loops:
            if loop.role is Role.MIXED:
                raise ScheduleError(
                    f"{loop.name} of {stage.name} fuses spatial and reduction axes, "
                    "which a GPU kernel cannot do"
                )
        *values, where = flattened(bounds, self.storage)
        if self._is_filled(bounds):
            inside = _all([is_negative(guard) for guard in bounds.overhangs])
            inside = TRUE if self._reads_only_filled(bounds) else inside
            if op.reducer:
                where = fold(select(inside, where, FALSE))
            else:
                values = [fold(select(inside, value, Const(0, value.dtype))) for value in values]
            bounds = replace(bounds, overhangs=())
        plan = plan_loops(self.state, stage, bounds, threaded=False, bound=bounds.residence.bound)
        guests = {loop.counter: partial(self._before, loop.guests) for loop in plan.loops}
        lanes = _VECTOR_BYTES // max(tensor.dtype.bytes for tensor in (*op.inputs, *op.outputs))
        loops = StageLoops(bounds, plan.loops, lanes, guests)
        targets = [loops.element(self.storage[tensor]) for tensor in op.outputs]

        def write(results: Sequence[Expr]) -> Stmt:
            return branch(self._is_writer(bounds), store(targets, results))

        if op.reducer:
            reduction = ThreadReduction(loops, op.reducer, self.launch, self.shared)
            body = reduction.build(values, where, write)
        else:
            body = loops.nest(plan.loops, write(values))
        body = self._before(plan.guests, loops.guarded_whole(body))
        if scope is not Scope.SHARED:
            return body
        buffers = tuple(target.buffer for target in targets)
        self.shared += buffers
        simple = not op.reducer and not self.state.attached(stage)
        return Collective(body, doubled=buffers if stage.double_buffered and simple else ())

    def _before(self, stages: Sequence[Stage], body: Stmt) -> Stmt:
        buffers = tuple(self.storage[t].memory for stage in stages for t in stage.op.outputs)
        body = block([*map(self.stage, stages), body])
        return Allocate(buffers, body) if buffers else body

    def _is_writer(self, bounds: StageBounds) -> Expr:
        """Of the threads that a stage's loops do not tell apart, one writes what they share."""
        if bounds.residence.scope is Scope.LOCAL:
            return TRUE
        bound = bounds.residence.bound.items()
        apart = {a for x, a in bound if x.role is Role.SPATIAL and bounds.counters[x].extent > 1}
        others = ((self.launch.index(axis), 1) for axis in THREAD_AXES if axis not in apart)
        return is_negative(Index.sum(others, -1))

    def _is_filled(self, bounds: StageBounds) -> bool:
        """Whether all of a temporary's box is written, even where it overhangs the tensor. A fetch
        puts zeros there, and what is computed from those is never used. So the hot loop of a
        ragged tile needs no guards."""
        scope = bounds.residence.scope
        return scope is Scope.SHARED or (scope is Scope.LOCAL and self._reads_only_filled(bounds))

    def _reads_only_filled(self, bounds: StageBounds) -> bool:
        producers = {tensor: other for other in self.bounds.values() for tensor in other.op.outputs}
        for access in accesses(bounds.op):
            producer = producers.get(access.buffer)
            if producer is None or not self._is_filled(producer):
                return False
            for index, side in zip(access.indices, producer.box):
                offset = index and index.substitute(bounds.axes) - side.start
                if not offset or offset.low < 0 or offset.high >= side.extent:
                    return False
        return True


def _all(conditions: Sequence[Expr]) -> Expr:
    result: Expr = TRUE
    for condition in conditions:
        result = fold(binary("and", result, condition))
    return result
