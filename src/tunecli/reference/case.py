"""A test case for a definition: realistic inputs, and the outputs that they must give."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tunecli.dag.graph import Dag
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Buffer, loads
from tunecli.reference.bounded import Array
from tunecli.reference.compare import Accuracy, Expected
from tunecli.reference.evaluate import evaluate


@dataclass(frozen=True)
class Case:
    inputs: list[Array]
    expected: list[Expected]

    @staticmethod
    def on(
        dag: Dag, inputs: Sequence[Array], between_blocks: Callable[[], None] = lambda: None
    ) -> Case:
        results = evaluate(dag, inputs, between_blocks)
        return Case(list(inputs), list(map(Expected, dag.outputs, results)))

    @property
    def informative_share(self) -> float:
        return min(expected.informative_share for expected in self.expected)

    @property
    def bytes(self) -> int:
        """About what it takes to hold the case, and the arrays that a kernel runs on."""
        inputs = sum(array.nbytes for array in self.inputs)
        return 2 * inputs + 5 * sum(expected.value.nbytes for expected in self.expected)

    def mismatch(self, outputs: Sequence[Array]) -> str | None:
        faults = (expected.mismatch(actual) for expected, actual in zip(self.expected, outputs))
        return next(filter(None, faults), None)

    def accuracy(self, outputs: Sequence[Array]) -> Accuracy:
        each = (expected.accuracy(actual) for expected, actual in zip(self.expected, outputs))
        return max(each, key=lambda accuracy: accuracy.share)


def make_case(dag: Dag, seed: int = 0, between_blocks: Callable[[], None] = lambda: None) -> Case:
    """Floats have a mean of zero, so that every term counts. Where that gives NaNs or infinities,
    as a logarithm does, which would check nothing, positive and then small inputs are tried."""
    limits = _index_limits(dag)
    cases = []
    for spread in (None, (0.5, 1.5), (0.01, 0.1)):
        rng = np.random.default_rng(seed)
        inputs = [_draw(buffer, rng, limits.get(buffer), spread) for buffer in dag.inputs]
        cases.append(Case.on(dag, inputs, between_blocks))
        if cases[-1].informative_share > 0.99:
            break
    return max(cases, key=lambda case: case.informative_share)


def _draw(
    buffer: Buffer, rng: np.random.Generator, limit: int | None, spread: tuple[float, float] | None
) -> Array:
    dtype, shape = buffer.dtype, buffer.shape
    data: Array
    if dtype.is_float:
        data = rng.uniform(*spread, shape) if spread else rng.standard_normal(shape)
    elif dtype is DType.BOOL:
        data = rng.integers(0, 2, shape)
    else:
        low, high = (0, limit - 1) if limit else (1, 8) if spread else (-300, 300)
        least, greatest = map(int, dtype.limits)
        data = rng.integers(max(low, least), min(high, greatest), shape, endpoint=True)
    return np.asarray(data).astype(dtype.value)


def _index_limits(dag: Dag) -> dict[Buffer, int]:
    """For each tensor that indices are made from, the shortest dimension that they index."""
    limits: dict[Buffer, int] = {}

    def limit(buffer: Buffer, size: int) -> None:
        limits[buffer] = min(limits.get(buffer, size), size)

    for op in reversed(dag.computes):
        for size in [limits[tensor] for tensor in op.outputs if tensor in limits]:
            for tensor in op.inputs:
                limit(tensor, size)
        for load in loads(op.expressions):
            for index, size in zip(load.indices, load.buffer.shape):
                for source in loads([index]):
                    limit(source.buffer, size)
    return limits
