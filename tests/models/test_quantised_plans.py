import numpy as np
import pytest
from quantised_models import (
    ALL,
    PRODUCTS,
    WEIGHTS_ONLY,
    assert_like_the_file,
    codes,
    inputs_of,
    model,
)

import tunecli
from graph_values import imported
from plan_values import plan_results
from tunecli.intrinsics.match import matches
from tunecli.models.patterns import is_product, simplified
from tunecli.models.planning import plan_of
from tunecli.reference.case import make_case
from tunecli.reference.evaluate import Effort, Evaluation

VNNI = frozenset({"avx512vnni", "avx512bw"})


@pytest.mark.parametrize("form", ALL)
def test_a_plan_gives_what_the_file_does_from_integers(form):
    proto = ALL[form]()
    plan = plan_of(imported(proto))
    assert_like_the_file(proto, *plan_results(plan, inputs_of(proto)))
    stages = (op for layer in plan.layers for op in layer.dag.computes)
    if form in PRODUCTS:
        first = next(op for op in stages if is_product(simplified(op)))
        assert first.outputs[0].dtype == "int32"
        has_reuse = "grouped" not in form and "depthwise" not in form
        assert matches(first, VNNI, frozenset()) or not has_reuse
    if form in PRODUCTS | WEIGHTS_ONLY and "transposed" not in form:
        stored = sum(x.ByteSize() for x in proto.graph.initializer)
        assert sum(tensor.bytes for tensor in plan.constants) < 1.4 * stored


def test_layers_that_differ_in_their_scales_are_one_task():
    def layer(x, y):
        return (
            f"a{y}, s{y}, z{y} = DynamicQuantizeLinear({x})  p{y} = MatMulInteger(a{y}, w{y}, z{y})"
            f"  f{y} = Cast<to = 1>(p{y})  m{y} = Mul(s{y}, t{y})  {y} = Mul(f{y}, m{y})  "
        )

    weights = {"wh": codes("int8", 8, 8), "wy": codes("int8", 8, 8).T}
    weights |= {"th": np.float32(0.1), "ty": np.float32(0.2)}
    plan = plan_of(imported(model("[4, 8]", layer("x", "h") + layer("h", "y"), **weights)))
    assert set(plan.layers.values()) == {2}


def test_a_pooling_between_conversions_is_of_bytes():
    plan = plan_of(imported(ALL["pooling"]()))
    (pool,) = (op for layer in plan.layers for op in layer.dag.computes if op.reducer)
    assert pool.outputs[0].dtype == "uint8" and len(plan.calls) == 2


def test_the_check_of_a_requantising_kernel_has_power():
    proto = ALL["padded convolution"]()
    proto.graph.output[0].name = "r"
    (layer,) = plan_of(imported(proto)).layers
    case = make_case(layer.dag)
    _, (result,) = Evaluation(layer.dag, case.inputs, Effort()).outputs()
    assert not case.power.weakness and len(np.unique(result.value)) > 40


@pytest.mark.filterwarnings("ignore:.*is tuned for")
@pytest.mark.parametrize("form", ["dynamic", "four bits in bytes with zeros", "blocks"])
def test_a_compiled_model_gives_what_the_file_does(form):
    proto = ALL[form]()
    assert_like_the_file(proto, tunecli.compile(proto)(**inputs_of(proto)))
