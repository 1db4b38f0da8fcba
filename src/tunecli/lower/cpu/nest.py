"""Turns each stage into loops around its stores, with the stages attached to it inside."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from tunecli.dag.analysis import profile, vector_lanes
from tunecli.dag.operation import Compute
from tunecli.ir.buffer import Buffer
from tunecli.ir.stmt import Allocate, LoopKind, Stmt, block
from tunecli.libraries.registry import known_libraries
from tunecli.lower.cpu.prefetch import prefetches
from tunecli.lower.cpu.quotients import elementwise_loops, inexact_sums
from tunecli.lower.cpu.reduction import reduction_loops
from tunecli.lower.cpu.terms import Terms, grouped
from tunecli.lower.expressions import flattened, store
from tunecli.lower.layout import Storage
from tunecli.lower.plan import Plan, plan_loops
from tunecli.lower.stage import StageLoops
from tunecli.lower.storage import argument_storage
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
        if calls := self._library_calls(stage, op):
            return calls
        plan = plan_loops(self.state, stage, bounds, threaded)
        *values, where = flattened(bounds, self.storage)
        ahead = prefetches(self.state, stage, self.bounds, self.storage)
        plan, terms = grouped(plan, bounds, Terms(values, where, ahead))
        guests = {}
        inside = threaded
        for loop in plan.loops:
            inside = inside and loop.kind is not LoopKind.PARALLEL
            guests[loop.counter] = partial(self._before, loop.guests, threaded=inside)
        loops = StageLoops(bounds, plan.loops, self._lanes(op, plan), guests)
        results = [self.storage[tensor] for tensor in op.outputs]
        if op.reducer:
            body = reduction_loops(loops, results, terms, self.cpu.vector_registers)
        else:
            element = store(list(map(loops.element, results)), values, ahead)
            sums = inexact_sums([each.op for each in self.bounds.values()], self.storage)
            body = elementwise_loops(loops, element, sums)
        return self._before(plan.guests, loops.guarded_whole(body), threaded)

    def _library_calls(self, stage: Stage, op: Compute) -> Stmt | None:
        """The hint holds for a stage on its own, all of whose tensors are whole, plain arrays."""
        library = known_libraries().get(stage.library) if stage.library else None
        if not library or stage.attach_point or self.state.attached(stage) or not library.takes(op):
            return None
        stored = {tensor: self.storage[tensor] for tensor in op.inputs + op.outputs}
        for tensor, storage in stored.items():
            if replace(argument_storage(tensor), memory=storage.memory) != storage:
                return None
        return library.calls(op, {tensor: storage.memory for tensor, storage in stored.items()})

    def _lanes(self, op: Compute, plan: Plan) -> int:
        """A long chain of operations gets vectors of several registers. LLVM splits each operation
        on those, which interleaves the chains, where a core could not look far enough ahead."""
        lanes = vector_lanes(op, self.cpu.vector_bytes)
        if op.reducer or not profile(op).transcendentals or not plan.loops:
            return lanes
        extent = plan.loops[-1].counter.extent
        return next((n * lanes for n in (4, 2) if extent % (n * lanes) == 0), lanes)
