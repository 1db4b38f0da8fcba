"""The element types of tensors and expressions."""

from __future__ import annotations

from enum import StrEnum
from functools import cached_property
from importlib import import_module
from typing import Any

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
    BFLOAT16 = "bfloat16"
    FLOAT16 = "float16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"

    @staticmethod
    def named(name: str) -> DType:
        """numpy learns of bfloat16 from a package that is slow to import, so only when needed."""
        if name == "bfloat16":
            import_module("ml_dtypes")
        return DType(name)

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return DType.named, (self.value,)

    @cached_property
    def bytes(self) -> int:
        return np.dtype(self.value).itemsize

    @property
    def bits(self) -> int:
        return 8 * self.bytes

    @cached_property
    def is_float(self) -> bool:
        return "float" in self

    @cached_property
    def is_integer(self) -> bool:
        return "int" in self

    @cached_property
    def is_signed(self) -> bool:
        return self.is_float or self.startswith("int")

    @property
    def arithmetic(self) -> DType:
        """The type that values of this type are computed in: 16-bit floats are only stored."""
        return DType.FLOAT32 if self.is_half else self

    @cached_property
    def is_half(self) -> bool:
        return self.endswith("float16")

    @cached_property
    def precision(self) -> Any:
        """A float type's `finfo`."""
        return import_module("ml_dtypes" if self is DType.BFLOAT16 else "numpy").finfo(self.value)

    @cached_property
    def limits(self) -> tuple[int, int] | tuple[float, float]:
        """The least and the greatest finite value."""
        if self.is_float:
            return float(self.precision.min), float(self.precision.max)
        if self.is_integer:
            return int(np.iinfo(self.value).min), int(np.iinfo(self.value).max)
        return 0, 1

    def holds(self, low: float, high: float) -> bool:
        return self.limits[0] <= low and high <= self.limits[1]
