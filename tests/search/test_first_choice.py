"""The schedule that the estimate alone leads to."""

from dataclasses import replace

import pytest

from support import CPU, matmul
from tunecli import ops, te
from tunecli.choices import Chooser
from tunecli.dag.tensor import dag_of
from tunecli.records.steps import rewrites_of, steps_of
from tunecli.search.cpu.space import CpuSpace
from tunecli.search.reads import reads_of
from tunecli.target.cpu import cpu_for
from tunecli.target.target import parse_target


def first_choice(tensors, cpu=CPU):
    space = CpuSpace(dag_of(tensors), cpu)
    return space, space.derive(Chooser(space.first_choices(float("inf"))[0]))


def softmax(shape):
    X = te.placeholder(shape, name="X")
    return [X, ops.softmax(X)]


def test_it_is_the_same_in_each_run_and_beats_the_sketchs_defaults():
    (space, first), (_, again) = (first_choice(softmax((512, 768))) for _ in range(2))
    assert steps_of(first.state) == steps_of(again.state)
    assert space.describe(first).seconds < 0.9 * space.describe(space.derive(Chooser())).seconds


def test_the_stages_of_a_row_stay_together_in_the_first_cache():
    footprints = first_choice(softmax((512, 768)))[1].footprints
    *inner, _ = footprints.programs
    assert all(x.attach_point and footprints.nest(x).box[0] <= 4 for x in inner)


@pytest.mark.parametrize("threads", [2, 6, 16])
def test_the_default_blocks_keep_all_threads_busy(threads):
    dag = dag_of(matmul(384, 256, 768))
    serial, parallel = (CpuSpace(dag, replace(CPU, threads=n)) for n in (1, threads))
    before, after = (x.describe(x.derive(Chooser())).seconds for x in (serial, parallel))
    assert before / after > 0.6 * threads


def test_causal_attention_skips_its_hidden_blocks():
    Q, K, V = (te.placeholder((2, 1024, 64), name=name) for name in "QKV")
    schedule = first_choice([Q, K, V, ops.attention(Q, K, V, causal=True)])[1]
    assert rewrites_of(steps_of(schedule.state)) == ["online_softmax"]


@pytest.mark.parametrize(
    ("shape", "expected"), [((128, 768, 3072), "yes"), ((64, 64, 64), "no")], ids=["large", "small"]
)
def test_weights_that_leave_the_second_cache_are_prefetched(shape, expected):
    xeon = cpu_for(parse_target("llvm -mtriple=x86_64-linux-gnu -mcpu=icelake-server"))
    xeon = replace(xeon, threads=2, cache_bytes=(48 << 10, 1 << 20, 48 << 20))
    space = CpuSpace(dag_of(matmul(*shape, layout_free=True)), xeon)
    assert space.first_choices(float("inf"))[0]["C prefetches panels"] == expected


def test_the_rows_of_a_stencils_tile_share_their_loads():
    X = te.placeholder((34, 34), name="X")
    cross = [(0, 1), (1, 0), (1, 1), (1, 2), (2, 1)]
    Y = te.compute((32, 32), lambda y, x: sum(X[y + a, x + b] for a, b in cross), name="Y")
    (read,) = reads_of(dag_of([X, Y]).computes[0])
    assert [read.places([(0, rows)]) for rows in (1, 4)] == [5, 4 + 6 + 4]


def test_a_transposition_leaves_streams_for_both_of_its_tensors():
    zen = cpu_for(parse_target("llvm -mtriple=x86_64-linux-gnu -mcpu=znver5"))
    zen = replace(zen, threads=2, cache_bytes=(48 << 10, 1 << 20, 32 << 20))
    X = te.placeholder((1024, 1024), name="X")
    space = CpuSpace(dag_of([X, te.compute(X.shape, lambda j, i: X[i, j], name="Y")]), zen)
    assert space.first_choices(float("inf"))[0]["Y rows"] == 16
