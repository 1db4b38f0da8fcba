"""Turns each stage into loops around its stores, with the stages attached to it inside."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Protocol

from tunecli.ir.buffer import Buffer, Scope
from tunecli.ir.expr import Expr
from tunecli.ir.stmt import NOTHING, Allocate, Collective, LoopKind, Stmt, block, branch
from tunecli.libraries.registry import LIBRARY_DEVICES, known_libraries
from tunecli.lower.expressions import Terms, lowered, store
from tunecli.lower.plan import plan_loops
from tunecli.lower.program import Pass, Program
from tunecli.lower.stage import StageLoops
from tunecli.lower.storage import Storage
from tunecli.schedule.bounds import Bounds, StageBounds
from tunecli.schedule.loops import Loop
from tunecli.schedule.state import Stage, State

_NONE_GIVEN: Mapping[Stage, Stmt] = MappingProxyType({})


class TargetRules(Protocol):
    """All that lowering does differently for a kind of target. `arguments` are the tensors that
    functions are given, and do not allocate. `device` is as a library names it."""

    state: State
    bounds: Bounds
    storage: dict[Buffer, Storage]
    arguments: tuple[Buffer, ...]
    device: str

    def parallel_loops(self, stage: Stage) -> Mapping[Loop, LoopKind]:
        """Those of the stage's loops whose iterations go to different threads."""

    def specialised(
        self, stage: Stage, loops: StageLoops, terms: Terms
    ) -> tuple[StageLoops, Terms]:
        """The loops with their vector length and scratch scope, and any change to their body."""

    def is_writer(self, bounds: StageBounds) -> Expr:
        """Whether the running thread is one that stores the stage's results."""

    def reduction(self, loops: StageLoops, results: Sequence[Storage], terms: Terms) -> Stmt:
        """The loops of a reduction, with its accumulators."""

    def program(self, name: str, nests: NestBuilder) -> Program:
        """The nests of the stages at root, divided into functions."""

    def passes(self) -> Sequence[Pass]: ...


@dataclass(frozen=True)
class NestBuilder:
    rules: TargetRules

    def stages(
        self,
        stages: Sequence[Stage],
        then: Stmt = NOTHING,
        given: Mapping[Stage, Stmt] = _NONE_GIVEN,
    ) -> Stmt:
        """The stages and `then` in order. Their temporaries are allocated around both. `given` has
        the statements of the primitives among them."""
        rules = self.rules
        tensors = [t for stage in stages for t in stage.op.outputs if t not in rules.arguments]
        body = block([*(given.get(stage) or self._stage(stage) for stage in stages), then])
        return Allocate(tuple(rules.storage[t].memory for t in tensors), body) if tensors else body

    def _stage(self, stage: Stage) -> Stmt:
        if calls := self._library_calls(stage):
            return calls
        rules, bounds = self.rules, self.rules.bounds[stage]
        results = [rules.storage[tensor] for tensor in bounds.op.outputs]
        plan = plan_loops(rules.state, stage, bounds, rules.parallel_loops(stage))
        *values, where = lowered(bounds.op.expressions, bounds.axes, rules.storage)
        loops = StageLoops(bounds, plan.loops, self.stages)
        loops, terms = rules.specialised(stage, loops, Terms(values, where))
        if bounds.op.reducer:
            body = rules.reduction(loops, results, terms)
        else:
            element = store(loops.elements(results), terms.values, terms.prefetches)
            body = loops.nest(loops.loops, branch(rules.is_writer(bounds), element))
        body = self.stages(plan.attached, loops.guarded_whole(body))
        if results[0].memory.scope is not Scope.SHARED:
            return body
        is_fetch = not bounds.op.reducer and not rules.state.attached(stage)
        doubled = [result.memory for result in results if is_fetch and stage.double_buffered]
        return Collective(body, doubled=tuple(doubled))

    def _library_calls(self, stage: Stage) -> Stmt | None:
        """The hint holds for a stage on its own, all of whose tensors are whole, plain arrays."""
        rules, op = self.rules, self.rules.bounds[stage].op
        if not stage.library or stage.attach_point or rules.state.attached(stage):
            return None
        library = known_libraries()[stage.library]
        memory = {tensor: rules.storage[tensor].memory for tensor in op.inputs + op.outputs}
        plain = all(memory[tensor].index_map == tensor.index_map for tensor in memory)
        usable = (
            plain
            and not op.varies
            and LIBRARY_DEVICES[stage.library] == rules.device
            and library.takes(op)
        )
        return library.calls(op, memory) if usable else None
