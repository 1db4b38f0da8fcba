"""Proposes the next candidates of one task: an evolutionary search under the cost model."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from math import inf, log
from operator import attrgetter
from random import Random
from time import monotonic

from tunecli.choices import Chooser, every_outcome, mutated
from tunecli.errors import ScheduleError
from tunecli.records.record import Candidate, Choices, Identity, Result
from tunecli.search.descent import CUTOFF, Descent, Draw, Individual, Sketch
from tunecli.search.model import CostModel
from tunecli.search.space import Space, code_size_penalty
from tunecli.search.variations import vary_splits

_FIRST_SAMPLES = 160
_FIRST_CHOICE_SHARE = 3  # Its time, as a multiple of that of the rest of the first round's search.
_CHILDREN = 3  # In each generation, for each candidate that is asked for.
# Each phase adds this many schedules, unless that overruns its time by these seconds.
_FEWEST, _LONGEST_OVERRUN = 6, 0.15
_GENERATIONS = 3
_PARENTS, _DESCENT_LEADERS = 12, 3
_LEADING_CHOICES = 3
_POOL = 256
_STALE_ROUNDS = 4
_RANDOM_SHARE = 1 / 8
# The share of a round that descent proposes at the start, and what that has grown by at the end.
_DESCENT_SHARE, _DESCENT_GROWTH = 1 / 4, 1 / 2
# Penalties on the score for being like a better candidate. The second halves with each difference.
_SAME_STRUCTURE, _CLOSE = 0.02, 0.16

_by_score = attrgetter("score")


class Evolution:
    """No schedule is proposed twice, nor one that `observe` has been told of."""

    def __init__(self, space: Space, seed: int, model: CostModel | None = None) -> None:
        self._space, self._rng = space, Random(seed)
        self.model = model or CostModel(seed)
        self._task = self.model.add_task()
        # Candidates are known by the hashes of their identities, which keeps a long run small.
        self._taken: set[int] = set()
        self._pool: dict[int, Individual] = {}
        self._proposed: dict[int, Individual] = {}
        self._leaders: list[Individual] = []
        self._fewest, self._has_started = _FEWEST, False
        self._descent = Descent(self._rng)
        # The penalty of each candidate in the pool for being like those that `best` has picked.
        self._likeness: defaultdict[int, float] = defaultdict(float)
        self._suggested: list[Individual] = []
        self._remaining = every_outcome(space.derive)

    def observe(self, candidate: Candidate, result: Result) -> None:
        key = hash(candidate.identity)
        self._taken.add(key)
        self._pool.pop(key, None)
        individual = self._proposed.pop(key, None) or self._from_record(candidate)
        if individual is None:
            return
        if seconds := result.steady_seconds:
            self.model.add(self._task, individual.description, seconds)
            individual.score = log(seconds)
            self._leaders = sorted([*self._leaders, individual], key=_by_score)[:_PARENTS]
        elif result.error and self._leaders and individual.description.features:
            self.model.add(self._task, individual.description, 10 * individual.description.seconds)

    def exclude(self, candidate: Candidate) -> None:
        self._taken.add(hash(candidate.identity))

    def suggest(self, candidates: Iterable[Candidate], most: int) -> None:
        """Queues up to `most` that are new and apply to this definition, to be proposed first."""
        new = (x for x in candidates if hash(x.identity) not in self._taken)
        for individual in islice(filter(None, map(self._from_record, new)), most):
            self._taken.add(individual.key)
            self._suggested.append(individual)

    def adapt(self, choices: Iterable[Choices], slowest: float = inf) -> int:
        """Like `suggest`, for choices that were made for other sizes of the definition. It passes
        over those whose estimate is above `slowest`, and returns how many it queued."""
        added = self._add(((self._space.derive, Chooser(c)) for c in choices if c), inf)
        queued = [each for each in added if each.description.seconds <= slowest]
        for individual in queued:
            self._taken.add(individual.key)
            self._suggested.append(self._pool.pop(individual.key))
        return len(queued)

    def start_from(self, choices: Iterable[Choices]) -> None:
        """In place of the space's first choices, for a caller that has found those already."""
        self._has_started = True
        self._add(((self._space.derive, Chooser(each)) for each in choices), inf)

    def suggest_required(self) -> set[Identity]:
        """Queues the candidates that the space requires to be measured, and returns them."""
        required = self._space.required_choices()
        self.adapt(required)
        return {self._space.derive(c).candidate(c.made).identity for c in map(Chooser, required)}

    def estimate(self, candidate: Candidate) -> float:
        return self._space.describe(self._space.replay(candidate)).seconds

    def propose(self, count: int, seconds: float = inf, progress: float = 0) -> list[Candidate]:
        """The most promising first. Fewer than `count` only if the space has no more.

        Each phase of the search stops early once it has had its share of `seconds`. As `progress`
        goes from 0 to 1, more and more of the candidates are neighbours of the best.
        """
        chosen, self._suggested = self._suggested[:count], self._suggested[count:]
        if len(chosen) < count:
            chosen += self._evolved(count - len(chosen), seconds, min(progress, 1))
        chosen += islice(self._enumerated(), count - len(chosen))
        self._proposed |= {x.key: x for x in chosen}
        return [individual.candidate for individual in chosen]

    def requeue_unmeasured(self) -> bool:
        """Queues again what was proposed and never observed. Returns whether there was any."""
        self._suggested[:0] = self._proposed.values()
        self._proposed, any_left = {}, bool(self._proposed)
        return any_left

    def evolve_until_stale(self, seconds: float) -> None:
        """Evolves with no measurement in between, until that stops gaining or the time is up."""
        deadline, best, stale = monotonic() + seconds, inf, 0
        self._add_first_choices(inf)
        while True:
            left = max(deadline - monotonic(), 0)
            self._add(self._random_draws(_FIRST_SAMPLES), left / 6)
            for _ in range(_GENERATIONS):
                parents = _diverse(self._ranked(), 2 * _PARENTS)
                self._add(self._mutations(parents, _FIRST_SAMPLES), left / 12)
            leader = min((x.score for x in self._pool.values()), default=inf)
            best, stale = (leader, 0) if leader < best - 0.005 else (best, stale + 1)
            if stale == _STALE_ROUNDS or monotonic() >= deadline:
                return

    def best(self, count: int) -> list[Candidate]:
        """Like `propose`, but it only picks from what has been evolved already. The estimate cannot
        order close variants, so each pick is kept apart from the earlier ones."""
        chosen: list[Individual] = []
        while self._pool and len(chosen) < count:
            pick = min(self._pool.values(), key=lambda x: x.score + self._likeness[x.key])
            chosen.append(self._pool.pop(pick.key))
            self._taken.add(pick.key)
            for key, individual in self._pool.items():
                self._likeness[key] += _likeness(individual, pick)
        chosen += islice(self._enumerated(), count - len(chosen))
        return [individual.candidate for individual in chosen]

    def _evolved(self, count: int, seconds: float, progress: float) -> list[Individual]:
        self.model.train()
        self._fewest = max(_FEWEST, count // 3)
        self._score(self._pool.values())
        share = seconds / (2 + _GENERATIONS)
        is_first = not (self._pool or self._leaders)
        if is_first or (seconds and not self._has_started and len(self._leaders) < _PARENTS):
            self._add_first_choices(monotonic() + _FIRST_CHOICE_SHARE * seconds)
        draws = self._random_draws(_FIRST_SAMPLES if is_first else count)
        samples = self._add(draws, share if is_first else share / 2)
        leaders = self._leaders[:_DESCENT_LEADERS]
        close = [x for x in leaders if x.score < leaders[0].score + log(1.2)]
        self._score(self._descent.neighbours(close, self._add, self._taken, 1.5 * share))
        for _ in range(_GENERATIONS):
            parents = _diverse(self._ranked(), _PARENTS) + self._leaders
            self._add(self._mutations(parents, _CHILDREN * max(count, 8)), share)
        # The model only learns of what is measured, so neighbours and random samples get a share.
        ranked = self._ranked()
        limit = ranked[0].score + CUTOFF if ranked else inf
        extras = self._descent.choose(int(count * (_DESCENT_SHARE + progress * _DESCENT_GROWTH)))
        drawn = [x for x in samples if x.score < limit and all(x.key != y.key for y in extras)]
        extras += drawn[: round(count * _RANDOM_SHARE * (1 - progress))]
        self._taken.update(x.key for x in extras)
        left = [x for x in ranked if x.key not in self._taken]
        chosen = _diverse(left, count - len(extras)) + extras
        self._taken.update(x.key for x in chosen)
        self._pool = {x.key: x for x in left[:_POOL] if x.key not in self._taken}
        return chosen

    def _add_first_choices(self, deadline: float) -> None:
        self.start_from(self._space.first_choices(deadline))

    def _ranked(self) -> list[Individual]:
        return sorted(self._pool.values(), key=_by_score)

    def _random_draws(self, count: int) -> Iterator[Draw]:
        return ((self._space.derive, Chooser({}, self._rng)) for _ in range(count))

    def _mutations(self, parents: list[Individual], count: int) -> Iterator[Draw]:
        for _ in range(count if parents else 0):
            parent = parents[int(len(parents) * self._rng.random() ** 1.5)]
            choices = mutated(parent.chooser.made, parent.chooser.domains, self._rng)
            while self._rng.random() < 0.3:
                choices = mutated(choices, parent.chooser.domains, self._rng)
            yield parent.sketch, Chooser(choices, self._rng)

    def _add(self, draws: Iterable[Draw], seconds: float) -> list[Individual]:
        """Derives and scores schedules, and returns those that are new to the pool."""
        added: list[Individual] = []
        deadline = monotonic() + seconds
        for attempts, (sketch, chooser) in enumerate(draws):
            schedule = sketch(chooser)
            candidate = schedule.candidate(chooser.made)
            key = hash(candidate.identity)
            if key not in self._taken and key not in self._pool:
                with suppress(ScheduleError):  # A variation of a record can break a limit.
                    description = self._space.describe(schedule)
                    self._pool[key] = Individual(candidate, key, sketch, chooser, description)
                    added.append(self._pool[key])
            enough = max(len(added), attempts / 3) >= self._fewest
            if monotonic() - deadline > (0 if enough else _LONGEST_OVERRUN):
                break
        self._score(added)
        return added

    def _score(self, individuals: Iterable[Individual]) -> None:
        runnable = [individual for individual in individuals if individual.description.features]
        scores = self.model.predict(self._task, [x.description for x in runnable])
        for individual, score in zip(runnable, scores):
            individual.score = score + code_size_penalty(individual.description)

    def _enumerated(self) -> Iterator[Individual]:
        """What sampling has not found. When this ends, the whole space has been proposed."""
        for schedule, chooser in self._remaining:
            candidate = schedule.candidate(chooser.made)
            if (key := hash(candidate.identity)) not in self._taken:
                self._taken.add(key)
                description = self._space.describe(schedule)
                yield Individual(candidate, key, self._space.derive, chooser, description)

    def _from_record(self, logged: Candidate) -> Individual | None:
        """None if its steps do not apply."""
        sketch: Sketch = self._space.derive
        schedule = sketch(chooser := Chooser(logged.choices))
        if schedule.candidate(chooser.made).identity != logged.identity:
            # Only the steps are kept: the template may no longer give the record's definition.
            logged = Candidate(logged.steps, logged.layout, None, schedule.variant)
            try:
                self.estimate(logged)
            except ScheduleError:
                return None
            sketch = partial(vary_splits, self._space, logged)
            schedule = sketch(chooser := Chooser())
        candidate, description = schedule.candidate(chooser.made), self._space.describe(schedule)
        return Individual(candidate, hash(candidate.identity), sketch, chooser, description)


def _likeness(individual: Individual, other: Individual) -> float:
    """A penalty for having the other's structure, or nearly its choices."""
    differences = len(individual.chooser.made.items() - other.chooser.made.items())
    return _SAME_STRUCTURE * (individual.structure == other.structure) + _CLOSE * 0.5**differences


def _diverse(ranked: list[Individual], count: int) -> list[Individual]:
    """The best, after a penalty for each better one of the same structure, or of the same leading
    choices."""
    same, similar, scores = Counter[object](), Counter[object](), {}
    for individual in ranked[: 16 * count]:
        structure = individual.structure
        leading = structure[:_LEADING_CHOICES]
        penalty = _SAME_STRUCTURE * same[structure] + 0.2 * (1 - 0.85 ** similar[leading])
        scores[individual] = individual.score + penalty
        same[structure] += 1
        similar[leading] += 1
    return sorted(scores, key=scores.__getitem__)[:count]
