"""A model's constant tensors: those in its file, and those that are computed from them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from graphlib import TopologicalSorter

import numpy as np

from tunecli.dag.operation import Compute
from tunecli.ir.buffer import Buffer
from tunecli.models.evaluation import evaluate
from tunecli.reference.values import Array

_KEPT_BYTES = 1 << 14

Reader = Callable[[], Array]


class Recipe:
    """A reader that can be pickled without its value. `function` takes the values of the `sources`,
    and must itself be fit to pickle."""

    def __init__(self, function: Callable[..., Array], *sources: Reader) -> None:
        self.finish, self.sources = function, sources

    def __call__(self) -> Array:
        """A value that several steps need is computed once, and dropped after the last of them."""
        steps, pending = dict[Reader, Sequence[Reader]](), list[Reader]([self])
        while pending:
            if (step := pending.pop()) not in steps:
                steps[step] = step.sources if isinstance(step, Recipe | _Constant) else ()
                pending += steps[step]
        uses = Counter(source for sources in steps.values() for source in sources)
        values: dict[Reader, Array] = {}
        for step in TopologicalSorter(steps).static_order():
            finish = step.finish if isinstance(step, Recipe | _Constant) else step
            values[step] = finish(*(values[source] for source in steps[step]))
            uses.subtract(steps[step])
            for source in {x for x in steps[step] if not uses[x]}:
                del values[source]
        return values[self]


class _Constant:
    """It is pickled as its recipe, or as its value if it has none or `is_kept`."""

    def __init__(
        self, read: Reader, on_read: Callable[[], None] | None = None, is_kept: bool = False
    ) -> None:
        self._read, self._on_read, self._is_kept = read, on_read, is_kept
        self._value: Array | None = None

    @property
    def sources(self) -> tuple[Reader, ...]:
        return (self._read,) if self._value is None else ()

    def finish(self, value: Array | None = None) -> Array:
        """From the values of the `sources`."""
        if self._on_read:
            self._on_read()
        value = self._value if value is None else value
        assert value is not None
        self._value = value if self._is_kept else None
        return value

    def __call__(self) -> Array:
        return self.finish(*(read() for read in self.sources))

    def __reduce__(self) -> tuple[object, ...]:
        if isinstance(self._read, Recipe) and not self._is_kept:
            return _Constant, (self._read,)
        return Recipe, (partial(np.asarray, self()),)


class Constants(Mapping[Buffer, Array]):
    """Each is read or computed whenever it is asked for, and only small ones are kept. So a model's
    weights are in memory once, in packed form. An array may be read-only, unaligned or strided."""

    def __init__(self, readers: Mapping[Buffer, Reader] | None = None) -> None:
        self._readers = dict(readers or {})

    def __getitem__(self, tensor: Buffer) -> Array:
        return self._readers[tensor]()

    def __contains__(self, tensor: object) -> bool:
        return tensor in self._readers

    def __iter__(self) -> Iterator[Buffer]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)

    def add(self, tensor: Buffer, read: Reader, on_read: Callable[[], None] | None = None) -> None:
        """What may be as large as a weight should have a `Recipe`, to keep it out of the cache."""
        self._readers[tensor] = _Constant(read, on_read)

    def recipe(self, function: Callable[..., Array], *tensors: Buffer) -> Recipe:
        """For a function of the values of some of these constants."""
        return Recipe(function, *map(self._readers.__getitem__, tensors))

    def fold(self, op: Compute) -> None:
        """Adds the results of an operation that `can_evaluate`, and reads only constants."""
        for position, tensor in enumerate(op.outputs):
            inputs = tuple(op.inputs)
            read = self.recipe(partial(_result, op, position, inputs), *inputs)
            self._readers[tensor] = _Constant(read, is_kept=tensor.bytes <= _KEPT_BYTES)

    def only(self, tensors: Iterable[Buffer]) -> Constants:
        return Constants({tensor: self._readers[tensor] for tensor in tensors})


def _result(op: Compute, position: int, inputs: Sequence[Buffer], *values: Array) -> Array:
    return evaluate(op, dict(zip(inputs, values)))[position]
