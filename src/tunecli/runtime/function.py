"""What kernels and models have in common, and where their calls on tensors go to PyTorch."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from tunecli.dag.operation import Requirement
from tunecli.errors import ArgumentError
from tunecli.ir.buffer import Buffer
from tunecli.ir.index import Size

# The functions that are alive, oldest first, by their `serial`.
LOADED: WeakValueDictionary[str, ArrayFunction] = WeakValueDictionary()
_serials = count()
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class ShapeRules:
    """All that decides the shapes of a call. `inputs` are the open ones."""

    inputs: Sequence[Buffer]
    outputs: Sequence[Buffer]
    sizes: Sequence[Size]
    requirements: Sequence[Requirement]
    bound: Mapping[Buffer, Sequence[int]]


class ArrayFunction(ABC):
    """Compiled code that is called on arrays."""

    name: str

    def _add_to_loaded(self) -> None:
        # It is text since `torch.compile` would trace a number as a variable.
        self.serial = str(next(_serials))
        LOADED[self.serial] = self
        if "torch.library" in sys.modules:  # `torch.export.load` needs the operators defined.
            import tunecli.integrations.pytorch.operators  # noqa: F401

    def __deepcopy__(self, memo: object) -> ArrayFunction:
        """Nothing in it ever changes."""
        return self

    def __copy__(self) -> ArrayFunction:
        return self

    def _call(self, values: tuple[Any, ...], out: Any, named: dict[str, Any]) -> Any:
        """`torch.compile` traces this, and all that leads here."""
        given = (*values, *named.values(), *each_of(out)) if named or out is not None else values
        for value in given:
            if hasattr(value, "__torch_dispatch__"):
                import tunecli.integrations.pytorch.calls as calls  # Faster than with `from`.

                return calls.call(self, values, out, named, given)
        return self.call_untracked(values, out, named)

    @abstractmethod
    def __call__(self, /, *values: Any, **named: Any) -> Any: ...

    @abstractmethod
    def call_untracked(self, values: tuple[Any, ...], out: Any, named: dict[str, Any]) -> Any:
        """A call on the arrays' memory, of which PyTorch is told nothing."""

    @abstractmethod
    def shape_rules(self) -> ShapeRules: ...

    @abstractmethod
    def digest(self) -> str:
        """A hash of what it computes, constants included, that is the same in every process."""


def untraced(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """Keeps `torch.compile` from turning the numpy code of the function into tensor operations."""
    if "torch._dynamo" not in sys.modules:
        return function
    return cast(Callable[..., _Result], sys.modules["torch"].compiler.disable(function))


def each_of(arrays: Any) -> tuple[Any, ...]:
    """The arrays of `out=`, or of a call's result."""
    if arrays is None:
        return ()
    return tuple(arrays) if isinstance(arrays, (tuple, list)) else (arrays,)


def one_or_all(outputs: Sequence[Any]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def in_order(
    function: str, names: Sequence[str], values: Sequence[Any], named: Mapping[str, Any]
) -> list[Any]:
    """A call's arguments, in the order of the `names` of the inputs."""
    rest = names[len(values) :]
    if len(values) + len(named) == len(names) and all(name in named for name in rest):
        return [*values, *[named[name] for name in rest]]
    listed = ", ".join(names)
    if len(values) > len(names):
        raise ArgumentError(f"{function} takes the inputs ({listed}), not {len(values)}")
    for name in named:
        if name not in names:
            raise ArgumentError(f"{function} has no input {name!r}; it has {listed or 'none'}")
        if name not in rest:
            raise ArgumentError(f"{function} was given {name} both by position and by name")
    missing = ", ".join([name for name in rest if name not in named])
    raise ArgumentError(f"{function} needs the input {missing} as well")
