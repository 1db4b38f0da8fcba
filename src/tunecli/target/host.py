"""What this machine is, as the operating system and LLVM report it."""

from __future__ import annotations

import os
import platform
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

USUAL_CACHE_BYTES = (32 << 10, 512 << 10, 8 << 20)


@dataclass(frozen=True)
class Host:
    triple: str
    cpu: str
    model: str
    features: dict[str, bool]
    cores: int
    cache_bytes: tuple[int, int, int]


@cache
def this_host() -> Host:
    import llvmlite.binding as llvm

    try:
        features = dict(llvm.get_host_cpu_features())
    except RuntimeError:  # LLVM cannot list them on every system; the CPU's name then stands alone.
        features = {}
    name = llvm.get_host_cpu_name()
    return Host(llvm.get_process_triple(), name, _model() or name, features, _cores(), _caches())


def memory_bytes() -> int:
    """The memory that this process may use, a container's limit included."""
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def _model() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return " ".join(line.partition(":")[2].split())
    return platform.processor()


def _cores() -> int:
    """The cores that this process may use, a container's quota included."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, max(1, quota // period))
    return cores


def _caches() -> tuple[int, int, int]:
    sizes = dict(enumerate(USUAL_CACHE_BYTES, start=1))
    for entry in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        with suppress(OSError, ValueError):
            if (entry / "type").read_text().strip() != "Instruction":
                kilobytes = int((entry / "size").read_text().strip().removesuffix("K"))
                sizes[int((entry / "level").read_text())] = kilobytes << 10
    return sizes[1], sizes[2], sizes[3]
