"""The sizes that a model is tuned for, and the tasks that follow from them."""

import pytest
from onnx_texts import parsed

from tunecli import TunecliWarning, WorkloadError
from tunecli.models.onnx.file import open_model
from tunecli.tuning.model.importing import import_model
from tunecli.tuning.model.sizes import model_points, tuned_points
from tunecli.tuning.model.tasks import layer_tasks

ATTENDING = """net (float[b, seq, 4] x, float[b, past, 4] kept) =>
    (float[?, ?, ?] y, float[?, ?, 4] z) {
    z = Tanh(kept)
    new = MatMul(x, w)  all = Concat<axis = 1>(kept, new)
    keys = Transpose<perm = [0, 2, 1]>(all)  y = MatMul(x, keys)
}"""


def plan_of(text, **weights):
    return import_model(open_model(parsed(text, **weights))).plan


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ("n, 3, h, w", {"n": 1, "h": 224, "w": 224}),
        ("n, c, h, w", {"n": 1, "c": 3, "h": 224, "w": 224}),
        ("a, b, 8", {"a": 1, "b": 128}),
        ("T, B, 8", {"T": 128, "B": 1}),
        ("sequence, batch, 8", {"sequence": 128, "batch": 1}),
    ],
)
def test_sizes_that_are_not_given_get_usual_values_and_say_so(shape, expected):
    plan = plan_of(f"net (float[{shape}] x) => (float[{shape}] y) {{ y = Relu(x) }}")
    with pytest.warns(TunecliWarning, match="is tuned for .* with --size .* sizes= in Python"):
        assert model_points(plan, None) == [expected]


def test_a_usual_value_gives_way_to_what_the_model_requires():
    text = "net (float[1, 1, t] x) => (float[1, 1, ?] y) { y = Conv(x, w) }"
    assert model_points(plan_of(text, w=(1, 1, 400)), None, says_so=False) == [{"t": 400}]


def test_bad_sizes_are_refused():
    plan = plan_of(ATTENDING, w=(4, 4))
    with pytest.raises(WorkloadError, match=r"no size named 'sqe'.*seq"):
        model_points(plan, {"sqe": 1})
    with pytest.raises(WorkloadError, match="integers from 0 up"):
        model_points(plan, {"seq": 1.5})
    with pytest.raises(WorkloadError, match=r"cannot be tuned with .*seq = 0.* is empty"):
        model_points(plan, {"seq": 0, "past": 0})


def test_every_call_has_one_task_even_where_its_tensors_are_empty():
    plan = plan_of(ATTENDING, w=(4, 4))
    tasks = layer_tasks(plan, model_points(plan, {"b": 1, "seq": (1, 8), "past": (0, 5)}), {})
    calls = sorted(call for task in tasks for call in task.calls)
    assert calls == [(point, n) for point in range(4) for n in range(len(plan.calls))]
    assert all(min(task.definition.dag.values) >= 1 for task in tasks)
    assert all(task.definition.weight == len(task.calls) for task in tasks)


def test_the_points_are_found_again_from_the_sizes_of_the_layers():
    plan = plan_of(ATTENDING, w=(4, 4))
    points, tuned = model_points(plan, {"b": 2, "seq": (3, 20), "past": 7}), {}
    for task in layer_tasks(plan, points, {}):
        tuned.setdefault(task.layer, []).append(task.definition.dag.values)
    assert tuned_points(plan, tuned) == points
    assert tuned_points(plan, dict(list(tuned.items())[1:])) == []


@pytest.mark.parametrize("patches", [16, 6])
def test_usual_values_meet_an_equation_of_two_sizes(patches):
    text = """net (float[1, 1, h, w] x) => (float[1, ?] y) {
        a = Conv<strides = [8, 8]>(x, k)  b = Flatten(a)  y = Add(b, positions)
    }"""
    plan = plan_of(text, k=(1, 1, 8, 8), positions=(patches,))
    (point,) = model_points(plan, None, says_so=False)
    assert (point["h"] // 8) * (point["w"] // 8) == patches
    assert (point["h"] == point["w"]) == (patches == 16)
