"""The shorter exponential of a softmax: where it is used, and its accuracy."""

import numpy as np
import pytest

from support import loop_ir, run
from tunecli import ops, te
from tunecli.dag.tensor import dag_of


def around_maximum(argument, shape=(4, 16), dtype="float32", where=None):
    X, Y = (te.placeholder(shape, dtype, name=name) for name in "XY")
    k = te.reduce_axis((0, shape[1]), "k")
    top = te.compute(shape[:1], lambda i: te.max(X[i, k], k, where=where and where(i, k)), "top")
    return dag_of([X, Y, te.compute(shape, lambda i, j: te.exp(argument(X, Y, top, i, j)))])


def test_a_softmax_takes_it():
    X = te.placeholder((4, 16))
    assert "exp_nonpositive(" in loop_ir(dag_of([X, ops.softmax(X)]), [])


@pytest.mark.parametrize(
    ("argument", "where"),
    [
        (lambda X, Y, top, i, j: Y[i, j] - top[i], None),
        (lambda X, Y, top, i, j: X[3 - i, j] - top[i], None),
        (lambda X, Y, top, i, j: top[i] - X[i, j], None),
        (lambda X, Y, top, i, j: (X[i, j] - top[i]) * -2, None),
        (lambda X, Y, top, i, j: X[i, j] - top[i], lambda i, k: k <= i),
    ],
)
def test_an_argument_that_may_be_positive_does_not(argument, where):
    assert "exp_nonpositive" not in loop_ir(around_maximum(argument, where=where), [])


@pytest.mark.parametrize(("dtype", "end"), [("float32", 130), ("float64", 800)])
def test_it_is_within_four_epsilons_down_to_the_subnormals(dtype, end):
    x = np.concatenate([[0, -np.inf, -1e30], -np.linspace(0, end, 200_001)]).astype(dtype)[None]
    dag = around_maximum(lambda X, Y, top, i, j: X[i, j] - top[i], x.shape, dtype)
    steps = [["AN", 2, 1, 2]]
    assert "exp_nonpositive(" in loop_ir(dag, steps)
    ((y,),), exact, info = (
        run(dag, steps, [x, x]),
        np.exp(x[0].astype(np.longdouble)),
        np.finfo(dtype),
    )
    assert (np.abs(y - exact) <= 4 * info.eps * exact + info.smallest_subnormal).all()
    assert list(y[:3]) == [1, 0, 0]
    x[0, 5] = np.nan
    assert np.isnan(run(dag, steps, [x, x])[0]).all()
