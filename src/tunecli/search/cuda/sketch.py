"""The GPU's sketch. It decides which stages exist, then gives them threads from last to first."""

from math import prod

from tunecli.choices import Chooser
from tunecli.dag.graph import Dag
from tunecli.dag.operation import Compute
from tunecli.ir.buffer import Scope
from tunecli.matrix.kernel import reader_axes
from tunecli.records.record import Layout
from tunecli.schedule.loops import Loop
from tunecli.schedule.stage_steps import CacheWrite
from tunecli.schedule.state import AttachPoint, Stage, State
from tunecli.search.arrange import attach
from tunecli.search.cuda.cached_rows import cache_rows
from tunecli.search.cuda.caching import cache_step, shared_item_bytes
from tunecli.search.cuda.matrix.rule import MatrixRule, fuse_attention
from tunecli.search.cuda.rows import Threading
from tunecli.search.cuda.tiled import Tiling, tile_bytes
from tunecli.search.cuda.transposes import Transposition
from tunecli.search.footprint import Footprints
from tunecli.search.general import General
from tunecli.search.ragged import gives_lengths, has_packed_rows, row_count
from tunecli.search.reads import reads_of
from tunecli.search.rules import fusable_producer, inline_stages, split_reduction, term_count
from tunecli.search.space import Schedule
from tunecli.target.gpu import WARP, Gpu

# In operations for each element: what a trip through memory costs, and what inlining may add.
_TEMPORARY_COST, _MOST_RECOMPUTED = 60, 400
_FEWEST_TERMS_A_PART = 16
_LONGEST_ROW = 1 << 18
_WIDE_ROW = 16  # Results for each row of a sparse matrix.
_MOST_RESULTS_A_THREAD = 8  # Of a stage that is computed inside another.


class GpuSketch:
    """Derives one schedule."""

    def __init__(self, dag: Dag, gpu: Gpu, chooser: Chooser, rewrites: bool) -> None:
        self.gpu, self.chooser, self._rewrites = gpu, chooser, rewrites
        self.state = State(dag)
        self.footprints = Footprints(self.state)
        self.general = General(self.footprints)
        # The loops that stages may be computed at, and the threads that run each iteration.
        self._attach_points: dict[Loop, tuple[AttachPoint, int]] = {}
        self._at_root: set[Stage] = set()
        # For the host of each tiled reduction: that reduction, and the host's axis for each of its.
        self._tiled: dict[Stage, tuple[Stage, list[int | None]]] = {}
        self._done: set[Stage] = set()

    def derive(self) -> Schedule:
        state, footprints = self.state, self.footprints
        if self._rewrites:
            fuse_attention(self.chooser, self.gpu, footprints)
        inline_stages(self.chooser, footprints)
        in_matrix_tiles = MatrixRule(self.chooser, self.gpu, footprints, self.general).apply()
        self._done = cache_rows(self.chooser, self.gpu, footprints, self.general, in_matrix_tiles)
        reductions = [s for s, op in footprints.programs.items() if op.reducer]
        reductions = [stage for stage in reductions if stage not in self._done]
        tiled = [stage for stage in map(self._split, reductions) if self._is_tiled(stage)]
        for stage in tiled:
            self._cache_operands(stage)
        inline_stages(self.chooser, footprints, _TEMPORARY_COST, _MOST_RECOMPUTED, in_matrix_tiles)
        for stage in tiled:
            self._find_host(stage)
        for stage in reversed(footprints.programs):
            if stage in self._tiled:
                self._tile(stage)
            elif stage not in self._done:
                self._thread(stage)
        state.apply(*state.deferred_steps())
        return Schedule(footprints, Layout.PLAIN)

    def _split(self, stage: Stage) -> Stage:
        """With too few results to fill the device, parts of each go to a kernel of their own."""
        op = self.footprints.programs[stage]
        if has_packed_rows(op):
            return stage
        terms, longest = term_count(op), max(axis.extent for axis in op.reduce_axes)
        room = 16 * self.gpu.multiprocessors * self.gpu.resident_threads / prod(op.shape)
        counts = (n for n in (2, 4, 8, 16, 64, 256, 1024) if n <= min(room, longest))
        weights = {n: 0.1 for n in counts if terms >= max(_FEWEST_TERMS_A_PART * n, 256)}
        parts = self.chooser.pick(f"{op.name} parts", {1: 0.1 if terms > 1 << 16 else 2} | weights)
        if parts > 1:
            stage = split_reduction(self.footprints, stage, parts)
            self._at_root.add(stage)
        return stage

    def _is_tiled(self, stage: Stage) -> bool:
        op = self.footprints.programs[stage]
        spatial, reduced = range(len(op.axes)), range(len(op.axes), len(op.all_axes))
        reused = sum(read.is_reused or read.slides(spatial, reduced) for read in reads_of(op))
        chance = (0, 0.5, 0.9)[min(reused, 2)] if term_count(op) > 1 else 0
        chance = 0 if has_packed_rows(op) else chance
        return prod(op.shape) > 1 and self.chooser.flip(f"{op.name} tiled", chance)

    def _cache_operands(self, stage: Stage) -> None:
        """Only a read whose footprint is known exactly goes through shared memory."""
        state, op = self.state, self.footprints.programs[stage]
        reads, least = reads_of(op), [1] * len(op.all_axes)
        room = self.gpu.shared_bytes
        for read in reads:
            once = sum(other.buffer is read.buffer for other in reads) == 1
            step = cache_step(state, read.buffer, [stage], Scope.SHARED)
            if not (step and once and read.moves and read.is_regular):
                continue
            size = tile_bytes(read, read.buffer.dtype.arithmetic.bytes, least)
            if 2 * size > room or not self.general.has_box(stage, read, least):
                continue
            chance = 0.9 if read.is_reused else 0.5
            if self.chooser.flip(f"{op.name} shares {read.buffer.name}", chance):
                state.apply(step)
                room -= size
        self.footprints.refresh()

    def _find_host(self, stage: Stage) -> None:
        """The reduction's one elementwise reader, or else a new stage that copies it out."""
        footprints = self.footprints
        for reader, _ in footprints.readers[stage][:1]:
            if not (reader.compute.reducer or reader.scope or stage in self._at_root):
                axes = self._host_axes(stage, reader)
                if axes and reader not in {*self._tiled, *self._done}:
                    self._tiled[reader] = stage, axes
                    return
        number = self.state.stages.index(stage)
        self.state.apply(CacheWrite(number, Scope.LOCAL))
        footprints.refresh()
        self._tiled[stage] = self.state.stages[number], list(range(len(stage.compute.axes)))

    def _host_axes(self, stage: Stage, reader: Stage) -> list[int | None]:
        """The reader's axis for each of the stage's, if the stage is the one to fuse with it."""
        general, fused = self.general, fusable_producer(self.footprints, reader)
        if not fused or fused[0] is not stage:
            return []
        if not general.varies:
            return fused[1]
        op, host = general.programs[stage], general.programs[reader]
        paired = reader_axes(op, host)
        if paired is None or general.readers(stage) != [reader]:
            return []
        positions = {axis: host.axes.index(own) for own, axis in paired.items()}
        return [positions.get(axis) for axis in op.axes]

    def _tile(self, host: Stage) -> None:
        stage, axes = self._tiled[host]
        op, producers = self.footprints.programs[stage], self.footprints.producers
        sources = {producers[r.buffer]: r for r in reads_of(op) if r.buffer in producers}
        fetched = {source: read for source, read in sources.items() if source.scope is Scope.SHARED}
        items = {s: shared_item_bytes(self.footprints, read.buffer) for s, read in fetched.items()}
        tiling = Tiling(self.chooser, self.gpu, self.general, stage, op, fetched, items)
        tiling.apply(self.state, host, axes)
        self._done |= {stage, *fetched}

    def _thread(self, stage: Stage) -> None:
        op = self.footprints.programs[stage]
        variable = self.general.variable_axes(stage)
        threading = Threading(self.chooser, self.gpu, self.state, stage, op, variable)
        if threads := self._compute_at(stage, op):
            threading.reduce(threads)
            return
        transposition = Transposition(self.chooser, self.gpu, self.footprints, self.general, stage)
        rows = self._row_options(stage, op)
        chance = 1 if transposition.fills_device and not rows else 0.9
        if transposition.sizes and self.chooser.flip(f"{op.name} transposes tiles", chance):
            transposition.apply()
            return
        weights = {"elements": 0.3 if rows else 1.0} | dict.fromkeys(rows, 1.0)
        if op.reducer and prod(op.shape) >= 8 and term_count(op) >= 16:
            weights["columns"] = 0.5
        if has_packed_rows(op) and prod(op.shape) >= _WIDE_ROW * row_count(op):
            weights["elements"] = 2.0  # Neighbouring threads then run through the same row.
        way = self.chooser.pick(f"{op.name} by", weights)
        if way == "columns":
            threading.by_columns(term_count(op))
        else:
            loop, width = threading.by_rows(*rows[way]) if way in rows else threading.by_elements()
            self._attach_points[loop] = AttachPoint(stage, loop), width

    def _row_options(self, stage: Stage, op: Compute) -> dict[str, tuple[int, int]]:
        """By name: how many leading axes make a row, and the longest loop within one."""
        rank, longest = len(op.axes), {}
        if op.reducer and term_count(op) >= 4:
            longest[rank] = term_count(op)
        for terms, axes in self._upstream_reductions(stage, dict(enumerate(range(rank)))):
            count = max(axes, default=-1) + 1 if not op.reducer else rank
            longest[count] = max(longest.get(count, prod(op.shape[count:])), terms)
        return {
            f"rows of {count} axes": (count, length)
            for count, length in longest.items()
            if length >= 4 and prod(op.shape[count:]) <= _LONGEST_ROW
        }

    def _upstream_reductions(
        self, stage: Stage, axes: dict[int, int]
    ) -> list[tuple[int, set[int]]]:
        """The terms of each reduction that the stage reads, directly or through elementwise stages,
        and the axes that its index depends on. `axes` maps the stage's axes to those returned."""
        found = []
        for read in reads_of(self.footprints.programs[stage]):
            producer = self.footprints.producers.get(read.buffer)
            if producer is None or producer in self._at_root or producer in self._tiled:
                continue
            theirs = {dim: axes[own] for own, (dim, _) in read.moves.items() if own in axes}
            if producer.compute.reducer:
                found.append((term_count(producer.compute), set(theirs.values())))
            elif prod(producer.compute.shape) < self.footprints.programs[stage].points:
                found += self._upstream_reductions(producer, theirs)
        return found

    def _compute_at(self, stage: Stage, op: Compute) -> int | None:
        """May fuse the stage into the kernel of its readers, if little is then computed twice.
        If it does, it returns the number of threads that compute each result."""
        irregular = not all(read.is_regular for _, read in self.footprints.readers[stage])
        if self.state.is_output(stage) or stage in self._at_root or irregular:
            return None
        if gives_lengths(self.footprints, stage):
            return None
        loop, runs = next(self.footprints.common_loops(stage, self._attach_points), (None, 0))
        if loop is None:
            return None
        at, threads = self._attach_points[loop]
        if (region := self.general.region(stage, at)) is None:
            return None
        results = prod(region)
        recomputes = op.reducer and runs * results > 2 * prod(op.shape)
        if results > _MOST_RESULTS_A_THREAD or recomputes or self._is_full(at.stage, op):
            return None
        long_and_serial = op.reducer and threads == 1 and term_count(op) > 4 * WARP
        if not self.chooser.flip(f"{op.name} fused", 0.3 if long_and_serial else 0.9):
            return None
        attach(self.state, stage, at)
        return threads

    def _is_full(self, host: Stage, op: Compute) -> bool:
        """Whether the shared memory that merging across warps takes might run out."""
        ops = op, host.compute, *(stage.compute for stage in self.state.attached(host))
        slots = self.gpu.threads // WARP + _MOST_RESULTS_A_THREAD + 2
        return sum(8 * slots * len(each.outputs) for each in ops) > self.gpu.shared_bytes
