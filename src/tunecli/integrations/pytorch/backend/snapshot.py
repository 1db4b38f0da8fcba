"""Notices that weights have been written to.

A tensor's version misses a write through `.data`, through numpy or by a batch norm in training, and
an inference tensor has none. So bytes are compared too: all of them where the weights are few, and
otherwise parts of each, since reading all would take as long as an inference.
"""

import ctypes
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

# Weights are compared whole up to these bytes in all, and the others in a few cache lines each.
_WHOLE_BYTES = 1 << 18
_LINE, _LINES = 64, 4

_version_of = attrgetter("_version")


class Snapshot:
    """It must be given the tensors at the same addresses, and keeps none of them alive."""

    def __init__(self, weights: Sequence[Any]) -> None:
        self._versioned = [n for n, x in enumerate(weights) if not x.is_inference()]
        self._versions = self._read_versions(weights)
        self._parts: dict[int, list[memoryview]] = {}
        total = 0
        for n, weight in sorted(enumerate(weights), key=lambda each: each[1].nbytes):
            if weight.device.type == "cpu":
                total += weight.nbytes
                self._parts[n] = _parts_of(weight, total <= _WHOLE_BYTES)
        self._all_parts = [part for parts in self._parts.values() for part in parts]
        self._bytes = b"".join(self._all_parts)

    def changed(self, weights: Sequence[Any]) -> set[int]:
        """The positions of those that are seen to differ."""
        versions, now = self._read_versions(weights), b"".join(self._all_parts)
        if versions == self._versions and now == self._bytes:
            return set()
        found = {n for n, a, b in zip(self._versioned, versions, self._versions) if a != b}
        end = 0
        for n, parts in self._parts.items():
            start, end = end, end + sum(map(len, parts))
            if now[start:end] != self._bytes[start:end]:
                found.add(n)
        return found

    def _read_versions(self, weights: Sequence[Any]) -> list[int]:
        return list(map(_version_of, map(weights.__getitem__, self._versioned)))


def _parts_of(weight: Any, is_whole: bool) -> list[memoryview]:
    last = sum((length - 1) * stride for length, stride in zip(weight.shape, weight.stride()))
    size = (last + 1) * weight.itemsize
    memory = memoryview((ctypes.c_char * size).from_address(weight.data_ptr()))
    if is_whole or size <= _LINE * _LINES:
        return [memory]
    starts = ((size - _LINE) * n // (_LINES - 1) for n in range(_LINES))
    return [memory[start : start + _LINE] for start in starts]
