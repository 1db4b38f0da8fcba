import re

import numpy as np
import pytest
from onnx_texts import perceptron

import tunecli
from graph_values import imported, normal
from tunecli.intrinsics.match import matches
from tunecli.ir.dtype import DType
from tunecli.models.planning import plan_of


def test_products_in_bfloat16_have_half_the_weights_and_fit_its_instruction():
    plan = plan_of(imported(perceptron()), DType.named("bfloat16"))
    assert {x.dtype for x in plan.constants if len(x.shape) == 2} == {"bfloat16"}
    sums = [op for layer in plan.layers for op in layer.dag.computes if op.reducer]
    assert sums and all(matches(op, frozenset({"avx512bf16"}), frozenset()) for op in sums)


def test_compile_reports_the_error_of_bfloat16_at_every_start():
    proto, x = perceptron(rows=4), normal(4, 16)
    exact = tunecli.compile(proto)(x)
    for _ in range(2):
        with pytest.warns(tunecli.TunecliWarning, match="bfloat16 changes the outputs") as caught:
            model = tunecli.compile(proto, precision="bfloat16", inputs={"x": x})
        reported = float(re.search(r"up to (\S+)", str(caught[0].message))[1])
        error = np.abs(model(x) - exact).max() / np.abs(exact).max()
        assert 1e-4 < error < 2e-2 and reported == pytest.approx(error, 0.1)


@pytest.mark.parametrize(("what", "precision"), [(perceptron(), "int8"), ("a.py:f", "bfloat16")])
def test_a_precision_that_cannot_be_had_is_refused(what, precision):
    with pytest.raises(tunecli.TunecliError, match="precision"):
        tunecli.compile(what, precision=precision)
