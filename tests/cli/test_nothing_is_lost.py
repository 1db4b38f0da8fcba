import json
import os
import resource
import subprocess
import sys
import time

import psutil
import pytest

import support
from commands import cli, cli_json
from support import MATMUL, NO_GPU
from tunecli.records.reader import LogReader

pytestmark = pytest.mark.usefixtures("reused_workers")

TUNE = ("tune", MATMUL, "--args", "48,32,40")


def start(folder, *arguments, **options):
    command = [sys.executable, "-m", "tunecli", *map(str, (*TUNE, *arguments))]
    env = {**os.environ, **NO_GPU, "TMPDIR": str(folder)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return psutil.Popen(command, cwd=folder, env=env, **pipes, **options)


def identities(log):
    reader = LogReader(log)
    found = [record.candidate.identity for record in reader]
    assert not reader.skipped
    return found


def test_after_kill_9_nothing_is_left_and_nothing_is_repeated(tmp_path):
    log = tmp_path / "records.json"
    with start(tmp_path, "--time", "100s", "-v") as run:
        while "record 11:" not in (line := run.stderr.readline()):
            assert line
        workers = run.children(recursive=True)
        run.kill()
    end = time.monotonic() + 20
    while any(map(is_alive, workers)):
        assert time.monotonic() < end
        time.sleep(0.05)
    assert len(workers) >= 2 and list(tmp_path.iterdir()) == [log]
    finished = identities(log)
    assert len(finished) >= 11
    with log.open("a") as file:
        file.write(log.read_text().splitlines()[-1][:90])
    cli_json(*TUNE, "--trials", 8, cwd=tmp_path)
    resumed = identities(log)
    assert resumed[: len(finished)] == finished and len(set(resumed)) == len(finished) + 8


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_two_runs_append_to_one_log(tmp_path):
    runs = [start(tmp_path, "--trials", 9, "--seed", seed, "--json") for seed in (1, 2)]
    summaries = [json.loads(run.communicate()[0]) for run in runs]
    records = list(LogReader(tmp_path / "records.json"))
    assert len(identities(tmp_path / "records.json")) == 18 and all(r.task.digest for r in records)
    for summary in summaries:
        (task,) = summary["tasks"]
        assert records[task["best_record"] - 1].seconds == task["best_seconds"]


def test_a_log_that_cannot_grow_is_reported_before_any_trial(tuned):
    log = tuned / "records.json"
    before = log.read_bytes()

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 10,) * 2)

    arguments = *TUNE[:2], "--args", "8,8,8", "--trials", 50, "-v"
    done = support.cli(*arguments, cwd=tuned, preexec_fn=limit)
    assert done.returncode == 2 and "cannot write the log records.json" in done.stderr
    assert "record 11" not in done.stderr and log.read_bytes() == before


def test_failures_explain_themselves(tmp_path):
    done = cli(*TUNE, "--trials", 40, "--build-timeout", "1e-6", "--log", "my log", cwd=tmp_path)
    assert done.returncode == 1 and "4 trials in a row failed" in done.stderr
    assert "8 of 8 trials failed as build_timeout" in done.stderr
    assert "Raise --build-timeout" in done.stderr
    (task,) = cli_json("inspect", "my log", cwd=tmp_path)["tasks"]
    assert [(each["kind"], each["count"]) for each in task["failures"]] == [("build_timeout", 8)]
    fields = cli_json("inspect", "my log", "--record", 3, cwd=tmp_path)["shown"][0]["fields"]
    assert fields["phase"].startswith("build") and "--build-timeout" in fields["message"]
    assert fields["to reproduce"] == "tunecli replay 'my log' --record 3"
    assert cli_json(*TUNE, "--trials", 1, "--log", "my log", cwd=tmp_path)["tasks"][0]["measured"]
    first, *_, cured = LogReader(tmp_path / "my log")
    assert first.result.error and cured.seconds
