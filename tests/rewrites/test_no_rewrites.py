"""What the commands say of a rewrite, and the option that turns rewrites off."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import tunecli
from commands import cli, cli_json
from tunecli import te
from tunecli.api.exporting import export
from tunecli.errors import RecordError, ScheduleError
from tunecli.records.reader import LogReader
from tunecli.records.record import Candidate, Result
from tunecli.records.steps import rewrites_of
from tunecli.records.writer import LogWriter

pytestmark = pytest.mark.usefixtures("reused_workers")

WORKLOAD = """
from tunecli import ops, te, workload

@workload
def causal():
    inputs = [te.placeholder((64, 8), name=name) for name in "QKV"]
    return [*inputs, ops.attention(*inputs, causal=True)]
"""
TUNE = ("tune", "causal.py", "--threads", 1)


@pytest.fixture(scope="module")
def first_trial(tmp_path_factory):
    """The first trial is the one with the rewrite, which the space requires."""
    folder = tmp_path_factory.mktemp("rewritten")
    (folder / "causal.py").write_text(WORKLOAD)
    return folder, cli(*TUNE, "--trials", 1, cwd=folder).stdout


@pytest.fixture
def rewritten(first_trial, tmp_path):
    return shutil.copytree(first_trial[0], tmp_path / "copy")


@pytest.fixture
def both(rewritten):
    """Record 2 has no steps, and is far slower than record 1."""
    (best,) = LogReader(log := rewritten / "records.json")
    plain = Candidate([])
    LogWriter(log).append(replace(best, candidate=plain, result=Result([9.0]), retiming=None))
    return rewritten


def test_the_summaries_name_the_rewrite(first_trial):
    folder, summary = first_trial
    for text in (summary, cli("inspect", cwd=folder).stdout):
        assert "online softmax, which changes the arithmetic" in text
    shown = cli_json("inspect", "--best", cwd=folder)
    assert shown["tasks"][0]["rewrites"] == shown["shown"][0]["rewrites"] == ["online_softmax"]


def test_tuning_without_rewrites_neither_tries_one_nor_lets_an_earlier_one_win(rewritten):
    log = rewritten / "records.json"
    (task,) = cli_json(*TUNE, "--trials", 0, "--no-rewrites", cwd=rewritten)["tasks"]
    assert (task["best_record"], task["rewrites"]) == (2, [])
    assert [bool(rewrites_of(x.candidate.steps)) for x in LogReader(log)] == [True, False]


def test_export_without_rewrites_takes_the_best_record_that_has_none(both):
    for flags, number in (((), 1), (("--no-rewrites",), 2)):
        (kernel,) = cli_json("export", "--output", "out", *flags, cwd=both)["kernels"]
        assert kernel["record"] == number
    with pytest.raises(RecordError, match="record 1 uses online_softmax"):
        export(both / "records.json", output=both / "out", record=1, rewrites=False)


def test_a_kernel_loaded_without_rewrites_reads_the_hidden_values(both):
    q, k, v = np.ones((3, 64, 8), "float32")
    v[63] = np.nan
    for rewrites in (True, False):
        result = tunecli.load(both / "records.json", rewrites=rewrites)(q, k, v)
        assert np.isfinite(result[0]).all() == rewrites


def test_a_log_of_rewrites_alone_has_no_kernel_without_them(rewritten):
    with pytest.raises(RecordError, match="tune with --no-rewrites"):
        tunecli.load(rewritten / "records.json", rewrites=False)
    refused = cli("inspect", "--best", "--portable", "--output", "new.json", cwd=rewritten)
    assert refused.returncode and "no record to write" in refused.stderr


def test_a_portable_log_falls_back_to_the_best_record_without_a_rewrite(both):
    done = cli("inspect", "--best", "--portable", "--output", "new.json", cwd=both)
    assert "record 2 is copied in place of 1" in done.stderr
    assert [record.candidate.steps for record in LogReader(both / "new.json")] == [[]]


def test_the_printed_workload_has_the_rewritten_stages_and_the_same_result(rewritten):
    text = cli("inspect", "--best", "--show", "python", cwd=rewritten).stdout
    (rewritten / "printed.py").write_text(text)
    assert "comm_reducer" in text
    inputs = np.random.default_rng(0).standard_normal((3, 64, 8), "float32")
    printed = tunecli.tune(rewritten / "printed.py", trials=0, threads=1)
    np.testing.assert_array_equal(
        printed(*inputs), tunecli.load(rewritten / "records.json")(*inputs)
    )


def test_a_schedule_by_hand_cannot_have_a_rewrite():
    x, k = te.placeholder((4, 4)), te.reduce_axis((0, 4))
    top = te.compute((4,), lambda i: te.max(x[i, k], axis=k))
    with pytest.raises(ScheduleError, match="replaces stages"):
        te.create_schedule(top.op)[top].pragma(top.op.axis[0], "tunecli.online_softmax$1")
