"""Plans one arena for all of a model's temporaries. Blocks never live together share memory.

The plan is an order and not a set of offsets: each block starts where the highest of those beneath
it ends. So it is right at all sizes, though it is chosen at one.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tunecli.ir.index import ZERO, Index, Length, Var, length_at, maximum
from tunecli.lower.cpu.workspace import CACHE_LINE, whole_lines
from tunecli.schedule.loops import L

_TYPICAL_SIZE = 128
_RECENT = 8  # The blocks that were freed last, and are taken to be still in the caches.


@dataclass(eq=False)
class ArenaBlock:
    """Memory that is live from the call at `first` to that at `last`. `bytes` is `aligned`."""

    bytes: Length
    first: int
    last: int


@dataclass(frozen=True)
class ArenaPlan:
    """For each block, from the lowest up, those beneath it that are live at the same time."""

    beneath: Mapping[ArenaBlock, Sequence[ArenaBlock]]

    def offsets(self, sizes: Mapping[Var, int]) -> tuple[dict[ArenaBlock, int], int]:
        """With the bytes of the whole arena."""
        lengths = {x: length_at(x, sizes) for x in {block.bytes for block in self.beneath}}
        starts, ends = dict[ArenaBlock, int](), dict[ArenaBlock, int]()
        for block, others in self.beneath.items():
            starts[block] = max(map(ends.__getitem__, others), default=0)
            ends[block] = starts[block] + lengths[block.bytes]
        return starts, max(ends.values(), default=0)


def aligned(size: L) -> L:
    """Whole cache lines. A length may be negative at sizes for which its tensor is empty."""
    return whole_lines(size if isinstance(size, int) else maximum(size, ZERO))


def plan_arena(blocks: Sequence[ArenaBlock]) -> ArenaPlan:
    """Each block in turn takes the gap that grows the arena least, and of those the one that has
    the most of what was freed last."""
    lengths = {x: _typical(x) for x in {block.bytes for block in blocks}}
    spans: dict[ArenaBlock, range] = {}
    beneath: dict[ArenaBlock, list[ArenaBlock]] = {block: [] for block in blocks}
    live: list[ArenaBlock] = []
    freed: list[range] = []
    top = 0
    for block in sorted(blocks, key=lambda x: (x.first, -x.last)):
        freed += [spans[x] for x in sorted(live, key=lambda x: x.last) if x.last < block.first]
        live = sorted((x for x in live if x.last >= block.first), key=lambda x: spans[x].start)
        places = _places(lengths[block.bytes], [spans[x] for x in live])
        span = min(places, key=lambda x: (max(x.stop, top), -_warmth(x, freed[-_RECENT:])))
        for other in live:
            lower, upper = (other, block) if spans[other].start < span.start else (block, other)
            beneath[upper].append(lower)
        spans[block], top = span, max(top, span.stop)
        live.append(block)
    return ArenaPlan({x: beneath[x] for x in sorted(blocks, key=lambda x: spans[x].start)})


def _typical(length: Length) -> int:
    sizes = {size: min(_TYPICAL_SIZE, size.high) for size in Index.of(length).variables}
    return max(length_at(length, sizes), CACHE_LINE)


def _places(length: int, taken: Sequence[range]) -> Iterator[range]:
    """The start of each gap that is large enough."""
    start = 0
    for span in taken:
        if start + length <= span.start:
            yield range(start, start + length)
        start = span.stop
    yield range(start, start + length)


def _warmth(span: range, freed: Sequence[range]) -> int:
    """The bytes that it shares with freed blocks, each of which counts twice the one before."""
    shared = (max(min(span.stop, x.stop) - max(span.start, x.start), 0) for x in freed)
    return sum(count << n for n, count in enumerate(shared))
