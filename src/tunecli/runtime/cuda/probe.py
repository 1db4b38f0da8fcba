"""Finds out whether this machine has a GPU. One that is there and cannot be used is an error."""

import ctypes
from dataclasses import replace
from functools import cache
from importlib import metadata

from tunecli.errors import DeviceError
from tunecli.extras import install_command
from tunecli.runtime.cuda.api import call, driver
from tunecli.target.gpu import Gpu, typical_gpu

_LIBRARY = "libcuda.so.1"
_STUB_LIBRARY, _NO_DEVICE = 34, 100
# For each major version of cuda-bindings, the first release of the driver that it works with.
_DRIVER_RELEASES = {12: 525, 13: 580}
_ATTRIBUTES = {
    "multiprocessors": "MULTIPROCESSOR_COUNT",
    "cache_bytes": "L2_CACHE_SIZE",
    "resident_threads": "MAX_THREADS_PER_MULTIPROCESSOR",
    "resident_blocks": "MAX_BLOCKS_PER_MULTIPROCESSOR",
    "resident_shared_bytes": "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR",
    "shared_bytes": "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
    "threads": "MAX_THREADS_PER_BLOCK",
    "registers": "MAX_REGISTERS_PER_BLOCK",
}


@cache
def present_gpu() -> Gpu | None:
    """The first GPU that CUDA_VISIBLE_DEVICES leaves."""
    version = _driver_version()
    if version is None:
        return None
    _require_bindings(version)
    return gpu_at(0)


@cache
def gpu_at(ordinal: int) -> Gpu:
    """A GPU that is known to be there, with its own limits."""
    cuda = driver()
    call(cuda.cuInit, 0)
    device = call(cuda.cuDeviceGet, ordinal)

    def attribute(name: str) -> int:
        code = getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call(cuda.cuDeviceGetAttribute, code, device))

    arch = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
    model = call(cuda.cuDeviceGetName, 128, device).partition(b"\0")[0].decode(errors="replace")
    limits = {field: attribute(name) for field, name in _ATTRIBUTES.items()}
    limits |= {"capability": arch, "driver_version": call(cuda.cuDriverGetVersion)}
    return replace(typical_gpu(arch), model=model.strip(), **limits)  # type: ignore[arg-type]


def _driver_version() -> int | None:
    """Asks without the bindings, which a machine that has no GPU need not have."""
    try:
        library = ctypes.CDLL(_LIBRARY)
    except OSError as error:
        if str(error).startswith(f"{_LIBRARY}: cannot open") or "no such file" in str(error):
            return None
        raise DeviceError(f"the NVIDIA driver is installed, but does not load: {error}") from None
    status, version, name = library.cuInit(0), ctypes.c_int(), ctypes.c_char_p()
    if status in (_STUB_LIBRARY, _NO_DEVICE):
        return None
    if status:
        library.cuGetErrorName(status, ctypes.byref(name))
        raise DeviceError(
            f"the NVIDIA driver is installed, but does not start: {(name.value or b'').decode()} "
            f"(error {status}); `nvidia-smi` may say why"
        )
    library.cuDriverGetVersion(ctypes.byref(version))
    return version.value


def _require_bindings(version: int) -> None:
    try:
        bindings = metadata.version("cuda-bindings")
    except metadata.PackageNotFoundError:
        raise DeviceError(
            f"this machine has a GPU, and using it takes the cuda extra: {install_command('cuda')}"
        ) from None
    needed, major = int(bindings.partition(".")[0]), version // 1000
    if major < needed:
        release = _DRIVER_RELEASES.get(needed)
        advice = f"update it to {f'release {release} or later' if release else f'CUDA {needed}'}"
        if major in _DRIVER_RELEASES:
            advice += f", or pip install 'cuda-bindings=={major}.*'"
        raise DeviceError(
            f"the NVIDIA driver is too old: it is for CUDA {major}.{version % 1000 // 10}, and "
            f"cuda-bindings {bindings} needs CUDA {needed}; {advice}"
        )
