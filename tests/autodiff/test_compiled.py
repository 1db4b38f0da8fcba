"""Backward passes as machine code: under any schedule, at ties, and in 16 bits."""

from random import Random

import numpy as np
import pytest

from finite_differences import backward_dag, graph, mapped
from random_programs import random_dag, random_steps
from support import mismatch, run
from tunecli import ops, te
from tunecli.reference.case import make_case

NAN = np.nan


def gradient(function, values, dtype="float32"):
    """Of the one input, from a gradient of 1 for each element of the result."""
    dag = backward_dag(graph(function, np.shape(values), dtype=dtype))
    own, seed = dag.inputs
    return run(dag, [], [np.asarray(values, own.dtype), np.ones(seed.shape, seed.dtype)])[0]


@pytest.mark.parametrize("seed", range(6))
def test_a_random_schedule_of_a_random_backward_pass_agrees_with_numpy(seed):
    rng = Random(seed)
    dag = backward_dag(random_dag(rng, most_stages=2, dtype="float32"))
    assert mismatch(dag, random_steps(rng, dag, 4)) is None


def test_a_maximum_gives_all_to_the_first_of_equal_terms_or_to_a_nan():
    values = [[1, 3, 3], [-np.inf] * 3, [5, NAN, NAN]]
    assert gradient(lambda x: x.max(1), values).tolist() == [[0, 1, 0], [1, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_maximum_of_16_bit_products_keeps_its_gradient(dtype):
    values = np.random.default_rng(0).permuted(np.linspace(0.1, 3, 48).reshape(8, 6), axis=1)
    found = gradient(lambda x: (x * x).max(1), values, dtype=dtype)
    winners = np.where(values == values.max(1, keepdims=True), values, 0)
    assert np.array_equal(found, (2 * winners).astype(found.dtype))


def test_many_reads_of_one_16_bit_element_add_up_in_float32():
    found = gradient(lambda x: ops.broadcast_to(x, (1024, 1)), [0], dtype="bfloat16")
    assert found.tolist() == [1024]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (ops.relu, [0, 0, 1]),
        (ops.abs, [-1, 0, 1]),
        (lambda x: ops.clip(x, -4, 4), [0, 1, 0]),
        (lambda x: ops.maximum(x, -3 * x), [-3, -1, 1]),
        (mapped(te.floor), [0, 0, 0]),
        (mapped(lambda x: te.if_then_else(x > 0, te.sqrt(x), x)), [1, 1, 0.25]),
    ],
)
def test_a_corner_or_a_branch(function, expected):
    assert gradient(function, [-4, 0, 4]).tolist() == expected


def test_a_query_that_sees_no_key_gives_no_nan():
    values = np.random.default_rng(0).standard_normal((1, 3, 2))
    found = gradient(lambda x: ops.attention(x, x, x, causal=True, offset=-1), values)
    assert np.isfinite(found).all() and found[0, :2].all()


@pytest.mark.parametrize(
    "function",
    [lambda a, b: ops.relu(a @ b).max(1), lambda a, b: ops.tanh(a)],
    ids=["a maximum of rounded terms", "an unused input"],
)
def test_the_check_has_power(function):
    dag = backward_dag(graph(function, (8, 8), (8, 8), dtype="float32"))
    assert not make_case(dag).power.weakness
