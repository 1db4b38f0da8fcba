"""How much of the machine this process may use: its affinity, and the limits of its cgroups."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from tunecli.target.openmp import bound_cpus

_ROOT = Path("/")


def usable_cpus() -> frozenset[int]:
    """The numbers of the logical CPUs."""
    affinity = getattr(os, "sched_getaffinity", None)
    return bound_cpus() or frozenset(affinity(0) if affinity else range(os.cpu_count() or 1))


def core_count(cpus: Iterable[int], root: Path = _ROOT) -> int:
    """The physical cores behind `cpus`, within any quota. Threads of one core share its vector
    units, so a second gains a tuned kernel little."""
    topology = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    cores = {_text(root / topology.format(cpu)) or cpu for cpu in cpus}
    return min([len(cores), *(max(quota // period, 1) for quota, period in _quotas(root))])


def memory_bytes(root: Path = _ROOT) -> int:
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for group in _cgroups("memory", root):
        texts = (_text(group / name) for name in ("memory.max", "memory.limit_in_bytes"))
        limits += [int(text) for text in texts if text.isdecimal()]
    return min(limits)


def waiting_seconds(root: Path = _ROOT) -> float:
    """How long this process's threads have been ready to run without a CPU; 0 if unknown."""
    threads = (_text(path).split() for path in (root / "proc/self/task").glob("*/schedstat"))
    return sum(int(fields[1]) for fields in threads if fields) / 1e9


def running_threads(root: Path = _ROOT) -> int:
    """How many of this process's threads are running or ready to, this one too; 0 if unknown."""
    stats = map(_text, (root / "proc/self/task").glob("*/stat"))
    return sum(stat.rpartition(") ")[2].startswith("R") for stat in stats)


def _quotas(root: Path) -> Iterator[tuple[int, int]]:
    """Each quota with its period. No limit is written as `max` in version 2, and as -1 in 1."""
    for group in _cgroups("cpu", root):
        older = [_text(group / f"cpu.cfs_{name}_us") for name in ("quota", "period")]
        quota, period = _text(group / "cpu.max").split() or older
        if quota.isdecimal() and period.isdecimal():
            yield int(quota), int(period)


def _cgroups(controller: str, root: Path) -> Iterator[Path]:
    """The folders of this process's cgroups and of their ancestors, whose limits hold too."""
    memberships = [line.split(":", 2) for line in _text(root / "proc/self/cgroup").splitlines()]
    for line in _text(root / "proc/self/mountinfo").splitlines():
        mount, _, system = line.partition(" - ")
        (top, point), (kind, *_, options) = mount.split()[3:5], system.split()
        if kind == "cgroup2" or (kind == "cgroup" and controller in options.split(",")):
            listed = controller if kind == "cgroup" else ""
            for path in (PurePosixPath(m[2]) for m in memberships if listed in m[1].split(",")):
                own = path.relative_to(top) if path.is_relative_to(top) else PurePosixPath()
                yield from (root / point.lstrip("/") / each for each in (own, *own.parents))


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace").strip()
    return ""
