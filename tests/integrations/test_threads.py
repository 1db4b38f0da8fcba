"""Kernels beside PyTorch's OpenMP threads. Each order of loading needs a process of its own."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import tunecli
from support import NO_GPU, matmul
from tunecli.backends.choice import device_for
from tunecli.frontend.workload import Workload
from tunecli.records.record import Candidate, Record, Result
from tunecli.records.writer import LogWriter

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="threads are counted in /proc")

START = """
import json, os, re, signal, sys, numpy as np, tunecli
signal.alarm(100)
a, b = np.ones((24, 20), "float32"), np.ones((20, 40), "float32")

def threads():
    return set(os.listdir("/proc/self/task"))

def load():
    return tunecli.load(sys.argv[1], threads=2)

def product(kernel):
    return kernel(torch.from_numpy(a), torch.from_numpy(b))[0, 0].item()

def in_worker(get_kernel):
    def work(_):
        before = threads()
        return product(get_kernel()), len(threads() - before)
    loader = torch.utils.data.DataLoader([0], num_workers=1, collate_fn=work, timeout=30)
    return next(iter(loader))

found = {}
"""
KERNEL_FIRST = """
kernel = load()
kernel(a, b)
import torch
"""
PYTORCH_FIRST = """
import torch
torch.set_num_threads(2)
torch.ones(1 << 17).exp()
found["loaded in a worker"] = in_worker(load)
kernel = load()
"""
END = """
torch.set_num_threads(2)
torch.ones(1 << 17).exp()
found["inherited by a worker"] = in_worker(lambda: kernel)  # The fork ends OpenMP's threads.
for limit in (1, 2):
    torch.set_num_threads(limit)
    before = threads()
    product(kernel)
    kernel(A=torch.from_numpy(a), B=b, out=torch.empty(24, 40))
    found[f"started within {limit}"] = len(threads() - before)
before = threads()
for _ in range(3):
    torch.ones(1 << 17).exp()
    found["result"] = product(kernel)
found["started in turns"] = len(threads() - before)
with open("/proc/self/maps") as maps:
    files = {line.split()[-1] for line in maps}
found["runtimes"] = sum(bool(re.search(r"/lib[gi]?omp[^/]*$", x)) for x in files)
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """A product whose rows are a parallel loop."""
    writer, device = LogWriter(tmp_path_factory.mktemp("log") / "log.json"), device_for("llvm")
    task = Workload(matmul).define().task(str(device.target), device.machine)
    writer.append(Record(task, Candidate([["AN", 2, 0, 3]]), Result([1e-6], timestamp=1.0)))
    return writer.path


@pytest.mark.parametrize(
    ("order", "extra"),
    [(KERNEL_FIRST, {}), (PYTORCH_FIRST, {"loaded in a worker": [20, 0]})],
    ids=["kernel first", "PyTorch first"],
)
def test_kernels_share_pytorchs_threads_and_keep_to_its_limit(log, order, extra):
    done = subprocess.run(
        [sys.executable, "-c", START + order + END, log],
        env={**os.environ, **NO_GPU, "OMP_WAIT_POLICY": "passive"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {
        "inherited by a worker": [20, 0],
        "started within 1": 0,
        "started within 2": 1,
        "started in turns": 0,
        "result": 20,
        "runtimes": 1,
        **extra,
    }


def test_python_threads_call_one_kernel_on_tensors(log):
    kernel, b = tunecli.load(log, threads=1), torch.ones(20, 40)

    def work(scale):
        return {kernel(torch.full((24, 20), float(scale)), b).mean().item() for _ in range(200)}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [{20 * scale} for scale in range(4)]
