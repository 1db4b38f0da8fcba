"""The file of a model's weights: a heading that identifies them, and then the packed bytes."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tunecli.exporters.names import MARK

HEADING_BYTES = 128
_WORDS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class WeightsFile:
    """The length of `packed` is a multiple of 8."""

    packed: memoryview

    @property
    def size(self) -> int:
        return HEADING_BYTES + self.packed.nbytes

    @property
    def pieces(self) -> list[bytes | memoryview]:
        return [self.heading, self.packed]

    @cached_property
    def heading(self) -> bytes:
        text = f"{MARK}\nsha256 {hashlib.sha256(self.packed).hexdigest()}\n"
        return text.encode().ljust(HEADING_BYTES, b"\0")

    @property
    def checksum(self) -> tuple[int, int]:
        """Fletcher's, modulo 2 ** 64: the sum of the words, and the sum of its running values."""
        words, total, total_of_totals = np.frombuffer(self.packed, np.uint64), 0, 0
        for start in range(0, len(words), _WORDS_AT_ONCE):
            running = np.cumsum(words[start : start + _WORDS_AT_ONCE])
            total_of_totals += int(running.sum()) + total * len(running)
            total += int(running[-1])
        return total % 2**64, total_of_totals % 2**64
