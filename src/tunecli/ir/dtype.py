"""The element types of tensors and expressions."""

from __future__ import annotations

from enum import StrEnum
from functools import cached_property

import numpy as np


class DType(StrEnum):
    """An element type. It equals its name, which numpy takes as it is."""

    BOOL = "bool"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    UINT8 = "uint8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    UINT64 = "uint64"
    FLOAT16 = "float16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"

    @cached_property
    def bytes(self) -> int:
        return np.dtype(self.value).itemsize

    @property
    def bits(self) -> int:
        return 8 * self.bytes

    @cached_property
    def is_float(self) -> bool:
        return self.startswith("float")

    @cached_property
    def is_integer(self) -> bool:
        return "int" in self

    @cached_property
    def is_signed(self) -> bool:
        return self.startswith(("int", "float"))

    @property
    def arithmetic(self) -> DType:
        """The type that values of this type are computed in: float16 is for storage only."""
        return DType.FLOAT32 if self is DType.FLOAT16 else self

    @cached_property
    def limits(self) -> tuple[int, int] | tuple[float, float]:
        """The least and the greatest finite value."""
        if self.is_float:
            return float(np.finfo(self.value).min), float(np.finfo(self.value).max)
        if self.is_integer:
            return int(np.iinfo(self.value).min), int(np.iinfo(self.value).max)
        return 0, 1

    def holds(self, low: float, high: float) -> bool:
        return self.limits[0] <= low and high <= self.limits[1]
