"""Random graphs of the operators that models have, rich in moves, for testing the passes."""

from contextlib import suppress
from random import Random

import numpy as np

from tunecli import ops, te
from tunecli.dag.graph import stage_order
from tunecli.dag.operation import Placeholder
from tunecli.dag.tensor import producers_of
from tunecli.errors import WorkloadError
from tunecli.ir.index import Size, length_at
from tunecli.models.constants import Constants
from tunecli.models.graph import Graph


class GraphMaker:
    def __init__(self, seed=0):
        self.data = np.random.default_rng(seed)
        self._inputs, self._constants = {}, Constants()

    def input(self, *shape):
        name = f"input{len(self._inputs)}"
        return self._inputs.setdefault(name, te.placeholder(shape, name=name))

    def constant(self, *shape, dtype="float32"):
        tensor = te.placeholder(shape, dtype, name="constant")
        array = (self.data.standard_normal(shape) * (0.5 if "float" in dtype else 40)).astype(dtype)
        self._constants.add(tensor, lambda: array)
        return tensor

    def graph(self, *outputs):
        order = stage_order(outputs, producers_of(outputs))
        operations = tuple(op for op in order if not isinstance(op, Placeholder))
        named = {f"output{n}": tensor for n, tensor in enumerate(outputs)}
        return Graph("model", self._inputs, named, operations, self._constants)

    def arrays(self, **sizes):
        values = {Size(name): value for name, value in sizes.items()}
        return {
            name: self.data.standard_normal([length_at(n, values) for n in x.lengths], "float32")
            for name, x in self._inputs.items()
        }


def random_model(seed):
    """A graph, and inputs for it."""
    rng, maker = Random(seed), GraphMaker(seed)
    shape = [rng.choice((1, 2, 3, 4, 6)) for _ in range(rng.choice((2, 3, 4, 4)))]
    for name in "nm" if seed % 3 == 0 else "":
        shape[rng.randrange(len(shape))] = te.var(name)
    tensors = [maker.input(*shape)]
    for _ in range(rng.randint(2, 16)):
        x = tensors[-1] if rng.random() < 0.8 else rng.choice(tensors)
        with suppress(WorkloadError):
            y = rng.choice(_STEPS)(rng, maker, x, tensors)
            if 0 < y.ndim < 6 and np.prod([n for n in y.lengths if isinstance(n, int)]) < 3000:
                tensors.append(y)
    outputs = [tensors[-1], *rng.choices(tensors, k=rng.choice((0, 0, 1, 2)))]
    return maker.graph(*outputs), maker.arrays(n=rng.randint(3, 5), m=rng.randint(3, 4))


def _fixed(length):
    if not isinstance(length, int):
        raise WorkloadError("weights have a fixed shape")
    return length


def _transpose(rng, maker, x, others):
    return ops.transpose(x, rng.sample(range(x.ndim), x.ndim))


def _merge(rng, maker, x, others):
    n = rng.randrange(x.ndim)
    return ops.reshape(x, [*x.shape[:n], -1, *x.shape[n + rng.choice((2, 2, 3)) :]])


def _split(rng, maker, x, others):
    n = rng.randrange(x.ndim)
    return ops.reshape(x, [*x.shape[:n], -1, rng.choice((1, 2, 3)), *x.shape[n + 1 :]])


def _reshape(rng, maker, x, others):
    return ops.reshape(x, rng.choice([rng.sample(x.shape, x.ndim), rng.choice(others).shape]))


def _slice(rng, maker, x, others):
    part = rng.choice(
        [slice(1, None), slice(None, -1), slice(None, None, 2), slice(None, None, -1)]
    )
    return x[(slice(None),) * rng.randrange(x.ndim) + (part,)]


def _broadcast(rng, maker, x, others):
    wider = ops.expand_dims(x, rng.randrange(x.ndim + 1))
    return ops.broadcast_to(wider, [2 if n == 1 else n for n in wider.shape])


def _alike(rng, x, others):
    return rng.choice([each for each in others if each.lengths == x.lengths])


def _concatenate(rng, maker, x, others):
    return ops.concatenate([x, _alike(rng, x, others)], rng.choice((0, rng.randrange(x.ndim))))


def _add(rng, maker, x, others):
    return x + _alike(rng, x, others)


def _with_constant(rng, maker, x, others):
    axes = rng.sample(range(x.ndim), rng.choice((0, 1, 1, min(2, x.ndim))))
    other = maker.constant(*(_fixed(x.lengths[n]) if n in axes else 1 for n in range(x.ndim)))
    return rng.choice([x * other, x + other, other - x, x - other, x / (other * other + 1)])


def _activation(rng, maker, x, others):
    return rng.choice([ops.relu, ops.silu, ops.tanh])(x)


def _convolution(rng, maker, x, others):
    if x.ndim < 3:
        return x
    channels, side = _fixed(x.lengths[1]), rng.choice((1, 1, 3))
    groups = rng.choice((1, 1, channels))
    weights = maker.constant(
        groups * rng.choice((1, 4)), channels // groups, *[side] * (x.ndim - 2)
    )
    y = ops.conv(x, weights, rng.choice((1, 1, 2)), side // 2, groups=groups)
    return y * maker.constant(y.shape[1], *[1] * (x.ndim - 2)) if rng.random() < 0.3 else y


def _dense(rng, maker, x, others):
    return x @ maker.constant(rng.choice((4, 6)), _fixed(x.lengths[-1])).T


def _attention(rng, maker, x, others):
    if x.ndim < 2:
        return x
    return ops.softmax(x @ ops.swapaxes(_alike(rng, x, others), -1, -2) * 0.3) @ x


def _reduction(rng, maker, x, others):
    axis = rng.randrange(x.ndim)
    mean = ops.mean(x, axis, keepdims=True)
    return rng.choice([mean, x - mean, ops.softmax(x, axis), ops.cumsum(x, axis)])


def _pool(rng, maker, x, others):
    return ops.max_pool(x, 3, 2, 1) if x.ndim == 4 else x


def _choice(rng, maker, x, others):
    """Through booleans and integers."""
    other = _alike(rng, x, others)
    positive = te.compute(x.shape, lambda *at: x(*at) > 0.123)
    counts = ops.sum(positive.astype("int32"), rng.randrange(x.ndim), keepdims=True)
    return rng.choice([ops.where(positive, other, x * 2), other + counts.astype("float32")])


def _gather(rng, maker, x, others):
    if x.ndim < 2:
        return x
    axis = rng.randrange(x.ndim)
    positions = ops.argmax(x, axis)
    if rng.random() < 0.5:
        table = maker.constant(7, 4)
        return te.compute((*positions.shape, 4), lambda *at: table(positions(*at[:-1]) % 7, at[-1]))
    other = _alike(rng, x, others)
    return te.compute(positions.shape, lambda *at: other(*at[:axis], positions(*at), *at[axis:]))


def _pad(rng, maker, x, others):
    return ops.pad(x, [rng.choice((0, 0, 1)) for _ in x.shape], [rng.randrange(2) for _ in x.shape])


def _resize(rng, maker, x, others):
    method = rng.choice(("nearest", "linear"))
    return ops.resize(x, None, method, scale=2, axes=[rng.randrange(x.ndim)])


def _shared_weights(rng, maker, x, others):
    weights = maker.constant(*[_fixed(x.lengths[-1])] * 2)
    scale = maker.constant(x.lengths[-1])
    return ((x @ weights) * scale) @ rng.choice([weights, weights.T]) + scale


def _weights_on_the_left(rng, maker, x, others):
    if x.ndim < 2:
        return x
    y = maker.constant(4, _fixed(x.lengths[-2])) @ x
    return y * maker.constant(4, 1) if rng.random() < 0.5 else y


def _product_of_data(rng, maker, x, others):
    return ops.swapaxes(x, -1, -2) @ _alike(rng, x, others) * 0.2 if x.ndim > 1 else x


def _part(rng, maker, x, others):
    return x[(slice(None),) * rng.randrange(x.ndim) + (rng.choice((0, -1)),)] if x.ndim > 1 else x


_STEPS = [
    *(_transpose, _transpose, _merge, _split, _reshape, _slice, _broadcast, _concatenate, _add),
    *(_with_constant, _with_constant, _activation, _convolution, _convolution, _dense),
    *(_attention, _reduction, _pool, _choice, _gather, _pad, _resize, _shared_weights),
    *(_weights_on_the_left, _product_of_data, _part),
]
