"""What the loops of a stage touch, and how much of that a cache has to fetch."""

from __future__ import annotations

from math import gcd, inf, prod
from typing import NamedTuple

from tunecli.ir.buffer import Buffer
from tunecli.schedule.loops import ceil_div
from tunecli.search.footprint import Footprints, Nest
from tunecli.search.reads import Read, reads_of, write_of

_LINE, _PAGE = 64, 4096


class Touched(NamedTuple):
    """`scratch_bytes` is the size of a temporary, which stays cached if small; else infinite."""

    occupied: float
    fetched: float
    scratch_bytes: float


_ByDepth = list[tuple[Touched, ...]]


def touched(footprints: Footprints, nest: Nest, packed: frozenset[Buffer]) -> _ByDepth:
    """For each depth, what each access touches inside it."""
    columns = []
    for read in (*reads_of(nest.op), write_of(nest.op)):
        producer = footprints.producers.get(read.buffer)
        box = footprints.nest(producer).box if producer and producer.attach_point else None
        is_packed = read.buffer in packed
        column = [_touched(read, nest.spans[-1], box, is_packed)]
        for level, spans in zip(nest.levels[::-1], nest.spans[-2::-1]):
            moved = level.axis in read.moves
            column.append(_touched(read, spans, box, is_packed) if moved else column[-1])
        columns.append(column[::-1])
    return list(zip(*columns))


def misses(nest: Nest, sizes: _ByDepth, capacity: int) -> float:
    """Bytes fetched into a cache. What fits stays for the next iteration of the loop around."""
    fits = (n for n, row in enumerate(sizes) if sum(s.occupied for s in row) <= 0.8 * capacity)
    depth = max(next(fits, len(sizes)) - 1, 0)
    fetched = sum(s.fetched for s in sizes[depth] if s.scratch_bytes > capacity / 2)
    return fetched * prod(level.extent for level in nest.levels[:depth])


def _touched(read: Read, spans: list[int], box: list[int] | None, packed: bool) -> Touched:
    """`box` is the shape of the tensor if it is a temporary, of which only a part is stored."""
    item, shape = read.buffer.dtype.bytes, read.buffer.shape if box is None else box
    run, runs, stride = item, 1, item
    for dimension, size in zip(reversed(read.dimensions), reversed(shape)):
        span = min(dimension.span(spans), size)
        if packed or (run == stride and runs == 1):
            run, stride = run * span, stride * size
        else:
            runs *= span
    lines = ceil_div(run, _LINE) * _LINE
    occupied = fetched = runs * lines
    if runs > 8:  # Strides of a power of two waste cache sets, and short runs defeat prefetching.
        occupied, fetched = runs * max(lines, gcd(stride, _PAGE)), runs * (lines + _LINE)
    scratch = inf if box is None else prod(box) * item
    return Touched(min(occupied, scratch), fetched, scratch)
