"""The individuals of the search, and coordinate descent from the best of them.

Descent explores what the cost model would pass over, so predictions count for little here.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from math import inf, log
from random import Random
from time import monotonic

from tunecli.choices import Chooser, Move, moves
from tunecli.records.record import Candidate
from tunecli.search.space import Description, Schedule

# The three are differences of scores. A candidate this far behind the best is not measured.
CUTOFF = log(4)
_EXPLORATION_BONUS = 0.4  # For a move that has never been tried.
_PREDICTION_CAP = 0.15  # Beyond this, a poor prediction has little more effect.

Sketch = Callable[[Chooser], Schedule]
Draw = tuple[Sketch, Chooser]


@dataclass(eq=False)
class Individual:
    """A candidate, and the sketch and choices that gave it. `key` is the hash of its identity.
    `score` is the logarithm of its time: predicted, until it has been measured."""

    candidate: Candidate
    key: int
    sketch: Sketch
    chooser: Chooser
    description: Description
    score: float = inf

    @property
    def structure(self) -> tuple[str, ...]:
        """The choices that are not sizes. The first few are those that all others depend on."""
        return tuple(value for value in self.chooser.made.values() if isinstance(value, str))


# Derives and scores draws for about so many seconds, and returns the new ones.
Derive = Callable[[Iterable[Draw], float], list[Individual]]


class Descent:
    def __init__(self, rng: Random) -> None:
        self._rng = rng
        # For each leader, the neighbours that are yet to be derived, and those that have been.
        self._around: dict[Individual, tuple[Iterator[Draw], list[Individual]]] = {}
        self._tried: Counter[Move] = Counter()

    def neighbours(
        self, leaders: list[Individual], derive: Derive, taken: Container[int], seconds: float
    ) -> list[Individual]:
        """Those one move from a leader that are not taken, as far as they have been derived."""
        self._around = {x: self._around.get(x) or (self._draws(x), []) for x in leaders}
        deadline = monotonic() + seconds
        for leader, (draws, found) in self._around.items():
            if leader is leaders[0] or monotonic() < deadline:
                found += derive(draws, deadline - monotonic())
            found[:] = [x for x in found if x.key not in taken]
        return [x for _, found in self._around.values() for x in found]

    def choose(self, count: int) -> list[Individual]:
        """The neighbours that look good, or make a move that has seldom been tried."""
        around = reversed(self._around.items())
        by_key = {x.key: (x, _move(leader, x)) for leader, (_, found) in around for x in found}
        least = min((x.score for x, _ in by_key.values()), default=0)
        options = {x: move for x, move in by_key.values() if x.score < least + CUTOFF}

        def lower_bound(x: Individual) -> float:
            behind, bonus = x.score - least, _EXPLORATION_BONUS / (1 + self._tried[options[x]])
            return min(behind, _PREDICTION_CAP + behind / 20) - bonus

        chosen: list[Individual] = []
        while options and len(chosen) < count:
            chosen.append(min(options, key=lower_bound))
            self._tried[options.pop(chosen[-1])] += 1
        return chosen

    def _draws(self, leader: Individual) -> Iterator[Draw]:
        """The moves that have been tried least come first."""
        made = leader.chooser.made
        possible = moves(made, leader.chooser.domains)
        self._rng.shuffle(possible)
        possible.sort(key=self._tried.__getitem__, reverse=True)
        return ((leader.sketch, Chooser(made | {name: x})) for name, x in reversed(possible))


def _move(leader: Individual, neighbour: Individual) -> Move:
    """The first choice in which they differ; any later difference follows from that."""
    before, after = leader.chooser.made, neighbour.chooser.made
    return next((move for move in after.items() if before.get(move[0]) != move[1]), ("", 0))
