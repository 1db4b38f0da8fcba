"""`inspect`, `replay` and `verify`."""

import json

import pytest

from commands import cli, cli_json
from support import MATMUL, SHARED, needs_shared
from tunecli.cli.explanation import explain
from tunecli.frontend.definitions import Definitions, is_source
from tunecli.records.reader import LogReader
from tunecli.records.record import Candidate, Record, Result, Task

pytestmark = pytest.mark.usefixtures("reused_workers")

LOGS = SHARED / "public-logs"


def from_tvm(steps, cost=0.001, key='["matmul", 16, 16, 16]', error=0):
    task = [key, "llvm -keys=cpu -link-params=0", [8, 64, 64, 0, 0, 0, 0, 0], "", 1, []]
    return json.dumps({"i": [task, [[], steps]], "r": [[cost], error, 1, 1], "v": "v0.6"}) + "\n"


def test_the_commands_agree_on_the_best(tuned, first_run):
    (task,) = cli_json("inspect", cwd=tuned)["tasks"]
    assert (task["records"], task["best_seconds"]) == (10, first_run[1]["tasks"][0]["best_seconds"])
    (replayed,) = cli_json("replay", cwd=tuned)["records"]
    assert (replayed["record"], replayed["recorded_seconds"]) == (
        task["best_record"],
        task["best_seconds"],
    )
    assert replayed["measured"] and replayed["seconds"] > 0
    assert cli_json("verify", "--all", cwd=tuned) == {"checked": 10, "failed": [], "sampled": []}


@pytest.mark.parametrize(
    ("form", "words"),
    [
        ("steps", "vector unit, bytes"),
        ("loops", "+= A"),
        ("python", "s = te.create_schedule([C.op])"),
        ("ir", "def compute(A, B, C):"),
        ("llvm", "define void @compute"),
        ("asm", "compute:"),
    ],
)
def test_each_form_of_a_record(tuned, form, words):
    assert words in cli("inspect", "--record", 1, "--show", form, cwd=tuned).stdout


def test_replay_appends_its_measurements(tuned):
    replayed = cli_json("replay", "--top", 2, "--append", cwd=tuned)["records"]
    appended = list(LogReader(tuned / "records.json"))[10:]
    assert [record.seconds for record in appended] == [each["seconds"] for each in replayed]


def test_distilling_keeps_the_best_of_each_task_and_never_overwrites(tuned):
    (tuned / "tvm.json").write_text(from_tvm([], 0.2) + (best := from_tvm([["AN", 2, 0, 3]], 0.1)))
    cli_json("inspect", "records.json", "tvm.json", "--best", "--output", "best.json", cwd=tuned)
    before, after = (
        cli_json("inspect", log, cwd=tuned)["tasks"] for log in ("records.json", "best.json")
    )
    assert [task["best_seconds"] for task in after] == [before[0]["best_seconds"], 0.1]
    assert json.loads((tuned / "best.json").read_text().splitlines()[-1]) == json.loads(best)
    done = cli("inspect", "tvm.json", "--best", "--output", "./tvm.json", cwd=tuned)
    assert done.returncode == 2 and "one of the inputs" in done.stderr


def test_portable_records_have_no_hints(tmp_path):
    (tmp_path / "records.json").write_text(
        from_tvm([["AN", 2, 0, 3], ["PR", 2, 2, "tunecli.lanes"]])
    )
    cli_json("inspect", "--output", "plain.json", "--portable", cwd=tmp_path)
    assert [r.candidate.steps for r in LogReader(tmp_path / "plain.json")] == [[["AN", 2, 0, 3]]]


def test_a_record_that_does_not_fit_names_its_step(tmp_path):
    (tmp_path / "records.json").write_text(from_tvm([]) + from_tvm([["CR", 2], ["AN", 5, 0, 3]]))
    assert "--workload FILE.py" in cli("verify", cwd=tmp_path).stderr
    verified = cli_json("verify", "--all", "--workload", MATMUL, cwd=tmp_path, status=1)
    ((failed,), checked) = verified["failed"], verified["checked"]
    assert (checked, failed["record"]) == (2, 2) and 'step 1, ["AN", 5, 0, 3]' in failed["reason"]
    replayed = cli_json("replay", "--all", "--workload", MATMUL, cwd=tmp_path, status=1)["records"]
    assert [each["seconds"] is None for each in replayed] == [False, True]


def test_tune_starts_from_tvms_best_and_leaves_its_lines(tmp_path):
    text = from_tvm([["AN", 2, 0, 1]], 0.2) + from_tvm([["AN", 2, 1, 2]], 1e-12).strip()
    (tmp_path / "records.json").write_text(text)
    (task,) = cli_json("tune", MATMUL, "--args", "16,16,16", "--trials", 3, cwd=tmp_path)["tasks"]
    assert (tmp_path / "records.json").read_text().startswith(text + "\n")
    assert list(LogReader(tmp_path / "records.json"))[2].candidate.steps == [["AN", 2, 1, 2]]
    assert task["best_seconds"] > 1e-12


def test_standard_input_bad_lines_and_hostile_names():
    text = "Title\n" + from_tvm([], key='["[bold]\\u001b[2J"]') + from_tvm([], 1e10, error=7)
    done = cli("inspect", "-", input=text)
    assert "[bold]\\x1b[2J" in done.stdout and "1 run_timeout" in done.stdout
    assert "line 1 of standard input was skipped: it is not a record" in done.stderr


def test_verify_takes_a_workload_file():
    assert cli_json("verify", MATMUL, "--args", "9,9,9")["checked"] > 2


@needs_shared
def test_forum_records_decode_with_and_without_a_definition():
    log, workload = SHARED / "cases/pasted_from_a_forum.json", SHARED / "ansor-corpus/softmax_1x10"
    assert cli_json("inspect", log)["records"] == 3
    shown = " ".join(cli("inspect", log, "--record", 1).stdout.split())
    assert (
        '["AN", 4, 0, 6] bind loop 0 of stage 4 to threadIdx.x' in shown and "warp size 32" in shown
    )
    spec = workload / "workload.py"
    loops = cli("inspect", log, "--best", "--show", "loops", "--workload", spec, "--args", "1,10")
    assert "threadIdx.x for i0@i1@ in range(10):" in loops.stdout


@needs_shared
def test_a_public_log_replays():
    log = LOGS / "tvm_matmul_add_128_llvm_v02.json"
    assert cli_json("replay", log, "--workload", LOGS / "workloads.py")["records"][0]["seconds"] > 0


def test_a_portable_log_gives_no_librarys_time_to_an_empty_schedule(tmp_path):
    library = from_tvm([["PR", 2, 0, "tunecli.library$cblas"]])
    (tmp_path / "records.json").write_text(library + from_tvm([["AN", 2, 0, 3]]))
    done = cli("inspect", "--best", "--output", "plain.json", "--portable", cwd=tmp_path)
    assert [r.candidate.steps for r in LogReader(tmp_path / "plain.json")] == [[["AN", 2, 0, 3]]]
    assert "cannot call a library" in done.stderr


def test_an_estimate_has_no_time_of_zero():
    record = Record(Task('["f"]', "llvm"), Candidate([]), Result.estimated(2e-3))
    fields = dict(explain(record, Definitions(), None, "log").fields)
    assert "estimated at 2.00 ms" in fields["time"] and not fields["trial took"]


def test_a_python_file_may_end_in_capitals():
    assert is_source("WORK.PY") and is_source("WORK.PY:f") and not is_source("a.py.json")
