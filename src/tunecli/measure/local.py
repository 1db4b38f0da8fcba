"""Measures on this machine. Building and timing take turns, so that neither disturbs the other."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from multiprocessing.connection import wait
from time import monotonic, time
from typing import Any, Self

from tunecli.errors import CheckError, DeviceCompileError, DeviceError, ScheduleError, SpillError
from tunecli.measure.worker import Worker, WorkerError, WorkerTimeout
from tunecli.records.record import NO_TIME, Candidate, ErrorKind, Result
from tunecli.reference.compare import Accuracy
from tunecli.stopwatch import Stopwatch
from tunecli.target.host import this_host

_KINDS: dict[type, ErrorKind] = {
    ScheduleError: ErrorKind.INSTANTIATION,
    DeviceCompileError: ErrorKind.COMPILE_DEVICE,
    SpillError: ErrorKind.COMPILE_DEVICE,
    CheckError: ErrorKind.WRONG_ANSWER,
}
_MOST_BUILDERS = 8
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 21
# How long past its deadline a race may take to get in its fewest rounds.
_RACE_OVERRUN = 1.0


@dataclass(frozen=True)
class Timeouts:
    build: float = 15.0
    run: float = 10.0


@dataclass(frozen=True)
class Services:
    """What makes a device's builder and its runner, each in its worker, so both must pickle.

    `slowdown` stretches the run timeout, for a runner that only emulates.
    """

    builder: Callable[[], object]
    runner: Callable[[], object]
    slowdown: float = 1


Binary = Any  # Only the builder and the runner know what it is.


@dataclass(frozen=True)
class Untuned:
    """The time of the loops as written; scaled up from a part of them unless `measured`."""

    seconds: float
    measured: bool


class TrialFailure(Exception):
    def __init__(self, kind: ErrorKind, message: str, cause: Exception | None = None) -> None:
        super().__init__(message)
        self.kind, self.cause = kind, cause

    def result(self, elapsed: float = 0.0) -> Result:
        return Result([NO_TIME], self.kind, elapsed, time(), str(self))


class _OutOfTime(Exception):
    """The caller's deadline cut a job short, which says nothing about the candidate."""


@dataclass(frozen=True)
class _Built:
    outcome: Binary | TrialFailure
    seconds: float

    @property
    def binary(self) -> Binary:
        if isinstance(self.outcome, TrialFailure):
            raise self.outcome
        return self.outcome


class LocalMeasurer:
    """Use it in a `with` block, and `prepare` it for each task in turn."""

    def __init__(self, timeouts: Timeouts, stopwatch: Stopwatch, builders: int = 0) -> None:
        self._timeouts, self._stopwatch, self._slowdown = timeouts, stopwatch, 1.0
        count = min(builders or _MOST_BUILDERS, this_host().cores, _MOST_BUILDERS)
        self._builders, self._runner = [Worker() for _ in range(count)], Worker()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in (*self._builders, self._runner):
            worker.close()

    def prepare(self, services: Services) -> None:
        for builder in self._builders:
            builder.configure(services.builder)
        self._runner.configure(services.runner)
        self._slowdown = services.slowdown

    def measure(
        self, candidates: Sequence[Candidate], deadline: float
    ) -> Iterator[tuple[Candidate, Result]]:
        # Building must leave time to run what it has built.
        built = self._build(candidates, monotonic() + 0.6 * (deadline - monotonic()), deadline)
        with suppress(_OutOfTime):
            for number, build in sorted(built.items()):
                start = monotonic() - build.seconds
                try:
                    with self._stopwatch.phase("check and time"):
                        costs = self._run("trial", build.binary, deadline=deadline)
                    result = Result(costs, elapsed=monotonic() - start, timestamp=time())
                except TrialFailure as failure:
                    result = failure.result(monotonic() - start)
                yield candidates[number], result

    def check(
        self, candidates: Sequence[Candidate], deadline: float = inf
    ) -> Iterator[tuple[Candidate, Accuracy | TrialFailure]]:
        """Those that the deadline cuts off have no outcome."""
        with suppress(_OutOfTime):
            for number, build in sorted(self._build(candidates, deadline, deadline).items()):
                try:
                    with self._stopwatch.phase("check"):
                        outcome = self._run("check", build.binary, deadline=deadline)
                except TrialFailure as failure:
                    outcome = failure
                yield candidates[number], outcome

    def race(
        self, candidates: Sequence[Candidate], deadline: float, overrun: float = _RACE_OVERRUN
    ) -> list[Result | None]:
        end = deadline + overrun
        entrants = dict(sorted(self._build(candidates, end, end).items()))
        results: dict[int, Result] = {}
        with suppress(_OutOfTime):
            while entrants:
                self._heat(entrants, results, deadline, end)
        finished = all(r.error or r.costs for r in results.values())
        return [results.get(n) if finished else None for n in range(len(candidates))]

    def _heat(
        self, entrants: dict[int, _Built], results: dict[int, Result], deadline: float, end: float
    ) -> None:
        """Empties `entrants`, or on a failure, which may have cost the worker, removes just one."""
        number = 0
        try:
            results.update({n: Result([], elapsed=b.seconds) for n, b in entrants.items()})
            for slot, number in enumerate(entrants):
                self._run("hold", slot, entrants[number].binary, deadline=end)
            for done in range(_MOST_ROUNDS):
                if done >= _FEWEST_ROUNDS and monotonic() > deadline:
                    break
                for slot, number in enumerate(entrants):
                    results[number].costs.append(self._run("sample", slot, deadline=end))
                    results[number].timestamp = time()
            entrants.clear()
        except TrialFailure as failure:
            results[number] = failure.result(entrants.pop(number).seconds)

    def untuned(self, deadline: float) -> Untuned | None:
        builder = self._builders[0]
        with suppress(WorkerError, TrialFailure, _OutOfTime):
            builder.submit("build_untuned")
            if built := builder.result(min(deadline, monotonic() + self._timeouts.build)):
                binary, share = built
                seconds = self._run("time_unchecked", binary, deadline=deadline)
                return Untuned(seconds / share, share == 1)
        return None

    def _run(self, method: str, *arguments: object, deadline: float = inf) -> Any:
        if monotonic() >= deadline:
            raise _OutOfTime
        self._runner.submit(method, *arguments)
        timeout = monotonic() + self._timeouts.run * self._slowdown
        try:
            return self._runner.result(min(deadline, timeout))
        except WorkerTimeout:
            if deadline < timeout:
                raise _OutOfTime from None
            message = f"it ran for longer than --run-timeout, {self._timeouts.run:g} s"
            message += f", times {self._slowdown:g} for the emulator" * (self._slowdown != 1)
            raise TrialFailure(ErrorKind.RUN_TIMEOUT, message) from None
        except WorkerError as error:
            if isinstance(error.cause, DeviceError):  # It may have spoilt the whole process.
                self._runner.restart()
            raise TrialFailure(
                _KINDS.get(type(error.cause), ErrorKind.RUNTIME), str(error)
            ) from None

    def _build(
        self, candidates: Sequence[Candidate], last_start: float = inf, deadline: float = inf
    ) -> dict[int, _Built]:
        waiting, idle = list(enumerate(candidates))[::-1], list(self._builders)
        jobs: dict[Worker, tuple[int, float]] = {}
        built: dict[int, _Built] = {}
        limit = self._timeouts.build
        with self._stopwatch.phase("build"):
            while monotonic() < deadline:
                while waiting and idle and (monotonic() < last_start or not (built or jobs)):
                    (number, candidate), worker = waiting.pop(), idle.pop()
                    worker.submit("build", candidate)
                    jobs[worker] = number, monotonic()
                if not jobs:
                    break
                soonest = min(deadline, *(start + limit for _, start in jobs.values()))
                ready = wait([w.connection for w in jobs], min(max(soonest - monotonic(), 0), 60))
                for worker, (number, start) in list(jobs.items()):
                    if worker.connection in ready or monotonic() >= start + limit:
                        built[number] = _Built(self._binary_from(worker), monotonic() - start)
                        del jobs[worker]
                        idle.append(worker)
            for worker in jobs:  # Cut off by the deadline; most builds are done in a moment.
                with suppress(WorkerError):
                    worker.result(deadline + 0.2)
        return built

    def _binary_from(self, worker: Worker) -> Binary | TrialFailure:
        try:
            binary: Binary = worker.result(monotonic())
        except WorkerTimeout:
            message = f"it compiled for longer than --build-timeout, {self._timeouts.build:g} s"
            return TrialFailure(ErrorKind.BUILD_TIMEOUT, message)
        except WorkerError as error:
            if kind := _KINDS.get(type(error.cause)):
                return TrialFailure(kind, str(error), error.cause)
            return TrialFailure(ErrorKind.COMPILE_HOST, f"a fault in the compiler: {error}")
        return binary
