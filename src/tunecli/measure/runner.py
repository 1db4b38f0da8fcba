"""What a runner process does: checks a binary against the reference, and only then times it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil, inf
from time import perf_counter
from typing import Generic, TypeVar

from tunecli.errors import CheckError
from tunecli.reference.case import Case
from tunecli.reference.compare import Accuracy
from tunecli.runtime.arrays import Array

B = TypeVar("B")
# Calls a kernel so many times over, and gives the seconds that each call took.
Run = Callable[[int], float]

_SHORTEST_SAMPLE = 100e-6
_TIMING_SECONDS = 3e-3
# A first run is slow for reasons that pass, which matter only for short kernels.
_COLD_START = 1e-3


@dataclass
class _Loaded:
    run: Run
    seconds: float = inf

    def sample(self, duration: float, at_least: int) -> float:
        """The fastest of the samples that fit into `duration`: noise only ever adds time."""
        fastest, end = inf, perf_counter() + duration
        while at_least > 0 or perf_counter() < end:
            seconds = self.run(ceil(_SHORTEST_SAMPLE / self.seconds) or 1)
            fastest, self.seconds = min(fastest, seconds), min(self.seconds, seconds)
            at_least -= 1
        return fastest


class Runner(ABC, Generic[B]):
    """`B` is the type of a device's binaries."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self._held: list[_Loaded] = []
        self._best = inf

    @abstractmethod
    def load(self, binary: B) -> Run:
        """Gets a binary ready, with the outputs and its scratch memory poisoned."""

    @abstractmethod
    def outputs(self) -> Sequence[Array]:
        """What the last run wrote."""

    @abstractmethod
    def restore_inputs(self) -> None: ...

    def trial(self, binary: B) -> list[float]:
        """The further a kernel is behind the best, the less time is spent on timing it."""
        loaded = self._checked(binary)
        if loaded.seconds < 1.1 * self._best + _COLD_START:
            loaded.sample(_TIMING_SECONDS / 3, at_least=1)
        if loaded.seconds < min(1.3 * self._best, _TIMING_SECONDS):
            loaded.sample(_TIMING_SECONDS, at_least=1)
        self._best = min(self._best, loaded.seconds)
        return [loaded.seconds]

    def check(self, binary: B) -> Accuracy:
        self._checked(binary)
        return self.case.accuracy(self.outputs())

    def hold(self, slot: int, binary: B) -> None:
        """Keeps a kernel for `sample`. Slot 0 starts a new race."""
        self._held[slot:] = [self._checked(binary)]

    def sample(self, slot: int) -> float:
        loaded = self._held[slot]
        return loaded.sample(_TIMING_SECONDS, at_least=1 + (loaded.seconds < 5e-3))

    def time_unchecked(self, binary: B) -> float:
        return _Loaded(self.load(binary)).sample(_TIMING_SECONDS, at_least=1)

    def _checked(self, binary: B) -> _Loaded:
        loaded = _Loaded(self.load(binary))
        loaded.seconds = loaded.run(1)
        if mismatch := self.case.mismatch(self.outputs()):
            self.restore_inputs()  # A wrong kernel may have written anywhere.
            raise CheckError(mismatch)
        return loaded
