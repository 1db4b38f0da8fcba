"""Keeps kernels working in a forked child.

GNU's OpenMP runtime would wait there for a pool of threads that only the parent has. So the pool is
released before a fork, and each process starts its own when it next needs one. A runtime older than
OpenMP 5.0 cannot release it, and a child then runs kernels in one thread.
"""

import ctypes
import os
import sys
from functools import cache

from tunecli.target.cpu import MOST_THREADS
from tunecli.target.openmp import openmp

_PAUSE_SOFT = 1

# The most threads that a kernel may use in this process. Compiled code reads it too.
THREAD_LIMIT = ctypes.c_int32(MOST_THREADS)


@cache
def prepare_for_forks() -> None:
    if sys.platform == "darwin":  # LLVM's runtime sees to this itself.
        return
    if release := getattr(openmp(), "omp_pause_resource_all", None):
        os.register_at_fork(before=lambda: release(_PAUSE_SOFT))
    else:
        os.register_at_fork(after_in_child=lambda: setattr(THREAD_LIMIT, "value", 1))
