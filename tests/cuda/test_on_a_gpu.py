"""`pytest -m gpu`: what only a real GPU can show. Where there is one, the tests that go through
`support.run_ptx` use it too."""

import os
from time import monotonic

import numpy as np
import pytest
from onnx_texts import perceptron
from primitive_results import graph
from quantised_models import ALL, assert_like_the_file, inputs_of

import tunecli
from fuzz import check_on_gpu
from graph_values import evaluated
from hand_made_plans import assert_close, model_of
from random_models import random_model
from support import ROOT, cli_json
from tunecli import ops, te
from tunecli.backends.choice import device_for
from tunecli.bringup.check import Settings, Status
from tunecli.bringup.plan import all_checks, selected
from tunecli.bringup.pytorch import to_numpy, to_tensor
from tunecli.bringup.run import run_checks
from tunecli.dag.sizes import fixed_at
from tunecli.models.planning import plan_of
from tunecli.records.record import Candidate
from tunecli.reference.case import make_case
from tunecli.runtime.cuda.probe import present_gpu

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not present_gpu(), reason="there is no GPU")]
VISIBLE = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0")}
N = te.var("n")
PRIMITIVES = {
    "scan": (ops.cumsum, ((N,), "float32")),
    "scan of columns": (lambda x: ops.cumsum(x, 0, reverse=True), ((N, 3), "int32")),
    "sort": (ops.sort, ((2, N), "float32")),
    "top k": (lambda x: ops.topk(x, 5), ((3, N), "float16")),
    "scatter": (
        lambda *tensors: ops.scatter(*tensors, mode="add"),
        ((1000, 4), "float32"),
        ((N,), "int64"),
        ((N, 4), "float32"),
    ),
}


@pytest.mark.parametrize("part", ["driver", "calls", "schedules", "tuning"])
def test_a_part_of_the_bring_up(part, tmp_path):
    settings = Settings(tmp_path, small=part == "tuning")
    reports = run_checks(selected(all_checks(), [part]), settings, monotonic() + 120)
    findings = {str(each.check): each.finding for each in reports}
    assert not {name: x.summary for name, x in findings.items() if x.status is Status.FAILED}
    if skipped := {name: x.summary for name, x in findings.items() if x.status is Status.SKIPPED}:
        pytest.skip(f"the others passed, but not these: {skipped}")


@pytest.mark.parametrize("first", range(0, 400, 25))
def test_random_graphs_and_schedules(first):
    for seed in range(first, first + 25):
        check_on_gpu(seed)


@pytest.mark.parametrize("name", PRIMITIVES)
def test_a_primitive_in_many_blocks_at_once(name):
    """The emulator does not see races between blocks."""
    dag = graph(*PRIMITIVES[name])
    executable = device_for("cuda").executable(dag, Candidate([]))
    for n in (5, 4099, 300_001):
        case = make_case(fixed_at(dag, {"n": n}))
        outputs = [expected.poison() for expected in case.expected]
        executable.at([n]).run([*case.inputs, *outputs])
        assert case.mismatch(outputs) is None


@pytest.mark.parametrize("first", range(0, 60, 10))
def test_random_models(first):
    for seed in range(first, first + 10):
        source, inputs = random_model(seed)
        model, expected = model_of(plan_of(source), "cuda"), tuple(evaluated(source, inputs))
        for _ in range(3):  # Launches, then the recording of a graph, and then its replay.
            results = model(**inputs)
            assert_close(results if isinstance(results, tuple) else (results,), expected)


@pytest.mark.filterwarnings("ignore:.*is tuned for")
@pytest.mark.parametrize("form", ALL)
def test_a_quantised_model(form):
    proto = ALL[form]()
    assert_like_the_file(proto, tunecli.compile(proto, target="cuda")(**inputs_of(proto)))


def test_a_tuned_model_takes_tensors_of_any_length(tmp_path):
    pytest.importorskip("torch")
    proto, options = perceptron(), {"sizes": {"rows": 64}}
    on_cpu = tunecli.compile(proto, **options)
    on_gpu = tunecli.compile(proto, target="cuda", seconds=10, log=tmp_path / "log", **options)
    for rows in (64, 64, 64, 0, 1, 5000, 64):
        x = np.random.default_rng(rows).standard_normal((rows, 16), np.float32)
        result = on_gpu(to_tensor(x))
        assert result.is_cuda
        assert_close(to_numpy(result), on_cpu(x))


@pytest.mark.parametrize("file", sorted(ROOT.glob("workloads/*.py")), ids=lambda path: path.stem)
def test_the_examples_tune_and_verify(file, tmp_path):
    options = {"cwd": tmp_path, "env": VISIBLE}
    summary = cli_json("tune", file, "--target", "cuda", "--trials", 16, **options)
    assert all(task["measured"] and not task["errors"] for task in summary["tasks"])
    assert not cli_json("verify", "--require-device", **options)["failed"]
