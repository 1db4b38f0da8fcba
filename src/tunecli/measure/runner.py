"""What a runner process does: checks a binary against the reference, and only then times it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from math import ceil, inf
from time import perf_counter
from typing import Generic, TypeVar

from tunecli.errors import CheckError
from tunecli.measure.guards import Guarded, GuardedArguments
from tunecli.records.record import Noise
from tunecli.reference.case import Case
from tunecli.reference.compare import Accuracy
from tunecli.target.resources import waiting_seconds

B = TypeVar("B")
# Calls a kernel so many times over, and gives the seconds that each call took.
Run = Callable[[int], float]

_SHORTEST_SAMPLE = 100e-6
_UNCHECKED_SECONDS = 3e-3
# In less time than this, one interruption by the system would decide the mean.
_TELLING_SECONDS = 40e-3


@dataclass
class _Loaded:
    run: Run
    seconds: float = inf
    # The time and the number of the calls in all samples.
    total: float = 0
    calls: int = 0

    def sample(self, duration: float, at_least: int) -> float:
        """The fastest of the samples that fit into `duration`: noise only ever adds time."""
        fastest, end = inf, perf_counter() + duration
        while at_least > 0 or perf_counter() < end:
            count = ceil(_SHORTEST_SAMPLE / self.seconds) or 1
            seconds = self.run(count)
            fastest, self.seconds = min(fastest, seconds), min(self.seconds, seconds)
            self.total += seconds * count
            self.calls += count
            at_least -= 1
        return fastest


class Runner(ABC, Generic[B]):
    """`B` is the type of a device's binaries."""

    def __init__(self, case: Case) -> None:
        self.case, self.arguments = case, GuardedArguments(case)
        self._held: dict[str, _Loaded] = {}
        self._sampled = self._waited = 0.0

    @abstractmethod
    def load(self, binary: B) -> tuple[Run, Sequence[Guarded]]:
        """Gets a binary ready to run on the arguments, and gives it poisoned scratch memory."""

    def send(self, arrays: Sequence[Guarded]) -> None:
        """Copies arrays to the device, if that has memory of its own."""

    def fetch(self, arrays: Sequence[Guarded]) -> None:
        """The reverse of `send`."""

    def check(self, binary: B) -> Accuracy:
        self._checked(binary)
        return self.case.accuracy(self.arguments.results())

    def hold(self, binary: B, name: str, beside: Container[str]) -> float:
        """Checks a kernel, and keeps it with those in `beside`. Gives the time of that run."""
        self._held = {key: loaded for key, loaded in self._held.items() if key in beside}
        self._held[name] = self._checked(binary)
        return self._held[name].seconds

    def sample(self, binary: B, name: str, beside: Container[str], duration: float) -> float:
        if name not in self._held:  # This process may be a replacement.
            self.hold(binary, name, beside)
        loaded, waited, start = self._held[name], waiting_seconds(), perf_counter()
        # A short kernel's first run only brings its data back into the caches.
        seconds = loaded.sample(duration, at_least=1 + (loaded.seconds < 1e-3))
        self._sampled += perf_counter() - start
        self._waited += max(waiting_seconds() - waited, 0)  # A thread may have ended.
        return seconds

    def noise(self, binary: B, name: str) -> Noise:
        """The spread is that of one held kernel, and the waiting that of all samples so far."""
        loaded, spread = self._held.get(name), 1.0
        if loaded and loaded.total >= _TELLING_SECONDS:
            spread = loaded.total / loaded.calls / loaded.seconds
        return Noise(spread, self._waited / max(self._sampled, 5 * _TELLING_SECONDS))

    def time_unchecked(self, binary: B) -> float:
        return _Loaded(self.load(binary)[0]).sample(_UNCHECKED_SECONDS, at_least=1)

    def _checked(self, binary: B) -> _Loaded:
        arguments = self.arguments
        run, scratch = self.load(binary)
        arguments.poison()
        self.send(arguments.outputs)
        loaded = _Loaded(run, run(1))
        watched = [*arguments.outputs, *arguments.inputs, *scratch]
        self.fetch(watched)
        trespass = next(filter(None, (each.trespass() for each in watched)), None)
        if fault := trespass or self.case.mismatch(arguments.results()):
            arguments.restore()
            self.send(arguments.inputs)
            raise CheckError(fault)
        return loaded
