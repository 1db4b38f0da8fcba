"""Bound inference: which part of each stage is computed each time that it runs.

Stages are visited from the last to the first. A stage's box covers all that its readers touch
while the loops around its attach point stand still, but for the threads that share it. It errs
on the large side, and may overhang the tensor, in which case the stage has a guard.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tunecli.dag.analysis import accesses
from tunecli.dag.operation import Compute
from tunecli.ir.index import ZERO, Index, Var
from tunecli.ir.interval import Interval, full_ranges, interval_of
from tunecli.schedule.loops import Loop, derive_extents, derive_values, overshoots
from tunecli.schedule.state import Stage, State
from tunecli.schedule.step import StepError
from tunecli.schedule.threads import ThreadScope, thread_scope


@dataclass(frozen=True)
class StageBounds:
    """A stage's loops with their extents. `op` has the inlined stages worked in."""

    op: Compute
    box: tuple[Interval, ...]
    counters: dict[Loop, Var]
    axes: dict[Var, Index]
    # For each axis, its value without the start of the box.
    offsets: dict[Var, Index]
    threads: ThreadScope
    # These are negative while the loops stay inside the box, and while that is inside the tensor.
    overshoots: tuple[Index, ...]
    overhangs: tuple[Index, ...]

    @property
    def guards(self) -> tuple[Index, ...]:
        """An iteration counts only if all of these are negative."""
        return self.overshoots + self.overhangs


Bounds = dict[Stage, StageBounds]


def infer_bounds(state: State) -> Bounds:
    """The bounds of every stage that is not inlined, in stage order."""
    programs, readers = state.programs(), check_placements(state)
    bounds: Bounds = {}
    scopes: dict[Stage, ThreadScope] = {}
    for stage, op in reversed(programs.items()):
        whole = tuple(Interval(ZERO, size) for size in op.shape)
        threads = scopes[stage] = thread_scope(stage, readers[stage], scopes)
        box = whole if state.is_output(stage) else _box(stage, threads, readers[stage], bounds)
        bounds[stage] = _stage_bounds(stage, op, threads, box)
    return dict(reversed(bounds.items()))


def check_placements(state: State) -> dict[Stage, list[Stage]]:
    """Requires each stage to lie in a loop around all its readers, and returns those readers."""
    # A read in a branch that is never taken does not count.
    read = {stage: {x.buffer for x in accesses(op)} for stage, op in state.programs().items()}
    readers = {s: [each for each in read if not read[each].isdisjoint(s.op.outputs)] for s in read}
    for stage in readers:
        if (at := stage.attach_point) is None:
            continue
        if at.stage.inlined:
            raise StepError(stage.placed_by, f"{at.stage.name} is inlined, so it has no loops")
        for reader in readers[stage]:
            if at not in reader.nest():
                place = f"outside loop {at.loop.name} of {at.stage.name}"
                raise StepError(stage.placed_by, f"{reader.name} reads {stage.name} {place}")
    return readers


def _box(
    stage: Stage, threads: ThreadScope, readers: list[Stage], bounds: Bounds
) -> tuple[Interval, ...]:
    shape = stage.compute.shape
    fixed = len(stage.enclosing())
    box: list[Interval] = []
    for reader in readers:
        loops = (
            at for n, at in enumerate(reader.nest()) if n >= fixed or at.loop in threads.spanned
        )
        moving = full_ranges(bounds[at.stage].counters[at.loop] for at in loops)
        ranges = _axis_ranges(bounds[reader], moving)
        for access in accesses(bounds[reader].op):
            if access.buffer in stage.op.outputs:
                read = [
                    interval_of(index, ranges) if index else Interval(ZERO, size)
                    for index, size in zip(access.indices, shape)
                ]
                box = list(map(Interval.union, box, read)) if box else read
    if not box:  # Every read of the stage lies in a branch that is never taken.
        return tuple(Interval(ZERO, 1) for _ in shape)
    return tuple(interval.within(size) for interval, size in zip(box, shape))


def _axis_ranges(reader: StageBounds, moving: Mapping[Var, Interval]) -> dict[Var, Interval]:
    """The values that a reader's axes take, overshoot left out where that can be said."""
    ranges = {}
    whole = (Interval(ZERO, axis.extent) for axis in reader.op.reduce_axes)
    for axis, covered in zip(reader.op.all_axes, (*reader.box, *whole)):
        start = interval_of(covered.start, moving)
        offset = interval_of(reader.offsets[axis], moving).within(covered.extent)
        together = Interval(start.start + offset.start, start.extent + offset.extent - 1)
        ranges[axis] = together.within(axis.extent)
    return ranges


def _stage_bounds(
    stage: Stage, op: Compute, threads: ThreadScope, box: tuple[Interval, ...]
) -> StageBounds:
    sizes = [interval.extent for interval in box] + [axis.extent for axis in op.reduce_axes]
    extents = derive_extents(dict(zip(stage.roots, sizes)), stage.relations)
    counters = {loop: Var(loop.name, extents[loop]) for loop in stage.loops}
    leaves = {loop: Index.of(counter) for loop, counter in counters.items()}
    values = derive_values(leaves, stage.relations, extents)
    offsets = {axis: values[root] for axis, root in zip(op.all_axes, stage.roots)}
    inside = tuple(guard.coarsened() for guard in overshoots(values, stage.relations, extents))
    guards = []
    axes = dict(offsets)
    for axis, interval in zip(op.axes, box):
        axes[axis] += interval.start
        if interval.low < 0:
            guards.append(-axes[axis] - 1)
        if interval.high >= axis.extent:
            guards.append(axes[axis] - axis.extent)
    overhangs = tuple(guard.coarsened() for guard in guards)
    return StageBounds(op, box, counters, axes, offsets, threads, inside, overhangs)
