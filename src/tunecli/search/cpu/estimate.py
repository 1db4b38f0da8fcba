"""Estimates a schedule's time from its footprints. The terms of the estimate are its features."""

from __future__ import annotations

from dataclasses import dataclass
from math import log2, prod
from typing import NamedTuple

from tunecli.dag.analysis import vector_lanes
from tunecli.ir.buffer import Buffer
from tunecli.schedule.loops import Annotation, ceil_div
from tunecli.schedule.state import Stage
from tunecli.search.cpu import core
from tunecli.search.cpu.caches import misses, touched
from tunecli.search.cpu.inner import InnerLoops
from tunecli.search.footprint import NO_AXIS, Footprints, Nest
from tunecli.search.reads import reads_of, write_of
from tunecli.search.space import Description
from tunecli.target.cpu import Cpu

_DESCRIBED_STAGES = 4
_LIBRARY_SHARE = 0.7  # Of the peak.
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
        inner, reads = InnerLoops(self.footprints, stage, self.cpu, self.packed), reads_of(nest.op)
        step, points, terms = (
            inner.step_cycles(),
            _points(nest),
            prod(x.extent for x in inner.chain),
        )
        ragged, versions = inner.raggedness(step)
        steps = points / (inner.length * inner.height * inner.group) * ragged
        entry = steps / terms * inner.entry_cycles()
        core_cycles = steps * (step + 0.5 / inner.unrolled) + entry
        runs = prod(x.extent for x in nest.levels[: nest.own])
        sizes = touched(self.footprints, nest, self.packed)
        first, second, third = (misses(nest, sizes, size) for size in self.cpu.cache_bytes)
        third *= sum(r.buffer.bytes for r in (*reads, write_of(nest.op))) > self.cpu.cache_bytes[2]
        memory = sum(fetched / rate for fetched, rate in zip((first, second, third), _BANDWIDTHS))
        extent, speedup, parallel_axis = self._parallelism(stage)
        total = max(core_cycles, memory) + 0.3 * min(core_cycles, memory) + 5 * runs
        total *= 0.9 if stage.prefetching else 1
        outside = nest.levels[inner.chain_at - 1] if inner.chain_at else None
        code = inner.held * core.instructions(nest.op) + inner.loads
        return StageCost(
            *(points, total / speedup, core_cycles, entry, first, second),
            *(speedup, extent, parallel_axis),
            *(inner.axis, inner.length, inner.height),
            loads=inner.loads / inner.held,
            raggedness=ragged,
            unrolled=inner.unrolled,
            chain=terms,
            next_axis=outside.axis if outside else NO_AXIS,
            next_extent=outside.extent if outside else 0,
            runs=runs,
            box=prod(nest.box),
            packed_reads=sum(1 << n for n, read in enumerate(reads) if read.buffer in self.packed),
            inner_bytes=sum(size.occupied for size in sizes[max(inner.chain_at - 1, 0)]),
            outer_bytes=sum(size.occupied for size in sizes[max(inner.chain_at - 2, 0)]),
            instructions=(inner.unrolled + versions - 1) * code + 2 * versions * inner.stores,
            prefetching=stage.prefetching,
        )

    def _library_cost(self, nest: Nest) -> StageCost:
        rate = core.PORTS * vector_lanes(nest.op, self.cpu.vector_bytes) * self.cpu.threads
        cycles = nest.op.points / (_LIBRARY_SHARE * rate) + core.LAUNCH_CYCLES
        blank = StageCost._make([0] * len(StageCost._fields))
        return blank._replace(points=nest.op.points, cycles=cycles)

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
