"""The user's reference beside the best kernel. One that sleeps loses on any machine."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

import tunecli
from commands import cli, cli_json
from support import MATMUL
from tunecli import te, workload
from tunecli.cli.packing import describe_packing
from tunecli.cli.reference import describe
from tunecli.records.record import InputLayout, Layout
from tunecli.tuning import reference_timing
from tunecli.tuning.reference_timing import _TimedFunction
from tunecli.tuning.reports import ReferenceTime

pytestmark = pytest.mark.usefixtures("reused_workers")

REFERENCES = """
import time
def sleepy(a, b):
    time.sleep(0.05)
    return a @ b
def very_slow(a, b):
    time.sleep(0.11)
    return a @ b
"""


@pytest.fixture(autouse=True)
def one_round(monkeypatch):
    monkeypatch.setattr(reference_timing, "_MOST_ROUNDS", 1)


@pytest.fixture
def command(tmp_path):
    (tmp_path / "references.py").write_text(REFERENCES)
    return lambda name: (
        "tune",
        MATMUL,
        "--args",
        "8,8,8",
        "--threads",
        1,
        "--reference",
        f"references.py:{name}",
    )


def test_the_summary_times_the_reference(command, tmp_path):
    (task,) = cli_json(*command("sleepy"), "--trials", 1, cwd=tmp_path)["tasks"]
    comparison = task["reference"]
    assert task["reference_seconds"] >= 0.05 and comparison["in_turns"]
    assert comparison["speed_up"] == task["reference_seconds"] / comparison["kernel_seconds"]


def test_a_slow_reference_is_not_called_again(command, tmp_path, monkeypatch):
    monkeypatch.setattr("tunecli.tuning.task_run._LONG_CALL", 0.1)
    monkeypatch.setattr(reference_timing, "_TimedFunction", None)
    text = cli(*command("very_slow"), "--trials", 1, cwd=tmp_path).stdout
    assert "timed apart" in text and "one call, in the check" in text


def test_an_estimate_is_not_compared(command, tmp_path):
    text = cli(*command("sleepy"), "--trials", 0, cwd=tmp_path).stdout
    assert "reference  not timed" in text and "as fast" not in text


def test_a_loss_is_warned_of_with_what_was_not_alike(monkeypatch):
    @workload
    def bytes_by_weights():
        X, W = te.placeholder((16, 8), "int8", name="X"), te.placeholder((32, 8), "int8", name="W")
        r = te.reduce_axis((0, 8), name="r")

        def term(i, j):
            return te.sum(X[i, r].astype("int32") * W[j, r].astype("int32"), axis=r)

        return [X, W, te.compute((16, 32), term, attrs={"layout_free_placeholders": [W]})]

    call = tunecli.Kernel.__call__
    monkeypatch.setattr(tunecli.Kernel, "__call__", lambda *x: time.sleep(0.1) or call(*x))
    # In int8 the reference would overflow, and so do other work.
    with pytest.warns(tunecli.TunecliWarning, match="slower than its reference.*packing W.*64-bit"):
        tunecli.tune(bytes_by_weights, trials=1, threads=1, reference=lambda x, w: x @ w.T)


@pytest.mark.parametrize(("steady", "verb"), [(True, "is"), (False, "seems")])
def test_the_summary_says_plainly_that_the_kernel_loses(steady, verb):
    report = SimpleNamespace(definition=SimpleNamespace(reference=np.add), best=True)
    report.reference = ReferenceTime(1e-3, 2e-3, True, ["a caveat"], steady)
    assert describe(report) == (
        f"the kernel {verb} slower than the reference, and takes 2.00x as long: 2.00 ms to the "
        "reference's 1.00 ms, called from Python in turns; a caveat"
    )


@pytest.mark.parametrize(("seconds", "standing"), [(2, "faster"), (1.02, "tie"), (0.9, "slower")])
def test_close_times_tie(seconds, standing):
    assert ReferenceTime(seconds, 1, True, []).standing == standing


def test_a_reference_that_changes_its_input_always_gets_the_original():
    given, seen = np.ones(4), set()

    def doubled(x):
        seen.add(x.sum())
        x *= 2
        return x

    timed = _TimedFunction(doubled, [given])
    timed.take_turn()
    assert seen == {4} and given.sum() == 4 and not timed.returns_views


def test_a_view_is_noticed():
    assert _TimedFunction(np.transpose, [np.ones((2, 3))]).returns_views
    assert not _TimedFunction(np.negative, [np.ones((2, 3))]).returns_views


def test_packing_is_explained_once_for_all_inputs_and_tasks():
    ahead, plain = InputLayout(Layout.PREPACKED), InputLayout(Layout.PLAIN, "why")
    assert describe_packing([{"V": ahead, "W": ahead}] * 3) == (
        "V and W are packed outside the time; kernel.bind(V=..., W=...) packs them once"
    )
    assert describe_packing([{"W": plain}, {"W": ahead}]).splitlines()[0] == (
        "W (in 1 of 2 kernels) is read as it is: why"
    )
