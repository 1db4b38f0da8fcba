"""The loops of stages that need no tiles.

A kernel's leading axes are its *rows*, which go to blocks and to `threadIdx.y`. The rest of a row,
be it elements or the terms of a reduction, is distributed along `threadIdx.x`. A stage with one
value a row, such as the sum in a softmax, can be computed there by the same threads.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, prod

from tunecli.dag.analysis import profile
from tunecli.dag.operation import Compute
from tunecli.schedule.loop_steps import Reorder
from tunecli.schedule.loops import Annotation, Loop, Role, ceil_div
from tunecli.schedule.state import Stage, State
from tunecli.search.arrange import annotate, fuse, split
from tunecli.search.choices import Chooser
from tunecli.search.cuda.sizes import thread_counts, vector_lengths
from tunecli.search.reads import reads_of
from tunecli.target.gpu import WARP, Gpu

_UNROLLED_TERMS = 32


@dataclass(frozen=True)
class Threading:
    """`by_elements` and `by_rows` return a loop at which other stages may be computed, and the
    number of threads that run each of its iterations."""

    chooser: Chooser
    gpu: Gpu
    state: State
    stage: Stage
    op: Compute

    def by_elements(self) -> tuple[Loop, int]:
        """Each thread has a few neighbouring results to itself."""
        size, vector = prod(self.op.shape), self._vector(self.op.shape[-1:])
        counts = thread_counts(ceil_div(size, vector), self.gpu.threads, 256)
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
        if loops and not row_axes:  # There is one row, and it needs a loop.
            loops[:1] = self._split(loops[:1], shape[0], shape[0])
            shape, row_axes = (1, *shape), 1
        blocks, down = self._split(loops[:row_axes], rows, self._pick("rows", counts))
        self._bind((blocks, Annotation.BLOCK_X), (down, Annotation.THREAD_Y))
        if shape[row_axes:]:
            self._distribute(loops[row_axes:], shape[row_axes:], width, Annotation.VECTORIZE)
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
        loops, extents = self._terms()
        if loops and threads > 1:
            self._distribute(loops, extents, threads, Annotation.UNROLL)
            return
        size = 1
        for loop, extent in zip(loops[::-1], extents[::-1]):
            if size * extent > _UNROLLED_TERMS:
                self._unroll_part(loop, extent, _UNROLLED_TERMS // 4 // size)
                break
            self._bind((loop, Annotation.UNROLL))
            size *= extent

    def _terms(self) -> tuple[list[Loop], list[int]]:
        """The reduction loops and their extents, reordered by the largest operand's strides."""
        stage, axes = self.stage, list(range(len(self.op.axes), len(self.op.all_axes)))
        for read in sorted(reads_of(self.op), key=lambda read: -read.buffer.bytes)[:1]:
            axes.sort(key=lambda axis: -(read.strides[axis] or inf))
        loops = [stage.roots[axis] for axis in axes]
        if loops != self._loops(Role.REDUCE):
            order = map(stage.loops.index, [*self._loops(Role.SPATIAL), *loops])
            self.state.apply(Reorder(self.state.stages.index(stage), tuple(order)))
        return loops, [self.op.all_axes[axis].extent for axis in axes]

    def _distribute(
        self,
        loops: Sequence[Loop],
        extents: Sequence[int],
        threads: int,
        lane_kind: Annotation | None,
        axis: Annotation = Annotation.THREAD_X,
    ) -> None:
        total = prod(extents)
        vector = self._vector(extents[-1:], total // threads) if lane_kind else 1
        rounds, across, lanes = self._split(loops, total, threads, vector)
        self._bind((across, axis), (lanes, lane_kind or Annotation.UNROLL))
        self._unroll_part(rounds, ceil_div(total, threads * vector), 16 // vector)

    def _unroll_part(self, loop: Loop, extent: int, most: int) -> None:
        """Unrolling lets a thread wait for several loads at once."""
        options = {n: float(n) for n in (1, 2, 4, 8) if n <= max(most, 1) and extent % n == 0}
        options |= {extent: 8.0} if extent <= most else {}
        if (length := self._pick("unroll", options)) > 1:
            self._bind((self._split([loop], extent, length)[1], Annotation.UNROLL))

    def _vector(self, row: Sequence[int], most: int = 16) -> int:
        item = max(tensor.dtype.bytes for tensor in (*self.op.inputs, *self.op.outputs))
        most = 1 if profile(self.op).transcendentals > 8 else max(most, 1)
        lengths = vector_lengths(prod(row), item)
        return self._pick("vector", {n: weight for n, weight in lengths.items() if n <= most})

    def _pick(self, what: str, weights: dict[int, float]) -> int:
        return self.chooser.pick(f"{self.op.name} {what}", weights)

    def _loops(self, role: Role) -> list[Loop]:
        return [loop for loop in self.stage.loops if loop.role is role]

    def _split(self, loops: Sequence[Loop], extent: int, *lengths: int) -> list[Loop]:
        return split(self.state, self.stage, fuse(self.state, self.stage, loops), extent, *lengths)

    def _bind(self, *pairs: tuple[Loop, Annotation]) -> None:
        for loop, annotation in pairs:
            annotate(self.state, self.stage, loop, annotation)
