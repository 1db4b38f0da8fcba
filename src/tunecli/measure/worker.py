"""A process that runs one object's methods, and is replaced when it crashes, hangs or grows."""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from math import inf
from multiprocessing.connection import Connection
from time import monotonic
from typing import Any

from tunecli.errors import TunecliError

_BOOT = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from tunecli.measure.serve import serve; serve(int(sys.argv[2]))"
)
_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",  # BLAS threads would only compete with the kernel's.
    "CUDA_CACHE_DISABLE": "1",  # Candidates would crowd the user's own programs out of it.
    "PYTHONSAFEPATH": "1",
}
_MOST_GROWTH = 300 << 20
_OUTPUT_TAIL = 1000


class WorkerError(Exception):
    """A job gave no result. `cause` is the exception that it raised, if it raised one of ours."""

    def __init__(self, message: str, cause: Exception | None = None) -> None:
        super().__init__(message)
        self.cause = cause


class WorkerTimeout(WorkerError):
    pass


class Worker:
    """The process starts at once and gets ready in the background. It ends with its parent."""

    def __init__(self) -> None:
        self._service: tuple[Callable[..., object], tuple[object, ...]] | None = None
        self._resident = 0  # The memory in use once the service is made.
        self._start()

    def configure(self, factory: Callable[[], object]) -> None:
        """From now on, and after any restart, jobs go to the object that `factory` makes."""
        self._service, self._configured = (factory, ()), False

    def submit(self, method: str, *arguments: object) -> None:
        if self._busy or self._grown or self._process.poll() is not None:
            self.restart()
        if not self._configured:
            self._configure()
        self._send((method, arguments))

    def result(self, deadline: float = inf) -> Any:
        wait = None if deadline == inf else max(deadline - monotonic(), 0)
        if not self.connection.poll(wait):
            self.restart()
            raise WorkerTimeout("it timed out")
        try:
            failure, value, resident = self.connection.recv()
        except (EOFError, OSError):
            message = self._obituary()
            self.restart()
            raise WorkerError(message) from None
        self._busy = False
        self._resident = self._resident or resident
        self._grown = resident > 2 * self._resident + _MOST_GROWTH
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
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, json.dumps(sys.path), str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                env={**os.environ, **_ENVIRONMENT},
                start_new_session=True,  # Ctrl-C is for the parent to deal with.
            )
        self.connection = Connection(ours.detach())
        self._configured = self._busy = self._grown = False

    def _configure(self) -> None:
        self._send(self._service)
        self._resident = 0
        try:
            self.result()
        except WorkerError as error:
            raise error.cause or TunecliError(f"a worker could not start: {error}") from None
        self._configured = True

    def _send(self, message: object) -> None:
        self._busy = True
        try:
            self.connection.send(message)
        except OSError:  # It has died, as reading the result will find and explain.
            self._process.wait()

    def _obituary(self) -> str:
        status = self._process.wait()
        how = f"exited with status {status}"
        if status < 0:
            how = f"was ended by signal {-status} ({signal.strsignal(-status)})"
        self._output.seek(max(self._output.seek(0, os.SEEK_END) - _OUTPUT_TAIL, 0))
        last = self._output.read().decode(errors="replace").strip()
        return f"the worker {how}" + (f"; its last output: {last}" if last else "")
