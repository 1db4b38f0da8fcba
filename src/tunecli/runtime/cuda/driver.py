"""A GPU through the CUDA driver API."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any

from tunecli.codegen.compiled import KernelLaunch
from tunecli.errors import DeviceCompileError, DeviceError
from tunecli.runtime.arrays import Array

_LOG_BYTES = 4096
_PTX_TOO_NEW = 222


@cache
def driver() -> Any:
    return import_module("cuda.bindings.driver")


def call(function: Callable[..., Any], *arguments: object) -> Any:
    """The bindings return a status and then their results."""
    try:
        status, *results = function(*arguments)
    except RuntimeError as error:  # The driver lacks the function.
        raise DeviceError(f"{function.__name__} failed: {error}") from None
    if int(status):
        name = getattr(status, "name", "an unknown error")
        raise DeviceError(f"{function.__name__} failed with {name} (error {int(status)})")
    return results[0] if results else None


class Driver:
    """The first device's primary context, which other libraries in the process use too.

    All work goes to `stream`. That is the legacy default stream unless `own_stream` is set.
    """

    ordinal = 0

    def __init__(self, own_stream: bool = False) -> None:
        self._cuda = cuda = driver()
        call(cuda.cuInit, 0)
        self._context = call(cuda.cuDevicePrimaryCtxRetain, call(cuda.cuDeviceGet, self.ordinal))
        self.enter()
        # A stream made without flags synchronises with the default one, which copies go to.
        self.stream = call(cuda.cuStreamCreate, 0) if own_stream else cuda.CUstream(0)

    def enter(self) -> None:
        """Must be called first in each thread."""
        call(self._cuda.cuCtxSetCurrent, self._context)

    def allocate(self, size: int) -> int:
        return int(call(self._cuda.cuMemAlloc, size))

    def free(self, address: int) -> None:
        call(self._cuda.cuMemFree, address)

    def upload(self, address: int, array: Array) -> None:
        call(self._cuda.cuMemcpyHtoD, address, array.ctypes.data, array.nbytes)

    def download(self, array: Array, address: int) -> None:
        call(self._cuda.cuMemcpyDtoH, array.ctypes.data, address, array.nbytes)

    def copy(self, address: int, source: int, size: int) -> None:
        call(self._cuda.cuMemcpyDtoDAsync, address, source, size, self.stream)

    def fill(self, address: int, byte: int, size: int) -> None:
        call(self._cuda.cuMemsetD8Async, address, byte, size, self.stream)

    def load(self, ptx: str) -> Any:
        """The module, and a cache of the handles of its kernels."""
        options, log = self._cuda.CUjit_option, bytearray(_LOG_BYTES)
        names = [options.CU_JIT_ERROR_LOG_BUFFER, options.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        image = ptx.encode() + b"\0"
        try:
            return call(self._cuda.cuModuleLoadDataEx, image, 2, names, [log, len(log)]), {}
        except DeviceError as error:
            detail = log.partition(b"\0")[0].decode(errors="replace").strip()
            if f"error {_PTX_TOO_NEW}" in str(error):
                detail = "the driver is too old for this -arch; update it, or give an earlier one"
            raise DeviceCompileError(f"{error}: {detail}" if detail else str(error)) from None

    def unload(self, module: Any) -> None:
        call(self._cuda.cuModuleUnload, module[0])

    def launch(self, module: Any, launch: KernelLaunch, buffers: Sequence[int]) -> None:
        """`buffers` has the addresses of all the binary's buffers."""
        cuda, (handle, kernels) = self._cuda, module
        if launch.entry not in kernels:
            kernels[launch.entry] = call(cuda.cuModuleGetFunction, handle, launch.entry.encode())
        # The driver takes an array of pointers to the arguments, and copies them at once.
        table = ctypes.c_uint64 * len(launch.buffers)
        values = table(*(buffers[n] for n in launch.buffers))
        pointers = table(*(ctypes.addressof(values) + 8 * n for n in range(len(values))))
        shape = (*launch.grid, *launch.block, 0)
        where = ctypes.addressof(pointers)
        call(cuda.cuLaunchKernel, kernels[launch.entry], *shape, self.stream, where, 0)

    def wait(self) -> None:
        call(self._cuda.cuStreamSynchronize, self.stream)
