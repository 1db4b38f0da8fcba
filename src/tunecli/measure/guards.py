"""The arrays that a kernel is run on, with guard zones that show out-of-bounds writes."""

import numpy as np

from tunecli.reference.case import Case
from tunecli.runtime.arrays import Array, aligned_zeros

GUARD_BYTES = 4096
# NaN in every float type, so that reading it spoils a result.
POISON = 0xFF
# Differs from POISON, so that a copy from past an input to past an output shows.
_AROUND_WRITTEN = 0xFB


class Guarded:
    """`array` lies inside `raw`. `original` is the content of an input, and None otherwise."""

    def __init__(self, name: str, size: int, original: Array | None = None) -> None:
        self.name, self.size, self._original = name, size, original
        self._pattern = _AROUND_WRITTEN if original is None else POISON
        self.raw = aligned_zeros([size + 2 * GUARD_BYTES])
        self.array = self.raw[GUARD_BYTES:-GUARD_BYTES]
        self.restore()

    def restore(self) -> None:
        self.raw[:GUARD_BYTES] = self.raw[-GUARD_BYTES:] = self._pattern
        self.array[:] = POISON if self._original is None else _bytes(self._original)

    def like(self, model: Array) -> Array:
        return self.array.view(model.dtype).reshape(model.shape)

    def illegal_write(self) -> str | None:
        """Describes a write out of bounds or to an input, if there was one."""
        zones = {
            "past the end": self.raw[-GUARD_BYTES:],
            "before the start": self.raw[GUARD_BYTES - 1 :: -1],
        }
        for where, zone in zones.items():
            if (changed := np.flatnonzero(zone != self._pattern)).size:
                return f"the kernel wrote up to {changed[-1] + 1} bytes {where} of {self.name}"
        if self._original is not None and not _equal(self.array, _bytes(self._original)):
            return f"the kernel changed its input {self.name}"
        return None


class GuardedArguments:
    """The inputs and the outputs of a case."""

    def __init__(self, case: Case) -> None:
        self._poison = [expected.poison() for expected in case.expected]
        self.inputs = [Guarded(n, a.nbytes, a) for n, a in zip(case.names, case.inputs)]
        self.outputs = [Guarded(x.name, x.bytes) for x in case.expected]

    def results(self) -> list[Array]:
        return [output.like(poison) for output, poison in zip(self.outputs, self._poison)]

    def poison(self) -> None:
        for result, poison in zip(self.results(), self._poison):
            result[...] = poison

    def restore(self) -> None:
        for each in (*self.inputs, *self.outputs):
            each.restore()


def _bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _equal(a: Array, b: Array) -> bool:
    words = a.size // 8 * 8  # Whole words compare several times as fast as bytes.
    same_words = np.array_equal(a[:words].view(np.uint64), b[:words].view(np.uint64))
    return same_words and np.array_equal(a[words:], b[words:])
