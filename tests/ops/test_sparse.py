"""Sparse products, and reductions whose ranges depend on other axes or on data."""

import time
from itertools import pairwise

import numpy as np
import pytest

import fuzz
from operator_results import compiled, defined, graph
from support import CPU, SHARED, loop_ir, mismatch, module, needs_shared
from tunecli import ops, te
from tunecli.choices import Chooser
from tunecli.dag.analysis import operation_count
from tunecli.dag.sizes import fixed_at, unmet
from tunecli.dag.tensor import dag_of
from tunecli.errors import WorkloadError
from tunecli.records.reader import LogReader
from tunecli.records.steps import steps_of
from tunecli.reference.case import make_case
from tunecli.reference.evaluate import Effort
from tunecli.reference.inputs import NONE_GIVEN, random_inputs
from tunecli.runtime.cpu.executable import CpuExecutable
from tunecli.search.cpu.space import CpuSpace
from tunecli.target.gpu import typical_gpu

RNG = np.random.default_rng(0)
X = RNG.integers(1, 100, 12).astype("int32")
POINTERS = np.array([0, 3, 3, 4, 12], "int32")
GARBAGE = np.array([-(2**63), 5, 2, 2**63 - 1, -3, 4, 10, 40], "int64")


def sparse(block):
    """A matrix with an empty row, and the arrays that store it."""
    kept = RNG.random((5, 6)) < 0.5
    kept[2] = False
    rows, columns = np.nonzero(kept)
    data = RNG.integers(-9, 9, (len(rows), *block)).astype("float32")
    whole = np.zeros((5, 6, *(block or (1, 1))), "float32")
    whole[rows, columns] = data.reshape(-1, *whole.shape[2:])
    matrix = whole.transpose(0, 2, 1, 3).reshape(5 * whole.shape[2], -1)
    return matrix, (data, columns.astype("int32"), np.append(0, kept.sum(1).cumsum()))


def sums(rows, ends, term):
    """An operator that adds up `term(x, k, i, p)` over `range(*ends(i, p))`."""

    def element(x, p, i):
        k = te.reduce_axis(ends(i, p), "k")
        return te.sum(term(x, k, i, p), axis=k)

    return lambda x, p: te.compute((rows,), lambda i: element(x, p, i))


def csr(rows, stored, *dense):
    data, indices = te.placeholder((stored,), name="D"), te.placeholder((stored,), "int32", "I")
    inputs = data, indices, te.placeholder((rows + 1,), "int32", "P"), te.placeholder(dense)
    return dag_of([*inputs, ops.sparse_matmul(*inputs)])


@pytest.mark.parametrize("block", [(), (2, 3)])
def test_products_equal_those_of_the_dense_matrix(block):
    matrix, arrays = sparse(block)
    b = RNG.integers(-9, 9, (matrix.shape[1], 7)).astype("float32")
    assert np.array_equal(compiled(ops.sparse_matmul, *arrays, b), matrix @ b)
    assert np.array_equal(compiled(ops.sparse_matmul, *arrays, b[:, 0]), matrix @ b[:, 0])
    assert np.array_equal(defined(ops.sparse_dense, b.T, *arrays), b.T @ matrix.T)
    on_the_left = defined(lambda *x: ops.sparse_dense(*x, sparse_lhs=True), b.T, *arrays)
    assert np.array_equal(on_the_left, matrix @ b)


@pytest.mark.parametrize(
    ("rows", "ends", "term"),
    [
        (12, lambda i, p: (0, i + 1), lambda x, k, i, p: x[k] * x[i - k]),
        (12, lambda i, p: (i + 1, 12), lambda x, k, i, p: x[k]),
        (1, lambda i, p: (0, i), lambda x, k, i, p: x[k]),
        (10, lambda i, p: (i - 1, i + 2), lambda x, k, i, p: x[k + 1] * k),
        (4, lambda i, p: (p[i], p[i + 1]), lambda x, k, i, p: x[k] * x[11 - k] + x[k // 2]),
        (4, lambda i, p: (0, p[i + 1] - p[i]), lambda x, k, i, p: x[p[i] + k] * k),
        (4, lambda i, p: (i - 1, p[i]), lambda x, k, i, p: x[2 * k + 3] - k),
    ],
)
def test_a_range_means_what_it_does_in_python(rows, ends, term):
    expected = [
        sum(term(X, k, i, POINTERS) for k in range(*ends(i, POINTERS))) for i in range(rows)
    ]
    assert defined(sums(rows, ends, term), X, POINTERS).tolist() == expected


def test_a_range_may_depend_on_an_earlier_reduce_axis():
    def two_hops(x, p):
        def element(i):
            k = te.reduce_axis((p[i], p[i + 1]), "k")
            m = te.reduce_axis((p[x[k] % 4], p[x[k] % 4 + 1]), "m")
            return te.sum(x[k] * x[m], axis=[k, m])

        return te.compute((4,), element)

    rows = np.split(X, POINTERS[1:-1])
    expected = [sum(x * rows[x % 4].sum() for x in row) for row in rows]
    assert compiled(two_hops, X, POINTERS).tolist() == expected


def test_garbage_pointers_give_the_part_of_their_range_that_exists():
    operator = sums(7, lambda i, p: (p[i], p[i + 1]), lambda x, k, i, p: x[k])
    ends = GARBAGE.clip(0, len(X))
    expected = [X[start:stop].sum() for start, stop in pairwise(ends)]
    assert compiled(operator, X, GARBAGE).tolist() == expected


def test_a_read_that_runs_backwards_ends_with_its_tensor():
    operator = sums(2, lambda i, p: (p[i], 9), lambda x, k, i, p: x[p[2] - 3 * k])
    assert defined(operator, X[:1], np.array([1, 2, 3], "int32")).tolist() == [X[0], 0]


def test_a_column_out_of_range_is_the_nearest():
    indices, ones = np.array([-7, 2**31 - 1, 1], "int32"), np.ones(3, "int32")
    result = compiled(ops.sparse_matmul, ones, indices, np.arange(4), X)
    assert result.tolist() == [X[0], X[-1], X[1]]


@pytest.mark.parametrize(
    ("ends", "term", "message"),
    [
        (lambda i, p: (0, i + 2), lambda x, k, i, p: x[k], "reads A out of bounds.* reaches 12"),
        (lambda i, p: (0, p[0]), lambda x, k, i, p: k, "nothing limits its length"),
        (lambda i, p: (0, i * 0.5), lambda x, k, i, p: x[k], "float32, not an integer"),
    ],
)
def test_bad_ranges_are_refused(ends, term, message):
    with pytest.raises(WorkloadError, match=message):
        graph(sums(12, ends, term), X, POINTERS)


def test_test_data_and_the_count_of_arithmetic_go_by_the_stored_elements():
    dag = csr(200, 3000, 50, 4)
    _, indices, pointers, _ = random_inputs(dag, 0, None, NONE_GIVEN)
    lengths = np.diff(pointers)
    assert (pointers[0], pointers[-1], lengths.min()) == (0, 3000, 0) and 20 < lengths.max() < 90
    assert set(indices) == set(range(50))
    assert operation_count(dag) == 2 * 3000 * 4
    triangle = sums(12, lambda i, p: (i, 12), lambda x, k, i, p: x[k])
    assert operation_count(graph(triangle, X, POINTERS)) == 12 * 13 // 2
    capped = sums(4, lambda i, p: (p[i], te.min(p[i + 1], p[i] + 5)), lambda x, k, i, p: x[k])
    assert operation_count(graph(capped, X, POINTERS)) == len(X)
    given = np.arange(201, dtype="int32")
    assert random_inputs(dag, 0, None, {"P": given})[2] is given


@pytest.mark.parametrize(
    "steps",
    [
        [["AN", 4, 1, 1]],
        [["SP", 4, 0, 0, [4], 1], ["SP", 4, 2, 0, [8], 1], ["RE", 4, [0, 2, 1, 3]]],
        [["SP", 4, 0, 0, [4], 1], ["RE", 4, [0, 2, 1]], ["AN", 4, 2, 2]],
    ],
)
def test_the_cost_is_that_of_the_stored_elements(steps):
    dag, started = csr(40_000, 200_000, 9), time.process_time()
    assert mismatch(dag, steps) is None
    assert time.process_time() - started < 2, "rows times stored elements is 8e9"


def test_the_first_schedule_reads_a_row_without_tests_or_clamps():
    dag = csr(64, 1000, 50, 32)
    text = loop_ir(dag, steps_of(CpuSpace(dag, CPU).derive(Chooser()).state))
    assert "in range(end)" in text and "D[start + elem_idx]" in text and "if_then_else" not in text


def test_one_kernel_takes_any_number_of_rows_and_elements():
    dag = csr(te.var("rows"), te.var("stored"), 12)
    space = CpuSpace(fixed_at(dag, {"stored": 90, "rows": 10}), CPU)
    binary = module(dag, steps_of(space.derive(Chooser()).state)).compiled()
    for stored, rows in ((0, 3), (0, 0), (5, 0), (12, 4), (7, 4)):
        assert unmet(dag, dict(zip(dag.sizes, (stored, rows)))) is None
        x, y = X.astype("float32"), np.full(rows, np.nan, "float32")
        arrays = [x[:stored], np.arange(stored, dtype="int32"), POINTERS[: rows + 1], x, y]
        CpuExecutable(binary.at((stored, rows)), CPU, 4).run(arrays)
        squares = x[:stored] ** 2
        assert y.tolist() == [squares[a:b].sum() for a, b in pairwise(POINTERS[: rows + 1])]


@needs_shared
def test_tvms_record_of_a_block_sparse_layer_replays():
    (record,) = LogReader(SHARED / "public-logs" / "tvm_sparse_dense_llvm_v06.json")
    x, data, bias = (te.placeholder(shape) for shape in ((512, 512), (9831, 16, 1), (512, 512)))
    indices, pointers = te.placeholder((9831,), "int32"), te.placeholder((33,), "int32")
    product = ops.sparse_dense(ops.relu(x), data, indices, pointers)
    biased = te.compute((512, 512), lambda i, j: product[i, j] + bias[i, j])
    dag = dag_of([x, data, indices, pointers, bias, ops.relu(biased)])
    case = make_case(dag, effort=Effort(seconds=0.1))
    assert mismatch(dag, record.candidate.steps, case=case) is None


@pytest.mark.parametrize("seed", [2, 5])
@pytest.mark.parametrize("gpu", [None, typical_gpu(80)], ids=["cpu", "cuda"])
def test_random_ranges_under_random_schedules(seed, gpu):
    fuzz.check_ragged(seed, gpu)
