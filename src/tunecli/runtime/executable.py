"""A loaded program with its scratch memory. It trusts the arrays that it is given."""

from __future__ import annotations

from collections.abc import Container, Sequence

from tunecli.codegen.build import Binary
from tunecli.runtime.native import Array, Entry, Library, aligned_zeros, pointer_table


class Executable:
    def __init__(self, binary: Binary, threads: int) -> None:
        self.binary, self.threads = binary, threads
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

    def run(self, arrays: Sequence[Array], packed: Container[int] = ()) -> None:
        """Runs on the inputs and outputs, packing the inputs not at the positions in `packed`."""
        try:
            scratch = self._idle.pop()
        except IndexError:
            sizes = [self.workspace_bytes, *(p.bytes for p in self.binary.packers.values())]
            scratch = [aligned_zeros([size]) for size in sizes]
        arguments = list(arrays)
        for position, room in zip(self._packers, scratch[1:]):
            if position not in packed:
                arguments[position] = self.pack(position, arrays[position], room)
        self._entry(pointer_table(arguments), scratch[0].ctypes.data, self.threads)
        self._idle.append(scratch)
