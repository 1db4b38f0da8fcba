"""Symbolic dimensions, and the arithmetic that exporters write on them."""

import numpy as np
import pytest
from onnx_texts import parsed

from graph_values import assert_like_reference, evaluated, imported, normal
from tunecli.errors import ArgumentError, ModelError, NeedsValues
from tunecli.ir.printer import format_lengths

NUMBERS = {name: np.array([n]) for n, name in enumerate(("zero", "one", "two", "three"))}
NUMBERS |= {"minus": np.array([-1]), "most": np.array([2**63 - 1])}


def model_of(inputs, body, **weights):
    return parsed(f"net ({inputs}) => (y) {{ {body} }}", **NUMBERS, **weights)


def shapes_of(tensors):
    return [format_lengths(tensor.lengths) for tensor in tensors.values()]


def test_shape_arithmetic_leaves_no_operations():
    body = """s = Shape(x)  b = Gather(s, zero)  n = Slice(s, one, two)  w = Gather(s, two)
        d = Div(w, two)  t = Concat<axis = 0>(b, minus, two, d)  y = Reshape(x, t)"""
    graph = assert_like_reference(model_of("float[b, n, 8] x", body), {"x": normal(2, 3, 8)})
    assert shapes_of(graph.outputs) == ["[b, n, 2, 4]"]
    assert len(graph.operations) == 1 and not graph.requirements


def test_a_size_is_data_too():
    body = """s = Shape<start = 1>(x)  f = Cast<to = 1>(s)  r = Sqrt(f)  y = Div(x, r)"""
    assert_like_reference(model_of("float[2, n] x", body), *({"x": normal(2, n)} for n in (3, 7)))


def test_sizes_pass_through_floats():
    body = """s = Shape(x)  f = Cast<to = 1>(s)  g = Mul(f, scales)  h = Floor(g)
        t = Cast<to = 7>(h)  y = Resize(x, , , t)"""
    model = model_of("float[1, n] x", body, scales=np.array([1, 1.5], "float32"))
    graph = assert_like_reference(model, *({"x": normal(1, n)} for n in (4, 7)))
    assert shapes_of(graph.outputs) == ["[1, (n * 3) // 2]"]


def test_a_scale_that_is_made_of_sizes_places_the_elements():
    body = """s = Shape(x)  f = Cast<to = 1>(s)  g = Add(f, half)  scales = Div(g, old)
        y = Resize<mode = "linear">(table, , scales)"""
    numbers = {"half": np.array([0.5], "float32"), "old": np.array([20], "float32")}
    model = model_of("float[n] x", body, table=(20,), **numbers)
    graph = assert_like_reference(model, *({"x": normal(n)} for n in (7, 33)))
    assert shapes_of(graph.outputs) == ["[n]"]


def test_expanding_by_a_shape_with_minus_ones():
    body = """s = Shape<end = 1>(x)  t = Concat<axis = 0>(s, minus)  e = Equal(t, minus)
        u = Where(e, one, t)  y = Expand(row, u)"""
    graph = assert_like_reference(model_of("float[n] x", body, row=(1, 20)), {"x": normal(3)})
    assert shapes_of(graph.outputs) == ["[n, 20]"] and not graph.requirements


@pytest.mark.parametrize(
    "rows",
    [
        "p = Slice(table, zero, n)",
        "m = Min(n, limit)  p = Slice(table, zero, m)",
        "a = Squeeze(zero)  b = Squeeze(n)  c = Squeeze(one)  r = Range(a, b, c)\n"
        "p = Gather(table, r)",
    ],
)
def test_the_rows_of_a_table_limit_a_size(rows):
    body = f"n = Shape<end = 1>(x)  {rows}  y = Add(x, p)"
    model = model_of("float[n, 2] x", body, table=(20, 2), limit=np.array([20]))
    graph = assert_like_reference(model, {"x": normal(20, 2)})
    assert shapes_of(graph.outputs) == ["[n, 2]"]
    with pytest.raises(ArgumentError, match=r"node 'make_[py]', n must be at most 20"):
        evaluated(graph, {"x": normal(21, 2)})


def test_a_window_over_the_last_rows_does_not_limit_a_size():
    body = """n = Shape(x)  kept = Min(n, wide)  over = Sub(n, wide)  first = Max(over, zero)
        a = Slice(x, first, most)  b = Slice(x, zero, kept)  y = Concat<axis = 0>(a, b)"""
    model = model_of("float[n] x", body, wide=np.array([32]))
    assert_like_reference(model, *({"x": normal(n)} for n in (5, 32, 50)))


def test_a_slice_around_the_middle_of_a_table():
    body = """n = Shape(x)  a = Sub(middle, n)  b = Add(middle, n)  y = Slice(table, a, b)"""
    model = model_of("float[n] x", body, middle=np.array([50]), table=(100,))
    assert shapes_of(assert_like_reference(model, {"x": normal(5)}).outputs) == ["[n * 2]"]


def test_padding_to_whole_windows_needs_no_check():
    body = """n = Shape(x)  r = Mod(n, three)  s = Sub(three, r)  t = Mod(s, three)
        pads = Concat<axis = 0>(zero, t)  p = Pad(x, pads)  y = Reshape(p, windows)"""
    model = model_of("float[n] x", body, windows=np.array([-1, 3]))
    graph = assert_like_reference(model, *({"x": normal(n)} for n in (6, 7, 8)))
    assert shapes_of(graph.outputs) == ["[(n + 2) // 3, 3]"] and not graph.requirements


def test_a_rolled_axis_keeps_its_length():
    body = "a = Slice(x, three, most)  b = Slice(x, zero, three)  y = Concat<axis = 0>(a, b)"
    graph = assert_like_reference(model_of("float[n] x", body), {"x": normal(3)}, {"x": normal(8)})
    assert shapes_of(graph.outputs) == ["[n]"]


def test_a_length_that_hangs_on_a_remainder_is_right_at_every_size():
    body = """n = Shape(x)  r = Mod(n, wide)  some = Min(r, one)  t = Add(n, some)
        y = ConstantOfShape(t)"""
    model = model_of("float[n] x", body, wide=np.array([128]))
    assert_like_reference(model, *({"x": normal(n)} for n in (127, 128, 129)))


def test_a_mask_gets_the_length_of_the_past_and_the_new_tokens():
    body = "all = Concat<axis = 1>(past, x)  y = Mul(all, mask)"
    model = model_of("float[?, total] mask, float[b, n] x, float[?, p] past", body)
    inputs = ({"mask": normal(2, p + 3), "x": normal(2, 3), "past": normal(2, p)} for p in (0, 4))
    graph = assert_like_reference(model, *inputs)
    assert shapes_of(graph.inputs) == ["[b, p + n]", "[b, n]", "[b, p]"]


def test_lengths_that_agree_only_at_some_sizes_are_checked_at_the_call():
    body = """small = MaxPool<kernel_shape = [2], strides = [2]>(x)
        large = ConvTranspose<strides = [2]>(small, w)  y = Concat<axis = 1>(large, x)"""
    graph = assert_like_reference(
        model_of("float[1, 2, n] x", body, w=(2, 3, 2)), {"x": normal(1, 2, 6)}
    )
    assert shapes_of(graph.outputs) == ["[1, 5, (n // 2) * 2]"]
    with pytest.raises(ArgumentError, match=r"Concat node 'make_y', the lengths .* must be equal"):
        evaluated(graph, {"x": normal(1, 2, 7)})


def test_a_reshape_into_windows_needs_a_multiple_of_them():
    model = model_of("float[n, 2] x", "y = Reshape(x, t)", t=np.array([-1, 3, 2]))
    graph = assert_like_reference(model, {"x": normal(6, 2)})
    with pytest.raises(ArgumentError, match="Reshape node"):
        evaluated(graph, {"x": normal(7, 2)})


def test_a_shape_from_a_small_input_asks_for_its_value():
    model = model_of("float[6] x, int64[2] t", "y = Reshape(x, t)")
    with pytest.raises(NeedsValues, match="Reshape node 'make_y'") as raised:
        imported(model)
    assert raised.value.names == ("t",)
    graph = imported(model, {"t": np.array([2, 3])})
    assert list(graph.inputs) == ["x", "t"] and shapes_of(graph.outputs) == ["[2, 3]"]


def test_a_shape_from_data_is_refused():
    model = model_of("int64[n] x", "t = ReduceSum(x)  y = ConstantOfShape(t)")
    with pytest.raises(ModelError, match=r"node 'make_y'.*values of the input 'x'") as raised:
        imported(model)
    assert not isinstance(raised.value, NeedsValues)


def test_the_positions_in_a_row_of_ones_are_a_range():
    body = """s = Shape(x)  o = ConstantOfShape<value = int64[1] {1}>(s)  r = NonZero(o)
        k = NonZero(flags)  t = Transpose(k)  y = Add(r, t)"""
    model = model_of("float[n] x", body, flags=np.array([0, 2, 0, 5]))
    graph = assert_like_reference(model, *({"x": normal(n)} for n in (1, 7)))
    assert shapes_of(graph.outputs) == ["[2, n]"]
