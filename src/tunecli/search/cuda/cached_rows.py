"""One kernel for a group of stages over the same rows, which reads each row from memory once.

    last stage   blocks, the rows of a block along y, and then its own loops within a row
    the others   inside the rows, after a copy of each tensor that several of them read

Every stage divides a row among the threads along x in the same way. A thread then reads only the
elements that it computed, so lowering keeps them in its registers. A tensor that is also read at
other places in the row is copied to shared memory instead.
"""

from collections.abc import Set
from dataclasses import dataclass
from math import prod

from tunecli.choices import Chooser
from tunecli.dag.operation import Compute
from tunecli.ir.buffer import Buffer, Scope
from tunecli.ir.index import extent_of, product
from tunecli.schedule.editing import annotate, fuse, split
from tunecli.schedule.loops import Annotation, Loop, Role, ceil_div
from tunecli.schedule.state import AttachPoint, Stage
from tunecli.search.arrange import attach
from tunecli.search.cuda.caching import add_cache, cache_step
from tunecli.search.cuda.row_groups import RowGroup, reads_in_place, row_group
from tunecli.search.cuda.sizes import thread_counts, vector_lengths
from tunecli.search.footprint import Footprints
from tunecli.search.general import General
from tunecli.target.gpu import STATIC_SHARED_BYTES, WARP, Gpu

# The registers of a thread that may hold rows, and those that everything else needs.
_MOST_ROW_REGISTERS, _OTHER_REGISTERS = 104, 24
_TYPICAL_ELEMENTS, _TYPICAL_THREADS = 32, 128
_LEAST_WIDTH = 4
_WIDEST_ITEM = 8


def cache_rows(
    chooser: Chooser, gpu: Gpu, footprints: Footprints, general: General, taken: Set[Stage]
) -> set[Stage]:
    """Schedules the groups whose rows fit on the chip. Returns their stages, with those that were
    `taken` before."""
    done = set(taken)
    for last in reversed(footprints.programs):
        if last not in done and (group := row_group(footprints.state, general, last, done)):
            kernel = _RowKernel(chooser, gpu, footprints, general, group)
            if kernel.widths(1) and chooser.flip(f"{last.name} caches rows", kernel.chance):
                done |= kernel.apply()
    return done


@dataclass
class _RowKernel:
    chooser: Chooser
    gpu: Gpu
    footprints: Footprints
    general: General
    group: RowGroup

    def __post_init__(self) -> None:
        self._state, self._programs = self.footprints.state, self.general.programs
        self._last, self._length = self.group.stages[-1], extent_of(product(self.group.shape.row))
        self._rows = prod(self._last.compute.shape[: self._row_axes(self._programs[self._last])])
        self._copies: dict[Buffer, Scope] = {}
        for tensor, readers in self.group.reread.items():
            in_place = all(reads_in_place(self._programs[reader], tensor) for reader in readers)
            if cache_step(self._state, self.general.fixed(tensor), readers, Scope.LOCAL):
                self._copies[tensor] = Scope.LOCAL if in_place else Scope.SHARED
        self._words = self._live_words()

    @property
    def chance(self) -> float:
        """Reading rows again can only be better if they are too few to fill the device, or so long
        that they take much of a multiprocessor's registers."""
        are_many = self._rows >= self.gpu.multiprocessors
        return 1 if are_many and 4 * self._length * self._words <= self.gpu.registers else 0.9

    def widths(self, vector: int) -> dict[int, float]:
        """The numbers of threads that can hold a row."""
        vectors, typical = self._length // vector, ceil_div(self._length, _TYPICAL_ELEMENTS)
        counts = thread_counts(vectors, self.gpu.threads, typical, _LEAST_WIDTH)
        return {n: weight for n, weight in counts.items() if self._fits(vector, n, 1)}

    def apply(self) -> set[Stage]:
        state, group = self._state, self.group
        lengths = vector_lengths(self._length, self._item_bytes())
        vector = self._pick("row vector", {n: w**2 for n, w in lengths.items() if self.widths(n)})
        width = self._pick("row width", self.widths(vector))
        at = AttachPoint(self._last, self._arrange_rows(self._choose_height(vector, width)))
        stages = list(group.stages)
        for tensor, scope in self._copies.items():
            if step := cache_step(state, self.general.fixed(tensor), group.reread[tensor], scope):
                stages.append(add_cache(state, step))
        for stage in stages:
            if stage is not self._last:
                attach(state, stage, at)
            self._distribute(stage, width, vector)
        self.footprints.refresh()
        return set(stages)

    def _choose_height(self, vector: int, width: int) -> int:
        """The rows of a block. A copy in shared memory is of one row."""
        rows = 1 if Scope.SHARED in self._copies.values() else self._rows
        typical = max(_TYPICAL_THREADS // width, 1)
        counts = thread_counts(rows, self.gpu.threads // width, typical, WARP // width)
        fitting = {n: weight for n, weight in counts.items() if self._fits(vector, width, n)}
        return self._pick("rows a block", fitting or {1: 1.0})

    def _fits(self, vector: int, width: int, height: int) -> bool:
        gpu, elements = self.gpu, ceil_div(self._length, width * vector) * vector
        room = min(gpu.registers_for(width * height) - _OTHER_REGISTERS, _MOST_ROW_REGISTERS)
        copied = (tensor for tensor, scope in self._copies.items() if scope is Scope.SHARED)
        # Each result of a reduction takes a slot for each warp, and every buffer may be padded.
        results = sum(len(stage.op.outputs) for stage in self.group.stages if stage.compute.reducer)
        shared = results * _WIDEST_ITEM * (ceil_div(width * height, WARP) + 1)
        shared += sum(self._length * tensor.dtype.arithmetic.bytes + 16 for tensor in copied)
        in_registers = elements * max(self._words, 1) <= room
        return in_registers and shared <= min(gpu.shared_bytes, STATIC_SHARED_BYTES)

    def _live_words(self) -> int:
        """The most registers that one element of a row takes between two stages."""
        ops = [self._programs[stage] for stage in self.group.stages]
        held, most = [t for t, scope in self._copies.items() if scope is Scope.LOCAL], 0
        for n, op in enumerate(ops):
            held = [tensor for tensor in held if any(tensor in x.inputs for x in ops[n:])]
            most = max(most, sum(ceil_div(tensor.dtype.bytes, 4) for tensor in held))
            held += filter(self.group.shape.has_elements, op.outputs)
        return most

    def _item_bytes(self) -> int:
        """Of the widest type in which whole rows are read from or written to global memory."""
        ops = [self._programs[stage] for stage in self.group.stages]
        inner = {tensor for op in ops[:-1] for tensor in op.outputs}
        used = (tensor for op in ops for tensor in op.inputs)
        outer = [tensor for tensor in (*used, *ops[-1].outputs) if tensor not in inner]
        return max((t.dtype.bytes for t in outer if self.group.shape.has_elements(t)), default=4)

    def _arrange_rows(self, height: int) -> Loop:
        """Returns the loop of the last stage that is bound to `threadIdx.y`."""
        state, last = self._state, self._last
        loops = last.loops[: self._row_axes(self._programs[last])]
        if not loops and last.compute.axes:  # There is one row, and it needs a loop.
            extent = last.compute.shape[0]
            loops = split(state, last, last.loops[0], extent, extent)[:1]
        blocks, down = split(state, last, fuse(state, last, loops), self._rows, height)
        annotate(state, last, blocks, Annotation.BLOCK_X)
        annotate(state, last, down, Annotation.THREAD_Y)
        return down

    def _distribute(self, stage: Stage, width: int, vector: int) -> None:
        state, op = self._state, self.general.compute(stage)
        if op.reducer:
            loops = [loop for loop in stage.loops if loop.role is Role.REDUCE]
        elif self.group.shape.has_elements(op.outputs[0]):
            loops = stage.loops[self._row_axes(op) - len(op.axes) :]
        else:
            return
        whole = fuse(state, stage, loops)
        rounds, across, lanes = split(state, stage, whole, self._length, width, vector)
        annotate(state, stage, rounds, Annotation.UNROLL)
        annotate(state, stage, across, Annotation.THREAD_X)
        annotate(state, stage, lanes, Annotation.UNROLL if op.reducer else Annotation.VECTORIZE)

    def _row_axes(self, op: Compute) -> int:
        """How many leading axes of `op` it takes to number the rows."""
        ends = [0, *(n + 1 for n, extent in enumerate(op.shape) if extent > 1)]
        return ends[len(self.group.shape.rows)]

    def _pick(self, what: str, weights: dict[int, float]) -> int:
        return self.chooser.pick(f"{self._last.name} {what}", weights)
