"""Notices that weights have been written to.

A tensor's version misses a write through `.data`, through numpy or by a batch norm in training, and
an inference tensor has none. So bytes are compared too: all of them where the weights are few, and
otherwise parts of each, since reading all would take as long as an inference. A write to the rest
is noticed by a `WriteCounter`.
"""

import ctypes
import weakref
from collections.abc import Callable, Sequence
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import torch

from tunecli.integrations.pytorch.backend.writes import WriteCounter, addresses

# Weights are compared whole up to these bytes in all, and the others in a few cache lines each.
WHOLE_BYTES = 1 << 18
_LINE, _LINES = 64, 4

_version_of = attrgetter("_version")


class Snapshot:
    """The tensors are on one device, and it keeps none of them alive."""

    def __init__(self, weights: Sequence[Any]) -> None:
        self._versioned = [n for n, x in enumerate(weights) if not x.is_inference()]
        self._addresses = addresses(weights)
        self._storages = [weakref.ref(x.untyped_storage()) for x in weights]
        self._parts: dict[int, list[range]] = {}
        self._counters: dict[int, WriteCounter] = {}
        total = 0
        for n, weight in sorted(enumerate(weights), key=lambda each: each[1].nbytes):
            total += weight.nbytes
            self._parts[n] = _parts_of(weight, total <= WHOLE_BYTES)
            if len(self._parts[n]) > 1 and weight.is_cpu:
                self._counters[n] = WriteCounter.of(weight)
        self._versions = self._read_versions(weights)
        parts = [part for each in self._parts.values() for part in each]
        gpu = next((x.device for x in weights if x.is_cuda), None)
        self._read_bytes = _gpu_reader(parts, gpu) if gpu else _host_reader(parts)
        self._bytes = self._read_bytes()

    def changed(self, weights: Sequence[Any]) -> set[int]:
        """The positions of those that are seen to differ."""
        if (places := addresses(weights)) != self._addresses:  # The old ones may be freed.
            return {n for n, place in enumerate(places) if place != self._addresses[n]}
        versions, now = self._read_versions(weights), self._read_bytes()
        if versions == self._versions and now == self._bytes:
            return set()
        positions = (*self._versioned, *self._counters)
        found = {n for n, a, b in zip(positions, versions, self._versions) if a != b}
        end = 0
        for n, parts in self._parts.items():
            start, end = end, end + sum(map(len, parts))
            if now[start:end] != self._bytes[start:end]:
                found.add(n)
        return found

    def freed(self) -> set[int]:
        """The positions of those whose memory is gone."""
        return {n for n, storage in enumerate(self._storages) if storage() is None}

    def _read_versions(self, weights: Sequence[Any]) -> list[int]:
        writes = [counter.count(weights[n]) for n, counter in self._counters.items()]
        return [*map(_version_of, map(weights.__getitem__, self._versioned)), *writes]


def _parts_of(weight: Any, is_whole: bool) -> list[range]:
    last = sum((length - 1) * stride for length, stride in zip(weight.shape, weight.stride()))
    size = (last + 1) * weight.itemsize
    ((storage, offset),) = addresses([weight])
    first = storage + offset * weight.itemsize
    span = range(first, first + size)
    if is_whole or size <= _LINE * _LINES:
        return [span]
    starts = ((size - _LINE) * n // (_LINES - 1) for n in range(_LINES))
    return [span[start : start + _LINE] for start in starts]


def _host_reader(parts: Sequence[range]) -> Callable[[], bytes]:
    views = [memoryview((ctypes.c_char * len(x)).from_address(x.start)) for x in parts]
    return lambda: b"".join(views)


def _gpu_reader(parts: Sequence[range], gpu: Any) -> Callable[[], bytes]:
    """A copy of each part would cost more than most inferences. So one gather takes them all, from
    a tensor that spans them and owns no memory."""
    start, stop = min(x.start for x in parts), max(x.stop for x in parts)
    interface = {"shape": (stop - start,), "typestr": "|u1", "data": (start, False), "version": 2}
    span = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=gpu)
    offsets = torch.cat([torch.arange(x.start, x.stop) for x in parts]).to(gpu) - start
    return lambda: span.take(offsets).cpu().numpy().tobytes()
