"""Estimates a schedule's time from its footprints. The terms of the estimate are its features."""

from math import gcd, inf, prod
from typing import NamedTuple

from tunecli.dag.analysis import vector_lanes
from tunecli.ir.buffer import Buffer
from tunecli.schedule.loops import Annotation, Role, ceil_div
from tunecli.schedule.state import Stage
from tunecli.search.cpu import core
from tunecli.search.cpu.inner import InnerLoops
from tunecli.search.cpu.masks import visible_share
from tunecli.search.cpu.online import merges_blocks
from tunecli.search.footprint import NO_AXIS, Footprints, Nest
from tunecli.search.reads import Read, reads_of, write_of
from tunecli.search.space import Description, feature_row
from tunecli.target.cpu import Cpu

_DESCRIBED_STAGES = 4
_LIBRARY_SHARE = 0.7  # Of the peak.
# Bytes a cycle into the first-level cache, into the second, and from memory.
_BANDWIDTHS = (24, 12, 5)
_PAGE = 4096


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


class _Bytes(NamedTuple):
    """What an access occupies in a cache, and fetches into it. `scratch_bytes` is the size of a
    temporary, which stays cached if it is small; for any other tensor it is infinite."""

    occupied: float
    fetched: float
    scratch_bytes: float


def describe(footprints: Footprints, cpu: Cpu, prepacked: frozenset[Buffer]) -> Description:
    packed = prepacked.union(*(stage.op.outputs for stage in footprints.programs if stage.packed))
    # The heaviest come first, so that a column means the same stage in most schedules.
    stages = sorted(footprints.programs, key=lambda stage: -footprints.programs[stage].points)
    costs = [_cost(footprints, stage, cpu, packed) for stage in stages]
    roots = [cost for cost, stage in zip(costs, stages) if stage.attach_point is None]
    launches = sum(cost.parallel_extent > 1 for cost in roots)
    cycles = sum(cost.cycles for cost in costs) + launches * core.LAUNCH_CYCLES + 20
    features = feature_row([cycles, len(stages), len(roots), launches], costs, _DESCRIBED_STAGES)
    return Description(cycles / core.HERTZ, features, sum(cost.instructions for cost in costs))


def _cost(footprints: Footprints, stage: Stage, cpu: Cpu, packed: frozenset[Buffer]) -> StageCost:
    nest = footprints.nest(stage)
    blank = StageCost._make([0] * len(StageCost._fields))
    if stage.precomputed:
        return blank
    if stage.library:
        rate = core.PORTS * vector_lanes(nest.op, cpu.vector_bytes) * cpu.threads
        cycles = nest.op.points / (_LIBRARY_SHARE * rate) + core.LAUNCH_CYCLES
        return blank._replace(points=nest.op.points, cycles=cycles)
    inner, reads = InnerLoops(footprints, stage, cpu, packed), reads_of(nest.op)
    step, points = inner.step_cycles(), _points(nest)
    terms = prod(x.extent for x in inner.reduction)
    ragged, versions = inner.raggedness(step)
    steps = points / (inner.length * inner.height * inner.intrinsic_terms) * ragged
    entry = steps / terms * inner.entry_cycles()
    core_cycles = steps * (step + 0.5 / inner.unroll) + entry
    runs = prod(x.extent for x in nest.levels[: nest.own])
    sizes = _by_depth(footprints, nest, packed)
    first, second, third = (_misses(nest, sizes, size) for size in cpu.cache_bytes)
    if sum(read.buffer.bytes for read in (*reads, write_of(nest.op))) <= cpu.cache_bytes[2]:
        third = 0  # It is all still cached from the run before.
    memory = sum(fetched / rate for fetched, rate in zip((first, second, third), _BANDWIDTHS))
    extent, speedup, parallel_axis = _parallelism(footprints, stage, cpu.threads)
    total = max(core_cycles, memory) + 0.3 * min(core_cycles, memory) + 5 * runs
    total *= _unskipped_share(footprints, stage)
    if nest.op.is_guarded and not merges_blocks(nest.op):
        total *= visible_share(nest.op, tuple(nest.spans[inner.tile_at]))
    if stage.streaming:
        total *= 0.8 if third else 1.5
    total *= 0.9 if stage.prefetching else 1
    outside = nest.levels[inner.reduction_at - 1] if inner.reduction_at else None
    code = inner.operations + inner.loads
    return StageCost(
        *(points, total / speedup, core_cycles, entry, first, second),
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
        inner_bytes=sum(size.occupied for size in sizes[max(inner.reduction_at - 1, 0)]),
        outer_bytes=sum(size.occupied for size in sizes[max(inner.reduction_at - 2, 0)]),
        instructions=(inner.unroll + versions - 1) * code + 2 * versions * inner.stores,
        prefetching=stage.prefetching,
        streaming=stage.streaming,
    )


def _unskipped_share(footprints: Footprints, stage: Stage) -> float:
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
    return extent, max(extent * filled / ceil_div(extent, threads), 1), first.axis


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


def _by_depth(footprints: Footprints, nest: Nest, packed: frozenset[Buffer]) -> list[list[_Bytes]]:
    """For each depth, what each access touches inside it."""
    columns = []
    for read in (*reads_of(nest.op), write_of(nest.op)):
        producer = footprints.producers.get(read.buffer)
        box = footprints.nest(producer).box if producer and producer.attach_point else None
        is_packed = read.buffer in packed
        column = [_access_bytes(read, nest.spans[-1], box, is_packed)]
        for level, spans in zip(nest.levels[::-1], nest.spans[-2::-1]):
            moved = level.axis in read.moves
            column.append(_access_bytes(read, spans, box, is_packed) if moved else column[-1])
        columns.append(column[::-1])
    return [list(row) for row in zip(*columns)]


def _misses(nest: Nest, sizes: list[list[_Bytes]], capacity: int) -> float:
    """Bytes fetched into a cache. What fits stays for the next iteration of the loop around."""
    fits = (n for n, row in enumerate(sizes) if sum(s.occupied for s in row) <= 0.8 * capacity)
    depth = max(next(fits, len(sizes)) - 1, 0)
    fetched = sum(s.fetched for s in sizes[depth] if s.scratch_bytes > capacity / 2)
    return fetched * prod(level.extent for level in nest.levels[:depth])


def _access_bytes(read: Read, spans: list[int], box: list[int] | None, packed: bool) -> _Bytes:
    """`box` is the shape of the tensor if it is a temporary, of which only a part is stored."""
    item, shape = read.buffer.dtype.bytes, read.buffer.shape if box is None else box
    run, runs, stride = item, 1, item
    for dimension, size in zip(reversed(read.dimensions), reversed(shape)):
        span = min(dimension.span(spans), size)
        if packed or (run == stride and runs == 1):
            run, stride = run * span, stride * size
        else:
            runs *= span
    lines = ceil_div(run, core.LINE) * core.LINE
    occupied = fetched = runs * lines
    if runs > 8:  # Strides of a power of two waste cache sets, and short runs defeat prefetching.
        occupied, fetched = runs * max(lines, gcd(stride, _PAGE)), runs * (lines + core.LINE)
    scratch = inf if box is None else prod(box) * item
    return _Bytes(min(occupied, scratch), fetched, scratch)
