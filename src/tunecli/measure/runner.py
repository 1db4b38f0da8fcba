"""What a runner process does: checks a binary against the reference, and only then times it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Sequence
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
_UNCHECKED_SECONDS = 3e-3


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
        self._held: dict[str, _Loaded] = {}

    @abstractmethod
    def load(self, binary: B) -> Run:
        """Gets a binary ready, with the outputs and its scratch memory poisoned."""

    @abstractmethod
    def outputs(self) -> Sequence[Array]:
        """What the last run wrote."""

    @abstractmethod
    def restore_inputs(self) -> None: ...

    def check(self, binary: B) -> Accuracy:
        self._checked(binary)
        return self.case.accuracy(self.outputs())

    def hold(self, binary: B, name: str, beside: Container[str]) -> float:
        """Checks a kernel, and keeps it with those in `beside`. Gives the time of that run."""
        self._held = {key: loaded for key, loaded in self._held.items() if key in beside}
        self._held[name] = self._checked(binary)
        return self._held[name].seconds

    def sample(self, binary: B, name: str, beside: Container[str], duration: float) -> float:
        if name not in self._held:  # This process may be a replacement.
            self.hold(binary, name, beside)
        loaded = self._held[name]
        # A short kernel's first run only brings its data back into the caches.
        return loaded.sample(duration, at_least=1 + (loaded.seconds < 1e-3))

    def time_unchecked(self, binary: B) -> float:
        return _Loaded(self.load(binary)).sample(_UNCHECKED_SECONDS, at_least=1)

    def _checked(self, binary: B) -> _Loaded:
        loaded = _Loaded(self.load(binary))
        loaded.seconds = loaded.run(1)
        if mismatch := self.case.mismatch(self.outputs()):
            self.restore_inputs()  # A wrong kernel may have written anywhere.
            raise CheckError(mismatch)
        return loaded
