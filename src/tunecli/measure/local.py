"""Measures the candidates of one task on this machine.

A shared machine's speed can halve from one second to the next. So a candidate is timed in turns
with a baseline kernel of the same task, which slows down as much. The baseline's time over its
usual time is the slowdown. It is stored as `Result.pace`, and the search divides times by it.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from statistics import median
from time import monotonic, time

from tunecli.measure import messages
from tunecli.measure.failure import OutOfTime, TrialFailure
from tunecli.measure.messages import RunnerRequest, T
from tunecli.measure.pool import Built, Pool
from tunecli.measure.trial_setup import SetupOf, set_up_trials
from tunecli.records.record import LONG_RUN, Candidate, Identity, Phase, Result
from tunecli.reference.compare import Accuracy

_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 21
# The seconds that a race may run past its deadline to complete its fewest rounds.
_RACE_OVERRUN = 1.0
# The seconds of one sample in a trial, and their range in a race.
_SAMPLE, _SHORTEST_RACE_SAMPLE, _LONGEST_RACE_SAMPLE = 1e-3, 3e-3, 50e-3
# The seconds that cold caches and page faults may add to a first run.
_COLD_START = 1e-3
# Multiples of the best time. Above the first a kernel is run once; above the second sampling stops.
_FAR_BEHIND, _CONTENDER = 4, 1.12
# A kernel this many times as fast as the baseline becomes the baseline. That is kept rare, since
# each change carries one measurement's error into all later times.
NEW_BASELINE_SPEEDUP = 1.4
# About as many as the other cores can build in the time of one round's search.
_BUILT_AHEAD = 2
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
    width, in_flight = 1, 0

    def __init__(self, pool: Pool, setup_of: SetupOf) -> None:
        self._pool, self.setup_of = pool, setup_of
        self.baseline: _Timed | None = None
        self._best = inf
        self._leaders: dict[Identity, _Timed] = {}

    def build_ahead(self, candidates: Sequence[Candidate]) -> int:
        self._pool.start_building(set_up_trials(candidates, self.setup_of)[0].values())
        return _BUILT_AHEAD

    def set_baseline(self, candidate: Candidate, seconds: float) -> None:
        if isinstance(built := self._build([candidate]).get(0), Built):
            self.baseline, self._best = _Timed(built, seconds), seconds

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
                        seconds, slowdown = self._check_and_time(built, deadline)
                    result = Result([seconds], elapsed=monotonic() - start, timestamp=time())
                    result.pace = slowdown
                    self._remember(candidates[number], _Timed(built, seconds / slowdown))
                except TrialFailure as failure:
                    result = failure.result(monotonic() - start)
                yield candidates[number], result

    def _check_and_time(self, built: Built, deadline: float) -> tuple[float, float]:
        """The least time and the slowdown. A kernel far behind the best gets fewer samples."""
        baseline = self.baseline
        pair = [built, baseline.built] if baseline else [built]
        first = self._load(built, pair, deadline)
        # If only a few runs fit into the time left, each goes to another candidate, and the extra
        # checks wait until the end of the search.
        if first > LONG_RUN and first * _FEW_RUNS > deadline - monotonic():
            return first, 1.0
        self._check_extra_cases(built, deadline)
        if first > _FAR_BEHIND * self._best + _COLD_START:
            return first, 1.0
        times, normalised = [], []
        for turn in range(3 if first < 5 * _COLD_START else 2):
            reuses_first = turn == 0 and first > 5 * _COLD_START
            times.append(first if reuses_first else self._time(built, _SAMPLE, pair, deadline))
            if baseline:
                try:
                    now = self._time(baseline.built, _SAMPLE, pair, deadline)
                    normalised.append(times[-1] / now * baseline.seconds)
                except TrialFailure:  # The baseline's failure is not the candidate's.
                    self.baseline = None
            if min(normalised or times) > _CONTENDER * self._best:
                break
        return min(times), min(times) / median(normalised) if normalised else 1.0

    def _remember(self, candidate: Candidate, timed: _Timed) -> None:
        self._best = min(self._best, timed.seconds)
        if self.baseline is None or NEW_BASELINE_SPEEDUP * timed.seconds < self.baseline.seconds:
            self.baseline = timed
        self._leaders[candidate.identity] = timed
        if len(self._leaders) > _KEPT_BINARIES:
            del self._leaders[max(self._leaders, key=lambda key: self._leaders[key].seconds)]

    def check(
        self, candidates: Sequence[Candidate], deadline: float = inf
    ) -> Iterator[tuple[Candidate, Accuracy | TrialFailure]]:
        """Those that the deadline cuts off have no outcome."""
        with suppress(OutOfTime):
            for number, built in self._build(candidates, deadline, deadline).items():
                outcome = self._check(built, deadline) if isinstance(built, Built) else built
                yield candidates[number], outcome

    def _check(self, built: Built, deadline: float) -> Accuracy | TrialFailure:
        try:
            with self._pool.stopwatch.phase("check"):
                request = messages.CheckKernel(built.binary)
                accuracy = self._run(Phase.CHECK, built, request, deadline)
                self._check_extra_cases(built, deadline)
                return accuracy
        except TrialFailure as failure:
            return failure

    def race(
        self, candidates: Sequence[Candidate], deadline: float, overrun: float = _RACE_OVERRUN
    ) -> list[Result | None]:
        end = deadline + overrun
        builds = self._build(candidates, end, end)
        kernels = {n: built for n, built in builds.items() if isinstance(built, Built)}
        results = {n: x.result() for n, x in builds.items() if isinstance(x, TrialFailure)}
        with suppress(OutOfTime):
            while kernels:
                self._time_in_rounds(kernels, results, deadline, end)
        finished = all(r.error or r.costs for r in results.values())
        return [results.get(n) if finished else None for n in range(len(candidates))]

    def _time_in_rounds(
        self, kernels: dict[int, Built], results: dict[int, Result], deadline: float, end: float
    ) -> None:
        """Times each kernel once a round, into `results`, and empties `kernels`. If one fails it
        alone is removed, and the caller starts again, since the worker may have been restarted."""
        number, loaded = 0, list(kernels.values())
        try:
            results.update({n: Result([], elapsed=b.seconds) for n, b in kernels.items()})
            for number in kernels:
                self._check_extra_cases(kernels[number], end)
                self._load(kernels[number], loaded, end)
            share = (deadline - monotonic()) / (_MOST_ROUNDS * len(loaded))
            duration = min(max(share, _SHORTEST_RACE_SAMPLE), _LONGEST_RACE_SAMPLE)
            for done in range(_MOST_ROUNDS):
                if done >= _FEWEST_ROUNDS and monotonic() > deadline:
                    break
                for number, built in kernels.items():
                    results[number].costs.append(self._time(built, duration, loaded, end))
                    results[number].timestamp = time()
            for number, built in kernels.items():
                request = messages.MeasureNoise(built.name)
                results[number].noise = self._run(Phase.TIMING, built, request, end)
            kernels.clear()
        except TrialFailure as failure:
            results[number] = failure.result(kernels.pop(number).seconds)

    def untuned(self, candidate: Candidate, deadline: float) -> Untuned | None:
        """Times the definition that `candidate` schedules, without a schedule."""
        with suppress(TrialFailure, OutOfTime):
            setup = self.setup_of(candidate)
            if answer := self._pool.build_untuned(setup.builder, deadline):
                binary, fraction = answer
                request = messages.TimeUnchecked(binary)
                seconds = self._run(Phase.TIMING, Built(setup, binary, 0), request, deadline)
                return Untuned(seconds / fraction, fraction == 1)
        return None

    def _load(self, built: Built, keep: Sequence[Built], deadline: float) -> float:
        """Checks a kernel on the first test case, and returns the time of that run."""
        request = messages.LoadKernel(built.binary, built.name, [each.name for each in keep])
        return self._run(Phase.CHECK, built, request, deadline)

    def _check_extra_cases(self, built: Built, deadline: float) -> None:
        for runner in built.setup.extra_runners:
            request = messages.LoadKernel(built.binary, built.name)
            self._pool.run(Phase.CHECK, runner, request, deadline, built.setup.timeout_scale)

    def _time(self, built: Built, duration: float, keep: Sequence[Built], deadline: float) -> float:
        request = messages.TimeKernel(built.binary, built.name, [x.name for x in keep], duration)
        return self._run(Phase.TIMING, built, request, deadline)

    def _run(self, phase: Phase, built: Built, request: RunnerRequest[T], end: float) -> T:
        return self._pool.run(phase, built.setup.runner, request, end, built.setup.timeout_scale)

    def _build(
        self, candidates: Sequence[Candidate], last_start: float = inf, deadline: float = inf
    ) -> dict[int, Built | TrialFailure]:
        """In order, by position. A leader's binary is reused."""
        trials, refusals = set_up_trials(candidates, self.setup_of)
        done: dict[int, Built | TrialFailure] = {**refusals}
        for number in list(trials):
            if known := self._leaders.get(candidates[number].identity):
                setup = trials.pop(number).setup
                done[number] = Built(setup, known.built.binary, known.built.seconds)
        done |= self._pool.build(trials, last_start, deadline)
        return dict(sorted(done.items()))
