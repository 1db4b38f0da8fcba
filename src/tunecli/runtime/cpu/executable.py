"""A loaded program with its scratch memory. It trusts the arrays that it is given."""

from __future__ import annotations

from collections.abc import Container, Sequence

from tunecli.codegen.build import Binary
from tunecli.errors import ArgumentError
from tunecli.runtime.arrays import (
    AnyArray,
    Array,
    DeviceArray,
    aligned_copy,
    aligned_zeros,
    overlap,
)
from tunecli.runtime.cpu.native import Entry, Library, pointer_table


class CpuExecutable:
    def __init__(self, binary: Binary, threads: int, inputs: int) -> None:
        self.binary, self.threads, self._inputs = binary, threads, inputs
        self._library = Library(binary.code)
        self.address = self._library.address(binary.symbol)
        self._entry = Entry(self.address)
        self._packers = {
            n: Entry(self._library.address(p.symbol)) for n, p in binary.packers.items()
        }
        # Scratch that no call is using. Taking one and putting it back are both atomic, and it
        # has room for packed copies of the inputs after the workspace.
        self._idle: list[list[Array]] = []

    @property
    def workspace_bytes(self) -> int:
        return self.binary.workspace.bytes(self.threads)

    def pack(self, position: int, array: Array, into: Array | None = None) -> Array:
        """An input in the form that the program reads."""
        if position not in self._packers:
            return array
        packed = aligned_zeros([self.binary.packers[position].bytes]) if into is None else into
        self._packers[position](pointer_table([array, packed]), None, self.threads)
        return packed

    def hold(self, position: int, array: AnyArray) -> Array:
        return self.pack(position, aligned_copy(_on_host(array)))

    def run(self, arrays: Sequence[AnyArray], held: Container[int] = ()) -> None:
        try:
            scratch = self._idle.pop()
        except IndexError:
            sizes = [self.workspace_bytes, *(p.bytes for p in self.binary.packers.values())]
            scratch = [aligned_zeros([size]) for size in sizes]
        arguments = list(map(_on_host, arrays))
        for position, array in enumerate(arguments[: self._inputs]):
            if any(overlap(array, output) for output in arguments[self._inputs :]):
                arguments[position] = array.copy()
        for position, room in zip(self._packers, scratch[1:]):
            if position not in held:
                arguments[position] = self.pack(position, arguments[position], room)
        self._entry(pointer_table(arguments), scratch[0].ctypes.data, self.threads)
        self._idle.append(scratch)


def _on_host(array: AnyArray) -> Array:
    if isinstance(array, DeviceArray):
        raise ArgumentError("an array is on the GPU, and the kernel was tuned for the CPU")
    return array
