"""`pytest -m gpu`: what only a real device can show."""

import os
import random

import numpy as np
import pytest

import tunecli
from random_programs import random_dag
from support import MATMUL, ROOT, cli_json, matmul
from tunecli.backends.choice import device_for
from tunecli.records.record import Candidate
from tunecli.records.steps import steps_of
from tunecli.reference.case import make_case
from tunecli.runtime.cuda.probe import present_gpu
from tunecli.search.choices import Chooser

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not present_gpu(), reason="there is no GPU")]
VISIBLE = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0")}


def test_the_sketch_on_random_graphs():
    device = device_for("cuda")
    for seed in range(200):
        rng = random.Random(seed)
        dag = random_dag(rng)
        steps = steps_of(device.space(dag).derive(Chooser({}, rng)).state)
        case = make_case(dag)
        outputs = [expected.poison() for expected in case.expected]
        device.executable(dag, Candidate(steps)).run([*case.inputs, *outputs])
        assert case.mismatch(outputs) is None, seed


@pytest.mark.parametrize("file", sorted(ROOT.glob("workloads/*.py")), ids=lambda path: path.stem)
def test_the_examples_tune_and_verify(file, tmp_path):
    options = {"cwd": tmp_path, "env": VISIBLE}
    summary = cli_json("tune", file, "--target", "cuda", "--trials", 16, **options)
    assert all(task["measured"] and not task["errors"] for task in summary["tasks"])
    assert not cli_json("verify", "--require-device", **options)["failed"]


def test_a_cold_cache_can_be_asked_for(tmp_path):
    options = {"cwd": tmp_path, "env": VISIBLE}
    cli_json("tune", MATMUL, "--args", "1,512,512", "--target", "cuda", "--trials", 4, **options)
    assert cli_json("replay", "--flush-l2", **options)["records"][0]["measured"]


def test_pytorch_tensors_stay_on_the_device():
    torch = pytest.importorskip("torch")
    kernel = tunecli.tune(matmul, target="cuda", trials=4, require_device=True)
    a, b = torch.randn(24, 20, device="cuda"), torch.randn(40, 20, device="cuda").T
    c = kernel(a, b)
    assert c.is_cuda and kernel(a, b, out=c) is c
    np.testing.assert_allclose(c.cpu().numpy(), a.cpu().numpy() @ b.cpu().numpy(), atol=1e-4)
