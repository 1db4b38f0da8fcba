"""Estimates a schedule's time from its footprints. The terms of the estimate are its features."""

from __future__ import annotations

from dataclasses import dataclass
from math import gcd, log2, prod
from typing import NamedTuple

from tunecli.dag.analysis import vector_lanes
from tunecli.ir.expr import Buffer
from tunecli.schedule.loops import Annotation, Role, ceil_div
from tunecli.schedule.state import Stage
from tunecli.search.cpu import core
from tunecli.search.footprint import NO_AXIS, Footprints, Level, Nest
from tunecli.search.reads import Read, reads_of, write_of
from tunecli.search.space import Description
from tunecli.target.cpu import Cpu

_DESCRIBED_STAGES = 4
_LIBRARY_SHARE = 0.7  # Of the peak.
_LINE, _PAGE = 64, 4096
# Bytes a cycle into the first-level cache, into the second, and from memory.
_BANDWIDTHS = (24, 12, 5)


class StageCost(NamedTuple):
    """Cycles are those of all threads together, except for `cycles` itself."""

    points: float
    cycles: float
    core_cycles: float
    entry_cycles: float
    first_misses: float
    second_misses: float
    speedup: float
    parallel_extent: int
    parallel_axis: int
    vector_axis: int
    vector_length: int
    rows: int
    loads: float
    raggedness: float
    unrolled: int
    chain: int
    next_axis: int
    next_extent: int
    runs: int
    box: int
    packed_reads: int
    inner_bytes: float
    outer_bytes: float
    instructions: float
    prefetching: bool


def describe(footprints: Footprints, cpu: Cpu, prepacked: frozenset[Buffer]) -> Description:
    packed = {t for stage in footprints.programs if stage.packed for t in stage.op.outputs}
    model = _Model(footprints, cpu, prepacked | packed)
    # The heaviest come first, so that a column means the same stage in most schedules.
    stages = sorted(footprints.programs, key=lambda stage: -footprints.programs[stage].points)
    costs = [model.cost(stage) for stage in stages]
    roots = [cost for cost, stage in zip(costs, stages) if stage.attach_point is None]
    launches = sum(cost.parallel_extent > 1 for cost in roots)
    cycles = sum(cost.cycles for cost in costs) + launches * core.LAUNCH_CYCLES + 20
    features = [cycles, len(stages), len(roots), launches]
    features += [value for cost in costs[:_DESCRIBED_STAGES] for value in cost]
    features += [0] * (4 + _DESCRIBED_STAGES * len(StageCost._fields) - len(features))
    size = sum(cost.instructions for cost in costs)
    return Description(cycles / core.HERTZ, [log2(2 + value) for value in features], size)


@dataclass(frozen=True)
class _Model:
    footprints: Footprints
    cpu: Cpu
    packed: frozenset[Buffer]

    def cost(self, stage: Stage) -> StageCost:
        nest = self.footprints.nest(stage)
        if stage.library:
            return self._library_cost(nest)
        op, (levels, group) = nest.op, _without_group(nest)
        lanes = vector_lanes(op, self.cpu.vector_bytes)
        vector, tile_at = _register_tile(levels, nest.own)
        length = prod(x.extent for x in levels if vector and x.loop is vector.loop)
        rows = [x for x in levels[tile_at:] if not vector or x.loop is not vector.loop]
        vectors, height = ceil_div(length, lanes), prod(x.extent for x in rows)
        axis = vector.axis if vector else NO_AXIS

        def moves(read: Read, contiguous: bool) -> float:
            stride = read.strides[axis] * vector.stride if vector else 0
            each = core.access_cost(1 if contiguous else stride, min(lanes, length))
            count = prod(x.extent for x in rows if read.strides[x.axis])
            return read.count * count * (vectors * each if stride else 1)

        reads, held = reads_of(op), vectors * height
        loads = sum(moves(r, r.buffer in self.packed and axis in r.moves) for r in reads)
        stores = moves(write_of(op), stage.packed and self._packed_along(stage) == axis)
        if stage.packed and vector and self._packed_along(stage) != axis:
            stores = held * core.access_cost(lanes, lanes)
        spills = max(held * len(op.outputs) + 1 - self.cpu.vector_registers, 0) if op.reducer else 0
        traffic = loads + 2 * (spills if op.reducer else stores)
        # A 16-bit float is converted as it is loaded, and then broadcast if need be.
        halves = (
            r for r in reads if r.buffer.dtype.is_half and r.buffer not in self.footprints.producers
        )
        converting = sum(moves(r, True) * (1 if vector and r.strides[axis] else 2) for r in halves)
        step = core.step_cycles(
            held * core.instructions(op) + converting, traffic, bool(op.reducer)
        )
        chain_at = tile_at
        while chain_at > nest.own and levels[chain_at - 1].loop.role is not Role.SPATIAL:
            chain_at -= 1
        chain = levels[chain_at:tile_at]
        unrolled = prod(x.extent for x in chain if x.loop.annotation is Annotation.UNROLL)
        ragged, versions = 1.0, 1.0
        for level in (*rows, *([vector] if vector else ())):
            side = nest.spans[nest.own][level.axis]
            extent = side if side > level.extent else nest.spans[0][level.axis]
            unit = lanes if level is vector else 1
            ragged *= core.raggedness(extent, level.extent, unit, core.LATENCY / step)
            versions *= 1.5 if extent % level.extent else 1
        points = _points(nest)
        steps = points / (length * height * group) * ragged
        terms = prod(x.extent for x in chain)
        merges = 8 * height + held if vector and vector.loop.in_lanes else 0
        entry = steps / terms * (12 + 1.5 * stores + merges if op.reducer else 0.5)
        core_cycles = steps * (step + 0.5 / unrolled) + entry
        runs = prod(x.extent for x in levels[: nest.own])
        sizes = self._footprints(stage, nest)
        first, second, third = (self._misses(nest, sizes, c) for c in self.cpu.cache_bytes)
        third *= sum(r.buffer.bytes for r in (*reads, write_of(op))) > self.cpu.cache_bytes[2]
        memory = sum(misses / rate for misses, rate in zip((first, second, third), _BANDWIDTHS))
        extent, speedup, parallel_axis = self._parallelism(stage)
        total = max(core_cycles, memory) + 0.3 * min(core_cycles, memory) + 5 * runs
        total *= 0.9 if stage.prefetching else 1
        outside = levels[chain_at - 1] if chain_at else None
        return StageCost(
            points,
            total / speedup,
            core_cycles,
            entry,
            first,
            second,
            speedup,
            extent,
            parallel_axis,
            axis,
            length,
            height,
            loads / held,
            ragged,
            unrolled,
            terms,
            outside.axis if outside else NO_AXIS,
            outside.extent if outside else 0,
            runs,
            prod(nest.box),
            sum(1 << n for n, read in enumerate(reads) if read.buffer in self.packed),
            sum(size.occupied for size in sizes[max(chain_at - 1, 0)]),
            sum(size.occupied for size in sizes[max(chain_at - 2, 0)]),
            (unrolled + versions - 1) * (held * core.instructions(op) + loads)
            + 2 * versions * stores,
            stage.prefetching,
        )

    def _library_cost(self, nest: Nest) -> StageCost:
        rate = core.PORTS * vector_lanes(nest.op, self.cpu.vector_bytes) * self.cpu.threads
        cycles = nest.op.points / (_LIBRARY_SHARE * rate) + core.LAUNCH_CYCLES
        blank = StageCost._make([0] * len(StageCost._fields))
        return blank._replace(points=nest.op.points, cycles=cycles)

    def _packed_along(self, stage: Stage) -> int:
        """The axis along which a packed result is contiguous: that of its reader's last loop."""
        for reader, read in self.footprints.readers[stage]:
            for level in reversed(_without_group(self.footprints.nest(reader))[0]):
                if level.axis in read.moves:
                    return read.moves[level.axis][0]
        return NO_AXIS

    def _parallelism(self, stage: Stage) -> tuple[int, float, int]:
        """The extent of the parallel loop around a stage, its speed-up, and its first axis."""
        while stage.attach_point:
            stage = stage.attach_point.stage
        nest = self.footprints.nest(stage)
        parallel = [x for x in nest.levels if x.loop.annotation is Annotation.PARALLEL]
        if not parallel:
            return 1, 1.0, NO_AXIS
        extent, first = prod(x.extent for x in parallel), parallel[0]
        filled = min(nest.spans[0][first.axis] / (first.extent * first.stride), 1)
        return extent, max(extent * filled / ceil_div(extent, self.cpu.threads), 1), first.axis

    def _footprints(self, stage: Stage, nest: Nest) -> list[list[_Footprint]]:
        """For each depth, what each access touches inside it."""
        columns = []
        for read in (*reads_of(nest.op), write_of(nest.op)):
            producer = self.footprints.producers.get(read.buffer)
            shape = list(read.buffer.shape)
            temporary = bool(producer and producer.attach_point)
            if producer and temporary:
                shape = self.footprints.nest(producer).box
            column: list[_Footprint] = []
            for depth in reversed(range(len(nest.spans))):
                if column and nest.levels[depth].axis not in read.moves:
                    column.append(column[-1])
                else:
                    packed = read.buffer in self.packed
                    column.append(_footprint(read, nest.spans[depth], shape, packed, temporary))
            columns.append(column[::-1])
        return [list(row) for row in zip(*columns)]

    def _misses(self, nest: Nest, sizes: list[list[_Footprint]], capacity: int) -> float:
        """Bytes fetched into a cache. What fits stays for the next iteration of the loop around."""
        fits = (n for n, row in enumerate(sizes) if sum(s.occupied for s in row) <= 0.8 * capacity)
        depth = max(next(fits, len(sizes)) - 1, 0)
        fetched = sum(s.fetched for s in sizes[depth] if s.scratch_bytes > capacity / 2)
        return fetched * prod(level.extent for level in nest.levels[:depth])


class _Footprint(NamedTuple):
    """`scratch_bytes` is the size of a temporary, which stays cached if small; else infinite."""

    occupied: float
    fetched: float
    scratch_bytes: float


def _footprint(
    read: Read, spans: list[int], shape: list[int], packed: bool, temporary: bool
) -> _Footprint:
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
    return _Footprint(min(occupied, scratch), runs * (lines + _LINE * (runs > 8)), scratch)


def _without_group(nest: Nest) -> tuple[list[Level], int]:
    """The levels around the instructions, and the terms that each takes into a lane."""
    match nest.levels[nest.own :][-2:]:
        case [outer, inner] if outer.loop.annotation is Annotation.VECTORIZE:
            if inner.loop.role is Role.REDUCE and inner.loop.annotation is Annotation.UNROLL:
                return nest.levels[:-1], inner.extent
    return nest.levels, 1


def _register_tile(levels: list[Level], own: int) -> tuple[Level | None, int]:
    """The innermost level if it is a vector, and the depth at which the register tile starts."""
    start = len(levels)
    last = levels[-1] if start > own else None
    is_vector = last and (last.loop.annotation is Annotation.VECTORIZE or last.loop.in_lanes)
    while start > own:
        loop = levels[start - 1].loop
        unrolled = loop.annotation is Annotation.UNROLL and loop.role is Role.SPATIAL
        if not (unrolled or (last and is_vector and loop is last.loop)):
            break
        start -= 1
    return last if is_vector else None, start


def _points(nest: Nest) -> float:
    """How often the body is evaluated in all, recomputation included and overshoot not."""
    sides = nest.spans[nest.own]
    covered = [float(side) for side in sides]
    points = float(prod(sides))
    for axis, stride, extent, _ in nest.levels[: nest.own]:
        points *= extent
        if axis != NO_AXIS:
            covered[axis] += stride * (extent - 1)
    return points * prod(span / cover for span, cover in zip(nest.spans[0], covered))
