"""A template's knobs. Defining one asks the search for its value at once, so knobs are ordinary
choices of the search, and a later knob may depend on an earlier one."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, permutations
from math import prod
from typing import Any, NoReturn, TypeVar

import numpy as np

from tunecli.choices import Chooser, Option
from tunecli.dag.dimensions import length_of
from tunecli.dag.value import ReduceAxis, Value
from tunecli.errors import ScheduleError, WorkloadError
from tunecli.frontend import policies
from tunecli.frontend.axes import extent_of
from tunecli.frontend.entities import (
    AnnotateEntity,
    Entity,
    OptionEntity,
    ReorderEntity,
    SplitEntity,
)
from tunecli.ir.index import Var
from tunecli.records.knobs import part_name
from tunecli.target.target import suggestion

T = TypeVar("T")
MOST_VALUES = 100_000
# Logs hold an order of up to this many axes as one choice, so the number cannot change.
_MOST_LISTED_AXES = 8
# A length that varies has no factors, so it is split as this one would be.
_VARIABLE_EXTENT = 256
_REORDER_POLICIES = "identity, all, interval_all, candidate, interleave, interleave_cuda"

_current: ContextVar[Config | None] = ContextVar("config", default=None)


@dataclass(frozen=True, eq=False)
class VirtualAxis:
    """Stands for a loop while knobs are defined."""

    extent: int


class Config:
    """The `_choose` methods are where values come from; a subclass takes them from a log."""

    is_fallback = False
    template_key = ""

    def __init__(self, chooser: Chooser) -> None:
        self._chooser = chooser
        self._entities: dict[str, Entity] = {}
        self._filters: list[Callable[[dict[str, Entity]], bool]] = []

    @property
    def values(self) -> dict[str, Any]:
        """By knob, as JSON holds them."""
        return {name: json.loads(as_json(entity.value)) for name, entity in self._entities.items()}

    def __getitem__(self, name: str) -> Any:
        if name not in self._entities:
            raise WorkloadError(f"no knob {name!r} is defined{suggestion(name, self._entities)}")
        return self._entities[name]

    def __contains__(self, name: str) -> bool:
        return name in self._entities

    @staticmethod
    def axis(var: Any) -> VirtualAxis:
        return VirtualAxis(_extent_to_split(var))

    reduce_axis = axis

    def add_flop(self, flop: float) -> None:
        """Accepted for AutoTVM's sake: the arithmetic is counted from the definition."""

    def raise_error(self, msg: str) -> NoReturn:
        """Marks the current knob values as invalid."""
        raise ScheduleError(msg)

    def multi_filter(self, filter: Callable[[dict[str, Entity]], bool]) -> None:
        """Rules out the values for which `filter`, given all the knobs by name, is false."""
        self._filters.append(filter)

    def apply_filters(self) -> None:
        """For when the template has returned, and so has defined every knob."""
        if not all(allows(dict(self._entities)) for allows in self._filters):
            self.raise_error("multi_filter rules these values out")

    def define_knob(self, name: str, candidate: Iterable[Any]) -> None:
        """Any one of the candidates; `cfg[name].val` gives it."""
        if name not in self:
            self._entities[name] = OptionEntity(self._choose_value(name, candidate))

    def define_split(
        self,
        name: str,
        axis: Any,
        policy: str = "factors",
        *,
        num_outputs: int = 2,
        max_factor: int | None = None,
        no_tail: bool = False,
        filter: Callable[[SplitEntity], bool] | None = None,
        candidate: Sequence[Sequence[int]] = (),
    ) -> list[VirtualAxis]:
        """The lengths of `num_outputs` nested loops: "factors" of the extent, "power2", both
        ("verbose"), or those listed as "candidate"."""
        extent = _extent_to_split(axis)
        if name not in self:
            if policy == "candidate" or candidate:
                sizes = _candidate_splits(name, candidate)
            else:
                most = max_factor or extent
                sizes = _listed(
                    name, policies.splits(name, extent, policy, num_outputs, most, no_tail)
                )
            allowed = (size for size in sizes if not filter or filter(SplitEntity(size)))
            self._entities[name] = SplitEntity(self._choose_split(name, len(sizes[0]), allowed))
        inner = self[name].size[1:]
        return [VirtualAxis(length) for length in (-(-extent // prod(inner)), *inner)]

    def define_reorder(
        self,
        name: str,
        axes: Sequence[Any],
        policy: str = "all",
        *,
        candidate: Sequence[Sequence[Any]] = (),
        lower: int = 0,
        upper: int | None = None,
        interval: tuple[int, int] | None = None,
        spatial: Sequence[Sequence[Any]] = (),
        reduce: Sequence[Sequence[Any]] = (),
    ) -> list[Any]:
        """An order of the axes: "identity", "all", those listed as "candidate", or with
        "interval_all" any order of those from `lower` up to `upper`, which `interval` gives as a
        pair. "interleave" and "interleave_cuda" mix the pieces of `spatial` and `reduce` axes."""
        count, places = len(axes), {id(axis): n for n, axis in enumerate(axes)}

        def positions(lists: Sequence[Sequence[Any]]) -> list[list[int]]:
            return [[places.get(id(axis), axis) for axis in each] for each in lists]

        if name in self:
            order = self[name].perm
        elif policy in ("all", "interval_all"):
            moving = range(count)[slice(*(interval or (lower, upper)))]
            order = self._choose_permutation(name, count, moving)
        elif policy == "identity":
            order = self._choose_order(name, count, [list(range(count))])
        elif policy == "candidate":
            order = self._choose_order(name, count, positions(candidate))
        elif policy in ("interleave", "interleave_cuda"):
            only = policies.interleaved(policy, positions(spatial), positions(reduce))
            order = self._choose_order(name, count, [only])
        else:
            raise policies.unknown_policy(name, policy, _REORDER_POLICIES)
        self._entities[name] = ReorderEntity(order)
        return [axes[n] for n in order]

    def define_annotate(
        self, name: str, axes: Sequence[Any], policy: str, *, num_anchor: int = 1
    ) -> list[Any]:
        """For each axis "unroll" or "vec", or with "try_" before them also nothing, with one vector
        at most. "bind_gpu" gives the last axes to blocks and threads, and "bind_gpu_virtual" to
        virtual threads too. "locate_cache" chooses `num_anchor` of the axes."""
        marks = policies.annotations(name, len(axes), policy, num_anchor)
        if name not in self:
            self._entities[name] = AnnotateEntity(self._choose_marks(name, len(axes), marks))
        return list(axes)

    def _choose_value(self, name: str, candidates: Iterable[Any]) -> Any:
        return self._pick(name, candidates)

    def _choose_split(self, name: str, pieces: int, sizes: Iterable[list[int]]) -> list[int]:
        """A choice for each length, so that the search can change one and keep the others."""
        options = _listed(name, sizes)
        for n in reversed(range(pieces)):
            length = self._pick(part_name(name, n), dict.fromkeys(size[n] for size in options))
            options = [size for size in options if size[n] == length]
        return options[0]

    def _choose_order(self, name: str, count: int, orders: Sequence[Sequence[int]]) -> list[int]:
        return list(self._pick(name, orders))

    def _choose_permutation(self, name: str, count: int, moving: range) -> list[int]:
        """Any order of the `moving` axes. Where they are many, each has a choice of its own: how
        many of the earlier ones it goes outside of. Every order comes from one set of these."""
        if len(moving) <= _MOST_LISTED_AXES:
            return list(json.loads(self._chooser.pick(name, _every_order(count, moving))))
        order = list(range(moving.start))
        for axis in moving:
            overtaken = self._pick(part_name(name, axis), range(axis - moving.start + 1))
            order.insert(axis - overtaken, axis)
        return [*order, *range(moving.stop, count)]

    def _choose_marks(self, name: str, count: int, marks: Iterable[Sequence[Any]]) -> list[Any]:
        return list(self._pick(name, marks))

    def _pick(self, name: str, values: Iterable[T]) -> T:
        options: dict[Option, T] = {_option(value): value for value in _listed(name, values)}
        return options[self._chooser.pick(name, dict.fromkeys(options, 1.0))]


def get_config() -> Config:
    """The knobs of the template that is running. Outside a search, each has its first value."""
    return _current.get() or Config(Chooser())


@contextmanager
def configured(config: Config) -> Iterator[None]:
    token = _current.set(config)
    try:
        yield
    finally:
        _current.reset(token)


def _extent_to_split(axis: Any) -> int:
    """An axis, or its length."""
    if isinstance(axis, Value) and not isinstance(axis, ReduceAxis):
        length = length_of(axis, "a split")
        return length if isinstance(length, int) else _VARIABLE_EXTENT
    counter = axis.counter if isinstance(axis, ReduceAxis) else axis
    return _VARIABLE_EXTENT if isinstance(counter, Var) and counter.varies else extent_of(axis)


def _candidate_splits(name: str, candidates: Iterable[Sequence[int]]) -> list[list[int]]:
    sizes = [list(map(int, size)) for size in _listed(name, candidates)]
    if len(set(map(len, sizes))) > 1 or any(n < 1 for size in sizes for n in size[1:]):
        raise WorkloadError(f"the candidates of {name!r} differ in number, or are below 1")
    return sizes


@lru_cache(maxsize=16)
def _every_order(count: int, moving: range) -> dict[str, float]:
    before, after = range(moving.start), range(moving.start + len(moving), count)
    return {json.dumps([*before, *middle, *after]): 1.0 for middle in permutations(moving)}


def _listed(name: str, values: Iterable[T]) -> list[T]:
    listed = list(islice(values, MOST_VALUES + 1))
    if not 0 < len(listed) <= MOST_VALUES:
        count = f"over {MOST_VALUES:,}" if listed else "no"
        raise WorkloadError(f"the knob {name!r} has {count} possible values")
    return listed


def _option(value: object) -> Option:
    """Integers stay integers, since the search treats close values as neighbours."""
    return int(value) if isinstance(value, int) and not isinstance(value, bool) else as_json(value)


def as_json(value: object) -> str:
    """JSON for any value, and the same in every process, unlike the `repr` of a function."""

    def plain(thing: Any) -> Any:
        if isinstance(thing, np.generic | np.ndarray):
            return thing.tolist()
        name, code = str(getattr(thing, "__name__", thing)), getattr(thing, "__code__", None)
        return f"{name} {code.co_firstlineno}" if code and name == "<lambda>" else name

    return json.dumps(value, default=plain)
