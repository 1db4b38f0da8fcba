"""A loaded GPU program with its scratch memory. It trusts the shapes that it is given."""

import threading
import weakref
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tunecli.codegen.compiled import Compiled
from tunecli.dag.graph import Dag
from tunecli.errors import ArgumentError, DeviceError
from tunecli.lower.cuda.launch import ALIGNMENT
from tunecli.runtime.arrays import AnyArray, Array, DeviceArray, overlap
from tunecli.runtime.cuda.context import Context
from tunecli.runtime.kernel import FastPath


class Allocation:
    """Device memory that lasts as long as this object."""

    def __init__(self, context: Context, size: int) -> None:
        self.size, self.address = size, context.allocate(size)
        _release_with(self, context, context.free, self.address)


def _release_with(owner: object, context: Context, release: Callable[[Any], None], it: Any) -> None:
    def finish() -> None:
        with suppress(DeviceError):  # After a fault the driver refuses everything.
            context.enter()
            release(it)

    weakref.finalize(owner, finish).atexit = False


class GpuExecutable:
    """Calls are serialised, and return when the result is there."""

    def __init__(self, binary: Compiled, context: Context, inputs: int) -> None:
        self.binary, self.context, self._inputs = binary, context, inputs
        context.enter()
        self.module = context.load(binary.ptx)
        _release_with(self, context, context.unload, self.module)
        self._scratch: dict[int, Allocation] = {}
        self._lock = threading.Lock()

    def _scratch_address(self, position: int) -> int:
        if position not in self._scratch:
            self._scratch[position] = Allocation(self.context, self.binary.buffer_bytes[position])
        return self._scratch[position].address

    def launch(self, buffers: Sequence[int]) -> None:
        for launch in self.binary.launches:
            self.context.launch(self.module, launch, buffers)

    def bind(self, position: int, array: AnyArray) -> DeviceArray:
        """A copy on the device."""
        self.context.enter()
        memory = Allocation(self.context, array.nbytes)
        self._send(memory.address, self._accepted(array))
        self.context.wait()
        device, dtype = self.context.ordinal or 0, str(array.dtype)
        return DeviceArray(memory.address, array.shape, dtype, memory.size, device, memory)

    def to_host(self, bound: AnyArray) -> Array:
        assert isinstance(bound, DeviceArray)
        self.context.enter()
        array = np.empty(bound.shape, bound.dtype)
        self.context.download(array, bound.address)
        return array

    def from_host(self, saved: Array) -> DeviceArray:
        return self.bind(0, saved)

    def fast_path(self, dag: Dag, bound: Mapping[int, AnyArray]) -> FastPath:
        """There is none: the driver takes far longer than the checks."""
        return lambda inputs, out: False

    def run(self, arrays: Sequence[AnyArray], bound: Container[int] = ()) -> None:
        """Device arrays are used in place, unless they are misaligned or would be overwritten."""
        context, inputs = self.context, self._inputs
        in_place = {
            n: array.address
            for n, array in enumerate(map(self._accepted, arrays))
            if isinstance(array, DeviceArray)
            and array.address % ALIGNMENT == 0
            and not (n < inputs and any(overlap(array, output) for output in arrays[inputs:]))
        }
        with self._lock:
            context.enter()
            count = len(self.binary.buffer_bytes)
            buffers = [in_place.get(n) or self._scratch_address(n) for n in range(count)]
            for n, array in enumerate(arrays[:inputs]):
                if n not in in_place:
                    self._send(buffers[n], array)
            self.launch(buffers)
            for n, array in enumerate(arrays[inputs:], inputs):
                if not isinstance(array, DeviceArray):
                    context.download(array, buffers[n])
                elif n not in in_place:
                    context.copy(array.address, buffers[n], array.nbytes)
            context.wait()

    def _accepted(self, array: AnyArray) -> AnyArray:
        if not isinstance(array, DeviceArray) or isinstance(array.owner, Allocation):
            return array
        if array.device != self.context.ordinal:
            raise ArgumentError(
                f"an array is on GPU {array.device}, and the kernel is not; "
                "choose the GPU with CUDA_VISIBLE_DEVICES"
            )
        return array

    def _send(self, address: int, array: AnyArray) -> None:
        if isinstance(array, DeviceArray):
            self.context.copy(address, array.address, array.nbytes)
        else:
            self.context.upload(address, array)
