"""Winograd's convolution: where it applies, its weights, and its error bound."""

import random

import numpy as np
import pytest

import tunecli
from random_rewritable import any_rewrites, random_convolution
from support import CPU, mismatch, module, run
from tunecli import ops, te
from tunecli.choices import Chooser
from tunecli.dag.tensor import dag_of
from tunecli.errors import ScheduleError
from tunecli.records.record import Layout
from tunecli.records.steps import replay, rewrites_of, steps_of
from tunecli.reference.arithmetic import Arithmetic
from tunecli.reference.case import Case, make_case
from tunecli.rewrites import winograd
from tunecli.rewrites.winograd_transforms import Transforms
from tunecli.search.cpu.space import CpuSpace


def convolution(channels=32, size=14, filters=32, taps=3, layout="NCHW", **options):
    is_planar = layout == "NCHW"
    shape = (1, channels, size, size) if is_planar else (1, size, size, channels)
    window = (filters, channels, taps, taps) if is_planar else (taps, taps, channels, filters)
    X, W = te.placeholder(shape, name="X"), te.placeholder(window, name="W")
    return [X, W, ops.conv2d(X, W, padding=taps // 2, layout=layout, **options)]


def step(dag, size):
    return ["PR", len(dag.operations) - 1, 0, f"tunecli.winograd${size}"]


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(("size", "products"), [(2, 16 * 49), (4, 36 * 16)])
def test_the_sketchs_kernel_has_fewer_products_and_equals_numpy(layout, size, products):
    dag = dag_of(convolution(64, filters=64, layout=layout))
    schedule = CpuSpace(dag, CPU).derive(
        Chooser({f"{dag.outputs[0].name} rewritten": f"F({size}, 3)"})
    )
    (summed,) = (op for op in schedule.footprints.programs.values() if op.reducer)
    assert summed.points == products * 64 * 64
    assert mismatch(dag, steps_of(schedule.state), schedule.layout) is None


@pytest.mark.parametrize("seed", range(12))
def test_random_convolutions_equal_numpy(seed):
    dag = random_convolution(rng := random.Random(seed))
    assert mismatch(dag, any_rewrites(rng, dag)) is None


@pytest.mark.parametrize("options", [{"stride": 2}, {"dilation": 2}, {"taps": 5}, {"taps": 1}])
def test_other_windows_are_refused(options):
    dag = dag_of(convolution(**options))
    with pytest.raises(ScheduleError, match="3 taps with a stride of 1"):
        replay(dag, [step(dag, 4)])


def test_a_window_whose_data_also_depend_on_the_tap_alone_is_refused():
    X, W, u = te.placeholder((12,)), te.placeholder((3,)), te.reduce_axis((0, 3))
    dag = dag_of([X, W, te.compute((10,), lambda y: te.sum((X[y + u] + X[u]) * W[u], u))])
    with pytest.raises(ScheduleError, match="3 taps with a stride of 1"):
        replay(dag, [step(dag, 2)])


def test_it_is_not_offered_where_the_transforms_cost_more_than_they_save():
    assert not CpuSpace(dag_of(convolution(channels=3, filters=16)), CPU).required_choices()


def test_the_weights_are_transformed_when_they_are_packed():
    dag = dag_of(convolution(64, filters=64))
    steps = steps_of(CpuSpace(dag, CPU).derive(Chooser()).state)
    (program,) = module(dag, steps, Layout.PREPACKED).programs
    assert program.buffers[1].size >= 36 * 64 * 64 and list(program.packers) == [1]
    assert "W[" not in str(program).partition("def kernel(")[2]
    for layout in (Layout.PLAIN, Layout.PACKED_IN_KERNEL):
        assert mismatch(dag, steps, layout) is None


@pytest.mark.usefixtures("reused_workers")
def test_a_bound_kernel_gives_what_an_unbound_one_does(tmp_path):
    def layer():
        return convolution(64, 8, 64, layout="NHWC")

    kernel = tunecli.tune(layer, trials=0, log=tmp_path / "log.json")
    assert "tunecli.winograd" in (tmp_path / "log.json").read_text()
    case = make_case(dag_of(layer()), arithmetic=Arithmetic(winograd=4))
    x, w = case.inputs
    assert case.mismatch([kernel(x, w)]) is None
    np.testing.assert_array_equal(kernel.bind(W=w)(x), kernel(x, w))
    plain = CpuSpace(dag_of(layer()), CPU, rewrites=False).derive(Chooser())
    assert not rewrites_of(steps_of(plain.state))


DATA = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "signs": lambda rng, shape: rng.choice([-1, 1], shape),
    "positive": lambda rng, shape: rng.uniform(0.5, 1.5, shape),
    "constant": lambda rng, shape: np.full(shape, 0.3),
    "sparse": lambda rng, shape: rng.standard_normal(shape) * (rng.random(shape) < 0.02),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape),
}


def share_of_tolerance(size, channels, data, weights):
    dag, rng = dag_of(convolution(channels, 12, 8, layout="NHWC")), np.random.default_rng(0)
    inputs = [DATA[x](rng, t.shape).astype("float32") for x, t in zip((data, weights), dag.inputs)]
    case = Case.on(dag, inputs, arithmetic=Arithmetic(winograd=size))
    return case.accuracy(run(dag, [step(dag, size)], inputs)).share


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("size", [2, 4])
def test_the_error_is_well_within_its_bound(size, data):
    assert share_of_tolerance(size, 3, data, "normal") < 0.5
    assert share_of_tolerance(size, 64, data, data) < 0.5


def test_the_bound_grows_with_the_channels_where_the_plain_sum_is_exact():
    assert share_of_tolerance(4, 2048, "signs", "signs") < 0.5


def test_the_check_catches_a_coefficient_that_is_off_by_a_thousandth(monkeypatch):
    dag = dag_of(convolution())
    assert make_case(dag, arithmetic=Arithmetic(winograd=4)).power.resolution < 2e-4

    class Faulty(Transforms):
        def result(self, sums):
            return Transforms(self.size, (self.pairs[0] * 1.001, self.pairs[1])).result(sums)

    monkeypatch.setattr(winograd.Transforms, "of", lambda size: Faulty(4, (0.625, 1.5)))
    assert "differ from numpy" in mismatch(dag, [step(dag, 4)])
