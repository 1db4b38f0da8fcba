"""Runs the blocks of a kernel, many at a time.

Threads that diverge at a branch run in turns, those furthest behind first, and so reconverge. At a
barrier or a shuffle they wait until no thread can go on.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain
from math import prod

import numpy as np

from tunecli.emulator.arithmetic import TYPES
from tunecli.emulator.instructions import compiled, shared_widths, unknown
from tunecli.emulator.memory import Array, ArrayOffsets, GlobalMemory, LocalMemory, SharedMemory
from tunecli.emulator.ptx import CONTROL, EmulatorError, Instruction, PtxFunction, parse
from tunecli.emulator.threads import Threads, reader

_WARP = 32
_THREADS_AT_ONCE = 1 << 14
_BYTES_AT_ONCE = 1 << 26
_WAITING = ("bar", "barrier", "shfl")
_CONTROL_FORMS = {
    *("bra", "bra.uni", "ret", "exit", "trap"),
    *("bar.sync", "barrier.sync", "barrier.sync.aligned", "shfl.sync.bfly.b32"),
}

Groups = dict[int, Array]


def load_module(ptx: str) -> dict[str, EmulatedKernel]:
    """Raises an EmulatorError at any instruction that is unknown, whether or not it would run."""
    return {name: EmulatedKernel(entry) for name, entry in parse(ptx).items()}


class EmulatedKernel:
    def __init__(self, entry: PtxFunction) -> None:
        self.entry = entry
        self._shared, self._local = (
            ArrayOffsets(entry.arrays, space) for space in ("shared", "local")
        )
        self._symbols = self._shared.starts | self._local.starts
        self._ends = [b[-1] if b and b[-1].name in CONTROL else None for b in entry.blocks]
        for end in filter(None, self._ends):
            form = ".".join([end.name, *end.modifiers])
            if form not in _CONTROL_FORMS or (end.name in _WAITING and end.predicate):
                raise unknown(end)
        self._actions = [
            [(each, compiled(each, self._symbols)) for each in block if each.name not in CONTROL]
            for block in entry.blocks
        ]
        self._unit = min(shared_widths(chain.from_iterable(entry.blocks)), default=4)
        self._ranks = {block: rank for rank, block in enumerate(self._forward_order())}

    def launch(
        self,
        memory: GlobalMemory,
        grid: Sequence[int],
        block: Sequence[int],
        arguments: Sequence[int],
        only: Sequence[int] | None = None,
    ) -> int:
        """Runs all blocks, or `only` those of these numbers, and returns the instructions run by
        all threads together."""
        entry, size = self.entry, prod(block)
        if len(arguments) != len(entry.parameters):
            raise EmulatorError(f"{entry.name} takes {len(entry.parameters)} arguments")
        if entry.required_block not in (None, tuple(block)):
            raise EmulatorError(f"{entry.name} needs a block of {entry.required_block}")
        numbers = np.arange(prod(grid)) if only is None else np.array(only, np.int64)
        room = _BYTES_AT_ONCE // (5 * self._shared.bytes + size * self._local.bytes)
        step, work = max(min(_THREADS_AT_ONCE // size, room), 1), 0
        for start in range(0, len(numbers), step):
            blocks = numbers[start : start + step]
            count = len(blocks) * size
            shared = SharedMemory(self._shared, len(blocks), size, self._unit)
            registers = {n: np.array([a], np.uint64) for n, a in zip(entry.parameters, arguments)}
            registers |= _indices("ctaid", np.repeat(blocks, size), grid)
            registers |= _indices("tid", np.arange(count) % size, block)
            registers["%laneid"] = (np.arange(count) % size % _WARP).astype(np.uint32)
            local = LocalMemory(self._local, count)
            threads = Threads(
                count, registers, {"global": memory, "shared": shared, "local": local}
            )
            with np.errstate(all="ignore"):
                work += self._run(threads, shared, size)
        return work

    def _run(self, threads: Threads, shared: SharedMemory, size: int) -> int:
        ready: Groups = {0: np.ones(threads.count, bool)}
        waiting: Groups = {}
        work = 0
        while ready or waiting:
            if not ready:
                ready = self._release(threads, waiting, shared, size)
            number = min(ready, key=self._ranks.__getitem__)
            group = ready.pop(number)
            threads.activate(None if group.all() else group, others_live=bool(ready or waiting))
            for instruction, action in self._actions[number]:
                try:
                    action(threads)
                except EmulatorError as error:
                    raise self._error_at(instruction, str(error)) from None
            work += len(self.entry.blocks[number]) * len(threads.numbers)
            end = self._ends[number]
            if end and end.name in _WAITING:
                _join(waiting, number, group)
                continue
            taken = group
            if end and end.predicate:
                holds = reader(end.predicate, TYPES["pred"], self._symbols)(threads)
                taken = group & (holds != end.negated)
            if (end is None or end.predicate) and number + 1 < len(self._ends):
                _join(ready, number + 1, group if end is None else group & ~taken)
            if end and end.name == "bra":
                _join(ready, self.entry.labels[end.operands[0]], taken)
            elif end and end.name == "trap" and taken.any():
                raise self._error_at(end, "the kernel trapped")
        return work

    def _release(
        self, threads: Threads, waiting: Groups, shared: SharedMemory, size: int
    ) -> Groups:
        """Does the shuffles that threads wait at, or if there are none lets them past barriers."""
        ends = {number: end for number in waiting if (end := self._ends[number])}
        shuffles = {number: end for number, end in ends.items() if end.name == "shfl"}
        for number, end in (shuffles or ends).items():
            present = waiting[number].reshape(-1, size)
            if shuffles:
                self._shuffle(end, threads, waiting[number], size)
            elif (present.any(1) != present.all(1)).any():
                arrived = present.sum(1)[present.any(1)].min()
                raise self._error_at(
                    end, f"a divergent barrier: {arrived} of {size} threads reach it"
                )
        if not shuffles:
            shared.barrier()
        return {number + 1: waiting.pop(number) for number in shuffles or ends}

    def _shuffle(self, instruction: Instruction, threads: Threads, group: Array, size: int) -> None:
        target, *operands = instruction.operands
        value, distance, clamp, members = (
            np.broadcast_to(reader(text, TYPES["u32"], self._symbols)(threads), threads.count)
            for text in operands
        )
        if "|" in target or (clamp[group] != _WARP - 1).any():
            raise unknown(instruction)
        numbers, lanes = np.arange(threads.count), threads.registers["%laneid"]
        warps = numbers - lanes
        absent = np.bincount(warps, np.where(group, 0, 2.0**lanes)).astype(np.uint32)[warps]
        partner = (lanes ^ distance) % _WARP
        sources = np.minimum(warps + partner, threads.count - 1)
        named = (members >> lanes & members >> partner & 1).astype(bool)
        valid = named & group[sources] & (warps % size + partner < size) & (members & absent == 0)
        if not valid[group].all():
            raise self._error_at(
                instruction, "a divergent shuffle: a thread that it needs is not there"
            )
        threads.activate(group, others_live=True)
        threads.write(target, value[sources])

    def _error_at(self, instruction: Instruction, fault: str) -> EmulatorError:
        return EmulatorError(f"{fault}, in `{instruction.text}` of {self.entry.name}")

    def _forward_order(self) -> list[int]:
        """Blocks in reverse post-order, in which only the back edges of loops lead backwards."""
        order: list[int] = []
        seen, stack = {0}, [(0, self._successors(0))]
        while stack:
            following = next((n for n in stack[-1][1] if n not in seen), None)
            if following is None:
                order.append(stack.pop()[0])
            else:
                seen.add(following)
                stack.append((following, self._successors(following)))
        return order[::-1]

    def _successors(self, number: int) -> Iterator[int]:
        end = self._ends[number]
        if end and end.name == "bra":
            yield self.entry.labels[end.operands[0]]
        leaves = end and end.name in ("bra", "ret", "exit", "trap") and not end.predicate
        if not leaves and number + 1 < len(self._ends):
            yield number + 1


def _join(groups: Groups, number: int, threads: Array) -> None:
    if threads.any():
        groups[number] = groups[number] | threads if number in groups else threads


def _indices(name: str, numbers: Array, extents: Sequence[int]) -> dict[str, Array]:
    registers = {}
    for direction, extent in zip("xyz", extents):
        numbers, index = np.divmod(numbers, extent)
        registers[f"%{name}.{direction}"] = index.astype(np.uint32)
        registers[f"%n{name}.{direction}"] = np.array([extent], np.uint32)
    return registers
