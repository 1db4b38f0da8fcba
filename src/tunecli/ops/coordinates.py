"""Where in its source each element of a resized axis lies, in exact integer arithmetic."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from math import floor, gcd, isfinite, lcm
from numbers import Real

from tunecli.dag.value import Value
from tunecli.errors import WorkloadError
from tunecli.ir.index import ZERO, Index, maximum, minimum
from tunecli.ops.lengths import as_float, as_index, extent, is_fixed, quotient_of, ratio_of

MODES = (
    "half_pixel",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
# In halves: what each way of rounding adds to a position, and whether it then rounds up or down.
ROUNDINGS = {
    "floor": (0, False),
    "ceil": (0, True),
    "round_prefer_ceil": (1, False),
    "round_prefer_floor": (-1, True),
}
_LARGEST_DENOMINATOR = 2**24
_ONE = Index.of(1)


@dataclass(frozen=True)
class Ratio:
    """A fraction that is made of sizes. The denominator is never negative."""

    numerator: Index
    denominator: Index = _ONE

    def __neg__(self) -> Ratio:
        return Ratio(-self.numerator, self.denominator)


@dataclass(frozen=True)
class Positions:
    """Element `i` lies at `(slope * i + start) / denominator`. Each of those may have sizes."""

    slope: Index
    start: Index
    denominator: Index

    @staticmethod
    def of(
        mode: str,
        old: Index,
        new: Index,
        scale: Fraction | Ratio | None,
        roi: tuple[Fraction, Fraction],
    ) -> Positions:
        """Without a `scale`, it is the ratio of the two lengths."""
        scale = scale or ratio_of(new, old)
        top, bottom = map(Index.of, (scale.denominator, scale.numerator) if scale else (old, new))
        gaps = maximum(new - 1, _ONE)
        several = minimum(new - 1, _ONE)  # It is 0 for a single element, and else 1.
        if mode == "tf_crop_and_resize":
            unit = min(lcm(*(end.denominator for end in roi)), _LARGEST_DENOMINATOR)
            first, last = (floor(end * unit) for end in roi)
            start = (new - 1) * (2 * first) + (1 - several) * (first + last)
            return Positions((old - 1) * (2 * (last - first)), (old - 1) * start, gaps * (2 * unit))
        if mode == "align_corners":
            return Positions(_ONE, ZERO, _ONE) if old == new else Positions(old - 1, ZERO, gaps)
        bottom = maximum(bottom, _ONE)
        if mode == "asymmetric":
            return Positions(top, ZERO, bottom)
        start = top if mode == "tf_half_pixel_for_nn" else top - bottom
        start *= several if mode == "pytorch_half_pixel" else _ONE
        return Positions(top * 2, start, bottom * 2)

    @property
    def is_identity(self) -> bool:
        return self.slope == self.denominator and self.start == ZERO

    @property
    def shrinks(self) -> bool:
        """False where that depends on the sizes."""
        return (self.slope - self.denominator).low > 0

    @property
    def period(self) -> int | None:
        """After this many elements the fractions repeat, unless they depend on the sizes."""
        if not is_fixed(self.slope, self.start, self.denominator):
            return None
        return self.denominator.offset // gcd(self.slope.offset, self.denominator.offset)

    def numerator(self, i: Value) -> Value:
        numerator: Value = i.astype("int64") * extent(self.slope) + extent(self.start)
        return numerator

    def split(self, i: Value) -> tuple[Value, Value]:
        """The whole part of a position, and its fraction in the precision of what it meets."""
        if (period := self.period) is None:
            # Only a dividend that is never negative makes an index, which has bounds.
            denominator = extent(self.denominator)
            shifted = self.numerator(i) + denominator
            return shifted // denominator - 1, shifted % denominator / as_float(denominator)
        common = self.denominator.offset // period
        start, rest = divmod(self.start.offset, common)
        numerator = i.astype("int64") * (self.slope.offset // common) + start
        return numerator // period, (numerator % period + rest / common) / period

    def rounded(self, i: Value, rounding: str) -> Value:
        halves, up = ROUNDINGS[rounding]
        start = self.start * 2 + self.denominator * halves
        start += self.denominator * 2 - 1 if up else 0
        return Positions(self.slope * 2, start, self.denominator * 2).split(i)[0]


def scaled_length(length: Index, scale: Fraction | Ratio) -> Index:
    """Rounded down."""
    exact = quotient_of(length * scale.numerator, scale.denominator)
    return length * scale.numerator // scale.denominator if exact is None else as_index(exact)


def as_fraction(number: object, name: str) -> Fraction:
    """A short fraction that float32 cannot tell from the number, so that 0.6 means 3/5."""
    number = number.value if isinstance(number, Value) and number.value is not None else number
    if isinstance(number, Fraction):
        return number
    if not isinstance(number, Real) or not isfinite(number):
        raise WorkloadError(f"{name} takes constant, finite numbers, not {number!r}")
    exact = Fraction(float(number))
    candidates = (exact.limit_denominator(10**digits) for digits in range(8))
    close = (x for x in candidates if abs(x - exact) * _LARGEST_DENOMINATOR <= abs(exact))
    return next(close, exact.limit_denominator(_LARGEST_DENOMINATOR))
