"""What the search needs of a device's schedules, and of the hardware that times them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from math import log2
from typing import Protocol

from tunecli.choices import Chooser
from tunecli.dag.graph import Dag
from tunecli.errors import ScheduleError
from tunecli.records.record import Candidate, Choices, Layout, Result, Variant
from tunecli.records.steps import replay, rewrites_of, steps_of
from tunecli.schedule.state import State
from tunecli.search.footprint import Footprints


@dataclass(frozen=True)
class Schedule:
    footprints: Footprints
    layout: Layout = Layout.PLAIN
    variant: Variant | None = None

    @property
    def state(self) -> State:
        return self.footprints.state

    def candidate(self, choices: Choices) -> Candidate:
        return Candidate(steps_of(self.state), self.layout, choices, self.variant)


def replayed(dag: Dag, candidate: Candidate, rewrites: bool = True) -> Schedule:
    if not rewrites and (used := rewrites_of(candidate.steps)):
        raise ScheduleError(f"it uses {used[0]}, and rewrites are turned off")
    return Schedule(Footprints(replay(dag, candidate.steps)), candidate.layout)


@dataclass(frozen=True)
class Description:
    """A schedule's estimated time, the cost model's inputs (none if it cannot run), and a rough
    count of its instructions, which stands for its time to compile."""

    seconds: float
    features: list[float]
    instructions: float


def code_size_penalty(description: Description) -> float:
    """Long code is slow to compile, so it has to promise 1 % more for each 80 instructions."""
    return description.instructions * 0.01 / 80


def feature_row(totals: list[float], parts: Sequence[Sequence[float]], count: int) -> list[float]:
    """The totals and the first `count` parts, on a log scale. Missing parts count as zeros."""
    padded = [*parts, *[[0] * len(parts[0])] * count][:count]
    return [log2(2 + value) for value in chain(totals, *padded)]


class Space(Protocol):
    def first_choices(self, deadline: float, effort: float = 1) -> list[Choices]:
        """Choices to start from, before anything is measured. There is at least one. `effort` is
        the share of the usual work that may go into finding them."""

    def required_choices(self) -> list[Choices]:
        """Choices that must be measured, however the model ranks them."""

    def derive(self, chooser: Chooser) -> Schedule:
        """The sketch: a legal schedule for any choices."""

    def replay(self, candidate: Candidate) -> Schedule:
        """The schedule of a record, wherever it came from. May raise a ScheduleError."""

    def describe(self, schedule: Schedule) -> Description:
        """May raise a ScheduleError, for a schedule from elsewhere that the device cannot run."""


class Measurer(Protocol):
    """Times are on the clock of `time.monotonic`."""

    @property
    def width(self) -> int:
        """How many candidates it takes at a time to keep it busy."""

    @property
    def in_flight(self) -> int:
        """The number of candidates whose results are still to come."""

    def build_ahead(self, candidates: Sequence[Candidate]) -> int:
        """Starts to build candidates that the next `measure` will be given, while the search runs.
        Returns how many it would take in that way."""

    def set_baseline(self, candidate: Candidate, seconds: float) -> None:
        """Gives an earlier run's best, so that slowdowns are on the same scale as that run's."""

    def measure(
        self, candidates: Sequence[Candidate], deadline: float
    ) -> Iterator[tuple[Candidate, Result]]:
        """Checks and times each candidate. Those that the deadline cuts off have no result.

        It may end with some in flight, which a later call gives; one with no candidates gives all.
        """

    def race(self, candidates: Sequence[Candidate], deadline: float) -> list[Result | None]:
        """Times the candidates in turns, for a cost in each round."""
