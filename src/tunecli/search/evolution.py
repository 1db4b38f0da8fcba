"""Proposes the next candidates of one task: an evolutionary search under the cost model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from math import inf, log
from random import Random
from time import monotonic

from tunecli.errors import ScheduleError
from tunecli.records.record import Candidate, Choices, Identity, Result
from tunecli.search.choices import Chooser, every_outcome, mutated
from tunecli.search.descent import Descent
from tunecli.search.individual import Draw, Individual, Sketch, candidate_of, score_of
from tunecli.search.model import CostModel
from tunecli.search.space import Schedule, Space
from tunecli.search.variations import Variations

_FIRST_SAMPLES = 160
_CHILDREN = 3  # In each generation, for each candidate that is asked for.
# Each part of the search adds this many schedules, unless that overruns its time by these seconds.
_FEWEST, _LONGEST_OVERRUN = 6, 0.15
_GENERATIONS = 3
_PARENTS, _FRONT = 12, 3
_CLAN_CHOICES = 3
_POOL = 256
_STALE_ROUNDS = 4
_RANDOM_SHARE = 1 / 8
_FIRST_NEIGHBOUR_SHARE, _LAST_NEIGHBOUR_SHARE = 1 / 4, 3 / 4
# A random candidate that the model expects to be this many times the best is not worth its time.
_HOPELESS = log(4)
# Long code is slow to compile, so it has to promise 1 % more for each 40 instructions.
_HANDICAP = 0.01 / 40


class _Seen:
    """A set of identities that keeps only their hashes, which is all that grows in a long run."""

    def __init__(self) -> None:
        self._hashes: set[int] = set()

    def __contains__(self, identity: object) -> bool:
        return hash(identity) in self._hashes

    def add(self, identity: Identity) -> None:
        self._hashes.add(hash(identity))

    def update(self, identities: Iterable[Identity]) -> None:
        self._hashes.update(map(hash, identities))


class Evolution:
    """No schedule is proposed twice, nor one that `observe` has been told of."""

    def __init__(self, space: Space, seed: int, model: CostModel | None = None) -> None:
        self._space, self._rng = space, Random(seed)
        self.model = model or CostModel(seed)
        self._task = self.model.enrol()
        self._taken = _Seen()
        self._pool: dict[Identity, Individual] = {}
        self._proposed: dict[Identity, Individual] = {}
        self._leaders: list[Individual] = []
        self._fewest = _FEWEST
        self._descent = Descent(self._rng)
        self._picked: Counter[object] = Counter()
        self._suggested: list[Individual] = []
        self._remaining = every_outcome(space.derive)

    def observe(self, candidate: Candidate, result: Result) -> None:
        identity = candidate.identity
        self._taken.add(identity)
        self._pool.pop(identity, None)
        individual = self._proposed.pop(identity, None) or self._recalled(candidate)
        if individual is None:
            return
        if seconds := result.steady_seconds:
            self.model.add(self._task, individual.description, seconds)
            individual.score = log(seconds)
            self._leaders = sorted([*self._leaders, individual], key=score_of)[:_PARENTS]
        elif result.error and self._leaders and individual.description.features:
            self.model.add(self._task, individual.description, 10 * individual.description.seconds)

    def exclude(self, candidate: Candidate) -> None:
        self._taken.add(candidate.identity)

    def suggest(self, candidates: Iterable[Candidate], most: int) -> None:
        """Has the first few that are new, and apply to this definition, proposed before others."""
        most += len(self._suggested)
        for candidate in candidates:
            new = len(self._suggested) < most and candidate.identity not in self._taken
            if new and (individual := self._recalled(candidate)):
                self._taken.add(individual.identity)
                self._suggested.append(individual)

    def adapt(self, choices: Iterable[Choices]) -> None:
        """Like `suggest`, for choices that were made for other sizes of the definition."""
        for individual in self._add(((self._space.derive, Chooser(c)) for c in choices if c), inf):
            self._taken.add(individual.identity)
            self._suggested.append(self._pool.pop(individual.identity))

    def open(self) -> set[Identity]:
        """Has the space's openings proposed first, and says which they are."""
        openings = self._space.required_choices()
        self.adapt(openings)
        return {candidate_of(self._space.derive(c), c).identity for c in map(Chooser, openings)}

    def estimate(self, candidate: Candidate) -> float:
        return self._space.describe(self._space.replay(candidate)).seconds

    def propose(self, count: int, seconds: float = inf, progress: float = 0) -> list[Candidate]:
        """The most promising first. Fewer than `count` only if the space has no more.

        Each part of the search does with less once it has had its share of `seconds`. As
        `progress` goes from 0 to 1, more and more are single steps away from the best.
        """
        chosen, self._suggested = self._suggested[:count], self._suggested[count:]
        if len(chosen) < count:
            chosen += self._evolved(count - len(chosen), seconds, min(progress, 1))
        chosen += islice(self._leftovers(), count - len(chosen))
        self._proposed |= {x.identity: x for x in chosen}
        return [individual.candidate for individual in chosen]

    def take_back(self) -> bool:
        """Has what was proposed, and never observed, proposed again. Says if there was any."""
        self._suggested[:0] = self._proposed.values()
        self._proposed, any_left = {}, bool(self._proposed)
        return any_left

    def evolve_until_stale(self, seconds: float) -> None:
        """Evolves with no measurement in between, until that stops gaining or the time is up."""
        deadline, best, stale = monotonic() + seconds, inf, 0
        sketch = self._space.derive
        self._add([(sketch, Chooser())], inf)
        while True:
            left = max(deadline - monotonic(), 0)
            self._add(((sketch, Chooser({}, self._rng)) for _ in range(_FIRST_SAMPLES)), left / 6)
            for _ in range(_GENERATIONS):
                parents = self._varied(sorted(self._pool.values(), key=score_of), 2 * _PARENTS)
                self._children(parents, _FIRST_SAMPLES, left / 12)
            leader = min((x.score for x in self._pool.values()), default=inf)
            best, stale = (leader, 0) if leader < best - 0.005 else (best, stale + 1)
            if stale == _STALE_ROUNDS or monotonic() >= deadline:
                return

    def best(self, count: int) -> list[Candidate]:
        """Like `propose`, but it only picks from what has been evolved already."""
        chosen = self._varied(sorted(self._pool.values(), key=score_of), count, self._picked)
        self._picked.update(x.family for x in chosen)
        for individual in chosen:
            self._taken.add(individual.identity)
            del self._pool[individual.identity]
        chosen += islice(self._leftovers(), count - len(chosen))
        return [individual.candidate for individual in chosen]

    def _evolved(self, count: int, seconds: float, progress: float) -> list[Individual]:
        self.model.train()
        self._fewest = max(_FEWEST, count // 3)
        self._score(self._pool.values())
        first = not self._pool and not self._leaders
        share = seconds / (2 + _GENERATIONS)
        sketch = self._space.derive
        draws = (
            (sketch, Chooser({}, self._rng)) for _ in range(_FIRST_SAMPLES if first else count)
        )
        samples = self._add(
            chain([(sketch, Chooser())] * first, draws), share * (3 if first else 0.5)
        )
        self._score(self._descent.neighbours(self._front(), self._add, self._taken, 1.5 * share))
        for _ in range(_GENERATIONS):
            parents = self._varied(sorted(self._pool.values(), key=score_of), _PARENTS)
            self._children(parents + self._leaders, _CHILDREN * max(count, 8), share)
        ranked = sorted(self._pool.values(), key=score_of)
        # The model can only learn of what gets measured, so some picks do not ask it.
        limit = min((x.score for x in ranked[:1]), default=inf) + _HOPELESS
        descending = _FIRST_NEIGHBOUR_SHARE + progress * (
            _LAST_NEIGHBOUR_SHARE - _FIRST_NEIGHBOUR_SHARE
        )
        extras = self._descent.choose(int(count * descending))
        drawn = [
            x for x in samples if x.score < limit and all(x.identity != y.identity for y in extras)
        ]
        extras += drawn[: round(count * _RANDOM_SHARE * (1 - progress))]
        self._taken.update(x.identity for x in extras)
        left = [x for x in ranked if x.identity not in self._taken]
        chosen = self._varied(left, count - len(extras)) + extras
        self._taken.update(x.identity for x in chosen)
        self._pool = {x.identity: x for x in left[:_POOL] if x.identity not in self._taken}
        return chosen

    def _front(self) -> list[Individual]:
        """The best few that were measured, if they are close to the very best."""
        return [x for x in self._leaders[:_FRONT] if x.score < self._leaders[0].score + log(1.2)]

    def _children(self, parents: list[Individual], count: int, seconds: float) -> list[Individual]:
        def child() -> Draw:
            parent = parents[int(len(parents) * self._rng.random() ** 1.5)]
            choices: Choices = parent.candidate.choices or {}
            choices = mutated(choices, parent.domains, self._rng)
            while self._rng.random() < 0.3:
                choices = mutated(choices, parent.domains, self._rng)
            return parent.sketch, Chooser(choices, self._rng)

        return self._add((child() for _ in range(count if parents else 0)), seconds)

    def _add(self, draws: Iterable[Draw], seconds: float) -> list[Individual]:
        """Derives and scores schedules, and returns those that are new to the pool."""
        added: list[Individual] = []
        deadline = monotonic() + seconds
        for attempts, (sketch, chooser) in enumerate(draws):
            schedule = sketch(chooser)
            candidate = candidate_of(schedule, chooser)
            identity = candidate.identity
            if identity not in self._taken and identity not in self._pool:
                with suppress(ScheduleError):  # A variation of a record can break a limit.
                    added.append(self._individual(candidate, schedule, sketch, chooser))
                    self._pool[identity] = added[-1]
            overrun = monotonic() - deadline
            enough = max(len(added), attempts / 3) >= self._fewest
            if overrun > (0 if enough else _LONGEST_OVERRUN):
                break
        self._score(added)
        return added

    def _score(self, individuals: Iterable[Individual]) -> None:
        listed = [individual for individual in individuals if individual.description.features]
        for individual, score in zip(
            listed, self.model.predict(self._task, [x.description for x in listed])
        ):
            individual.score = score + _HANDICAP * individual.description.instructions

    @staticmethod
    def _varied(
        ranked: list[Individual], count: int, earlier: Counter[object] | None = None
    ) -> list[Individual]:
        """The best, with a handicap for each that is ahead of it in its family, or in its clan."""
        ahead: Counter[object] = Counter(earlier)
        clans: Counter[object] = Counter()
        handicapped = []
        for individual in ranked[: 16 * count]:
            family, clan = individual.family, individual.family[:_CLAN_CHOICES]
            handicap = 0.02 * ahead[family] + 0.2 * (1 - 0.85 ** clans[clan])
            handicapped.append((individual.score + handicap, individual))
            ahead[family] += 1
            clans[clan] += 1
        return [x for _, x in sorted(handicapped, key=lambda entry: entry[0])[:count]]

    def _leftovers(self) -> Iterator[Individual]:
        """What chance has not found. When this ends, the whole space has been proposed."""
        for schedule, chooser in self._remaining:
            candidate = candidate_of(schedule, chooser)
            if (identity := candidate.identity) not in self._taken:
                self._taken.add(identity)
                yield self._individual(candidate, schedule, self._space.derive, chooser)

    def _recalled(self, candidate: Candidate) -> Individual | None:
        """A candidate from a log; None if its steps do not apply."""
        sketch: Sketch = self._space.derive
        chooser = Chooser(candidate.choices)
        schedule = sketch(chooser)
        if candidate_of(schedule, chooser).identity != candidate.identity:
            # The steps carry over, and never a definition that the template no longer gives.
            candidate = Candidate(candidate.steps, candidate.layout, None, schedule.variant)
            try:
                self.estimate(candidate)
            except ScheduleError:
                return None
            sketch, chooser = Variations(self._space, candidate).derive, Chooser()
            schedule = sketch(chooser)
        return self._individual(candidate_of(schedule, chooser), schedule, sketch, chooser)

    def _individual(
        self, candidate: Candidate, schedule: Schedule, sketch: Sketch, chooser: Chooser
    ) -> Individual:
        description = self._space.describe(schedule)
        return Individual(candidate, candidate.identity, chooser.domains, description, sketch)
