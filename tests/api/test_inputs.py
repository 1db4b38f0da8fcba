import numpy as np
import pytest

import tunecli
from commands import cli
from support import (
    CPU,
    MATMUL,
    SHARED,
    emulated_mismatch,
    gpu_binary,
    matmul,
    mismatch,
    needs_shared,
    run,
)
from tunecli import te
from tunecli.choices import Chooser
from tunecli.dag.serial import dag_to_json
from tunecli.dag.sizes import fixed_at
from tunecli.dag.tensor import dag_of
from tunecli.frontend.loader import _run
from tunecli.records.reader import LogReader
from tunecli.records.steps import steps_of
from tunecli.reference.case import Case, make_cases
from tunecli.search.cpu.space import CpuSpace
from tunecli.search.cuda.space import GpuSpace
from tunecli.target.gpu import typical_gpu
from tunecli.validation.checker import Checker
from tunecli.validation.inputs import given_inputs
from tunecli.validation.user_reference import disagreement

pytestmark = pytest.mark.usefixtures("reused_workers")

AWKWARD = _run(SHARED / "cases" / "awkward.py") if SHARED.is_dir() else ({}, [])
REPORTED = _run(SHARED / "cases" / "reported.py") if SHARED.is_dir() else ({}, [])


def narrow_domain():
    X = te.placeholder((64,), name="X")
    return [X, te.compute((64,), lambda i: te.sqrt(X[i] - 1000), name="Y")]


def test_data_that_checks_nothing_is_said_to_and_the_users_own_cures_it(recwarn):
    with pytest.warns(tunecli.TunecliWarning, match="only 0% .* --input"):
        tunecli.verify(narrow_domain)
    given = {"X": np.linspace(1000, 2000, 64)}
    with pytest.raises(tunecli.CheckError, match="differ from the reference"):
        tunecli.verify(narrow_domain, inputs=given, reference=lambda x: np.sqrt(x - 1001))
    assert not recwarn


def test_an_input_from_a_file_is_named_in_the_record(tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(np.ones((8, 4), ">f8")))
    done = cli("tune", MATMUL, "--args", "8,4,8", "--trials", 1, "--input", "A=a.npy", cwd=tmp_path)
    assert done.returncode == 0 and next(iter(LogReader(tmp_path / "records.json"))).inputs == ["A"]


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"X": np.ones(3)}, "no input named 'X'; the inputs are A, B"),
        ({"A": np.ones(3)}, r"has the shape \(3,\), not \(24, 20\)"),
        ({"A": np.full((24, 20), 300)}, "int64, with values that are no int8"),
        ({"A": "missing.npy"}, "cannot read missing.npy"),
        ({"A": __file__}, "is not one array of numbers"),
    ],
)
def test_data_that_does_not_fit_is_refused(inputs, words):
    with pytest.raises(tunecli.WorkloadError, match=words):
        given_inputs(inputs, [dag_of(matmul(dtype="int8"))])


def test_a_winner_that_fails_on_fresh_data_loses_its_place(tmp_path, monkeypatch):
    fresh, seeds = Checker.fresh_setup, []

    def wrong_at_first(checker, dag, seed, arithmetic):
        seeds.append(seed)
        if len(seeds) > 1:
            return fresh(checker, dag, seed, arithmetic)
        (case,) = make_cases(dag, seed)
        case.inputs[0][0, 0] += 1
        return checker._device.trial_setup(dag_to_json(dag), [case])

    monkeypatch.setattr(Checker, "fresh_setup", wrong_at_first)
    tunecli.tune(matmul, trials=3, log=tmp_path / "log.json")
    *records, failed = LogReader(tmp_path / "log.json")
    (verdict,) = tunecli.verify(tmp_path / "log.json")
    assert seeds == [1, 1] and failed.result.error.label == "wrong_answer"
    assert records[verdict.record - 1].candidate.identity != failed.candidate.identity


@needs_shared
@pytest.mark.parametrize("workload", AWKWARD[1], ids=lambda workload: workload.name)
def test_awkward_workloads_give_what_is_expected_on_both_devices(workload):
    dag, names = workload.define().dag, AWKWARD[0]
    cases = make_cases(dag)
    if special := names["INPUTS"].get(workload.name):
        arrays = special(np.random.default_rng(0))
        cases = [Case.on(dag, [a.astype(t.dtype.value) for a, t in zip(arrays, dag.inputs)])]
    assert disagreement(cases, names["EXPECTED"][workload.name]) is None
    on_cpu, on_gpu = CpuSpace(dag, CPU), GpuSpace(dag, typical_gpu(80))
    for case in cases:
        assert mismatch(dag, steps_of(on_cpu.derive(Chooser()).state), case=case) is None
    if max(op.points for op in dag.computes) < 2e6:
        binary = gpu_binary(dag, steps_of(on_gpu.derive(Chooser()).state))
        assert emulated_mismatch(binary, cases[0]) is None


@needs_shared
@pytest.mark.parametrize("workload", REPORTED[1], ids=lambda workload: workload.name)
def test_reported_workloads_give_the_right_values(workload):
    dag, names = fixed_at(workload.define().dag, {"b": 3}), REPORTED[0]
    inputs = make_cases(dag)[0].inputs
    if special := names["INPUTS"].get(workload.name):
        arrays = special(np.random.default_rng(0))
        inputs = [np.asarray(a).astype(t.dtype.value) for a, t in zip(arrays, dag.inputs)]
    wide = [a.astype("int64" if a.dtype.kind in "iu" else "float64") for a in inputs]
    expected = names["EXPECTED"][workload.name](*wide)
    (result,) = run(dag, steps_of(CpuSpace(dag, CPU).derive(Chooser()).state), inputs)
    share = {"float16": 1e-3, "float32": 1e-5, "float64": 1e-15}.get(result.dtype.name, 0)
    np.testing.assert_allclose(result, expected, share, share * np.abs(expected).max())
    binary = gpu_binary(dag, steps_of(GpuSpace(dag, typical_gpu(80)).derive(Chooser()).state))
    assert emulated_mismatch(binary, Case.on(dag, inputs)) is None
