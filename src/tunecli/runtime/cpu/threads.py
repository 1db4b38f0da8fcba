"""Limits a kernel's threads, and keeps it working in a forked child.

GNU's OpenMP runtime would wait there for a pool of threads that only the parent has. So the pool is
released before a fork, and each process starts its own when it next needs one. A runtime older than
OpenMP 5.0 cannot release it, and a child then runs kernels in one thread.
"""

import ctypes
import os
import sys
from contextvars import ContextVar
from functools import cache

from tunecli.target.cpu import MOST_THREADS
from tunecli.target.openmp import openmp

_PAUSE_SOFT = 1

# The most threads that a kernel may use in this process. Compiled code reads it too.
THREAD_LIMIT = ctypes.c_int32(MOST_THREADS)
# The same for the present call, where its caller has a setting of its own, as PyTorch does.
CALLERS_THREADS = ContextVar("callers_threads", default=MOST_THREADS)


def threads_for_call(tuned: int) -> int:
    return min(tuned, THREAD_LIMIT.value, CALLERS_THREADS.get())


@cache
def prepare_for_forks() -> None:
    if sys.platform == "darwin":  # LLVM's runtime sees to this itself.
        return
    # A data loader's worker that loads the first kernel itself has inherited PyTorch's pool.
    if (data := sys.modules.get("torch.utils.data")) and data.get_worker_info():
        THREAD_LIMIT.value = 1
    elif release := getattr(openmp(), "omp_pause_resource_all", None):
        os.register_at_fork(before=lambda: release(_PAUSE_SOFT))
    else:
        os.register_at_fork(after_in_child=lambda: setattr(THREAD_LIMIT, "value", 1))
