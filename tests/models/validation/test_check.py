import pickle

import numpy as np
import pytest
from onnx import numpy_helper
from onnx_texts import parsed, perceptron

from hand_made_plans import model_of
from tunecli.errors import CheckError, TunecliWarning
from tunecli.models.onnx.file import open_model
from tunecli.models.onnx.importer import import_graph
from tunecli.models.onnx.registry import implementations
from tunecli.models.planning import plan_of
from tunecli.validation.models.check import check_model
from tunecli.validation.models.difference import difference
from tunecli.validation.models.expected import references
from tunecli.validation.models.inputs import model_inputs


def planned(proto):
    file = open_model(proto)
    return file, plan_of(import_graph(file))


def checked(proto, built_from=None, given=None, sizes=({"rows": 8},)):
    """With `built_from`, the kernels are those of another model with the same names."""
    file, plan = open_model(proto), planned(built_from or proto)[1]
    expected = references(file, plan, sizes if plan.sizes else [], given)
    return check_model(file, plan, model_of(plan), pickle.loads(pickle.dumps(expected)))


def scaled(proto, name, factor):
    changed = type(proto).FromString(proto.SerializeToString())
    (weight,) = (x for x in changed.graph.initializer if x.name == name)
    array = numpy_helper.to_array(weight) * np.float32(factor)
    weight.CopyFrom(numpy_helper.from_array(np.asarray(array), name))
    return changed


def test_a_right_model_passes_at_the_tuned_size_and_at_an_odd_one():
    check = checked(perceptron())
    assert check.error < 1e-5 and check.tolerance == 1e-3
    assert check.sizes == ({"rows": 8}, {"rows": 3})
    assert not check.unchecked and not check.is_sensitive


def test_a_wrong_operator_is_named_though_it_is_fused_with_others(monkeypatch):
    def wrong(node):
        return node.map(lambda x: x / (1 + abs(x)), node.input())

    monkeypatch.setitem(implementations(), ("", "Tanh"), wrong)
    with pytest.raises(CheckError, match=r"rows = 8.* Tanh node 'make_b'.*definition of that node"):
        checked(perceptron())


@pytest.mark.parametrize(("weight", "node"), [("w1", "make_d"), ("w2", "make_y")])
def test_a_kernel_that_is_slightly_off_is_named(weight, node):
    with pytest.raises(CheckError, match=rf"is the \w+ node '{node}'.*kernel for it"):
        checked(perceptron(), scaled(perceptron(), weight, 1.001))


def test_a_value_is_found_in_another_layout():
    text = """net (float[1, 4, 6, 5] x) => (float[1, 16, 2, 1] y) {
        a = Conv(x, w1)  b = Relu(a)  y = Conv(b, w2)
    }"""
    proto = parsed(text, w1=(16, 4, 3, 3), w2=(16, 16, 3, 3))
    with pytest.raises(CheckError, match="is the Conv node 'make_y'"):
        checked(proto, scaled(proto, "w2", 1.01))


def test_a_fault_that_only_a_whole_run_has_is_found():
    file, plan = planned(perceptron(4))
    model = model_of(plan)
    run = model.executable.run

    def spoilt(arrays, sizes):
        run(arrays, sizes)
        arrays[-1][2, 5] = np.nan

    model.executable.run = spoilt
    with pytest.raises(CheckError, match=r"'y' is nan at \[2, 5\]"):
        check_model(file, plan, model, references(file, plan, []))


def test_wrong_numbers_behind_right_labels_are_found():
    proto = parsed(
        "net (float[4, 16] x) => (int64[4, 1] y) { a = MatMul(x, w)  y = ArgMax<axis = 1>(a) }",
        w=(16, 8),
    )
    assert checked(proto).error == 0
    with pytest.raises(CheckError, match="'make_a'"):
        checked(proto, scaled(proto, "w", 1.5))


def test_a_step_that_rounding_flips_is_no_fault_but_another_step_is():
    proto = parsed(
        """net (float[4, 16] x) => (float[4, 8] y) {
            a = Mul(x, gain)  b = Floor(a)  y = MatMul(b, w)
        }""",
        gain=np.float32(3),
        w=(16, 8),
    )
    x = np.random.default_rng(0).standard_normal((4, 16), np.float32)
    x[1, 2] = 0.3333333
    check = checked(proto, scaled(proto, "gain", 1 + 3e-7), {"x": x})
    assert check.is_sensitive and check.error > 1e-2
    x[1, 2] = 0.333
    with pytest.raises(CheckError, match="first node"):
        checked(proto, scaled(proto, "gain", 1.002), {"x": x})


def test_half_precision_has_a_wider_tolerance():
    weight = np.random.default_rng(0).standard_normal((16, 8)).astype(np.float16)
    check = checked(
        parsed("net (float16[4, 16] x) => (float16[4, 8] y) { y = MatMul(x, w) }", w=weight)
    )
    assert check.error < 1e-3 < check.tolerance


def test_outputs_of_zeros_check_nothing():
    proto = parsed("net (float[8] x) => (float[8] y) { y = Relu(x) }")
    with pytest.warns(TunecliWarning, match="not checked as a whole.*zero.*--input"):
        check = checked(proto, given={"x": -np.ones(8, np.float32)})
    assert check.unchecked and check.error is None


def test_a_node_that_the_evaluator_cannot_run_is_a_warning():
    built_from = parsed("net (float[8] x) => (float[8] y) { y = Relu(x) }")
    proto = parsed("net (float[8] x) => (float[8] y) { y = com.microsoft.Unheard(x) }")
    with pytest.warns(TunecliWarning, match="cannot run the Unheard node 'make_y'"):
        assert checked(proto, built_from).unchecked


def test_seeded_inputs_suit_their_uses():
    text = """net (int64[b, n] ids, int64[b, n] position_ids, int64[b, n] mask)
    => (float[b, n, 4] y) {
        narrow = Cast<to = 6>(ids)  words = Gather(table, narrow)  places = Gather(at, position_ids)
        y = Add(words, places)
    }"""
    file, plan = planned(parsed(text, table=(7, 4), at=(64, 4)))
    inputs = model_inputs(file, plan, {"b": 2, "n": 40})
    assert set(inputs["ids"].flat) == set(range(7))
    assert (inputs["position_ids"] == np.arange(40)).all()
    assert inputs["mask"].sum(1).tolist() == [32, 31] and inputs["mask"][:, 0].all()


def test_a_mask_of_huge_numbers_hides_no_error():
    expected = np.array([1, 2, -3e38, np.inf, np.nan], np.float32)
    assert difference(expected.copy(), expected).is_within(0)
    for position, value in enumerate([1.01, np.nan, 0, -np.inf, 0]):
        actual = expected.copy()
        actual[position] = value
        assert not difference(actual, expected).is_within(1e-3)


def test_large_integers_must_be_equal():
    assert not difference(np.array([2**60]), np.array([2**60 + 1])).is_within(1e-3)


def test_the_other_sizes_are_some_that_the_model_allows():
    text = """net (float[past] old, float[now] new, float[total] gains) => (float[n] y) {
        all = Concat<axis = 0>(old, new)  end = Shape(all)  used = Slice(gains, start, end)
        y = Mul(all, used)
    }"""
    file, plan = planned(parsed(text, start=np.array([0])))
    sizes = {"past": 40, "now": 20, "total": 60}
    tuned, other = references(file, plan, [{size.name: sizes[size.name] for size in plan.sizes}])
    assert len(tuned.outputs["y"]) == 60 and len(other.outputs["y"]) < 20


def test_a_large_constant_in_a_node_is_checked_too():
    values = ", ".join(["0.5", "2"] * 4096)
    text = f"""net (float[8192] x) => (float[8192] y) {{
        c = Constant<value = float[8192] {{{values}}}>()  y = Mul(x, c)
    }}"""
    assert checked(parsed(text)).error == 0


def test_seeded_indices_may_have_to_point_into_a_batch_of_one():
    text = "net (float[1, 4] x, int64[9, 1] at) => (float[9, 4] y) { y = GatherND(x, at) }"
    assert not checked(parsed(text)).unchecked
