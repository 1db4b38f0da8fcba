"""The CPU's sketch. It decides which stages exist, then places and tiles them from last to first.

A reduction with one elementwise reader lends its tile to that reader's loops, so that it can be
computed inside them, a block or a single tile at a time.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from tunecli.dag.analysis import vector_lanes
from tunecli.dag.graph import Dag
from tunecli.dag.operation import Compute
from tunecli.ir.expr import Buffer
from tunecli.records.record import Layout
from tunecli.schedule.loop_steps import Pragma
from tunecli.schedule.loops import Loop
from tunecli.schedule.stage_steps import CacheRead, CacheWrite
from tunecli.schedule.state import Stage, State
from tunecli.schedule.step import LANES_HINT, PACK_HINT
from tunecli.search.arrange import attach
from tunecli.search.choices import Chooser
from tunecli.search.cpu import core
from tunecli.search.cpu.blocks import Blocking
from tunecli.search.cpu.tiles import Tile, elementwise_tile, reduction_tile
from tunecli.search.footprint import Footprints
from tunecli.search.reads import is_reused, reads_of
from tunecli.search.rewrites import fusable_producer, inline_stages, split_reduction, term_count
from tunecli.search.space import Schedule
from tunecli.target.cpu import Cpu

# A place is no option if recomputing the stage there adds more than this share to all the work.
_MOST_ADDED_WORK = 0.6
# In operations for each element: what a store and a load cost, and what inlining may add at most.
_TEMPORARY_COST, _MOST_RECOMPUTED = 3, 80


class Sketch:
    """One derivation."""

    def __init__(self, dag: Dag, cpu: Cpu, chooser: Chooser) -> None:
        self.cpu, self.chooser = cpu, chooser
        self.state = State(dag)
        self.footprints = Footprints(self.state)
        self.prepacked = prepacked_inputs(self.footprints)
        self._places: dict[Loop, tuple[Stage, str]] = {}
        self._lent: dict[Stage, Tile] = {}
        self._at_root: set[Stage] = set()
        # Hints wait until the standard steps are all in.
        self._packed: dict[Stage, int | None] = {}
        self._in_lanes: dict[Stage, Loop] = {}

    def derive(self) -> Schedule:
        state, footprints = self.state, self.footprints
        inline_stages(self.chooser, footprints, _TEMPORARY_COST, _MOST_RECOMPUTED)
        self._all_cycles = sum(map(self._cycles, footprints.programs.values()))
        for stage, op in list(footprints.programs.items()):
            if op.reducer and not self._split_among_threads(stage, op):
                self._cache_write(stage, op)
        done: set[Stage] = set()
        while waiting := [stage for stage in footprints.programs if stage not in done]:
            self._schedule(waiting[-1])
            done.add(waiting[-1])
        for stage, loop in self._in_lanes.items():
            state.apply(Pragma(state.stages.index(stage), stage.loops.index(loop), LANES_HINT))
        for stage in self._packed:
            state.apply(Pragma(state.stages.index(stage), 0, PACK_HINT))
        return Schedule(footprints, Layout.PREPACKED if self.prepacked else Layout.PLAIN)

    def _cycles(self, op: Compute) -> float:
        work = core.instructions(op) + (0 if op.reducer else 3)
        return op.points * work / (core.PORTS * vector_lanes(op, self.cpu.vector_bytes))

    def _split_among_threads(self, stage: Stage, op: Compute) -> bool:
        """For a reduction with too few results to share out, or to read its terms in long runs."""
        threads, results = self.cpu.threads, prod(op.shape)
        worthwhile = threads > 1 and self._cycles(op) > 2 * core.LAUNCH_CYCLES
        if not worthwhile or term_count(op) < 4 * results:
            return False
        none = 0.05 if results < 4 * threads else 2.0
        parts = self.chooser.pick(f"{op.name} parts", {1: none, threads: 1.0, 4 * threads: 0.3})
        if parts > 1:
            self._at_root.add(split_reduction(self.footprints, stage, parts))
        return parts > 1

    def _cache_write(self, stage: Stage, op: Compute) -> None:
        reuses = any(is_reused(read, op) for read in reads_of(op))
        chance = 0.15 if reuses and self.state.is_output(stage) else 0
        if self.chooser.flip(f"{op.name} cached", chance):
            self.state.apply(CacheWrite(self.state.stages.index(stage), "local"))
            self.footprints.refresh()

    def _schedule(self, stage: Stage) -> None:
        op = lead = self.footprints.programs[stage]
        box = self._place(stage, op)
        if op.reducer:
            tile = self._lent.get(stage) or self._reduction_tile(op, box)
            vector_axis = tile.vector_axis
        elif fused := fusable_producer(self.footprints, stage):
            producer, axes = fused
            lead = self.footprints.programs[producer]
            lent = self._reduction_tile(lead, [1 if n is None else box[n] for n in axes])
            self._lent[producer] = lent
            own = {theirs: ours for theirs, ours in enumerate(axes) if ours is not None}
            lengths = {own[n]: length for n, length in lent.lengths.items() if n in own}
            tile = Tile(None if lent.vector_axis is None else own.get(lent.vector_axis), lengths)
            vector_axis = max((n for n, length in lengths.items() if length > 1), default=None)
        else:
            tile = elementwise_tile(self.chooser, op, box, self.cpu, self._packed.get(stage))
            vector_axis = tile.vector_axis
        blocking = Blocking(self.chooser, self.cpu, op, lead, box, tile, vector_axis)
        arranged = blocking.apply(self.state, stage, self._in_parallel(stage))
        self._places |= {loop: (stage, name) for loop, name in arranged.places.items()}
        if arranged.in_lanes:
            self._in_lanes[stage] = arranged.in_lanes
        if op.reducer and tile.vector_axis is not None:
            self._pack_operands(stage, tile.vector_axis)

    def _reduction_tile(self, op: Compute, box: Sequence[int]) -> Tile:
        return reduction_tile(self.chooser, op, box, self.cpu, self.prepacked)

    def _in_parallel(self, stage: Stage) -> bool:
        if stage.attach_point or self.cpu.threads == 1:
            return False
        launches = self._all_cycles / core.LAUNCH_CYCLES
        chance = 0 if launches < 0.1 else 1 if launches > 20 else launches / (launches + 1)
        return self.chooser.flip(f"{stage.name} parallel", chance)

    def _place(self, stage: Stage, op: Compute) -> list[int]:
        """Chooses among the loops that all readers share, and returns the stage's box there."""
        footprints = self.footprints
        whole = footprints.region(stage, 0)
        nests = [footprints.nest(reader) for reader, _ in footprints.readers[stage]]
        if self.state.is_output(stage) or stage in self._at_root or not nests:
            return whole
        options: dict[str, tuple[Loop, list[int]]] = {}
        weights = {"root": 0.1}
        share = self._cycles(op) / self._all_cycles
        for loop, depth in nests[0].depths.items():
            if loop in self._places and all(loop in nest.depths for nest in nests):
                box = footprints.region(stage, depth)
                runs = prod(level.extent for level in nests[0].levels[:depth])
                # The last block may be ragged, so a little overshoot is no recomputation.
                added = share * max(runs * prod(box) / prod(whole) - 1.25, 0)
                if added <= _MOST_ADDED_WORK:
                    name = self._places[loop][1]
                    spills = prod(box) * op.outputs[0].dtype.bytes > self.cpu.cache_bytes[1]
                    options[name] = loop, box
                    weights[name] = (0.2 if spills else 1) / (1 + 20 * added) ** 2
        place = self.chooser.pick(f"{stage.name} at", weights)
        if place == "root":
            return whole
        loop, box = options[place]
        attach(self.state, stage, self._places[loop][0], loop)
        return box

    def _pack_operands(self, stage: Stage, vector_axis: int) -> None:
        """Copies reused operands into the order in which the tile reads them."""
        state, op = self.state, stage.compute
        reads = reads_of(op)
        for read in reads:
            tensor, stride = read.buffer, read.strides[vector_axis]
            once = read.count == 1 and sum(other.buffer is tensor for other in reads) == 1
            direct = all(d.low == d.high for d in read.dimensions) and len(read.moves) > 1
            if not (once and direct and is_reused(read, op)) or tensor in self.prepacked:
                continue
            source = next(other for other in state.stages if tensor in other.op.outputs)
            small = tensor.bytes <= self.cpu.cache_bytes[0]
            chance = 0.9 if stride > 1 else 0.6 if stride and not small else 0.1
            if not self.chooser.flip(f"{op.name} packs {tensor.name}", chance):
                continue
            if not self._can_be_packed(source):
                number = state.stages.index(source)
                state.apply(CacheRead(number, "local", (state.stages.index(stage),)))
                self.footprints.refresh()
                source = state.stages[number + 1]
            self._packed[source] = read.moves[vector_axis][0] if vector_axis in read.moves else None

    def _can_be_packed(self, stage: Stage) -> bool:
        """Whether a stage can write its own result packed, with no copy."""
        computed = stage in self.footprints.programs and not stage.compute.reducer
        sole_reader = len(self.footprints.readers.get(stage, ())) == 1
        return computed and sole_reader and not self.state.is_output(stage)


def prepacked_inputs(footprints: Footprints) -> frozenset[Buffer]:
    """The layout-free inputs that have a reading order, being read in just one way."""
    reads = [read for op in footprints.programs.values() for read in reads_of(op)]
    return frozenset(
        tensor
        for tensor in footprints.state.dag.layout_free
        if sum(read.count for read in reads if read.buffer is tensor) == 1
    )
