"""The cost model: boosted trees that learn how far off the analytic estimate is."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from math import log
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tunecli.errors import warn
from tunecli.search.space import Description

_FEWEST_SAMPLES = 8
_MOST_SAMPLES = 1200
_TREES = 60
_LEAST_WEIGHT = 0.1
_PARAMETERS = {
    "objective": "huber",
    "alpha": 0.6,
    "learning_rate": 0.15,
    "num_leaves": 12,
    "min_data_in_leaf": 3,
    "min_data_in_bin": 1,
    # LightGBM guesses counts from weights, and fails on an empty leaf unless this rules it out.
    "min_sum_hessian_in_leaf": _LEAST_WEIGHT / 2,
    "feature_fraction": 0.6,
    "max_bin": 31,
    "force_col_wise": True,
    "deterministic": True,
    # A second thread would still be spinning when the next kernel is timed.
    "num_threads": 1,
    "verbosity": -1,
}


class _Sample(NamedTuple):
    """Both times are logarithms."""

    time: float
    estimate: float
    row: NDArray[Any]


class CostModel:
    """Predicts the logarithm of seconds. Before it has samples, that is the estimate's.

    Several tasks may share one, since they share the ways in which the estimate errs.
    """

    def __init__(self, seed: int) -> None:
        self._seed = seed % 2**31
        self._samples: dict[int, list[_Sample]] = {}
        self._added = self._trained_at = 0
        self._booster: Any = None

    def add_task(self) -> int:
        """Returns the number by which the task is known."""
        self._samples[len(self._samples)] = []
        return len(self._samples) - 1

    def add(self, task: int, description: Description, seconds: float) -> None:
        (row,), (estimate,) = _table(task, [description])
        self._samples[task].append(_Sample(log(seconds), estimate, row))
        self._added += 1

    def train(self) -> None:
        """Trains from scratch, once there are enough new samples to make a difference."""
        new = self._added - self._trained_at
        if self._added < _FEWEST_SAMPLES or new < 0.04 * min(self._added, _MOST_SAMPLES):
            return
        if (lightgbm := _lightgbm()) is None:
            return
        self._subsample()
        kept = [(s, samples[0].time) for samples in self._samples.values() for s in samples]
        rows = np.array([sample.row for sample, _ in kept])
        errors = np.array([sample.time - sample.estimate for sample, _ in kept])
        # Only the order among a task's fast schedules matters much.
        weights = np.maximum(np.exp([best - sample.time for sample, best in kept]), _LEAST_WEIGHT)
        if np.ptp(rows, axis=0).any():
            parameters = {**_PARAMETERS, "seed": self._seed, "feature_pre_filter": False}
            data = lightgbm.Dataset(rows, errors, weight=weights)
            self._booster = lightgbm.train(parameters, data, _TREES)
        self._trained_at = self._added

    def _subsample(self) -> None:
        """Sorts each task's samples; keeps its fastest, and an even selection of the others."""
        half = max(_MOST_SAMPLES // len(self._samples), _MOST_SAMPLES // 8) // 2
        for samples in self._samples.values():
            samples.sort(key=lambda sample: sample.time)
            if len(samples) > 2 * half:
                spread = np.linspace(half, len(samples) - 1, half).astype(int)
                samples[half:] = [samples[n] for n in spread]

    def predict(self, task: int, descriptions: Sequence[Description]) -> list[float]:
        if not descriptions:
            return []
        rows, times = _table(task, descriptions)
        if self._booster is not None:
            times += self._booster.predict(rows, num_threads=1)
        return list(map(float, times))


@cache
def _lightgbm() -> Any:
    try:
        return import_module("lightgbm")
    except (ImportError, OSError) as error:
        warn(
            f"lightgbm does not load ({error}), so the search goes by its estimate alone and will "
            "find slower kernels; run `pip install lightgbm`"
        )
        return None


def _table(task: int, descriptions: Sequence[Description]) -> tuple[NDArray[Any], NDArray[Any]]:
    rows = np.array([[task, *description.features] for description in descriptions], np.float32)
    return rows, np.log([description.seconds for description in descriptions])
