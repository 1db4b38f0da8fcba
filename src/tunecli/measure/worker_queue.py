"""Requests that are answered in the background, each by whichever worker is free."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from threading import Event
from typing import Any, Protocol, cast

from tunecli.errors import TunecliError
from tunecli.measure.failure import OutOfTime
from tunecli.measure.messages import Request, T
from tunecli.measure.trial_setup import Factory
from tunecli.measure.worker import Worker, WorkerError

_POLL_SECONDS = 0.02


class RequestQueue(Protocol):
    width: int  # How many requests it answers at a time.

    def submit(self, request: Request[Any, T], limit: float) -> Future[T]:
        """The future raises a WorkerError if the request fails or takes over `limit` seconds."""

    def close(self) -> None:
        """Abandons the requests that have no answer yet."""


class WorkerQueue:
    """Each worker has its own object from `make`, and a thread here that waits for its answers."""

    def __init__(self, make: Callable[[], object], workers: int, most_growth: float) -> None:
        self.width, self._factory, self._closing = workers, Factory(make), Event()
        self._workers = [Worker(most_growth, times=False) for _ in range(workers)]
        self._idle: SimpleQueue[Worker] = SimpleQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(workers)

    def submit(self, request: Request[Any, T], limit: float) -> Future[T]:
        return self._threads.submit(self._answer, request, limit)

    def _answer(self, request: Request[Any, T], limit: float) -> T:
        worker = self._idle.get()
        try:
            worker.submit(self._factory, request)
            while not worker.connection.poll(_POLL_SECONDS) and worker.timer.seconds() <= limit:
                if self._closing.is_set():
                    raise OutOfTime
            return cast(T, worker.result(limit=limit))
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        self._closing.set()
        self._threads.shutdown(cancel_futures=True)
        while self._workers:
            self._workers.pop().close()


class InlineQueue:
    """Answers at once in this process, for work that takes less time than starting a worker."""

    def __init__(self, make: Callable[[], object]) -> None:
        self.width, self._recipient = 1, make()

    def submit(self, request: Request[Any, T], limit: float) -> Future[T]:
        future: Future[T] = Future()
        try:
            future.set_result(request.answer(self._recipient))
        except Exception as error:  # A worker reports any exception too.
            cause = error if isinstance(error, TunecliError) else None
            message = str(error) if cause else f"{type(error).__name__}: {error}"
            future.set_exception(WorkerError(message, cause))
        return future

    def close(self) -> None:
        pass
