"""The real driver code, through unmodified cuda-bindings, against the stand-in libcuda.so.1."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import commands
from support import MATMUL, cli, cli_json

STAND_IN = Path(__file__).parent / "stand_in"
TUNE = ("tune", MATMUL, "--args", "24,20,40", "--target", "cuda")

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc") or not find_spec("cuda"),
    reason="the stand-in driver needs Linux, a C compiler and cuda-bindings",
)


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", STAND_IN / "libcuda.c"]
    subprocess.run([*command, "-o", folder / "libcuda.so.1"], check=True)
    paths = f"{folder}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    return {"LD_LIBRARY_PATH": paths, "PYTHONPATH": str(STAND_IN)}


def python(code, cwd, env):
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0 and not done.stderr, done.stderr


def test_a_whole_tune_and_then_its_kernel(env, tmp_path):
    (task,) = cli_json(*TUNE, "--trials", 6, "--require-device", cwd=tmp_path, env=env)["tasks"]
    assert task["measured"] and task["trials"] == 6 and not task["errors"]
    assert "-arch=sm_86" in task["target"] and 1e-6 < task["best_seconds"] < 2e-5
    (cold,) = cli_json("replay", "--flush-l2", cwd=tmp_path, env=env)["records"]
    assert cold["measured"] and cold["seconds"] == pytest.approx(task["best_seconds"], rel=0.01)
    python(
        """if True:
        import numpy as np, pytest, tunecli
        from concurrent.futures import ThreadPoolExecutor
        from lender import OnGpu
        from stand_in_driver import State

        a, b = np.arange(480, dtype="f").reshape(24, 20), np.ones((20, 40), "f")
        kernel = tunecli.load()
        assert (kernel(a, b) == a @ b).all()
        assert (ThreadPoolExecutor().submit(kernel.bind(B=b), a).result() == a @ b).all()
        assert (kernel(OnGpu(a, offset=4), b).get() == a @ b).all()

        kernel, arrays = tunecli.load(), [OnGpu(x) for x in (a, b, 0 * a @ b)]
        for array in arrays[:2]:
            State.memory.view(array.address, array.host.nbytes).flags.writeable = False
        before = State.memory.allocate(1)
        assert kernel(*arrays[:2], out=arrays[2]) is arrays[2]
        copies = (State.memory.allocate(1) - before >> 40) - 1
        assert copies <= 1 and (arrays[2].get() == a @ b).all()  # One, if the sum is split.
        with pytest.raises(tunecli.ArgumentError, match="A must be float32 of shape"):
            kernel(arrays[1], arrays[1])
        """,
        tmp_path,
        env,
    )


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
        with pytest.raises(tunecli.DeviceError, match=r"tunecli\\[cuda\\]"):
            tunecli.tune({str(MATMUL)!r}, target="cuda")
        """
    python(code, tmp_path, env)
