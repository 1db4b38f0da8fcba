"""A GPU program that is called on arrays. It trusts the shapes that it is given."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Container, Mapping, Sequence
from contextlib import ExitStack, suppress
from copy import copy
from typing import Any

import numpy as np

from tunecli.codegen.compiled import Compiled
from tunecli.dag.graph import Dag
from tunecli.errors import ArgumentError, DeviceError
from tunecli.lower.cuda.launch import ALIGNMENT
from tunecli.runtime.arrays import AnyArray, Array, DeviceArray, overlap
from tunecli.runtime.cuda.context import Context
from tunecli.runtime.cuda.driver import Driver
from tunecli.runtime.cuda.resources import Allocation, LoadedBinary
from tunecli.runtime.kernel import FastPath
from tunecli.runtime.streams import Stream
from tunecli.target.gpu import GRID_EXTENTS

# The arrays of calls that may not have ended, oldest first, each after an event at its end.
_Held = deque[tuple[Driver, Any, Sequence[AnyArray]]]


class GpuExecutable:
    """A call runs on the device and the stream of its arrays, or in `context` if none is on a
    GPU. The binary is loaded onto a device at the first call there.

    Scratch memory is allocated and freed in stream order, so calls share none of it."""

    def __init__(self, binary: Compiled, context: Context, inputs: int) -> None:
        self.binary, self._context, self._inputs = binary, context, inputs
        self._loaded: dict[int, LoadedBinary] = {}
        self._held: _Held = deque()
        self._lock, self._original = threading.Lock(), list[GpuExecutable]()
        weakref.finalize(self, _release_all, self._held).atexit = False

    def at(self, sizes: Sequence[int]) -> GpuExecutable:
        other = copy(self)
        other.binary = self.binary.at(sizes)
        require_grids(other.binary)
        other._original = [self]  # Its end releases the arrays that calls hold.
        return other

    def prepare(self, dag: Dag, bound: Container[int]) -> None:
        """Only a call tells which device to load the code onto."""

    def order_of(self, position: int) -> None:
        """No input is packed."""

    def bind(self, position: int, array: AnyArray) -> DeviceArray:
        """A copy on the array's own device. It is complete, so any stream may read it."""
        context, _ = self._place([array])
        memory = Allocation(context, array.nbytes)
        with context.current():
            send(context, memory.address, array)
            context.wait()
        dtype = str(array.dtype)
        return DeviceArray(memory.address, array.shape, dtype, memory.size, context.ordinal, memory)

    def to_host(self, bound: AnyArray) -> Array:
        assert isinstance(bound, DeviceArray)
        (context, _), array = self._place([bound]), np.empty(bound.shape, bound.dtype)
        with context.current():
            context.download(array, bound.address)
            context.wait()
        return array

    def fast_path(self, dag: Dag, bound: Mapping[int, AnyArray]) -> FastPath:
        """There is none: the driver takes far longer than the checks."""
        return lambda inputs, out: False

    def run(self, arrays: Sequence[AnyArray], bound: Container[int] = ()) -> None:
        """It waits for the result, unless all arrays are on the GPU and the stream is the
        caller's. Those on a GPU are all on the same one."""
        context, stream = self._place(arrays)
        all_on_gpu = all(isinstance(array, DeviceArray) for array in arrays)
        with self._lock:
            if context.ordinal not in self._loaded:
                self._loaded[context.ordinal] = LoadedBinary(context, self.binary)
        with context.current():
            try:
                self._queue(context, arrays)
            finally:  # Even after an error, no queued copy may outlive its array.
                if not (stream and stream.is_callers and all_on_gpu):
                    context.wait()
                elif not stream.is_current:
                    self._hold(context, arrays)

    def _place(self, arrays: Sequence[AnyArray]) -> tuple[Context, Stream | None]:
        on_gpu = [array for array in arrays if isinstance(array, DeviceArray)]
        if not on_gpu:
            return self._context, None
        stream = next((array.stream for array in on_gpu if array.stream), None)
        return self._context.on(on_gpu[0].device, stream.handle if stream else None), stream

    def _queue(self, context: Context, arrays: Sequence[AnyArray]) -> None:
        """Device arrays are used in place, unless they are misaligned or would be overwritten."""
        inputs = self._inputs
        in_place = {
            n: array.address
            for n, array in enumerate(arrays)
            if isinstance(array, DeviceArray)
            and array.nbytes
            and array.address % ALIGNMENT == 0
            and not (n < inputs and any(overlap(array, output) for output in arrays[inputs:]))
        }
        with ExitStack() as scratch:
            buffers = []
            for n, size in enumerate(self.binary.buffer_bytes):
                buffers.append(in_place.get(n) or context.allocate_in_order(max(size, 1)))
                if n not in in_place:
                    scratch.callback(context.free_in_order, buffers[n])
            for n, array in enumerate(arrays[:inputs]):
                if n not in in_place:
                    send(context, buffers[n], array)
            self._loaded[context.ordinal].launch(context, buffers, self.binary.launches)
            for n, array in enumerate(arrays[inputs:], inputs):
                if not array.nbytes:
                    continue
                if not isinstance(array, DeviceArray):
                    context.download(array, buffers[n])
                elif n not in in_place:
                    context.copy(array.address, buffers[n], array.nbytes)

    def _hold(self, context: Context, arrays: Sequence[AnyArray]) -> None:
        """Keeps the arrays until a later call finds this one ended, since their library would
        reuse their memory without regard to this stream. A graph's arrays are its maker's care."""
        assert isinstance(context, Driver)
        if context.is_capturing():
            return
        with self._lock:
            while self._held and context.destroy_if_passed(self._held[0][1]):
                self._held.popleft()
            self._held.append((context, context.record_event(), arrays))


def require_grids(binary: Compiled) -> None:
    for launch in binary.launches:
        for axis, blocks, most in zip("xyz", launch.grid, GRID_EXTENTS):
            if blocks > most:
                raise ArgumentError(
                    f"the sizes {list(binary.sizes)} need {blocks:,} blocks along {axis}, "
                    f"and CUDA's limit is {most:,}"
                )


def _release_all(held: _Held) -> None:
    for context, event, _ in held:
        with suppress(DeviceError), context.current():
            context.wait_for_all_streams()
            context.destroy_if_passed(event)


def send(context: Context, address: int, array: AnyArray) -> None:
    if not array.nbytes:
        return
    if isinstance(array, DeviceArray):
        context.copy(address, array.address, array.nbytes)
    else:
        context.upload(address, array)
