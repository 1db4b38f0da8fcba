"""Why a trial gave no time."""

from dataclasses import dataclass
from time import time

from tunecli.records.record import NO_TIME, ErrorKind, Phase, Result


@dataclass(eq=False)
class TrialFailure(Exception):
    """`cause` is the TunecliError that a worker raised, if any. `spent` is the trial's time."""

    kind: ErrorKind
    phase: Phase
    message: str
    cause: Exception | None = None
    spent: float = 0.0

    def __post_init__(self) -> None:
        self.args = self.kind, self.phase, self.message  # Unpickling calls the class with these.

    def __str__(self) -> str:
        return self.message

    def result(self, elapsed: float = 0.0) -> Result:
        spent = elapsed or self.spent
        return Result([NO_TIME], self.kind, spent, time(), self.message, phase=self.phase)


class OutOfTime(Exception):
    """The caller's deadline cut the work short, which says nothing about the candidate."""
