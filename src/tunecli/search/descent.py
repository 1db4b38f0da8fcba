"""Coordinate descent: tries single steps away from the best schedules.

The model can only learn of what gets measured, so here it merely has a say in the order.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from math import log
from random import Random
from time import monotonic

from tunecli.records.record import Identity
from tunecli.search.choices import Chooser, Move, moves
from tunecli.search.individual import Draw, Individual

# In the logarithm of time: what an untried move is worth, the most that a poor prediction counts
# against it, and the prediction that rules it out.
_CURIOSITY, _MOST_DOUBT, _HOPELESS = 0.4, 0.15, log(4)

# Derives and scores draws for about so many seconds, and gives the new ones.
Derive = Callable[[Iterable[Draw], float], list[Individual]]


@dataclass
class _Surroundings:
    moves_left: list[Move]
    found: list[Individual] = field(default_factory=list)


class Descent:
    def __init__(self, rng: Random) -> None:
        self._rng = rng
        self._around: dict[Individual, _Surroundings] = {}
        self._tried: Counter[Move] = Counter()

    def neighbours(
        self, leaders: list[Individual], derive: Derive, taken: Container[Identity], seconds: float
    ) -> list[Individual]:
        """Those one step from a leader that are not taken, as far as they have been derived."""
        self._around = {x: self._around.get(x) or self._surroundings(x) for x in leaders}
        deadline = monotonic() + seconds
        for leader, around in self._around.items():
            if leader is leaders[0] or monotonic() < deadline:
                around.found += derive(_draws(leader, around.moves_left), deadline - monotonic())
            around.found = [x for x in around.found if x.identity not in taken]
        return [x for around in self._around.values() for x in around.found]

    def choose(self, count: int) -> list[Individual]:
        """The neighbours that look good, or make a move that has seldom been tried."""
        options = {
            x.identity: (x, _move(leader, x))
            for leader, around in reversed(self._around.items())
            for x in around.found
        }
        least = min((x.score for x, _ in options.values()), default=0)
        options = {key: x for key, x in options.items() if x[0].score < least + _HOPELESS}

        def optimism(key: Identity) -> float:
            individual, move = options[key]
            behind = individual.score - least
            return min(behind, _MOST_DOUBT + behind / 20) - _CURIOSITY / (1 + self._tried[move])

        chosen: list[Individual] = []
        while options and len(chosen) < count:
            individual, move = options.pop(min(options, key=optimism))
            chosen.append(individual)
            self._tried[move] += 1
        return chosen

    def _surroundings(self, leader: Individual) -> _Surroundings:
        """The moves that have been tried least come last, and so are derived first."""
        possible = moves(leader.candidate.choices or {}, leader.domains)
        self._rng.shuffle(possible)
        return _Surroundings(sorted(possible, key=lambda move: -self._tried[move]))


def _draws(leader: Individual, left: list[Move]) -> Iterator[Draw]:
    while left:
        yield leader.sketch, Chooser({**(leader.candidate.choices or {}), **dict([left.pop()])})


def _move(leader: Individual, neighbour: Individual) -> Move:
    """The first choice in which they differ; any later difference follows from that."""
    before, after = leader.candidate.choices or {}, neighbour.candidate.choices or {}
    return next((move for move in after.items() if before.get(move[0]) != move[1]), ("", 0))
