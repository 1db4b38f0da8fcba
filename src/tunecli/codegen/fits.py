"""The constants of the inline functions, worked out when first used.

The coefficients of a polynomial come lowest power first.
"""

import decimal
import math
from decimal import Decimal
from fractions import Fraction
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

_DIGITS = decimal.Context(prec=60)


@cache
def log_scaled_erfc(end: float, degree: int) -> list[float]:
    """A polynomial for `log(erfc(x)) + x * x`, with x from 1 to `end` mapped onto -1 to 1.

    It interpolates at Chebyshev's nodes, in 60 digits. A fit in float64 would be several epsilons
    off, by an amount that depends on the machine's BLAS.
    """
    with decimal.localcontext(_DIGITS):
        nodes = [Decimal(math.cos(math.pi * (k + 0.5) / (degree + 1))) for k in range(degree + 1)]
        points = [(node * Decimal(end - 1) + Decimal(end + 1)) / 2 for node in nodes]
        differences = [_scaled_erfc(x).ln() for x in points]
        for order in range(1, degree + 1):
            for k in reversed(range(order, degree + 1)):
                width = nodes[k] - nodes[k - order]
                differences[k] = (differences[k] - differences[k - 1]) / width
        # Newton's form, multiplied out from the innermost bracket.
        powers: list[Decimal] = []
        for node, difference in zip(nodes[::-1], differences[::-1], strict=True):
            raised, kept = [difference, *powers], [*powers, Decimal(0)]
            powers = [a - node * b for a, b in zip(raised, kept, strict=True)]
    return [float(c) for c in powers]


def _scaled_erfc(x: Decimal) -> Decimal:
    """`exp(x * x) * erfc(x)`, from the power series of `exp(x * x) * erf(x)`."""
    total, term, odd = Decimal(0), x, 1
    while total + term != total:
        odd += 2
        total, term = total + term, term * 2 * x * x / odd
    pi = _pi(256)
    return (x * x).exp() - 2 * total / (Decimal(pi.numerator) / pi.denominator).sqrt()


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


@cache
def log_two_parts(base: float, single: bool) -> tuple[float, float]:
    """The logarithm of 2, as a part short enough to multiply by any exponent, and the rest."""
    whole = Fraction(_DIGITS.ln(2)) / (1 if base == math.e else Fraction(_DIGITS.ln(int(base))))
    unit = 2**9 if single else 2**32
    high = Fraction(round(whole * unit), unit)
    return float(high), float(whole - high)


@cache
def half_pi_parts(bits: int, count: int) -> list[float]:
    """Floats that add up to pi / 2. All but the last have only `bits` bits."""
    rest, parts = _pi(bits * count + 64) / 2, []
    for n in range(1, count):
        unit = 2 ** (bits * n - 1)
        parts.append(Fraction(int(rest * unit), unit))
        rest -= parts[-1]
    return [*map(float, parts), float(rest)]


@cache
def two_over_pi_digits(bits: int, count: int) -> list[int]:
    """The first digits of 2 / pi after the point, in the base `2 ** bits`."""
    scaled = int(2 ** (bits * count + 1) / _pi(bits * count + 64))
    return [scaled >> bits * n & (1 << bits) - 1 for n in reversed(range(count))]


def _pi(bits: int) -> Fraction:
    """By Machin's formula, to all but a dozen of `bits` bits."""

    def arccot(x: int) -> int:
        odd = range(1, 2 * (bits // 4), 2)
        return sum((-1) ** k * (2**bits // (x**n * n)) for k, n in enumerate(odd))

    return Fraction(16 * arccot(5) - 4 * arccot(239), 2**bits)
