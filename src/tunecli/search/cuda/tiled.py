"""A reduction that reuses its operands: tiles in shared memory, and a tile of registers a thread.

    host        blocks, virtual threads, threads, and the elements of one thread
    reduction   inside the threads: steps, then the unrolled terms of a step, then the elements
    fetches     inside the steps: all threads copy what the block reads in that step

Every choice is only among the options that keep to the device's limits.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import log2, prod

from tunecli.choices import Chooser
from tunecli.dag.operation import Compute
from tunecli.schedule.editing import annotate, fuse, split
from tunecli.schedule.hints import DoubleBuffer
from tunecli.schedule.loop_steps import StorageAlign
from tunecli.schedule.loops import Annotation, Loop, ceil_div
from tunecli.schedule.state import AttachPoint, Stage, State
from tunecli.search.arrange import Piece, arrange, attach
from tunecli.search.cuda.sizes import VECTOR_BYTES, lengths_for, vector_lengths
from tunecli.search.general import General
from tunecli.search.reads import Read
from tunecli.target.gpu import Gpu

_MOST_ACCUMULATORS = 128
_MOST_UNROLLED = 1024
_MOST_UNROLLED_FETCHES = 16
_TYPICAL_THREADS, _TYPICAL_ELEMENTS = 128, 16
# Registers for addresses, counters and operands.
_OTHER_REGISTERS = 40


def tile_bytes(read: Read, item_bytes: int, spans: Sequence[int], padding: int = 0) -> int:
    """The shared memory for what a read touches, with some elements after each row."""
    *rows, row = read.box(spans)
    size = prod(rows) * (row + padding)
    return (size + -size % 16) * item_bytes


@dataclass
class Tiling:
    """`fetched` has each stage in shared memory with the reduction's read of it, and `item_bytes`
    the size of each one's elements."""

    chooser: Chooser
    gpu: Gpu
    general: General
    stage: Stage
    op: Compute
    fetched: Mapping[Stage, Read]
    item_bytes: Mapping[Stage, int]

    def __post_init__(self) -> None:
        rank, self._variable = len(self.op.axes), self.general.variable_axes(self.stage)
        self._threads, self._elements, self._vthreads = [1] * rank, [1] * rank, [1] * rank
        self._spans = [1] * len(self.op.all_axes)
        moving = [n for n in reversed(range(rank)) if self.op.axes[n].extent > 1]
        for done, axis in enumerate(moving):
            self._choose_spatial(axis, len(moving) - done)
        for axis in reversed(range(rank, len(self._spans))):
            self._spans[axis] = self._choose_step(axis)

    def apply(self, state: State, host: Stage, axes: Sequence[int | None]) -> None:
        """`axes` has the host's axis for each of the reduction's."""
        stage, at = self.stage, AttachPoint(host, self._arrange_host(state, host, axes))
        attach(state, stage, at)
        rank = len(self.op.axes)
        reduced = list(enumerate(self.op.all_axes))[rank:]
        steps = [self._tiles(n, n) for n, _ in reduced]
        terms = [Piece(n, self._spans[n]) for n, _ in reduced]
        elements = [Piece(n, length) for n, length in enumerate(self._elements)]
        outer, inner, _ = arrange(state, stage, steps, terms, elements)
        size = self._accumulators
        for axis, loop in reversed(inner.items()):
            if (size := size * self._spans[axis]) <= _MOST_UNROLLED:
                annotate(state, stage, loop, Annotation.UNROLL)
        at = AttachPoint(stage, [*outer.values()][-1]) if outer else at
        used, limit = self._shared_bytes(self._spans), self.gpu.shared_bytes
        chance = 0.6 if outer and 0 < 2 * used <= limit else 0
        doubled = self.chooser.flip(f"{self.op.name} double buffered", chance)
        room = limit // 2 - used if doubled else limit - used
        for fetch, read in self.fetched.items():
            attach(state, fetch, at)
            room -= self._fetch(state, fetch, read, room, doubled)

    @property
    def _accumulators(self) -> int:
        return prod(self._elements) * prod(self._vthreads)

    def _tiles(self, axis: int, position: int) -> Piece:
        """The loop over the tiles of an axis, for a stage that has it at `position`."""
        count = ceil_div(self.op.all_axes[axis].extent, self._spans[axis])
        return Piece(position, count, grows=axis in self._variable)

    def _shared_bytes(self, spans: Sequence[int]) -> int:
        return sum(tile_bytes(x, self.item_bytes[s], spans) for s, x in self.fetched.items())

    def _fits(self, axis: int, span: int) -> bool:
        spans = [span if n == axis else other for n, other in enumerate(self._spans)]
        return self._shared_bytes(spans) <= self.gpu.shared_bytes and all(
            self.general.has_box(self.stage, read, spans) for read in self.fetched.values()
        )

    def _choose_spatial(self, axis: int, axes_left: int) -> None:
        """Prefers lengths that spread a typical block's size evenly over the remaining axes."""
        name, extent = f"{self.op.name} {self.op.axes[axis].name}", self.op.axes[axis].extent
        words = sum(ceil_div(tensor.dtype.bytes, 4) for tensor in self.op.outputs)

        def pick(what: str, threads: bool, typical: float, most: int) -> int:
            span, weights = self._spans[axis], {}
            for n, weight in lengths_for(ceil_div(extent, span), most).items():
                count = prod(self._threads) * (n if threads else 1)
                needed = self._accumulators * (1 if threads else n) * words
                room = min(self.gpu.registers_for(count) - _OTHER_REGISTERS, _MOST_ACCUMULATORS)
                # A tile longer than its axis would be cut short, and need guards in the hot loop.
                if n == 1 or (needed <= room and span * n <= extent and self._fits(axis, span * n)):
                    weights[n] = weight * 0.4 ** abs(log2(n / max(typical, 1)))
            length = self.chooser.pick(f"{name} {what}", weights)
            self._spans[axis] *= length
            return length

        share = (_TYPICAL_ELEMENTS / self._accumulators) ** (1 / axes_left)
        self._elements[axis] = pick("elements", False, share, 8)
        lacking = _TYPICAL_THREADS / prod(self._threads)
        most = self.gpu.threads // prod(self._threads)
        self._threads[axis] = pick("threads", True, lacking ** (1 / min(axes_left, 2)), most)
        self._vthreads[axis] = pick("repeats", False, share / self._elements[axis], 8)

    def _choose_step(self, axis: int) -> int:
        var, so_far = self.op.all_axes[axis], prod(self._spans[len(self.op.axes) :])
        weights = {
            n: weight**4 * 0.5 ** abs(log2(n * so_far / 16))
            for n, weight in lengths_for(var.extent, 128).items()
            if n == 1 or self._fits(axis, n)
        }
        return self.chooser.pick(f"{self.op.name} step of {var.name}", weights)

    def _arrange_host(self, state: State, host: Stage, axes: Sequence[int | None]) -> Loop:
        """Returns the innermost loop that is bound to blocks or to threads."""
        pairs = sorted((own, n) for n, own in enumerate(axes) if own is not None)
        levels = (self._vthreads, self._threads, self._elements)
        tiling = ([Piece(own, level[n]) for own, n in pairs] for level in levels)
        *bound, elements = arrange(state, host, [self._tiles(n, own) for own, n in pairs], *tiling)
        for loop in elements.values():
            last = loop is host.loops[-1]
            annotate(state, host, loop, Annotation.VECTORIZE if last else Annotation.UNROLL)
        fused, bindings = None, (Annotation.BLOCK_X, Annotation.VTHREAD, Annotation.THREAD_X)
        for loops, binding in zip(bound, bindings):
            if loops:
                fused = fuse(state, host, list(loops.values()))
                annotate(state, host, fused, binding)
        return fused or split(state, host, host.loops[0], 0, max(self._elements))[0]

    def _fetch(self, state: State, fetch: Stage, read: Read, room: int, doubled: bool) -> int:
        """Returns the bytes that padding adds, which are at most `room`."""
        box = read.box(self._spans)
        item = self.item_bytes[fetch]
        row = 1 if len(box) - 1 in self.general.variable_axes(fetch) else box[-1]
        vector = self.chooser.pick(f"{fetch.name} vector", vector_lengths(row, item))
        plain = tile_bytes(read, item, self._spans)
        paddings = {
            n: 0.3 if n else 1.0
            for n in (0, max(vector, 4 // item), VECTOR_BYTES // item)
            if not n
            or (prod(box) > box[-1] and tile_bytes(read, item, self._spans, n) - plain <= room)
        }
        if padding := self.chooser.pick(f"{fetch.name} padding", paddings):
            number = state.stages.index(fetch)
            state.apply(StorageAlign(number, len(box) - 2, box[-1] + padding, 0))
        threads, whole = prod(self._threads), fuse(state, fetch, fetch.loops)
        rounds, across, lanes = split(state, fetch, whole, prod(box), threads, vector)
        annotate(state, fetch, across, Annotation.THREAD_X)
        annotate(state, fetch, lanes, Annotation.VECTORIZE)
        if prod(box) <= _MOST_UNROLLED_FETCHES * threads * vector:
            annotate(state, fetch, rounds, Annotation.UNROLL)
            if doubled:  # A longer fetch would not fit the registers in which it has to wait.
                state.defer(DoubleBuffer, fetch)
        return tile_bytes(read, item, self._spans, padding) - plain
