"""Named choices. A sketch asks for them one by one, so a later domain may depend on earlier values.

Sampling, mutation, resuming and enumeration are all a matter of which values are given in advance.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from heapq import nlargest
from math import log
from random import Random
from typing import TypeVar, cast

from tunecli.dag.graph import Dag
from tunecli.records.record import Candidate, Choices, Variant

Option = int | str
Move = tuple[str, Option]
Domain = Mapping[Option, float]
T = TypeVar("T", bound=Option)
R = TypeVar("R")

_MOST_MOVES = 8


@dataclass(frozen=True)
class Instance:
    """A template's result for `choices`. `schedule` is there if it wrote one itself."""

    variant: Variant
    choices: Choices
    dag: Dag | None = None
    schedule: Candidate | None = None


class Chooser:
    """Gives a choice the value in `given`. A number that is no longer in its domain moves to the
    nearest that is. Any other is drawn by weight, or without `rng` is the heaviest option."""

    def __init__(self, given: Choices | None = None, rng: Random | None = None) -> None:
        self._given, self._rng = given or {}, rng
        self.made: Choices = {}
        self.domains: dict[str, Domain] = {}

    def pick(self, name: str, weights: Mapping[T, float]) -> T:
        """A choice with only one option is not recorded."""
        if len(weights) == 1:
            return next(iter(weights))
        domain = cast(Domain, weights)
        while name in self.made:  # Names of stages and axes need not be unique.
            name += "'"
        self.domains[name] = domain
        self.made[name] = value = self._value(self._given.get(name), domain)
        return cast(T, value)

    def flip(self, name: str, chance: float) -> bool:
        if not 0 < chance < 1:
            return chance > 0
        return self.pick(name, {"yes": chance, "no": 1 - chance}) == "yes"

    def _value(self, given: object, domain: Domain) -> Option:
        if isinstance(given, int | str) and given in domain:
            return given
        numbers = [option for option in domain if isinstance(option, int) and option > 0]
        if isinstance(given, int) and given > 0 and numbers:
            return min(numbers, key=lambda number: abs(log(number) - log(given)))
        if self._rng is None:
            return max(domain, key=domain.__getitem__)
        return self._rng.choices(list(domain), list(domain.values()))[0]


def mutated(made: Choices, domains: Mapping[str, Domain], rng: Random) -> Choices:
    """The choices with one of them changed, a number more often by a little than by a lot."""
    if not domains:
        return made
    name = rng.choices(list(domains), [len(domain) ** 0.5 for domain in domains.values()])[0]
    old = made[name]
    others = {option: weight**0.5 for option, weight in domains[name].items() if option != old}
    for option in others:
        if isinstance(option, int) and isinstance(old, int) and min(option, old) > 0:
            others[option] /= 0.5 + abs(log(option / old))
    return {**made, name: rng.choices(list(others), list(others.values()))[0]}


def moves(made: Choices, domains: Mapping[str, Domain]) -> list[Move]:
    """The changes of one choice that local search tries: a number to one of the nearest or to an
    end of its range, and any other choice to one of its heaviest options."""
    found: list[Move] = []
    for name, domain in domains.items():
        old, numbers = made[name], sorted(x for x in domain if isinstance(x, int))
        options: Sequence[Option] = nlargest(_MOST_MOVES, domain, key=domain.__getitem__)
        if old in numbers:
            at = numbers.index(old)
            options = sorted({numbers[0], *numbers[max(at - 2, 0) : at + 3], numbers[-1]})
        found += [(name, option) for option in options if option != old]
    return found


def every_outcome(derive: Callable[[Chooser], R]) -> Iterator[tuple[R, Chooser]]:
    """Runs `derive` on each combination of choices, depth first."""
    given: Choices = {}
    untried: list[tuple[str, list[Option]]] = []
    while True:
        chooser = Chooser(given)
        yield derive(chooser), chooser
        for name, domain in list(chooser.domains.items())[len(untried) :]:
            untried.append((name, [option for option in domain if option != chooser.made[name]]))
        while untried and not untried[-1][1]:
            untried.pop()
        if not untried:
            return
        given = {name: chooser.made[name] for name, _ in untried}
        given[untried[-1][0]] = untried[-1][1].pop()
