"""Workloads: functions that return tensors, and their definitions at given arguments."""

from __future__ import annotations

import functools
import inspect
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from tunecli.dag.graph import Dag
from tunecli.dag.tensor import Tensor, dag_of, placeholder
from tunecli.errors import WorkloadError
from tunecli.frontend.blame import blaming_user

Function = Callable[..., Any]


@dataclass(frozen=True)
class Definition:
    """A workload at particular arguments. `key` names both, as Ansor's workload keys do."""

    key: str
    dag: Dag
    reference: Function | None = None


class Workload:
    """A function marked with `@workload`. It can still be called, by other workloads too."""

    def __init__(
        self, function: Function, name: str | None = None, reference: Function | None = None
    ) -> None:
        if not callable(function):
            raise WorkloadError(f"a workload is a function, not {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self.function, self.reference = function, reference
        self.name: str = name or getattr(function, "__name__", "workload")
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
        count = len(values) - len(names) * (len(values) >= len(parameters))
        return values[:count], dict(zip(names, values[count:]))

    def define(
        self, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Definition:
        bound = self._bind(args, kwargs or {})
        values = [*bound.args, *bound.kwargs.values()]
        key = json.dumps([self.name, *values], ensure_ascii=False, default=_key_part)
        title = f"{self.name}({', '.join(map(repr, values))})"
        with blaming_user(inspect.unwrap(self.function), f"in the workload {title}"):
            dag = dag_of(self.function(*bound.args, **bound.kwargs))
        return Definition(re.sub(r"\\u00[01][0-9a-f]", "?", key), dag, self.reference)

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
    *, name: str | None = None, reference: Function | None = None
) -> Callable[[Function], Workload]: ...
def workload(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    reference: Function | None = None,
) -> Workload | Callable[[Function], Workload]:
    """Marks a function that returns its input and output tensors as something to tune.

    `reference` is a numpy function of the inputs, which the definition must agree with.
    """
    mark = functools.partial(Workload, name=name, reference=reference)
    return mark if function is None else mark(function)


def _from_key_part(value: object) -> object:
    match value:
        case ["TENSOR", list(shape), str(dtype)]:
            return placeholder(shape, dtype)
        case list():
            return tuple(map(_from_key_part, value))
    return value


def _key_part(value: object) -> object:
    if isinstance(value, Tensor):
        return ["TENSOR", value.shape, value.dtype]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    raise WorkloadError(
        f"a workload's arguments are numbers, strings and tuples, not {type(value).__name__}"
    )
