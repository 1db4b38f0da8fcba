"""What the loops of a stage touch, and how much of that a cache has to fetch."""

from __future__ import annotations

from math import gcd, prod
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


def touched(footprints: Footprints, nest: Nest, packed: frozenset[Buffer]) -> list[list[Touched]]:
    """For each depth, what each access touches inside it."""
    columns = []
    for read in (*reads_of(nest.op), write_of(nest.op)):
        producer = footprints.producers.get(read.buffer)
        shape = list(read.buffer.shape)
        temporary = bool(producer and producer.attach_point)
        if producer and temporary:
            shape = footprints.nest(producer).box
        column: list[Touched] = []
        for depth in reversed(range(len(nest.spans))):
            if column and nest.levels[depth].axis not in read.moves:
                column.append(column[-1])
            else:
                column.append(
                    _footprint(read, nest.spans[depth], shape, read.buffer in packed, temporary)
                )
        columns.append(column[::-1])
    return [list(row) for row in zip(*columns)]


def misses(nest: Nest, sizes: list[list[Touched]], capacity: int) -> float:
    """Bytes fetched into a cache. What fits stays for the next iteration of the loop around."""
    fits = (n for n, row in enumerate(sizes) if sum(s.occupied for s in row) <= 0.8 * capacity)
    depth = max(next(fits, len(sizes)) - 1, 0)
    fetched = sum(s.fetched for s in sizes[depth] if s.scratch_bytes > capacity / 2)
    return fetched * prod(level.extent for level in nest.levels[:depth])


def _footprint(
    read: Read, spans: list[int], shape: list[int], packed: bool, temporary: bool
) -> Touched:
    """Short runs waste lines and defeat prefetching; strides of a power of two waste cache sets."""
    item = read.buffer.dtype.bytes
    run, runs, stride = item, 1, item
    for dimension, size in zip(reversed(read.dimensions), reversed(shape)):
        span = min(dimension.span(spans), size)
        if packed or (run == stride and runs == 1):
            run, stride = run * span, stride * size
        else:
            runs *= span
    lines = ceil_div(run, _LINE) * _LINE
    occupied = runs * (max(lines, gcd(stride, _PAGE)) if runs > 8 else lines)
    scratch = prod(shape) * item if temporary else float("inf")
    return Touched(min(occupied, scratch), runs * (lines + _LINE * (runs > 8)), scratch)
