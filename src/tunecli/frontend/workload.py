"""Workloads: functions that return tensors, and their definitions at given arguments."""

from __future__ import annotations

import functools
import inspect
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from tunecli.dag.graph import Dag
from tunecli.dag.serial import dag_to_json, digest
from tunecli.dag.sizes import fixed_at
from tunecli.dag.tensor import Tensor, placeholder
from tunecli.errors import WorkloadError
from tunecli.frontend.missing import defined
from tunecli.frontend.template import Template
from tunecli.records.record import Machine, Task

if TYPE_CHECKING:
    from tunecli.search.space import Space

Function = Callable[..., Any]
Sizes = Mapping[Any, float] | Sequence[Any]


@dataclass(frozen=True)
class Definition:
    """A workload at particular arguments. `key` names both, as Ansor's workload keys do.

    A template's `dag` is that of its default knobs. `weight` is how often the kernel runs.
    """

    key: str
    dag: Dag
    reference: Function | None = None
    template: Template | None = None
    weight: float = 1

    def at(self, sizes: Mapping[str, int]) -> Definition:
        """The task of tuning for one value of each of its sizes."""
        dag = fixed_at(self.dag, sizes)
        key = json.dumps([*json.loads(self.key), {"sizes": dag.fixed_sizes}], ensure_ascii=False)
        template = self.template and self.template.at(sizes)
        if template and template.samples:  # The search knows a graph by its identity.
            dag = template.dag(template.samples[0].variant)
        return replace(self, key=key, dag=dag, template=template)

    def space(self, space_of: Callable[[Dag], Space]) -> Space:
        """`space_of` gives a device's schedules of one graph."""
        from tunecli.search.templates import TemplateSpace

        return TemplateSpace(self.template, space_of) if self.template else space_of(self.dag)

    def task(self, target: str, machine: Machine | None) -> Task:
        data = dag_to_json(self.dag)
        name = self.template.digest if self.template else digest(data)
        return Task(self.key, target, name, machine, data)


class Workload:
    """A function marked with `@workload`. It can still be called, by other workloads too."""

    def __init__(
        self,
        function: Function,
        name: str | None = None,
        reference: Function | None = None,
        sizes: Sizes = (),
    ) -> None:
        if not callable(function):
            raise WorkloadError(f"a workload is a function, not {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self.function, self.reference = function, reference
        self.name: str = name or getattr(function, "__name__", "workload")
        weights = sizes if isinstance(sizes, Mapping) else dict.fromkeys(sizes, 1)
        self.sizes = {s if isinstance(s, tuple) else (s,): weight_of(w) for s, w in weights.items()}
        self.signature = inspect.signature(function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def accepts(self, args: Sequence[Any]) -> bool:
        """Whether the arguments in a workload key fit the signature."""
        positional, named = self._from_key(args)
        try:
            self.signature.bind(*positional, **named)
        except TypeError:
            return False
        return True

    def define_from_key(self, args: Sequence[Any]) -> Definition:
        return self.define(*self._from_key(args))

    def _from_key(self, args: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """A key lists keyword-only arguments last, without their names."""
        values, parameters = list(map(_from_key_part, args)), self.signature.parameters.values()
        names = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
        count = len(values) - len(names) if len(values) >= len(parameters) else len(values)
        return values[:count], dict(zip(names, values[count:]))

    def define(
        self, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Definition:
        bound = self._bind(args, kwargs or {})
        values = [*bound.args, *bound.kwargs.values()]
        key = json.dumps([self.name, *values], ensure_ascii=False, default=_key_part)
        title = f"{self.name}({', '.join(map(repr, values))})"
        template = Template(functools.partial(self.function, *bound.args, **bound.kwargs), title)
        if not template.samples:
            raise WorkloadError(template.default.variant.fault)
        dag, key = template.dag(template.samples[0].variant), re.sub(r"\\u00[01][0-9a-f]", "?", key)
        return Definition(key, dag, self.reference, None if template.is_plain else template)

    def define_all(self) -> list[Definition]:
        """At each of its `sizes`, or else with its defaults."""
        sizes = self.sizes or {(): 1}
        return [replace(self.define(size), weight=weight) for size, weight in sizes.items()]

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> inspect.BoundArguments:
        parameters = ", ".join(map(str, self.signature.parameters.values()))
        try:
            bound = self.signature.bind_partial(*args, **kwargs)
        except TypeError as error:
            raise WorkloadError(f"--args does not fit {self.name}({parameters}): {error}") from None
        bound.apply_defaults()
        if missing := [name for name in self.signature.parameters if name not in bound.arguments]:
            example = ",".join(f"{name}=..." for name in missing)
            raise WorkloadError(f"{self.name} needs {', '.join(missing)}; add --args {example}")
        return bound


@overload
def workload(function: Function, /) -> Workload: ...
@overload
def workload(
    function: str | None = None,
    /,
    *,
    name: str | None = None,
    reference: Function | None = None,
    sizes: Sizes = (),
) -> Callable[[Function], Workload]: ...
def workload(
    function: Function | str | None = None,
    /,
    *,
    name: str | None = None,
    reference: Function | None = None,
    sizes: Sizes = (),
) -> Workload | Callable[[Function], Workload]:
    """Marks a function that returns its input and output tensors as something to tune.

    `reference` is a numpy function of the inputs, which the definition must agree with. `sizes`
    lists the arguments to tune it at unless others are given, or maps each to how often it runs.
    """
    name = function if isinstance(function, str) else name
    mark = functools.partial(Workload, name=name, reference=reference, sizes=sizes)
    return mark if function is None or isinstance(function, str) else mark(function)


def weight_of(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < inf:
        raise WorkloadError(f"a weight is how often a kernel runs, a number above 0, not {value!r}")
    return value


def _from_key_part(value: object) -> object:
    match value:
        case ["TENSOR", list(shape), str(dtype)]:
            return placeholder(shape, dtype)
        case list():
            return tuple(map(_from_key_part, value))
    return value


def _key_part(value: Any) -> object:
    if isinstance(value, Tensor):
        return ["TENSOR", value.shape, value.dtype]
    if isinstance(defined(value), np.generic):
        return value.item()
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    raise WorkloadError(
        f"a workload's arguments are numbers, strings and tuples, not {type(value).__name__}"
    )
