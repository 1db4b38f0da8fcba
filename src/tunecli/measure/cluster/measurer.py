"""Measures the candidates of one task on those workers of a cluster that match it.

Candidates go out in batches. A batch whose worker leaves is sent to another, so no trial is lost.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import inf
from time import monotonic, sleep
from typing import Any
from uuid import uuid4

from tunecli.errors import ClusterError, TunecliError
from tunecli.measure.cluster.connection import Connection, Station
from tunecli.measure.cluster.remote import Hardware, Job
from tunecli.measure.failure import OutOfTime, TrialFailure
from tunecli.measure.local import OUTDATED, Untuned
from tunecli.measure.trial_setup import Timeouts, TrialSetup
from tunecli.records.record import Candidate, Result
from tunecli.reference.compare import Accuracy
from tunecli.stopwatch import Stopwatch

_POLL = 0.25
# How long to wait: for a worker to come back when none is left, and for an answer past a deadline.
_PATIENCE, _LATENESS = 30, 2.5
_MOST_ATTEMPTS = 5

# Where a worker would have to be alone to time the task; None if it does not match the task.
Place = Callable[[Hardware], str | None]


@dataclass(eq=False)
class _Batch:
    method: str
    jobs: list[tuple[Candidate, TrialSetup]]
    deadline: float
    station: Station | None = None
    future: Any = None
    attempts: int = 0


class ClusterMeasurer:
    def __init__(
        self,
        connection: Connection,
        place: Place,
        services: Callable[[Candidate], TrialSetup],
        timeouts: Timeouts,
        stopwatch: Stopwatch,
    ) -> None:
        self._connection, self._place, self._services = connection, place, services
        self._timeouts, self._stopwatch, self._name = timeouts, stopwatch, uuid4().hex
        self._anchor: tuple[Candidate, TrialSetup, float] | None = None
        self._flying: list[_Batch] = []
        self._matched_at = monotonic()
        connection.tasks.append(self._name)

    @property
    def width(self) -> int:
        places = {self._place(each.hardware): _batch_size(each) for each in self._matching()}
        return sum(places.values())

    @property
    def in_flight(self) -> int:
        return sum(len(batch.jobs) for batch in self._flying)

    def set_baseline(self, candidate: Candidate, seconds: float) -> None:
        """Every worker gets the same yardstick, which makes their times comparable."""
        for each, services in self._admitted([candidate])[0]:
            self._anchor = each, services, seconds

    def measure(
        self, candidates: Sequence[Candidate], deadline: float
    ) -> Iterator[tuple[Candidate, Result]]:
        """Returns while there is still work for every worker, so that the search can go on."""
        jobs, failures = self._admitted(candidates)
        yield from ((candidate, failure.result()) for candidate, failure in failures)
        size = min(map(_batch_size, self._matching()), default=1)
        for start in range(0, len(jobs), size):
            self._flying.append(_Batch("measure", jobs[start : start + size], deadline))
        # With no kernel yet there is nothing to learn from, and so no reason to run ahead.
        ahead = max(self.width, len(jobs)) if candidates and self._anchor else 0
        for batch, outcomes in self._answers(
            self._flying, lambda: self.in_flight <= ahead, deadline
        ):
            own = {candidate.identity: candidate for candidate, _ in batch.jobs}
            for candidate, result in outcomes:
                usual = self._anchor[2] if self._anchor else inf
                if result.seconds and OUTDATED * result.seconds < usual:
                    self.set_baseline(own[candidate.identity], result.steady_seconds)
                yield own[candidate.identity], result

    def check(
        self, candidates: Sequence[Candidate], deadline: float = inf
    ) -> Iterator[tuple[Candidate, Accuracy | TrialFailure]]:
        jobs, failures = self._admitted(candidates)
        yield from failures
        yield from self._call("check", jobs, deadline)

    def race(self, candidates: Sequence[Candidate], deadline: float) -> list[Result | None]:
        jobs, failures = self._admitted(candidates)
        results = {candidate: failure.result() for candidate, failure in failures}
        results.update(
            zip((candidate for candidate, _ in jobs), self._call("race", jobs, deadline))
        )
        return list(map(results.get, candidates))

    def untuned(self, candidate: Candidate, deadline: float) -> Untuned | None:
        return next(iter(self._call("untuned", self._admitted([candidate])[0], deadline)), None)

    def _admitted(
        self, candidates: Sequence[Candidate]
    ) -> tuple[list[tuple[Candidate, TrialSetup]], list[tuple[Candidate, TrialFailure]]]:
        jobs, failures = [], []
        for candidate in candidates:
            try:
                jobs.append((candidate, self._services(candidate)))
            except TrialFailure as failure:
                failures.append((candidate, failure))
            except OutOfTime:
                break
        return jobs, failures

    def _call(self, method: str, jobs: list[tuple[Candidate, TrialSetup]], deadline: float) -> Any:
        batches = [_Batch(method, jobs, deadline)] * bool(jobs)
        answers = self._answers(batches, lambda: False, deadline)
        return [outcome for _, outcomes in answers for outcome in outcomes]

    def _answers(
        self, batches: list[_Batch], enough: Callable[[], bool], deadline: float
    ) -> Iterator[tuple[_Batch, Any]]:
        """Takes each batch out of the list as it is answered, or once it is far too late."""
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
                if outcomes is not None or monotonic() > deadline + _LATENESS:
                    batches.remove(batch)
                    _recall(batch)
                    yield batch, outcomes or []

    def _outcomes(self, batch: _Batch) -> Any:
        """None if the batch must be sent again."""
        station, outcomes, failure = batch.station, None, None
        assert station is not None
        try:
            # A result that is lost with its worker would be waited for, so not for long.
            if (outcomes := batch.future.result(timeout=_PATIENCE / 6)) is None:
                station.stored.clear()
        except TunecliError:
            raise
        except Exception as error:
            failure = error
        _recall(batch)
        batch.attempts += 1
        if outcomes is None and batch.attempts >= _MOST_ATTEMPTS:
            raise ClusterError(f"the worker {station.address} keeps failing: {failure!r}")
        return outcomes

    def _dispatch(self, batches: Sequence[_Batch]) -> None:
        stations = self._matching()
        if stations:
            self._matched_at = monotonic()
        elif monotonic() > self._matched_at + _PATIENCE:
            raise ClusterError(
                f"the last worker that matches left {self._connection.address} {_PATIENCE} s ago; "
                "start one and run again to resume"
            )
        for batch in batches:
            if batch.station and batch.station.gone:
                _recall(batch)
            if stations and not batch.future:
                self._send(batch, min(stations, key=lambda one: self._busyness(one, stations)))

    def _busyness(self, station: Station, stations: Sequence[Station]) -> tuple[int, int]:
        place = self._place(station.hardware)
        return sum(x.load for x in stations if self._place(x.hardware) == place), station.load

    def _send(self, batch: _Batch, station: Station) -> None:
        anchor = self._anchor if batch.method == "measure" else None
        needed = [services for _, services in batch.jobs] + ([anchor[1]] if anchor else [])
        job = Job(
            self._name,
            batch.method,
            [candidate for candidate, _ in batch.jobs],
            [services.runner.name for _, services in batch.jobs],
            anchor and (anchor[0], anchor[1].runner.name, anchor[2]),
            self._timeouts,
            self._place(station.hardware) or "",
            batch.deadline - monotonic(),
        )
        batch.future = self._connection.send(station, job, {x.runner.name: x for x in needed})
        if batch.future:
            batch.station, station.load = station, station.load + 1

    def _matching(self) -> list[Station]:
        return [each for each in self._connection.stations() if self._place(each.hardware)]


def _batch_size(station: Station) -> int:
    """Two builds for each of its builders."""
    return 2 * min(max(station.hardware.host.cores, 2), 8)


def _recall(batch: _Batch) -> None:
    if batch.station:
        batch.station.load -= 1
        batch.future.release()
    batch.station = batch.future = None
