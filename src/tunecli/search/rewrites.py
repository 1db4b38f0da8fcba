"""The sketch rules that come before any loops are chosen: which stages there are to be."""

from __future__ import annotations

from math import prod

from tunecli.dag.analysis import profile
from tunecli.dag.operation import Compute
from tunecli.schedule.loop_steps import SplitLoop
from tunecli.schedule.loops import ceil_div
from tunecli.schedule.stage_steps import ComputeInline, Rfactor
from tunecli.schedule.state import Stage
from tunecli.search.choices import Chooser
from tunecli.search.footprint import Footprints

# In operations for each element: what a store and a load cost, and what inlining may add at most.
_TEMPORARY_COST = 3
_MOST_RECOMPUTED = 80
_LARGEST_INLINED_BODY = 200


def inline_stages(chooser: Chooser, footprints: Footprints) -> None:
    """Inlines what is evaluated no more often for it, and leaves the doubtful cases to a choice."""
    state = footprints.state
    for stage in reversed(list(footprints.programs)):
        op, readers = footprints.programs[stage], footprints.readers[stage]
        if op.reducer or state.is_output(stage):
            continue
        programs = [(footprints.programs[reader], read.count) for reader, read in readers]
        repeats = sum(reader.points * count for reader, count in programs) / op.points
        added = (repeats - 1) * _operations(op)
        size = max((_operations(r) + _operations(op) * n for r, n in programs), default=0)
        if added > _MOST_RECOMPUTED or size > _LARGEST_INLINED_BODY:
            continue
        chance = 1 if repeats <= 1 else min(0.9, _TEMPORARY_COST / (_TEMPORARY_COST + added))
        if chooser.flip(f"{stage.name} inlined", chance):
            state.apply(ComputeInline(state.stages.index(stage)))
            footprints.refresh()


def split_reduction(footprints: Footprints, stage: Stage, parts: int) -> Stage:
    """Cuts the first long enough reduce axis into `parts`, and returns their stage."""
    state, op = footprints.state, stage.compute
    number, longest = state.stages.index(stage), max(axis.extent for axis in op.reduce_axes)
    axis = next(axis for axis in op.reduce_axes if axis.extent >= min(4 * parts, longest))
    position = op.all_axes.index(axis)
    state.apply(SplitLoop(number, position, axis.extent, (ceil_div(axis.extent, parts),), 1))
    state.apply(Rfactor(number, position, 0))
    footprints.refresh()
    return state.stages[number]


def term_count(op: Compute) -> int:
    return prod(axis.extent for axis in op.reduce_axes)


def _operations(op: Compute) -> int:
    counts = profile(op)
    return (
        counts.arithmetic + counts.conditions + 8 * counts.divisions + 24 * counts.transcendentals
    )
