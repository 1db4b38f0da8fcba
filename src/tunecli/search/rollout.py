"""Finds a good schedule by the estimate alone, with few derivations and no randomness."""

from collections.abc import Iterator
from math import inf, log
from time import monotonic
from typing import NamedTuple

from tunecli.choices import Chooser, moves
from tunecli.records.record import Choices
from tunecli.search.space import Space, code_size_penalty

# The work is counted in stages that are derived, so that the result is the same in each run.
_STAGES = 1200
_LEAST_GAIN = 0.002
_OPTIONS = 5  # That are tried for a choice that is not a number.
_LEADING_CHOICES = 2


class _Scored(NamedTuple):
    score: float
    chooser: Chooser


class Rollout:
    """Settles the choices in the order in which the sketch asks for them. Each option is judged by
    the schedule that the sketch's own preferences complete it to. Further sweeps then change one
    choice at a time, until none gains.

    All others depend on the leading choices, such as a rewrite. So while work is left, it starts
    again from each of their other options.
    """

    def __init__(self, space: Space, deadline: float = inf, effort: float = 1) -> None:
        self._space, self._deadline, self._left = space, deadline, effort * _STAGES
        self._known: dict[frozenset[object], _Scored] = {}

    def schedules(self) -> list[Choices]:
        """The choices that each start led to, the best first."""
        found = [self._settled({})]
        first = found[0].chooser
        leading = [name for name, value in first.made.items() if isinstance(value, str)]
        for name in leading[:_LEADING_CHOICES]:
            starts = (x for x in _alternatives({}, first, name) if self._has_time())
            found += map(self._settled, starts)
        return [each.chooser.made for each in sorted(found, key=lambda each: each.score)]

    def _settled(self, fixed: Choices) -> _Scored:
        given, best, before = fixed, self._scored(fixed), inf
        while best.score < before:
            before, settled = best.score, set(fixed)
            while name := next((x for x in best.chooser.made if x not in settled), None):
                settled.add(name)
                for trial in _alternatives(given, best.chooser, name):
                    if not self._has_time():
                        return best
                    if (found := self._scored(trial)).score < best.score - _LEAST_GAIN:
                        best, given = found, trial
        return best

    def _has_time(self) -> bool:
        return self._left > 0 and monotonic() < self._deadline

    def _scored(self, given: Choices) -> _Scored:
        if (key := frozenset(given.items())) not in self._known:
            schedule = self._space.derive(chooser := Chooser(given))
            description = self._space.describe(schedule)
            self._left -= len(schedule.footprints.programs) + 1
            score = log(description.seconds) + code_size_penalty(description)
            self._known[key] = _Scored(score, chooser)
        return self._known[key]


def _alternatives(given: Choices, chooser: Chooser, name: str) -> Iterator[Choices]:
    options = [option for _, option in moves(chooser.made, {name: chooser.domains[name]})]
    if not isinstance(chooser.made[name], int):
        options = options[:_OPTIONS]
    return (given | {name: option} for option in options)
