"""The system's OpenMP runtime, which gives kernels their threads. LightGBM uses it too."""

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache

from tunecli.errors import TunecliError, warn

_LIBRARIES = {"darwin": ("libomp.dylib", "/opt/homebrew/opt/libomp/lib/libomp.dylib")}
_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY")


@cache
def openmp() -> ctypes.CDLL:
    """One that the process has loaded for all to use comes first, as PyTorch's is under whatever
    name. The idle threads of a second one would spin against its own."""
    if hasattr(loaded := ctypes.CDLL(None), "GOMP_parallel"):
        return loaded
    for name in _LIBRARIES.get(sys.platform, ("libgomp.so.1",)):
        with suppress(OSError):
            return ctypes.CDLL(name)
    raise TunecliError(
        "the OpenMP runtime is missing; install it with `apt install libgomp1`, "
        "`dnf install libgomp` or `brew install libomp`"
    )


def requested_threads() -> int | None:
    """What OMP_NUM_THREADS asks for. A list there is for nested regions, which kernels lack."""
    text = os.environ.get("OMP_NUM_THREADS", "").strip()
    first = text.partition(",")[0].strip()
    if first.isdecimal() and len(first) < 10 and int(first) > 0:
        return int(first)
    if text:
        warn(f"OMP_NUM_THREADS is {text!r}, not a number above 0, so it is ignored")
    return None


def bound_cpus() -> frozenset[int]:
    """The CPUs that OpenMP binds threads to; none unless it is told to.

    It pins the thread that loads it to the first of them, so that thread's affinity, which child
    processes inherit, no longer says what the process may use.
    """
    if not any(name in os.environ for name in _BINDING_VARIABLES):
        return frozenset()
    runtime, cpus = openmp(), set[int]()
    for place in range(runtime.omp_get_num_places()):
        numbers = (ctypes.c_int * runtime.omp_get_place_num_procs(place))()
        runtime.omp_get_place_proc_ids(place, numbers)
        cpus.update(numbers)
    return frozenset(cpus)
