"""What a runner process does: checks a binary against the reference, and only then times it."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, inf
from time import perf_counter

import numpy as np

from tunecli.codegen.build import Binary, object_code
from tunecli.errors import CheckError
from tunecli.reference.case import Case
from tunecli.reference.compare import Accuracy
from tunecli.runtime.executable import Executable
from tunecli.runtime.native import Array, Library, aligned_copy, aligned_zeros, pointer_table
from tunecli.target.cpu import Cpu

# Calls a kernel several times over, since one call from Python costs more than a small kernel.
_REPEAT = """
define void @repeat(ptr %kernel, ptr %arguments, ptr %workspace, i32 %threads, i64 %count) {
entry:
  br label %again
again:
  %left = phi i64 [%count, %entry], [%next, %again]
  call void %kernel(ptr %arguments, ptr %workspace, i32 %threads)
  %next = sub i64 %left, 1
  %more = icmp ne i64 %next, 0
  br i1 %more, label %again, label %done
done:
  ret void
}
"""
_Repeat = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int32, ctypes.c_int64)
_SHORTEST_SAMPLE = 100e-6
_TIMING_SECONDS = 3e-3
# A first run is slow for reasons that pass, which matter only for short kernels.
_COLD_START = 1e-3


@dataclass
class _Loaded:
    """`run` gives the seconds that each of so many calls took."""

    run: Callable[[int], float]
    seconds: float = inf

    def sample(self, duration: float, at_least: int) -> float:
        """The fastest of the samples that fit into `duration`: noise only ever adds time."""
        fastest, end = inf, perf_counter() + duration
        while at_least > 0 or perf_counter() < end:
            seconds = self.run(ceil(_SHORTEST_SAMPLE / self.seconds) or 1)
            fastest, self.seconds = min(fastest, seconds), min(self.seconds, seconds)
            at_least -= 1
        return fastest


class Runner:
    def __init__(self, case: Case, cpu: Cpu) -> None:
        self._case, self._threads = case, cpu.threads
        self._inputs = [aligned_copy(array) for array in case.inputs]
        self._poison = [expected.poison() for expected in case.expected]
        self._outputs = [aligned_copy(array) for array in self._poison]
        self._library = Library(object_code(_REPEAT, cpu))
        self._repeat = _Repeat(self._library.address("repeat"))
        self._held: list[_Loaded] = []
        self._best = inf

    def trial(self, binary: Binary) -> list[float]:
        """The further a kernel is behind the best, the less time is spent on timing it."""
        loaded = self._checked(binary)
        if loaded.seconds < 1.1 * self._best + _COLD_START:
            loaded.sample(_TIMING_SECONDS / 3, at_least=1)
        if loaded.seconds < min(1.3 * self._best, _TIMING_SECONDS):
            loaded.sample(_TIMING_SECONDS, at_least=1)
        self._best = min(self._best, loaded.seconds)
        return [loaded.seconds]

    def check(self, binary: Binary) -> Accuracy:
        self._checked(binary)
        return self._case.accuracy(self._outputs)

    def hold(self, slot: int, binary: Binary) -> None:
        """Keeps a kernel for `sample`. Slot 0 starts a new race."""
        self._held[slot:] = [self._checked(binary)]

    def sample(self, slot: int) -> float:
        loaded = self._held[slot]
        return loaded.sample(_TIMING_SECONDS, at_least=1 + (loaded.seconds < 5e-3))

    def time_unchecked(self, binary: Binary) -> float:
        loaded = self._load(binary)
        return loaded.sample(_TIMING_SECONDS, at_least=1)

    def _checked(self, binary: Binary) -> _Loaded:
        for output, poison in zip(self._outputs, self._poison):
            output[...] = poison
        loaded = self._load(binary)
        loaded.seconds = loaded.run(1)
        if mismatch := self._case.mismatch(self._outputs):
            for array, original in zip(self._inputs, self._case.inputs):
                array[...] = original  # A wrong kernel may have written anywhere.
            raise CheckError(mismatch)
        return loaded

    def _load(self, binary: Binary) -> _Loaded:
        executable = Executable(binary, self._threads)
        workspace = aligned_zeros([executable.workspace_bytes])
        workspace.fill(np.iinfo(np.uint8).max)  # NaN in every float type.
        arrays: list[Array] = [executable.pack(n, a) for n, a in enumerate(self._inputs)]
        arrays += self._outputs
        table = pointer_table(arrays)

        def run(count: int, _alive: object = arrays) -> float:
            arguments = executable.address, table, workspace.ctypes.data, self._threads, count
            start = perf_counter()
            self._repeat(*arguments)
            return (perf_counter() - start) / count

        return _Loaded(run)
