"""No float accumulator takes more than 4,096 terms, on any target."""

import numpy as np
import pytest

from support import emulated_mismatch, gpu_binary, loop_ir, matmul, mismatch, run, run_ptx
from tunecli import te
from tunecli.dag.tensor import dag_of
from tunecli.reference.case import make_case
from tunecli.target.gpu import typical_gpu

TERMS, COLUMNS = 2 * 4096, 80


def column_sums():
    """One accumulator stays at 2 ** 24, as each 1 rounds away. A second keeps the last 4,096."""
    X, r = te.placeholder((TERMS, COLUMNS), name="X"), te.reduce_axis((0, TERMS), name="r")
    x = np.ones(X.shape, "float32")
    x[0] = 2**24
    return dag_of([X, te.compute((COLUMNS,), lambda j: te.sum(X[r, j], r), name="S")]), x


@pytest.mark.parametrize("steps", [[], [["RE", 1, [1, 0]]]], ids=["in registers", "in memory"])
def test_on_a_cpu(steps):
    dag, x = column_sums()
    assert run(dag, steps, [x])[0].tolist() == [2**24 + 4096] * COLUMNS


def test_on_a_gpu():
    dag, x = column_sums()
    result = np.zeros(COLUMNS, "float32")
    run_ptx(gpu_binary(dag, [["AN", 1, 0, 6]]), [x], [result])
    assert result.tolist() == [2**24 + 4096] * COLUMNS


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_partial_results_in_memory_under_threads(dtype):
    dag = dag_of(matmul(3, 4100, 70, dtype))
    for order, parallel in (([0, 2, 1], 0), ([2, 0, 1], 1)):
        steps = [["RE", 2, order], ["AN", 2, parallel, 3]]
        assert ".partial" in loop_ir(dag, steps)
        assert mismatch(dag, steps) is None


def test_partial_results_of_a_tile_with_a_fetch_and_threads_along_the_sum():
    dag = dag_of(matmul(2, 8300, 2))
    steps = [["CHR", 0, "shared", [2]], ["SP", 3, 2, 0, [64, 2], 1], ["RE", 3, [0, 2, 3, 4, 1]]]
    steps += [["AN", 3, 0, 5], ["AN", 3, 3, 6], ["CA", 1, 3, 1], ["AN", 1, 1, 6]]
    assert ".partial" in loop_ir(dag, steps, target=typical_gpu(80))
    assert emulated_mismatch(gpu_binary(dag, steps), make_case(dag)) is None
