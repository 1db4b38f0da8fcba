"""A stream of a GPU, through the CUDA driver API."""

from __future__ import annotations

import ctypes
import gc
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from tunecli.codegen.compiled import Compiled, KernelLaunch
from tunecli.errors import DeviceCompileError, DeviceError
from tunecli.runtime.arrays import Array
from tunecli.runtime.cuda.api import call, driver
from tunecli.runtime.cuda.probe import gpu_at
from tunecli.runtime.streams import LEGACY_STREAM
from tunecli.target.gpu import Gpu

_LOG_BYTES = 4096
_PTX_TOO_NEW, _NOT_READY = 222, 600
# A pool gives freed memory back at each synchronisation, except for this much.
_KEPT_POOL_BYTES = 256 << 20
_PTX_ARCH = re.compile(r"^\.target sm_(\d+)", re.MULTILINE)


@dataclass(frozen=True)
class DriverModule:
    """`functions` has the handle of each entry."""

    handle: Any
    functions: dict[str, Any]


@dataclass(frozen=True)
class Driver:
    """Work is queued on `stream`, in the device's primary context, which other libraries in the
    process use too. All methods but `on` must be called within `current`."""

    ordinal: int = 0
    stream: int = LEGACY_STREAM

    def on(self, ordinal: int, stream: int | None) -> Driver:
        return Driver(ordinal, stream or LEGACY_STREAM)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Afterwards the thread has the context that it had before."""
        call(driver().cuCtxPushCurrent, _primary_context(self.ordinal))
        try:
            yield
        finally:
            driver().cuCtxPopCurrent()  # Its status could only repeat an earlier fault.

    def with_new_stream(self) -> Driver:
        flags = driver().CUstream_flags.CU_STREAM_NON_BLOCKING
        return Driver(self.ordinal, int(call(driver().cuStreamCreate, int(flags))))

    def allocate(self, size: int) -> int:
        return int(call(driver().cuMemAlloc, size))

    def free(self, address: int) -> None:
        call(driver().cuMemFree, address)

    def allocate_in_order(self, size: int) -> int:
        """Memory for the work that is queued between this call and `free_in_order`."""
        pool = _memory_pool(self.ordinal)
        return int(call(driver().cuMemAllocFromPoolAsync, size, pool, self.stream))

    def free_in_order(self, address: int) -> None:
        call(driver().cuMemFreeAsync, address, self.stream)

    def upload(self, address: int, array: Array) -> None:
        """The array must stay as it is until `wait` returns."""
        call(driver().cuMemcpyHtoDAsync, address, array.ctypes.data, array.nbytes, self.stream)

    def download(self, array: Array, address: int) -> None:
        """The array is complete when `wait` returns."""
        call(driver().cuMemcpyDtoHAsync, array.ctypes.data, address, array.nbytes, self.stream)

    def copy(self, address: int, source: int, size: int) -> None:
        call(driver().cuMemcpyDtoDAsync, address, source, size, self.stream)

    def fill(self, address: int, byte: int, size: int) -> None:
        call(driver().cuMemsetD8Async, address, byte, size, self.stream)

    def load_binary(self, binary: Compiled) -> DriverModule:
        """Looks every entry up at once, which makes a driver that loads lazily load it."""
        cuda, gpu = driver(), gpu_at(self.ordinal)
        if reason := why_unfit(binary, gpu, self.ordinal):
            raise DeviceError(
                f"{reason}; tune for that GPU, which CUDA_VISIBLE_DEVICES can make the first"
            )
        cubin = binary.cubins.get(gpu.capability)
        module = DriverModule(_load_image(cubin or binary.ptx.encode() + b"\0"), {})
        opt_in = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        for launch in binary.launches:
            function = call(cuda.cuModuleGetFunction, module.handle, launch.entry.encode())
            if launch.dynamic_shared_bytes:
                call(cuda.cuFuncSetAttribute, function, opt_in, launch.dynamic_shared_bytes)
            module.functions[launch.entry] = function
        return module

    def unload(self, module: DriverModule) -> None:
        call(driver().cuModuleUnload, module.handle)

    def launch(self, module: DriverModule, launch: KernelLaunch, buffers: Sequence[int]) -> None:
        """`buffers` has the addresses of all the binary's buffers."""
        # The driver takes an array of pointers to the arguments, and copies them at once.
        table = ctypes.c_uint64 * (len(launch.buffers) + len(launch.sizes))
        values = table(*(buffers[n] for n in launch.buffers), *launch.sizes)
        pointers = table(*(ctypes.addressof(values) + 8 * n for n in range(len(values))))
        shape = (*launch.grid, *launch.block, launch.dynamic_shared_bytes)
        function, where = module.functions[launch.entry], ctypes.addressof(pointers)
        call(driver().cuLaunchKernel, function, *shape, self.stream, where, 0)

    def record_graph(self, submit: Callable[[], None]) -> Any:
        """What `submit` queues on this stream, which is not the default one. None of it runs."""
        cuda = driver()
        mode = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        with no_collection():
            call(cuda.cuStreamBeginCapture, self.stream, mode)
            try:
                submit()
            finally:
                graph = call(cuda.cuStreamEndCapture, self.stream)
        executable = call(cuda.cuGraphInstantiate, graph, 0)
        call(cuda.cuGraphDestroy, graph)
        call(cuda.cuGraphUpload, executable, self.stream)  # Or else its first launch would do that.
        return executable

    def launch_graph(self, graph: Any) -> None:
        call(driver().cuGraphLaunch, graph, self.stream)

    def destroy_graph(self, graph: Any) -> None:
        call(driver().cuGraphExecDestroy, graph)

    def wait(self) -> None:
        call(driver().cuStreamSynchronize, self.stream)

    def wait_for_all_streams(self) -> None:
        call(driver().cuCtxSynchronize)

    def is_capturing(self) -> bool:
        """Whether the stream's work goes into a graph, and does not run."""
        return bool(int(call(driver().cuStreamIsCapturing, self.stream)))

    def record_event(self) -> Any:
        """An event that passes when the work that is queued so far has ended."""
        cuda = driver()
        event = call(cuda.cuEventCreate, int(cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        call(cuda.cuEventRecord, event, self.stream)
        return event

    def destroy_if_passed(self, event: Any) -> bool:
        if int(driver().cuEventQuery(event)[0]) == _NOT_READY:
            return False
        call(driver().cuEventDestroy, event)
        return True


def why_unfit(binary: Compiled, gpu: Gpu, ordinal: int = 0) -> str:
    """Why a GPU that is present cannot run the binary, if it cannot."""
    device = f"GPU {ordinal} ({gpu.model}, sm_{gpu.capability})"
    arch = max(map(int, _PTX_ARCH.findall(binary.ptx)), default=0)
    if arch > gpu.capability:
        return f"the kernel is for sm_{arch}, which {device} cannot run"
    shared = max((launch.shared_bytes for launch in binary.launches), default=0)
    if shared > gpu.shared_bytes:
        return (
            f"the kernel needs {shared:,} bytes of shared memory a block, and {device} has "
            f"{gpu.shared_bytes:,}"
        )
    return ""


@contextmanager
def no_collection() -> Iterator[None]:
    """For the capture of a graph. The garbage collector could release device memory, which waits
    for the device and so spoils the capture."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@cache
def _primary_context(ordinal: int) -> Any:
    """It is never released, since destroying it would free other libraries' memory too."""
    cuda = driver()
    call(cuda.cuInit, 0)
    return call(cuda.cuDevicePrimaryCtxRetain, call(cuda.cuDeviceGet, ordinal))


@cache
def _memory_pool(ordinal: int) -> Any:
    """A pool of our own, since the settings of the default one belong to the whole process."""
    cuda = driver()
    properties = cuda.CUmemPoolProps()
    properties.allocType = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = ordinal
    pool = call(cuda.cuMemPoolCreate, properties)
    threshold = cuda.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    call(cuda.cuMemPoolSetAttribute, pool, threshold, cuda.cuuint64_t(_KEPT_POOL_BYTES))
    return pool


def _load_image(image: bytes) -> Any:
    """`image` is a cubin, or PTX that ends with a zero."""
    options, log = driver().CUjit_option, bytearray(_LOG_BYTES)
    names = [options.CU_JIT_ERROR_LOG_BUFFER, options.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    try:
        return call(driver().cuModuleLoadDataEx, image, 2, names, [log, len(log)])
    except DeviceError as error:
        detail = log.partition(b"\0")[0].decode(errors="replace").strip()
        if f"error {_PTX_TOO_NEW}" in str(error):
            detail = "the driver is too old for this -arch; update it, or give an earlier one"
        raise DeviceCompileError(f"{error}: {detail}" if detail else str(error)) from None
