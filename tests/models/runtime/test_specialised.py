import numpy as np
import pytest

from graph_values import evaluated
from random_models import GraphMaker
from support import CPU
from tunecli import Model, ops, te
from tunecli.backends.choice import DeviceOptions, device_for
from tunecli.choices import Chooser
from tunecli.codegen.model.specialised import specialised_program
from tunecli.dag.batches import is_batch
from tunecli.dag.tensor import dag_of
from tunecli.ir.stmt import For, If
from tunecli.models.planning import plan_of
from tunecli.tuning.model.tasks import layer_tasks, schedules_of


@pytest.mark.parametrize(
    ("define", "expected"),
    [
        (lambda x: ops.softmax(x), True),
        (lambda x: ops.max_pool(ops.relu(x), 3, 1, 1), True),
        (lambda x: ops.softmax(x, 0), False),
        (lambda x: x[::-1], False),
        (lambda x: te.compute(x.shape, lambda n, *at: x(n, *at) + x(0, *at)), False),
        (lambda x: ops.swapaxes(x, 0, 1), False),
        (lambda x: te.compute(x.shape, lambda n, *at: x(n, *at) + n), False),
        (lambda x: x * x.shape[0].astype("float32"), False),
    ],
)
def test_only_independent_items_are_a_batch(define, expected):
    x = te.placeholder((te.var("n"), 2, 4, 4))
    assert is_batch(dag_of([x, define(x)])) is expected


@pytest.mark.parametrize(("tuned", "form"), [(1, For), (2, If)])
def test_a_layer_is_right_where_it_was_tuned_and_at_other_sizes(tuned, form):
    m, device = GraphMaker(), device_for("llvm", DeviceOptions(threads=2))
    x = m.input(te.var("n"), 5, 12, 11)
    graph = m.graph(ops.relu(ops.conv2d(x, m.constant(24, 5, 3, 3), 2, 1)))
    (task,) = layer_tasks(plan := plan_of(graph), [{"n": tuned}], {})
    dag = task.definition.dag
    candidate = device.space(dag).derive(chooser := Chooser()).candidate(chooser.made)
    assert type(specialised_program(dag, candidate, "layer", CPU).functions[0].body) is form
    model = Model(device.model(plan, schedules_of({task: candidate})))
    for n in range(4):
        inputs = m.arrays(n=n)
        np.testing.assert_allclose(model(**inputs), *evaluated(graph, inputs), rtol=1e-4, atol=1e-4)


def test_attention_to_no_keys_gives_zeros():
    m, device = GraphMaker(), device_for("llvm", DeviceOptions(threads=1))
    queries, keys = m.input(3, 4), m.input(te.var("n"), 4)
    plan = plan_of(m.graph(ops.softmax(queries @ keys.T) @ keys))
    (task,) = layer_tasks(plan, [{"n": 5}], {})
    candidate = device.space(task.definition.dag).derive(c := Chooser()).candidate(c.made)
    model = Model(device.model(plan, schedules_of({task: candidate})))
    np.testing.assert_array_equal(model(**m.arrays(n=0)), np.zeros((3, 4)))
