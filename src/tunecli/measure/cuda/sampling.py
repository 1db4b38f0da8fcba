"""Chooses the blocks to emulate of a program that is too large to emulate whole.

Blocks are drawn from the kernels that write outputs, those at the corners first. Every block of an
earlier kernel whose results they may read is added. So what the sample writes comes from the real
inputs by the real code alone, and can be held against the reference.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from tunecli.dag.analysis import accesses
from tunecli.ir.buffer import Buffer
from tunecli.ir.index import ZERO, Atom, Index, Minimum, Var
from tunecli.ir.interval import Interval, full_ranges, interval_of
from tunecli.ir.visit import store_count
from tunecli.lower.program import Function, Program
from tunecli.runtime.arrays import Array
from tunecli.schedule.bounds import StageBounds, infer_bounds
from tunecli.schedule.state import State
from tunecli.schedule.threads import BLOCK_AXES

_FEWEST_BLOCKS = 2


@dataclass(frozen=True)
class Sample:
    """`blocks` has the numbers of each kernel's. For each output, `required` marks the elements
    that no other block could write, and that the sample therefore must."""

    blocks: list[list[int]]
    required: list[Array]


@dataclass(frozen=True)
class _Boxes:
    """A part of a tensor for each block: a row of `starts`, and the same `extents` for all."""

    tensor: Buffer
    starts: Array
    extents: list[int]

    def slices(self, blocks: Array) -> Iterator[tuple[slice, ...]]:
        starts = self.starts[blocks]
        lows, highs = np.maximum(starts, 0), np.maximum(starts + self.extents, 0)
        for low, high in zip(lows.tolist(), highs.tolist()):
            yield tuple(map(slice, low, high))

    def mark(self, mask: Array, blocks: Array) -> None:
        for box in self.slices(blocks):
            mask[box] = True


class _BlockAccesses:
    """What each block of a kernel may read and write. It errs on the wide side."""

    def __init__(self, kernel: Function, stages: Sequence[StageBounds]) -> None:
        assert kernel.launch is not None
        root, grid = stages[-1], kernel.launch.grid
        self.numbers = np.arange(prod(grid))
        self.work = store_count(kernel.body) * prod(kernel.launch.block)
        indices = dict(zip(BLOCK_AXES, np.unravel_index(self.numbers, grid, order="F")))
        bound = root.threads.bound.items()
        self._values = {root.counters[x]: indices[axis] for x, axis in bound if axis in indices}
        counters = (counter for stage in stages for counter in stage.counters.values())
        self._ranges = full_ranges(c for c in counters if c not in self._values)
        at = [root.axes[axis] for axis in root.op.axes]
        self.writes = [self._boxes(tensor, at) for tensor in root.op.outputs]
        self.reads = [
            self._boxes(access.buffer, [i and i.substitute(stage.axes) for i in access.indices])
            for stage in stages
            for access in accesses(stage.op)
        ]

    def _boxes(self, tensor: Buffer, indices: Sequence[Index | None]) -> _Boxes:
        sides = [
            interval_of(index, self._ranges) if index else Interval(ZERO, size)
            for index, size in zip(indices, tensor.shape)
        ]
        starts = np.zeros((len(self.numbers), len(sides)), np.int64)
        for n, side in enumerate(sides):
            starts[:, n] = _evaluated(side.start, self._values)
        return _Boxes(tensor, starts, [side.extent for side in sides])

    def in_order_of_interest(self) -> Array:
        """The first and the last block, the other corners, and then all the rest at random."""
        starts = self.writes[0].starts
        edges = ((starts == starts.min(0)) | (starts == starts.max(0))).sum(1)
        edges[[0, -1]] = starts.shape[1] + 1
        shuffled = np.random.default_rng(0).permutation(self.numbers)
        rank = np.minimum(starts.shape[1] - edges[shuffled], 1)
        return np.asarray(shuffled[np.argsort(rank, kind="stable")])


def sample_blocks(state: State, program: Program, effort: float) -> Sample | None:
    """None if the whole takes no more than `effort` stores, or little more than a sample would."""
    whole = sum(
        store_count(k.body) * prod(k.launch.block) * prod(k.launch.grid)
        for k in program.functions
        if k.launch
    )
    if whole <= effort:
        return None
    bounds = infer_bounds(state)
    kernels = [
        _BlockAccesses(kernel, [bounds[stage] for stage in members])
        for kernel, members in zip(program.functions, state.trees().values())
    ]
    share = effort / whole
    while True:
        blocks = _closure(kernels, state.dag.outputs, share)
        work = sum(len(own) * kernel.work for own, kernel in zip(blocks, kernels))
        if work <= 1.5 * effort or share * max(len(r.numbers) for r in kernels) <= _FEWEST_BLOCKS:
            break
        share *= min(effort / work, 0.7)
    if work > 0.8 * whole:
        return None
    others = {tensor: np.zeros(tensor.shape, bool) for tensor in state.dag.outputs}
    for kernel, own in zip(kernels, blocks):
        for write in (write for write in kernel.writes if write.tensor in others):
            write.mark(others[write.tensor], np.setdiff1d(kernel.numbers, own))
    return Sample([own.tolist() for own in blocks], [~mask for mask in others.values()])


def _closure(kernels: list[_BlockAccesses], outputs: Sequence[Buffer], share: float) -> list[Array]:
    needed = {w.tensor: np.zeros(w.tensor.shape, bool) for kernel in kernels for w in kernel.writes}
    chosen = []
    for kernel in reversed(kernels):
        wanted = np.zeros(len(kernel.numbers), bool)
        for write in kernel.writes:
            if write.tensor in outputs:
                count = max(int(share * len(wanted)), _FEWEST_BLOCKS)
                wanted[kernel.in_order_of_interest()[:count]] = True
            if (mask := needed[write.tensor]).any():
                wanted |= np.array([mask[box].any() for box in write.slices(kernel.numbers)])
        chosen.append(kernel.numbers[wanted])
        for read in kernel.reads:
            if read.tensor in needed:
                read.mark(needed[read.tensor], chosen[-1])
    return chosen[::-1]


def _evaluated(index: Index, values: Mapping[Var, Array]) -> Array:
    def of(atom: Atom) -> Array:
        if isinstance(atom, Var):
            return values[atom]
        if isinstance(atom, Minimum):
            return np.asarray(np.minimum(_evaluated(atom.a, values), _evaluated(atom.b, values)))
        return np.asarray(
            np.divmod(_evaluated(atom.dividend, values), atom.divisor)[+atom.remainder]
        )

    return np.asarray(index.offset + sum(weight * of(atom) for atom, weight in index.terms.items()))
