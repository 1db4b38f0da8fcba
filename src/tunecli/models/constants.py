"""A model's constant tensors: those in its file, and those that are computed from them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial

from tunecli.dag.operation import Compute
from tunecli.ir.buffer import Buffer
from tunecli.models.evaluation import evaluate
from tunecli.reference.values import Array

_KEPT_BYTES = 1 << 14


class Constants(Mapping[Buffer, Array]):
    """Each is read or computed whenever it is asked for, and only small ones are kept. So a model's
    weights are in memory once, in packed form. An array may be read-only, unaligned or strided."""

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
            read = partial(self._result, op, position)
            self.add(tensor, cache(read) if tensor.bytes <= _KEPT_BYTES else read)

    def only(self, tensors: Iterable[Buffer]) -> Constants:
        return Constants({tensor: self._readers[tensor] for tensor in tensors})

    def _result(self, op: Compute, position: int) -> Array:
        return evaluate(op, {tensor: self[tensor] for tensor in op.inputs})[position]
