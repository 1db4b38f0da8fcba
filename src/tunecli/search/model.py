"""The cost model: boosted trees that learn how far off the analytic estimate is."""

from __future__ import annotations

from collections.abc import Sequence
from math import log
from typing import Any

import numpy as np
from numpy.typing import NDArray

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


class CostModel:
    """Predicts the logarithm of seconds. Before it has samples, that is the estimate's."""

    def __init__(self, seed: int) -> None:
        self._seed = seed % 2**31
        self._samples: list[tuple[Description, float]] = []
        self._trained_on = 0
        self._booster: Any = None

    def add(self, description: Description, seconds: float) -> None:
        self._samples.append((description, log(seconds)))

    def train(self) -> None:
        """Starts afresh, once there are enough new samples to make a difference."""
        count = len(self._samples)
        if count < max(_FEWEST_SAMPLES, 1.04 * self._trained_on):
            return
        import lightgbm

        ranked = sorted(self._samples, key=lambda sample: sample[1])
        half = _MOST_SAMPLES // 2
        kept = ranked[:half] + ranked[half :: count // half + 1 if count > _MOST_SAMPLES else 1]
        rows, estimates = _table([description for description, _ in kept])
        times = np.array([time for _, time in kept])
        # Only the order among fast schedules matters much.
        weights = np.maximum(np.exp(times[0] - times), _LEAST_WEIGHT)
        data = lightgbm.Dataset(rows, times - estimates, weight=weights)
        if np.ptp(rows, axis=0).any():
            parameters = {**_PARAMETERS, "seed": self._seed, "feature_pre_filter": False}
            self._booster = lightgbm.train(parameters, data, _TREES)
        self._trained_on = count

    def predict(self, descriptions: Sequence[Description]) -> list[float]:
        if not descriptions:
            return []
        rows, times = _table(descriptions)
        if self._booster is not None:
            times += self._booster.predict(rows, num_threads=1)
        return [float(time) for time in times]


def _table(descriptions: Sequence[Description]) -> tuple[NDArray[Any], NDArray[Any]]:
    rows = np.array([description.features for description in descriptions], np.float32)
    return rows, np.log([description.seconds for description in descriptions])
