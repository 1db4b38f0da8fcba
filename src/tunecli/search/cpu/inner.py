"""The innermost loops of a stage, as the core runs them: a register tile, and reduction loops."""

from math import gcd, inf, prod

from tunecli.dag.analysis import case_periods, profile, vector_lanes
from tunecli.intrinsics.table import INTRINSICS
from tunecli.ir.buffer import Buffer
from tunecli.schedule.loops import Annotation, Role, ceil_div
from tunecli.schedule.state import Stage
from tunecli.search.cpu import core
from tunecli.search.cpu.instructions import SIMPLE
from tunecli.search.footprint import NO_AXIS, Footprints, Level, Nest
from tunecli.search.reads import Read, reads_of, write_of
from tunecli.target.cpu import Cpu

_SPILL_SLOWDOWN = 0.05  # For each register too many.
# A longer vector from data takes the gather instruction, which was this much slower on an AMD Zen.
_MOST_SCALAR_LOADS, _GATHER_SLOWDOWN = 8, 1.3


class InnerLoops:
    """The tile has `height` rows of `length` elements, in `vectors` registers, and a *step*
    updates it once. The levels in `reduction` lie just around it, from the depth `reduction_at`
    to `tile_at`. `packed` has the tensors that are stored in the order in which they are read."""

    def __init__(
        self, footprints: Footprints, stage: Stage, cpu: Cpu, packed: frozenset[Buffer]
    ) -> None:
        self._footprints, self._stage = footprints, stage
        self.nest = nest = footprints.nest(stage)
        levels, self.intrinsic_terms = _outside_intrinsic(nest)
        self.lanes, self._registers = vector_lanes(nest.op, cpu.vector_bytes), cpu.vector_registers
        vector, tile_at = _register_tile(levels, nest.own)
        self.vector, self.axis = vector, vector.axis if vector else NO_AXIS
        self.length = prod(x.extent for x in levels if vector and x.loop is vector.loop)
        self.rows = [x for x in levels[tile_at:] if not vector or x.loop is not vector.loop]
        self.height = prod(x.extent for x in self.rows)
        self.vectors = ceil_div(self.length, self.lanes) * self.height
        start = tile_at
        while start > nest.own and levels[start - 1].loop.role is not Role.SPATIAL:
            start -= 1
        self.reduction, self.reduction_at, self.tile_at = levels[start:tile_at], start, tile_at
        self._unrolled = [x for x in self.reduction if x.loop.annotation is Annotation.UNROLL]
        self.unroll = prod(x.extent for x in self._unrolled)
        reads = reads_of(nest.op)
        self.loads = sum(self._loads(r, r.buffer in packed and self._is_tiled(r)) for r in reads)
        self.stores = self._stores()
        self._counts = {x.axis: x.extent for x in self.rows}
        self._counts[self.axis] = self._counts.get(self.axis, 1) * ceil_div(self.length, self.lanes)
        self._intrinsic = next((INTRINSICS[x.intrinsic] for x in stage.loops if x.intrinsic), None)
        self.operations = core.tile_operations(nest.op, self._counts, self._intrinsic)
        for axis, period in case_periods(nest.op).items():
            if prod(x.extent for x in (*self.rows, *self._unrolled) if x.axis == axis) % period:
                self.operations += self.vectors * period

    def step_cycles(self) -> float:
        op, (shared, kept) = self.nest.op, self._shared_loads()
        if op.reducer:
            needed = core.tile_registers(op, self._counts, self.axis, self._intrinsic) + kept
        else:  # Rows that are transposed together are all live at once.
            needed = max(map(self._run, (*reads_of(op), write_of(op))))
        spills = max(needed - self._registers, 0)
        traffic = self.loads + (2 * spills if spills else -shared)
        traffic += 0 if op.reducer else self.stores + self.vectors
        operations = self.operations + SIMPLE * sum(map(self._conversions, reads_of(op)))
        if profile(op).transcendentals:  # Its long chains overlap only between the tile's vectors.
            operations *= 1 + 0.5 / self.vectors
        cycles = core.step_cycles(operations, traffic, bool(op.reducer))
        return cycles * (1 + _SPILL_SLOWDOWN * min(spills, 8))

    def writes_whole_lines(self) -> bool:
        """Whether each line that the stage writes is filled before it starts on another."""
        if not self.vector:
            return False
        write = write_of(self.nest.op)
        if write.strides[self.axis] > 1:
            run = self._run(write)
        elif any(self._run(read) > 4 for read in reads_of(self.nest.op)):
            run = min(self.length, self.lanes)  # Rows that are loaded together are stored together.
        else:
            run = self.length
        pieces = gcd(run, write.buffer.shape[-1]) * write.buffer.dtype.bytes
        return self.height == 1 or pieces % core.LINE == 0

    def _run(self, read: Read) -> int:
        """How many of the tile's rows are neighbours in memory."""
        return prod(x.extent for x in self.rows if read.strides[x.axis] == 1)

    def _is_tiled(self, read: Read) -> bool:
        """Whether packing makes the vectors of a read contiguous. It cannot if they do not divide
        the stage's box, and the packed tensor spans several boxes."""
        if self.axis not in read.moves:
            return False
        side, whole = (self.nest.spans[depth][self.axis] for depth in (self.nest.own, 0))
        producer = self._footprints.producers.get(read.buffer)
        return side == whole or side % self.length == 0 or bool(producer and producer.attach_point)

    def _shared_loads(self) -> tuple[float, int]:
        """Where unrolled terms read what other terms or rows did, LLVM keeps those values in
        registers. These are the loads that a step saves so, and the registers that it takes."""
        saved, kept = 0.0, 0
        for read in reads_of(self.nest.op):
            loads = self._loads(read, True)
            for term in self._unrolled:
                rows = [x.extent for x in self.rows if read.slides([term.axis], [x.axis])]
                if rows and term.axis != self.axis:
                    saved += loads * (1 - (rows[0] + term.extent - 1) / (rows[0] * term.extent))
                elif term.axis in read.quotients or self._is_for_all_cases(read, term):
                    saved += loads * (1 - read.addresses(term.axis, term.extent) / term.extent)
                else:
                    continue
                kept += int(loads)
        return saved, kept

    def _is_for_all_cases(self, read: Read, term: Level) -> bool:
        return term.axis in case_periods(self.nest.op) and not read.strides[term.axis]

    def _conversions(self, read: Read) -> float:
        """The instructions that widen what a step loads, and then broadcast it if need be."""
        producer, dtype = self._footprints.producers.get(read.buffer), read.buffer.dtype
        if self._intrinsic:
            is_narrow = dtype.bytes < self._intrinsic.operand_types[0].bytes
            is_widened = is_narrow and not (producer and producer.widened)
        else:
            is_widened = dtype.is_half and not producer
        is_vector = self.vector and read.strides[self.axis]
        return self._loads(read, True) * (1 if is_vector else 2) if is_widened else 0

    def raggedness(self, step_cycles: float) -> tuple[float, float]:
        """The slowdown from tiles that are not whole, and the growth of the code from them."""
        nest, ragged, versions = self.nest, 1.0, 1.0
        for level in (*self.rows, *([self.vector] if self.vector else ())):
            side = nest.spans[nest.own][level.axis]
            extent = side if side > level.extent else nest.spans[0][level.axis]
            unit = self.lanes if level is self.vector else 1
            ragged *= core.raggedness(extent, level.extent, unit, core.LATENCY / step_cycles)
            versions *= 1.5 if extent % level.extent else 1
        return ragged, versions

    def entry_cycles(self) -> float:
        """The cycles that starting and ending the reduction loops takes, for one tile."""
        if not self.nest.op.reducer:
            return 0.5
        merges = 8 * self.height + self.vectors if self.vector and self.vector.loop.in_lanes else 0
        rolled = [x.extent for x in self.reduction if x not in self._unrolled]
        if not rolled:  # With no loop between them, one tile's stores overlap the next one's terms.
            return 0.5 * self.stores + merges
        return 12 + 3 * prod(rolled[:-1]) + 1.5 * self.stores + merges

    def _loads(self, read: Read, contiguous: bool) -> float:
        """The loads that a step takes for one read; for `write_of`, the stores."""
        stride = read.strides[self.axis] * self.vector.stride if self.vector else 0
        lanes = min(self.lanes, self.length)
        each = core.access_cost(1 if contiguous else stride, lanes, self._run(read))
        if read.is_gathered and stride == inf and lanes > _MOST_SCALAR_LOADS:
            each *= _GATHER_SLOWDOWN
        count = read.places((x.axis, x.extent) for x in self.rows)
        return count * (ceil_div(self.length, self.lanes) * each if stride else 1)

    def _stores(self) -> float:
        packed = self._stage.packed
        along = self._packed_along() if packed else NO_AXIS
        in_order = packed and along == self.axis
        if packed and self.vector and not in_order:
            run = prod(x.extent for x in self.rows if x.axis == along)
            return self.vectors * core.access_cost(max(self.lanes, 8), self.lanes, run)
        return self._loads(write_of(self.nest.op), in_order)

    def _packed_along(self) -> int:
        """The axis along which a packed result is contiguous: that of its reader's last loop."""
        for reader, read in self._footprints.readers[self._stage]:
            for level in reversed(_outside_intrinsic(self._footprints.nest(reader))[0]):
                if level.axis in read.moves:
                    return read.moves[level.axis][0]
        return NO_AXIS


def _outside_intrinsic(nest: Nest) -> tuple[list[Level], int]:
    """The levels without that of an intrinsic, and the terms that it takes into a lane."""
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
