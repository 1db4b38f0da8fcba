"""Estimates what a stage fetches into each level of the cache."""

from collections.abc import Sequence
from math import gcd, inf, prod
from typing import NamedTuple

from tunecli.ir.buffer import Buffer
from tunecli.schedule.loops import ceil_div
from tunecli.schedule.state import Stage
from tunecli.search.cpu import core
from tunecli.search.footprint import NO_AXIS, Footprints
from tunecli.search.reads import Read, reads_of, write_of

_PAGE = 4096
_STREAMS = 32  # That the hardware prefetches at once.
_FAR = 1024  # Jumps of fewer bytes are partly prefetched.
_WRITE_COST = 2.5  # A written line is fetched, and later written back.


class Misses(NamedTuple):
    """`jumps` is how many of the fetches start where the hardware does not expect them. Of the
    bytes, `bursts` are of panels that several tiles share, so that the first waits for them all."""

    bytes: float
    jumps: float
    bursts: float


class _Extent(NamedTuple):
    """What an access touches inside a loop: `runs` contiguous pieces that each take `run` bytes of
    whole lines and start `stride` bytes apart, and what those occupy in a cache."""

    runs: int
    run: int
    occupied: float
    stride: int


class _Access(NamedTuple):
    """`extents` is by depth. `cached_bytes` is the size of the cache that would still hold its
    elements from an earlier stage or run. `jump` is the bytes that it reads between jumps, and
    `weight` its cost as a multiple of a read's."""

    extents: list[_Extent]
    cached_bytes: float
    jump: float
    weight: float
    is_shared_panel: bool


class Traffic:
    """`packed` has the tensors that are stored in the order in which they are read. The register
    tile starts at the depth `tile_at`, and uses all of a line at once. Its results stay in
    registers from the depth `reduction_at`."""

    def __init__(
        self,
        footprints: Footprints,
        stage: Stage,
        packed: frozenset[Buffer],
        reduction_at: int,
        tile_at: int,
    ) -> None:
        self._footprints, self._stage, self._reduction_at = footprints, stage, reduction_at
        self._nest = nest = footprints.nest(stage)
        reads = reads_of(nest.op)
        # An elementwise stage works on all of its tensors at once, so they share the streams.
        # A streaming store fetches nothing.
        tensors = 1 if nest.op.reducer else len(reads) + (not stage.streaming)
        self._streams = _STREAMS / max(tensors, 1)
        self._reads = {x: self._access(x, x.buffer in packed, 1) for x in reads}
        self._write = self._access(write_of(nest.op), stage.packed, _WRITE_COST)
        self.shared_panels = {x.buffer for x, own in self._reads.items() if own.is_shared_panel}
        self.occupied = [
            sum(access.extents[depth].occupied for access in self._reads.values())
            + self._write.extents[depth].occupied * (depth <= reduction_at)
            for depth in range(tile_at + 1)
        ]

    def prefetching_share(self, capacity: int) -> float:
        """Of all the tiles that read a panel, the share that run while the next is first fetched.
        They must follow each other, in loops of their own, and two panels must fit `capacity`."""
        levels, share = self._nest.levels[: self._reduction_at], 1.0
        loops = [level.loop for level in levels]
        for read, own in self._reads.items():
            if not own.is_shared_panel:
                continue
            if 2 * own.extents[self._reduction_at].run > capacity:
                return 0
            sharing = [level for level in levels if level.axis not in read.moves]
            for level in reversed(levels):
                if level.axis in read.moves or loops.count(level.loop) > 1:
                    break
                sharing.pop()
            if levels[-1].axis in read.moves or levels[-1] in sharing[-1:]:
                return 0
            share = min(share, 1 / prod(level.extent for level in sharing))
        return share

    def misses(self, capacity: int) -> Misses:
        """What fits stays for the next iteration of the loop around."""
        fits = (n for n, size in enumerate(self.occupied) if size <= 0.8 * capacity)
        depth = max(next(fits, len(self.occupied)) - 1, 0)
        fetched = jumps = bursts = 0.0
        for access in (*self._reads.values(), self._write):
            at = min(depth, self._reduction_at) if access is self._write else depth
            extent, repeats = access.extents[at], prod(x.extent for x in self._nest.levels[:at])
            evicted = min(max(0.7 * (access.cached_bytes / capacity - 0.7), 0), 1)
            size = repeats * extent.runs * extent.run * evicted * access.weight
            fetched, jumps = fetched + size, jumps + size / access.jump
            bursts += size * access.is_shared_panel
        return Misses(fetched, jumps, bursts)

    def _access(self, read: Read, is_packed: bool, weight: float) -> _Access:
        nest, producer = self._nest, self._footprints.producers.get(read.buffer)
        box = self._footprints.nest(producer).box if producer and producer.attach_point else None
        extents = [_extent(read, nest.spans[-1], box, is_packed)]
        for level, spans in zip(nest.levels[::-1], nest.spans[-2::-1]):
            is_moved = level.axis != NO_AXIS and read.strides[level.axis]
            extents.append(_extent(read, spans, box, is_packed) if is_moved else extents[-1])
        scattered = (extent for extent in extents if extent.runs > self._streams)
        jump = next((x.run * (1 if x.stride >= _FAR else 1.6) for x in scattered), inf)
        extents.reverse()
        cached: float = prod(box) * read.buffer.dtype.bytes if box else inf
        if (depth := self._shared_depth(read.buffer)) is not None:
            cached = min(cached, extents[depth].occupied)
        is_shared = any(level.axis not in read.moves for level in nest.levels[: self._reduction_at])
        return _Access(extents, cached, jump, weight, is_packed and is_shared and not box)

    def _shared_depth(self, tensor: Buffer) -> int | None:
        """That of the innermost loop in which an earlier stage has read the tensor too."""
        depths = []
        for stage, op in self._footprints.programs.items():
            if stage is self._stage:
                break
            if tensor in op.inputs and stage.attach_point:
                theirs = self._footprints.nest(stage).depths
                depths += [depth for loop, depth in self._nest.depths.items() if loop in theirs]
        return max(depths, default=None)


def _extent(read: Read, spans: Sequence[int], box: Sequence[int] | None, packed: bool) -> _Extent:
    """`box` is the shape of the tensor if it is a temporary, of which only a part is stored."""
    item, shape = read.buffer.dtype.bytes, read.buffer.shape if box is None else box
    run, runs, stride = item, 1, item
    for dimension, size in zip(reversed(read.dimensions), reversed(shape)):
        span = min(dimension.span(spans), size)
        if packed or (run == stride and runs == 1):
            run, stride = run * span, stride * size
        else:
            runs *= span
    # A run that may start anywhere in a line takes one more, mostly.
    overhang = core.LINE - gcd(run, stride, core.LINE) if runs > 1 else 0
    lines = max(run + overhang, ceil_div(run, core.LINE) * core.LINE)
    # Strides of a power of two waste cache sets.
    occupied = runs * (max(lines, gcd(stride, _PAGE)) if runs > 8 else lines)
    return _Extent(runs, lines, min(occupied, prod(shape) * item), stride)
