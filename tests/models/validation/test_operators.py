"""Our operators for the evaluator, against onnx's own or against plainer nodes."""

import numpy as np
import pytest
from onnx import defs
from onnx.reference import ReferenceEvaluator
from onnx_texts import parsed

from tunecli.models.onnx.file import open_model
from tunecli.models.onnx.registry import implementations
from tunecli.validation.models.expected import reference
from tunecli.validation.models.operators import own_operators

RNG = np.random.default_rng(0)
X = RNG.standard_normal((2, 4, 7, 6), np.float32)
WEIGHTS = {
    "w": (4, 2, 3, 2),
    "v": (4, 3, 2, 3),
    "bias": (4,),
    "variance": np.float32([1, 2, 3, 4]),
    "sizes": np.array([2, 4, 12, 4]),
    "scales": np.float32([1, 1, 0.6, 1.5]),
    "grid": RNG.uniform(-1.2, 1.2, (2, 3, 2, 2)).astype(np.float32),
    "rows": np.array([2, 168]),
    "whole": np.array(X.shape),
}


def model(nodes, opset=19, **weights):
    return parsed(f"net (float[2,4,7,6] x) => (float y) {{ {nodes} }}", opset, **WEIGHTS, **weights)


def assert_agree(ours, theirs):
    expected = reference(open_model(ours), {"x": X})
    assert not expected.fault
    (wanted,) = ReferenceEvaluator(theirs).run(None, {"x": X})
    np.testing.assert_allclose(expected.outputs["y"], wanted, 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize(
    "node",
    [
        "Conv<group = 2, strides = [2, 1], dilations = [1, 2], pads = [1, 0, 2, 1]>(x, w, bias)",
        'Conv<group = 2, strides = [2, 2], auto_pad = "SAME_LOWER">(x, w)',
        "ConvTranspose<strides = [2, 3], pads = [1, 0, 0, 1], output_padding = [1, 1]>(x, v)",
        "MaxPool<kernel_shape = [2, 3], strides = [2, 2], pads = [1, 1, 0, 1], ceil_mode = 1>(x)",
        "AveragePool<kernel_shape = [3, 2], strides = [2, 2], pads = [1, 1, 1, 0]>(x)",
        "Resize(x, , , sizes)",
        'Resize<mode = "linear", antialias = 1>(x, , scales)',
        'Resize<mode = "cubic", coordinate_transformation_mode = "asymmetric">(x, , , sizes)',
        "GridSample(x, grid)",
        'GridSample<mode = "cubic">(x, grid)',
        "Erf(x)",
    ],
)
def test_a_quick_operator_agrees_with_that_of_onnx(node):
    assert_agree(model(f"y = {node}", 20), model(f"y = {node}", 20))


def test_an_old_softmax_takes_all_the_last_dimensions():
    plain = "a = Reshape(x, rows)  b = Softmax(a)  y = Reshape(b, whole)"
    assert_agree(model("y = Softmax(x)", 11), model(plain))


def test_an_old_batch_norm_uses_the_stored_statistics():
    node = "y = BatchNormalization<momentum = 0.9>(x, bias, bias, bias, variance)"
    assert_agree(model(node, 9), model(node))


def test_four_bit_weights_are_unpacked_low_half_first():
    codes, steps = RNG.integers(0, 16, (5, 16), np.uint8), RNG.random((5, 1), np.float32)
    packed = (codes[:, ::2] | codes[:, 1::2] << 4)[:, None]
    node = "y = com.microsoft.MatMulNBits<K = 6, N = 5, bits = 4, block_size = 16>(x, b, steps)"
    plain = ((codes - np.float32(8)) * steps)[:, :6].T
    assert_agree(model(node, b=packed, steps=steps), model("y = MatMul(x, b)", b=plain))


def test_every_operator_that_can_be_imported_can_be_evaluated():
    ours = {(each.op_domain, each.__name__) for each in own_operators()}
    assert not [x for x in implementations() if x not in ours and not defs.has(x[1], x[0])]
