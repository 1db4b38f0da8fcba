"""Object code, loaded and callable."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunecli.errors import TunecliError

Array = NDArray[Any]
Entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int32)

_OPENMP_SYMBOLS = ("GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads")
_OPENMP_LIBRARIES = {
    "darwin": ("libomp.dylib", "/opt/homebrew/opt/libomp/lib/libomp.dylib"),
}
_ALIGNMENT = 64


class Library:
    """The code stays mapped for as long as this object lives."""

    def __init__(self, code: bytes) -> None:
        import llvmlite.binding as llvm

        link_openmp()
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        return int(self._engine.get_function_address(symbol))


@cache
def link_openmp() -> None:
    """Makes the system's OpenMP runtime, which LightGBM uses too, known to loaded code."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    for name in _OPENMP_LIBRARIES.get(sys.platform, ("libgomp.so.1",)):
        try:
            library = ctypes.CDLL(name)
        except OSError:
            continue
        for symbol in _OPENMP_SYMBOLS:
            llvm.add_symbol(symbol, ctypes.cast(getattr(library, symbol), ctypes.c_void_p).value)
        return
    raise TunecliError(
        "the OpenMP runtime is missing; install it with `apt install libgomp1`, "
        "`dnf install libgomp` or `brew install libomp`"
    )


def aligned_zeros(shape: Sequence[int], dtype: str = "uint8") -> Array:
    """An array that starts on a cache line."""
    size = int(np.prod(shape, dtype=np.int64)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def aligned_copy(array: Array) -> Array:
    copy = aligned_zeros(array.shape, array.dtype.name)
    copy[...] = array
    return copy


def pointer_table(arrays: Sequence[Array]) -> ctypes.Array[ctypes.c_void_p]:
    return (ctypes.c_void_p * len(arrays))(*[array.ctypes.data for array in arrays])
