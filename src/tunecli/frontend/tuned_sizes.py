"""Chooses the values of a workload's sizes that it is tuned for."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np

from tunecli import cache
from tunecli.dag.analysis import operation_count
from tunecli.dag.graph import Dag
from tunecli.dag.serial import dag_to_json
from tunecli.dag.sizes import fixed_at, format_sizes
from tunecli.errors import WorkloadError, warn
from tunecli.frontend.workload import Definition
from tunecli.records.record import Task
from tunecli.target.target import suggestion

# By the name of a size: one value, or several.
SizeValues = Mapping[str, int | Iterable[int]]

MOST_POINTS = 64
# Without given values, the largest is a power of two that takes this much arithmetic or memory.
_LARGE_OPERATIONS, _LARGE_BYTES = 5e8, 8 << 20
# The others lie at these shares of its logarithm, which gives 1, 16, 128 and 512 for 512.
_SHARES = (0, 4 / 9, 7 / 9, 1)
_FURTHEST = 64  # From a value that the definition does not allow, to one that it does.


def at_sizes(
    definitions: Sequence[Definition], given: SizeValues | None, says_so: bool = True
) -> list[Definition]:
    """Each definition that has sizes, once for each combination of their values."""
    values = {name: _as_values(name, each) for name, each in (given or {}).items()}
    known = list(dict.fromkeys(size.name for each in definitions for size in each.dag.sizes))
    for name in values.keys() - set(known):
        others = suggestion(name, known) or f"; the sizes are {', '.join(known)}"
        raise WorkloadError(
            f"there is no size named {name!r}"
            + (others if known else "; write one as te.var(name), or give arguments with --args")
        )
    return [fixed for each in definitions for fixed in _fixed(each, values, says_so)]


def _as_values(name: str, given: object) -> list[int]:
    values: list[Any]
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not values or not all(isinstance(x, int | np.integer) and x >= 1 for x in values):
        raise WorkloadError(
            f"the values of {name} to tune for must be integers from 1 up, not {given!r}"
        )
    return sorted(set(map(int, values)))


def _fixed(
    definition: Definition, values: Mapping[str, list[int]], says_so: bool
) -> list[Definition]:
    dag, title = definition.dag, Task(definition.key, "").title
    if not dag.sizes:
        return [definition]
    own = {size.name: values[size.name] for size in dag.sizes if size.name in values}
    if (count := prod(map(len, own.values()))) > MOST_POINTS:
        raise WorkloadError(
            f"{title} would be tuned at {count:,} combinations of sizes; the limit is {MOST_POINTS}"
        )
    points = [dict(zip(own, each)) for each in product(*own.values())]
    if free := [size.name for size in dag.sizes if size.name not in own]:
        key = cache.key_of("usual sizes", dag_to_json(dag), points)
        points = cache.get_or_make(key, partial(_all_completed, dag, points))
        chosen = "; ".join(dict.fromkeys(format_sizes({x: p[x] for x in free}) for p in points))
        if says_so:
            warn(f"{title} is tuned for {chosen}; {how_to_choose(free[0])}")
    try:
        return [definition.at(point) for point in points]
    except WorkloadError as error:
        raise WorkloadError(f"{title} cannot be tuned {error}") from None


def _all_completed(dag: Dag, points: Sequence[Mapping[str, int]]) -> list[dict[str, int]]:
    return [found for point in points for found in _completed(dag, point, len(points) == 1)]


def how_to_choose(size: str) -> str:
    return f"choose other values with --size {size}=V,V, or sizes= in Python"


def _completed(dag: Dag, given: Mapping[str, int], several: bool) -> list[dict[str, int]]:
    """The sizes that are not given grow together. Unless `several`, they get one middling value."""
    longest = max(size.limit for size in dag.sizes if size.name not in given).bit_length()
    graphs = (_allowed(dag, given, 1 << n) for n in range(longest + 1))
    exponent = next((n for n, each in enumerate(graphs) if each and _is_large(each)), longest)
    shares = _SHARES if several else _SHARES[2:3]
    found = filter(None, (_allowed(dag, given, 1 << round(exponent * x)) for x in shares))
    points = list({each.values: each.fixed_sizes for each in found}.values())
    if not points:
        names = " ".join(f"--size {x.name}=V" for x in dag.sizes if x.name not in given)
        raise WorkloadError(f"no values were found that the definition allows; give {names}")
    return points


def _allowed(dag: Dag, given: Mapping[str, int], least: int) -> Dag | None:
    for value in range(least, least + _FURTHEST):
        with suppress(WorkloadError):
            return fixed_at(
                dag, {size.name: min(value, size.limit) for size in dag.sizes} | {**given}
            )
    return None


def _is_large(dag: Dag) -> bool:
    """Weights do not count, since they are as large at every size."""
    general = dag.general
    moving = (own for own, tensor in zip(dag.tensors, general.tensors) if tensor.varies)
    return operation_count(dag) >= _LARGE_OPERATIONS or sum(x.bytes for x in moving) >= _LARGE_BYTES
