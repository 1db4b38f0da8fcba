"""Finds values of sizes that meet requirements."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import gcd

from tunecli.dag.operation import Requirement
from tunecli.ir.index import Size, Var

_FURTHEST = 1024  # Values are tried one by one up to this far from the wanted one.
_COARSE = (*range(16, _FURTHEST + 1, 16), *range(1, 16))  # Those that are tried in pairs.


def allowed_near(
    wanted: Mapping[Var, int], free: Sequence[Size], conditions: Sequence[Requirement]
) -> dict[Var, int]:
    """Changes free sizes by as little as meets one more condition without breaking another. Some
    conditions may stay unmet."""
    values = dict(wanted)
    for condition in conditions:
        if condition.holds(values):
            continue
        met = [condition, *(each for each in conditions if each.holds(values))]
        involved = [size for size in reversed(free) if size in condition.excess.variables]
        trials = (values | dict[Var, int](x.items()) for x in _changes(values, involved))
        values = next((x for x in trials if all(each.holds(x) for each in met)), values)
    return values


def _changes(values: Mapping[Var, int], sizes: Sequence[Size]) -> Iterator[dict[Size, int]]:
    """Equal sizes first move together, so that a square image stays square. A product, such as a
    count of patches, may also need two sizes to move apart."""
    for value in sorted({values[size] for size in sizes}, reverse=True):
        if len(equal := [size for size in sizes if values[size] == value]) > 1:
            near = _around(value, min(equal, key=lambda size: size.limit))
            yield from (dict.fromkeys(equal, x) for x in sorted(near, key=_oddness))
    yield from ({size: x} for size in sizes for x in _around(values[size], size))
    if len(sizes) > 1:
        options = ([x for x in _COARSE if x <= size.limit] for size in sizes[:2])
        yield from (dict(zip(sizes, pair)) for pair in product(*options))


def _oddness(value: int) -> int:
    """Of the sides that give one count of patches, the round one is the usual one."""
    return -gcd(value, 16)


def _around(value: int, size: Size) -> Iterator[int]:
    near = (value + sign * distance for distance in range(1, _FURTHEST) for sign in (1, -1))
    far = (1 << n for n in range(_FURTHEST.bit_length() - 1, size.limit.bit_length()))
    return (x for each in (near, far) for x in each if 1 <= x <= size.limit)
