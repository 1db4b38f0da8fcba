"""Measures the candidates of one task on this machine.

A shared machine changes its speed by a factor of two from one second to the next. So a candidate is
timed in turns with a *yardstick*, a fast kernel of the same task, which slows down as it does. The
yardstick's time over its usual one is the *pace*, which the search divides the candidate's by.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from statistics import median
from time import monotonic, time
from typing import Any

from tunecli.measure.failure import OutOfTime, TrialFailure
from tunecli.measure.pool import Built, Job, Pool
from tunecli.measure.trial_setup import TrialSetup
from tunecli.records.record import LONG_RUN, Candidate, Identity, Phase, Result
from tunecli.reference.compare import Accuracy

_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 21
# How long past its deadline a race may take to get in its fewest rounds.
_RACE_OVERRUN = 1.0
# In seconds: the samples of a trial, and the range of those of a race.
_SAMPLE, _SHORTEST_HEAT, _LONGEST_HEAT = 1e-3, 3e-3, 50e-3
# A first run is slow for reasons that pass, which matter only for short kernels.
_COLD_START = 1e-3
# As multiples of the best time: what is timed just once, and what is timed with care.
_HOPELESS, _CONTENDER = 4, 1.12
# A kernel that is this many times as fast as the yardstick takes its place.
OUTDATED = 1.4
_KEPT_BINARIES = 32
_FEW_RUNS = 100


@dataclass(frozen=True)
class Untuned:
    """The time of the loops as written; scaled up from a part of them unless `measured`."""

    seconds: float
    measured: bool


@dataclass(frozen=True)
class _Timed:
    built: Built
    seconds: float


class LocalMeasurer:
    """`services` may raise a TrialFailure, for a candidate that is not to be built at all."""

    width, in_flight = 1, 0

    def __init__(self, pool: Pool, services: Callable[[Candidate], TrialSetup]) -> None:
        self._pool, self._services = pool, services
        self._yardstick: _Timed | None = None
        self._best = inf
        self._leaders: dict[Identity, _Timed] = {}

    @property
    def is_anchored(self) -> bool:
        return self._yardstick is not None

    def set_baseline(self, candidate: Candidate, seconds: float) -> None:
        for built in self._build([candidate]).values():
            if isinstance(built, Built):
                self._yardstick, self._best = _Timed(built, seconds), seconds

    def measure(
        self, candidates: Sequence[Candidate], deadline: float
    ) -> Iterator[tuple[Candidate, Result]]:
        # Building must leave time to run what it has built.
        builds = self._build(candidates, monotonic() + 0.7 * (deadline - monotonic()), deadline)
        with suppress(OutOfTime):
            for number, built in builds.items():
                if isinstance(built, TrialFailure):
                    yield candidates[number], built.result()
                    continue
                if monotonic() + self._best > deadline and self._best < inf:
                    return
                start = monotonic() - built.seconds
                try:
                    with self._pool.stopwatch.phase("check and time"):
                        seconds, pace = self._trial(built, deadline)
                    result = Result([seconds], elapsed=monotonic() - start, timestamp=time())
                    result.pace = pace
                    self._remember(candidates[number], _Timed(built, seconds / pace))
                except TrialFailure as failure:
                    result = failure.result(monotonic() - start)
                yield candidates[number], result

    def _trial(self, built: Built, deadline: float) -> tuple[float, float]:
        """The least time, and the pace then. The further behind the best, the fewer samples."""
        yardstick, first = self._yardstick, self._hold(built, deadline)
        # With time for only a few runs, each goes to another candidate. The further checks are
        # then left to the end of the search.
        if first > LONG_RUN and first * _FEW_RUNS > deadline - monotonic():
            return first, 1.0
        self._check_further(built, deadline)
        if first > _HOPELESS * self._best + _COLD_START:
            return first, 1.0
        pair = [built, *([yardstick.built] if yardstick else ())]
        times, ratios = [], []
        for turn in range(3 if first < 5 * _COLD_START else 2):
            warm = turn == 0 and first > 5 * _COLD_START
            times.append(first if warm else self._sample(built, _SAMPLE, pair, deadline))
            if yardstick and (beside := self._yardstick_now(pair, deadline)):
                ratios.append(times[-1] / beside * yardstick.seconds)
            if min(ratios or times) > _CONTENDER * self._best:
                break
        return min(times), min(times) / median(ratios) if ratios else 1.0

    def _yardstick_now(self, pair: list[Built], deadline: float) -> float | None:
        try:
            return self._sample(pair[-1], _SAMPLE, pair, deadline)
        except TrialFailure:  # Which is no fault of the candidate beside it.
            self._yardstick = None
            return None

    def _remember(self, candidate: Candidate, timed: _Timed) -> None:
        self._best = min(self._best, timed.seconds)
        # It is seldom changed, since each change carries one measurement's error into all later.
        if self._yardstick is None or OUTDATED * timed.seconds < self._yardstick.seconds:
            self._yardstick = timed
        self._leaders[candidate.identity] = timed
        if len(self._leaders) > _KEPT_BINARIES:
            del self._leaders[max(self._leaders, key=lambda key: self._leaders[key].seconds)]

    def check(
        self, candidates: Sequence[Candidate], deadline: float = inf
    ) -> Iterator[tuple[Candidate, Accuracy | TrialFailure]]:
        """Those that the deadline cuts off have no outcome."""
        with suppress(OutOfTime):
            for number, built in self._build(candidates, deadline, deadline).items():
                outcome: Any = built
                try:
                    with self._pool.stopwatch.phase("check"):
                        if isinstance(built, Built):
                            outcome = self._call(Phase.CHECK, built, deadline, "check")
                            self._check_further(built, deadline)
                except TrialFailure as failure:
                    outcome = failure
                yield candidates[number], outcome

    def race(
        self, candidates: Sequence[Candidate], deadline: float, overrun: float = _RACE_OVERRUN
    ) -> list[Result | None]:
        end = deadline + overrun
        builds = self._build(candidates, end, end)
        entrants = {n: built for n, built in builds.items() if isinstance(built, Built)}
        results = {n: x.result() for n, x in builds.items() if isinstance(x, TrialFailure)}
        with suppress(OutOfTime):
            while entrants:
                self._heat(entrants, results, deadline, end)
        finished = all(r.error or r.costs for r in results.values())
        return [results.get(n) if finished else None for n in range(len(candidates))]

    def _heat(
        self, entrants: dict[int, Built], results: dict[int, Result], deadline: float, end: float
    ) -> None:
        """Empties `entrants`, or on a failure, which may have cost the worker, removes just one."""
        number, field = 0, list(entrants.values())
        try:
            results.update({n: Result([], elapsed=b.seconds) for n, b in entrants.items()})
            for number in entrants:
                self._check_further(entrants[number], end)
                self._hold(entrants[number], end, field)
            share = (deadline - monotonic()) / (_MOST_ROUNDS * len(field))
            duration = min(max(share, _SHORTEST_HEAT), _LONGEST_HEAT)
            for done in range(_MOST_ROUNDS):
                if done >= _FEWEST_ROUNDS and monotonic() > deadline:
                    break
                for number, built in entrants.items():
                    results[number].costs.append(self._sample(built, duration, field, end))
                    results[number].timestamp = time()
            for number, built in entrants.items():
                results[number].noise = self._call(Phase.TIMING, built, end, "noise", built.name)
            entrants.clear()
        except TrialFailure as failure:
            results[number] = failure.result(entrants.pop(number).seconds)

    def untuned(self, candidate: Candidate, deadline: float) -> Untuned | None:
        """Of the definition that `candidate` schedules."""
        with suppress(TrialFailure, OutOfTime):
            services = self._services(candidate)
            if answer := self._pool.ask_builder(services.builder, "build_untuned", deadline):
                binary, share = answer
                built = Built(services, binary, 0)
                seconds = self._call(Phase.TIMING, built, deadline, "time_unchecked")
                return Untuned(seconds / share, share == 1)
        return None

    def _hold(self, built: Built, deadline: float, beside: Sequence[Built] = ()) -> float:
        """Checks a kernel on the first case, and returns the time of that run."""
        beside = beside or ([self._yardstick.built] if self._yardstick else [])
        names = [each.name for each in beside]
        return float(self._call(Phase.CHECK, built, deadline, "hold", built.name, names))

    def _check_further(self, built: Built, deadline: float) -> None:
        services = built.services
        for checker in services.checkers:
            call = ("hold", built.binary, built.name, ())
            self._pool.run(Phase.CHECK, checker, call, deadline, services.timeout_scale)

    def _sample(
        self, built: Built, duration: float, beside: Sequence[Built], deadline: float
    ) -> float:
        arguments = built.name, [each.name for each in beside], duration
        return float(self._call(Phase.TIMING, built, deadline, "sample", *arguments))

    def _call(self, phase: Phase, built: Built, deadline: float, method: str, *more: Any) -> Any:
        services, call = built.services, (method, built.binary, *more)
        return self._pool.run(phase, services.runner, call, deadline, services.timeout_scale)

    def _build(
        self, candidates: Sequence[Candidate], last_start: float = inf, deadline: float = inf
    ) -> dict[int, Built | TrialFailure]:
        """In order, by position. What was built before is not built again."""
        done: dict[int, Built | TrialFailure] = {}
        jobs: dict[int, Job] = {}
        for number, candidate in enumerate(candidates):
            try:
                services = self._services(candidate)
            except TrialFailure as failure:
                done[number] = failure
                continue
            except OutOfTime:
                break
            if known := self._leaders.get(candidate.identity):
                done[number] = Built(services, known.built.binary, known.built.seconds)
            else:
                jobs[number] = services, candidate
        built = self._pool.build(list(jobs.values()), last_start, deadline)
        done |= {number: built[n] for n, number in enumerate(jobs) if n in built}
        return dict(sorted(done.items()))
