import json
import os
import pty
import signal
import subprocess
import sys

import pytest

from commands import cli, cli_json
from support import MATMUL, ROOT
from tunecli.cli.options import Duration, parse_arguments
from tunecli.frontend.loader import load_workloads
from tunecli.records.reader import LogReader

pytestmark = pytest.mark.usefixtures("reused_workers")

SMALL = (MATMUL, "--args", "48,32,40")


def test_json_has_the_promised_fields(first_run):
    (task,) = first_run[1]["tasks"]
    assert (task["workload"], task["trials"], task["errors"]) == ('["matmul", 48, 32, 40]', 10, {})
    assert task["target"].startswith("llvm -keys=cpu -mcpu=") and task["measured"] is True
    assert 0 < task["best_seconds"] < first_run[1]["seconds"] and task["error"] <= task["tolerance"]


def test_a_second_run_resumes_and_summarises(tuned):
    before = (tuned / "records.json").read_bytes()
    done = cli("tune", *SMALL, "--trials", 5, cwd=tuned)
    for words in (
        "GFLOP/s",
        "rounds (median",
        "untuned loop nest",
        "tolerance",
        "wall time",
        "tunecli inspect",
    ):
        assert words in done.stdout
    assert "resuming after 10 records" in done.stderr and "\x1b" not in done.stdout + done.stderr
    assert (tuned / "records.json").read_bytes().startswith(before)
    assert len({record.candidate.identity for record in LogReader(tuned / "records.json")}) == 15


def test_zero_trials_store_an_estimate(tmp_path):
    (task,) = cli_json("tune", *SMALL, "--trials", 0, cwd=tmp_path)["tasks"]
    (record,) = LogReader(tmp_path / "records.json")
    assert (task["trials"], task["measured"], record.result.costs) == (0, False, [1e10])
    assert task["best_seconds"] == record.result.estimate > 0


def test_every_example_tunes_and_verifies(tmp_path):
    """At small sizes, since numpy's reference takes seconds at their own."""
    files = [tmp_path / f.name for f in sorted(ROOT.glob("workloads/*.py")) if f != MATMUL]
    for file in files:
        example = ROOT / "workloads" / file.name
        (workload,) = load_workloads(str(example))
        sizes = tuple(min(size, 24) for size in json.loads(workload.define().key)[1:])
        file.write_text(f"{example.read_text()}\n{workload.name}.sizes = {{{sizes}: 1}}\n")
    tasks = cli_json("tune", *files, "--trials", 2 * len(files), cwd=tmp_path)["tasks"]
    assert [(task["trials"], task["errors"]) for task in tasks] == [(2, {})] * len(files)
    assert cli_json("verify", cwd=tmp_path) == {"checked": len(files), "failed": [], "sampled": []}


def test_no_valid_kernel_is_status_1(tmp_path):
    done = cli(
        "tune",
        MATMUL,
        "--args",
        "256,256,256",
        "--trials",
        1,
        "--run-timeout",
        "1e-6",
        cwd=tmp_path,
    )
    assert done.returncode == 1 and "--run-timeout" in done.stderr


def test_a_terminal_gets_a_live_display_and_ctrl_c_a_summary(tmp_path):
    ours, theirs = pty.openpty()
    command = [
        sys.executable,
        "-m",
        "tunecli",
        "tune",
        *map(str, SMALL),
        "--time",
        "100s",
        "--json",
    ]
    env = {**os.environ, "TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        env=env,
        stdout=subprocess.PIPE,
        stderr=theirs,
        # A shell's background job, as this may be, ignores the signal and so do its children.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        os.close(theirs)
        shown = b""
        while b"GFLOP/s" not in shown:
            shown += os.read(ours, 4096)
        run.send_signal(signal.SIGINT)
        summary = json.loads(run.stdout.read())
    os.close(ours)
    assert b"s left" in shown and run.returncode == 130
    assert summary["tasks"][0]["trials"] == len(list(LogReader(tmp_path / "records.json"))) > 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["missing.py"], "cannot read the workload file missing.py"),
        (["broken.py"], "broken.py:4: return [1 / 0]"),
        ([f"{MATMUL}:matmull"], "did you mean 'matmul'"),
        ([MATMUL, "--target", "tpu"], "unknown target 'tpu'"),
        ([MATMUL, "--args", "q=1"], "unexpected keyword argument 'q'"),
        ([MATMUL, "--args", "1 2"], "cannot read --args"),
        ([MATMUL, "--args", "big"], "is 'big', not an integer"),
        ([MATMUL, "--time", "soon"], "not a length of time"),
        ([MATMUL, "--log", "broken.py"], "not a record log"),
        ([MATMUL, "--log", "no/such/folder.json"], "cannot write the log"),
    ],
)
def test_a_mistake_gets_a_short_message_and_status_2(tmp_path, arguments, words):
    source = "from tunecli import workload\n@workload\ndef f():\n    return [1 / 0]\n"
    (tmp_path / "broken.py").write_text(source)
    done = cli("tune", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr and len(done.stderr.splitlines()) <= 4
    assert not (tmp_path / "records.json").exists()


def test_option_values():
    arguments = parse_arguments("512, -1, float32, (3, 3), k=0.5, fused=true")
    assert list(arguments.positional) == [512, -1, "float32", (3, 3)]
    assert arguments.named == {"k": 0.5, "fused": True}
    times = [Duration().convert(text, None, None) for text in ("90", "1.5m", "1m 30s", "500ms")]
    assert times == [90, 90, 90, 0.5]


def test_help_imports_nothing_heavy():
    heavy = {"numpy", "llvmlite", "lightgbm", "rich"}
    code = f"import sys, tunecli.cli.main; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
