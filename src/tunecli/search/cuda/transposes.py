"""An elementwise stage that reads along another axis than it writes goes through shared tiles.

    stage     a block for each tile, whose threads write it in the order of the result
    fetches   inside the blocks: all threads copy the tile in the order of its source

A tile is long enough in both orders for a warp to use whole sectors of global memory. Its rows are
padded, and only those vector lengths are offered which then meet the fewest bank conflicts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log2, prod

from tunecli.choices import Chooser
from tunecli.dag.analysis import cached
from tunecli.dag.operation import Compute
from tunecli.ir.buffer import IndexMap, Scope, row_major
from tunecli.ir.index import ZERO, Index, Length, extent_of
from tunecli.schedule.editing import annotate, fuse, split
from tunecli.schedule.loop_steps import Reorder, StorageAlign
from tunecli.schedule.loops import Annotation, Loop, ceil_div
from tunecli.schedule.state import AttachPoint, Stage
from tunecli.search.arrange import attach, utilisation
from tunecli.search.cuda.banks import BANKS, WORD_BYTES, Walk
from tunecli.search.cuda.caching import add_cache, cache_step, shared_item_bytes
from tunecli.search.cuda.sizes import vector_lengths
from tunecli.search.footprint import Footprints
from tunecli.search.general import General
from tunecli.search.reads import Read, reads_of
from tunecli.target.gpu import STATIC_SHARED_BYTES, WARP, Gpu

_LINE_BYTES = BANKS * WORD_BYTES
_TILE_BYTES = {2048: 0.5, 4096: 1.0, 8192: 0.5}
_TYPICAL_THREADS, _MOST_ROUNDS = 128, 64
# The share by which a layout may have more conflicts than the best, and still be offered.
_TOLERATED_CONFLICTS = 0.1


class Transposition:
    """`sizes` has the choices of a tile's bytes, and is empty if the rule does not apply."""

    def __init__(
        self, chooser: Chooser, gpu: Gpu, footprints: Footprints, general: General, stage: Stage
    ) -> None:
        self._general = general
        self._chooser, self._gpu, self._footprints = chooser, gpu, footprints
        self._state, self._stage, self._op = footprints.state, stage, footprints.programs[stage]
        crossing = _crossing_reads(self._op)
        reads = [x for x in crossing if cache_step(self._state, x.buffer, [stage], Scope.SHARED)]
        self._items = {read: shared_item_bytes(footprints, read.buffer) for read in reads}
        self.sizes = {n: weight for n, weight in _TILE_BYTES.items() if reads and self._fits(n)}

    @property
    def fills_device(self) -> bool:
        """Whether every multiprocessor gets a tile, even of the largest size."""
        return self._op.outputs[0].bytes >= max(_TILE_BYTES) * self._gpu.multiprocessors

    def apply(self) -> None:
        state, stage, op = self._state, self._stage, self._op
        spans = self._spans(self._pick("tile bytes", self.sizes))
        last = _written_axes(op)[0]
        item = max(tensor.dtype.bytes for tensor in op.outputs)
        lengths = _dividing(spans[last], self._general.compute(stage).lengths[last], item)
        lengths = [n for n in lengths if prod(spans) % (n * WARP) == 0] or lengths
        tiles = [_Tile(read, spans, item) for read, item in self._items.items()]
        conflicts = {n: sum(tile.layout(n, 1)[0] for tile in tiles) for n in lengths}
        vector = self._pick("tile vector", _least_conflicting(conflicts))
        threads = self._pick(
            "tile threads", _thread_counts(prod(spans) // vector, self._gpu.threads)
        )
        at = AttachPoint(stage, self._arrange_blocks(spans))
        self._distribute(stage, stage.loops[1:], prod(spans), threads, vector)
        for tile in tiles:
            step = cache_step(state, tile.read.buffer, [stage], Scope.SHARED)
            assert step is not None
            self._fetch(add_cache(state, step), at, tile, threads, vector)
        self._footprints.refresh()

    def _spans(self, tile_bytes: int) -> tuple[int, ...]:
        """A tile's length along each axis. It reads whole cache lines, and writes up to a warp's
        worth of consecutive elements. While it is too small, first reads grow and then writes."""
        op, item = self._op, max(self._items.values())
        spans, line = [1] * len(op.axes), _LINE_BYTES // item
        _cover(spans, op.shape, _written_axes(op), min(WARP, line))
        reading = [_read_axes(read, op) for read in self._items]
        for orders in (reading, [_written_axes(op)]):
            for doublings in range((tile_bytes // _LINE_BYTES).bit_length()):
                for axes in orders:
                    _cover(spans, op.shape, axes, line << doublings)
                if 3 * prod(spans) * item >= 2 * tile_bytes:
                    return tuple(spans)
        return tuple(spans)

    def _fits(self, tile_bytes: int) -> bool:
        """Padding at most doubles a tile."""
        spans = self._spans(tile_bytes)
        needed = sum(2 * prod(read.box(spans)) * item + 16 for read, item in self._items.items())
        return needed <= min(self._gpu.shared_bytes, STATIC_SHARED_BYTES) and all(
            self._general.has_box(self._stage, read, spans) for read in self._items
        )

    def _arrange_blocks(self, spans: Sequence[int]) -> Loop:
        """Leaves the loop over tiles outermost, and then those within a tile."""
        state, stage = self._state, self._stage
        for loop, extent, span in zip(list(stage.loops), self._op.shape, spans):
            split(state, stage, loop, extent, span)
        positions = range(len(stage.loops))
        state.apply(Reorder(state.stages.index(stage), (*positions[::2], *positions[1::2])))
        blocks = fuse(state, stage, stage.loops[: len(spans)])
        annotate(state, stage, blocks, Annotation.BLOCK_X)
        return blocks

    def _fetch(self, fetch: Stage, at: AttachPoint, tile: "_Tile", threads: int, read: int) -> None:
        """`read` is the length of the vectors in which the stage takes the tile."""
        state, box, source = self._state, tile.box, tile.read.buffer
        last = max(n for n, size in enumerate(source.shape) if size > 1)
        row = self._general.compute(fetch).lengths[last]
        lengths = _dividing(box[last], row, source.dtype.bytes)
        conflicts = {n: tile.layout(read, n)[0] for n in lengths}
        vector = self._chooser.pick(f"{fetch.name} vector", _least_conflicting(conflicts))
        attach(state, fetch, at)
        dimension, pitch = tile.layout(read, vector)[1:]
        state.apply(StorageAlign(state.stages.index(fetch), dimension, pitch, 0))
        self._distribute(fetch, fetch.loops, prod(box), threads, vector)

    def _distribute(
        self, stage: Stage, loops: Sequence[Loop], size: int, threads: int, vector: int
    ) -> None:
        state = self._state
        rounds, across, lanes = split(
            state, stage, fuse(state, stage, loops), size, threads, vector
        )
        annotate(state, stage, rounds, Annotation.UNROLL)
        annotate(state, stage, across, Annotation.THREAD_X)
        annotate(state, stage, lanes, Annotation.VECTORIZE)

    def _pick(self, what: str, weights: dict[int, float]) -> int:
        return self._chooser.pick(f"{self._op.name} {what}", weights)


@dataclass(frozen=True)
class _Tile:
    """What `read` touches in a tile of `spans`, held in shared memory in items of so many bytes."""

    read: Read
    spans: tuple[int, ...]
    item: int

    @property
    def box(self) -> tuple[int, ...]:
        return tuple(self.read.box(self.spans))

    def layout(self, read_vector: int, written_vector: int) -> tuple[float, int, int]:
        return _best_layout(self, read_vector, written_vector)


@cached
def _best_layout(tile: _Tile, read_vector: int, written_vector: int) -> tuple[float, int, int]:
    """The fewest conflicts of reading and writing the tile, and the dimension and stride that give
    them. The dimension is the one that neighbouring readers move along."""
    box, spans, word = tile.box, tile.spans, max(WORD_BYTES // tile.item, 1)
    dimension, _ = tile.read.moves[max(axis for axis, span in enumerate(spans) if span > 1)]
    plain, found = prod(box[dimension + 1 :]), []
    for pitch in range(plain, min(plain + _LINE_BYTES // tile.item, 2 * plain) + 1):
        if pitch == plain or pitch % word == 0:
            layout = IndexMap.of(row_major(box), {dimension: (pitch, 0)})
            strides = tuple(map(extent_of, layout.strides))
            steps = [0] * len(spans)
            for side, stride in zip(tile.read.dimensions, strides):
                for axis, weight in side.terms:
                    steps[axis] += int(weight) * stride
            walks = Walk(spans, tuple(steps), read_vector), Walk(box, strides, written_vector)
            found.append((sum(x.conflicts(tile.item) for x in walks) / 2, dimension, pitch))
            if found[-1][0] == 1:
                break
    return min(found)


def _crossing_reads(op: Compute) -> list[Read]:
    """Those that run along another axis than the result. A copy would serve all reads of its
    tensor, so there must be no other."""
    reads, written = reads_of(op), _written_axes(op)
    if op.reducer or not written:
        return []
    return [
        read
        for read in reads
        if read.is_regular and read.strides[written[0]] > 1 and _read_axes(read, op)
        if sum(other.buffer is read.buffer for other in reads) == 1
    ]


def _written_axes(op: Compute) -> list[int]:
    """The axes of more than one element, the one whose results are neighbours first."""
    return [n for n in reversed(range(len(op.axes))) if op.shape[n] > 1]


def _read_axes(read: Read, op: Compute) -> list[int]:
    """The axes along which the read is contiguous, the one that moves by one element first."""
    axes, stride = [], 1
    for axis in sorted(_written_axes(op), key=read.strides.__getitem__):
        if read.strides[axis] == stride:
            axes.append(axis)
            stride *= op.shape[axis]
    return axes


def _cover(spans: list[int], shape: Sequence[int], axes: Sequence[int], run: int) -> None:
    """Lengthens `spans` along `axes` in turn, until they cover `run` consecutive elements. A power
    of two keeps the threads of a warp within one row of the tile."""
    for axis in axes:
        spans[axis] = max(spans[axis], min(1 << (run - 1).bit_length(), shape[axis]))
        run = ceil_div(run, shape[axis])


@cached
def _thread_counts(vectors: int, most: int) -> dict[int, float]:
    """Those that divide a tile. A last round that overran it would widen what is fetched."""
    counts = [n for n in range(1, min(vectors, most) + 1) if vectors % n == 0]
    counts = [n for n in counts if n * _MOST_ROUNDS >= vectors] or counts[-1:]
    counts = [n for n in counts if n % WARP == 0] or counts
    return {n: utilisation(n, WARP) * 0.5 ** abs(log2(n / _TYPICAL_THREADS)) for n in counts}


def _dividing(span: int, row: Length, item_bytes: int) -> list[int]:
    return [n for n in vector_lengths(span, item_bytes) if Index.of(row) % n == ZERO]


def _least_conflicting(conflicts: dict[int, float]) -> dict[int, float]:
    """The vector lengths that are nearly as good as the best, the longer with more weight."""
    most = min(conflicts.values()) * (1 + _TOLERATED_CONFLICTS)
    return {n: float(n * n) for n, count in conflicts.items() if count <= most}
