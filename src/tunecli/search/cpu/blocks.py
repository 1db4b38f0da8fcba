"""Chooses the loops around a register tile, and gives them to the stage.

Every stage has the same bands of loops, outermost first, and any of them may be empty:

    blocks    spatial, fused and parallel
    passes    reduce, each over a part of the operands that fits a cache
    tiles     spatial, the register tiles of one block
    terms     reduce, with the accumulators in registers; the innermost may be unrolled
    tile      unrolled rows, and a vector; inside that, the terms of one intrinsic
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from tunecli.dag.analysis import cached, vector_lanes
from tunecli.dag.operation import Compute
from tunecli.schedule.loops import Annotation, Loop, ceil_div
from tunecli.schedule.state import Stage, State
from tunecli.search.arrange import Piece, annotate, arrange, fuse
from tunecli.search.choices import Chooser
from tunecli.search.cpu import core
from tunecli.search.cpu.tiles import Tile
from tunecli.search.reads import is_reused, reads_of
from tunecli.target.cpu import Cpu

_SHORTEST_PASS = 32
_LONGEST_REPEATED_BODY = 16
_MOST_UNROLLED_INSTRUCTIONS = 400


@dataclass(frozen=True)
class Arranged:
    """`places` names the loops in which other stages may be computed. `in_lanes` is the reduction
    loop that vectors run along, and `group` the one that an intrinsic takes, if there are such."""

    places: dict[Loop, str]
    in_lanes: Loop | None
    group: Loop | None


@dataclass(frozen=True)
class Blocking:
    """`lead` is the operation that the loops are shaped for: the stage's own, or a reduction that
    is to be computed inside them. `vector_axis` is the stage's own."""

    chooser: Chooser
    cpu: Cpu
    op: Compute
    lead: Compute
    box: Sequence[int]
    tile: Tile
    vector_axis: int | None

    def apply(self, state: State, stage: Stage, parallel: bool) -> Arranged:
        counts = [ceil_div(extent, self.tile.length(n)) for n, extent in enumerate(self.box)]
        blocked = stage.attach_point is None or self._overflows_cache()
        sizes = [self._block(n, count) if blocked else count for n, count in enumerate(counts)]
        outer = [Piece(n, ceil_div(counts[n], size)) for n, size in enumerate(sizes)]
        inner = [Piece(n, size) for n, size in enumerate(sizes)]
        passes, terms = self._passes(several_tiles=prod(sizes) > 1)
        terms, unrolled = self._unrolled(terms)
        pieces = [Piece(*entry) for entry in sorted(self.tile.lengths.items())]
        vector = [piece for piece in pieces if piece.axis == self.vector_axis]
        group = [piece for piece in pieces if piece.axis == self.tile.group_axis]
        rows = [piece for piece in pieces if piece not in vector + group]
        bands = [self._ordered("blocks", outer), passes, self._ordered("tiles", inner), terms]
        loops = arrange(state, stage, [*bands, unrolled, rows, vector, group])
        # A long body gains nothing from being repeated, and takes long to compile.
        brief = self.op.reducer or core.instructions(self.op) <= _LONGEST_REPEATED_BODY
        for loop in (*loops[4].values(), *(loops[5].values() if brief else ()), *loops[7].values()):
            annotate(state, stage, loop, Annotation.UNROLL)
        in_lanes = None
        for axis, loop in loops[6].items():
            if axis < len(self.box):
                annotate(state, stage, loop, Annotation.VECTORIZE)
            else:
                in_lanes = loop
        places = {
            loop: f"{stage.name} {band} of {self.op.all_axes[axis].name}"
            for band, band_loops in zip(("blocks", "passes", "tiles"), loops)
            for axis, loop in band_loops.items()
        }
        if parallel and loops[0]:
            fused = fuse(state, stage, list(loops[0].values()))
            annotate(state, stage, fused, Annotation.PARALLEL)
            places[fused] = f"{stage.name} blocks"
        return Arranged(places, in_lanes, next(iter(loops[7].values()), None))

    @property
    def _reuses(self) -> bool:
        return any(is_reused(read, self.lead) for read in reads_of(self.lead))

    def _overflows_cache(self) -> bool:
        if self.lead is not self.op or not self.op.reducer or not self._reuses:
            return False
        spans = [*self.box, *(axis.extent for axis in self.op.reduce_axes)]
        sizes = (
            prod(dimension.span(spans) for dimension in read.dimensions) * read.buffer.dtype.bytes
            for read in reads_of(self.op)
        )
        return sum(sizes) > 4 * self.cpu.cache_bytes[1]

    def _block(self, axis: int, count: int) -> int:
        """The number of tiles in a block."""
        streams = axis == self.tile.vector_axis and not (self._reuses and self.lead.reducer)
        name = f"{self.op.name} block of {self.op.axes[axis].name}"
        return self.chooser.pick(name, _block_sizes(count, streams))

    def _ordered(self, band: str, pieces: list[Piece]) -> list[Piece]:
        """In the order of the axes, or with the vector's axis outermost."""
        pieces = [piece for piece in pieces if piece.extent > 1]
        moved = sorted(pieces, key=lambda piece: piece.axis != self.tile.vector_axis)
        moved = moved if moved != pieces else sorted(pieces, key=lambda piece: piece == pieces[0])
        chance = 0.5 if self._reuses and self.lead.reducer else 0.15
        swap = moved != pieces and self.chooser.flip(f"{self.op.name} {band} swapped", chance)
        return moved if swap else pieces

    def _passes(self, several_tiles: bool) -> tuple[list[Piece], list[Piece]]:
        passes, terms = [], []
        for axis, var in enumerate(self.op.reduce_axes, start=len(self.box)):
            step = self.tile.length(axis)
            count = length = ceil_div(var.extent, step)
            if several_tiles and self._reuses:
                length = self.chooser.pick(f"{self.op.name} pass of {var.name}", _pass_sizes(count))
            passes.append(Piece(axis, ceil_div(count, length)))
            terms.append(Piece(axis, length))
        terms = [piece for piece in terms if piece.extent > 1]
        by_length = sorted(terms, key=lambda piece: -piece.extent)
        orders = {"as written": terms, "long first": by_length, "long last": by_length[::-1]}
        distinct = {tuple(order): name for name, order in reversed(orders.items())}
        weights = {name: 1.0 + (name == "as written") for name in distinct.values()}
        return passes, orders[self.chooser.pick(f"{self.op.name} terms", weights)]

    def _unrolled(self, terms: list[Piece]) -> tuple[list[Piece], list[Piece]]:
        """Unrolls whole loops from the inside, or a part of the innermost that divides it."""
        if not terms:
            return terms, []
        lanes = vector_lanes(self.op, self.cpu.vector_bytes)
        points = prod(n for axis, n in self.tile.lengths.items() if axis != self.tile.group_axis)
        size = ceil_div(points, lanes) * core.instructions(self.op)
        axis, extent = terms[-1]
        whole = ceil_div(self.op.all_axes[axis].extent, self.tile.length(axis))
        options: dict[int, tuple[list[Piece], list[Piece]]] = {1: (terms, [])}
        for n in (2, 4):
            if extent > 2 * n and extent % n == whole % n == 0:
                options[n] = [*terms[:-1], Piece(axis, extent // n)], [Piece(axis, n)]
        for start in reversed(range(len(terms))):
            options[prod(piece.extent for piece in terms[start:])] = terms[:start], terms[start:]
        weights = {
            n: 1.0 if options[n][0][-1:] != terms[-1:] or extent > 8 else 0.2
            for n in options
            if n == 1 or n * max(size, 4) <= _MOST_UNROLLED_INSTRUCTIONS
        }
        return options[self.chooser.pick(f"{self.op.name} unroll", weights)]


@cached
def _block_sizes(count: int, streams: bool) -> dict[int, float]:
    """Powers of two, and sizes that cut `count` tiles into a few nearly equal blocks."""
    sizes = {ceil_div(count, blocks) for blocks in (1, 2, 3, 4, 6, 8, 12, 16, 32, 64)}
    sizes |= {1 << n for n in range(count.bit_length())}
    even = {size: count / (ceil_div(count, size) * size) for size in sorted(sizes)}
    weights = {size: share**4 for size, share in even.items()}
    return weights | {count: len(sizes) if streams else 2.0}


@cached
def _pass_sizes(count: int) -> dict[int, float]:
    sizes = {4 * ceil_div(count, 4 * passes) for passes in (2, 3, 4, 6, 8, 16, 32, 64)}
    weights = {size: 1.0 for size in sorted(sizes) if _SHORTEST_PASS <= size < count}
    return weights | {count: 3.0}
