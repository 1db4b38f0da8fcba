"""The loops of stages that need no tiles.

A kernel's leading axes are its *rows*, which go to blocks and to `threadIdx.y`. The rest of a row,
be it elements or the terms of a reduction, is distributed along `threadIdx.x`. A stage with one
value a row, such as the sum in a softmax, can be computed there by the same threads.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from math import inf, prod

from tunecli.choices import Chooser
from tunecli.dag.analysis import profile
from tunecli.dag.operation import Compute
from tunecli.schedule.editing import annotate, fuse, split
from tunecli.schedule.loop_steps import Reorder, SplitLoop
from tunecli.schedule.loops import Annotation, Loop, Role, ceil_div
from tunecli.schedule.state import Stage, State
from tunecli.search.cuda.sizes import thread_counts, vector_lengths
from tunecli.search.ragged import ragged_positions
from tunecli.search.reads import reads_of
from tunecli.target.gpu import WARP, Gpu

_UNROLLED_TERMS, _TYPICAL_THREADS = 32, 256


@dataclass(frozen=True)
class Threading:
    """`by_elements` and `by_rows` return a loop at which other stages may be computed, and the
    number of threads that run each of its iterations. `variable` has the positions of the axes
    whose lengths vary."""

    chooser: Chooser
    gpu: Gpu
    state: State
    stage: Stage
    op: Compute
    variable: Container[int]

    def by_elements(self) -> tuple[Loop, int]:
        """Each thread has a few neighbouring results to itself."""
        axes = range(len(self.op.axes))
        size, vector = prod(self.op.shape), self._vector(axes)
        least = _TYPICAL_THREADS if self._varies(axes) else 1
        most = max(ceil_div(size, vector), least)
        counts = thread_counts(most, self.gpu.threads, _TYPICAL_THREADS)
        threads = self._pick("threads", counts)
        blocks, across, lanes = self._split(self._loops(Role.SPATIAL), size, threads, vector)
        self._bind((blocks, Annotation.BLOCK_X), (across, Annotation.THREAD_X))
        self._bind((lanes, Annotation.UNROLL if self.op.reducer else Annotation.VECTORIZE))
        self.reduce(1)
        return across, 1

    def by_rows(self, row_axes: int, longest: int) -> tuple[Loop, int]:
        """`longest` is the most elements or terms that any stage has in a row."""
        shape, loops = self.op.shape, self._loops(Role.SPATIAL)
        typical = min(max(longest // 8, WARP), 256)
        width = self._pick("width", thread_counts(longest, self.gpu.threads, typical, least=4))
        rows = prod(shape[:row_axes])
        counts = thread_counts(rows, self.gpu.threads // width, max(128 // width, 1), WARP // width)
        within = range(row_axes, len(shape))
        if loops and not row_axes:  # There is one row, and it needs a loop.
            loops[:1], row_axes = self._around_first_axis(), 1
        blocks, down = self._split(loops[:row_axes], rows, self._pick("rows", counts))
        self._bind((blocks, Annotation.BLOCK_X), (down, Annotation.THREAD_Y))
        if within:
            self._distribute(loops[row_axes:], within, width, Annotation.VECTORIZE)
        self.reduce(width)
        return down, width

    def by_columns(self, terms: int) -> None:
        """Neighbouring results go along x, to be read together, and their terms along y."""
        size = prod(self.op.shape)
        width = self._pick("width", thread_counts(size, WARP, WARP, least=8))
        depth = self._pick("depth", thread_counts(terms, self.gpu.threads // width, 8, least=2))
        blocks, across = self._split(self._loops(Role.SPATIAL), size, width)
        self._bind((blocks, Annotation.BLOCK_X), (across, Annotation.THREAD_X))
        self._distribute(*self._terms(), depth, None, Annotation.THREAD_Y)

    def reduce(self, threads: int) -> None:
        """Gives the terms, if there are any, to so many threads along x."""
        loops, axes = self._terms()
        if loops and threads > 1:
            self._distribute(loops, axes, threads, Annotation.UNROLL)
            return
        size = 1
        for loop, axis in zip(loops[::-1], axes[::-1]):
            extent, varies = self._extent([axis]), axis in self.variable
            if size * extent > _UNROLLED_TERMS or varies:
                self._unroll_part(loop, extent, _UNROLLED_TERMS // 4 // size, varies)
                break
            self._bind((loop, Annotation.UNROLL))
            size *= extent

    def _around_first_axis(self) -> list[Loop]:
        """A loop of one iteration, and one over the axis."""
        state, stage, extent = self.state, self.stage, int(self.op.shape[0])
        if 0 not in self.variable:
            return self._split(stage.loops[:1], extent, extent)
        state.apply(SplitLoop(state.stages.index(stage), 0, extent, (1,), False))
        return stage.loops[:2]

    def _terms(self) -> tuple[list[Loop], list[int]]:
        """The reduction loops and their axes, reordered by the largest operand's strides."""
        stage, axes = self.stage, list(range(len(self.op.axes), len(self.op.all_axes)))
        if ragged := ragged_positions(self.op):  # Only a fused loop's first part can end early.
            axes = [axis for axis in axes if axis >= ragged[-1]]
            return [stage.roots[n] for n in axes], axes
        for read in sorted(reads_of(self.op), key=lambda read: -read.buffer.bytes)[:1]:
            axes.sort(key=lambda axis: -(read.strides[axis] or inf))
        loops = [stage.roots[axis] for axis in axes]
        if loops != self._loops(Role.REDUCE):
            order = map(stage.loops.index, [*self._loops(Role.SPATIAL), *loops])
            self.state.apply(Reorder(self.state.stages.index(stage), tuple(order)))
        return loops, axes

    def _distribute(
        self,
        loops: Sequence[Loop],
        axes: Sequence[int],
        threads: int,
        lane_kind: Annotation | None,
        axis: Annotation = Annotation.THREAD_X,
    ) -> None:
        total = self._extent(axes)
        vector = self._vector(axes, total // threads) if lane_kind else 1
        rounds, across, lanes = self._split(loops, total, threads, vector)
        self._bind((across, axis), (lanes, lane_kind or Annotation.UNROLL))
        self._unroll_part(
            rounds, ceil_div(total, threads * vector), 16 // vector, self._varies(axes)
        )

    def _unroll_part(self, loop: Loop, extent: int, most: int, varies: bool) -> None:
        """Unrolling lets a thread wait for several loads at once."""
        lengths = (n for n in (1, 2, 4, 8) if (n <= extent if varies else extent % n == 0))
        options = {n: float(n) for n in lengths if n <= max(most, 1)}
        options |= {extent: 8.0} if extent <= most and not varies else {}
        if (length := self._pick("unroll", options)) > 1:
            self._bind((self._split([loop], extent, length)[1], Annotation.UNROLL))

    def _vector(self, axes: Sequence[int], most: int = 16) -> int:
        """Along the last of `axes`. Rows whose length varies are not aligned."""
        if self._varies(axes[-1:]):
            return 1
        item = max(tensor.dtype.bytes for tensor in (*self.op.inputs, *self.op.outputs))
        most = 1 if profile(self.op).transcendentals > 8 else max(most, 1)
        lengths = vector_lengths(self._extent(axes[-1:]), item)
        return self._pick("vector", {n: weight for n, weight in lengths.items() if n <= most})

    def _extent(self, axes: Sequence[int]) -> int:
        return prod(self.op.all_axes[axis].extent for axis in axes)

    def _varies(self, axes: Sequence[int]) -> bool:
        return any(axis in self.variable for axis in axes)

    def _pick(self, what: str, weights: dict[int, float]) -> int:
        return self.chooser.pick(f"{self.op.name} {what}", weights)

    def _loops(self, role: Role) -> list[Loop]:
        return [loop for loop in self.stage.loops if loop.role is role]

    def _split(self, loops: Sequence[Loop], extent: int, *lengths: int) -> list[Loop]:
        return split(self.state, self.stage, fuse(self.state, self.stage, loops), extent, *lengths)

    def _bind(self, *pairs: tuple[Loop, Annotation]) -> None:
        for loop, annotation in pairs:
            annotate(self.state, self.stage, loop, annotation)
