"""Schedules written by hand, in TVM's notation. Each call records one of the ordinary steps.

Stage numbers depend on the tensors that the workload goes on to return, so the calls work on a
provisional graph, and the steps are renumbered at the end.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tunecli.dag.graph import Dag, stage_order
from tunecli.dag.operation import Compute, Operation, Placeholder, Primitive
from tunecli.dag.reduction import as_tuple
from tunecli.dag.tensor import producers_of
from tunecli.errors import ScheduleError
from tunecli.frontend.stage_handle import StageHandle
from tunecli.records.record import Layout
from tunecli.records.steps import RawStep, scope_named, steps_of
from tunecli.schedule.bounds import check_placements
from tunecli.schedule.stage_steps import CacheRead, CacheWrite, ComputeAt, Rfactor
from tunecli.schedule.state import Stage, State
from tunecli.schedule.step import Step


@dataclass(frozen=True, eq=False)
class AddedTensor:
    """The result of a stage that a schedule has added."""

    op: Operation

    @property
    def name(self) -> str:
        return self.op.name

    @property
    def shape(self) -> tuple[int, ...]:
        return self.op.outputs[0].shape


class ManualSchedule:
    """`s[C]` gives the handle of the stage of a tensor or of an operation."""

    def __init__(self, ops: Sequence[Compute | Primitive], layout: Layout | None) -> None:
        outputs = tuple(op.outputs[0] for op in ops)
        order = stage_order(outputs, producers_of(outputs))
        inputs = tuple(op.output for op in order if isinstance(op, Placeholder))
        self.state, self.layout = State(Dag(tuple(order), inputs, outputs)), layout
        self.outputs = list(ops)
        self._stages = {stage.op: stage for stage in self.state.stages}
        self._written = dict(self._stages)
        # Each step, with the stages in the order that they had before it, and those that it added.
        self._steps: list[tuple[Step, list[Stage], list[Stage]]] = []

    def __getitem__(self, key: Any) -> StageHandle:
        key = key[0] if isinstance(key, list | tuple) and key else key
        op = getattr(key, "op", key)
        if not isinstance(op, Compute | Placeholder) or op not in self._stages:
            raise ScheduleError(f"{getattr(op, 'name', op)!r} is not a stage of this schedule")
        return StageHandle(self, self._stages[op])

    def cache_read(self, tensor: Any, scope: str, readers: Any) -> AddedTensor:
        """A copy of `tensor` for `readers` to read."""
        numbers = tuple(self[reader].number for reader in as_tuple(readers))
        return self._add(CacheRead(self[tensor].number, scope_named(scope), numbers))

    def cache_write(self, tensor: Any, scope: str) -> AddedTensor:
        """A stage that does the work of `tensor`, which then only copies it."""
        return self._add(CacheWrite(self[tensor].number, scope_named(scope)))

    def rfactor(self, tensor: Any, axis: Any, factor_axis: int = 0) -> AddedTensor:
        """A stage with a partial result for each value of the reduction loop `axis`."""
        handle = self[tensor]
        if factor_axis < 0:
            factor_axis += len(handle.stage.compute.axes) + 1
        return self._add(Rfactor(handle.number, handle.position(axis), factor_axis))

    def apply(self, step: Step) -> list[Stage]:
        """Applies and records a step. Returns the stages that it added."""
        before = list(self.state.stages)
        self.state.apply(step)
        added = [stage for stage in self.state.stages if stage not in before]
        self._steps.append((step, before, added))
        self._stages |= {stage.op: stage for stage in self.state.stages}
        return added

    def steps_for(self, arguments: Sequence[Any], dag: Dag) -> list[RawStep]:
        """The steps on `dag`, which is the graph of the returned `arguments`."""
        final = State(dag)
        by_op = dict(zip(stage_order(arguments, producers_of(arguments)), final.stages))
        counterpart = {stage: by_op[op] for op, stage in self._written.items() if op in by_op}

        def number(stage: Stage) -> int:
            if stage not in counterpart:
                raise ScheduleError(f"{stage.name} is scheduled, but nothing returned needs it")
            return final.stages.index(counterpart[stage])

        for step, before, added in self._steps:
            known = list(final.stages)
            final.apply(_renumbered(step, lambda n, before=before: number(before[n])))
            counterpart.update(zip(added, (stage for stage in final.stages if stage not in known)))
        for hint in self.state.deferred_steps():
            final.apply(replace(hint, stage=number(self.state.stages[hint.stage])))
        check_placements(final)
        return steps_of(final)

    def _add(self, step: Step) -> AddedTensor:
        return AddedTensor(self.apply(step)[0].op)


def _renumbered(step: Step, number: Any) -> Step:
    if isinstance(step, ComputeAt):
        step = replace(step, host=number(step.host))
    elif isinstance(step, CacheRead):
        step = replace(step, readers=tuple(map(number, step.readers)))
    return replace(step, stage=number(step.stage))
