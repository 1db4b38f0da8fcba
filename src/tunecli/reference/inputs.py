"""Makes the inputs of test cases."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from tunecli.dag.graph import Dag
from tunecli.dag.operation import Primitive
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Binary, Const, Expr, Load, loads, walk
from tunecli.reference.ragged_inputs import ragged_inputs
from tunecli.reference.scaling import broadcast_operands, requantising_scales, weight_scales
from tunecli.reference.values import Array

# Arrays by the names of inputs, which are used in place of random ones.
Given = Mapping[str, Array]
NONE_GIVEN: Given = MappingProxyType({})
# The range of floats; None for the standard normal distribution.
Spread = tuple[float, float] | None
# For variances and the like. The weights of a deep graph keep their mean of zero beside these.
NEAR_ONE = (0.5, 1.5)
_GAINS, _BIAS_SCALE = (0.75, 1.25), 0.1


def random_inputs(dag: Dag, seed: int, spread: Spread, given: Given) -> list[Array]:
    rng, limits, weights = np.random.default_rng(seed), _index_limits(dag), weight_scales(dag)
    biases, gains = (broadcast_operands(dag, op) if weights else set() for op in ("add", "mul"))
    scales = requantising_scales(dag)
    weights, gains = weights | scales, gains | scales.keys()

    def draw(tensor: Buffer) -> Array:
        own = None if tensor in weights and spread == NEAR_ONE else spread
        own = own or (_GAINS if tensor in gains and tensor.dtype.is_float else None)
        scale = weights.get(tensor, _BIAS_SCALE if tensor in biases else 1)
        return _draw(tensor, rng, limits.get(tensor), own, scale)

    given = {**{t.name: array for t, array in ragged_inputs(dag, seed).items()}, **given}
    return [given[t.name] if t.name in given else draw(t) for t in dag.inputs]


def signs(dag: Dag, seed: int, given: Given) -> list[Array]:
    """Inputs of +-1, or of 1 and 3 without a sign. No term of a sum of their products is 0."""
    rng, limits = np.random.default_rng(seed), _index_limits(dag)
    rows = ragged_inputs(dag, seed)

    def draw(tensor: Buffer) -> Array:
        if tensor in rows:
            return given.get(tensor.name, rows[tensor])
        if tensor in limits or tensor.dtype is DType.BOOL:
            kept = given.get(tensor.name)
            return _draw(tensor, rng, limits.get(tensor), None) if kept is None else kept
        odd = 2 * rng.integers(0, 2, tensor.shape, np.int8) + (-1 if tensor.dtype.is_signed else 1)
        return np.asarray(odd).astype(tensor.dtype.value)

    return list(map(draw, dag.inputs))


def _draw(
    buffer: Buffer, rng: np.random.Generator, limit: int | None, spread: Spread, scale: float = 1
) -> Array:
    dtype, shape = buffer.dtype, buffer.shape
    data: Array
    if dtype.is_float:
        drawn: Any = dtype.arithmetic.value
        data = rng.uniform(*spread, shape) if spread else rng.standard_normal(shape, drawn)
        data = data if scale == 1 else data * scale
    elif dtype is DType.BOOL:
        data = rng.integers(0, 2, shape)
    else:
        low, high = (0, limit - 1) if limit else (1, 8) if spread else (-300, 300)
        least, greatest = map(int, dtype.limits)
        data = rng.integers(max(low, least), min(high, greatest), shape, endpoint=True)
    return np.asarray(data).astype(dtype.value, copy=False)


def _index_limits(dag: Dag) -> dict[Buffer, int]:
    """For each tensor that indices are made from, the shortest dimension that they index."""
    limits: dict[Buffer, int] = {}

    def limit(buffer: Buffer, size: int) -> None:
        limits[buffer] = min(limits.get(buffer, size), size)

    for op in reversed(dag.computed):
        if isinstance(op, Primitive):
            for tensor, size in op.index_ranges().items():
                limit(tensor, size)
            continue
        for size in [limits[tensor] for tensor in op.outputs if tensor in limits]:
            for tensor in op.inputs:
                limit(tensor, size)
        for load in loads(op.expressions):
            for index, size in zip(load.indices, load.buffer.shape):
                for source in loads([index]):
                    limit(source.buffer, max(size // _scale(index, source), 1))
    return limits


def _scale(index: Expr, source: Load) -> int:
    """The constant that a read is multiplied by in an index, as the number of a block is."""
    for node in walk([index]):
        if isinstance(node, Binary) and node.op == "mul":
            for factor, other in ((node.a, node.b), (node.b, node.a)):
                if isinstance(factor, Const) and factor.value > 1 and source in loads([other]):
                    return int(factor.value)
    return 1
