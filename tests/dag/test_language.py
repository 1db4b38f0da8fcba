import json
import random

import numpy as np
import pytest

from random_programs import random_dag
from support import run
from tunecli import WorkloadError, te
from tunecli.dag.serial import dag_from_json, dag_to_json
from tunecli.dag.tensor import dag_of

X = te.placeholder((4, 6), name="X")
N = te.placeholder((4,), "int32", name="N")
k = te.reduce_axis((0, 6), name="k")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (lambda i: X[i + 1, 0], "out of bounds: index 0 runs from 1 to 4"),
        (lambda i: X[i, k], "axis k, which is not one of its indices"),
        (lambda i: X[i, 0] if i > 1 else 0, "use te.if_then_else"),
        (lambda i: te.sum(X[i, k], axis=k) + 1, "must be the whole body"),
        (lambda i: N[i] / 2, "use // or convert"),
        (lambda i: te.exp(N[i]), "not defined for int32"),
        (lambda i: X[i], "2 dimensions but is read with 1"),
        (lambda i: X[i, X[0, 0]], "not an integer"),
        (lambda i, j: X[i, j], "1 dimensions but its function takes 2"),
    ],
)
def test_a_mistake_is_named(body, reason):
    with pytest.raises(WorkloadError, match=reason):
        te.compute((4,), body)


def test_a_placeholder_must_be_returned():
    with pytest.raises(WorkloadError, match="X is read but not returned"):
        dag_of([te.compute((4,), lambda i: X[i, 0])])


def test_conditions_scalars_and_several_outputs():
    t = te.placeholder((), name="t")
    lower = te.compute((4,), lambda i: te.sum(X[i, k] * t, axis=k, where=k <= i))
    least = te.compute((), lambda: te.min(X[1, k], axis=k))
    signs = te.compute(X.shape, lambda *at: te.any(X[at] > 20, te.all(X[at] > 2, X[at] < 5)))
    x = np.arange(24, dtype="float32").reshape(4, 6)
    results = run(dag_of([X, t, lower, least, signs]), [], [x, np.float32(2)])
    np.testing.assert_array_equal(results[0], 2 * np.tril(x).sum(1))
    assert results[1] == 6
    np.testing.assert_array_equal(results[2], (x > 20) | ((x > 2) & (x < 5)))


def test_repeated_names_become_unique():
    A, B = te.placeholder((2,)), te.placeholder((2,))
    dag = dag_of([A, B, te.compute((2,), lambda i: A[i] + B[i])])
    assert [tensor.name for tensor in dag.inputs] == ["placeholder", "placeholder_1"]


@pytest.mark.parametrize("seed", range(20))
def test_a_graph_survives_json(seed):
    data = json.loads(json.dumps(dag_to_json(random_dag(random.Random(seed)))))
    assert dag_to_json(dag_from_json(data)) == data
