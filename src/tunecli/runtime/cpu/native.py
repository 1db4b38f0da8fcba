"""Object code, loaded and callable."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from functools import cache

from tunecli.errors import TunecliError
from tunecli.libraries.registry import known_libraries
from tunecli.runtime.arrays import Array

Entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int32)

_OPENMP_SYMBOLS = ("GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads")
_OPENMP_LIBRARIES = {
    "darwin": ("libomp.dylib", "/opt/homebrew/opt/libomp/lib/libomp.dylib"),
}


class Library:
    """The code stays mapped for as long as this object lives."""

    def __init__(self, code: bytes, libraries: Sequence[str] = ()) -> None:
        import llvmlite.binding as llvm

        link_openmp()
        for name in libraries:
            for symbol, address in known_libraries()[name].addresses().items():
                llvm.add_symbol(symbol, address)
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


def pointer_table(arrays: Sequence[Array]) -> ctypes.Array[ctypes.c_void_p]:
    return (ctypes.c_void_p * len(arrays))(*[array.ctypes.data for array in arrays])
