"""Compares kernels within a model. Each takes turns with the present kernel of its layer, in the
same calls, so that neither a call's place nor the machine's speed at the time favours one."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from time import monotonic

import numpy as np

from tunecli.measure.cpu.in_place import BoundCall, InPlaceRunner, LoadedKernel
from tunecli.runtime.arrays import Array

# A kernel leaves after turn `n` if it is slower than the present one by more than this over `n`.
_MARGIN = 0.15
_MOST_CALLS = 4  # That one kernel is tried in, since each needs its weights packed.


@dataclass(frozen=True)
class Comparison:
    """A kernel's mean time in its calls, that over the present kernel's, and its samples."""

    seconds: float
    ratio: float
    samples: int


def compare(
    runner: InPlaceRunner,
    present: Sequence[BoundCall],
    rivals: Mapping[tuple[int, ...], Sequence[LoadedKernel]],
    turns: int,
    deadline: float,
) -> tuple[dict[LoadedKernel, Comparison], Array]:
    """`rivals` has kernels for the calls at each set of positions. Each has at least one turn.
    Also gives the seconds of each call with its present kernel."""
    tried: list[list[BoundCall]] = [[call] for call in present]
    positions: dict[LoadedKernel, list[tuple[int, BoundCall]]] = defaultdict(list)
    for calls, kernels in rivals.items():
        pairs = min(max(len(calls), len(kernels)), _MOST_CALLS * len(kernels))
        for n in range(pairs if kernels else 0):
            at, kernel = calls[n % len(calls)], kernels[n % len(kernels)]
            tried[at].append(runner.bind(at, kernel))
            positions[kernel].append((at, tried[at][-1]))
    samples: dict[BoundCall, list[float]] = defaultdict(list)

    def comparison(kernel: LoadedKernel) -> Comparison:
        pairs = [(samples[own], samples[present[at]]) for at, own in positions[kernel]]
        own, other = (sum(usual_time(pair[side]) for pair in pairs) for side in (0, 1))
        return Comparison(own / len(pairs), own / other, sum(len(pair[0]) for pair in pairs))

    runner.run(present)  # Building has evicted the model from the caches.
    found: dict[LoadedKernel, Comparison] = {}
    racing, number = set(positions), 0
    for turn in range(1, turns + 1):
        for _ in range(max(map(len, tried))):
            number += 1
            calls_now = [options[number % len(options)] for options in tried]
            for call, seconds in zip(calls_now, runner.run(calls_now)):
                samples[call].append(seconds)
        found |= {kernel: comparison(kernel) for kernel in racing}
        racing = {kernel for kernel in racing if found[kernel].ratio < 1 + _MARGIN / turn}
        tried = [[first, *(x for x in others if x.loaded in racing)] for first, *others in tried]
        if (rivals and not racing) or monotonic() > deadline:
            break
    return found, np.array([usual_time(samples[call]) for call in present])


def alternate(
    runner: InPlaceRunner, models: Sequence[Sequence[BoundCall]], turns: int, deadline: float
) -> list[Array]:
    """The seconds of each call of each model, from whole inferences in turns. Each model runs twice
    in a turn, and the first run only brings its weights back into the caches."""
    runs: list[list[Array]] = [[] for _ in models]
    for _ in range(turns):
        for own, calls in zip(runs, models):
            runner.run(calls)
            own.append(runner.run(calls))
        if monotonic() > deadline:
            break
    return [np.array([usual_time(call) for call in zip(*own)]) for own in runs]


def usual_time(samples: Sequence[float]) -> float:
    """The lower quartile: noise only adds time, but the least favours whoever has most samples."""
    ordered, at = sorted(samples), (len(samples) - 1) / 4
    low, high = ordered[int(at)], ordered[min(int(at) + 1, len(ordered) - 1)]
    return float(low + (high - low) * (at % 1))
