"""Backward passes against central differences, in float64."""

from random import Random

import numpy as np
import pytest

from finite_differences import assert_gradients, graph, mapped
from random_programs import random_dag
from tunecli import ops, te
from tunecli.ir.expr import FLOAT_FUNCTIONS

N = te.var("n")


def reduced(reducer, term=lambda x: x, where=None):
    def operator(A):
        k, m = (te.reduce_axis((0, n)) for n in A.shape[1:])
        return te.compute(
            A.shape[:1],
            lambda i: reducer(term(A[i, k, m]), axis=[k, m], where=where and where(i, k)),
        )

    return operator


def moments(a, b):
    count, step = a[0] + b[0], b[1] - a[1]
    share = b[0] / te.max(count, 1)
    return count, a[1] + step * share, a[2] + b[2] + step * step * a[0] * share


def recurrent(X, W, first, reducer=te.sum):
    state, k = te.placeholder(X.shape, "float64"), te.reduce_axis((0, X.shape[1]))
    mixed = te.compute(X.shape, lambda t, j: reducer(state[t - 1, k] * W[j, k], axis=k))
    update = te.compute(X.shape, lambda t, j: te.tanh(mixed[t, j] + X[t, j]))
    return te.scan(first, update, state)


def two_states(X, first):
    a, b = (te.placeholder(X.shape, "float64") for _ in range(2))
    new_a = te.compute(X.shape, lambda t: te.sin(a[t - 2] * b[t - 1]) + X[t - 1] * first[0])
    new_b = te.compute(X.shape, lambda t: new_a[t] + b[t - 1] * a[t - 1] * 0.3)
    return te.scan([first, first], [new_a, new_b], [a, b])[1]


def triangle(A, x):
    def element(i):
        k = te.reduce_axis((0, i + 1))
        return te.sum(A[i, k] * x[k], axis=k)

    return te.compute(x.shape, element)


def prefix_maximum(A, lengths):
    def element(i):
        k = te.reduce_axis((0, te.max(lengths[i], 1)))
        return te.max(A[i, k], axis=k)

    return te.compute(lengths.shape, element)


PRODUCT = te.comm_reducer(lambda a, b: a * b, lambda t: 1)
LOG_SUM = te.comm_reducer(lambda a, b: te.log(te.exp(a) + te.exp(b)), lambda t: -np.inf)
MOMENTS = te.comm_reducer(moments, lambda *_: (0, 0, 0))
LARGEST = te.comm_reducer(lambda a, b: te.if_then_else(abs(a) > abs(b), a, b), lambda t: 0)
IMAGE, ROWS, CUBE = (2, 4, 7, 6), (4, 5), (3, 2, 4)
CASES = {
    "pow": (mapped(lambda a, b: abs(a) ** b + a**2 + a**3 + 2**b), ROWS, ROWS),
    "atan2, hypot": (mapped(lambda a, b: te.atan2(a, b) * te.hypot(a, b)), ROWS, ROWS),
    "remainders": (mapped(lambda a, b: a % b + 2 * te.fmod(a, b) + a // b), ROWS, ROWS),
    "signs": (mapped(lambda a, b: te.copysign(a, b) * abs(b) - te.min(a, b) / b), ROWS, ROWS),
    "guards": (mapped(lambda a: te.if_then_else(a > 0, te.sqrt(a), te.log(-a))), ROWS),
    "dense": (lambda x, w, b: ops.gelu(ops.dense(x, w, b)), (N, 5), (3, 5), (3,)),
    "broadcast matmul": (ops.matmul, (3, 1, 2, 4), (2, 4, 3)),
    "diagonal": (lambda a, b: ops.einsum("iij,jk->ik", a, b), (3, 3, 2), (2, 4)),
    "unused, and twice": (lambda a, b: (a * a.T, a + 1), (3, 3), ROWS),
    "conv": (lambda x, w: ops.conv2d(x, w, 1, 1), IMAGE, (3, 4, 3, 3)),
    "strided conv": (lambda x, w: ops.conv2d(x, w, (2, 3), 1, (1, 2)), IMAGE, (3, 4, 3, 2)),
    "grouped conv": (lambda x, w: ops.conv2d(x, w, 2, 1, groups=2), IMAGE, (6, 2, 3, 3)),
    "depthwise conv": (lambda x, w: ops.depthwise_conv2d(x, w, 1, 1), IMAGE, (4, 2, 3, 3)),
    "transposed conv": (lambda x, w: ops.conv_transpose(x, w, 2, 1), IMAGE, (4, 2, 3, 3)),
    "variable conv": (lambda x, w: ops.conv1d(x, w, 2, 1), (2, 3, N), (2, 3, 3)),
    "max pool": (lambda x: ops.pool(x, 3, 2, padding=1), IMAGE),
    "average pool": (lambda x: ops.pool(x, 2, pool_type="avg", ceil_mode=True), IMAGE),
    "softmax": (lambda x: (ops.softmax(x, 0), ops.log_softmax(x)), (N, 4)),
    "norms": (lambda x, g: ops.layer_norm(ops.rms_norm(x, g), g, g, one_pass=True), ROWS, (5,)),
    "attention": (lambda *x: ops.attention(*x, causal=True), (4, N, 2), (2, N, 2), (2, N, 3)),
    "statistics": (lambda x: (ops.std(x, 0), ops.min(x), ops.argmax(x, 1)), ROWS),
    "reshape": (lambda x: ops.reshape(x, (4, 3, 5)), (6, 2, 5)),
    "variable reshape": (lambda x: ops.reshape(x, (2, -1, 3)), (N, 6)),
    "slices": (lambda x: ops.concatenate([x[::-2], x[1:], x[:1]]), (N, 2)),
    "resize": (lambda x: ops.resize(x, (9, 4), method="linear"), IMAGE),
    "embedding": (lambda x, at: x[at], ROWS, (int, N, 2)),
    "take along an axis": (ops.take_along_axis, ROWS, (int, 4, 3)),
    "cumsum": (lambda x: (ops.cumsum(x), ops.cumsum(x, 0, None, True, True)), (N, 3)),
    "cumprod": (lambda x: (ops.cumprod(x), ops.cumprod(x, 1, None, True, True)), (N, 3)),
    "sort": (lambda x: (ops.sort(x, 0), *ops.topk(x, 2)), (N, 3)),
    "scatter": (ops.scatter, ROWS, (int, 6), (6, 5)),
    "scatter add": (lambda *x: ops.scatter_nd(*x, "add"), CUBE, (int, 2, 9), (9, 4)),
    "scatter max": (lambda *x: ops.scatter_elements(*x, 1, "max"), ROWS, (int, 4, 6), (4, 6)),
    "product": (reduced(PRODUCT, where=lambda i, k: k < i), CUBE),
    "log of a sum": (reduced(LOG_SUM), CUBE),
    "moments": (reduced(MOMENTS, lambda x: (te.const(1, "float64"), x, x * 0)), CUBE),
    "largest": (reduced(LARGEST), CUBE),
    "recurrence": (recurrent, (N, 3), (3, 3), (1, 3)),
    "best path": (lambda *x: recurrent(*x, te.max), ROWS, (5, 5), (1, 5)),
    "two states": (two_states, (7,), (2,)),
    "triangle": (triangle, (N, N), (N,)),
    "lengths from data": (prefix_maximum, ROWS, (int, 4)),
}


@pytest.mark.parametrize("name", CASES)
def test_operator(name):
    assert_gradients(graph(*CASES[name]), sizes={"n": 5})


@pytest.mark.parametrize("name", sorted(FLOAT_FUNCTIONS))
def test_function(name):
    values = np.linspace(0.1, 0.9, 4) + (name == "acosh")
    assert_gradients(graph(mapped(getattr(te, name)), (4,)), {"A": values})


@pytest.mark.parametrize(("stored", "rows"), [((7,), 5), ((7, 2, 2), 5), ((N,), te.var("rows"))])
def test_sparse_product(stored, rows):
    dag = graph(ops.sparse_matmul, stored, (int, stored[0]), (int, rows + 1), (6, 3))
    assert_gradients(dag, {"C": [0, 0, 3, 3, 4, 6]}, {"n": 7, "rows": 5})


@pytest.mark.parametrize("seed", range(8))
def test_random_graph(seed):
    assert_gradients(random_dag(Random(seed), most_stages=2, dtype="float64"))
