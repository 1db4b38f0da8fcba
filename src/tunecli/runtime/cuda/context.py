"""Where GPU kernels run: on a device through the `Driver`, or in an `Emulation` of one.

Both do their work in the order in which it is asked for, and take only C-contiguous arrays. A
fault is a DeviceError, which the driver may only raise at a later call.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from tunecli.codegen.compiled import Compiled, KernelLaunch
from tunecli.emulator.kernel import load_module
from tunecli.emulator.memory import GlobalMemory
from tunecli.emulator.ptx import EmulatorError
from tunecli.errors import ArgumentError, DeviceError
from tunecli.runtime.arrays import Array
from tunecli.runtime.cuda.driver import Driver


class Emulation:
    ordinal = 0

    def __init__(self) -> None:
        self.memory = GlobalMemory()
        self._lock = threading.RLock()

    def on(self, ordinal: int, stream: int | None) -> Emulation:
        """Only another library's arrays come with a stream."""
        if stream:
            raise ArgumentError(f"an array is on GPU {ordinal}, and the kernel is in the emulator")
        return self

    def current(self) -> AbstractContextManager[object]:
        """Threads take turns."""
        return self._lock

    def with_new_stream(self) -> Emulation:
        return self

    def allocate(self, size: int) -> int:
        return self.memory.allocate(size)

    def free(self, address: int) -> None:
        self.memory.free(address)

    allocate_in_order, free_in_order = allocate, free

    def upload(self, address: int, array: Array) -> None:
        self.memory.view(address, array.nbytes)[:] = array.reshape(-1).view(np.uint8)

    def download(self, array: Array, address: int) -> None:
        array.reshape(-1).view(np.uint8)[:] = self.memory.view(address, array.nbytes)

    def copy(self, address: int, source: int, size: int) -> None:
        self.upload(address, self.memory.view(source, size))

    def load(self, ptx: str) -> Any:
        with _reported():
            return load_module(ptx)

    def load_binary(self, binary: Compiled) -> Any:
        return self.load(binary.ptx)

    def unload(self, module: Any) -> None:
        """A module is an ordinary object."""

    def launch(
        self,
        module: Any,
        launch: KernelLaunch,
        buffers: Sequence[int],
        only: Sequence[int] | None = None,
    ) -> None:
        arguments = [*(buffers[n] for n in launch.buffers), *launch.sizes]
        with _reported():
            module[launch.entry].launch(
                self.memory,
                launch.grid,
                launch.block,
                arguments,
                only,
                dynamic_shared_bytes=launch.dynamic_shared_bytes,
            )

    def record_graph(self, submit: Callable[[], None]) -> Any:
        return submit

    def launch_graph(self, graph: Any) -> None:
        graph()

    def destroy_graph(self, graph: Any) -> None:
        """A graph is an ordinary object."""

    def wait(self) -> None:
        """A launch has ended when it returns."""

    wait_for_all_streams = wait


Context = Driver | Emulation


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except EmulatorError as error:
        raise DeviceError(f"in the emulator: {error}") from None
