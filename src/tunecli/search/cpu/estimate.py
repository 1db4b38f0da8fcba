"""Estimates a schedule's time from its footprints. The terms of the estimate are its features."""

from math import prod
from typing import NamedTuple

from tunecli.dag.analysis import vector_lanes
from tunecli.dag.operation import Primitive
from tunecli.ir.buffer import Buffer
from tunecli.ir.expr import variables_in
from tunecli.schedule.loops import Annotation, Role, ceil_div
from tunecli.schedule.state import Stage
from tunecli.search.cpu import core
from tunecli.search.cpu.caches import Misses, Traffic
from tunecli.search.cpu.inner import InnerLoops
from tunecli.search.cpu.masks import visible_share
from tunecli.search.cpu.online import merges_blocks
from tunecli.search.footprint import NO_AXIS, Footprints, Level, Nest
from tunecli.search.reads import reads_of, write_of
from tunecli.search.space import Description, feature_row
from tunecli.target.cpu import Cpu
from tunecli.target.models import MESH_MODELS

_DESCRIBED_STAGES = 4
_LIBRARY_SHARE = 0.7  # Of the peak.
# For a miss in each level of the cache, on top of those above it: bytes a cycle, and the cycles
# that the core waits for a line which was not prefetched.
_BANDWIDTHS, _JUMP_CYCLES = (32, 40, 6), (2, 4, 20)
_MESH_BANDWIDTHS, _MESH_JUMP_CYCLES = (32, 10, 8), (2, 14, 14)
_PREFETCH_CYCLES = 0.25  # For each iteration of the innermost loop.
# Of the last level of the cache, which other cores use too; and where cold weights pass through it.
_OWN_SHARE, _SHARE_BESIDE_WEIGHTS = 0.5, 0.125
_UNEVEN_CORES = 0.08  # The time that equal shares lose on a shared machine, as one was measured.
_PARTIAL_LINES = 1.3  # The slowdown of a copy that comes back to finish the lines that it writes.


class StageCost(NamedTuple):
    """Cycles are those of all threads together, except for `cycles` itself."""

    points: float
    cycles: float
    core_cycles: float
    entry_cycles: float
    first_misses: float
    second_misses: float
    waiting_cycles: float
    speedup: float
    parallel_extent: int
    parallel_axis: int
    vector_axis: int
    vector_length: int
    rows: int
    loads: float
    raggedness: float
    unroll: int
    terms: int
    next_axis: int
    next_extent: int
    runs: int
    box: int
    packed_reads: int
    inner_bytes: float
    outer_bytes: float
    instructions: float
    prefetching: bool
    streaming: bool
    prefetching_panels: bool


_BLANK = StageCost._make([0] * len(StageCost._fields))


def describe(
    footprints: Footprints, cpu: Cpu, prepacked: frozenset[Buffer], cold_weights: bool = False
) -> Description:
    by_stage = stage_costs(footprints, cpu, prepacked, cold_weights)
    # The heaviest come first, so that a column means the same stage in most schedules.
    stages = sorted(footprints.programs, key=lambda stage: -footprints.programs[stage].points)
    costs = [by_stage[stage] for stage in stages]
    roots = [cost for cost, stage in zip(costs, stages) if stage.attach_point is None]
    costs += (primitive_cost(op, cpu) for op in footprints.state.dag.primitives)
    launches = sum(cost.parallel_extent > 1 for cost in roots)
    cycles = sum(cost.cycles for cost in costs) + launches * core.LAUNCH_CYCLES + 20
    features = feature_row([cycles, len(stages), len(roots), launches], costs, _DESCRIBED_STAGES)
    return Description(cycles / core.HERTZ, features, sum(cost.instructions for cost in costs))


def stage_costs(
    footprints: Footprints, cpu: Cpu, prepacked: frozenset[Buffer], cold_weights: bool
) -> dict[Stage, StageCost]:
    cold = prepacked.union(footprints.state.dag.layout_free) if cold_weights else frozenset()
    packed = prepacked.union(*(stage.op.outputs for stage in footprints.programs if stage.packed))
    return {stage: _cost(footprints, stage, cpu, packed, cold) for stage in footprints.programs}


def bytes_a_cycle(cpu: Cpu) -> tuple[int, int, int]:
    """Of one core, for a miss in each level of the cache."""
    return _MESH_BANDWIDTHS if cpu.name in MESH_MODELS else _BANDWIDTHS


def primitive_cost(op: Primitive, cpu: Cpu) -> StageCost:
    """A rough one will do, since it is the same in every schedule."""
    count = op.operation_count()
    return _BLANK._replace(points=count, cycles=count / cpu.threads)


def _cost(
    footprints: Footprints,
    stage: Stage,
    cpu: Cpu,
    packed: frozenset[Buffer],
    cold: frozenset[Buffer],
) -> StageCost:
    nest = footprints.nest(stage)
    if stage.precomputed:
        return _BLANK
    if stage.library:
        rate = core.PORTS * vector_lanes(nest.op, cpu.vector_bytes) * cpu.threads
        cycles = nest.op.points / (_LIBRARY_SHARE * rate) + core.LAUNCH_CYCLES
        return _BLANK._replace(points=nest.op.points, cycles=cycles)
    inner, reads = InnerLoops(footprints, stage, cpu, packed), reads_of(nest.op)
    step, points = inner.step_cycles(), _points(nest)
    terms = prod(x.extent for x in inner.reduction)
    ragged, versions = inner.raggedness(step)
    steps = points / (inner.length * inner.height * inner.intrinsic_terms) * ragged
    entry = steps / terms * inner.entry_cycles()
    core_cycles = steps * (step + 0.4 / inner.unroll) + entry
    runs = prod(x.extent for x in nest.levels[: nest.own])
    traffic = Traffic(footprints, stage, packed, inner.reduction_at, inner.tile_at)
    first, second, third = map(traffic.misses, cpu.cache_bytes)
    size = sum(read.buffer.bytes for read in (*reads, write_of(nest.op)))
    cold_bytes = sum(read.buffer.bytes for read in reads if read.buffer in cold)
    if size - cold_bytes <= (_SHARE_BESIDE_WEIGHTS if cold else _OWN_SHARE) * cpu.cache_bytes[2]:
        # All but the cold weights are still cached from the run before.
        fetched = {read.buffer for read in reads} & cold
        bursts = sum(x.bytes for x in fetched & traffic.shared_panels)
        third = Misses(sum(x.bytes for x in fetched), 0, bursts)
    levels, rates = (first, second, third), bytes_a_cycle(cpu)
    memory = sum(x.bytes / rate for x, rate in zip(levels, rates))
    if not nest.op.reducer and not inner.writes_whole_lines():
        memory *= _PARTIAL_LINES
    delays = _MESH_JUMP_CYCLES if cpu.name in MESH_MODELS else _JUMP_CYCLES
    waiting = sum(x.jumps * cycles for x, cycles in zip(levels, delays))
    if stage.prefetching_panels:
        core_cycles += steps / inner.unroll * _PREFETCH_CYCLES
    if cold or size > cpu.cache_bytes[1]:
        stalled = second.bursts / rates[1] + third.bursts / rates[2]
        if stage.prefetching_panels and (share := traffic.prefetching_share(cpu.cache_bytes[1])):
            unhidden = third.bursts / rates[2] - share * core_cycles / 2
            stalled = max(unhidden, 0) if share < 1 else 0
        memory, waiting = memory - stalled, waiting + stalled
    extent, speedup, parallel_axis = _parallelism(footprints, stage, cpu.threads)
    # Of arithmetic and fetching, this share of the shorter is not hidden by the longer. A tile with
    # enough accumulators to fill the ports runs furthest ahead of its loads.
    exposed = 0.15 if nest.op.reducer and inner.vectors >= core.LATENCY * core.PORTS else 0.3
    total = max(core_cycles, memory) + exposed * min(core_cycles, memory) + waiting + 5 * runs
    total *= unskipped_share(footprints, stage)
    if nest.op.is_guarded and not merges_blocks(nest.op):
        total *= visible_share(nest.op, tuple(nest.spans[inner.tile_at]))
    if stage.streaming:
        total *= 0.7 if size > cpu.cache_bytes[2] and inner.writes_whole_lines() else 1.5
    if stage.prefetching:
        is_small = traffic.occupied[nest.own] < cpu.cache_bytes[0]
        total *= 0.9 if is_small and _has_several_stages(footprints, stage) else 1.05
    outside = nest.levels[inner.reduction_at - 1] if inner.reduction_at else None
    code = inner.operations + inner.loads
    return StageCost(
        *(points, total / speedup, core_cycles, entry, first.bytes, second.bytes, waiting),
        *(speedup, extent, parallel_axis, inner.axis, inner.length, inner.height),
        loads=inner.loads / inner.vectors,
        raggedness=ragged,
        unroll=inner.unroll,
        terms=terms,
        next_axis=outside.axis if outside else NO_AXIS,
        next_extent=outside.extent if outside else 0,
        runs=runs,
        box=prod(nest.box),
        packed_reads=sum(1 << n for n, read in enumerate(reads) if read.buffer in packed),
        inner_bytes=traffic.occupied[max(inner.reduction_at - 1, 0)],
        outer_bytes=traffic.occupied[max(inner.reduction_at - 2, 0)],
        instructions=(inner.unroll + versions - 1) * code + 2 * versions * inner.stores,
        prefetching=stage.prefetching,
        streaming=stage.streaming,
        prefetching_panels=stage.prefetching_panels,
    )


def _has_several_stages(footprints: Footprints, stage: Stage) -> bool:
    """Whether its nest has three or more, which prefetching overlaps."""
    return any(len(each) > 2 and stage in each for each in footprints.state.trees().values())


def unskipped_share(footprints: Footprints, stage: Stage) -> float:
    """The share of a stage's work that is not skipped by the `where` of a reduction whose loops
    hold it. A reduction that holds others is skipped with them."""
    share = 1.0
    places = [at for x in footprints.state.attached(stage)[-1:] if (at := x.attach_point)]
    while stage.attach_point:
        places.append(stage.attach_point)
        stage = stage.attach_point.stage
    for at in places:
        if at.stage.compute.is_guarded:
            nest = footprints.nest(at.stage)
            depth = nest.depths[at.loop]
            if any(x.loop.role is not Role.SPATIAL for x in nest.levels[nest.own : depth]):
                share *= visible_share(nest.op, tuple(nest.spans[depth]))
    return share


def _parallelism(footprints: Footprints, stage: Stage, threads: int) -> tuple[int, float, int]:
    """The extent of the parallel loop around a stage, its speed-up, and its first axis."""
    while stage.attach_point:
        stage = stage.attach_point.stage
    nest = footprints.nest(stage)
    parallel = [x for x in nest.levels if x.loop.annotation is Annotation.PARALLEL]
    if not parallel:
        return 1, 1.0, NO_AXIS
    extent, first = prod(x.extent for x in parallel), parallel[0]
    filled = min(nest.spans[0][first.axis] / (first.extent * first.stride), 1)
    # Work stealing evens out the cores' speeds, but for a part of the last iteration.
    uneven = 1 + min(_UNEVEN_CORES, 0.25 * threads / extent)
    speedup = filled * min(extent / ceil_div(extent, threads), threads / uneven)
    return extent, max(speedup * _evenness(footprints, stage, parallel, threads), 1), first.axis


def _evenness(footprints: Footprints, root: Stage, parallel: list[Level], threads: int) -> float:
    """The share of the time that threads are busy, if a mask gives later blocks more work than
    earlier ones, or less. It goes by the heaviest reduction with a `where` among those loops."""
    guarded = [x for x, op in footprints.programs.items() if op.is_guarded]
    guarded = [x for x in guarded if x in footprints.state.trees()[root]]
    for stage in sorted(guarded, key=lambda stage: footprints.programs[stage].points)[-1:]:
        nest = footprints.nest(stage)
        masked = variables_in([nest.op.where])
        shared = [x for x in nest.levels if x.loop is parallel[0].loop and x.axis != NO_AXIS]
        if shared and nest.op.all_axes[shared[0].axis] in masked:
            blocks = prod(x.extent for x in shared if x.axis == shared[0].axis)
            is_dealt = sum(x.axis == shared[0].axis for x in shared) > 1
            loss = 1 - visible_share(nest.op)
            return 1 / (1 + 2 * loss * (threads - 1) / (blocks if is_dealt else threads))
    return 1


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
