"""Finds values of sizes that meet requirements."""

from collections.abc import Iterator, Mapping, Sequence

from tunecli.dag.operation import Requirement
from tunecli.ir.index import Size, Var

_FURTHEST = 1024  # Values are tried one by one up to this far from the wanted one.


def allowed_near(
    wanted: Mapping[Var, int], free: Sequence[Size], conditions: Sequence[Requirement]
) -> dict[Var, int]:
    """Changes one free size at a time, by as little as meets one more condition without breaking
    another. Some conditions may stay unmet."""
    values = dict(wanted)
    for condition in conditions:
        if condition.holds(values):
            continue
        met = [condition, *(each for each in conditions if each.holds(values))]
        involved = [size for size in reversed(free) if size in condition.excess.variables]
        trials = (values | {size: x} for size in involved for x in _around(values[size], size))
        values = next((x for x in trials if all(each.holds(x) for each in met)), values)
    return values


def _around(value: int, size: Size) -> Iterator[int]:
    near = (value + sign * distance for distance in range(1, _FURTHEST) for sign in (1, -1))
    far = (1 << n for n in range(_FURTHEST.bit_length() - 1, size.limit.bit_length()))
    return (x for each in (near, far) for x in each if 1 <= x <= size.limit)
