"""New arrays for a model's outputs.

The system clears fresh memory page by page, which for a decoder's logits can take a tenth of the
inference. So the memory of a large output is used again, once nothing refers to that output.
"""

from collections import deque
from math import prod

import numpy as np

from tunecli.runtime.arrays import Array, new_output

_LARGE_BYTES = 1 << 20


class OutputPool:
    """For one output. Taking memory from it and giving it back are both atomic."""

    def __init__(self, dtype: str) -> None:
        self._dtype = np.dtype(dtype)
        self._idle: deque[Array] = deque(maxlen=2)

    def new(self, shape: tuple[int, ...]) -> Array:
        size = prod(shape) * self._dtype.itemsize
        if size < _LARGE_BYTES:
            return np.empty(shape, self._dtype)
        try:
            memory = self._idle.pop()
        except IndexError:
            memory = None
        if memory is None or not size <= memory.size <= 2 * size:
            # With room to spare, since a key-value cache grows in each call.
            memory = new_output([size + size // 8], "uint8")
        return np.asarray(_Loan(memory, size, self._idle)).view(self._dtype).reshape(shape)


class _Loan:
    """The base of an output and of all its views, so it ends with the last of them."""

    def __init__(self, memory: Array, size: int, idle: deque[Array]) -> None:
        self._memory, self._idle = memory, idle
        self.__array_interface__ = memory[:size].__array_interface__

    def __del__(self) -> None:
        self._idle.append(self._memory)
