"""Counts the writes to a tensor's storage, also those that leave the tensor's version as it was.

The storage is made copy-on-write, and stays the only owner of its memory. PyTorch then clears that
mark, with no copy, whenever it hands out a pointer that may be written through. Not all that take
one do write, so a checksum decides.
"""

import ctypes
import zlib
from collections.abc import Sequence
from threading import Lock
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch._C import _data_address, _is_cow_tensor  # type: ignore[attr-defined]

# A checksum takes as long as an inference, and other compilers' code takes pointers in every call.
_MOST_FALSE_ALARMS = 3

_LOCK = Lock()
# A storage has one mark, so all that watch it must share one counter.
_COUNTERS: WeakKeyDictionary[Any, "WriteCounter"] = WeakKeyDictionary()


class WriteCounter:
    """For one storage in main memory, which it does not keep alive."""

    def __init__(self) -> None:
        self._writes = self._false_alarms = self._checksum = 0
        self._is_watching = False

    @staticmethod
    def of(tensor: Any) -> "WriteCounter":
        """It starts to watch again, if it had given up."""
        with _LOCK:
            counter = _COUNTERS.setdefault(tensor.untyped_storage(), WriteCounter())
            counter._false_alarms = 0
            if counter._is_watching or _mark(tensor):
                counter._look(tensor)
            return counter

    def count(self, tensor: Any) -> int:
        """`tensor` is any in its storage."""
        if _is_cow_tensor(tensor) or not self._is_watching:
            return self._writes
        with _LOCK:
            self._look(tensor)
            return self._writes

    def _look(self, tensor: Any) -> None:
        """The mark is set last, since `count` trusts it without the lock."""
        if self._is_watching and _is_cow_tensor(tensor):
            return
        before, self._checksum = self._checksum, _checksum(tensor)
        if self._checksum == before:
            self._false_alarms += 1
        else:
            self._writes, self._false_alarms = self._writes + 1, 0
        self._is_watching = self._false_alarms < _MOST_FALSE_ALARMS and _mark(tensor)


def addresses(tensors: Sequence[Any]) -> list[tuple[int, int]]:
    """Of each tensor, that of its storage and its offset. `data_ptr` would clear the mark."""
    return list(zip(map(_data_address, tensors), map(torch.Tensor.storage_offset, tensors)))


def borrowed(tensor: Any) -> Any:
    """A tensor in the same main memory, which neither clears the mark nor keeps that alive."""
    count = tensor.untyped_storage().nbytes() // tensor.itemsize
    flat = torch.frombuffer(_memory(tensor), dtype=tensor.dtype, count=count)
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _mark(tensor: Any) -> bool:
    """False for memory that PyTorch did not allocate, such as a mapped file."""
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:
        return False
    return True


def _checksum(tensor: Any) -> int:
    return zlib.crc32(_memory(tensor))


def _memory(tensor: Any) -> Any:
    return (ctypes.c_char * tensor.untyped_storage().nbytes()).from_address(_data_address(tensor))
