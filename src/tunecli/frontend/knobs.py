"""A template's knobs. Defining one asks the search for its value at once, so knobs are ordinary
choices of the search, and a later knob may depend on an earlier one."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import islice, permutations, product
from math import isqrt, prod
from typing import Any, NoReturn, TypeVar

import numpy as np

from tunecli.errors import ScheduleError, WorkloadError
from tunecli.frontend.stage_handle import Axis, extent_of, thread_axis
from tunecli.search.choices import Chooser, Option
from tunecli.target.target import suggestion

T = TypeVar("T")
MOST_VALUES = 100_000

_current: ContextVar[Config | None] = ContextVar("config", default=None)
_ANNOTATE_POLICIES = {
    "try_unroll": ("none", "unroll"),
    "try_vec": ("none", "vec"),
    "try_unroll_vec": ("none", "unroll", "vec"),
}


@dataclass(frozen=True, eq=False)
class VirtualAxis:
    """Stands for a loop while knobs are defined."""

    extent: int


class Entity:
    """The value of a knob, as `cfg["name"]` gives it."""

    @property
    def value(self) -> Any:
        """The subclass's only field, whose name is AutoTVM's."""
        (value,) = vars(self).values()
        return value


@dataclass(frozen=True)
class OptionEntity(Entity):
    val: Any


@dataclass(frozen=True)
class SplitEntity(Entity):
    """`size` has the length of each piece, outermost first; -1 stands for what is left."""

    size: list[int]

    def apply(self, sch: Any, op: Any, axis: Any) -> list[Axis]:
        pieces = []
        for n in range(1, len(self.size)):
            outer, axis = sch[op].split(axis, prod(self.size[n:]))
            pieces.append(outer)
        return [*pieces, axis]


@dataclass(frozen=True)
class ReorderEntity(Entity):
    perm: list[int]

    def apply(self, sch: Any, op: Any, axes: Sequence[Any]) -> list[Any]:
        ordered = [axes[n] for n in self.perm if n < len(axes)]
        sch[op].reorder(*ordered)
        return ordered


@dataclass(frozen=True)
class AnnotateEntity(Entity):
    """For each axis "none", "unroll", "vec", or the name of a thread axis."""

    anns: list[str]

    def apply(
        self,
        sch: Any,
        op: Any,
        axes: Sequence[Any],
        axis_lens: Sequence[int] | None = None,
        max_unroll: int | None = None,
        vec_size: Sequence[int] | None = None,
        cfg: object = None,
    ) -> list[Any]:
        """A loop longer than `max_unroll`, or of no length in `vec_size`, rules the values out."""
        stage = sch[op]
        for axis, length, annotation in zip(axes, axis_lens or map(extent_of, axes), self.anns):
            if annotation == "unroll" and max_unroll and length > max_unroll:
                raise ScheduleError(f"a loop of {length} is longer than max_unroll, {max_unroll}")
            if annotation == "vec" and vec_size and length not in vec_size:
                raise ScheduleError(f"a loop of {length} has none of the lengths in vec_size")
            if annotation in ("unroll", "vec"):
                (stage.unroll if annotation == "unroll" else stage.vectorize)(axis)
            elif annotation != "none":
                stage.bind(axis, thread_axis(annotation))
        return list(axes)


class Config:
    is_fallback = False

    def __init__(self, chooser: Chooser) -> None:
        self._chooser = chooser
        self._entities: dict[str, Entity] = {}

    @property
    def values(self) -> dict[str, Any]:
        """By knob, as JSON holds them."""
        return {name: json.loads(_as_json(entity.value)) for name, entity in self._entities.items()}

    def __getitem__(self, name: str) -> Any:
        if name not in self._entities:
            raise WorkloadError(f"no knob {name!r} is defined{suggestion(name, self._entities)}")
        return self._entities[name]

    def __contains__(self, name: str) -> bool:
        return name in self._entities

    @staticmethod
    def axis(var: Any) -> VirtualAxis:
        return VirtualAxis(extent_of(var))

    reduce_axis = axis

    def add_flop(self, flop: float) -> None:
        """Accepted for AutoTVM's sake: the arithmetic is counted from the definition."""

    def raise_error(self, msg: str) -> NoReturn:
        """Marks the current knob values as invalid."""
        raise ScheduleError(msg)

    def define_knob(self, name: str, candidate: Iterable[Any]) -> None:
        """Any one of the candidates; `cfg[name].val` gives it."""
        if name not in self:
            self._entities[name] = OptionEntity(self._pick(name, candidate))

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
        extent = extent_of(axis)
        if name not in self:
            listed: Iterable[Sequence[int]] = candidate
            if policy != "candidate" and not candidate:
                listed = _splits(name, extent, policy, num_outputs, max_factor or extent, no_tail)
            options = [list(map(int, size)) for size in _listed(name, listed)]
            if len(set(map(len, options))) > 1 or any(n < 1 for size in options for n in size[1:]):
                raise WorkloadError(f"the candidates of {name!r} differ in number, or are below 1")
            options = [size for size in options if not filter or filter(SplitEntity(size))]
            # A choice for each length, so that the search can change one and keep the others.
            for n in reversed(range(len(_listed(name, options)[0]))):
                length = self._pick(f"{name}[{n}]", dict.fromkeys(size[n] for size in options))
                options = [size for size in options if size[n] == length]
            self._entities[name] = SplitEntity(options[0])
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
    ) -> list[Any]:
        """An order of the axes: "identity", "all", those listed as "candidate", or with
        "interval_all" any order of those from `lower` up to `upper`."""
        numbers, places = list(range(len(axes))), {id(axis): n for n, axis in enumerate(axes)}
        orders: Iterable[Sequence[int]]
        if policy == "candidate":
            orders = ([places.get(id(axis), axis) for axis in order] for order in candidate)
        elif policy in ("all", "interval_all", "identity"):
            end = lower if policy == "identity" else len(axes) if upper is None else upper
            middles = permutations(numbers[lower:end])
            orders = ([*numbers[:lower], *middle, *numbers[end:]] for middle in middles)
        else:
            raise _unknown_policy(name, policy, ("identity", "all", "interval_all", "candidate"))
        if name not in self:
            self._entities[name] = ReorderEntity(list(self._pick(name, orders)))
        return [axes[n] for n in self[name].perm]

    def define_annotate(self, name: str, axes: Sequence[Any], policy: str) -> list[Any]:
        """For each axis nothing, or "try_unroll", "try_vec" or "try_unroll_vec", with one vector at
        most. "bind_gpu" gives the first half of the axes to blocks and the rest to threads."""
        marks: Iterable[Sequence[str]]
        if policy in _ANNOTATE_POLICIES:
            combinations = product(_ANNOTATE_POLICIES[policy], repeat=len(axes))
            marks = (each for each in combinations if each.count("vec") <= 1)
        elif policy == "bind_gpu" and len(axes) in (2, 4, 6):
            sides = "zyx"[-len(axes) // 2 :]
            marks = [[f"{unit}Idx.{side}" for unit in ("block", "thread") for side in sides]]
        else:
            raise _unknown_policy(
                name, policy, (*_ANNOTATE_POLICIES, "bind_gpu (for 2, 4 or 6 axes)")
            )
        if name not in self:
            self._entities[name] = AnnotateEntity(list(self._pick(name, marks)))
        return list(axes)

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


def _splits(
    name: str, extent: int, policy: str, pieces: int, most: int, no_tail: bool
) -> Iterator[list[int]]:
    small = [n for n in range(1, isqrt(extent) + 1) if extent % n == 0]
    factors = {*small, *(extent // n for n in small)}
    powers = {1 << n for n in range(extent.bit_length())}
    policies = {"factors": factors, "all": factors, "power2": powers, "verbose": factors | powers}
    if policy not in policies:
        raise _unknown_policy(name, policy, ("factors", "power2", "verbose", "candidate"))
    lengths = sorted(length for length in policies[policy] if length <= most)
    divides = no_tail or policies[policy] is factors

    def inner(count: int, taken: int) -> Iterator[list[int]]:
        if not count:
            yield []
            return
        for length in lengths:
            if length * taken <= extent and not (divides and extent % (length * taken)):
                yield from ([length, *rest] for rest in inner(count - 1, taken * length))

    return ([-1, *sizes] for sizes in inner(pieces - 1, 1))


def _listed(name: str, values: Iterable[T]) -> list[T]:
    listed = list(islice(values, MOST_VALUES + 1))
    if not 0 < len(listed) <= MOST_VALUES:
        count = f"over {MOST_VALUES:,}" if listed else "no"
        raise WorkloadError(f"the knob {name!r} has {count} possible values")
    return listed


def _option(value: object) -> Option:
    """Integers stay integers, since the search treats close values as neighbours."""
    return int(value) if isinstance(value, int) and not isinstance(value, bool) else _as_json(value)


def _as_json(value: object) -> str:
    """JSON for any value, and the same in every process, unlike the `repr` of a function."""

    def plain(thing: Any) -> Any:
        if isinstance(thing, np.generic | np.ndarray):
            return thing.tolist()
        name, code = str(getattr(thing, "__name__", thing)), getattr(thing, "__code__", None)
        return f"{name} {code.co_firstlineno}" if code and name == "<lambda>" else name

    return json.dumps(value, default=plain)


def _unknown_policy(name: str, policy: str, known: Sequence[str]) -> WorkloadError:
    return WorkloadError(f"the knob {name!r} has the policy {policy!r}; use {', '.join(known)}")
