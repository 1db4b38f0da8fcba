"""A loaded program with its scratch memory. It trusts the arrays that it is given."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

from tunecli.codegen.compiled import Compiled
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
from tunecli.runtime.cpu.native import KernelFunction, LoadedCode, pointer_table
from tunecli.runtime.cpu.threads import THREAD_LIMIT
from tunecli.runtime.kernel import Shortcut
from tunecli.target.cpu import Cpu


@dataclass
class _Scratch:
    """`copies` has room for the inputs that are packed, or that an output would overwrite."""

    workspace: Array
    copies: dict[int, Array]


class CpuExecutable:
    def __init__(
        self,
        binary: Compiled,
        cpu: Cpu,
        inputs: int,
        in_place: frozenset[tuple[int, int]] = frozenset(),
    ) -> None:
        """`in_place` has the pairs of an input and an output that may be one array."""
        self.binary, self._cpu, self._inputs, self._in_place = binary, cpu, inputs, in_place
        symbols = {binary.symbol, binary.packing_symbol, *binary.packers.values()}
        self._code = LoadedCode(binary.code, symbols, binary.libraries)
        self.address = self._code.address(binary.symbol)
        self._packing_address = self._code.address(binary.packing_symbol)
        # Scratch that no call is using. Taking one and putting it back are both atomic.
        self._idle: list[_Scratch] = []

    @property
    def threads(self) -> int:
        return min(self._cpu.threads, THREAD_LIMIT.value)

    @property
    def workspace_bytes(self) -> int:
        return self.binary.workspace.bytes(self.threads)

    def pack(self, position: int, array: Array, into: Array | None = None) -> Array:
        """An input in the form that the program reads."""
        if position not in self.binary.packers:
            return array
        packed = aligned_zeros([self.binary.buffer_bytes[position]]) if into is None else into
        packer = KernelFunction(self._code.address(self.binary.packers[position]))
        packer(pointer_table([array, packed]), None, self.threads)
        return packed

    def hold(self, position: int, array: AnyArray) -> Array:
        return self.pack(position, aligned_copy(_on_host(array)))

    def saved(self, held: AnyArray) -> Array:
        return _on_host(held)

    def restored(self, saved: Array) -> Array:
        return aligned_copy(saved)

    def shortcut(self, dag: Dag, held: Mapping[int, AnyArray]) -> Shortcut:
        scratch = self._new_scratch()
        rooms = self._rooms(scratch, held)
        callee = Callee(
            self._packing_address, rooms, scratch.workspace, self._cpu, self._code, self._in_place
        )
        return direct_call(callee, dag.inputs, dag.outputs, {n: _on_host(held[n]) for n in held})

    def run(self, arrays: Sequence[AnyArray], held: Container[int] = ()) -> None:
        try:
            scratch = self._idle.pop()
        except IndexError:
            scratch = self._new_scratch()
        arguments, copies = list(map(_on_host, arrays)), scratch.copies
        for position, array in enumerate(arguments[: self._inputs]):
            is_copied = position in held or position in self.binary.packers
            if not is_copied and self._is_overwritten(position, arguments):
                if position not in copies:
                    copies[position] = aligned_zeros(array.shape, array.dtype.name)
                arguments[position] = copies[position]
                copies[position][...] = array
        table = pointer_table([*arguments, *self._rooms(scratch, held)])
        KernelFunction(self._packing_address)(table, scratch.workspace.ctypes.data, self.threads)
        self._idle.append(scratch)

    def _new_scratch(self) -> _Scratch:
        return _Scratch(aligned_zeros([self.workspace_bytes]), {})

    def _rooms(self, scratch: _Scratch, held: Container[int]) -> list[Array | None]:
        """For each packer, the memory that it is to fill; None where its input is packed."""
        for n in self.binary.packers:
            if n not in held and n not in scratch.copies:
                scratch.copies[n] = aligned_zeros([self.binary.buffer_bytes[n]])
        return [None if n in held else scratch.copies[n] for n in self.binary.packers]

    def _is_overwritten(self, position: int, arguments: Sequence[Array]) -> bool:
        """Whether an output would change an input before all of it has been read."""
        array = arguments[position]
        return any(
            overlap(array, output)
            and not ((position, n) in self._in_place and array.ctypes.data == output.ctypes.data)
            for n, output in enumerate(arguments[self._inputs :], self._inputs)
        )


def _on_host(array: AnyArray) -> Array:
    if isinstance(array, DeviceArray):
        raise ArgumentError("an array is on the GPU, and the kernel was tuned for the CPU")
    return array
