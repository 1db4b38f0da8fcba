"""Forms that onnx's node tests leave out, against the evaluator of the whole-model check."""

import numpy as np
import pytest
from onnx import helper
from onnx_texts import parsed

from graph_values import assert_like_reference, evaluated, imported, normal
from tunecli.models.onnx.file import open_model
from tunecli.validation.models.evaluator import Evaluator


def assert_agrees(operator, arrays, outputs=1, **attributes):
    inputs = {f"x{n}": array for n, array in enumerate(arrays)}
    names = [f"y{n}" for n in range(outputs)]
    described = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    nodes = [helper.make_node(operator, list(inputs), names, **attributes)]
    graph = helper.make_graph(
        nodes, "g", described, map(helper.make_empty_tensor_value_info, names)
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)])
    expected = Evaluator(open_model(model)).run(inputs, names)
    for name, result in zip(names, evaluated(imported(model), inputs), strict=True):
        np.testing.assert_allclose(result, expected[name], 1e-4, 1e-5, strict=True)


def test_an_lstm_with_lengths_states_and_peepholes_in_both_directions():
    weights = [normal(2, 20, 3), normal(2, 20, 5), normal(2, 40)]
    states = [normal(2, 3, 5), -normal(2, 3, 5)]
    arrays = [normal(4, 3, 3), *weights, np.array([4, 1, 3], "int32"), *states, normal(2, 15)]
    assert_agrees("LSTM", arrays, 3, hidden_size=5, direction="bidirectional", clip=1.5)


@pytest.mark.parametrize(("steps", "resets_last"), [(1, 0), (3, 1)])
def test_a_gru_with_its_own_activations_and_the_batch_first(steps, resets_last):
    arrays = [normal(2, steps, 3), normal(1, 12, 3), normal(1, 12, 4), normal(1, 24)]
    functions = {"activations": ["HardSigmoid", "LeakyRelu"], "activation_alpha": [0.3, 0.2]}
    assert_agrees("GRU", arrays, 2, layout=1, linear_before_reset=resets_last, **functions)


def test_regions_that_choose_their_own_samples_and_leave_the_image():
    regions = np.array([[1, 1, 7, 5], [-30, -40, 50, 20], [3, 3, 3.2, 3.1]], "float32")
    assert_agrees("RoiAlign", [normal(2, 1, 6, 7), regions, np.array([0, 1, 1])], output_width=2)


def test_a_determinant_that_needs_pivots_and_one_of_zero():
    matrices = np.stack(
        [normal(3, 3) * (1 - np.eye(3, dtype="float32")), np.ones((3, 3), "float32")]
    )
    assert_agrees("Det", [matrices])


@pytest.mark.parametrize(
    "nodes",
    [
        "y = LogSoftmax(x)",
        "e = Exp(x)  s = ReduceSum<axes = [1]>(e)  l = Log(s)  y = Sub(x, l)",
    ],
)
def test_a_log_probability_near_zero_keeps_its_digits(nodes):
    model = parsed(f"net (float[rows, n] x) => (float[rows, n] y) {{ {nodes} }}", opset=12)
    (y,) = evaluated(imported(model), {"x": np.array([[0, -30, -30], [0, 0, -30]], "float32")})
    np.testing.assert_allclose(y[:, 0], [-2 * np.exp(-30), -np.log(2)], 1e-5)


@pytest.mark.parametrize("equation", ["ijk->kj", "iik->k", "ijk->ik"])
def test_the_logarithm_of_any_sum_of_exponentials(equation):
    nodes = f'e = Exp(x)  s = Einsum<equation = "{equation}">(e)  y = Log(s)'
    model = parsed(f"net (float[3, 3, 3] x) => (y) {{ {nodes} }}")
    assert_like_reference(model, {"x": normal(3, 3, 3)})


def test_sequences_are_resolved_in_the_import():
    text = """net (float[n, 3] x) => (y, count) {
        columns = SplitToSequence<axis = 1, keepdims = 0>(x)  last = SequenceAt(columns, back)
        more = SequenceInsert(columns, last, one)  fewer = SequenceErase(more, zero)
        y = ConcatFromSequence<axis = 0, new_axis = 1>(fewer)  count = SequenceLength(more)
    }"""
    x, model = normal(4, 3), parsed(text, back=-1, zero=0, one=1)
    y, count = evaluated(imported(model), {"x": x})
    assert count == 4 and np.array_equal(y, x.T[[2, 1, 2]])
