"""What runs on a Dask worker. It keeps a pool of child processes, as a local run does, so a
candidate never runs in the worker itself."""

import fcntl
import hashlib
import os
import pickle
import socket
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from importlib.metadata import version
from pathlib import Path
from time import monotonic
from typing import Any, assert_never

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
    """`machine` is the same for workers on one machine, and `gpu_id` for those on one GPU."""

    host: Host
    gpu: Gpu | None
    gpu_fault: str
    machine: str
    gpu_id: str


class BatchKind(Enum):
    """Each stands for the method of `LocalMeasurer` with that name."""

    MEASURE = auto()
    CHECK = auto()
    RACE = auto()
    UNTUNED = auto()


@dataclass(frozen=True)
class Baseline:
    candidate: Candidate
    seconds: float


@dataclass(frozen=True)
class BatchRequest:
    """`setups` names the stored setup of each candidate, and of the baseline. `lock` names the
    hardware that the batch needs to itself, and `seconds` counts from its arrival."""

    task: str
    kind: BatchKind
    candidates: Sequence[Candidate]
    setups: Mapping[Identity, str]
    baseline: Baseline | None
    timeouts: Timeouts
    lock: str
    seconds: float


@dataclass
class _State:
    lock: threading.Lock = field(default_factory=threading.Lock)
    pool: Pool | None = None
    stored: dict[str, tuple[TrialSetup, int]] = field(default_factory=dict)
    tasks: dict[str, LocalMeasurer] = field(default_factory=dict)


@cache
def _state() -> _State:
    """Lives as long as the Dask worker, whose tasks are plain functions with no state."""
    return _State()


@cache
def release_name() -> str:
    """The version and a digest of the source, since two checkouts may share a version."""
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


def run_batch(request: BatchRequest) -> list[Any] | None:
    """What the measurer's method gives, in a list; None if a setup is no longer stored."""
    state, deadline = _state(), monotonic() + request.seconds
    try:
        setups = {identity: state.stored[name][0] for identity, name in request.setups.items()}
    except KeyError:
        return None

    def setup_of(candidate: Candidate) -> TrialSetup:
        return setups[candidate.identity]

    with state.lock, _file_lock(request.lock):
        state.pool = state.pool or Pool(request.timeouts, Stopwatch())
        state.pool.timeouts = request.timeouts
        measurer = state.tasks.pop(request.task, None) or LocalMeasurer(state.pool, setup_of)
        state.tasks = dict(list(state.tasks.items())[1 - _KEPT_TASKS :]) | {request.task: measurer}
        measurer.setup_of = setup_of
        if request.baseline and not measurer.baseline:
            measurer.set_baseline(request.baseline.candidate, request.baseline.seconds)
        match request.kind:
            case BatchKind.MEASURE:
                return list(measurer.measure(request.candidates, deadline))
            case BatchKind.CHECK:
                return list(measurer.check(request.candidates, deadline))
            case BatchKind.RACE:
                return measurer.race(request.candidates, deadline)
            case BatchKind.UNTUNED:
                return [measurer.untuned(request.candidates[0], deadline)]
            case unknown:
                assert_never(unknown)


def finish(tasks: Sequence[str], setups: Sequence[str]) -> None:
    """Frees what one run had here, and the child processes if no other run is using them."""
    state = _state()
    with state.lock:
        state.tasks = {name: task for name, task in state.tasks.items() if name not in tasks}
        for name in setups:
            state.stored.pop(name, None)
        if state.pool and not state.tasks:
            state.pool.close()
            state.pool = None


@contextmanager
def _file_lock(hardware: str) -> Iterator[None]:
    """Excludes the other workers and runs on this machine. It is released if its process dies."""
    name = hashlib.sha256(hardware.encode()).hexdigest()[:16]
    path = Path(tempfile.gettempdir(), f"tunecli-{os.getuid()}-{name}.lock")
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
