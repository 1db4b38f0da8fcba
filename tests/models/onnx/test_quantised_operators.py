import ml_dtypes
import numpy as np
import pytest
from onnx_texts import parsed
from quantised_models import ALL, assert_like_the_file, inputs_of

from graph_values import evaluated, imported
from tunecli.errors import ModelError


@pytest.mark.parametrize("form", ALL)
def test_a_quantised_form_is_imported(form):
    model = ALL[form]()
    assert_like_the_file(model, *evaluated(imported(model), inputs_of(model)))


def test_ties_go_to_the_even_code_before_the_zero_point_and_the_ends_saturate():
    text = "net (float[7] x) => (y) { y = QuantizeLinear(x, s, z) }"
    x = np.array([1, 3, -1, -3, 1e20, -np.inf, 253], "float32")
    (y,) = evaluated(imported(parsed(text, s=np.float32(2), z=np.int8(3))), {"x": x})
    assert y.tolist() == [3, 5, 3, 1, 127, -128, 127]


def test_an_output_of_four_bits_is_refused():
    text = "net (float[2] x) => (int4[2] y) { y = QuantizeLinear(x, s, z) }"
    with pytest.raises(ModelError, match="int4 is not supported"):
        imported(parsed(text, 21, s=np.float32(2), z=np.array(1, ml_dtypes.int4)))
