"""The CPU's sketch. It decides which stages exist, then places and tiles them from last to first.

The one elementwise reader of a reduction is tiled as that reduction is, which can then be computed
inside the reader's loops, a block or a single tile at a time.
"""

from collections.abc import Sequence
from functools import partial
from math import prod

from tunecli.choices import Chooser
from tunecli.dag.graph import Dag
from tunecli.dag.operation import Compute
from tunecli.intrinsics.match import unrounded_tensors
from tunecli.ir.buffer import Buffer, Scope
from tunecli.ir.dtype import DType
from tunecli.libraries.registry import known_libraries
from tunecli.records.record import Layout
from tunecli.schedule.hints import CallLibrary, Pack, Precompute, Widen
from tunecli.schedule.loops import Loop, Role
from tunecli.schedule.stage_steps import CacheRead, CacheWrite
from tunecli.schedule.state import AttachPoint, Stage, State
from tunecli.search.arrange import attach, variable_axes
from tunecli.search.cpu import core
from tunecli.search.cpu.blocks import Blocking
from tunecli.search.cpu.elementwise import elementwise_tile
from tunecli.search.cpu.memory_hints import (
    choose_panel_prefetches,
    choose_prefetches,
    choose_streaming,
)
from tunecli.search.cpu.online import MergeBox, merges_blocks
from tunecli.search.cpu.rewriting import choose_rewrites
from tunecli.search.cpu.tiles import Tile, reduction_tile
from tunecli.search.footprint import Footprints
from tunecli.search.general import General
from tunecli.search.ragged import gives_lengths, has_packed_rows
from tunecli.search.reads import has_reuse, reads_of
from tunecli.search.rules import fusable_producer, inline_stages, split_reduction, term_count
from tunecli.search.space import Schedule
from tunecli.target.cpu import Cpu

# The suffix of the choice between libraries and generated code, and the option for the latter.
COMPUTED_BY, GENERATED = " computed by", "generated code"
# An attach point is ruled out if recomputation there adds more than this share to all the work.
_MOST_ADDED_WORK = 0.6
# In operations for each element: what a store and a load cost, and what inlining may add at most.
_TEMPORARY_COST, _MOST_RECOMPUTED = 3, 80


class CpuSketch:
    """Derives one schedule."""

    def __init__(
        self,
        dag: Dag,
        cpu: Cpu,
        chooser: Chooser,
        libraries: Sequence[str],
        rewrites: bool,
        cold_weights: bool,
    ) -> None:
        self.cpu, self.chooser, self._libraries = cpu, chooser, libraries
        self._cold_weights = cold_weights
        self.state = State(dag)
        if rewrites:
            choose_rewrites(chooser, self.state, cpu)
        self.footprints = Footprints(self.state)
        self._general = General(self.footprints)
        self.prepacked = prepacked_inputs(self.footprints)
        if self._general.varies and not _is_worth_packing(self.footprints, self.prepacked):
            self.prepacked = frozenset()
        # The loops that stages may be computed at, with their names as options.
        self._attach_points: dict[Loop, tuple[AttachPoint, str]] = {}
        self._fused_tiles: dict[Stage, Tile] = {}  # Chosen when the reduction's reader was tiled.
        self._done: set[Stage] = set()
        self._at_root: set[Stage] = set()
        # For each stage that is to be packed, the axis that will be contiguous.
        self._packed: dict[Stage, int | None] = {}

    def derive(self) -> Schedule:
        state, footprints = self.state, self.footprints
        inline_stages(self.chooser, footprints, _TEMPORARY_COST, _MOST_RECOMPUTED)
        for stage in list(footprints.programs):
            self._precompute(stage)
        running = (op for stage, op in footprints.programs.items() if stage not in self._done)
        self._all_cycles = sum(map(self._cycles, running))
        for stage, op in list(footprints.programs.items()):
            if not op.reducer or self._call_library(stage, op):
                continue
            if not self._split_among_threads(stage, op):
                self._cache_write(stage, op)
        while waiting := [stage for stage in footprints.programs if stage not in self._done]:
            self._schedule(waiting[-1])
            self._done.add(waiting[-1])
        choose_prefetches(self.chooser, footprints, self.cpu)
        choose_panel_prefetches(self.chooser, footprints, self.cpu, self.prepacked)
        choose_streaming(self.chooser, footprints, self.cpu)
        for stage in self._packed:
            state.defer(Pack, stage)
        state.apply(*state.deferred_steps())
        return Schedule(footprints, Layout.PREPACKED if self.prepacked else Layout.PLAIN)

    def _cycles(self, op: Compute) -> float:
        return core.least_cycles(op, self.cpu.vector_bytes)

    def _precompute(self, stage: Stage) -> None:
        """Where the stage is a function of one layout-free input, which nothing else reads."""
        programs, dag = self.footprints.programs, self.state.dag
        op = programs[stage]
        if op.reducer or not len(op.inputs) == len(op.outputs) == 1 or self.state.is_output(stage):
            return
        if self._cold_weights and op.inputs[0].dtype.bytes == 1 < op.outputs[0].dtype.bytes:
            return  # Quantised weights stay as small as they are.
        readers = sum(op.inputs[0] in each.inputs for each in programs.values())
        if op.inputs[0] in dag.layout_free and readers == 1:
            self._done.add(stage)
            self.prepacked |= {*op.outputs}
            self.state.defer(Precompute, stage)

    def _call_library(self, stage: Stage, op: Compute) -> bool:
        """Whether a library is to compute the stage. It then has no loops to compute others in."""
        able = [name for name in self._libraries if known_libraries()[name].takes(op)]
        able = [] if variable_axes(op) else able
        name = self.chooser.pick(
            f"{op.name}{COMPUTED_BY}", {GENERATED: 1.0} | dict.fromkeys(able, 0.1)
        )
        if name != GENERATED:
            self._done.add(stage)
            self.state.defer(partial(CallLibrary, library=name), stage)
        return name != GENERATED

    def _split_among_threads(self, stage: Stage, op: Compute) -> bool:
        """For a reduction with too few results to occupy the threads, or to read in long runs."""
        threads, results = self.cpu.threads, prod(op.shape)
        worthwhile = threads > 1 and self._cycles(op) > 2 * core.LAUNCH_CYCLES
        if not worthwhile or term_count(op) < 4 * results or has_packed_rows(op):
            return False
        unsplit = 0.05 if results < 4 * threads else 2.0
        parts = self.chooser.pick(f"{op.name} parts", {1: unsplit, threads: 1, 4 * threads: 0.3})
        if parts > 1:
            self._at_root.add(split_reduction(self.footprints, stage, parts))
        return parts > 1

    def _cache_write(self, stage: Stage, op: Compute) -> None:
        chance = 0.15 if has_reuse(op) and self.state.is_output(stage) else 0
        if self.chooser.flip(f"{op.name} cached", chance):
            self.state.apply(CacheWrite(self.state.stages.index(stage), Scope.LOCAL))
            self.footprints.refresh()

    def _schedule(self, stage: Stage) -> None:
        op = anchor = self.footprints.programs[stage]
        wanted = MergeBox.of(self.footprints, op)
        box, batches = self._compute_at(stage, op, wanted), _batch_axes(op)
        if op.reducer:
            tile = self._fused_tiles.get(stage) or self._reduction_tile(stage, op, box)
            vector_axis = tile.vector_axis
        elif (fused := fusable_producer(self.footprints, stage)) and fused[0] not in self._done:
            producer, axes = fused
            anchor = self.footprints.programs[producer]
            inner = self._reduction_tile(stage, anchor, [1 if n is None else box[n] for n in axes])
            self._fused_tiles[producer] = inner
            own = {theirs: ours for theirs, ours in enumerate(axes) if ours is not None}
            wanted = MergeBox.of(self.footprints, anchor).renumbered(own)
            batches = [own[n] for n in _batch_axes(anchor) if n in own]
            lengths = {own[n]: length for n, length in inner.lengths.items() if n in own}
            tile = Tile(None if inner.vector_axis is None else own.get(inner.vector_axis), lengths)
            vector_axis = max((n for n, length in lengths.items() if length > 1), default=None)
        else:
            tile = elementwise_tile(self.chooser, op, box, self.cpu, self._packed.get(stage))
            vector_axis = tile.vector_axis
        weights = sum(x.bytes for x in anchor.inputs if x in self.prepacked)
        blocking = Blocking(
            self.chooser, self.cpu, op, anchor, box, tile, vector_axis, wanted, batches, weights
        )
        for loop, name in blocking.apply(self.state, stage, self._in_parallel(stage)).items():
            self._attach_points[loop] = AttachPoint(stage, loop), name
        if op.reducer and tile.vector_axis is not None and not merges_blocks(op):
            self._pack_operands(stage, tile)

    def _reduction_tile(self, stage: Stage, op: Compute, box: Sequence[int]) -> Tile:
        """`op` is what `stage` computes, or a reduction that is to be computed in its loops."""
        if (last := len(box) - 1) in MergeBox.of(self.footprints, op).repeated:
            return Tile(last, {last: box[last]})  # A whole row, which shares the merge's weights.
        unrounded = unrounded_tensors(self.footprints.programs.values())
        # An operand that is packed for all of a stage's boxes cannot have a ragged tile in each.
        divides = any(merges_blocks(at.stage.compute) for at in stage.enclosing())
        divides |= bool(stage.attach_point) and not self.prepacked.isdisjoint(op.inputs)
        return reduction_tile(self.chooser, op, box, self.cpu, self.prepacked, unrounded, divides)

    def _in_parallel(self, stage: Stage) -> bool:
        if stage.attach_point or self.cpu.threads == 1:
            return False
        launches = self._all_cycles / core.LAUNCH_CYCLES
        chance = 0 if launches < 0.1 else 1 if launches > 12 else launches / (launches + 1)
        return self.chooser.flip(f"{stage.name} parallel", chance)

    def _compute_at(self, stage: Stage, op: Compute, wanted: MergeBox) -> list[int]:
        """Chooses among the loops that all readers share, and returns the stage's box there."""
        whole = self.footprints.region(stage, None)
        if self.state.is_output(stage) or stage in self._at_root:
            return whole
        if gives_lengths(self.footprints, stage):
            return whole
        options, weights, repeats = {}, {"root": 0.01 if wanted.lengths else 0.1}, {"root": 1.0}
        share = self._cycles(op) / self._all_cycles
        # At other sizes a branch may be taken that reads the stage, and here is not.
        other_readers = self._general.readers(stage) if self._general.varies else []
        for loop, runs in self.footprints.common_loops(stage, self._attach_points):
            at, name = self._attach_points[loop]
            if any(at not in reader.nest() for reader in other_readers):
                break
            box = self.footprints.region(stage, at)
            repeats[name] = runs * prod(box) / prod(whole)
            # The last block may be ragged, so a little overshoot is no recomputation.
            added = share * max(repeats[name] - 1.25, 0)
            if added > _MOST_ADDED_WORK or any(box[n] < whole[n] for n in wanted.repeated):
                break  # The loops inside this one would repeat still more.
            if loop.role is Role.REDUCE and merges_blocks(at.stage.compute):
                # Outside the loop over blocks nothing is skipped, so it must save recomputation.
                weights = {
                    x: max(weights[x], 0.9) for x in weights if 2 * repeats[x] <= repeats[name]
                }
            spills = prod(box) * op.outputs[0].dtype.bytes > self.cpu.cache_bytes[1]
            options[name] = at, box
            weights[name] = (0.2 if spills else 1) / (1 + 20 * added) ** 2 * wanted.merit(box)
        if (name := self.chooser.pick(f"{stage.name} at", weights)) == "root":
            return whole
        at, box = options[name]
        attach(self.state, stage, at)
        return box

    def _pack_operands(self, stage: Stage, tile: Tile) -> None:
        """Copies reused operands into the order, and the width, in which the tile reads them."""
        op, vector_axis, intrinsic_axis = stage.compute, tile.vector_axis, tile.intrinsic_axis
        assert vector_axis is not None
        reads, sample = reads_of(op), tile.intrinsic.computes if tile.intrinsic else None
        reads_int16 = sample and all(operand.dtype is DType.INT16 for operand in sample.inputs)
        for read in reads:
            tensor, stride = read.buffer, read.strides[vector_axis]
            once = read.count == 1 and sum(other.buffer is tensor for other in reads) == 1
            direct = all(d.low == d.high for d in read.dimensions) and len(read.moves) > 1
            direct |= read.is_gathered and vector_axis in read.moves
            # One that is not an input was copied with another result of its stage.
            if not (once and direct and read.is_reused) or tensor not in stage.op.inputs:
                continue
            if tensor in self.prepacked:
                # Twice the bytes from memory would cost more than widening them in registers.
                is_narrow = reads_int16 and tensor.dtype.bytes == 1 and not self._cold_weights
                if is_narrow and self.chooser.flip(f"{op.name} widens {tensor.name}", 0.6):
                    self.state.defer(Widen, source := self._private_source(stage, tensor))
                    if source not in self._done:
                        self._precompute(source)
                continue
            small = tensor.bytes <= self.cpu.cache_bytes[0]
            chance = 0.9 if stride > 1 else 0.6 if stride and not small else 0.1
            if tensor.dtype.is_half and tensor in self.state.dag.inputs:  # A copy is float32.
                chance = 0.9
            if intrinsic_axis is not None:  # The terms that an intrinsic takes must be adjacent.
                chance = 1 if stride or tile.block_axes or read.strides[intrinsic_axis] != 1 else 0
            packs = self.chooser.flip(f"{op.name} packs {tensor.name}", chance)
            widens = reads_int16 and not stride and tensor.dtype.bytes == 1
            source = self._private_source(stage, tensor) if packs or widens else stage
            if packs:
                self._packed[source], _ = read.moves.get(vector_axis, (None, 0))
            if widens:
                self.state.defer(Widen, source)

    def _private_source(self, reader: Stage, tensor: Buffer) -> Stage:
        """The producer of `tensor` if its layout matters only to `reader`; else a new copy."""
        state, footprints = self.state, self.footprints
        number, source = next(x for x in enumerate(state.stages) if tensor in x[1].op.outputs)
        computed = source in footprints.programs and not source.compute.reducer
        if computed and len(footprints.readers[source]) == 1 and not state.is_output(source):
            return source
        state.apply(CacheRead(number, Scope.LOCAL, (state.stages.index(reader),)))
        footprints.refresh()
        return state.stages[number + 1]


def _batch_axes(op: Compute) -> list[int]:
    """Those along which every read moves, as it does along the heads of attention."""
    return [n for n in range(len(op.axes)) if all(read.strides[n] for read in reads_of(op))]


def _is_worth_packing(footprints: Footprints, weights: frozenset[Buffer]) -> bool:
    """For one version of a kernel whose sizes vary. Wide floats that are used once, as by a batch
    of 1, stream about as fast as they lie. Left so, they cost an unbound call no packing."""
    reads = (x for op in footprints.programs.values() for x in reads_of(op) if x.buffer in weights)
    return any(
        read.is_reused or read.buffer.dtype not in (DType.FLOAT32, DType.FLOAT64) for read in reads
    )


def prepacked_inputs(footprints: Footprints) -> frozenset[Buffer]:
    """The layout-free inputs, and what is precomputed from them, that have a reading order, being
    read in just one way."""
    reads = [read for op in footprints.programs.values() for read in reads_of(op)]
    precomputed = (stage.op.outputs[0] for stage in footprints.programs if stage.precomputed)
    return frozenset(
        tensor
        for tensor in (*footprints.state.dag.layout_free, *precomputed)
        if sum(read.count for read in reads if read.buffer is tensor) == 1
    )
