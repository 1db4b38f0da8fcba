"""Chooses the values of a model's symbolic dimensions that it is tuned and checked for."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, product
from math import prod
from typing import Any

import numpy as np

from tunecli.dag.operation import Requirement
from tunecli.dag.size_search import allowed_near
from tunecli.dag.sizes import format_sizes
from tunecli.errors import WorkloadError, warn
from tunecli.frontend.tuned_sizes import MOST_POINTS, SizeValues, how_to_choose
from tunecli.ir.buffer import Buffer
from tunecli.ir.index import Index, Length, Size, Var, length_at
from tunecli.models.plan import Layer, Plan
from tunecli.target.target import suggestion

# A value for each of a model's sizes, by name.
Point = dict[str, int]
# For each layer, the values of its own sizes that it has schedules for.
LayerSizes = Mapping[Layer, Sequence[tuple[int, ...]]]

_BATCH, _CHANNELS, _SEQUENCE, _IMAGE, _VOLUME, _SAMPLES = 1, 3, 128, 224, 32, 16_000
_MOST_COMBINATIONS = 2000  # That are tried for the points of a log.


def model_points(plan: Plan, given: SizeValues | None, says_so: bool = True) -> list[Point]:
    """Each combination of the given values, with usual values for the other sizes."""
    values = {name: _as_values(plan, name, each) for name, each in (given or {}).items()}
    if (count := prod(map(len, values.values()))) > MOST_POINTS:
        raise WorkloadError(
            f"{plan.name} would be tuned at {count:,} combinations of sizes; "
            f"the limit is {MOST_POINTS}"
        )
    points = [completed(plan, dict(zip(values, each))) for each in product(*values.values())]
    free = [size.name for size in plan.sizes if size.name not in values]
    if free and says_so:
        chosen = "; ".join(dict.fromkeys(format_sizes({x: p[x] for x in free}) for p in points))
        warn(f"{plan.name} is tuned for {chosen}; {how_to_choose(free[0])}")
    return points


def tuned_points(plan: Plan, tuned: LayerSizes) -> list[Point]:
    """The model's sizes at which every layer that has sizes is called with some that it was tuned
    for. Of several that call all layers alike, it gives the most usual."""
    calls = list(dict.fromkeys((x.layer, x.sizes) for x in plan.calls if x.sizes))
    known = {
        x for layer, lengths in calls for own in tuned.get(layer, ()) for x in zip(lengths, own)
    }
    options = (
        dict.fromkeys([_usual_value(plan, size), *sorted(_solutions(plan, size, known)), 0])
        for size in plan.sizes
    )
    found: dict[tuple[object, ...], Point] = {}
    for each in islice(product(*options), _MOST_COMBINATIONS):
        values: dict[Var, int] = dict(zip(plan.sizes, each))
        used = []
        for layer, lengths in calls:
            used.append(tuple(max(length_at(length, values), 1) for length in lengths))
            if used[-1] not in tuned.get(layer, ()):
                break
        else:
            if not _fault(plan, values):
                found.setdefault(tuple(used), {size.name: values[size] for size in plan.sizes})
    return sorted(found.values(), key=lambda point: list(point.values()))


def _solutions(plan: Plan, size: Size, known: Iterable[tuple[Length, int]]) -> Iterator[int]:
    """The least values at which lengths reach theirs, with the other sizes at 1."""
    ones: dict[Var, int] = dict.fromkeys(plan.sizes, 1)
    for length, value in known:
        if size in Index.of(length).variables:
            yield bisect_left(
                range(size.limit), value, key=lambda x: length_at(length, ones | {size: x})
            )


def values_at(plan: Plan, point: Point) -> dict[Var, int]:
    return {size: point[size.name] for size in plan.sizes}


def completed(plan: Plan, given: Point) -> Point:
    """With values for the other sizes that the model allows, and that leave no output empty if
    they can."""
    free = [size for size in plan.sizes if size.name not in given]
    if not plan.sizes:
        return {}
    wanted = {size.name: min(_usual_value(plan, size), size.limit) for size in free} | given
    conditions = [*plan.requirements, *not_empty(plan.outputs.values())]
    values = allowed_near(values_at(plan, wanted), free, conditions)
    point = {size.name: values[size] for size in plan.sizes}
    if fault := _fault(plan, values):
        remedy = "".join(f" --size {size.name}=V" for size in free)
        raise WorkloadError(
            f"{plan.name} cannot be tuned with {format_sizes(point)}: {fault}"
            + (remedy and f"; give{remedy}")
        )
    return point


def _fault(plan: Plan, values: Mapping[Var, int]) -> str | None:
    outputs = plan.outputs.values()
    if all(any(length_at(x, values) < 1 for x in tensor.lengths) for tensor in outputs):
        return "every output is empty"
    return next((each.text for each in plan.requirements if not each.holds(values)), None)


def not_empty(tensors: Iterable[Buffer]) -> list[Requirement]:
    return [
        Requirement(-length, (), f"{tensor.name} is empty")
        for tensor in tensors
        for length in tensor.lengths
        if isinstance(length, Index)
    ]


def _usual_value(plan: Plan, size: Size) -> int:
    """By its name, or else by its place in the first input that has it."""
    name = size.name.lower()
    if "batch" in name or size.name == "B":
        return _BATCH
    if "channel" in name:
        return _CHANNELS
    if "sample" in name:
        return _SAMPLES
    if size.name == "T" or any(x in name for x in ("seq", "len", "token", "past", "time", "frame")):
        return _SEQUENCE
    for tensor in plan.inputs.values():
        varying = [n for n, x in enumerate(tensor.lengths) if isinstance(x, Index)]
        for n in varying:
            if size in Index.of(tensor.lengths[n]).variables:
                return _usual_at(n, len(tensor.lengths), varying)
    return _SEQUENCE


def _usual_at(dimension: int, rank: int, varying: Sequence[int]) -> int:
    if dimension == 0 and rank > 1:
        return _BATCH
    if rank < 4 or len(set(varying) - {0}) < 2:
        return _SEQUENCE
    if dimension == 1 and set(range(1, rank)) <= set(varying):
        return _CHANNELS
    return _IMAGE if rank == 4 else _VOLUME


def _as_values(plan: Plan, name: str, given: object) -> list[int]:
    """Unlike a workload's size, a model's may be 0, as the length of an empty cache is."""
    known = [size.name for size in plan.sizes]
    if name not in known:
        listed = f"; its sizes are {', '.join(known)}" if known else "; all its shapes are fixed"
        others = suggestion(name, known) or listed
        raise WorkloadError(f"{plan.name} has no size named {name!r}{others}")
    values: list[Any]
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not values or not all(isinstance(x, int | np.integer) and x >= 0 for x in values):
        raise WorkloadError(
            f"the values of {name} to tune for must be integers from 0 up, not {given!r}"
        )
    return sorted(set(map(int, values)))
