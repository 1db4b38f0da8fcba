"""Compares kernels within a model. Each takes turns with the present kernel of its layer, in the
same calls, so that neither a call's place nor the machine's speed at the time favours one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import log, sqrt
from random import Random
from time import monotonic

import numpy as np

from tunecli.measure.cpu.in_place import BoundCall, InPlaceRunner, LoadedKernel
from tunecli.measure.pace import UsualTimes, usual_times
from tunecli.runtime.arrays import Array

_MOST_CALLS = 4  # That one kernel is tried in, since each needs its weights packed.
# A kernel gets no more turns once it is behind by this many standard errors.
_FAR_BEHIND = 2
# Nor is it run again once it has taken this multiple of the present one's time, plus these seconds.
_HOPELESS_FACTOR, _HOPELESS_SECONDS = 4, 0.1
# A quick model is run again and again until a turn has taken these seconds.
_SHORTEST_TURN = 0.02
# Two models are compared until one leads by this many standard errors, after at least these turns.
_CLEAR_LEAD, _FEWEST_TURNS = 4, 8
# One slow turn must not decide, so a race may pass its deadline by these seconds to have these.
_OVERRUN, _TURNS_OF_A_MEDIAN = 0.5, 3


@dataclass(frozen=True)
class Comparison:
    """`seconds` is a kernel's mean time in its calls, and `excess` the logarithm of that over the
    present kernel's. `error` is the standard error of `excess`."""

    seconds: float
    excess: float
    error: float


class _Samples:
    """The times of calls, in the order in which they were made."""

    def __init__(self, runner: InPlaceRunner, present: Sequence[BoundCall]) -> None:
        self._runner, self._present = runner, present
        # This first run also brings the model back into the caches.
        self._limits = _HOPELESS_FACTOR * runner.run(present) + _HOPELESS_SECONDS
        self._hopeless: set[BoundCall] = set()
        self.numbers: dict[BoundCall, int] = {}
        self._calls: list[int] = []
        self._seconds: list[Array] = []

    def run(self, wanted: Sequence[BoundCall]) -> None:
        calls = [usual if x in self._hopeless else x for x, usual in zip(wanted, self._present)]
        self._seconds.append(seconds := self._runner.run(calls))
        self._hopeless.update(calls[n] for n in np.flatnonzero(seconds > self._limits))
        self._calls += (self.numbers.setdefault(call, len(self.numbers)) for call in calls)

    def usual(self) -> UsualTimes:
        return usual_times(np.array(self._calls), np.concatenate(self._seconds))

    def comparison(self, usual: UsualTimes, pairs: list[tuple[BoundCall, BoundCall]]) -> Comparison:
        own, others = ([self.numbers[pair[side]] for pair in pairs] for side in (0, 1))
        seconds = usual.seconds[own].sum()
        variance = (1 / usual.samples[own] + 1 / usual.samples[others]).sum() / len(pairs) ** 2
        excess = log(seconds / usual.seconds[others].sum())
        return Comparison(float(seconds / len(pairs)), excess, usual.noise * sqrt(variance))


def compare(
    runner: InPlaceRunner,
    present: Sequence[BoundCall],
    rivals: Mapping[tuple[int, ...], Sequence[LoadedKernel]],
    turns: int,
    deadline: float,
) -> tuple[dict[LoadedKernel, Comparison], Array]:
    """`rivals` has kernels for the calls at each set of positions. Each has at least one turn.
    Also gives the seconds of each call with its present kernel."""
    options = [[call] for call in present]
    pairs: dict[LoadedKernel, list[tuple[BoundCall, BoundCall]]] = defaultdict(list)
    for positions, kernels in rivals.items():
        for n in range(min(max(len(positions), len(kernels)), _MOST_CALLS * len(kernels))):
            at, kernel = positions[n % len(positions)], kernels[n % len(kernels)]
            options[at].append(runner.bind(at, kernel))
            pairs[kernel].append((options[at][-1], present[at]))
    samples, rng = _Samples(runner, present), Random(0)
    for _ in range(turns):
        end = monotonic() + _SHORTEST_TURN
        while not samples.numbers or monotonic() < end:
            for calls in _shuffled(options, rng):
                samples.run(calls)
        usual = samples.usual()
        found = {kernel: samples.comparison(usual, own) for kernel, own in pairs.items()}
        close = {kernel for kernel, x in found.items() if x.excess < _FAR_BEHIND * x.error}
        options = [[first, *(x for x in others if x.loaded in close)] for first, *others in options]
        if (rivals and not close) or monotonic() > deadline:
            break
    return found, usual.seconds[[samples.numbers[call] for call in present]]


def _shuffled(options: Sequence[Sequence[BoundCall]], rng: Random) -> list[tuple[BoundCall, ...]]:
    """Inferences in which each call has each of its options at least once. Their order is random,
    so that no kernel always follows the same one."""
    count = max(map(len, options))
    columns = [[own[n % len(own)] for n in range(count)] for own in options]
    return list(zip(*(rng.sample(column, count) for column in columns)))


def alternate(
    runner: InPlaceRunner,
    models: tuple[Sequence[BoundCall], Sequence[BoundCall]],
    warms: bool,
    deadline: float,
) -> tuple[Array, Array]:
    """The seconds of each call of two models, from whole inferences in turns. Their sums have the
    median ratio of the turns. If it `warms`, each run follows another of the same model."""
    runs: tuple[list[Array], list[Array]] = [], []
    soonest, ratios = monotonic() + _FEWEST_TURNS * _SHORTEST_TURN, list[float]()
    while not ratios or (
        monotonic() < deadline + (_OVERRUN if len(ratios) < _TURNS_OF_A_MEDIAN else 0)
        and not (monotonic() > soonest and _is_clear(ratios))
    ):
        for side in (0, 1) if len(ratios) % 2 else (1, 0):
            if warms:
                runner.run(models[side])
            runs[side].append(runner.run(models[side]))
        ratios.append(log(runs[1][-1].sum() / runs[0][-1].sum()))
    whole = np.median(np.sum(runs[0], axis=1))
    first, second = (np.median(each, axis=0) for each in runs)
    return first * whole / first.sum(), second * whole * np.exp(np.median(ratios)) / second.sum()


def _is_clear(ratios: Sequence[float]) -> bool:
    error = np.std(ratios) / sqrt(len(ratios))
    return len(ratios) >= _FEWEST_TURNS and bool(abs(np.mean(ratios)) > _CLEAR_LEAD * error)
