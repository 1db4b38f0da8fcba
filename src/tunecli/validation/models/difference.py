"""How far a compiled model's value is from the evaluator's, and how far it may be."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import inf

import numpy as np

from tunecli.ir.dtype import DType
from tunecli.reference.values import Array

# A difference may be this many times as large as the one that rounding errors were seen to cause.
_MARGIN = 4
# A float beyond this power of its type's greatest stands for infinity, as in an attention mask.
_HUGE = 0.8


@dataclass(frozen=True)
class Tolerance:
    """Both are shares of a value's largest magnitude. A result that is `close` is right. Outputs
    within the `limit` are right if each kernel is close on its own inputs."""

    close: float
    limit: float

    @property
    def noise(self) -> float:
        """A relative error that is somewhat more than a right kernel makes."""
        return self.close / 10


# From the widest type to the narrowest.
TOLERANCES = {
    DType.FLOAT64: Tolerance(1e-6, 1e-5),
    DType.FLOAT32: Tolerance(1e-4, 1e-3),
    DType.FLOAT16: Tolerance(4e-3, 1e-2),
    DType.BFLOAT16: Tolerance(2e-2, 5e-2),
}


@dataclass(frozen=True)
class Difference:
    """The `largest` difference and the root of the mean square are shares of the largest expected
    magnitude. They leave out NaN and infinities, of which `misplaced` counts the wrong ones."""

    largest: float = 0.0
    rms: float = 0.0
    misplaced: float = 0
    is_float: bool = True
    text: str = field(default="", compare=False)

    def is_within(self, share: float, spread: Difference | None = None) -> bool:
        """`share` applies only to floats. The `spread` is what rounding errors can cause."""
        share, spread = share if self.is_float else 0, spread or Difference()
        return (
            self.largest <= share + _MARGIN * spread.largest
            and self.rms <= share + _MARGIN * spread.rms
            and self.misplaced <= _MARGIN * spread.misplaced
        )


def difference(actual: Array, expected: Array) -> Difference:
    if actual.shape != expected.shape:
        text = f"has the shape {list(actual.shape)}, not {list(expected.shape)}"
        return Difference(inf, inf, inf, text=text)
    dtype = next((each for each in TOLERANCES if each == actual.dtype.name), None)
    if np.array_equal(actual, expected):
        return Difference(is_float=bool(dtype))
    with np.errstate(all="ignore"):
        if dtype:
            errors, scale, wrong = _float_errors(actual, expected.astype(actual.dtype), dtype)
        else:
            # Large integers may differ by less than float64 can tell.
            errors = np.maximum(np.abs(actual - expected.astype(np.float64)), actual != expected)
            scale, wrong = np.abs(expected.astype(np.float64)).max(), np.zeros(actual.shape, bool)
        errors = np.asarray(errors / (scale or 1))
        rms = float(np.sqrt(np.mean(np.square(errors))))
    at = np.unravel_index((wrong if wrong.any() else errors).argmax(), actual.shape)
    place = f" at {list(map(int, at))}" if at else ""
    text = f"is {actual[at].item():.6g}{place}, not {expected[at].item():.6g}"
    if not dtype:
        text = f"is {actual[at]}{place}, not {expected[at]}"
        text += f"; {np.count_nonzero(errors):,} of its {errors.size:,} elements differ"
    elif scale and not wrong.any():
        text += f", an error of {errors.max():.1e} of its largest magnitude"
    return Difference(float(errors.max()), rms, int(wrong.sum()), bool(dtype), text)


def _float_errors(actual: Array, expected: Array, dtype: DType) -> tuple[Array, float, Array]:
    """The errors and the largest magnitude among ordinary numbers, and where others are wrong."""
    actual, expected = (x.astype(dtype.arithmetic.value, copy=False) for x in (actual, expected))
    is_ordinary = (np.abs(expected) < dtype.limits[1] ** _HUGE) & np.isfinite(actual)
    if is_ordinary.all():
        return np.abs(actual - expected), float(np.abs(expected).max()), ~is_ordinary
    wrong = ~is_ordinary & ~np.isclose(actual, expected, TOLERANCES[dtype].limit, 0, True)
    errors = np.where(is_ordinary, np.abs(actual - expected), 0)
    return errors, float(np.abs(expected).max(where=is_ordinary, initial=0)), wrong
