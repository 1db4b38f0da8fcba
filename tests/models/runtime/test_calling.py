import copy
import gc
import os
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import tunecli
from hand_made_plans import (
    PlanWriter,
    add,
    assert_close,
    dense,
    device,
    model_of,
    random_inputs,
    relu,
    residual_net,
    schedules_of,
    size,
    with_views,
)
from tunecli import ArgumentError, te
from tunecli.dag.operation import Requirement
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.records.record import Candidate


@cache
def net():
    writer, outputs, expected = residual_net(size("n"))
    return (plan := writer.plan(outputs)), model_of(plan, points=(1, 64)), expected


@cache
def decoder():
    """Its mask is as long as the past and the new tokens together."""
    writer, past, new = PlanWriter(), size("past"), size("new")
    mask, tokens = writer.input("the mask", (past + new,)), writer.input("self", (new, 2))
    outputs = {"a": writer.call(relu, mask), "b": writer.call(relu, tokens)}
    outputs["c"] = writer.call(
        lambda x: te.compute((), lambda: x() + 1), writer.input("step", (), "int64")
    )
    return model_of(writer.plan(outputs, requirements=(Requirement(new - 9, (), "too many"),)))


def test_one_model_serves_all_sizes_and_gives_new_arrays():
    plan, model, expected = net()
    inputs = [random_inputs(plan, n=n)["x"] for n in (1, 0, 5, 300, 5, 64)]
    results = [model(x) for x in inputs]
    assert_close(tuple(results), tuple(map(expected, inputs)))
    assert isinstance(model, tunecli.Model) and model.sizes == ("n",)
    assert repr(model) == "<model net(x: float32[n, 32]) -> y: float32[n, 32]>"


def test_the_memory_of_an_output_is_used_again_only_when_no_view_of_it_is_left(monkeypatch):
    monkeypatch.setattr("tunecli.runtime.model.outputs._LARGE_BYTES", 1)
    plan, model, expected = net()
    x = random_inputs(plan, n=40)["x"]
    view = model(x)[1:].T
    address = view.ctypes.data - x[0].nbytes
    assert model(-x).ctypes.data != address
    assert_close(view.T, expected(x)[1:])
    del view
    assert model(x).ctypes.data == address
    assert_close(model(larger := np.tile(x, (3, 1))), expected(larger))


def test_an_input_may_be_strided_read_only_or_unaligned():
    plan, model, expected = net()
    x = random_inputs(plan, n=6)["x"]
    model(x)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), "f", offset=1).reshape(x.shape)
    for given in (np.asfortranarray(x), x[::-1], np.broadcast_to(x[0], x.shape), unaligned):
        assert_close(model(x=given), expected(given))


def test_inputs_go_by_position_or_by_any_name():
    mask, tokens = -np.ones(5, "f"), np.ones((2, 2), "f")
    for step in (3, np.int64(3), np.array(3)):
        a, b, c = decoder()(mask, **{"step": step, "self": tokens})
        assert (a == 0).all() and (b == 1).all() and (c.shape, c) == ((), 4)
    assert [x.shape for x in decoder().inputs] == [("past + new",), ("new", 2), ()]


MASK, TOKENS = np.ones(5, "f"), np.ones((2, 2), "f")


@pytest.mark.parametrize(
    ("values", "named", "message"),
    [
        ((MASK, TOKENS), {}, "needs the input step"),
        ((MASK, TOKENS, 1, 2), {}, r"takes the inputs \(the mask, self, step\), not 4"),
        ((MASK, TOKENS), {"stop": 1}, "no input 'stop'; it has the mask, self, step"),
        ((MASK, TOKENS), {"self": 1}, "self both by position and by name"),
        ((MASK.astype("d"), TOKENS, 1), {}, "the mask must be float32 .* not float64"),
        ((MASK.astype(">f"), TOKENS, 1), {}, "the mask must be float32"),
        ((MASK, MASK, 1), {}, r"self must be float32 of shape \('new', 2\)"),
        ((MASK, None, 1), {}, "self must be float32"),
        ((MASK, [[1], []], 1), {}, "self is no array"),
        ((MASK, TOKENS, 2**70), {}, "step is no array of int64"),
        ((MASK[:1], TOKENS, 1), {}, "dimension 0 of the mask is 1, but must be past \\+ new"),
        ((np.ones(9, "f"), np.ones((9, 2), "f"), 1), {}, "with .*new = 9.*: too many"),
    ],
)
def test_a_wrong_call_is_named(values, named, message):
    with pytest.raises(ArgumentError, match=message):
        decoder()(*values, **named)


def test_inputs_that_disagree_on_a_size_are_named():
    writer = PlanWriter()
    total = writer.call(add, writer.input("a", (size("n"),)), writer.input("b", (size("n"),)))
    with pytest.raises(
        ArgumentError, match="n is 5 by dimension 0 of a, but 4 by dimension 0 of b"
    ):
        model_of(writer.plan({"y": total}))(MASK, MASK[1:])


def test_a_size_beyond_its_limit_is_refused():
    with pytest.raises(ArgumentError, match="n is not from 0 to its limit of 4096"):
        net()[1](np.ones((4097, 32), "f"))


@pytest.mark.parametrize("rows", [7, size("n", 90)])
def test_views_share_the_memory_of_their_bases(rows):
    writer, outputs, expected = with_views(rows)
    model = model_of(plan := writer.plan(outputs))
    for n in (7, 0, 90):
        assert_close(model(**(x := random_inputs(plan, n=n))), expected(**x))


def test_an_output_overwrites_only_an_input_that_nothing_reads_later():
    writer = PlanWriter()
    x = writer.input("x", (4, 4))
    a = writer.call(add, x, x)
    b = writer.call(relu, a)
    c = writer.call(add, a, b)
    flipped = writer.view(c, (4, 4))
    d = writer.call(lambda p, q: te.compute((4, 4), lambda i, j: p[i, j] - q[j, i]), c, flipped)
    model = model_of(writer.plan({"y": writer.call(relu, d)}))
    given = np.random.default_rng(0).standard_normal((4, 4), "f")
    both = 2 * given + np.maximum(2 * given, 0)
    assert_close(model(given), np.maximum(both - both.T, 0))
    assert len(model.executable.program.arena.beneath) == 3


def test_a_call_takes_the_version_for_the_nearest_sizes():
    """The second version computes something else, and so gives itself away."""
    writer, on = PlanWriter(), device()
    x = writer.input("x", (size("n"),))
    plan = writer.plan({"y": writer.call(relu, x)})
    other = PlanWriter()
    other.input("x", x.lengths)
    doubling = other.plan({"y": other.call(lambda a: add(a, a), x)})
    ((small,),), ((large,),) = (
        schedules_of(p, on, (n,)).values() for p, n in [(plan, 2), (doubling, 64)]
    )
    model = tunecli.Model(on.model(plan, dict.fromkeys(plan.layers, (small, large))))
    assert [model(np.ones(n, "f"))[0] for n in (1, 6, 7, 1000)] == [1, 1, 2, 2]


def test_a_constant_is_read_once_and_stored_once_for_each_packing():
    writer, w = PlanWriter(), np.random.default_rng(0).standard_normal((128, 64), "f") / 8
    x, both = writer.input("x", (16, 64)), writer.constant(np.asfortranarray(w))
    second = writer.view(both, (64, 64), 64 * 64)
    y = writer.call(dense, writer.call(dense, x, second), second)
    plan = writer.plan({"y": writer.call(add, y, writer.view(both, (16, 64)))})
    model, inputs, constants = model_of(plan), random_inputs(plan), weakref.ref(writer.constants)
    assert [bool(x.packer) for x in model.executable.program.weights] == [True, False]
    assert writer.reads == 1
    del writer, plan
    gc.collect()
    assert constants() is None
    assert_close(model(**inputs), inputs["x"] @ w[64:].T @ w[64:].T + w[:16])


def test_a_model_may_have_no_inputs_and_no_calls():
    plan = PlanWriter().plan({"y": Buffer("y", (0, 3), DType.INT8)})
    model = model_of(plan)
    assert model().shape == (0, 3) and model.executable.profile({}, 0) == []


def test_a_warm_start_compiles_nothing(monkeypatch):
    plan, _, expected = net()
    schedules = schedules_of(plan, on := device(), (1, 64))
    for name in ("build.lower", "llvm.object_code"):
        monkeypatch.setattr(f"tunecli.codegen.{name}", pytest.fail)
    x = random_inputs(plan, n=3)["x"]
    assert_close(tunecli.Model(on.model(plan, schedules))(x), expected(x))


def test_code_is_cached_for_its_own_schedule_and_cpu():
    ((dag, candidate),), *_ = schedules_of(net()[0], on := device()).values()
    cases = [(on, candidate), (on, Candidate([])), (device(threads=1), candidate)]
    cases.append((replace(on, cpu=replace(on.cpu, features="")), candidate))
    built = [pickle.loads(pickle.dumps(x.layer_builder))(dag, steps) for x, steps in cases]
    assert len({kernel.compiled.symbol for kernel in built}) == len(cases)


def test_threads_call_at_once():
    plan, model, expected = net()
    inputs = [random_inputs(plan, n=n)["x"] * n for n in (900, 1000, 3, 1100)] * 10
    for x, y in zip(inputs, ThreadPoolExecutor(4).map(model, inputs)):
        assert_close(y / len(x), expected(x) / len(x))


def test_a_call_leaves_the_arena_of_one_in_progress_alone():
    plan, model, expected = net()
    model(x := random_inputs(plan, n=9)["x"])
    results = [own for _, own in model.executable.trace({"x": x}) if model(-x).size]
    assert_close(results[-1][0], expected(x))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_has_an_arena_of_its_own():
    plan, model, expected = net()
    x = random_inputs(plan, n=200)["x"]
    model(x)
    steps = model.executable.trace({"x": x})
    next(steps)
    if not (child := os.fork()):
        try:
            os._exit(int(not np.allclose(model(-x), expected(-x), atol=1e-4) or not [*steps]))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert_close([*steps][-1][1][0], expected(x))


def test_a_trace_gives_the_results_of_each_call_and_a_profile_its_time():
    writer, outputs, expected = with_views(size("n", 90))
    executable = model_of(plan := writer.plan(outputs)).executable
    inputs = random_inputs(plan, n=5)
    calls, results = zip(*executable.trace(inputs))
    y, z = expected(**inputs)
    assert calls == plan.calls
    assert_close(tuple(x for (x,) in results[-3:]), (y[5:], y[:5], z))
    assert_close(results[1][0], 2 * inputs["x"])
    times = executable.profile(inputs, 0.01)
    assert len(times) == len(calls) and min(times) >= 0


def test_a_model_is_shared_by_copies_and_not_pickled():
    model = net()[1]
    assert copy.deepcopy(model) is model
    with pytest.raises(TypeError, match="compile in each process"):
        pickle.dumps(model)
