"""The sizes of a schedule's loops and boxes as integers, without bound inference or lowering.

They are exact where indices are affine, and close elsewhere. Only the search's preferences depend
on them, never a result.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tunecli.dag.operation import Compute
from tunecli.ir.buffer import Scope
from tunecli.schedule.loops import Fuse, Loop, ceil_div
from tunecli.schedule.state import Stage, State
from tunecli.schedule.threads import WITHIN_BLOCK
from tunecli.search.reads import Read, reads_of

NO_AXIS = -1


class Level(NamedTuple):
    """A loop, or one part of a fused loop, that moves one axis of a stage by `stride`."""

    axis: int
    stride: float
    extent: int
    loop: Loop


@dataclass(slots=True)
class Nest:
    """The levels around a stage's body, outermost first; those from `own` on are its own.

    `spans[n]` has the range of each axis while the first `n` levels stand still. `depths` has,
    for each loop around the body, the number of levels outside that loop's body.
    """

    op: Compute
    levels: list[Level]
    own: int
    spans: list[list[int]]
    depths: dict[Loop, int]

    @property
    def box(self) -> list[int]:
        return self.spans[self.own][: len(self.op.axes)]

    def spans_at(self, depth: int, whole_block: bool) -> list[int]:
        """`spans[depth]`, or that for all the threads of a GPU's block together."""
        if not whole_block:
            return self.spans[depth]
        spans = self.spans[depth].copy()
        for axis, stride, extent, loop in self.levels[:depth]:
            if axis != NO_AXIS and loop.annotation in WITHIN_BLOCK:
                spans[axis] = min(spans[axis] + int(stride * (extent - 1)), self.spans[0][axis])
        return spans


class Footprints:
    """Remembers each stage's nest, so ask only for those of stages that will not change again."""

    def __init__(self, state: State) -> None:
        self.state = state
        self._nests: dict[Stage, Nest] = {}
        self.refresh()

    def refresh(self) -> None:
        """Takes note of stages that were added or inlined."""
        self.programs = self.state.programs()
        producers = {t: stage for stage, op in self.programs.items() for t in op.outputs}
        self.producers = producers
        self.readers: dict[Stage, list[tuple[Stage, Read]]] = {s: [] for s in self.programs}
        for stage, op in self.programs.items():
            for read in reads_of(op):
                if read.buffer in producers:
                    self.readers[producers[read.buffer]].append((stage, read))

    def nest(self, stage: Stage) -> Nest:
        if stage not in self._nests:
            self._nests[stage] = self._nest(stage)
        return self._nests[stage]

    def region(self, stage: Stage, depth: int) -> list[int]:
        """The part of a stage that is read while the first `depth` levels stand still."""
        shape, readers = self.programs[stage].shape, self.readers[stage]
        if self.state.is_output(stage) or not readers:
            return list(shape)
        shared = stage.scope is Scope.SHARED
        if len(readers) == 1:
            reader, read = readers[0]
            spans = self.nest(reader).spans_at(depth, shared)
            return [dimension.span(spans) for dimension in read.dimensions]
        nests = [self.nest(reader) for reader, _ in readers]
        followed = [_followed(n.levels[:depth], read) for n, (_, read) in zip(nests, readers)]
        parts = [read.dimensions for _, read in readers]
        region = []
        for number, size in enumerate(shape):
            moved = {tuple(x for x in levels if x.axis == number) for levels in followed}
            reach = max(p[number].reach(n.spans_at(depth, shared)) for n, p in zip(nests, parts))
            span = reach - min(part[number].low for part in parts) + 1
            region.append(min(span, size) if len(moved) == 1 else size)
        return region

    def _nest(self, stage: Stage) -> Nest:
        op, at = self.programs[stage], stage.attach_point
        levels: list[Level] = []
        depths: dict[Loop, int] = {}
        if at is not None:
            host = self.nest(at.stage)
            for loop, depth in host.depths.items():
                depths[loop] = depth
                if loop is at.loop:
                    break
            levels = [x._replace(axis=NO_AXIS) for x in host.levels[: depths[at.loop]]]
            for reader, read in self.readers[stage][:1]:
                levels = _followed(self.nest(reader).levels[: len(levels)], read)
        if stage.scope is Scope.SHARED:  # It runs once for all threads.
            levels = [
                x._replace(extent=1) if x.loop.annotation in WITHIN_BLOCK else x for x in levels
            ]
        own = len(levels)
        sizes = self.region(stage, own) + [axis.extent for axis in op.reduce_axes]
        for loop, parts in _own_levels(stage, sizes).items():
            levels += parts
            depths[loop] = len(levels)
        spans = [[1] * len(sizes)]
        limits = [axis.extent for axis in op.all_axes]
        for depth in reversed(range(len(levels))):
            axis, stride, extent, _ = levels[depth]
            spans.append(spans[-1].copy())
            if axis != NO_AXIS:
                limit = (sizes if depth >= own else limits)[axis]
                spans[-1][axis] = min(limit, spans[-1][axis] + int(stride * (extent - 1)))
        return Nest(op, levels, own, spans[::-1], depths)


def _followed(levels: Sequence[Level], read: Read) -> list[Level]:
    """A reader's levels in terms of the axes of the stage that it reads."""
    followed = []
    for axis, stride, extent, loop in levels:
        dimension, weight = read.moves.get(axis, (NO_AXIS, 0))
        followed.append(Level(dimension, stride * weight, extent, loop))
    return followed


_Digit = tuple[int, int, int]


def _own_levels(stage: Stage, sizes: Sequence[int]) -> dict[Loop, list[Level]]:
    digits: dict[Loop, list[_Digit]] = {
        root: [(axis, 1, size)] for axis, (root, size) in enumerate(zip(stage.roots, sizes))
    }
    for relation in stage.relations:
        if isinstance(relation, Fuse):
            digits[relation.fused] = [digit for part in relation.parts for digit in digits[part]]
            continue
        outer, length = list(digits[relation.parent]), relation.length
        if not relation.length_is_inner:
            whole = 1
            for _, _, extent in outer:
                whole *= extent
            length = ceil_div(whole, length)
        inner: list[_Digit] = []
        while outer and length > 1:
            axis, stride, extent = outer.pop()
            inner.insert(0, (axis, stride, min(length, extent)))
            if length < extent:
                outer.append((axis, stride * length, ceil_div(extent, length)))
            length = ceil_div(length, extent)
        digits[relation.outer], digits[relation.inner] = outer, inner
    return {
        loop: [Level(*digit, loop) for digit in digits[loop] if digit[2] > 1]
        for loop in stage.loops
    }
