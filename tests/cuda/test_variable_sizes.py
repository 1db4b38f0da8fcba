"""One binary, from steps that the GPU's sketch derived at one size, serves every size."""

import numpy as np
import pytest

from matrix_schedules import A100, product, steps_for
from support import emulated_mismatch, module, run_ptx
from tunecli import ops, te
from tunecli.dag.serial import dag_to_json
from tunecli.dag.sizes import fixed_at
from tunecli.dag.tensor import dag_of
from tunecli.errors import CheckError, ScheduleError
from tunecli.measure.cuda.builder import EmulationBuilder
from tunecli.measure.cuda.emulation import EmulationRunner
from tunecli.records.arithmetic import arithmetic_of
from tunecli.records.record import Candidate
from tunecli.reference.case import make_case

N, M = te.var("n"), te.var("m")


def served(dag, tuned, *others, choices=None):
    """The binary and its steps, once it has passed at the other sizes. Each is n, or n and m."""
    first, *points = (
        fixed_at(dag, dict(zip("nm", np.ravel(x).tolist()))) for x in (tuned, *others)
    )
    steps = steps_for(first, choices=choices)
    binary = module(dag, steps, target=A100).compiled()
    for fixed in points:
        assert emulated_mismatch(binary.at(fixed.values), dag=fixed, steps=steps) is None
    return binary, steps


def result(binary, sizes, inputs, shape):
    output = np.full(shape, np.nan, inputs[0].dtype)
    run_ptx(binary.at(sizes), inputs, [output])
    return output


def attention(queries, keys, depth=16, **options):
    q = te.placeholder((2, queries, depth), "float16", name="Q")
    k, v = (te.placeholder((1, keys, depth), "float16", name=name) for name in "KV")
    return dag_of([q, k, v, ops.attention(q, k, v, **options)])


def test_a_dense_layer_keeps_its_tensor_cores_and_whole_copies():
    binary, _ = served(product(N, 24, 64, flips=(False, True)), 32, 1, 17, 129)
    assert "mma.sync" in binary.ptx and "cp.async.cg" in binary.ptx
    assert not any(all(launch.grid) for launch in binary.at([0]).launches)


def test_rows_of_any_length_are_not_taken_to_be_aligned():
    binary, _ = served(product(16, N, M), (32, 32), (1, 1), (35, 71))
    assert "mma.sync" in binary.ptx and "cp.async" not in binary.ptx
    empty = [np.zeros(shape, "float16") for shape in ((16, 0), (0, 5))]
    assert not result(binary, (0, 5), empty, (16, 5)).any()


def test_attention_with_an_offset_and_grouped_heads_is_one_kernel():
    dag = attention(N, M, causal=True, offset=M - N)
    binary, _ = served(dag, (32, 32), (1, 1), (2, 129), (17, 17), (40, 3))
    assert len(binary.launches) == 1 and "mma.sync" in binary.ptx
    no_keys = np.zeros((1, 0, 16), "float16")
    queries = np.ones((2, 3, 16), "float16")
    assert not result(binary, (3, 0), [queries, no_keys, no_keys], queries.shape).any()


def test_keys_past_the_last_are_hidden_without_a_mask():
    binary, _ = served(attention(16, N), 32, 17)
    assert len(binary.launches) == 1


def test_attention_of_any_depth_is_not_fused():
    binary, _ = served(attention(16, 16, N, scale=0.25), 16, 40)
    assert len(binary.launches) > 1
    fused = steps_for(attention(16, 16, scale=0.25))
    with pytest.raises(ScheduleError, match="shared memory"):
        module(attention(16, 16, N, scale=0.25), fused, target=A100)


def test_rows_stay_in_registers_though_there_was_only_one():
    x = te.placeholder((N, 64), name="X")
    binary, _ = served(dag_of([x, ops.softmax(x)]), 1, 37)
    assert binary.ptx.count("ld.global") * 4 == binary.ptx.count("ex2.approx")
    assert binary.at([37]).launches[0].grid[0] > 1


def test_a_tile_has_loops_over_blocks_and_steps_though_one_was_enough():
    choices = {"matmul in matrix tiles": "no"}
    binary, _ = served(product(N, 8, M, "float32"), (4, 4), (1, 1), (19, 37), choices=choices)
    assert binary.launches[0].shared_bytes and binary.at([37, 19]).launches[0].grid[0] > 1


def test_a_short_row_is_not_computed_inside_its_reader():
    x, r = te.placeholder((N, 8), name="X"), te.reduce_axis((0, 8), name="r")
    sums = te.compute((N,), lambda i: te.sum(x[i, r], axis=r), name="S")
    y = te.compute((N,), lambda i: sums[i] + sums[N - 1 - i], name="Y")
    binary, _ = served(dag_of([x, y]), 1, 21)
    assert len(binary.launches) == 2


def test_blocks_are_sampled_at_the_sizes_of_each_case():
    dag = product(N, 32, 16)
    small, large = (fixed_at(dag, {"n": n}) for n in (16, 125))
    steps = steps_for(small, (16, 16, 16, 16, 16, 2, 1))
    builder = EmulationBuilder(dag_to_json(small), A100, False, 1, [large.values])
    built = builder.build(Candidate(steps))
    sample = built.samples[large.values]
    assert sample.required[0].sum() == (16 + 13) * 16 and sample.required[0][-1, -1]
    runner = EmulationRunner([make_case(large, arithmetic=arithmetic_of(steps))])
    assert runner.check(built).blocks == (2, 16)
    sample.blocks[0].pop()
    with pytest.raises(CheckError, match="125"):
        runner.check(built)
