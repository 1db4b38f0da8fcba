"""The coefficients of the inline functions, lowest power first. They are fitted when first used."""

from __future__ import annotations

import math
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial


@cache
def log_scaled_erfc(end: float, degree: int) -> list[float]:
    """A polynomial for `log(erfc(x)) + x * x`, with x from 1 to `end` mapped onto -1 to 1."""
    nodes = np.cos(np.linspace(0, math.pi, 512))
    points = (nodes * (end - 1) + end + 1) / 2
    tails = np.array([math.erfc(x) for x in points])
    # An error in the logarithm matters only in proportion to what is left of erfc.
    fit = Chebyshev.fit(nodes, np.log(tails) + points**2, degree, domain=(-1, 1), w=tails**0.25)
    return [float(c) for c in fit.convert(kind=Polynomial).coef]


@cache
def exp_series(degree: int) -> list[float]:
    """A polynomial for `exp(r)` with `|r| <= log(2) / 2`, which is exactly 1 at 0."""
    # A long Taylor series of (exp(r) - 1) / r, without its highest Chebyshev components.
    reach = math.log(2) / 2
    taylor = Polynomial([reach**k / math.factorial(k + 1) for k in range(degree + 6)])
    short = taylor.convert(kind=Chebyshev).truncate(degree).convert(kind=Polynomial)
    return [1.0, *(float(c) / reach**k for k, c in enumerate(short.coef))]


@cache
def erf_ratio(end: float, degree: int) -> tuple[list[float], list[float]]:
    """Polynomials with `erf(x) = x * p(x * x) / q(x * x)`, for x up to `end`."""
    points = end * np.cos(np.linspace(0, math.pi / 2, 400, endpoint=False))
    wanted = np.array([math.erf(x) / x for x in points])
    powers = np.vander((points / end) ** 2, degree + 1, increasing=True)
    # p - wanted * q = 0 is linear. Divided by the last q, its error tends to the relative one.
    equations = np.hstack([powers, -wanted[:, None] * powers[:, 1:]])
    below = np.eye(degree + 1)[0]
    for _ in range(8):
        weights = 1 / (wanted * (powers @ below))
        solution = np.linalg.lstsq(equations * weights[:, None], wanted * weights)[0]
        above, below = solution[: degree + 1], np.append(1, solution[degree + 1 :])
    scales = end ** (2.0 * np.arange(degree + 1))
    return (above / scales).tolist(), (below / scales).tolist()
