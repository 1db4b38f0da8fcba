"""What this machine is, as the operating system and LLVM report it."""

import platform
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tunecli.target.resources import core_count, usable_cpus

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
    cores = core_count(usable_cpus())
    return Host(llvm.get_process_triple(), name, _model() or name, features, cores, _caches())


def _model() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return " ".join(line.partition(":")[2].split())
    return platform.processor()


def _caches() -> tuple[int, int, int]:
    sizes = dict(enumerate(USUAL_CACHE_BYTES, start=1))
    for entry in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        with suppress(OSError, ValueError):
            if (entry / "type").read_text().strip() != "Instruction":
                kilobytes = int((entry / "size").read_text().strip().removesuffix("K"))
                sizes[int((entry / "level").read_text())] = kilobytes << 10
    return sizes[1], sizes[2], sizes[3]
