"""Bounds narrowed by a mask or a triangle."""

import random

import numpy as np
import pytest

from random_programs import random_steps
from random_rewritable import any_rewrites, random_masked_product
from support import CPU, loop_ir, mismatch, run
from tunecli import ops, te
from tunecli.choices import Chooser
from tunecli.dag.tensor import dag_of
from tunecli.errors import ScheduleError
from tunecli.records.steps import replay, rewrites_of, steps_of
from tunecli.search.cpu.space import CpuSpace

N = 48


def square(name):
    return te.placeholder((N, N), name=name)


def masked(X, is_kept):
    return te.compute(X.shape, lambda i, j: te.if_then_else(is_kept(i, j), X[i, j], 0), "masked")


def default_steps(dag):
    steps = steps_of(CpuSpace(dag, CPU).derive(Chooser()).state)
    assert rewrites_of(steps) == ["narrow_bounds"]
    return steps


@pytest.mark.parametrize(
    ("is_kept", "hidden_row", "clean_rows"),
    [
        (lambda i, k: k <= i, N - 1, slice(0, N - 1)),
        (lambda i, k: k >= i, 0, slice(1, N)),
        (lambda i, k: te.all(k - i <= 2, i - k <= 2), 0, slice(3, N)),
    ],
)
def test_the_terms_that_a_mask_makes_zero_are_left_out(is_kept, hidden_row, clean_rows):
    A, B = square("A"), square("B")
    dag = dag_of([A, B, ops.matmul(masked(A, is_kept), B)])
    steps = default_steps(dag)
    assert mismatch(dag, steps) is None
    a, b = np.ones((2, N, N), "float32")
    b[hidden_row] = np.nan
    (c,) = run(dag, steps, [a, b])
    assert np.isfinite(c[clean_rows]).all() and np.isnan(c[hidden_row]).all()


@pytest.mark.parametrize(
    ("is_kept", "bounds"),
    [(lambda i, k: k <= i, "range(i.0 * 4 + 1)"), (lambda i, k: k >= i, "range(-i.0 * 4 + 45)")],
)
def test_a_tile_runs_over_the_wholly_visible_terms_in_a_loop_with_no_mask(is_kept, bounds):
    A, B, k = square("A"), square("B"), te.reduce_axis((0, N), "k")
    C = te.compute((N, N), lambda i, j: te.sum(A[i, k] * B[k, j], k, where=is_kept(i, k)))
    steps = [["SP", 2, 0, N, [4], 1], ["RE", 2, [0, 2, 3, 1]]]
    lines = loop_ir(dag := dag_of([A, B, C]), steps).splitlines()
    start = next(n for n, line in enumerate(lines) if line.endswith(f"for k in {bounds}:"))
    assert not any("if" in line for line in lines[start : start + 5])
    assert mismatch(dag, steps) is None


def test_the_results_that_a_mask_discards_are_not_summed():
    A, B = square("A"), square("B")
    dag = dag_of([A, B, masked(ops.matmul(A, B), lambda i, j: j <= i)])
    assert mismatch(dag, default_steps(dag)) is None


def test_a_result_that_is_also_read_outside_the_mask_is_kept():
    A, B = square("A"), square("B")
    S = ops.matmul(A, B)
    for other in (lambda i, j: S[i, j], lambda i, j: S[j, i]):
        C = te.compute(S.shape, lambda i, j, f=other: te.if_then_else(j <= i, S[i, j], -f(i, j)))
        with pytest.raises(ScheduleError, match="not a reduction under a mask"):
            replay(dag_of([A, B, C]), [["PR", 2, 0, "tunecli.narrow_bounds"]])


def test_a_mask_that_leaves_another_value_than_the_identity_is_kept():
    A, k = square("A"), te.reduce_axis((0, N), "k")
    top = te.compute((N,), lambda i: te.max(te.if_then_else(k <= i, A[i, k], 0), k))
    with pytest.raises(ScheduleError, match="not a reduction under a mask"):
        replay(dag_of([A, top]), [["PR", 1, 0, "tunecli.narrow_bounds"]])


@pytest.mark.parametrize("seed", range(24))
def test_random_masks_equal_numpy(seed):
    dag = random_masked_product(rng := random.Random(seed))
    steps = random_steps(rng, dag, 8, first=any_rewrites(rng, dag))
    if seed % 2:
        steps = steps_of(CpuSpace(dag, CPU).derive(Chooser({}, rng)).state)
    assert mismatch(dag, steps) is None
