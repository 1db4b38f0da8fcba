"""The structure of a model: order, subgraphs, functions, repeated nodes, and faults in them."""

import numpy as np
import pytest
from onnx import parser
from onnx_texts import parsed

from graph_values import assert_like_reference, evaluated, imported, normal
from tunecli.errors import ModelError, NeedsValues


def with_function(text, *functions):
    model = parsed(text)
    model.opset_import.add(domain="own", version=1)
    header = '<domain: "own", opset_import: ["" : 18, "own" : 1]>'
    model.functions.extend(parser.parse_function(f"{header} {each}") for each in functions)
    return model


def test_nodes_may_come_in_any_order_and_unused_ones_are_ignored():
    model = parsed("net (float[3] x) => (y) { y = Neg(a)  unused = own.Odd(x)  a = Abs(x) }")
    graph = imported(model)
    np.testing.assert_equal(evaluated(graph, {"x": normal(3)})[0], -abs(normal(3)))
    sources = [graph.sources[op.outputs[0]] for op in graph.operations]
    assert [(x.node.position, x.node.name, x.value) for x in sources] == [
        (2, "make_a", "a"),
        (0, "make_y", "y"),
    ]


def test_repeated_nodes_keep_their_own_inputs():
    body = """a = MatMul(x, v)  b = MatMul(a, w)  c = Sub(b, b)  d = Sub(a, b)  e = Add(c, d)
        f = Gather(e, first)  y = Gather(f, second)"""
    indices = {"first": np.arange(20)[::-1], "second": np.arange(20) // 2}
    text = f"net (float[20, 5] x) => (y) {{ {body} }}"
    weights = {"v": (5, 5), "w": (5, 5)}
    assert_like_reference(parsed(text, **weights, **indices), {"x": normal(20, 5)})
    indices["second"][7] = 20
    with pytest.raises(ModelError, match="'make_y', the index 20 is out of range"):
        imported(parsed(text, **weights, **indices))


def test_functions_are_inlined_with_their_attributes():
    model = with_function(
        "net (float[n] x) => (y) { a = own.Leak<slope = 0.5>(x)  y = own.Leak<slope = 0.25>(a) }",
        "Leak <slope> (p) => (q) { q = LeakyRelu<alpha: float = @slope>(p) }",
    )
    (y,) = evaluated(imported(model), {"x": np.array([-8, 3], "float32")})
    np.testing.assert_equal(y, [-1, 3])


def test_an_operator_without_an_implementation_goes_by_its_definition():
    model = parsed("net (float[2, 3, 4, 5] x) => (y) { y = MeanVarianceNormalization(x) }")
    assert_like_reference(model, {"x": normal(2, 3, 4, 5)})


BRANCHES = "If<then_branch = a () => (p) { p = Neg(x) }, else_branch = b () => (q) { q = Exp(x) }>"


def test_a_known_condition_takes_one_branch():
    body = f"n = Size(x)  c = Equal(n, three)  y = {BRANCHES}(c)"
    model = parsed(f"net (float[3] x) => (y) {{ {body} }}", three=np.array(3))
    assert len(assert_like_reference(model, {"x": normal(3)}).operations) == 1


def test_a_condition_from_data_chooses_between_both():
    model = parsed(f"net (float[3] x, bool c) => (y) {{ y = {BRANCHES}(c) }}")
    assert_like_reference(model, *({"x": normal(3), "c": np.array(c)} for c in (True, False)))


def test_branches_that_do_not_go_together_ask_for_the_condition():
    branches = BRANCHES.replace("Exp(x)", "Concat<axis = 0>(past, x)")
    model = parsed(f"net (float[n] x, float[p] past, bool c) => (y) {{ y = {branches}(c) }}")
    with pytest.raises(NeedsValues, match="If node 'make_y'"):
        imported(model)
    inputs = {"x": normal(2), "past": normal(3), "c": np.array(False)}
    assert evaluated(imported(model, {"c": inputs["c"]}), inputs)[0].shape == (5,)


def test_a_loop_is_unrolled_until_its_condition_fails():
    body = """step (i, going, a) => (more, b, row) {
        more = Less(i, two)  b = Mul(a, x)  row = Neg(b)
    }"""
    text = f"net (float[n] x) => (y, rows) {{ y, rows = Loop<body = {body}>(nine, yes, x) }}"
    graph = imported(parsed(text, two=np.array(2), nine=np.array(9), yes=np.array(True)))
    x = normal(4)
    y, rows = evaluated(graph, {"x": x})
    np.testing.assert_allclose(y, x**4, 1e-6)
    np.testing.assert_allclose(rows, [-(x**2), -(x**3), -(x**4)], 1e-6)


def test_a_scan_goes_along_its_axes_in_their_directions():
    settings = """num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
        scan_output_axes = [-1], body = step (a, row) => (b, c) { b = Add(a, row)  c = Neg(b) }"""
    text = f"net (float[2] s, float[2, 3] x) => (y, z) {{ y, z = Scan<{settings}>(s, x) }}"
    _, z = evaluated(imported(parsed(text)), {"s": np.zeros(2, "float32"), "x": normal(2, 3)})
    np.testing.assert_allclose(z, -normal(2, 3)[:, ::-1].cumsum(1), 1e-6)


def test_empty_tensors_pass_through():
    body = "a = Relu(past)  b = MatMul(a, w)  y = Concat<axis = 0>(b, x)  z = ReduceSum(b)"
    model = parsed(f"net (float[0, 3] past, float[2, 4] x) => (y, z, b) {{ {body} }}", w=(3, 4))
    assert_like_reference(model, {"past": normal(0, 3), "x": normal(2, 4)})


def test_every_missing_operator_is_named_with_its_nodes():
    branches = BRANCHES.replace("Neg", "Odd")
    model = with_function(
        f"""net (float[3] x, bool c) => (y) {{
            a = {branches}(c)  b = own.Rare(a)  d = own.Outer(b)  y = own.Rare(d)
        }}""",
        "Outer (p) => (q) { q = own.Inner(p) }",
    )
    with pytest.raises(ModelError) as raised:
        imported(model)
    assert str(raised.value).splitlines()[1:] == [
        "  Odd: the Odd node #0 in the If node 'make_a'",
        "  own.Inner: the Inner node #0 in the Outer node 'make_d'",
        "  own.Rare: the Rare node 'make_b', the Rare node 'make_y'",
    ]


def test_a_function_that_calls_itself_is_refused():
    model = with_function(
        "net (float[3] x) => (y) { y = own.F(x) }", "F (p) => (q) { q = own.F(p) }"
    )
    with pytest.raises(ModelError, match="'F' calls itself"):
        imported(model)


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("y = Relu(nowhere)", "nothing defines the input 'nowhere'"),
        ("a = Relu(y)  y = Relu(a)", "depends on its own result"),
        ("y = Relu(x)  y = Neg(x)", "defines 'y' again"),
        ("y = Add(x)", "takes at least 2"),
        ("y = Add(x, w)", r"\[2, 3\] and \[4, 4\] do not broadcast"),
        ("y = Add(x, vast)", "is int64, and should be float32"),
        ("y = MatMul(x, w)", "cannot be multiplied"),
        ("y = Softmax<axis = 2>(x)", "axis 2 is out of range"),
        ("y = Softmax<axis = 1.0>(x)", "must be of type INT"),
        ("y = Softmax<axes = 1>(x)", "no attribute 'axes'"),
        ("y = Concat(x, x)", "axis is missing"),
        ("y = Cast<to = 8>(x)", "string is not supported"),
        ("y = Reshape(x, vast)", "cannot become"),
        ("y = TopK(x, vast)", "at least 2"),
        ("y = CumSum(x, vast)", "do not fit together"),
        ("y = Tile(x, vast)", "GiB of memory"),
    ],
)
def test_a_malformed_node_is_named(body, fault):
    model = parsed(f"net (float[2, 3] x) => (y) {{ {body} }}", w=(4, 4), vast=np.full(2, 2**24))
    with pytest.raises(ModelError, match=fault) as raised:
        imported(model)
    assert "node 'make_y'" in str(raised.value)
