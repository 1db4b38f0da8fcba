"""What the workers need in order to build and run a candidate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol
from uuid import uuid4

from tunecli.measure.failure import OutOfTime, TrialFailure
from tunecli.records.record import Candidate

Binary = Any  # Only a device's builder and runner know its type.


class KernelBuilder(Protocol):
    def build(self, candidate: Candidate) -> Binary: ...

    def build_untuned(self) -> tuple[Binary, float] | None:
        """The loops as written, and the fraction of their work that the binary does."""


@dataclass(frozen=True)
class Factory:
    """`make` is pickled and called in a worker. Its builder or runner takes about `bytes`."""

    make: Callable[[], object] = field(compare=False)
    bytes: int = 0
    name: str = field(default_factory=lambda: uuid4().hex)


@dataclass(frozen=True)
class TrialSetup:
    """For the candidates of one definition. `runner` checks and times a kernel on the first test
    case, and `extra_runners` check it on the others. An emulator needs a `timeout_scale`."""

    builder: Factory
    runner: Factory
    extra_runners: tuple[Factory, ...] = ()
    timeout_scale: float = 1


# Raises a TrialFailure to refuse a candidate, which is then not built, and may raise OutOfTime.
SetupOf = Callable[[Candidate], TrialSetup]


@dataclass(frozen=True)
class Trial:
    candidate: Candidate
    setup: TrialSetup


@dataclass(frozen=True)
class Timeouts:
    build: float = 15.0
    run: float = 10.0


def set_up_trials(
    candidates: Sequence[Candidate], setup_of: SetupOf
) -> tuple[dict[int, Trial], dict[int, TrialFailure]]:
    """The trials and the refusals, by position. Candidates after the deadline are in neither."""
    trials, refusals = {}, {}
    for number, candidate in enumerate(candidates):
        try:
            trials[number] = Trial(candidate, setup_of(candidate))
        except TrialFailure as failure:
            refusals[number] = failure
        except OutOfTime:
            break
    return trials, refusals
