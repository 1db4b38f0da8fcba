"""The instructions of a CPU that add several products of narrow integers into each 32-bit lane."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum


class Dot(Enum):
    PAIRS = "pmaddwd"  # Two products of signed 16-bit integers.
    VNNI = "vpdpbusd"  # Four of an unsigned and a signed byte.
    LIKE_SIGNED = "sdot"  # Four of two signed or two unsigned bytes.
    MIXED_SIGNED = "usdot"  # Four of an unsigned and a signed byte.


@dataclass(frozen=True)
class Dots:
    """`lanes` has the numbers of 32-bit lanes that the instructions exist for."""

    kinds: frozenset[Dot]
    lanes: frozenset[int]

    def find(self, count: int, a: str, b: str) -> Dot | None:
        """The instruction for `count` products of the types `a` and `b`."""
        fitting: list[Dot] = []
        if count == 2 and {a, b} <= {"int8", "uint8", "int16"}:
            fitting = [Dot.PAIRS]
        elif count == 4 and {a, b} <= {"int8", "uint8"}:
            fitting = [Dot.LIKE_SIGNED] if a == b else [Dot.VNNI, Dot.MIXED_SIGNED]
        return next((dot for dot in fitting if dot in self.kinds), None)


NO_DOTS = Dots(frozenset(), frozenset())
