"""A backward pass as a workload: tuned into a log, and found there by the forward kernel."""

import numpy as np
import pytest

import tunecli
from commands import cli, cli_json
from support import ROOT
from tunecli.api.gradients import backward_kernel
from tunecli.errors import RecordError
from tunecli.frontend.backward import backward_definition
from tunecli.frontend.loader import load_workloads

pytestmark = pytest.mark.usefixtures("reused_workers")

SOURCE = """
from tunecli import ops, te, workload

@workload
def layer(width=2):
    X, W = te.placeholder((te.var("n"), 4), name="X"), te.placeholder((width, 4), name="W")
    return [X, W, ops.dense(X, W)]
"""
X, W, SEED = (np.arange(a * b, dtype="float32").reshape(a, b) for a, b in ((5, 4), (3, 4), (5, 3)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory, reused_workers):
    folder = tmp_path_factory.mktemp("backward")
    (folder / "layer.py").write_text(SOURCE)
    flags = "--backward --args 3 --size n=2 --trials 0"
    tasks = cli_json("tune", "layer.py", *flags.split(), cwd=folder)["tasks"]
    assert [task["unchecked"] for task in tasks] == [None, None]
    return folder


def test_the_kernel_takes_its_backward_pass_from_its_log(folder, monkeypatch):
    monkeypatch.delattr("tunecli.tuning.on_demand.first_choice_records")
    kernel = tunecli.load(folder / "records.json")
    of_x, of_w = backward_kernel(kernel, [0, 1])(X, W, SEED)
    assert np.array_equal(of_x, SEED @ W) and np.array_equal(of_w, SEED.T @ X)


def test_a_bound_kernel_gets_a_first_choice_for_its_open_input_and_leaves_the_log(folder):
    log = folder / "records.json"
    before, kernel = log.read_bytes(), tunecli.load(log).bind(W=W)
    assert np.array_equal(backward_kernel(kernel, [0])(X, SEED), SEED @ W)
    assert log.read_bytes() == before


def test_it_is_loaded_and_exported_like_any_workload(folder, tmp_path):
    kernel = tunecli.load(folder / "records.json", tunecli.backward(f"{folder}/layer.py:layer"))
    assert [x.name for x in kernel.outputs] == ["grad_X", "grad_W"]
    exported = cli_json("export", "-o", tmp_path, cwd=folder)["kernels"]
    assert [each["name"] for each in exported] == ["layer", "layer_backward"]


@pytest.mark.parametrize("file", ["tiled_by_hand.py", "embedding_bag.py"])
def test_the_function_and_the_flag_define_one_task(file):
    (forward,) = load_workloads(str(ROOT / "workloads" / file))
    by_flag, by_function = backward_definition(forward.define()), tunecli.backward(forward).define()
    assert by_flag.task("llvm", None) == by_function.task("llvm", None)


def test_wrt_chooses_the_gradients_and_their_order(folder):
    dag = tunecli.backward(f"{folder}/layer.py", ["W", "X"]).define([3]).dag
    assert [(x.name, x.varies) for x in dag.outputs] == [("grad_W", False), ("grad_X", True)]


def test_a_backward_pass_that_would_be_lost_is_not_tuned(folder):
    with pytest.raises(RecordError, match="backward= needs log="):
        tunecli.tune(f"{folder}/layer.py", backward=True)


def test_a_workload_without_one_stops_the_command_before_any_tuning(tmp_path):
    (tmp_path / "layer.py").write_text(SOURCE.replace("dense(X, W)", "dense(X, W) > 0"))
    done = cli("tune", "layer.py", "--backward", cwd=tmp_path)
    assert done.returncode == 2 and "workload layer: there is no float output" in done.stderr
    assert not (tmp_path / "records.json").exists()
