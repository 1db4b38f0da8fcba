import numpy as np
import pytest

import tunecli
from commands import cli, cli_json
from support import SHARED, needs_shared
from tunecli.records.reader import LogReader

pytestmark = pytest.mark.usefixtures("reused_workers")

TEMPLATE = """
from tvm import autotvm, te

@autotvm.template("row_sums")
def row_sums(m=40, k=64):
    cfg = autotvm.get_config()
    cfg.define_knob("lanes", [10, 8, 0])
    lanes = cfg["lanes"].val
    X = te.placeholder((m, k), name="X")
    chunk, lane = te.reduce_axis((0, k // lanes)), te.reduce_axis((0, lanes))
    part = te.compute((m, lanes), lambda i, v: te.sum(X[i, chunk * lanes + v], axis=chunk))
    Y = te.compute((m,), lambda i: te.sum(part[i, lane], axis=lane) , name="Y")
    s = te.create_schedule(Y.op)
    cfg.define_split("rows", m, policy="candidate", candidate=[[-1, 23], [-1, 8]])
    s[part].compute_at(s[Y], cfg["rows"].apply(s, Y, Y.op.axis[0])[0])
    s[part].vectorize(part.op.axis[1])
    return s, [X, Y]

def expected(x):
    return x.sum(axis=1)
"""
REFERENCE = ("--reference", "sums.py:expected")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("template")
    (folder / "sums.py").write_text(TEMPLATE)
    return folder, cli_json("tune", "sums.py", *REFERENCE, cwd=folder)["tasks"][0]


def test_a_wrong_variant_is_recorded_and_the_others_race(run):
    folder, task = run
    assert (task["errors"], task["stopped"]) == (
        {"wrong_answer": 2, "instantiation": 1},
        "exhausted",
    )
    assert task["knobs"]["lanes"] == 8
    records = list(LogReader(folder / "records.json"))
    timed = [record.candidate.variant.knobs["rows"] for record in records if record.seconds]
    assert sorted(timed) == [[-1, 8], [-1, 23]]
    messages = {record.result.error.label: record.result.message for record in records}
    assert "with lanes = 10" in messages["wrong_answer"]
    assert "never reads columns 60 to 63 of X" in messages["wrong_answer"]
    assert "ZeroDivisionError" in messages["instantiation"]


def test_the_log_alone_serves_every_command(run, tmp_path):
    log = run[0] / "records.json"
    x = np.arange(40 * 64, dtype="float32").reshape(40, 64)
    np.testing.assert_array_equal(tunecli.load(log)(x), x.sum(1))
    assert "lanes = 8, rows = " in cli("inspect", log, "--best").stdout
    wrong = [r.number for r in LogReader(log) if r.result.error]
    assert [
        each["record"] for each in cli_json("verify", log, "--all", status=1)["failed"]
    ] == wrong
    cli("inspect", log, "--best", "--output", "best.json", cwd=tmp_path)
    assert cli_json("replay", "best.json", "--append", cwd=tmp_path)["records"][0]["measured"]
    assert len(cli_json("inspect", "best.json", cwd=tmp_path)["tasks"]) == 1
    assert cli_json("export", "best.json", "--output", "out", cwd=tmp_path)["kernels"][0]["files"]
    (tmp_path / "again.py").write_text(cli("inspect", log, "--best", "--show", "python").stdout)
    assert cli_json("verify", "again.py", cwd=tmp_path)["failed"] == []
    with pytest.raises(tunecli.TunecliError, match=r"wrong answer|no definition"):
        tunecli.load(log, record=wrong[0])


def test_with_no_reference_variants_that_disagree_stop_the_run(run, tmp_path):
    done = cli("tune", run[0] / "sums.py", cwd=tmp_path)
    assert done.returncode == 1 and "with lanes = 10 and with lanes = 8" in done.stderr
    assert "--reference" in done.stderr and not list(LogReader(tmp_path / "records.json"))


def test_an_edited_template_keeps_none_of_the_old_definitions(run, tmp_path):
    (tmp_path / "records.json").write_bytes((run[0] / "records.json").read_bytes())
    edited = TEMPLATE.replace("[10, 8, 0]", "[8, 16]").replace("[i, lane],", "[i, lane] * 2,")
    (tmp_path / "sums.py").write_text(edited)
    assert cli_json("tune", "sums.py", "--trials", 4, cwd=tmp_path)["tasks"][0]["errors"] == {}
    x = np.ones((40, 64), "float32")
    np.testing.assert_array_equal(tunecli.load(tmp_path / "records.json")(x), 2 * x.sum(1))


@needs_shared
def test_the_template_that_drops_two_terms(tmp_path):
    file = SHARED / "cases" / "dense_template.py"
    done = cli("tune", file, "--reference", f"{file}:expected", cwd=tmp_path)
    assert done.returncode == 0 and "lanes = 10" in done.stderr
    assert "columns 510 and 511 of X and W" in done.stderr and "fault in tunecli" not in done.stderr
