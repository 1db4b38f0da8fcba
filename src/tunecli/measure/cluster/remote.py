"""What runs on a Dask worker. It keeps a pool of child processes, as a local run does, so a
candidate never runs in the worker itself."""

from __future__ import annotations

import fcntl
import hashlib
import os
import pickle
import socket
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path
from time import monotonic
from typing import Any

from tunecli.errors import TunecliError
from tunecli.measure.local import LocalMeasurer
from tunecli.measure.pool import Pool
from tunecli.measure.trial_setup import Timeouts, TrialSetup
from tunecli.records.record import Candidate, Identity
from tunecli.runtime.cuda.probe import present_gpu
from tunecli.stopwatch import Stopwatch
from tunecli.target.gpu import Gpu
from tunecli.target.host import Host, this_host

_KEPT_BYTES, _KEPT_TASKS = 1 << 30, 64


@dataclass(frozen=True)
class Hardware:
    """`machine` is the same for workers on one machine, and `gpu_place` for those on one GPU."""

    host: Host
    gpu: Gpu | None
    gpu_fault: str
    machine: str
    gpu_place: str


@dataclass(frozen=True)
class Job:
    """A call of a `LocalMeasurer`. `services` names what was stored for each candidate, `place`
    what it must have to itself, and `seconds` counts from when the job arrives."""

    task: str
    method: str
    candidates: Sequence[Candidate]
    services: Sequence[str]
    anchor: tuple[Candidate, str, float] | None
    timeouts: Timeouts
    place: str
    seconds: float


@dataclass
class _Task:
    measurer: LocalMeasurer
    services: dict[Identity, TrialSetup]


@dataclass
class _State:
    lock: threading.Lock = field(default_factory=threading.Lock)
    pool: Pool | None = None
    stored: dict[str, tuple[TrialSetup, int]] = field(default_factory=dict)
    tasks: dict[str, _Task] = field(default_factory=dict)


@cache
def _state() -> _State:
    """Dask gives a worker's functions nowhere else to keep things between calls."""
    return _State()


@cache
def release_name() -> str:
    """Tells apart two checkouts that have the same version number."""
    sources = sorted(Path(__file__).parents[2].rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]
    return f"{version('tunecli')} ({digest})"


def hardware() -> Hardware:
    gpu, fault, machine = None, "", socket.gethostname()
    try:
        gpu = present_gpu()
    except TunecliError as error:
        fault = str(error)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    return Hardware(this_host(), gpu, fault, machine, f"{machine} gpu {visible}")


def store(name: str, pickled: bytes) -> None:
    stored = _state().stored
    while stored and sum(size for _, size in list(stored.values())) + len(pickled) > _KEPT_BYTES:
        stored.pop(next(iter(stored)), None)
    stored[name] = pickle.loads(pickled), len(pickled)


def work(job: Job) -> Any:
    """The call's outcome in a list; None if something that the job names is not stored."""
    state, deadline = _state(), monotonic() + job.seconds
    named = [*zip(job.candidates, job.services), *([job.anchor[:2]] if job.anchor else ())]
    stored = dict(state.stored)
    if any(name not in stored for _, name in named):
        return None
    with state.lock, _alone_at(job.place):
        state.pool = state.pool or Pool(job.timeouts, Stopwatch())
        state.pool.timeouts = job.timeouts
        task = state.tasks.pop(job.task, None) or _new_task(state.pool)
        state.tasks = dict(list(state.tasks.items())[1 - _KEPT_TASKS :]) | {job.task: task}
        task.services.clear()
        task.services.update({candidate.identity: stored[name][0] for candidate, name in named})
        if job.anchor and not task.measurer.is_anchored:
            task.measurer.set_baseline(job.anchor[0], job.anchor[2])
        if job.method == "untuned":
            return [task.measurer.untuned(job.candidates[0], deadline)]
        return list(getattr(task.measurer, job.method)(job.candidates, deadline))


def finish(tasks: Sequence[str], services: Sequence[str]) -> None:
    """Frees what one run had here, and the child processes if no other run is using them."""
    state = _state()
    with state.lock:
        state.tasks = {name: task for name, task in state.tasks.items() if name not in tasks}
        for name in services:
            state.stored.pop(name, None)
        if state.pool and not state.tasks:
            state.pool.close()
            state.pool = None


def _new_task(pool: Pool) -> _Task:
    services: dict[Identity, TrialSetup] = {}
    return _Task(LocalMeasurer(pool, lambda candidate: services[candidate.identity]), services)


@contextmanager
def _alone_at(place: str) -> Iterator[None]:
    """Other workers on this machine, and other runs, wait. A lock ends with its process."""
    name = hashlib.sha256(place.encode()).hexdigest()[:16]
    path = Path(tempfile.gettempdir(), f"tunecli-{os.getuid()}-{name}.lock")
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
