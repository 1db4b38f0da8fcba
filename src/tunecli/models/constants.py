"""A model's constant tensors: those in its file, and those that are computed from them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from tunecli.dag.operation import Compute
from tunecli.ir.buffer import Buffer
from tunecli.models.evaluation import evaluate
from tunecli.reference.values import Array


class Constants(Mapping[Buffer, Array]):
    """Each is read or computed whenever it is asked for, and is not kept. So a model's weights are
    in memory only once, in packed form. An array may be read-only, unaligned or strided."""

    def __init__(self, readers: Mapping[Buffer, Callable[[], Array]] | None = None) -> None:
        self._readers = dict(readers or {})

    def __getitem__(self, tensor: Buffer) -> Array:
        return self._readers[tensor]()

    def __contains__(self, tensor: object) -> bool:
        return tensor in self._readers

    def __iter__(self) -> Iterator[Buffer]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)

    def add(self, tensor: Buffer, read: Callable[[], Array]) -> None:
        self._readers[tensor] = read

    def fold(self, op: Compute) -> None:
        """Adds the results of an operation that `can_evaluate`, and reads only constants."""
        for position, tensor in enumerate(op.outputs):
            self.add(tensor, partial(self._result, op, position))

    def _result(self, op: Compute, position: int) -> Array:
        return evaluate(op, {tensor: self[tensor] for tensor in op.inputs})[position]
