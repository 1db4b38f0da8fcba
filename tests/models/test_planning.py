import numpy as np
import pytest

from graph_values import evaluated
from plan_values import plan_results
from random_models import GraphMaker, random_model
from tunecli import ops, te
from tunecli.dag.sizes import conditional_reads
from tunecli.ir.expr import Binary, walk
from tunecli.models.plan import View
from tunecli.models.planning import plan_of


def checked_plan(maker, *outputs, **sizes):
    graph = maker.graph(*outputs)
    return assert_keeps_results(graph, maker.arrays(**sizes))


def assert_keeps_results(graph, inputs):
    plan = plan_of(graph)
    for got, expected in zip(plan_results(plan, inputs), evaluated(graph, inputs), strict=True):
        assert got.shape == expected.shape
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)
    return plan


def described(plan):
    return [call.layer.description for call in plan.calls]


def conv(maker, x, filters, side=1, stride=1, groups=1):
    weights = maker.constant(filters, x.shape[1] // groups, side, side)
    return ops.conv2d(x, weights, stride, side // 2, groups=groups)


@pytest.mark.parametrize("seed", range(60))
def test_a_plan_computes_what_its_graph_does(seed):
    assert_keeps_results(*random_model(seed))


def test_channels_stay_last_between_convolutions_and_a_pointwise_one_is_a_matrix_product():
    m = GraphMaker()
    x = ops.relu(conv(m, m.input(1, 3, 6, 5), 8, 3))
    y = ops.relu(conv(m, conv(m, x, 4), 8) + x)
    plan = checked_plan(m, ops.mean(y, (2, 3)))
    assert described(plan) == [
        "conv 3x3, 3 to 6x5x8",
        "dense, 8 to 30x4",
        "dense, 4 to 30x8",
        "reduce, 8",
    ]


def test_a_batch_norm_goes_into_the_weights_and_the_bias():
    def layer(with_norm):
        m = GraphMaker()
        y = conv(m, m.input(1, 3, 4, 4), 8, 3) + m.constant(8, 1, 1)
        if with_norm:
            y = (y - m.constant(8, 1, 1)) / ops.exp(m.constant(8, 1, 1)) + m.constant(8, 1, 1)
        (call,) = checked_plan(m, ops.relu(y)).calls
        return call.layer.key

    assert layer(True) == layer(False)


def test_a_result_that_is_read_twice_keeps_its_scale_apart():
    m = GraphMaker()
    y = conv(m, m.input(1, 3, 4, 4), 8, 3)
    checked_plan(m, y * m.constant(8, 1, 1), y)


def test_layers_that_differ_in_names_reshapes_and_the_order_of_a_sum_are_one():
    m = GraphMaker()
    x = m.input(te.var("batch"), te.var("tokens"), 8)
    first = x @ m.constant(8, 8) + m.constant(8)
    rows = ops.reshape(first, (-1, 8))
    second = ops.reshape(m.constant(8) + rows @ m.constant(8, 8), x.shape)
    plan = checked_plan(m, second, batch=2, tokens=3)
    assert list(plan.layers.values()) == [2]
    other = GraphMaker()
    alone = other.input(te.var("n"), 8) @ other.constant(8, 8) + other.constant(8)
    assert checked_plan(other, alone, n=2).calls[0].layer.key == plan.calls[0].layer.key


@pytest.mark.parametrize("is_masked", [False, True])
def test_attention_that_divides_after_its_second_product_is_one_kernel(is_masked):
    m = GraphMaker()
    q, k, v = (m.input(2, 3, 5, 4) for _ in "qkv")
    y = ops.attention(q, k, v, mask=m.input(5, 5) if is_masked else None)
    assert described(checked_plan(m, y)) == ["attention, 6x5x4"]


@pytest.mark.parametrize("hides_a_row", [False, True])
def test_attention_is_one_kernel_that_moves_no_head_and_divides_last(hides_a_row):
    m = GraphMaker()
    x = m.input(2, 5, 12)
    q, k, v = (ops.swapaxes(ops.reshape(x @ m.constant(12, 12), (2, 5, 3, 4)), 1, 2) for _ in "qkv")
    scores = q @ ops.swapaxes(k, 2, 3) / 3
    if hides_a_row:
        mask = te.compute((5, 5), lambda i, j: te.if_then_else(j < i, 0.0, -np.inf))
        weights = ops.softmax(scores + mask)
        weights = ops.where(ops.not_equal(weights, weights), 0.0, weights)
    else:
        weights = ops.softmax(scores)
    y = ops.reshape(ops.swapaxes(weights @ v, 1, 2), x.shape) @ m.constant(12, 12)
    plan = checked_plan(m, y)
    assert described(plan) == [
        *["dense, 12 to 10x12"] * 3,
        "attention, 2x5x3x4",
        "dense, 12 to 10x12",
    ]
    *inner, last = plan.calls[3].layer.dag.computes

    def divides(op):
        return any(isinstance(x, Binary) and x.op == "div" for x in walk(op.body))

    assert divides(last) and not any(map(divides, inner))


def test_a_norm_is_one_kernel_apart_from_the_products_around_it():
    m = GraphMaker()
    x = m.input(6, 8) @ m.constant(8, 8)
    centred = x - ops.mean(x, -1, keepdims=True)
    y = centred / ops.sqrt(ops.mean(centred * centred, -1, keepdims=True) + 1e-5)
    plan = checked_plan(m, y @ m.constant(8, 4))
    assert described(plan) == ["dense, 8 to 6x8", "norm, 6x8", "dense, 8 to 6x4"]


def test_reshapes_and_an_outer_concatenation_are_views():
    m = GraphMaker()
    x = m.input(4, 6)
    parts = [x @ m.constant(6, 3), x[1:] @ m.constant(6, 3)]
    plan = checked_plan(m, ops.reshape(ops.concatenate(parts, 0), (-1,)))
    views = {call.layer.description: plan.view_of(call.outputs[0]) for call in plan.calls}
    whole = plan.outputs["output0"]
    assert views == {"dense, 6 to 4x3": View(whole, 0), "dense, 6 to 3x3": View(whole, 12)}


def test_a_repeated_operation_is_computed_once():
    m = GraphMaker()
    x = m.input(4, 6)
    plan = checked_plan(m, ops.exp(x) @ m.constant(6, 3), ops.exp(x) @ m.constant(6, 2))
    assert described(plan) == ["map, 24", "dense, 6 to 4x3", "dense, 6 to 4x2"]


def test_constants_are_folded_unless_that_makes_them_far_larger():
    m = GraphMaker()
    table = ops.exp(m.constant(100, 100)).T
    plan = checked_plan(
        m, m.input(100, 100) * table + ops.broadcast_to(m.constant(100), (100, 100))
    )
    assert len(plan.calls) == 1
    assert sorted(tensor.size for tensor in plan.constants) == [100, 10_000]


def test_each_group_of_a_convolution_has_an_axis():
    m = GraphMaker()
    y = ops.relu(conv(m, conv(m, m.input(1, 2, 4, 4), 6), 12, 3, groups=3))
    assert described(checked_plan(m, conv(m, y, 2)))[1] == "conv 3x3, 2 to 4x4x3x4"


@pytest.mark.parametrize(
    ("side", "stride", "expected"),
    [
        (8, 1, ["dense", "depthwise", "dense"]),
        (96, 1, ["dense", "separable"]),
        (96, 2, ["separable", "dense"]),
    ],
)
def test_a_large_depthwise_convolution_joins_a_pointwise_one(side, stride, expected):
    m = GraphMaker()
    x = ops.relu(conv(m, m.input(1, 2, side, side), 32))
    plan = checked_plan(m, conv(m, ops.relu(conv(m, x, 32, 3, stride, groups=32)), 2))
    assert [text.replace(",", "").split()[0] for text in described(plan)] == expected


def test_a_long_chain_is_cut_into_kernels_of_bounded_size():
    m = GraphMaker()
    x = m.input(3, 4)
    for _ in range(150):
        x = ops.tanh(x) + x * 0.5
    assert len(checked_plan(m, x).calls) > 3


def test_a_view_between_two_products_has_what_it_reads_in_memory():
    m = GraphMaker()
    y = conv(m, m.input(1, 16, 64, 64), 16, 3, groups=16)
    checked_plan(m, m.constant(4, 16) @ ops.reshape(y, [16, -1]))


def test_a_long_computation_on_constants_does_each_step_once():
    m = GraphMaker()
    table = m.constant(5000)
    for _ in range(40):
        table = ops.tanh(table) + table * 0.5
    checked_plan(m, m.input(5000) * table)


def test_a_chain_of_choices_on_data_does_not_double_the_ways_to_a_read():
    m = GraphMaker()
    x = m.input(te.var("n"))
    for _ in range(14):
        x = ops.leaky_relu(x, 0.9)
    (op,) = checked_plan(m, x, n=5).calls[0].layer.dag.computes
    assert len(list(conditional_reads(op.body, op.where))) == 2
