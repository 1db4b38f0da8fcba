import numpy as np
import pytest

from support import matmul, mismatch
from tunecli import te
from tunecli.dag.tensor import dag_of
from tunecli.ir.dtype import DType
from tunecli.reference.bounded import Bounded, binary
from tunecli.reference.case import Case, make_case
from tunecli.reference.values import BINARY


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8"])
def test_numpys_product_passes_and_a_dropped_term_does_not(dtype):
    case = make_case(dag_of(matmul(8, 300, 8, dtype)))
    a, b = (x.astype("float32") if dtype == "float16" else x for x in case.inputs)
    assert case.mismatch([(a @ b).astype(dtype)]) is None
    assert "elements of C differ" in case.mismatch([(a[:, 1:] @ b[1:]).astype(dtype)])


def test_one_unwritten_element_is_named():
    case = make_case(dag_of(matmul()))
    result = case.inputs[0] @ case.inputs[1]
    result[3, 5] = case.expected[0].poison()[3, 5]
    assert case.mismatch([result]).startswith(
        "1 of 960 elements of C differ from numpy; the worst is C[3, 5]"
    )


def test_inputs_stay_in_the_domain_of_a_logarithm():
    X = te.placeholder((50,))
    assert make_case(dag_of([X, te.compute((50,), lambda i: te.log(X[i]))])).inputs[0].min() > 0


def test_indices_from_data_stay_in_range():
    X, rows = te.placeholder((5,)), te.placeholder((200,), "int32")
    case = make_case(dag_of([X, rows, te.compute((200,), lambda i: X[rows[i]])]))
    assert set(np.unique(case.inputs[1])) == set(range(5))


@pytest.mark.parametrize("terms", [320, 700, 4096])
def test_the_rounding_of_equal_terms_is_no_fault(terms):
    X, r = te.placeholder((200,)), te.reduce_axis((0, terms))
    for term in (lambda i: X[i], lambda i: X[i] * X[i]):
        dag = dag_of([X, te.compute((200,), lambda i, term=term: te.sum(term(i), axis=r))])
        assert mismatch(dag, []) is None


@pytest.mark.parametrize("terms", [60, 300])
def test_equal_terms_after_a_large_one_round_at_the_size_of_the_whole_sum(terms):
    X, r = te.placeholder((400,)), te.reduce_axis((0, terms))
    Y = te.compute((400,), lambda i: te.sum(te.if_then_else(r == 0, 4096.0, X[i]), axis=r))
    x = np.random.default_rng(0).uniform(0.5, 1, 400).astype("float32")
    in_order = np.add.accumulate([np.full_like(x, 4096), *[x] * (terms - 1)])[-1]
    case = Case.on(dag_of([X, Y]), [x])
    assert case.mismatch([in_order]) is None
    assert case.mismatch([in_order - x]).startswith("400 of 400")


def test_equal_terms_of_both_signs_have_partial_sums_of_half_the_size():
    X, r = te.placeholder((2,)), te.reduce_axis((0, 2000))
    dag = dag_of([X, te.compute((1,), lambda i: te.sum(X[r % 2], axis=r))])
    (expected,) = Case.on(dag, [np.float32([0.3, -0.3])]).expected
    bound = 1000 * 2**0.5 / 4 * np.finfo("float32").eps * 600
    np.testing.assert_allclose(expected.high, bound, rtol=0.01)


@pytest.mark.parametrize(
    ("op", "x", "y"),
    [
        ("atan2", (0.01, 0.5), (-1, 0)),
        ("atan2", (0.1, 0.2), (0.1, 0.3)),
        ("pow", (0.1, 0.2), (-2, 0)),
    ],
)
def test_a_bound_covers_a_branch_cut_or_a_pole_between_the_ends(op, x, y):
    a, b = (Bounded(np.array(value, float), np.array(error, float)) for value, error in (x, y))
    inside = np.meshgrid(*(np.linspace(v - error, v + error, 1000) for v, error in (x, y)))
    with np.errstate(all="ignore"):
        result, possible = binary(op, a, b, DType.FLOAT32), BINARY[op](*inside)
    assert np.abs(possible - result.value).max() <= result.error


def test_different_terms_keep_the_tolerance_that_goes_with_the_root_of_their_number():
    case = make_case(dag_of(matmul(4, 1024, 4)))
    (expected,), (a, b) = case.expected, map(np.abs, case.inputs)
    bound = 2 * 1024**0.5 * np.finfo("float32").eps * (a @ b)
    np.testing.assert_allclose((expected.high - expected.low) / 2, bound, rtol=0.01)
