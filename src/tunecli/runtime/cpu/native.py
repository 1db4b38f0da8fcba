"""Object code, loaded and callable."""

import ctypes
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache

from tunecli.libraries.registry import known_libraries
from tunecli.runtime.arrays import Array
from tunecli.runtime.cpu.threads import prepare_for_forks
from tunecli.target.openmp import openmp

KernelFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int32)

_OPENMP_SYMBOLS = ("GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads")


class LoadedCode:
    """The code stays mapped for as long as this object lives.

    JITLink maps all sections of an object as one block. LLVM's older loader may put them more than
    2 GB apart, which the small code model cannot reach across, and then aborts the process.
    """

    def __init__(
        self,
        code: Sequence[bytes],
        symbols: Iterable[str],
        libraries: Sequence[str] = (),
        addresses: Mapping[str, int] | None = None,
    ) -> None:
        """`code` has object files, and `symbols` the functions whose addresses may be asked for.
        `addresses` defines further symbols that the code refers to."""
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        imports = link_openmp() | _half_conversions() | dict(addresses or {})
        for name in libraries:
            imports |= known_libraries()[name].addresses()
        builder = llvm.JITLibraryBuilder().add_current_process()
        for object_file in code:
            builder.add_object_img(object_file)
        for symbol, address in imports.items():
            builder.import_symbol(symbol, address)
        for symbol in symbols:
            builder.export_symbol(symbol)
        # A linker of its own, since a shared one leaks memory for every object that it links.
        self._linker = llvm.create_lljit_compiler(use_jit_link=True)
        self._linked = builder.link(self._linker, "kernel")

    def address(self, symbol: str) -> int:
        return int(self._linked[symbol])


@cache
def link_openmp() -> dict[str, int]:
    """The addresses in the OpenMP runtime that loaded code may call."""
    prepare_for_forks()
    return _addresses(openmp(), _OPENMP_SYMBOLS)


@cache
def _half_conversions() -> dict[str, int]:
    """Code for an x86 CPU without F16C calls GCC's runtime, which has these from version 12."""
    with suppress(OSError, AttributeError):
        return _addresses(ctypes.CDLL("libgcc_s.so.1"), ("__extendhfsf2", "__truncsfhf2"))
    return {}


def _addresses(library: ctypes.CDLL, symbols: Sequence[str]) -> dict[str, int]:
    return {name: ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in symbols}


def pointer_table(arguments: Sequence[Array | int | None]) -> ctypes.Array[ctypes.c_void_p]:
    """An integer, such as a size, takes the place of a pointer."""
    words = [x if x is None or isinstance(x, int) else x.ctypes.data for x in arguments]
    return (ctypes.c_void_p * len(words))(*words)
