"""What running a kernel takes, be it on a GPU or in the emulator, and the emulator's side of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np

from tunecli.codegen.compiled import KernelLaunch
from tunecli.emulator.kernel import load_module
from tunecli.emulator.memory import GlobalMemory
from tunecli.emulator.ptx import EmulatorError
from tunecli.errors import DeviceError
from tunecli.runtime.arrays import Array


class Context(Protocol):
    """Work is done in the order in which it is asked for. A fault is a DeviceError, which may only
    be raised by a later call. Arrays are C-contiguous."""

    @property
    def ordinal(self) -> int | None:
        """The number of the GPU, if it is one."""

    def enter(self) -> None:
        """Must come first in each thread."""

    def allocate(self, size: int) -> int: ...

    def free(self, address: int) -> None: ...

    def upload(self, address: int, array: Array) -> None: ...

    def download(self, array: Array, address: int) -> None: ...

    def copy(self, address: int, source: int, size: int) -> None: ...

    def fill(self, address: int, byte: int, size: int) -> None: ...

    def load(self, ptx: str) -> Any: ...

    def unload(self, module: Any) -> None: ...

    def launch(self, module: Any, launch: KernelLaunch, buffers: Sequence[int]) -> None:
        """`buffers` has the addresses of all the binary's buffers."""

    def wait(self) -> None: ...


class Emulation:
    ordinal = None

    def __init__(self) -> None:
        self.memory = GlobalMemory()

    def enter(self) -> None:
        """Every thread may use it as it is."""

    def allocate(self, size: int) -> int:
        return self.memory.allocate(size)

    def free(self, address: int) -> None:
        self.memory.free(address)

    def upload(self, address: int, array: Array) -> None:
        self.memory.view(address, array.nbytes)[:] = array.reshape(-1).view(np.uint8)

    def download(self, array: Array, address: int) -> None:
        array.reshape(-1).view(np.uint8)[:] = self.memory.view(address, array.nbytes)

    def copy(self, address: int, source: int, size: int) -> None:
        self.upload(address, self.memory.view(source, size))

    def fill(self, address: int, byte: int, size: int) -> None:
        self.memory.view(address, size).fill(byte)

    def load(self, ptx: str) -> Any:
        with _reported():
            return load_module(ptx)

    def unload(self, module: Any) -> None:
        """A module is an ordinary object."""

    def launch(
        self,
        module: Any,
        launch: KernelLaunch,
        buffers: Sequence[int],
        only: Sequence[int] | None = None,
    ) -> None:
        arguments = [buffers[n] for n in launch.buffers]
        with _reported():
            module[launch.entry].launch(self.memory, launch.grid, launch.block, arguments, only)

    def wait(self) -> None:
        """A launch has ended when it returns."""


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except EmulatorError as error:
        raise DeviceError(f"in the emulator: {error}") from None
