"""The three linear maps of F(m, 3), from Toom and Cook's product of polynomials.

The polynomials are evaluated at 0, at pairs of opposite points and at infinity. The two points of
a pair share their even and their odd terms, which halves the arithmetic.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from math import prod

from numpy.polynomial.polynomial import polyfromroots

from tunecli.dag.promotion import constant
from tunecli.ir.expr import Expr, Unary, binary

TAPS = 3
# The positive points by the size of a tile. Those for 4 are exact in binary, as are their powers,
# and give under half the error of the usual 1 and 2.
PAIRS = {2: (1.0,), 4: (0.625, 1.5)}


@dataclass(frozen=True)
class Transforms:
    """Transformed values are in the order 0, the first pair, any second pair, and infinity."""

    size: int
    pairs: tuple[float, ...]

    @staticmethod
    def of(size: int) -> Transforms:
        return Transforms(size, PAIRS[size])

    @property
    def points(self) -> int:
        return self.size + TAPS - 1

    def data(self, values: Sequence[Expr]) -> list[Expr]:
        """A point's coefficients are those of the polynomial that is zero at all the others."""

        def coefficients(point: float | None) -> list[float]:
            return list(map(float, polyfromroots(self._others(point))))

        paired = (x for p in self.pairs for x in _opposite(coefficients(p), values))
        return [_weighted(coefficients(0), values), *paired, _weighted(coefficients(None), values)]

    def weights(self, taps: Sequence[Expr]) -> list[Expr]:
        """Their polynomial at each point, over the value that the data's polynomial has there."""

        def coefficients(point: float) -> list[float]:
            return [point**n / prod(point - x for x in self._others(point)) for n in range(TAPS)]

        paired = (x for p in self.pairs for x in _opposite(coefficients(p), taps))
        return [_weighted(coefficients(0), taps), *paired, taps[-1]]

    def result(self, sums: Sequence[Expr]) -> list[Expr]:
        """Result n weights each sum by the nth power of its point."""
        at_zero, *paired, at_infinity = sums
        pairs = list(zip(paired[::2], paired[1::2]))
        even, odd = ([binary(op, a, b) for a, b in pairs] for op in ("add", "sub"))
        results = [
            _weighted([p**n for p in self.pairs], odd if n % 2 else even) for n in range(self.size)
        ]
        results[0] = binary("add", results[0], at_zero)
        results[-1] = binary("add", results[-1], at_infinity)
        return results

    def _others(self, point: float | None) -> list[float]:
        return [x for x in (0, *self.pairs, *(-p for p in self.pairs)) if x != point]


def _opposite(coefficients: Sequence[float], values: Sequence[Expr]) -> tuple[Expr, Expr]:
    """The weighted sum, and the same with the signs of its odd terms changed."""
    even, odd = (_weighted(coefficients[n::2], values[n::2]) for n in range(2))
    return binary("add", even, odd), binary("sub", even, odd)


def _weighted(coefficients: Sequence[float], values: Sequence[Expr]) -> Expr:
    terms = [
        value if weight == 1 else _scaled(value, weight)
        for weight, value in zip(coefficients, values)
        if weight
    ]
    return reduce(partial(binary, "add"), terms)


def _scaled(value: Expr, weight: float) -> Expr:
    if weight == -1:
        return Unary("neg", value, value.dtype)
    return binary("mul", value, constant(weight, value.dtype))
