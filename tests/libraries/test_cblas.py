import pytest

from support import CPU, loop_ir, matmul, mismatch
from tunecli import ScheduleError, ops, te
from tunecli.choices import Chooser
from tunecli.dag.tensor import dag_of
from tunecli.records.record import Candidate
from tunecli.records.steps import steps_of
from tunecli.search.cpu.space import CpuSpace

SIZES = {"b": 2, "i": 5, "j": 7, "k": 6, "l": 3, "u": 1}


def einsum(formula, dtype="float32"):
    operands, result = formula.split("->")
    tensors = [te.placeholder([SIZES[x] for x in side], dtype) for side in operands.split(",")]
    reduced = {x: te.reduce_axis((0, SIZES[x])) for x in sorted(set(operands) - set(result + ","))}

    def element(*at):
        axes = reduced | dict(zip(result, at))
        a, b = (t(*map(axes.get, side)) for t, side in zip(tensors, operands.split(",")))
        return te.sum(a * b, axis=list(reduced.values()))

    return [*tensors, te.compute([SIZES[x] for x in result], element)]


def with_library(dag):
    """The first schedule that the search measures, and its loop IR."""
    space = CpuSpace(dag, CPU, ("cblas",))
    schedule = space.derive(Chooser(space.required_choices()[0]))
    steps = steps_of(schedule.state)
    assert mismatch(dag, steps, schedule.layout) is None
    return steps, loop_ir(dag, steps, schedule.layout)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "formula",
    """ik,kj->ij ik,jk->ij ki,kj->ij ki,jk->ij kj,ik->ij ik,kj->ji uk,jk->uj k,kj->j ik,k->i
    ki,ku->iu bik,bkj->bij bik,jk->bij bkl,jk->bjl ikl,klj->ij ibk,bkj->ibj""".split(),  # noqa: SIM905
)
def test_products_in_any_order_are_calls(formula, dtype):
    assert "cblas_" in with_library(dag_of(einsum(formula, dtype)))[1]


@pytest.mark.parametrize(
    "tensors",
    [einsum("ikl,lkj->ij"), einsum("ik,ik->i"), matmul(dtype="float16"), matmul(dtype="int8")],
)
def test_what_blas_cannot_do_is_left_to_generated_code(tensors):
    dag = dag_of(tensors)
    assert "cblas_" not in with_library(dag)[1]
    assert mismatch(dag, [["PR", 2, 0, "tunecli.library$cblas"]]) is None


def test_generated_code_does_the_rest():
    X, W, V = (te.placeholder(shape) for shape in ((9, 12), (20, 12), (5, 20)))
    dag = dag_of([X, W, V, ops.softmax(ops.dense(ops.relu(ops.dense(X, W)), V))])
    steps, text = with_library(dag)
    assert text.count("cblas_sgemm") == 2 and "exp" in text and "packed" not in text
    with pytest.raises(ScheduleError, match="not among the targets"):
        CpuSpace(dag, CPU).replay(Candidate(steps))
