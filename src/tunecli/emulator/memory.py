"""Global, shared and local memory. Every access is checked.

An access takes one address for each of some threads, and moves `count` neighbouring elements.

LLVM widens loads to whole aligned words, so a load is only at fault if it starts out of bounds, or
if none of it was written. What it gets beyond that is all ones, and corrupts any result using it.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunecli.emulator.ptx import ArrayDeclaration, EmulatorError

Array = NDArray[Any]

_ALLOCATION_BITS = 40
# Arrays lie this far apart, so that an index which runs off one does not land in the next.
_GAP = 256
_NOBODY, _SEVERAL = 0, 1024
_STAMPS_PER_EPOCH = 2048
_MOST_LOGGED = 1 << 23


class GlobalMemory:
    """Each allocation has a range of addresses far from all others."""

    def __init__(self) -> None:
        self._allocations: dict[int, tuple[Array, Array, int]] = {}
        self._count = 0

    def allocate(self, size: int) -> int:
        """The new memory is all ones, which every float type reads as NaN."""
        self._count += 1
        padded = size + -size % 32
        data, written = np.full(padded, 255, np.uint8), np.zeros(padded, bool)
        self._allocations[self._count] = data, written, size
        return self._count << _ALLOCATION_BITS

    def free(self, address: int) -> None:
        del self._allocations[address >> _ALLOCATION_BITS]

    def view(self, address: int, size: int) -> Array:
        """The bytes themselves, for the host to read or write."""
        data, _, start = self._find(address, address + size)
        return data[start : start + size]

    def written(self, address: int, size: int) -> Array:
        """A flag for each byte, set at the first byte of every element that a kernel stored."""
        _, marks, start = self._find(address, address + size)
        return marks[start : start + size]

    def load(self, addresses: Array, threads: Array, dtype: np.dtype, count: int) -> list[Array]:
        result = np.empty((count, len(addresses)), dtype)
        for chosen, data, _, elements in self._parts(addresses, dtype, count, 1):
            result[:, chosen] = data.view(dtype).reshape(-1, count)[elements].T
        return list(result)

    def store(self, addresses: Array, threads: Array, values: Sequence[Array]) -> None:
        dtype, count = values[0].dtype, len(values)
        for chosen, data, marks, elements in self._parts(addresses, dtype, count, 0):
            data.view(dtype).reshape(-1, count)[elements] = np.stack(values, 1)[chosen]
            marks.reshape(-1, count, dtype.itemsize)[elements, :, 0] = True

    def _parts(
        self, addresses: Array, dtype: np.dtype, count: int, checked: int
    ) -> Iterator[tuple[Any, Array, Array, Array]]:
        width = aligned(addresses, dtype, count, "global")
        low, high = int(addresses.min()), int(addresses.max())
        groups: list[Any] = [slice(None)]
        if low >> _ALLOCATION_BITS != high >> _ALLOCATION_BITS:
            numbers = addresses >> _ALLOCATION_BITS
            groups = [numbers == number for number in np.unique(numbers)]
        for chosen in groups:
            own = addresses[chosen]
            low, high = (low, high) if len(groups) == 1 else (int(own.min()), int(own.max()))
            data, marks, start = self._find(low, high + (checked or width))
            yield chosen, data, marks, (own - (low - start)) >> (width.bit_length() - 1)

    def _find(self, low: int, end: int) -> tuple[Array, Array, int]:
        number = (low + (1 << _ALLOCATION_BITS - 1)) >> _ALLOCATION_BITS
        if number not in self._allocations:
            raise EmulatorError(f"out-of-bounds global access at {low:#x}, in no allocation")
        data, marks, size = self._allocations[number]
        start = low - (number << _ALLOCATION_BITS)
        if start < 0 or start + end - low > size:
            byte = start if start < 0 else start + end - low - 1
            raise EmulatorError(f"out-of-bounds global access at byte {byte} of {size}")
        return data, marks, start


class ArrayOffsets:
    """Where the arrays of one space lie. Each is aligned as it was declared, and no better."""

    def __init__(self, arrays: Sequence[ArrayDeclaration], space: str) -> None:
        self.space, self.starts, end = space, {}, 0
        self.arrays = [array for array in arrays if array.space == space]
        for array in self.arrays:
            self.starts[array.name] = end + -end % _GAP + _GAP + array.alignment % _GAP
            end = self.starts[array.name] + array.bytes
        self.bytes = end + -end % _GAP + _GAP

    def check(self, addresses: Array, dtype: np.dtype, count: int, checked: int = 0) -> int:
        """The width of the access. Only its first `checked` bytes, if given, need be in bounds."""
        width = aligned(addresses, dtype, count, self.space)
        low, end = int(addresses.min()), int(addresses.max()) + (checked or width)
        ranges = [(self.starts[array.name], array.bytes) for array in self.arrays]
        if not any(start <= low and end <= start + size for start, size in ranges):
            inside = np.zeros(len(addresses), bool)
            for start, size in ranges:
                inside |= (addresses >= start) & (addresses + (checked or width) <= start + size)
            if not inside.all():
                where = self.describe(int(addresses[~inside][0]))
                raise EmulatorError(f"out-of-bounds {self.space} access at {where}")
        return width

    def describe(self, address: int) -> str:
        """The address relative to the nearest array."""
        if not self.arrays:
            return f"{address:#x}"
        array = min(
            self.arrays,
            key=lambda a: abs(self.starts[a.name] + a.bytes / 2 - address) - a.bytes / 2,
        )
        return f"byte {address - self.starts[array.name]} of {array.name}, which has {array.bytes}"


class LocalMemory:
    def __init__(self, layout: ArrayOffsets, threads: int) -> None:
        self._layout = layout
        self._data = np.full(threads * layout.bytes if layout.arrays else 0, 255, np.uint8)

    def load(self, addresses: Array, threads: Array, dtype: np.dtype, count: int) -> list[Array]:
        width = self._layout.check(addresses, dtype, count, 1)
        elements = (threads * self._layout.bytes + addresses) // width
        return list(self._data.view(dtype).reshape(-1, count)[elements].T)

    def store(self, addresses: Array, threads: Array, values: Sequence[Array]) -> None:
        width = self._layout.check(addresses, values[0].dtype, len(values))
        elements = (threads * self._layout.bytes + addresses) // width
        self._data.view(values[0].dtype).reshape(-1, len(values))[elements] = np.stack(values, 1)


class SharedMemory:
    """Threads run in lockstep here, so a missing barrier would do no harm by itself. Instead each
    `unit` of bytes is stamped with its last writer and reader and the epoch, which barriers end.
    Reads are only logged until a write in the same epoch has to know of them."""

    def __init__(self, layout: ArrayOffsets, blocks: int, threads: int, unit: int) -> None:
        self._layout, self._unit = layout, unit
        size = blocks * layout.bytes if layout.arrays else 0
        self._data = np.full(size, 255, np.uint8)
        self._writers, self._readers = (np.zeros(size // unit, np.int64) for _ in range(2))
        self._block_starts = np.arange(blocks * threads) // threads * layout.bytes
        self._ranks = np.arange(blocks * threads) % threads
        self._epoch = _STAMPS_PER_EPOCH
        self._reads: list[tuple[Array, Array, int]] = []
        self._logged = 0

    def barrier(self) -> None:
        self._epoch += _STAMPS_PER_EPOCH
        self._reads, self._logged = [], 0

    def load(self, addresses: Array, threads: Array, dtype: np.dtype, count: int) -> list[Array]:
        elements, units = self._locate(addresses, threads, dtype, count, 1)
        writers = self._writers.reshape(-1, units)[elements]
        if writers.min() == _NOBODY and (unwritten := (writers == _NOBODY).all(1)).any():
            where = self._layout.describe(int(addresses[unwritten][0]))
            raise EmulatorError(f"a read of unwritten shared memory at {where}")
        if writers.max() >= self._epoch:
            self._check_race(writers, addresses, threads, "reads what another wrote")
        self._reads.append((elements, threads, units))
        self._logged += len(elements)
        if self._logged > _MOST_LOGGED:
            self._stamp_reads()
        return list(self._data.view(dtype).reshape(-1, count)[elements].T)

    def store(self, addresses: Array, threads: Array, values: Sequence[Array]) -> None:
        elements, units = self._locate(addresses, threads, values[0].dtype, len(values))
        self._stamp_reads()
        readers, writers = (s.reshape(-1, units) for s in (self._readers, self._writers))
        self._check_race(readers[elements], addresses, threads, "overwrites what another read")
        self._check_race(writers[elements], addresses, threads, "writes where another wrote")
        writers[elements] = self._stamps(threads)
        self._check_race(writers[elements], addresses, threads, "writes where another wrote")
        self._data.view(values[0].dtype).reshape(-1, len(values))[elements] = np.stack(values, 1)

    def _locate(
        self, addresses: Array, threads: Array, dtype: np.dtype, count: int, checked: int = 0
    ) -> tuple[Array, int]:
        width = self._layout.check(addresses, dtype, count, checked)
        starts = self._block_starts[threads if len(threads) < len(self._ranks) else slice(None)]
        return (starts + addresses) >> (width.bit_length() - 1), width // self._unit

    def _stamps(self, threads: Array) -> Array:
        return (self._epoch + self._ranks[threads])[:, None]

    def _stamp_reads(self) -> None:
        for elements, threads, units in self._reads:
            readers, ours = self._readers.reshape(-1, units), self._stamps(threads)
            earlier = readers[elements]
            readers[elements] = ours
            several = ((earlier >= self._epoch) & (earlier != ours)) | (readers[elements] != ours)
            rows, columns = several.nonzero()
            readers[elements[rows], columns] = self._epoch + _SEVERAL
        self._reads, self._logged = [], 0

    def _check_race(self, stamps: Array, addresses: Array, threads: Array, conflict: str) -> None:
        clashes = (stamps >= self._epoch) & (stamps != self._stamps(threads))
        if clashes.any():
            n = int(clashes.any(1).argmax())
            raise EmulatorError(
                f"a shared-memory race: thread {self._ranks[threads[n]]} {conflict} with no "
                f"barrier between, at {self._layout.describe(int(addresses[n]))}"
            )


Memory = GlobalMemory | SharedMemory | LocalMemory


def aligned(addresses: Array, dtype: np.dtype, count: int, space: str) -> int:
    width = int(dtype.itemsize) * count
    if int(np.bitwise_or.reduce(addresses)) % width:
        address = int(addresses[addresses % width != 0][0]) % (1 << _ALLOCATION_BITS)
        raise EmulatorError(f"a misaligned {space} access of {width} bytes at byte {address}")
    return width
