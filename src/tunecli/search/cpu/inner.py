"""The innermost loops of a stage, as the core runs them: a register tile, and reduction loops."""

from math import prod

from tunecli.dag.analysis import case_periods, vector_lanes
from tunecli.intrinsics.table import INTRINSICS
from tunecli.ir.buffer import Buffer
from tunecli.schedule.loops import Annotation, Role, ceil_div
from tunecli.schedule.state import Stage
from tunecli.search.cpu import core
from tunecli.search.cpu.online import merges_blocks
from tunecli.search.footprint import NO_AXIS, Footprints, Level, Nest
from tunecli.search.reads import Read, reads_of, write_of
from tunecli.target.cpu import Cpu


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
        self.loads = sum(self._loads(r, r.buffer in packed and self.axis in r.moves) for r in reads)
        self.stores = self._stores()
        self.operations = self.vectors * core.instructions(nest.op)
        for axis, period in case_periods(nest.op).items():
            if prod(x.extent for x in (*self.rows, *self._unrolled) if x.axis == axis) % period:
                self.operations += self.vectors * period
        if merges_blocks(nest.op) and vector and not reads[0].strides[self.axis]:
            # The weights of a merge are computed once for each row of the tile.
            self.operations = self.height * core.instructions(nest.op) + 2 * self.vectors

    def step_cycles(self) -> float:
        op, reads, producers = self.nest.op, reads_of(self.nest.op), self._footprints.producers
        # Where unrolled terms read what other rows did, LLVM keeps those values in registers.
        unrolled, rows = ({x.axis for x in levels} for levels in (self._unrolled, self.rows))
        kept = sum(self._loads(read, True) for read in reads if read.slides(unrolled, rows))
        spills = max(self.vectors * len(op.outputs) + 1 + kept - self._registers, 0)
        traffic = self.loads + 2 * (spills if op.reducer else self.stores)
        # A 16-bit float is converted as it is loaded, and then broadcast if need be.
        converting = sum(
            self._loads(read, True) * (1 if self.vector and read.strides[self.axis] else 2)
            for read in reads
            if read.buffer.dtype.is_half and read.buffer not in producers
        )
        operations: float = self.operations + converting
        for loop in self._stage.loops:
            if loop.intrinsic:
                operations = self.vectors * core.instructions(op) * INTRINSICS[loop.intrinsic].cost
        return core.step_cycles(operations, traffic, bool(op.reducer))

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
        merges = 8 * self.height + self.vectors if self.vector and self.vector.loop.in_lanes else 0
        return 12 + 1.5 * self.stores + merges if self.nest.op.reducer else 0.5

    def _loads(self, read: Read, contiguous: bool) -> float:
        """The loads that a step takes for one read; for `write_of`, the stores."""
        stride = read.strides[self.axis] * self.vector.stride if self.vector else 0
        run = prod(x.extent for x in self.rows if read.strides[x.axis] == 1)
        each = core.access_cost(1 if contiguous else stride, min(self.lanes, self.length), run)
        count = prod(read.addresses(x.axis, x.extent) for x in self.rows)
        return read.count * count * (ceil_div(self.length, self.lanes) * each if stride else 1)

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
