"""The sizes of a schedule's loops and boxes as integers, without lowering.

A box is always the one that bound inference gives. The commonest case has a closed form here, which
is several times faster and which a test holds equal to it; all others go to bound inference.
"""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from tunecli.dag.operation import Compute
from tunecli.ir.buffer import Scope
from tunecli.schedule.bounds import Bounds, BoundsInference
from tunecli.schedule.loops import Fuse, Loop, ceil_div
from tunecli.schedule.state import AttachPoint, Stage, State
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
    for each loop around the body, the number of levels outside that loop's body. Spans are
    approximate unless the nest `is_exact`.
    """

    op: Compute
    levels: list[Level]
    own: int
    spans: list[list[int]]
    depths: dict[Loop, int]
    is_exact: bool

    @property
    def box(self) -> list[int]:
        return self.spans[self.own][: len(self.op.axes)]


class Footprints:
    """Caches each stage's nest, so ask only for those of stages that will not change again."""

    def __init__(self, state: State) -> None:
        self.state = state
        self._nests: dict[Stage, Nest] = {}
        self._bounds: Bounds = {}
        self.refresh()

    def refresh(self) -> None:
        """Must be called after stages have been added or inlined."""
        self.programs = self.state.programs()
        self.producers = {t: stage for stage, op in self.programs.items() for t in op.outputs}
        self.readers: dict[Stage, list[tuple[Stage, Read]]] = {s: [] for s in self.programs}
        for stage, op in self.programs.items():
            for read in reads_of(op):
                if read.buffer in self.producers:
                    self.readers[self.producers[read.buffer]].append((stage, read))
        readers = {s: [*dict.fromkeys(r for r, _ in self.readers[s])] for s in self.programs}
        self._inference = BoundsInference(self.state, self.programs, readers, self._bounds)

    def nest(self, stage: Stage) -> Nest:
        if stage not in self._nests:
            self._nests[stage] = self._nest(stage)
        return self._nests[stage]

    def region(self, stage: Stage, at: AttachPoint | None) -> list[int]:
        """The extents of a stage's box if it is computed at `at`, which is None for the root."""
        if self.state.is_output(stage):
            return list(stage.compute.shape)
        if len(self.readers[stage]) == 1:
            ((reader, read),) = self.readers[stage]
            nest = self.nest(reader)
            if nest.is_exact and read.is_exact:
                return read.box(nest.spans[nest.depths[at.loop] if at else 0])
        self._inference.infer_after(stage)
        return [interval.extent for interval in self._inference.placed(stage, at)[1]]

    def common_loops(self, stage: Stage, among: Container[Loop]) -> Iterator[tuple[Loop, int]]:
        """Those around all readers of a stage, outermost first, and how often each body runs."""
        nests = [self.nest(reader) for reader, _ in self.readers[stage]]
        for loop, depth in nests[0].depths.items() if nests else ():
            if loop in among and all(loop in nest.depths for nest in nests):
                yield loop, prod(level.extent for level in nests[0].levels[:depth])

    def _nest(self, stage: Stage) -> Nest:
        op, at = self.programs[stage], stage.attach_point
        levels: list[Level] = []
        depths: dict[Loop, int] = {}
        if at is not None:
            for loop, depth in self.nest(at.stage).depths.items():
                depths[loop] = depth
                if loop is at.loop:
                    break
            # The outer levels are those of the first reader, in terms of this stage's axes.
            reader, read = next(iter(self.readers[stage]), (at.stage, None))
            for axis, stride, extent, loop in self.nest(reader).levels[: depths[at.loop]]:
                moved, weight = read.moves.get(axis, (NO_AXIS, 0)) if read else (NO_AXIS, 1)
                levels.append(Level(moved, stride * weight, extent, loop))
        if stage.scope is Scope.SHARED:  # It runs once for all threads.
            levels = [
                x._replace(extent=1) if x.loop.annotation in WITHIN_BLOCK else x for x in levels
            ]
        own = len(levels)
        sizes = self.region(stage, at) + [axis.extent for axis in op.reduce_axes]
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
        return Nest(op, levels, own, spans[::-1], depths, self._is_exact(stage, sizes))

    def _is_exact(self, stage: Stage, sizes: Sequence[int]) -> bool:
        """Whether each loop around the stage moves its axes by a constant, and they cover them."""
        fused = {x.fused for x in stage.relations if isinstance(x, Fuse)}
        if any(not isinstance(x, Fuse) and x.parent in fused for x in stage.relations):
            return False
        if any(loop.annotation in WITHIN_BLOCK for loop in stage.loops):
            return False
        if self.state.is_output(stage):
            return True
        if len(self.readers[stage]) != 1:
            shape = stage.compute.shape
            return stage.attach_point is None and tuple(sizes[: len(shape)]) == shape
        ((reader, read),) = self.readers[stage]
        return read.is_exact and self.nest(reader).is_exact


def _own_levels(stage: Stage, sizes: Sequence[int]) -> dict[Loop, list[Level]]:
    """Each loop counts in a mixed radix, whose digits are an axis, a stride and an extent."""
    digits = {root: [(axis, 1, size)] for axis, (root, size) in enumerate(zip(stage.roots, sizes))}
    for relation in stage.relations:
        if isinstance(relation, Fuse):
            digits[relation.fused] = [digit for part in relation.parts for digit in digits[part]]
            continue
        outer, length = list(digits[relation.parent]), relation.length
        if not relation.length_is_inner:
            length = ceil_div(prod(extent for _, _, extent in outer), length)
        inner: list[tuple[int, int, int]] = []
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
