import random

import numpy as np
import pytest

from random_programs import iterations, random_dag, random_steps
from support import (
    CORPUS,
    corpus_records,
    elementwise,
    loop_ir,
    matmul,
    mismatch,
    module,
    needs_shared,
    run,
)
from tunecli import ops, te
from tunecli.dag.tensor import dag_of
from tunecli.records.record import Layout
from tunecli.reference.case import make_case

TILED = [
    ["SP", 2, 0, 0, [4], 1],
    ["SP", 2, 2, 0, [16], 1],
    ["RE", 2, [2, 0, 4, 1, 3]],
    ["AN", 2, 0, 3],
    ["AN", 2, 4, 2],
]


@pytest.mark.parametrize("seed", range(45))
def test_random_steps_on_random_graphs(seed):
    rng = random.Random(seed)
    dag = random_dag(rng)
    steps = random_steps(rng, dag, rng.randint(0, 24))
    while iterations(dag, steps) > 2e7:  # Recomputation can make a legal schedule take minutes.
        steps.pop()
    assert mismatch(dag, steps, Layout(seed % 3)) is None


@needs_shared
@pytest.mark.parametrize("folder", CORPUS, ids=lambda folder: folder.name)
def test_tvms_schedules(folder, one_in):
    dag, records = corpus_records(folder, "llvm")
    case = make_case(dag)
    for record in one_in(8, records):
        assert mismatch(dag, record.candidate.steps, record.candidate.layout, case) is None


@pytest.mark.parametrize("layout", Layout)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64", "int8", "uint64"])
def test_ragged_tiles_with_each_layout_option(layout, dtype):
    dag = dag_of(matmul(13, 7, 37, dtype, layout_free=True))
    assert mismatch(dag, TILED, layout) is None
    (program,) = module(dag, TILED, layout).programs
    assert ("B.packed" in str(program)) == (layout is not Layout.PLAIN)
    assert bool(program.packers) == (layout is Layout.PREPACKED)


def test_accumulators_are_registers_and_the_hot_loop_has_no_guard():
    text = loop_ir(dag_of(matmul(13, 20, 37)), TILED)
    assert "registers C.acc" in text
    lines = text.splitlines()
    for n, line in enumerate(lines):
        if line.lstrip().startswith("for r in"):
            indent = len(line) - len(line.lstrip())
            end = next(
                m for m in range(n + 1, len(lines)) if not lines[m].startswith(" " * (indent + 1))
            )
            assert not any(inner.lstrip().startswith("if") for inner in lines[n:end])


@pytest.mark.parametrize("terms", [2, 7, 32, 33, 10_007])
@pytest.mark.parametrize("reduction", [ops.sum, ops.max, ops.argmax])
def test_reducing_in_lanes(reduction, terms):
    X = te.placeholder((3, terms), name="X")
    dag = dag_of([X, reduction(X, 1)])
    steps = [["SP", 1, 1, terms, [32], 1], ["PR", 1, 2, "tunecli.lanes"]]
    assert "vector for" in loop_ir(dag, steps)
    assert mismatch(dag, steps) is None


@pytest.mark.parametrize("stride", [2, 3])
def test_a_strided_read_is_packed_to_be_contiguous(stride):
    X, W, r = te.placeholder((70,), name="X"), te.placeholder((5,)), te.reduce_axis((0, 5), "r")
    dag = dag_of([X, W, te.compute((20,), lambda x: te.sum(X[stride * x + r] * W[r], r))])
    steps = [["CHR", 0, "local", [2]], ["RE", 3, [1, 0]], ["AN", 3, 0, 1], ["AN", 3, 1, 2]]
    steps += [["AN", 1, 0, 2], ["PR", 1, 0, "tunecli.pack"]]
    text = loop_ir(dag, steps)
    assert "X.local[x" in text and f"* {stride}" not in text.partition("registers")[2]
    assert mismatch(dag, steps) is None


@pytest.mark.parametrize("shift", [0, -96, 80])
def test_normalising_by_a_reciprocal_holds_at_any_scale(shift):
    X = te.placeholder((3, 200), name="X")
    raised = ops.exp(X)
    dag = dag_of([X, raised / ops.sum(raised, 1, keepdims=True)])
    steps = [["AN", 3, 1, 2]]
    assert ".inverse" in loop_ir(dag, steps)
    x = (np.random.default_rng(0).uniform(0, 3, X.shape) + shift).astype("float32")
    terms = elementwise(te.exp, x.ravel()).reshape(x.shape).astype(float)
    (result,) = run(dag, steps, [x])
    np.testing.assert_allclose(result, terms / terms.sum(1, keepdims=True), rtol=1e-6)


def test_other_divisions_are_exact():
    X = te.placeholder((1, 200), name="X")
    dag = dag_of([X, X / ops.sum(X, 1, keepdims=True)])
    x = np.zeros(X.shape, "float32")
    x[0, 5] = 41
    assert run(dag, [["AN", 2, 1, 2]], [x])[0][0, 5] == 1


def test_a_read_that_never_happens_does_not_hold_a_stage_in_place():
    X = te.placeholder((4,), name="X")
    doubled = X * 2
    live = doubled + 1
    Y = te.compute((4,), lambda i: te.if_then_else(i < 0, doubled[i], live[i]))
    assert mismatch(dag_of([X, live, Y]), [["CA", 1, 2, 0]]) is None
