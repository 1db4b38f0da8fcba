"""A real Dask scheduler and workers, each a process of its own, on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

import tunecli
from commands import cli
from support import MATMUL, NO_GPU
from tunecli.measure.cluster.connection import Connection
from tunecli.records.reader import LogReader

distributed = pytest.importorskip("distributed")
TUNE = ("tune", "workload.py", "--args", "48,32,40")
# What Dask serves by HTTP has to be told of loopback separately.
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


class Cluster:
    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        self.start("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        self.client = stack.enter_context(
            distributed.Client(scheduler_file=str(folder / "scheduler.json"))
        )
        self.address = self.client.scheduler.address

    def start(self, *arguments, **env):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        env = {**os.environ, **NO_GPU, "TMPDIR": str(self.folder), **env}
        process = self.stack.enter_context(
            subprocess.Popen(command, cwd=self.folder, env=env, **quiet)
        )
        self.stack.callback(process.kill)
        return process

    def worker(self, **env):
        return self.start("worker", self.address, "--no-nanny", "--nthreads", "2", **env)


@pytest.fixture
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("cluster"), stack)


@pytest.fixture
def folder(tmp_path):
    shutil.copy(MATMUL, tmp_path / "workload.py")
    return tmp_path


def test_no_trial_is_lost_as_workers_die_and_join(cluster, folder):
    first, second = cluster.worker(), cluster.worker()
    cluster.client.wait_for_workers(2, timeout=60)
    command = [sys.executable, "-m", "tunecli", *TUNE, "--trials", "32", "-v", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--cluster", cluster.address], cwd=folder, **pipes) as run:
        for line in run.stderr:
            if "record 5:" in line:
                (folder / "workload.py").unlink()
                first.kill()
            if "record 13:" in line:
                second.kill()
                cluster.worker()
        (task,) = json.load(run.stdout)["tasks"]
    assert (run.returncode, task["trials"], task["errors"], task["measured"]) == (0, 32, {}, True)
    records = list(LogReader(folder / "records.json"))
    assert len({record.candidate.identity for record in records}) == 32
    assert any(record.retiming for record in records) and task["error"] <= task["tolerance"]
    assert tunecli.load(folder / "records.json").outputs[0].shape == (48, 40)


def test_workers_that_will_not_do_are_named(cluster, folder):
    def refusal(*arguments):
        done = cli(*TUNE, "--cluster", cluster.address, *arguments, cwd=folder)
        assert done.returncode == 2 and not (folder / "records.json").exists()
        return done.stderr

    assert "start one with `dask worker" in refusal()
    other = shutil.copytree(Path(tunecli.__file__).parent, folder / "other" / "tunecli")
    with (other / "errors.py").open("a") as file:
        file.write("# another release\n")
    cluster.worker(PYTHONPATH=str(other.parent))
    cluster.worker()
    cluster.client.wait_for_workers(2, timeout=60)
    message = refusal("--target", "cuda")
    assert "no CUDA device was found" in message and "install the same on both" in message


IMPATIENT = """
from tunecli.cli.main import main
from tunecli.measure.cluster import connection
connection._CONNECT_SECONDS /= 10
main()
"""


def test_a_scheduler_that_is_not_there(folder):
    """In a process of its own, where whatever Dask logs goes to standard error."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        command = [sys.executable, "-c", IMPATIENT, *TUNE, "--cluster", address]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 2 and f"cannot reach a Dask scheduler at {address}" in done.stderr
    assert "Traceback" not in done.stderr


def test_waiting_for_a_future_blocks_until_it_is_done():
    """In a process with no default client, as that of `tunecli tune` is."""
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with distributed.LocalCluster(n_workers=1, processes=False, **options) as local:
        connection = Connection(local.scheduler_address)
        future = connection._submit(local.workers[0].address, time.sleep, 0.2)
        connection.wait([future], 30)
        assert future.done()
        connection.close()
