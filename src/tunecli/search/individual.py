"""A schedule in the search, with all that it takes to score it and to vary it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from math import inf

from tunecli.records.record import Candidate, Identity
from tunecli.records.steps import steps_of
from tunecli.search.choices import Chooser, Domain
from tunecli.search.space import Description, Schedule

Sketch = Callable[[Chooser], Schedule]
Draw = tuple[Sketch, Chooser]


@dataclass(eq=False)
class Individual:
    """`score` is the logarithm of its time: predicted, until it has been measured."""

    candidate: Candidate
    identity: Identity
    domains: dict[str, Domain]
    description: Description
    sketch: Sketch
    score: float = inf

    @property
    def family(self) -> tuple[object, ...]:
        """The choices that are not sizes. The first few are those that all others depend on."""
        choices = self.candidate.choices or {}
        return tuple(value for value in choices.values() if isinstance(value, str))


def candidate_of(schedule: Schedule, chooser: Chooser) -> Candidate:
    return Candidate(steps_of(schedule.state), schedule.layout, chooser.made, schedule.variant)


def score_of(individual: Individual) -> float:
    return individual.score
