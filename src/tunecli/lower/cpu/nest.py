"""Turns each stage into loops around its stores, with the stages attached to it inside."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tunecli.dag.analysis import vector_lanes
from tunecli.ir.expr import Buffer
from tunecli.ir.stmt import Allocate, LoopKind, Stmt, block
from tunecli.lower.cpu.reduction import reduction_loops
from tunecli.lower.expressions import flattened, store
from tunecli.lower.layout import Storage
from tunecli.lower.plan import plan_loops
from tunecli.lower.stage import StageLoops
from tunecli.schedule.bounds import Bounds
from tunecli.schedule.state import Stage, State
from tunecli.target.cpu import Cpu


@dataclass(frozen=True)
class Nests:
    state: State
    bounds: Bounds
    storage: dict[Buffer, Storage]
    cpu: Cpu

    def whole(self) -> Stmt:
        roots = [stage for stage in self.bounds if stage.attach_point is None]
        return self._before(roots, block(()), self.cpu.threads > 1)

    def _before(self, stages: Sequence[Stage], body: Stmt, threaded: bool) -> Stmt:
        """`body` after `stages`, whose temporaries live until it ends."""
        tensors = [t for s in stages for t in s.op.outputs if t not in self.state.dag.outputs]
        body = block([*(self._stage(stage, threaded) for stage in stages), body])
        return Allocate(tuple(self.storage[t].memory for t in tensors), body) if tensors else body

    def _stage(self, stage: Stage, threaded: bool) -> Stmt:
        bounds = self.bounds[stage]
        op = bounds.op
        plan = plan_loops(self.state, stage, bounds, threaded)
        guests = {}
        inside = threaded
        for loop in plan.loops:
            inside = inside and loop.kind is not LoopKind.PARALLEL
            guests[loop.counter] = partial(self._before, loop.guests, threaded=inside)
        lanes = vector_lanes(op, self.cpu.vector_bytes)
        loops = StageLoops(bounds, plan.loops, lanes, guests)
        *values, where = flattened(bounds, self.storage)
        results = [self.storage[tensor] for tensor in op.outputs]
        if op.reducer:
            body = reduction_loops(loops, results, values, where, self.cpu.vector_registers)
        else:
            body = loops.nest(plan.loops, store(list(map(loops.element, results)), values))
        return self._before(plan.guests, loops.guarded_whole(body), threaded)
