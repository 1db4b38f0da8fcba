"""Separates the times of kernels from the machine's changing speed, in a sequence of calls.

On a shared machine all code slows down together, for anything from milliseconds to seconds. So the
*pace* at a call is taken from the calls around it: how much longer than usual they took. Each
kernel's usual time is in turn taken from its samples less their paces.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

_NEIGHBOURS = 4  # On each side.
_ITERATIONS = 3
# The logarithm of a sample over its kernel's median, above which it counts as interrupted.
_OUTLIER = 0.15
_LEAST_NOISE = 0.003
_MEDIAN_TO_DEVIATION = 1.48


@dataclass(frozen=True)
class UsualTimes:
    """By kernel: `seconds` at the usual pace, and the number of `samples`. `noise` is the standard
    deviation of the logarithm of one sample."""

    seconds: NDArray[np.float64]
    samples: NDArray[np.intp]
    noise: float


def usual_times(kernels: NDArray[np.intp], seconds: NDArray[np.float64]) -> UsualTimes:
    """Both are in the order of the calls. Kernels are numbered from 0, and each has a sample."""
    times, counts = np.log(seconds), np.bincount(kernels)
    pace = np.zeros_like(times)
    for _ in range(_ITERATIONS):
        excess = times - _trimmed_means(kernels, times - pace, counts)[kernels]
        around = sliding_window_view(np.pad(excess, _NEIGHBOURS), 2 * _NEIGHBOURS + 1)
        pace = np.median(np.delete(around, _NEIGHBOURS, axis=1), axis=1)
    usual = _trimmed_means(kernels, times - pace, counts)
    # A kernel's own samples lie nearer to their mean than to the truth.
    own = counts[kernels]
    errors = ((times - pace - usual[kernels]) * np.sqrt(own / np.maximum(own - 1, 1)))[own > 1]
    noise = _MEDIAN_TO_DEVIATION * float(np.median(np.abs(errors))) if errors.size else _OUTLIER
    return UsualTimes(np.exp(usual), counts, max(noise, _LEAST_NOISE))


def _trimmed_means(
    groups: NDArray[np.intp], values: NDArray[np.float64], counts: NDArray[np.intp]
) -> NDArray[np.float64]:
    ordered = values[np.lexsort((values, groups))]
    medians = ordered[np.cumsum(counts) - counts + (counts - 1) // 2]
    kept = values <= medians[groups] + _OUTLIER
    return np.asarray(np.bincount(groups, values * kept) / np.bincount(groups, kept))
