"""A process that runs the methods of services, and is replaced when it crashes, hangs or grows."""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from math import inf
from multiprocessing.connection import Connection
from time import monotonic
from typing import Any

from tunecli.errors import TunecliError
from tunecli.measure.channel import send
from tunecli.measure.trial_setup import Factory
from tunecli.target.openmp import bound_cpus

_BOOT = (
    "import json, os, sys; sys.path[:], cpus = json.loads(sys.argv[1]); "
    "cpus and os.sched_setaffinity(0, cpus); "
    "from tunecli.measure.serve import serve; serve(int(sys.argv[2]))"
)
_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",  # BLAS threads would only compete with the kernel's.
    "OPENBLAS_THREAD_TIMEOUT": "24",  # Idle ones spin for 2 ** 24 cycles, in place of 2 ** 28.
    "CUDA_CACHE_DISABLE": "1",  # Candidates would crowd the user's own programs out of it.
    "PYTHONSAFEPATH": "1",
}
_MOST_GROWTH = 300 << 20
_MOST_SERVICES, _MOST_IDLE_BYTES = 6, 200 << 20
_FROM_OUTSIDE = (-signal.SIGKILL, -signal.SIGTERM)
_OUTPUT_TAIL = 1000
POLL_SECONDS = 0.1


class WorkerError(Exception):
    """A job gave no result. `cause` is the exception that it raised, if it raised one of ours."""

    def __init__(self, message: str, cause: Exception | None = None, killed: bool = False) -> None:
        super().__init__(message)
        self.cause, self.killed = cause, killed


class WorkerTimeout(WorkerError):
    """`is_late` says that the caller's deadline ended the job, and not its own limit."""

    def __init__(self, message: str, is_late: bool) -> None:
        super().__init__(message)
        self.is_late = is_late


class JobTimer:
    """Time that leaves out when this process was stopped, as by Ctrl-Z or a machine's sleep.

    It is read at least every `POLL_SECONDS` while a job is awaited, so a longer gap is such a stop.
    """

    def __init__(self) -> None:
        self._read = monotonic()
        self._running = 0.0

    def seconds(self) -> float:
        now = monotonic()
        self._running += min(now - self._read, 2 * POLL_SECONDS)
        self._read = now
        return self._running


class Worker:
    """The process starts at once and gets ready in the background. It ends with its parent."""

    timer: JobTimer  # Of the last job.
    _busy: bool
    _grown: bool
    _services: list[Factory]
    # The most memory that it has used, and the part of that which making services took.
    _peak: int
    _needed: int

    def __init__(self) -> None:
        self._start()

    def submit(self, service: Factory, method: str, *arguments: object) -> None:
        """The service is made first, unless it is one of the few that were used last."""
        if self._busy or self._grown or self._process.poll() is not None:
            self.restart()
        if service not in self._services:
            self._make(service)
        self._services = [*(each for each in self._services if each != service), service]
        self._send((service.name, method, arguments))

    def result(self, deadline: float = inf, limit: float = inf) -> Any:
        """A job that used more than `limit` of CPU time has timed out, even if it has answered."""
        while not self.connection.poll(0):
            if monotonic() >= deadline or self.timer.seconds() > limit:
                is_late = self.timer.seconds() <= limit
                self.restart()
                raise WorkerTimeout("it timed out", is_late)
            self.connection.poll(min(POLL_SECONDS, max(deadline - monotonic(), 0)))
        try:
            failure, value, self._peak, seconds = self.connection.recv()
        except (EOFError, OSError):
            message, killed = self._obituary(), self._process.returncode in _FROM_OUTSIDE
            self.restart()
            raise WorkerError(message, killed=killed) from None
        self._busy = False
        self._grown = self._peak > 2 * self._needed + _MOST_GROWTH
        if seconds > limit and not failure:
            raise WorkerTimeout("it timed out", is_late=False)
        if failure:
            raise WorkerError(failure, value)
        return value

    def restart(self) -> None:
        self.close()
        self._start()

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        self.connection.close()
        self._output.close()

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the process
        settings = json.dumps([sys.path, sorted(bound_cpus())])
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, settings, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                env={**os.environ, **_ENVIRONMENT},
                start_new_session=True,  # Ctrl-C is for the parent to deal with.
            )
        self.connection = Connection(ours.detach())
        self._busy = self._grown = False
        self._services, self._peak, self._needed = [], 0, 0

    def _make(self, service: Factory) -> None:
        kept = self._services[1 - _MOST_SERVICES :]
        while sum(each.bytes for each in kept) > max(_MOST_IDLE_BYTES, 2 * service.bytes):
            del kept[0]
        self._services, before = kept, self._peak
        self._send((service.name, service.make, [each.name for each in kept]))
        try:
            self.result()
        except WorkerError as error:
            if error.killed:  # From outside, so the next may fare better.
                raise
            raise error.cause or TunecliError(f"a worker could not start: {error}") from None
        self._needed += self._peak - before
        self._grown = False

    def _send(self, message: object) -> None:
        self._busy = True
        try:
            send(self.connection, message)
        except OSError:  # It has died, as reading the result will find and explain.
            self._process.wait()
        self.timer = JobTimer()

    def _obituary(self) -> str:
        status = self._process.wait()
        how = f"exited with status {status}"
        if status < 0:
            how = f"was ended by signal {-status} ({signal.strsignal(-status)})"
            how += ", as happens when memory runs out" * (status == -signal.SIGKILL)
        self._output.seek(max(self._output.seek(0, os.SEEK_END) - _OUTPUT_TAIL, 0))
        last = self._output.read().decode(errors="replace").strip()
        return f"the worker {how}" + (f"; its last output: {last}" if last else "")
