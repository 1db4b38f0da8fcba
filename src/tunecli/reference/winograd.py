"""Which sums Winograd's convolution may compute, and how far that may move them.

Its transforms mix all the data of a tile, so a result's error depends on its neighbours' data as
well as its own. The bound is therefore the same for all results of a stage. The channels' errors
are independent, so they add up to a multiple of the root of the sum of `(data * weight) ** 2`, for
any pairing of the two. By Hölder's inequality that is at most the product of their 4-norms.
Summing the channels rounds too, which adds a part that grows as the bound of a plain sum does.
"""

from collections.abc import Sequence
from math import inf, prod

import numpy as np

from tunecli.dag.operation import Compute
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Binary, Cast, Expr
from tunecli.reference.values import Array

# By the size of a tile. They were chosen on data that are normal, +-1, positive, constant, sparse
# or heavy-tailed. With any of those as the data and any as the weights, and 1 to 256 channels, the
# error is at most 0.16 of the tolerance. With one kind as both, the worst is constant data over
# 4,096 channels, at 0.48 and 0.81.
WINOGRAD_EPSILONS = {2: 16, 4: 128}
_TAPS = 3


def winograd_factors(op: Compute) -> tuple[Expr, ...]:
    """The two factors of a float sum of products that has an axis of three terms; else nothing."""
    is_sum = op.reducer and op.reducer.op == "add" and op.outputs[0].dtype.is_float
    if not is_sum or all(axis.extent != _TAPS for axis in op.reduce_axes):
        return ()
    term = op.body[0]
    while isinstance(term, Cast):
        term = term.a
    return (term.a, term.b) if isinstance(term, Binary) and term.op == "mul" else ()


def greatest_norm(factor: Array, shape: Sequence[int], summed: tuple[int, ...]) -> float:
    """Of the 4-norms along the `summed` axes of a grid of `shape`, to which `factor` broadcasts."""
    factor = factor.reshape(factor.shape or (1,) * len(shape))
    if not 0 < (scale := float(np.abs(factor).max())) < inf:
        return 0 if scale == 0 else inf
    repeats = prod(shape[n] // factor.shape[n] for n in summed)
    return scale * float((np.square(np.square(factor / scale)).sum(summed).max() * repeats) ** 0.25)


def winograd_error(size: int, dtype: DType, sum_epsilons: float, norms: Sequence[float]) -> float:
    """A NaN or an infinity in a factor can reach any result of its tile, so it allows anything.
    `sum_epsilons` is the factor in the bound of the plain sum."""
    if inf in norms:
        return inf
    return (
        WINOGRAD_EPSILONS[size] * (1 + sum_epsilons / 32) * float(dtype.precision.eps) * prod(norms)
    )
