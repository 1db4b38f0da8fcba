"""Turns each stage into loops around its stores, with the stages attached to it inside."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tunecli.dag.analysis import vector_lanes
from tunecli.ir.expr import Buffer, Expr, Load, cast, rewrite
from tunecli.ir.simplify import simplify
from tunecli.ir.stmt import Allocate, LoopKind, Stmt, Store, block
from tunecli.lower.layout import Storage, held_in_range
from tunecli.lower.plan import plan_loops
from tunecli.lower.reduction import reduction_loops
from tunecli.lower.stage import StageLoops
from tunecli.lower.widen import widened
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
        *values, where = self._flattened(stage)
        results = [self.storage[tensor] for tensor in op.outputs]
        if op.reducer:
            body = reduction_loops(loops, results, values, where, self.cpu.vector_registers)
        else:
            targets = tuple(loops.element(result) for result in results)
            stored = tuple(cast(value, target.dtype) for value, target in zip(values, targets))
            body = loops.nest(plan.loops, Store(targets, stored))
        return self._before(plan.guests, loops.guarded_whole(body), threaded)

    def _flattened(self, stage: Stage) -> tuple[Expr, ...]:
        """The stage's expressions in terms of loop counters and flat memory."""
        bounds = self.bounds[stage]

        def clamp(node: Expr) -> Expr:
            return held_in_range(node) if isinstance(node, Load) else node

        def flatten(load: Load) -> Expr:
            return self.storage[load.buffer].element(load.indices)

        expressions = rewrite(simplify(bounds.op.expressions), clamp)
        return widened(simplify(expressions, bounds.axes), flatten)
