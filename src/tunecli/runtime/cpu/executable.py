"""A loaded program with its scratch memory. It trusts the arrays that it is given."""

from __future__ import annotations

from collections.abc import Container, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import replace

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
from tunecli.runtime.cpu.direct import DirectCall, Entry, Scratch, Signature, direct_call
from tunecli.runtime.cpu.native import KernelFunction, LoadedCode, pointer_table
from tunecli.runtime.cpu.threads import THREAD_LIMIT, threads_for_call
from tunecli.runtime.kernel import FastPath
from tunecli.target.cpu import Cpu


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
        self._entry = self._code.address(binary.packing_symbol)
        # Scratch that no call is using: a workspace, and a buffer for each input that is packed or
        # that an output would overwrite. Taking one and putting it back are both atomic.
        self._idle: list[tuple[Array, dict[int, Array]]] = []
        # That of the fast path, by the bound inputs. Executables from `at` share all scratch.
        self._fast_scratch: dict[frozenset[int], Scratch] = {}

    def at(self, sizes: Sequence[int]) -> CpuExecutable:
        other = copy(self)
        other.binary = self.binary.at(sizes)
        return other

    def prepare(self, dag: Dag, bound: Container[int]) -> None:
        self._direct_call(dag, bound)

    def order_of(self, position: int) -> Hashable:
        """The packers have an object file of their own."""
        return self.binary.code[-1] if position in self.binary.packers else None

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

    def bind(self, position: int, array: AnyArray) -> Array:
        return self.pack(position, aligned_copy(_on_host(array)))

    def to_host(self, bound: AnyArray) -> Array:
        return _on_host(bound)

    def fast_path(self, dag: Dag, bound: Mapping[int, AnyArray]) -> FastPath:
        inputs = {position: _on_host(array) for position, array in bound.items()}
        scratch, needed = self._fast_scratch.get(frozenset(bound)), self.workspace_bytes
        if scratch is None or not self.binary.sizes:
            scratch = Scratch(aligned_zeros([needed]), self._pack_buffers({}, bound))
        elif scratch.workspace.size < needed:
            # Doubling bounds the memory that the fast paths of earlier sizes keep.
            larger = aligned_zeros([max(needed, 2 * scratch.workspace.size)])
            scratch = replace(scratch, workspace=larger)
        if self.binary.sizes:
            self._fast_scratch[frozenset(bound)] = scratch
        entry = Entry(self._entry, self._code, self.binary.sizes)
        return self._direct_call(dag, bound).function(dag, entry, inputs, scratch)

    def _direct_call(self, dag: Dag, bound: Container[int]) -> DirectCall:
        tensors, binary = dag.inputs + dag.outputs, self.binary
        signature = Signature(
            tuple((len(tensor.shape), tensor.dtype) for tensor in tensors),
            len(dag.inputs),
            frozenset(n for n in range(len(tensors)) if n in bound),
            self._in_place,
            len(binary.formulas.sizes) + len(binary.packers),
        )
        return direct_call(signature, self._cpu)

    def run(self, arrays: Sequence[AnyArray], bound: Container[int] = ()) -> None:
        try:
            workspace, copies = self._idle.pop()
        except IndexError:
            workspace, copies = aligned_zeros([0]), {}
        if workspace.size < self.workspace_bytes:
            workspace = aligned_zeros([self.workspace_bytes])
        arguments = list(map(_on_host, arrays))
        for position, array in enumerate(arguments[: self._inputs]):
            is_copied = position in bound or position in self.binary.packers
            if not is_copied and self._is_overwritten(position, arguments):
                if position not in copies or copies[position].shape != array.shape:
                    copies[position] = aligned_zeros(array.shape, array.dtype.name)
                arguments[position] = copies[position]
                copies[position][...] = array
        table = pointer_table([*arguments, *self.binary.sizes, *self._pack_buffers(copies, bound)])
        KernelFunction(self._entry)(table, workspace.ctypes.data, threads_for_call(self.threads))
        self._idle.append((workspace, copies))

    def _pack_buffers(self, copies: dict[int, Array], bound: Container[int]) -> list[Array | None]:
        """For each packer, the memory that it is to fill; None where its input is packed."""
        for n in self.binary.packers:
            if n not in bound and n not in copies:
                copies[n] = aligned_zeros([self.binary.buffer_bytes[n]])
        return [None if n in bound else copies[n] for n in self.binary.packers]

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
