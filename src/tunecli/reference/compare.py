"""Holds a kernel's outputs against the reference, element by element."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tunecli.ir.dtype import DType
from tunecli.ir.expr import Buffer
from tunecli.reference.bounded import Array, Bounded, distance


@dataclass(frozen=True)
class Accuracy:
    """The error of the element that is closest to its tolerance, and that tolerance.

    `blocks` is there if a GPU's kernels were emulated: how many blocks were run, and of how many.
    """

    error: float
    tolerance: float
    blocks: tuple[int, int] | None = None

    @property
    def is_sampled(self) -> bool:
        return self.blocks is not None and self.blocks[0] < self.blocks[1]

    @property
    def share(self) -> float:
        return self.error / self.tolerance if self.tolerance else 0.0


class Expected:
    """The range that each element of one output may lie in, kept in the output's own type."""

    def __init__(self, buffer: Buffer, result: Bounded) -> None:
        self.name, dtype = buffer.name, buffer.dtype
        with np.errstate(all="ignore"):
            self.value = self.low = self.high = result.value.astype(dtype.value)
            open_ended = ~np.isfinite(result.slack)
            if result.error is not None:
                slack = np.where(open_ended, 0, result.error)
                ends: list[Array] = [result.value - slack, result.value + slack]
                if not dtype.is_float:
                    ends = [np.clip(end, *dtype.limits) for end in ends]
                self.low, self.high = (
                    np.where(slack > 0, end.astype(dtype.value), self.value) for end in ends
                )
        self.unchecked = np.broadcast_to(open_ended, buffer.shape) if open_ended.any() else None

    @property
    def informative_share(self) -> float:
        """The share of elements that are numbers with a finite tolerance."""
        known = np.isfinite(self.value)
        return float(np.mean(known if self.unchecked is None else known & ~self.unchecked))

    def poison(self) -> Array:
        """Wrong values, so that an element which a kernel never writes cannot pass."""
        if DType(self.value.dtype.name).is_float:
            return np.where(np.isnan(self.value), 0, np.nan).astype(self.value.dtype)
        return np.asarray(~self.value)

    def mismatch(self, actual: Array, is_authority: bool = False) -> str | None:
        """What is wrong with `actual`, if anything; or with this, if that is the authority."""
        good = (actual >= self.low) & (actual <= self.high)
        if good.all():
            return None
        good = good | ((actual != actual) & (self.value != self.value))
        if self.unchecked is not None:
            good = good | self.unchecked
        if good.all():
            return None
        errors, tolerances = self._errors(actual)
        worst = np.unravel_index(np.argmax(np.where(good, -1, errors)), actual.shape)
        found, wanted = (str(array[worst]) for array in (actual, self.value))
        source = "the reference function" if is_authority else "numpy"
        found, wanted = (wanted, found) if is_authority else (found, wanted)
        return (
            f"{np.size(good) - np.count_nonzero(good)} of {actual.size} elements of {self.name} "
            f"differ from {source}; the worst is {self.name}{list(map(int, worst))} = "
            f"{found}, expected {wanted} within {tolerances[worst]:.3g}"
        )

    def conflict(self, other: Expected) -> str | None:
        """How two definitions differ, if no one result could pass for both."""
        apart = (self.high < other.low) | (other.high < self.low)
        apart |= (self.value != self.value) != (other.value != other.value)
        for unchecked in (self.unchecked, other.unchecked):
            apart = apart if unchecked is None else apart & ~unchecked
        if not apart.any():
            return None
        gaps = np.where(apart, distance(self.value, other.value), -1)
        at = np.unravel_index(np.argmax(gaps), apart.shape)
        return (
            f"{np.count_nonzero(apart)} of {apart.size} elements of {self.name} differ; "
            f"{self.name}{list(map(int, at))} is {self.value[at]!s} and {other.value[at]!s}"
        )

    def accuracy(self, actual: Array) -> Accuracy:
        errors, tolerances = self._errors(actual)
        usable = (tolerances > 0) & np.isfinite(tolerances) & np.isfinite(errors)
        if not usable.any():
            return Accuracy(0.0, 0.0)
        worst = np.argmax(errors[usable] / tolerances[usable])
        return Accuracy(float(errors[usable][worst]), float(tolerances[usable][worst]))

    def _errors(self, actual: Array) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            reach = np.maximum(distance(self.high, self.value), distance(self.low, self.value))
            return distance(actual, self.value), np.asarray(reach)
