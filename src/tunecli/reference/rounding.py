"""How far rounding may move a float sum, in whatever order its terms are added.

The errors of different terms are as good as independent, so they grow with the root of their
number. Equal terms round alike every time, so theirs add up.
"""

from collections.abc import Callable, Mapping
from math import prod, sqrt

import numpy as np

from tunecli.dag.operation import Compute
from tunecli.ir.index import Var
from tunecli.reference.values import Array

# A sum of n different terms may be off by SUM_EPSILONS * sqrt(n) * epsilon * sum(|term|).
SUM_EPSILONS = 2
# An addition is off by half an epsilon of the partial sum at most, which averages half the sum.
_EPSILONS_A_REPEAT = 1 / 4
# No accumulator takes more terms than this before it is merged.
_LONGEST_CHAIN = 4096
_SAMPLED_RESULTS, _SAMPLED_TERMS = 48, 1024


def sum_epsilons(
    op: Compute, axes: Mapping[Var, Array], terms_at: Callable[[Mapping[Var, Array]], Array]
) -> float:
    """The factor of epsilon * sum(|term|). `terms_at` evaluates the terms, on a sample of the
    values of the `axes`."""
    count = op.terms
    independent = SUM_EPSILONS * sqrt(count)
    if _EPSILONS_A_REPEAT * min(count, _LONGEST_CHAIN) <= independent:
        return independent
    rows = _points({axis: axes[axis] for axis in op.axes}, _SAMPLED_RESULTS)
    columns = _points({axis: axes[axis] for axis in op.reduce_axes}, _SAMPLED_TERMS)
    grid = {axis: values[:, None] for axis, values in rows.items()} | columns
    size = min(count, _SAMPLED_TERMS)
    terms = np.atleast_2d(terms_at(grid))
    pairs = max(map(_equal_pairs, np.broadcast_to(terms, (len(terms), size))))
    # With m terms of each value, this is the root of the sum of the squares of m.
    repeats = sqrt(count + pairs * count * (count - 1) / (size * (size - 1)))
    return max(independent, _EPSILONS_A_REPEAT * min(repeats, _LONGEST_CHAIN))


def _points(axes: Mapping[Var, Array], most: int) -> dict[Var, Array]:
    shape = list(map(len, axes.values()))
    chosen = np.random.default_rng(0).choice(prod(shape), min(prod(shape), most), replace=False)
    positions = np.unravel_index(chosen, shape or [1])
    return {axis: values[at] for (axis, values), at in zip(axes.items(), positions)}


def _equal_pairs(terms: Array) -> int:
    counts = np.unique(terms[np.abs(terms) > 0], return_counts=True)[1]
    return int((counts * (counts - 1)).sum())
