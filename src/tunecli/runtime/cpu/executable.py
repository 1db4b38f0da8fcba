"""A loaded program with its scratch memory. It trusts the arrays that it is given."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence

from tunecli.codegen.build import Binary
from tunecli.dag.graph import Dag
from tunecli.errors import ArgumentError
from tunecli.runtime.arrays import (
    AnyArray,
    Array,
    DeviceArray,
    aligned_copy,
    aligned_zeros,
    overlap,
)
from tunecli.runtime.cpu.direct import Callee, direct_call
from tunecli.runtime.cpu.native import Entry, Library, pointer_table
from tunecli.runtime.kernel import Shortcut
from tunecli.target.cpu import Cpu


class CpuExecutable:
    def __init__(self, binary: Binary, cpu: Cpu, inputs: int) -> None:
        self.binary, self.threads, self._cpu, self._inputs = binary, cpu.threads, cpu, inputs
        self._library = Library(binary.code, binary.libraries)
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

    def shortcut(self, dag: Dag, held: Mapping[int, AnyArray]) -> Shortcut:
        packers = {
            n: (self._library.address(packer.symbol), aligned_zeros([packer.bytes]))
            for n, packer in self.binary.packers.items()
            if n not in held
        }
        workspace = aligned_zeros([self.workspace_bytes])
        callee = Callee(self.address, packers, workspace, self._cpu, self._library)
        return direct_call(callee, dag.inputs, dag.outputs, {n: _on_host(held[n]) for n in held})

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
