"""Forms of the usual operators that onnx's node tests leave out, above all with sizes."""

import numpy as np
import pytest
from onnx_texts import parsed

from graph_values import assert_like_reference, evaluated, imported, normal

WEIGHTS = {
    "w": (4, 2, 3),
    "depthwise": (4, 1, 3),
    "bias": (4,),
    "last": np.array([-1]),
    "first": np.array([-(2**63)]),
    "back": np.array([-2]),
    "pads": np.array([0, 0, 2, 0, 0, 3]),
    "scales": np.array([1, 1, 2], "float32"),
}


@pytest.mark.parametrize(
    "node",
    [
        "Conv<group = 2, strides = [2], dilations = [2], pads = [1, 2]>(x, w, bias)",
        'Conv<group = 4, strides = [3], auto_pad = "SAME_LOWER">(x, depthwise)',
        "ConvTranspose<strides = [2], pads = [1, 0], output_padding = [1]>(x, w)",
        "ConvTranspose<strides = [3], dilations = [2], pads = [4, 1]>(x, w)",
        "MaxPool<kernel_shape = [2], strides = [3], pads = [1, 1], ceil_mode = 1>(x)",
        "AveragePool<kernel_shape = [3], strides = [2], pads = [1, 1], ceil_mode = 1>(x)",
        "GlobalAveragePool(x)",
        "InstanceNormalization(x, bias, bias)",
        "Slice(x, last, first, last, back)",
        "Gather<axis = 2>(x, back)",
        'Pad<mode = "reflect">(x, pads)',
        'Pad<mode = "wrap">(x, pads)',
        'Resize<mode = "linear">(x, , scales)',
        "Trilu(x, last)",
    ],
)
def test_one_import_is_right_at_every_length(node):
    model = parsed(f"net (float[b, 4, n] x) => (y) {{ y = {node} }}", 19, **WEIGHTS)
    assert_like_reference(model, *({"x": normal(2, 4, n)} for n in (6, 7, 8)))


def test_a_transposed_convolution_multiplies_each_pair_once():
    text = "net (float[1, 4, 5, 5] x) => (y) { y = ConvTranspose<strides = [2, 2]>(x, w) }"
    graph = assert_like_reference(parsed(text, w=(4, 3, 2, 2)), {"x": normal(1, 4, 5, 5)})
    assert [op.points for op in graph.operations if op.reducer] == [5 * 5 * 4 * 3 * 2 * 2]


def result_of(node, opset=18, **arrays):
    outputs = node.split(" = ")[0]
    return evaluated(imported(parsed(f"net () => ({outputs}) {{ {node} }}", opset, **arrays)), {})


def test_integers_divide_towards_zero_and_have_exact_powers():
    a, b = np.array([7, -7, 7, -7, -6] * 4), np.array([2, 2, -2, -2, 3] * 4)
    np.testing.assert_equal(result_of("y = Div(a, b)", a=a, b=b)[0][:5], [3, -3, -3, 3, -2])
    a, b = np.array([3, -1, 2, 1]), np.array([39, 101, -1, -5])
    np.testing.assert_equal(result_of("y = Pow(a, b)", a=a, b=b)[0], [3**39, -1, 0, 1])


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def test_an_old_softmax_takes_all_the_later_axes():
    x = normal(2, 3, 4)
    (y,) = result_of("y = Softmax(x)", 11, x=x)
    np.testing.assert_allclose(y, softmax(x.reshape(2, 12)).reshape(x.shape), 1e-5)


def heads(x):
    return x.reshape(*x.shape[:2], -1, 4).swapaxes(1, 2)


def attention(q, k, v, seen):
    weights = softmax(np.where(seen, q @ k.swapaxes(2, 3) / 2, -np.inf))
    return (weights @ v).swapaxes(1, 2).reshape(len(q), q.shape[2], -1)


def test_fused_attention_projects_and_hides_the_padding():
    x, w, bias, counts = normal(2, 3, 8), normal(8, 24) / 3, normal(24), np.array([3, 2], "int32")
    node = "y = com.microsoft.Attention<num_heads = 2>(x, w, bias, counts)"
    (y,) = result_of(node, x=x, w=w, bias=bias, counts=counts)
    seen = np.arange(3) < counts.reshape(2, 1, 1, 1)
    expected = attention(*map(heads, np.split(x @ w + bias, 3, -1)), seen)
    np.testing.assert_allclose(y, expected, 1e-4, 1e-5)


def test_grouped_attention_appends_to_its_cache():
    arrays = {"q": normal(1, 2, 8), "k": normal(1, 2, 4), "past": normal(1, 1, 3, 4)}
    arrays |= {"last": np.array([4], "int32"), "total": np.array(5, "int32")}
    node = """y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>
        (q, k, k, past, past, last, total)"""
    y, keys, _ = result_of(node, **arrays)
    np.testing.assert_equal(keys, np.concatenate([arrays["past"], heads(arrays["k"])], 2))
    expected = attention(heads(arrays["q"]), keys, keys, np.tri(2, 5, 3, bool))
    np.testing.assert_allclose(y, expected, 1e-4, 1e-5)


def test_a_fused_norm_gives_its_sum_too():
    x, skip, gain, shift, bias = normal(1, 3, 8), normal(3, 8), *normal(3, 8)[::-1]
    node = "y, m, v, total = com.microsoft.SkipLayerNormalization(x, skip, gain, shift, bias)"
    model = parsed(
        f"net () => (y, total) {{ {node} }}", x=x, skip=skip, gain=gain, shift=shift, bias=bias
    )
    y, total = evaluated(imported(model), {})
    np.testing.assert_allclose(total, x + skip + bias, 1e-5, 1e-6)
    centred = total - total.mean(-1, keepdims=True)
    np.testing.assert_allclose(
        y, centred / centred.std(-1, keepdims=True) * gain + shift, 1e-4, 1e-5
    )
