"""Finds a good schedule by the estimate alone, with few derivations and no randomness."""

from collections.abc import Iterator
from math import inf, log
from time import monotonic

from tunecli.records.record import Choices
from tunecli.search.choices import Chooser, moves
from tunecli.search.space import Space, code_size_penalty

# The work is counted in stages that are derived, so that the result is the same in each run.
_STAGES = 1500
_LEAST_GAIN = 0.002
_OPTIONS = 5  # That are tried for a choice that is not a number.


class Rollout:
    """Settles the choices in the order in which the sketch asks for them. Each option is judged by
    the schedule that the sketch's own preferences complete it to. Further sweeps then change one
    choice at a time, until none gains."""

    def __init__(self, space: Space, deadline: float = inf) -> None:
        self._space, self._deadline, self._left = space, deadline, _STAGES
        self._known: dict[frozenset[object], tuple[float, Chooser]] = {}

    def best(self) -> Choices:
        given: Choices = {}
        score, chooser = self._scored(given)
        before = inf
        while score < before:
            before, settled = score, set[str]()
            while name := next((x for x in chooser.made if x not in settled), None):
                settled.add(name)
                for trial in self._alternatives(given, chooser, name):
                    if self._left <= 0 or monotonic() > self._deadline:
                        return chooser.made
                    if (found := self._scored(trial))[0] < score - _LEAST_GAIN:
                        (score, chooser), given = found, trial
        return chooser.made

    def _alternatives(self, given: Choices, chooser: Chooser, name: str) -> Iterator[Choices]:
        domain = chooser.domains[name]
        options = [option for _, option in moves(chooser.made, {name: domain})]
        if not isinstance(chooser.made[name], int):
            options = options[:_OPTIONS]
        return (given | {name: option} for option in options)

    def _scored(self, given: Choices) -> tuple[float, Chooser]:
        if (key := frozenset(given.items())) not in self._known:
            schedule = self._space.derive(chooser := Chooser(given))
            description = self._space.describe(schedule)
            self._left -= len(schedule.footprints.programs) + 1
            self._known[key] = log(description.seconds) + code_size_penalty(description), chooser
        return self._known[key]
