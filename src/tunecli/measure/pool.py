"""The worker processes of one machine. Building and running take turns, so that nothing disturbs
a kernel while it is timed."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from math import inf
from multiprocessing.connection import wait
from time import monotonic
from typing import Any, cast
from uuid import uuid4

from tunecli.errors import CheckError, DeviceCompileError, DeviceError, ScheduleError, SpillError
from tunecli.measure.failure import OutOfTime, TrialFailure
from tunecli.measure.messages import BuildCandidate, BuildUntuned, RunnerRequest, T
from tunecli.measure.trial_setup import Binary, Factory, Timeouts, Trial, TrialSetup
from tunecli.measure.worker import POLL_SECONDS, Worker, WorkerError, WorkerTimeout
from tunecli.records.record import ErrorKind, Identity, Phase
from tunecli.stopwatch import Stopwatch
from tunecli.target.host import this_host

_KINDS: dict[type, ErrorKind] = {
    ScheduleError: ErrorKind.INSTANTIATION,
    DeviceCompileError: ErrorKind.COMPILE_DEVICE,
    SpillError: ErrorKind.COMPILE_DEVICE,
    CheckError: ErrorKind.WRONG_ANSWER,
}
_MOST_BUILDERS = 8
# The seconds that a request may run past a deadline, since ending it means starting a new worker.
_GRACE = 0.25


@dataclass(frozen=True)
class Built:
    """`seconds` is how long it took to build. A runner knows a binary by its `name`."""

    setup: TrialSetup
    binary: Binary
    seconds: float
    name: str = field(default_factory=lambda: uuid4().hex)


class Pool(AbstractContextManager["Pool"]):
    def __init__(self, timeouts: Timeouts, stopwatch: Stopwatch, builders: int = 0) -> None:
        self.timeouts, self.stopwatch = timeouts, stopwatch
        count = min(builders or _MOST_BUILDERS, this_host().cores, _MOST_BUILDERS)
        self._builders, self._runner = [Worker() for _ in range(count)], Worker()
        self._started: dict[Identity, Worker] = {}

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        for worker in (*self._builders, self._runner):
            worker.close()

    def run(
        self, phase: Phase, runner: Factory, request: RunnerRequest[T], end: float, scale: float
    ) -> T:
        """Raises OutOfTime past `end`. The run timeout is multiplied by `scale`."""
        if monotonic() >= end:
            raise OutOfTime
        try:
            self._runner.submit(runner, request)
            return cast(T, self._runner.result(end + _GRACE, self.timeouts.run * scale))
        except WorkerTimeout as timeout:
            if timeout.is_late:
                raise OutOfTime from None
            message = f"it ran for longer than --run-timeout, {self.timeouts.run:g} s"
            if scale != 1:
                message += f", times {scale:g} for the emulator"
            raise TrialFailure(ErrorKind.RUN_TIMEOUT, phase, message) from None
        except WorkerError as error:
            if isinstance(error.cause, DeviceError):  # A GPU fault spoils the process's context.
                self._runner.restart()
            kind = _KINDS.get(type(error.cause), ErrorKind.RUNTIME)
            raise TrialFailure(kind, phase, str(error)) from None

    def build_untuned(self, builder: Factory, deadline: float) -> Any:
        """The builder's answer, or None if it fails."""
        with suppress(WorkerError):
            self._builders[0].submit(builder, BuildUntuned())
            return self._builders[0].result(deadline, self.timeouts.build)

    def start_building(self, trials: Iterable[Trial]) -> None:
        """Gives each builder one of the trials. The next call must be a `build`."""
        for trial, worker in zip(trials, self._builders):
            with suppress(WorkerError):
                worker.submit(trial.setup.builder, BuildCandidate(trial.candidate))
                self._started[trial.candidate.identity] = worker

    def build(
        self, trials: Mapping[int, Trial], last_start: float = inf, deadline: float = inf
    ) -> dict[int, Built | TrialFailure]:
        """Omits what is not done by `deadline`. Only the first build starts past `last_start`."""
        waiting: list[tuple[int, Trial]] = []
        running: dict[Worker, tuple[int, float]] = {}
        for number, trial in reversed(list(trials.items())):
            if worker := self._started.pop(trial.candidate.identity, None):
                running[worker] = number, monotonic()
            else:
                waiting.append((number, trial))
        while self._started:  # A build that nobody wants must not run while a kernel is timed.
            self._started.popitem()[1].restart()
        idle = [worker for worker in self._builders if worker not in running]
        done: dict[int, Built | TrialFailure] = {}
        limit = self.timeouts.build
        with self.stopwatch.phase("build"):
            while monotonic() < deadline:
                while waiting and idle and (monotonic() < last_start or not (done or running)):
                    (number, trial), worker = waiting.pop(), idle.pop()
                    try:
                        worker.submit(trial.setup.builder, BuildCandidate(trial.candidate))
                        running[worker] = number, monotonic()
                    except WorkerError as error:
                        done[number] = build_failure(error)
                        idle.append(worker)
                if not running:
                    break
                pause = min(max(deadline - monotonic(), 0), POLL_SECONDS)
                ready = wait([worker.connection for worker in running], pause)
                for worker, (number, start) in list(running.items()):
                    if worker.connection in ready or worker.timer.seconds() > limit:
                        done[number] = self._collect(worker, trials[number].setup, start)
                        del running[worker]
                        idle.append(worker)
            for worker in running:
                with suppress(WorkerError):
                    worker.result(deadline + _GRACE)
        return done

    def _collect(self, worker: Worker, setup: TrialSetup, start: float) -> Built | TrialFailure:
        try:
            binary = worker.result(limit=self.timeouts.build)
            return Built(setup, binary, max(monotonic() - start, worker.cpu_seconds))
        except WorkerTimeout:
            message = f"it compiled for longer than --build-timeout, {self.timeouts.build:g} s"
            failure = TrialFailure(ErrorKind.BUILD_TIMEOUT, Phase.BUILD, message)
        except WorkerError as error:
            failure = build_failure(error)
        failure.spent = monotonic() - start
        return failure


def build_failure(error: WorkerError) -> TrialFailure:
    if kind := _KINDS.get(type(error.cause)):
        return TrialFailure(kind, Phase.BUILD, str(error), error.cause)
    if error.killed:
        return TrialFailure(ErrorKind.UNKNOWN, Phase.BUILD, str(error))
    return TrialFailure(ErrorKind.COMPILE_HOST, Phase.BUILD, f"a fault in the compiler: {error}")
