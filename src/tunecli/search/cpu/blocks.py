"""Chooses the loops around a register tile, and gives them to the stage.

Every stage has the same tiling levels, outermost first, and any of them may be empty:

    blocks          spatial, fused and parallel
    reduce blocks   reduce, each over a part of the operands that fits a cache
    tiles           spatial, the register tiles of one block
    terms           reduce, with the accumulators in registers; the innermost may be unrolled
    tile            unrolled rows, and a vector; inside that, the terms of one intrinsic

For an intrinsic that computes a block of results, the vector fuses the two axes of that.

The names of choices, which logs store, call a reduce block a "pass".
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import gcd, log, prod

from tunecli.choices import Chooser
from tunecli.dag.analysis import cached, case_periods, vector_lanes
from tunecli.dag.operation import Compute
from tunecli.intrinsics.intrinsic import BLOCK
from tunecli.schedule.editing import annotate, fuse, split
from tunecli.schedule.hints import Tensorize, VectorizeReduction
from tunecli.schedule.loop_steps import Reorder
from tunecli.schedule.loops import Annotation, Loop, ceil_div
from tunecli.schedule.state import Stage, State
from tunecli.search.arrange import Piece, arrange, utilisation, variable_axes
from tunecli.search.cpu import core
from tunecli.search.cpu.masks import visible_share
from tunecli.search.cpu.online import MergeBox, merges_blocks
from tunecli.search.cpu.tiles import Tile
from tunecli.search.ragged import has_packed_rows, ragged_positions, row_positions
from tunecli.search.reads import address_periods, has_reuse, reads_of, slides_over_channels
from tunecli.target.cpu import Cpu

_SHORTEST_REDUCE_BLOCK = 32
_EVEN_SHARE = 0.9  # Work is spread well enough if the threads are busy for this share of the time.
_LONGEST_REPEATED_BODY = 16
_MOST_UNROLLED_INSTRUCTIONS = 400
_ONE_BATCH_A_BLOCK = 4  # How much likelier that is, since a larger block reuses nothing more.
# For a product with weights: the lead of its usual choices, its tiles of rows, its unrolled terms.
_USUAL_WEIGHT, _ROW_TILES, _USUAL_UNROLL = 1.5, 2, 4
_MANY_PANELS = 32
_GROWTH = 4  # Of a block, along an axis whose length varies.


@dataclass(frozen=True)
class Blocking:
    """`anchor` is the operation that the loops are shaped for: the stage's own, or a reduction that
    is to be computed inside them. `vector_axis` is the stage's own, and so are the axes of
    `merge_box`, and the `batch_axes`, along which the anchor shares no operand."""

    chooser: Chooser
    cpu: Cpu
    op: Compute
    anchor: Compute
    box: Sequence[int]
    tile: Tile
    vector_axis: int | None
    merge_box: MergeBox
    batch_axes: Container[int] = ()
    weight_bytes: int = 0  # Of what the anchor reads packed.

    def apply(self, state: State, stage: Stage, parallel: bool) -> dict[Loop, str]:
        """Returns the loops at which other stages may be computed, with a name for each."""
        pieces = self._tiling(stage, parallel)
        tiling = arrange(state, stage, *pieces)
        blocks, reduce_blocks, tiles, _, unrolled, rows, vector, intrinsic = tiling
        # A long body gains nothing from being repeated, and takes long to compile.
        if not self.op.reducer and core.instructions(self.op) > _LONGEST_REPEATED_BODY:
            rows = {axis: rows[axis] for axis in rows if axis in case_periods(self.op)}
        for loop in (*unrolled.values(), *rows.values(), *intrinsic.values()):
            annotate(state, stage, loop, Annotation.UNROLL)
        if self.tile.block_axes:
            vector = {self.tile.block_axes[-1]: fuse(state, stage, list(vector.values()))}
        for axis, loop in vector.items():
            if axis < len(self.box):
                annotate(state, stage, loop, Annotation.VECTORIZE)
            else:
                state.defer(VectorizeReduction, stage, loop)
        if intrinsic and self.tile.intrinsic:
            hint = partial(Tensorize, intrinsic=self.tile.intrinsic.name)
            state.defer(hint, stage, *intrinsic.values())
        names = {
            loop: f"{stage.name} {level} of {self.op.all_axes[axis].name}"
            for level, loops in {"blocks": blocks, "passes": reduce_blocks, "tiles": tiles}.items()
            for axis, loop in loops.items()
        }
        if parallel and blocks:
            fused = fuse(state, stage, self._balanced(state, stage, pieces[0], blocks))
            annotate(state, stage, fused, Annotation.PARALLEL)
            names[fused] = f"{stage.name} blocks"
        return names

    def _balanced(
        self, state: State, stage: Stage, pieces: Sequence[Piece], blocks: Mapping[int, Loop]
    ) -> list[Loop]:
        """The loops to fuse. A thread takes a contiguous range of the fused loop, and a mask gives
        some rows more work than others. So unless the outer loops divide among the threads, the
        blocks of the innermost are dealt out in turn."""
        *outer, last = blocks.values()
        threads, count = self.cpu.threads, pieces[-1].extent
        is_uneven = self.anchor.is_guarded and visible_share(self.anchor) < _EVEN_SHARE
        if not is_uneven or count <= threads or prod(x.extent for x in pieces[:-1]) % threads == 0:
            return [*outer, last]
        turn, thread = split(state, stage, last, count, threads)
        order = [loop for loop in stage.loops if loop is not thread]
        order.insert(order.index([*outer, turn][0]), thread)
        state.apply(Reorder(state.stages.index(stage), tuple(map(stage.loops.index, order))))
        return [thread, *outer, turn]

    def _tiling(self, stage: Stage, parallel: bool) -> list[list[Piece]]:
        counts = [ceil_div(extent, self.tile.length(n)) for n, extent in enumerate(self.box)]
        blocked = stage.attach_point is None or self._overflows_cache()
        sizes = self._blocks(counts, parallel) if blocked else counts
        reduce_blocks, terms = self._reduce_blocks(several_tiles=prod(sizes) > 1)
        terms, unrolled = self._unrolled(terms)
        blocks = self._ordered("blocks", map(ceil_div, counts, sizes))
        tiles = self._ordered("tiles", sizes)
        for axis in variable_axes(self.op):
            self._leave_room(
                axis, *((blocks, tiles) if axis < len(counts) else (reduce_blocks, terms))
            )
        pieces = [Piece(axis, length) for axis, length in sorted(self.tile.lengths.items())]
        vector = [piece for piece in pieces if piece.axis == self.vector_axis]
        intrinsic = [piece for piece in pieces if piece.axis == self.tile.intrinsic_axis]
        rows = [piece for piece in pieces if piece not in vector + intrinsic]
        if self.tile.block_axes:
            rows = [Piece(axis, extent // BLOCK) for axis, extent, _ in rows + vector]
            vector = [Piece(axis, BLOCK) for axis in self.tile.block_axes]
        return [blocks, reduce_blocks, tiles, terms, unrolled, rows, vector, intrinsic]

    def _leave_room(self, axis: int, outer: list[Piece], inner: list[Piece]) -> None:
        """For an axis that varies, and has one block at this size. The block takes more tiles as
        the size grows, up to a point, so that they still share what they read. After that there
        are more blocks, which come innermost so that threads keep equal shares. Under a mask that
        place is for the blocks that `_balanced` deals out."""
        if any(piece.axis == axis and piece.extent > 1 for piece in outer):
            return
        position = next((n for n, piece in enumerate(inner) if piece.axis == axis), None)
        count = 1 if position is None else inner.pop(position).extent
        if position is None:
            is_reused = self._reduces_with_reuse and axis != self.tile.vector_axis
            position = len(inner) if is_reused else sum(piece.axis < axis for piece in inner)
        inner.insert(position, Piece(axis, count * _GROWTH, grows=True))
        if axis < len(self.box):
            outer.insert(0 if self.anchor.is_guarded else len(outer), Piece(axis, 1, grows=True))

    @property
    def _reduces_with_reuse(self) -> bool:
        op = self.anchor
        return bool(op.reducer) and has_reuse(op) and not slides_over_channels(op)

    def _overflows_cache(self) -> bool:
        if self.anchor is not self.op or not self._reduces_with_reuse:
            return False
        spans = [*self.box, *(axis.extent for axis in self.op.reduce_axes)]
        sizes = (prod(read.box(spans)) * read.buffer.dtype.bytes for read in reads_of(self.op))
        return sum(sizes) > 4 * self.cpu.cache_bytes[1]

    def _blocks(self, counts: Sequence[int], parallel: bool) -> list[int]:
        """The number of tiles in a block along each axis. The outermost axis that can give the
        threads equal shares is likely to."""
        sizes, blocks = [], 1
        for axis, count in enumerate(counts):
            weights = self._block_weights(axis, count)
            if parallel and utilisation(blocks, self.cpu.threads) < _EVEN_SHARE:
                busy = {n: _busy_share(blocks, count, n, self.cpu.threads) for n in weights}
                if max(busy.values()) >= _EVEN_SHARE or prod(counts[axis + 1 :]) < 8:
                    weights = {n: weights[n] * (busy[n] ** 2 + n / count / 16) for n in weights}
            if parallel and (usual := self._usual_block(axis, counts)):
                nearest = min(weights, key=lambda n: abs(log(n / usual)))
                weights[nearest] = _USUAL_WEIGHT * max(weights.values())
            name = f"{self.op.name} block of {self.op.axes[axis].name}"
            sizes.append(self.chooser.pick(name, weights))
            blocks *= ceil_div(count, sizes[-1])
        return sizes

    def _usual_block(self, axis: int, counts: Sequence[int]) -> int | None:
        """For a product with weights. Small ones stay in the cache, so a block is a few rows. Large
        ones pass through it once, so a block is one panel of them with all the rows."""
        if not self.weight_bytes or not self._reduces_with_reuse or self.tile.vector_axis is None:
            return None
        is_across = axis == self.tile.vector_axis
        if self._goes_by_panels:
            panels = 2 if counts[axis] >= _MANY_PANELS else 1  # Two write longer runs.
            return panels if is_across else 1 if axis in self.batch_axes else counts[axis]
        rows = [n for n in range(len(counts)) if n != self.tile.vector_axis]
        if is_across:
            return counts[axis]
        return min(counts[axis], _ROW_TILES) if axis == rows[-1] else 1

    @property
    def _goes_by_panels(self) -> bool:
        return self.weight_bytes > self.cpu.cache_bytes[1] // 2

    def _block_weights(self, axis: int, count: int) -> dict[int, float]:
        if axis in self.merge_box.repeated:
            return {count: 1}
        streams = axis == self.tile.vector_axis and not self._reduces_with_reuse
        step, period = self.tile.length(axis), address_periods(self.op).get(axis, 1)
        unit = period // gcd(period, step)
        sizes = _block_sizes(ceil_div(count, unit), streams)
        weights = {min(n * unit, count): weight for n, weight in sizes.items()}
        if self._reduces_with_reuse and axis in self.batch_axes and 1 in weights:
            weights[1] *= _ONE_BATCH_A_BLOCK
        if axis in self.merge_box.lengths:
            return {n: self.merge_box.merit_along(axis, n * step) for n in weights}
        return weights

    def _ordered(self, level: str, extents: Iterable[int]) -> list[Piece]:
        """In the order of the axes, or swapped: the vector's axis first, or else the first last."""
        pieces = [Piece(axis, extent) for axis, extent in enumerate(extents) if extent > 1]
        moved = sorted(pieces, key=lambda piece: piece.axis != self.tile.vector_axis)
        moved = moved if moved != pieces else sorted(pieces, key=lambda piece: piece == pieces[0])
        chance = 0.5 if self._reduces_with_reuse and not merges_blocks(self.anchor) else 0.15
        if chance == 0.5 and self.weight_bytes:
            chance = 0.6 if self._goes_by_panels else 0.4
        swap = moved != pieces and self.chooser.flip(f"{self.op.name} {level} swapped", chance)
        return moved if swap else pieces

    def _reduce_blocks(self, several_tiles: bool) -> tuple[list[Piece], list[Piece]]:
        blocks, terms = [], []
        for axis, var in enumerate(self.op.reduce_axes, start=len(self.box)):
            step = self.tile.length(axis)
            count = length = ceil_div(var.extent, step)
            if merges_blocks(self.op):  # Each term is a block, which is computed in its own pass.
                length = 1
            elif several_tiles and self._reduces_with_reuse and not has_packed_rows(self.op):
                sizes = self._with_usual_pass(_reduce_block_sizes(count), count)
                length = self.chooser.pick(f"{self.op.name} pass of {var.name}", sizes)
            blocks.append(Piece(axis, ceil_div(count, length)))
            terms.append(Piece(axis, length))
        terms = [piece for piece in terms if piece.extent > 1]
        by_length = sorted(terms, key=lambda piece: -piece.extent)
        if any(piece.axis in row_positions(self.op) for piece in terms):
            return blocks, terms  # The loop that gives a range must lie outside the loop over it.
        orders = {"as written": terms, "long first": by_length, "long last": by_length[::-1]}
        distinct = {tuple(order): name for name, order in reversed(orders.items())}
        weights = {name: 2.0 if name == "as written" else 1.0 for name in distinct.values()}
        return blocks, orders[self.chooser.pick(f"{self.op.name} terms", weights)]

    def _with_usual_pass(self, sizes: dict[int, float], count: int) -> dict[int, float]:
        """The longest whose panel of weights leaves room in the cache for the next and the data."""
        if (
            not self.weight_bytes
            or (axis := self.tile.vector_axis) is None
            or axis >= len(self.box)
        ):
            return sizes
        panel = self.weight_bytes * self.tile.length(axis) / self.op.axes[axis].extent
        fitting = [n for n in sizes if 4 * panel * n <= count * self.cpu.cache_bytes[1]]
        return sizes | {max(fitting): _USUAL_WEIGHT * sizes[count]} if fitting else sizes

    def _unrolled(self, terms: list[Piece]) -> tuple[list[Piece], list[Piece]]:
        """Unrolls whole loops from the inside, or a part of the innermost that divides it."""
        if not terms:
            return terms, []
        lanes = vector_lanes(self.op, self.cpu.vector_bytes)
        points = prod(n for x, n in self.tile.lengths.items() if x != self.tile.intrinsic_axis)
        size = ceil_div(points, lanes) * core.instructions(self.op)
        axis, extent, _ = terms[-1]
        whole = ceil_div(self.op.all_axes[axis].extent, self.tile.length(axis))
        options: dict[int, tuple[list[Piece], list[Piece]]] = {1: (terms, [])}
        for n in (2, 4):
            if extent > 2 * n and extent % n == whole % n == 0:
                options[n] = [*terms[:-1], Piece(axis, extent // n)], [Piece(axis, n)]
        for start in reversed(range(len(terms))):
            options[prod(piece.extent for piece in terms[start:])] = terms[:start], terms[start:]
        ragged = ragged_positions(self.op)  # Each unrolled term would test for the end of its row.
        options = {n: x for n, x in options.items() if all(y.axis not in ragged for y in x[1])}
        weights = {
            n: 1.0 if options[n][0][-1:] != terms[-1:] or extent > 8 else 0.2
            for n in options
            if n == 1 or n * max(size, 4) <= _MOST_UNROLLED_INSTRUCTIONS
        }
        if self.weight_bytes and _USUAL_UNROLL in weights:
            weights[_USUAL_UNROLL] *= _USUAL_WEIGHT
        if period := case_periods(self.op).get(axis):
            weights = {n: x for n, x in weights.items() if n % period == 0} or weights
        return options[self.chooser.pick(f"{self.op.name} unroll", weights)]


def _busy_share(outer: int, count: int, size: int, threads: int) -> float:
    """Of the threads' time, if each of `outer` blocks is cut into blocks of `size` of `count`."""
    return outer * count / (ceil_div(outer * ceil_div(count, size), threads) * threads * size)


@cached
def _block_sizes(count: int, streams: bool) -> dict[int, float]:
    """Powers of two, and sizes that cut `count` tiles into a few nearly equal blocks."""
    sizes = {ceil_div(count, blocks) for blocks in (1, 2, 3, 4, 6, 8, 12, 16, 32, 64)}
    sizes |= {1 << n for n in range(count.bit_length())}
    weights = {size: utilisation(count, size) ** 4 for size in sorted(sizes)}
    return weights | {count: len(sizes) if streams else 2.0}


@cached
def _reduce_block_sizes(count: int) -> dict[int, float]:
    sizes = {4 * ceil_div(count, 4 * blocks) for blocks in (2, 3, 4, 6, 8, 16, 32, 64)}
    weights = {size: 1.0 for size in sorted(sizes) if _SHORTEST_REDUCE_BLOCK <= size < count}
    return weights | {count: 3.0}
