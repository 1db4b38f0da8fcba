"""Takes large memory from the system, on huge pages where Linux allows, and gives memory back."""

import ctypes
import mmap
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from tunecli.errors import DeviceError
from tunecli.runtime.arrays import Array

_HUGE_PAGE = 2 << 20
# In smaps, a read-only part of LLVM's library, and the kilobytes of it that differ from the file.
_LLVM_MAPPING = re.compile(
    rb"^(\w+)-(\w+) r-.p [^\n]*/libllvmlite\.so\n.*?^Anonymous: +(\d+)", re.MULTILINE | re.DOTALL
)


def mapped_zeros(size: int, purpose: str) -> Array:
    """Bytes that start on a page. They take memory only once written, and it goes back to the
    system with the last view of them. A forked child gets a copy."""
    is_huge = size >= _HUGE_PAGE // 4 and hasattr(mmap, "MADV_HUGEPAGE")
    page = _HUGE_PAGE if is_huge else mmap.PAGESIZE
    try:
        memory = mmap.mmap(-1, size + 2 * page, mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise DeviceError(f"there is no memory for {purpose}: {size / 1e9:,.1f} GB") from None
    if is_huge:
        with suppress(OSError):  # The kernel was built without them.
            memory.madvise(mmap.MADV_HUGEPAGE)
    whole = np.frombuffer(memory, np.uint8)
    return whole[-whole.ctypes.data % page :][:size]


def release_free_memory() -> None:
    """GNU's allocator would keep what compiling and packing have freed."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def release_llvm() -> None:
    """Unmaps the pages of LLVM's code, which outweigh the weights of a small model. Linux maps any
    of them again when it is next used."""
    with suppress(OSError):
        for start, end, changed in _LLVM_MAPPING.findall(Path("/proc/self/smaps").read_bytes()):
            if not int(changed):
                address, size = int(start, 16), int(end, 16) - int(start, 16)
                span = ctypes.c_void_p(address), ctypes.c_size_t(size)
                ctypes.CDLL(None).madvise(*span, mmap.MADV_DONTNEED)
