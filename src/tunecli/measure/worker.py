"""A process that hosts builders or runners, and is replaced if it crashes, hangs or leaks."""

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
from typing import Any, assert_never

from tunecli.errors import TunecliError
from tunecli.measure.messages import Create, Message, Raised, Reply, Request, Returned, send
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
_MOST_CACHED, _MOST_IDLE_BYTES = 6, 200 << 20
_FROM_OUTSIDE = (-signal.SIGKILL, -signal.SIGTERM)
_OUTPUT_TAIL = 1000
POLL_SECONDS = 0.1


class WorkerError(Exception):
    """A request failed: it raised `cause`, or the process was `killed` from outside, or neither."""

    def __init__(self, message: str, cause: Exception | None = None, killed: bool = False) -> None:
        super().__init__(message)
        self.cause, self.killed = cause, killed


class WorkerTimeout(WorkerError):
    """`is_late` says that the caller's deadline ended the request, and not its own limit."""

    def __init__(self, is_late: bool) -> None:
        super().__init__("it timed out")
        self.is_late = is_late


class RequestTimer:
    """Elapsed time, without the pauses of this process, as by Ctrl-Z.

    It is read every `POLL_SECONDS` while a reply is awaited, so a longer gap is a pause.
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
    """The process starts at once and gets ready in the background. It ends with its parent.
    It is taken to leak if it grows by `most_growth` bytes more than its objects explain.
    Unless it `times` kernels, their threads sleep when idle, and leave the cores to others."""

    def __init__(self, most_growth: float = _MOST_GROWTH, times: bool = True) -> None:
        self._most_growth = most_growth
        self._environment = _ENVIRONMENT | ({} if times else {"OMP_WAIT_POLICY": "passive"})
        self._start()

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
                env={**os.environ, **self._environment},
                start_new_session=True,  # Ctrl-C is for the parent to deal with.
            )
        self.connection = Connection(ours.detach())
        self._busy = self._grown = False
        self.timer, self.cpu_seconds = RequestTimer(), 0.0  # Of the last request.
        self._cached: list[Factory] = []  # From the least recently used.
        # The process's peak memory, and the part of it that making the cached objects took.
        self._peak = self._needed = 0

    def submit(self, factory: Factory, request: Request[Any, Any]) -> None:
        """Sends a request to the factory's object, which is made first unless it is cached."""
        if self._busy or self._grown or self._process.poll() is not None:
            self.restart()
        if factory not in self._cached:
            self._create(factory)
        self._cached = [*(each for each in self._cached if each != factory), factory]
        self._send(Message(factory.name, request))

    def result(self, deadline: float = inf, limit: float = inf) -> Any:
        """A request that took more than `limit` of CPU time has timed out, even if it succeeded."""
        while not self.connection.poll(0):
            if monotonic() >= deadline or self.timer.seconds() > limit:
                is_late = self.timer.seconds() <= limit
                self.restart()
                raise WorkerTimeout(is_late)
            self.connection.poll(min(POLL_SECONDS, max(deadline - monotonic(), 0)))
        try:
            reply: Reply = self.connection.recv()
        except (EOFError, OSError):
            reason, killed = self._exit_reason(), self._process.returncode in _FROM_OUTSIDE
            self.restart()
            raise WorkerError(reason, killed=killed) from None
        self._busy, self._peak, self.cpu_seconds = False, reply.peak_bytes, reply.cpu_seconds
        self._grown = self._peak > 2 * self._needed + self._most_growth
        match reply.outcome:
            case Returned(value):
                if reply.cpu_seconds > limit:
                    raise WorkerTimeout(is_late=False)
                return value
            case Raised(message, cause):
                raise WorkerError(message, cause)
            case unknown:
                assert_never(unknown)

    def restart(self) -> None:
        self.close()
        self._start()

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        self.connection.close()
        self._output.close()

    def _create(self, factory: Factory) -> None:
        kept = self._cached[1 - _MOST_CACHED :]
        # A search may alternate between two kinds of arithmetic, with two test cases each.
        while sum(each.bytes for each in kept) > max(_MOST_IDLE_BYTES, 3.5 * factory.bytes):
            del kept[0]
        self._cached, before = kept, self._peak
        self._send(Message(factory.name, Create(factory, [each.name for each in kept])))
        try:
            self.result()
        except WorkerError as error:
            if error.killed:  # The factory is not at fault, so only this trial fails.
                raise
            raise error.cause or TunecliError(f"a worker could not start: {error}") from None
        self._needed += self._peak - before
        self._grown = False

    def _send(self, message: Message) -> None:
        self._busy = True
        try:
            send(self.connection, message)
        except OSError:  # The process has died, which `result` reports.
            self._process.wait()
        self.timer = RequestTimer()

    def _exit_reason(self) -> str:
        status = self._process.wait()
        how = f"exited with status {status}"
        if status < 0:
            how = f"was ended by signal {-status} ({signal.strsignal(-status)})"
        if status == -signal.SIGKILL:
            how += ", as happens when memory runs out"
        self._output.seek(max(self._output.seek(0, os.SEEK_END) - _OUTPUT_TAIL, 0))
        last = self._output.read().decode(errors="replace").strip()
        return f"the worker {how}" + (f"; its last output: {last}" if last else "")
