"""Assembles PTX with nvJitLink, which needs no GPU, to learn whether its registers suffice."""

import re
from functools import cache
from importlib import import_module
from typing import Any

from tunecli.errors import DeviceCompileError
from tunecli.target.gpu import Gpu

_OLDEST_ARCH = 75  # CUDA 13 has dropped those before it, whose PTX it still takes.
_SPILLS = re.compile(r"(\d+) bytes spill stores")


@cache
def linker() -> Any:
    """The bindings, or None where they or the library are not installed."""
    try:
        module = import_module("cuda.bindings.nvjitlink")
        module.version()
    except (ImportError, RuntimeError):
        return None
    return module


def spilled_bytes(ptx: str, gpu: Gpu) -> int | None:
    """The most that any kernel spills; None if nvJitLink is not installed."""
    nvjitlink = linker()
    if nvjitlink is None:
        return None
    options = [f"-arch=sm_{max(gpu.arch, _OLDEST_ARCH)}", "-verbose", "-no-cache"]
    handle, text = nvjitlink.create(len(options), options), ptx.encode()

    def log(kind: str) -> str:
        buffer = bytearray(getattr(nvjitlink, f"get_{kind}_log_size")(handle))
        getattr(nvjitlink, f"get_{kind}_log")(handle, buffer)
        return buffer.partition(b"\0")[0].decode(errors="replace").strip()

    try:
        nvjitlink.add_data(handle, nvjitlink.InputType.PTX, text, len(text), "kernels.ptx")
        nvjitlink.complete(handle)
        return max(map(int, _SPILLS.findall(log("info"))), default=0)
    except nvjitlink.nvJitLinkError as error:
        raise DeviceCompileError(f"the PTX does not assemble: {log('error') or error}") from None
    finally:
        nvjitlink.destroy(handle)
