"""A check stays sharp in a deep graph, and says so when it is not."""

import re
from functools import cache

import numpy as np
import pytest

import fuzz
import tunecli
from commands import cli, cli_json
from deep_graphs import Net, perceptron, transformer
from support import matmul, mismatch
from tunecli import ops, te
from tunecli.backends.choice import device_for
from tunecli.dag.tensor import dag_of
from tunecli.frontend.workload import Workload
from tunecli.reference.case import make_case
from tunecli.stopwatch import Stopwatch
from tunecli.validation.checker import Checker
from tunecli.validation.user_reference import disagreement

NETS = {
    "perceptron": perceptron,
    "perceptron with biases and a select": lambda: perceptron(
        width=128, bias=True, activation=Net.leaky_relu
    ),
    "perceptron in float16": lambda: perceptron(width=128, dtype="float16"),
    "transformer": lambda: transformer(4, 32, 16),
    "transformer in float16": lambda: transformer(3, 32, 16, "float16"),
    "transformer that scales itself": lambda: transformer(3, 32, 16, norm_first=True, scaled=True),
}


@cache
def prepared(name):
    net = NETS[name]()
    dag = dag_of(net.tensors)
    return net, dag, make_case(dag)


@pytest.mark.parametrize("name", NETS)
def test_only_the_right_result_passes_in_a_deep_graph(name):
    net, dag, case = prepared(name)
    right = net.reference()
    assert disagreement([case], right) is None and mismatch(dag, [], case=case) is None
    for factor in (0, 1.01):
        assert disagreement([case], lambda *xs, factor=factor: right(*xs) * factor)
    assert case.power.resolution < 2e-3 and not (case.power.weakness or case.power.hidden)


@pytest.mark.parametrize("name", [name for name in NETS if "float16" not in name])
def test_a_fault_of_a_hundredth_in_any_one_stage_is_caught(name):
    def fault(values):
        return values * (1 + 0.01 * np.cos(np.arange(values.size).reshape(values.shape)))

    net, _, case = prepared(name)
    passing = [n for n in range(net.stages) if not disagreement([case], net.reference(n, fault))]
    assert passing == []


def test_the_stated_resolution_is_what_the_check_has():
    net, _, case = prepared("perceptron")
    right = net.reference()(*(x.astype(float) for x in case.inputs))
    passing = [
        np.mean(case.expected[0].admits(right * (1 + times * case.power.resolution)))
        for times in (0.2, 20)
    ]
    assert passing[0] > 0.95 and passing[1] < 0.1


CHAOS = """
from tunecli import te, workload

@workload
def chaos():
    X = Y = te.placeholder((300,), name="X")
    for _ in range(6):
        Y = te.compute((300,), lambda i: te.sin(Y[i] * 99), name="Y")
    return [X, Y]
"""


def test_a_tolerance_as_large_as_the_result_is_said_to_check_nothing(tmp_path, reused_workers):
    (tmp_path / "chaos.py").write_text(CHAOS)
    done = cli("tune", "chaos.py", "--trials", 1, cwd=tmp_path)
    assert re.search("not checked +the tolerance of Y is as large as its values", done.stdout)
    assert "numpy's result" not in done.stdout and "is not checked" in done.stderr
    verified = cli_json("verify", cwd=tmp_path)
    assert verified["checked"] == 0 and "as large as" in verified["unchecked"][0]["reason"]


def test_a_result_of_zeros_checks_nothing():
    X = te.placeholder((9,), name="X")
    assert "all zeros" in make_case(dag_of([X, ops.relu(X - 1000)])).power.weakness


def test_a_stage_whose_faults_fade_is_named():
    X = Y = te.placeholder((64,), name="X")
    for n in range(20):
        Y = te.compute((64,), lambda i, Y=Y: Y[i] * 0.1 + 1, name=f"T{n}")
    assert make_case(dag_of([X, Y])).power.hidden == "T0"


def test_a_reference_may_round_temporaries_that_kernels_keep_wide():
    def layers():
        A, B, C = matmul(16, 64, 64, "float16")
        W = te.placeholder((64, 64), "float16")
        return [A, B, W, ops.matmul(C, W)]

    def prepare(factor):
        def rounding(a, b, w):
            return (a.astype(float) @ b).astype("float16").astype(float) @ w * factor

        definition = Workload(layers, reference=rounding).define()
        Checker(definition, device_for("llvm"), Stopwatch()).prepare(0)

    with pytest.warns(tunecli.TunecliWarning, match="only if that rounds 16-bit temporaries"):
        prepare(1)
    with pytest.raises(tunecli.CheckError):
        prepare(1.05)


def test_a_cast_that_overflows_float16_is_no_fault():
    X = te.placeholder((4000,), name="X")
    Y = te.compute(
        X.shape, lambda i: te.tanh((X[i] * 4e4).astype("float16").astype("float32") / 1e5)
    )
    case = make_case(dag := dag_of([X, Y]))
    assert (np.abs(case.expected[0].value) == 1).sum() > 100 and mismatch(
        dag, [], case=case
    ) is None


@pytest.mark.parametrize("seed", range(1495, 1510))
def test_the_fuzzer_raises_no_false_alarm(seed):
    fuzz.check(seed)
