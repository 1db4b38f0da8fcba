"""Online softmax by blocks: what the CPU's sketch offers, and what lowering skips."""

import random
from dataclasses import replace

import numpy as np
import pytest

from support import CPU, loop_ir, mismatch, run
from tunecli import ops, te
from tunecli.choices import Chooser
from tunecli.dag.tensor import dag_of
from tunecli.errors import ScheduleError
from tunecli.records.steps import rewrites_of, steps_of
from tunecli.search.cpu.space import CpuSpace

SERIAL = replace(CPU, threads=1, cache_bytes=(32 << 10, 1 << 20, 8 << 20))
ONLINE = {"top online": "yes", "top keys": 32}


def attention(keys, causal=True, heads=1, depth=40):
    inputs = [te.placeholder((heads, keys, depth), name=name) for name in "QKV"]
    return dag_of([*inputs, ops.attention(*inputs, causal=causal)])


def derived(dag, choices, cpu=SERIAL):
    return CpuSpace(dag, cpu).derive(Chooser(choices))


def test_it_is_offered_only_under_a_mask_or_for_long_rows():
    x = te.placeholder((8, 8192))
    offered = [attention(256), attention(4096, causal=False)]
    others = [attention(256, causal=False), attention(32), dag_of([x, ops.softmax(x)])]
    for dag in offered + others:
        expected = [{"top online": "yes"}] if dag in offered else []
        assert CpuSpace(dag, SERIAL).required_choices() == expected
        assert CpuSpace(dag, SERIAL, rewrites=False).required_choices() == []


def test_choices_from_before_the_rewrite_give_the_same_steps():
    dag = attention(256)
    for seed in range(5):
        old = CpuSpace(dag, CPU, rewrites=False).derive(chooser := Chooser({}, random.Random(seed)))
        assert steps_of(derived(dag, chooser.made, CPU).state) == steps_of(old.state)


def test_a_space_without_rewrites_refuses_a_record_that_has_one():
    candidate = derived(dag := attention(64), ONLINE).candidate({})
    assert rewrites_of(candidate.steps) == ["online_softmax"]
    with pytest.raises(ScheduleError, match="rewrites are turned off"):
        CpuSpace(dag, SERIAL, rewrites=False).replay(candidate)


def test_the_blocks_that_a_mask_hides_are_not_computed():
    steps = steps_of(derived(dag := attention(256), ONLINE).state)
    assert "for k_block in range(i1.0 * 2 + 2):" in loop_ir(dag, steps, target=SERIAL)
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 256, 40), "float32")
    v[0, 200] = np.nan
    (result,) = run(dag, steps, [q, k, v], cpu=SERIAL)
    assert np.isfinite(result[0, :192]).all() and np.isnan(result[0, 200:]).all()


def test_the_estimate_counts_only_the_blocks_that_run():
    def seconds(causal):
        dag = attention(4096, causal)
        return CpuSpace(dag, SERIAL).describe(derived(dag, ONLINE)).seconds

    assert 0.4 < seconds(True) / seconds(False) < 0.65


def test_a_row_of_the_merge_shares_its_exponentials():
    steps = steps_of(derived(dag := attention(128), ONLINE).state)
    lines = loop_ir(dag, steps, target=SERIAL).splitlines()
    updates = [line for line in lines if line.lstrip().startswith("top.online.max[")]
    assert updates and not any("exp(" in line for line in updates)


def test_a_block_that_is_wholly_visible_takes_its_exponentials_without_the_mask():
    steps = steps_of(derived(dag := attention(256), ONLINE).state)
    lines = map(str.strip, loop_ir(dag, steps, target=SERIAL).splitlines())
    values = [x.partition(" = ")[2] for x in lines if x.startswith("top.online.block_exp[")]
    assert {value.partition("(")[0] for value in values} == {"exp_nonpositive", "if_then_else"}


def test_the_rows_of_one_head_are_dealt_to_the_threads_in_turn():
    schedule = derived(
        dag := attention(300),
        ONLINE | {"attention parallel": "yes", "attention block of i1": 64},
        CPU,
    )
    levels = schedule.footprints.nest(schedule.state.stages[-1]).levels
    assert [(level.stride, level.extent) for level in levels[:2]] == [(64, 2), (128, 3)]
    assert mismatch(dag, steps_of(schedule.state)) is None


@pytest.mark.parametrize("seed", range(3))
def test_the_sketch_with_a_ragged_last_block_equals_numpy(seed):
    dag = attention(77, heads=2)
    schedule = CpuSpace(dag, CPU).derive(Chooser(ONLINE, random.Random(seed)))
    assert mismatch(dag, steps_of(schedule.state)) is None


@pytest.mark.parametrize("order", [[0, 1, 2], [1, 0, 2], [1, 2, 0]])
def test_a_sum_whose_first_pass_is_skipped_still_starts_from_zero(order):
    x, k = te.placeholder((40, 32)), te.reduce_axis((0, 32))
    doubled = te.compute(x.shape, lambda i, j: x[i, j] * 2)
    y = te.compute((40,), lambda i: te.sum(doubled[i, k], axis=k, where=k >= i + 9))
    steps = [["SP", 2, 1, 32, [8], 1], ["RE", 2, order], ["CA", 1, 2, order.index(1)]]
    assert mismatch(dag_of([x, y]), steps) is None
