"""Measures the candidates of one task on those workers of a cluster that match it.

Candidates go out in batches. A batch whose worker leaves is sent to another, so no trial is lost.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import inf
from time import monotonic, sleep
from typing import Any
from uuid import uuid4

from tunecli.errors import ClusterError, TunecliError
from tunecli.measure.cluster.connection import ClusterWorker, Connection
from tunecli.measure.cluster.remote import Baseline, BatchKind, BatchRequest
from tunecli.measure.failure import TrialFailure
from tunecli.measure.local import NEW_BASELINE_SPEEDUP, Untuned
from tunecli.measure.trial_setup import SetupOf, Timeouts, Trial, set_up_trials
from tunecli.records.record import Candidate, Result
from tunecli.reference.compare import Accuracy
from tunecli.stopwatch import Stopwatch

_POLL = 0.25
# The seconds to wait for a new worker when none is left, and for an answer past its deadline.
_REJOIN_WAIT, _ANSWER_WAIT = 30, 2.5
_MOST_ATTEMPTS = 5

# Names the machine or GPU that a worker must lock to time the task; None if it does not match.
LockOf = Callable[[ClusterWorker], str | None]


@dataclass(eq=False)
class _Batch:
    kind: BatchKind
    trials: list[Trial]
    deadline: float
    worker: ClusterWorker | None = None
    future: Any = None
    attempts: int = 0

    def unassign(self) -> None:
        if self.worker:
            self.worker.load -= 1
            self.future.release()
        self.worker = self.future = None


class ClusterMeasurer:
    def __init__(
        self,
        connection: Connection,
        lock_of: LockOf,
        timeouts: Timeouts,
        stopwatch: Stopwatch,
        setup_of: SetupOf,
    ) -> None:
        self._connection, self._lock_of, self._setup_of = connection, lock_of, setup_of
        self._timeouts, self._stopwatch, self._name = timeouts, stopwatch, uuid4().hex
        self._baseline: Trial | None = None
        self._baseline_seconds = inf
        self._pending: list[_Batch] = []
        self._matched_at = monotonic()
        connection.tasks.append(self._name)

    @property
    def width(self) -> int:
        sizes = {self._lock_of(each): _batch_size(each) for each in self._matching()}
        return sum(sizes.values())

    @property
    def in_flight(self) -> int:
        return sum(len(batch.trials) for batch in self._pending)

    def build_ahead(self, candidates: Sequence[Candidate]) -> int:
        """The batches in flight keep the workers busy already."""
        return 0

    def set_baseline(self, candidate: Candidate, seconds: float) -> None:
        """Every worker gets the same baseline kernel, which makes their times comparable."""
        trials, _ = set_up_trials([candidate], self._setup_of)
        if trials:
            self._baseline, self._baseline_seconds = trials[0], seconds

    def measure(
        self, candidates: Sequence[Candidate], deadline: float
    ) -> Iterator[tuple[Candidate, Result]]:
        """Returns while there is still work for every worker, so that the search can go on."""
        accepted, refusals = set_up_trials(candidates, self._setup_of)
        yield from ((candidates[n], failure.result()) for n, failure in refusals.items())
        trials, size = list(accepted.values()), min(map(_batch_size, self._matching()), default=1)
        for start in range(0, len(trials), size):
            self._pending.append(_Batch(BatchKind.MEASURE, trials[start : start + size], deadline))
        # Until a kernel has been timed the search has nothing to learn from, so it waits for all.
        ahead = max(self.width, len(trials)) if candidates and self._baseline else 0
        answers = self._answers(self._pending, lambda: self.in_flight <= ahead, deadline)
        for batch, outcomes in answers:
            own = {trial.candidate.identity: trial.candidate for trial in batch.trials}
            for copy, result in outcomes:
                if NEW_BASELINE_SPEEDUP * (result.seconds or inf) < self._baseline_seconds:
                    self.set_baseline(own[copy.identity], result.steady_seconds)
                yield own[copy.identity], result

    def check(
        self, candidates: Sequence[Candidate], deadline: float = inf
    ) -> Iterator[tuple[Candidate, Accuracy | TrialFailure]]:
        trials, refusals = set_up_trials(candidates, self._setup_of)
        yield from ((candidates[n], failure) for n, failure in refusals.items())
        yield from self._run(BatchKind.CHECK, trials, deadline)

    def race(self, candidates: Sequence[Candidate], deadline: float) -> list[Result | None]:
        trials, refusals = set_up_trials(candidates, self._setup_of)
        results = {n: failure.result() for n, failure in refusals.items()}
        results.update(zip(trials, self._run(BatchKind.RACE, trials, deadline)))
        return [results.get(n) for n in range(len(candidates))]

    def untuned(self, candidate: Candidate, deadline: float) -> Untuned | None:
        trials, _ = set_up_trials([candidate], self._setup_of)
        return next(iter(self._run(BatchKind.UNTUNED, trials, deadline)), None)

    def _run(self, kind: BatchKind, trials: dict[int, Trial], deadline: float) -> list[Any]:
        """Sends the trials as one batch, and waits for it."""
        batches = [_Batch(kind, list(trials.values()), deadline)] if trials else []
        answers = self._answers(batches, lambda: False, deadline)
        return [outcome for _, outcomes in answers for outcome in outcomes]

    def _answers(
        self, batches: list[_Batch], enough: Callable[[], bool], deadline: float
    ) -> Iterator[tuple[_Batch, Any]]:
        """Removes and yields each batch as it is answered; one that is overdue has no outcomes."""
        while batches:
            with self._stopwatch.phase("waiting for workers"):
                self._dispatch(batches)
                futures = [batch.future for batch in batches if batch.future]
                if not any(future.done() for future in futures):
                    if enough():
                        return
                    self._connection.wait(futures, _POLL) if futures else sleep(_POLL)
            for batch in list(batches):
                outcomes = self._outcomes(batch) if batch.future and batch.future.done() else None
                if outcomes is not None or monotonic() > deadline + _ANSWER_WAIT:
                    batches.remove(batch)
                    batch.unassign()
                    yield batch, outcomes or []

    def _outcomes(self, batch: _Batch) -> Any:
        """None if the batch must be sent again."""
        worker, outcomes, failure = batch.worker, None, None
        assert worker is not None
        try:
            # Without a timeout this would wait forever for a result lost with its worker.
            if (outcomes := batch.future.result(timeout=_REJOIN_WAIT / 6)) is None:
                worker.stored.clear()
        except TunecliError:
            raise
        except Exception as error:
            failure = error
        batch.unassign()
        batch.attempts += 1
        if outcomes is None and batch.attempts >= _MOST_ATTEMPTS:
            raise ClusterError(f"the worker {worker.address} keeps failing: {failure!r}")
        return outcomes

    def _dispatch(self, batches: Sequence[_Batch]) -> None:
        workers = self._matching()
        if workers:
            self._matched_at = monotonic()
        elif monotonic() > self._matched_at + _REJOIN_WAIT:
            raise ClusterError(
                f"the last worker that matches left {self._connection.address} {_REJOIN_WAIT} s "
                "ago; start one and run again to resume"
            )
        for batch in batches:
            if batch.worker and batch.worker.gone:
                batch.unassign()
            if workers and not batch.future:
                self._send(batch, min(workers, key=lambda one: self._load(one, workers)))

    def _load(self, worker: ClusterWorker, workers: Sequence[ClusterWorker]) -> tuple[int, int]:
        """That of all workers that share its lock, and then its own."""
        lock = self._lock_of(worker)
        return sum(x.load for x in workers if self._lock_of(x) == lock), worker.load

    def _send(self, batch: _Batch, worker: ClusterWorker) -> None:
        needed, baseline = batch.trials, None
        if self._baseline and batch.kind is BatchKind.MEASURE:
            needed = [*needed, self._baseline]
            baseline = Baseline(self._baseline.candidate, self._baseline_seconds)
        request = BatchRequest(
            self._name,
            batch.kind,
            [trial.candidate for trial in batch.trials],
            {trial.candidate.identity: trial.setup.runner.name for trial in needed},
            baseline,
            self._timeouts,
            self._lock_of(worker) or "",
            batch.deadline - monotonic(),
        )
        setups = {trial.setup.runner.name: trial.setup for trial in needed}
        batch.future = self._connection.send(worker, request, setups)
        if batch.future:
            batch.worker, worker.load = worker, worker.load + 1

    def _matching(self) -> list[ClusterWorker]:
        return [each for each in self._connection.workers() if self._lock_of(each)]


def _batch_size(worker: ClusterWorker) -> int:
    """Two builds for each of its builders."""
    return 2 * min(max(worker.hardware.host.cores, 2), 8)
