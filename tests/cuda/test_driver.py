"""The real driver code, through unmodified cuda-bindings, against the stand-in libcuda.so.1."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import commands
from support import MATMUL, cli, cli_json

CALLS = Path(__file__).parent / "stand_in" / "calls.py"
TUNE = ("tune", MATMUL, "--args", "24,20,40", "--target", "cuda")


@pytest.fixture
def env(stand_in):
    return stand_in


def python(code, cwd, env):
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0 and not done.stderr, done.stderr


def test_a_whole_tune_and_then_its_kernel(env, tmp_path):
    faults = tmp_path / "faults"
    faults.write_text("no-ptx " * 100)  # The builders assemble, so the driver never has to.
    env = env | {"STAND_IN_FAULTS": str(faults)}
    (task,) = cli_json(*TUNE, "--trials", 6, "--require-device", cwd=tmp_path, env=env)["tasks"]
    assert task["measured"] and task["trials"] == 6 and not task["errors"]
    assert "-arch=sm_86" in task["target"] and 1e-6 < task["best_seconds"] < 2e-5
    (cold,) = cli_json("replay", "--flush-l2", cwd=tmp_path, env=env)["records"]
    assert cold["measured"] and cold["seconds"] == pytest.approx(task["best_seconds"], rel=0.01)
    python(
        """if True:
        import numpy as np, tunecli

        a, b = np.arange(480, dtype="f").reshape(24, 20), np.ones((20, 40), "f")
        assert (tunecli.load()(a, b) == a @ b).all()
        """,
        tmp_path,
        env,
    )


def test_calls_keep_to_the_rules_of_contexts_devices_and_streams(stand_in_with_libraries):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", CALLS]
    env = os.environ | stand_in_with_libraries
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and not done.stderr, done.stdout + done.stderr


def test_each_fault_of_the_device_costs_one_trial(env, tmp_path):
    faults = tmp_path / "faults"
    faults.write_text("ok crash ok ok hang refuse ok")  # A new worker loads the baseline again.
    options = {"cwd": tmp_path, "env": env | {"STAND_IN_FAULTS": str(faults)}}
    (task,) = cli_json(*TUNE, "--trials", 6, "--run-timeout", "3s", **options)["tasks"]
    assert task["errors"] == {"runtime": 1, "run_timeout": 1, "compile_device": 1}
    assert task["measured"] and task["trials"] == 6
    shown = commands.cli("inspect", cwd=tmp_path).stdout
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in shown and "ptxas fatal: as asked" in shown


def test_a_shortlist_from_elsewhere_is_measured_first(
    env, tmp_path, brief_evolution, reused_workers
):
    def steps(number):
        return commands.cli_json("inspect", "--record", number, cwd=tmp_path)["shown"][0]["steps"]

    (task,) = commands.cli_json(*TUNE, "--trials", 1, cwd=tmp_path)["tasks"]
    assert not task["measured"]
    assert cli_json(*TUNE, "--trials", 1, cwd=tmp_path, env=env)["tasks"][0]["measured"]
    assert steps(1) == steps(2)
    (replayed,) = cli_json("replay", "--record", 1, "--append", cwd=tmp_path, env=env)["records"]
    assert replayed["measured"] and replayed["recorded_seconds"] is None


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"STAND_IN_VERSION": "11040"}, "driver is too old: it is for CUDA 11.4"),
        ({"STAND_IN_INIT": "803"}, "does not start: CUDA_ERROR_OF_THE_STAND_IN (error 803)"),
    ],
)
def test_a_driver_that_cannot_be_used_is_no_reason_to_estimate(env, tmp_path, setting, message):
    done = cli(*TUNE, cwd=tmp_path, env=env | setting)
    assert done.returncode == 2 and message in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_driver_without_a_device_is_no_gpu(env, tmp_path):
    done = cli(*TUNE, "--require-device", cwd=tmp_path, env=env | {"STAND_IN_INIT": "100"})
    assert done.returncode == 2 and "no CUDA device was found" in done.stderr


def test_a_missing_extra_is_named(env, tmp_path):
    code = f"""if True:
        import importlib.metadata as metadata, pytest, tunecli

        def version(name):
            raise metadata.PackageNotFoundError(name)

        metadata.version = version
        with pytest.raises(tunecli.DeviceError, match="pip install .cuda-bindings"):
            tunecli.tune({str(MATMUL)!r}, target="cuda")
        """
    python(code, tmp_path, env)
