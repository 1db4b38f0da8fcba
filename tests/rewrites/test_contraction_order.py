"""The order of a contraction, and factors that leave a sum."""

import random
from itertools import pairwise

import pytest

from random_rewritable import any_rewrites, random_contraction
from support import CPU, matmul, mismatch, module
from tunecli import ops, te
from tunecli.choices import Chooser
from tunecli.dag.tensor import dag_of
from tunecli.errors import ScheduleError
from tunecli.records.steps import replay, rewrites_of, sentences, steps_of
from tunecli.search.cpu.space import CpuSpace
from tunecli.target.cpu import cpu_for
from tunecli.target.target import parse_target


def chain(*sizes):
    """A product of matrices, as one sum."""
    matrices = [te.placeholder(shape, name="M") for shape in pairwise(sizes)]
    inner = [te.reduce_axis((0, size), "k") for size in sizes[1:-1]]

    def element(i, j):
        term, axes = 1, [i, *inner, j]
        for n, matrix in enumerate(matrices):
            term = matrix[axes[n], axes[n + 1]] if n == 0 else term * matrix[axes[n], axes[n + 1]]
        return te.sum(term, axis=inner)

    return dag_of([*matrices, te.compute((sizes[0], sizes[-1]), element, "D")])


def scaled_bytes(m=8, k=128, n=32, group=32, dtype="int8"):
    X, W = te.placeholder((m, k), dtype, name="X"), te.placeholder((n, k), dtype, name="W")
    sx, sw = (te.placeholder((rows, k // group), name="scale") for rows in (m, n))
    r = te.reduce_axis((0, k), "r")

    def element(i, j):
        x, w = X[i, r].astype("float32"), W[j, r].astype("float32")
        return te.sum((x * sx[i, r // group]) * (w * sw[j, r // group]), axis=r)

    weights = {"layout_free_placeholders": [W, sw]}
    return dag_of([X, W, sx, sw, te.compute((m, n), element, "Y", attrs=weights)])


def rewritten(dag, cpu=CPU):
    """The default schedule, and the computes that its rewrites leave."""
    schedule = CpuSpace(dag, cpu).derive(Chooser())
    steps = steps_of(schedule.state)
    state = replay(dag, [step for step in steps if rewrites_of([step])])
    return schedule, [stage.op for stage in state.stages if stage.loops]


@pytest.mark.parametrize(
    ("sizes", "products"),
    [
        ((16, 16, 16, 16), 2 * 16**3),
        ((40, 30, 50, 2), 30 * 50 * 2 + 40 * 30 * 2),
        ((2, 50, 30, 40), 2 * 50 * 30 + 2 * 30 * 40),
        ((24, 24, 2, 24, 24), 3 * 24 * 24 * 2),
    ],
)
def test_a_chain_of_matrices_gets_its_cheapest_order(sizes, products):
    schedule, computes = rewritten(dag := chain(*sizes))
    assert sum(op.points for op in computes) == products
    assert mismatch(dag, steps_of(schedule.state)) is None


def test_products_that_are_stages_of_their_own_are_regrouped_too():
    A, B, v = (te.placeholder(shape, name="M") for shape in ((48, 40), (40, 56), (56, 2)))
    schedule, computes = rewritten(dag := dag_of([A, B, v, ops.matmul(ops.matmul(A, B), v)]))
    assert sorted(op.points for op in computes) == [48 * 40 * 2, 40 * 56 * 2]
    assert mismatch(dag, steps_of(schedule.state)) is None


def test_a_product_that_is_an_output_is_not_taken_apart():
    A, B, v = (te.placeholder(shape, name="M") for shape in ((48, 40), (40, 56), (56, 2)))
    first = ops.matmul(A, B)
    assert not CpuSpace(dag_of([A, B, v, first, ops.matmul(first, v)]), CPU).required_choices()


def test_a_plain_product_is_left_alone():
    assert not CpuSpace(dag_of(matmul(64, 64, 64)), CPU).required_choices()


@pytest.mark.parametrize(
    ("model", "instruction"), [("haswell", "vpmaddwd"), ("cascadelake", "vpdpbusd")]
)
def test_bytes_with_scales_for_each_group_reach_an_integer_instruction(model, instruction):
    cpu = cpu_for(parse_target(f"llvm -mtriple=x86_64-linux-gnu -mcpu={model}"))
    along_columns = {"Y.part vector axis": "j", "Y.part.products vector axis": "j"}
    schedule = CpuSpace(dag := scaled_bytes(), cpu).derive(Chooser(along_columns))
    steps = steps_of(schedule.state)
    assert f"\t{instruction}\t" in module(dag, steps, schedule.layout, cpu).assembly()
    assert mismatch(dag, steps, schedule.layout) is None


def test_a_sum_of_integers_that_could_overflow_stays_a_float():
    step = ["PR", 4, 0, "tunecli.contraction_order$0$[[0,2],1,3]"]
    for dtype, total in (("int8", "int32"), ("int16", "float32")):
        dag = scaled_bytes(dtype=dtype)
        assert replay(dag, [step]).stages[-2].op.outputs[0].dtype == total
        assert mismatch(dag, [step]) is None


def test_the_step_is_explained():
    (said,) = sentences([["PR", 3, 0, "tunecli.contraction_order$0$[[0,1],2]"]], chain(4, 4, 4, 4))
    assert said == "take the factors of D as (0 x 1) x 2, summing each part first"


@pytest.mark.parametrize(
    ("stage", "order", "message"),
    [
        (3, "[[0,1]]", "each of the 3 factors of D once"),
        (3, "[[0,1],1,2]", "each of the 3 factors of D once"),
        (3, "[[],0,1,2]", "a list of numbers and lists"),
        (3, "[0,1,true]", "a list of numbers and lists"),
        (3, "[" * 5000, "a list of numbers and lists"),
        (0, "[0]", "is not a sum"),
    ],
    ids=range(6),
)
def test_a_bad_order_is_refused(stage, order, message):
    with pytest.raises(ScheduleError, match=message):
        replay(chain(4, 4, 4, 4), [["PR", stage, 0, f"tunecli.contraction_order$0${order}"]])


@pytest.mark.parametrize("seed", range(30))
def test_any_order_of_a_random_sum_equals_numpy(seed):
    dag = random_contraction(rng := random.Random(seed))
    assert mismatch(dag, any_rewrites(rng, dag)) is None
