"""Tunes a float32 matmul, and sets the kernel against numpy: speed, trial rate and memory.

    python benchmarks/matmul.py [--size 1024] [--time 30s]

The two are timed in processes of their own, in alternating rounds, since each leaves threads
spinning that would slow the other. The ratio is that of the medians of the rounds' best times.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

WORKLOAD = Path(__file__).parent.parent / "workloads" / "matmul.py"
ROUNDS = 9
TIMER = """
import sys, timeit, numpy as np, tunecli
size, log = int(sys.argv[1]), sys.argv[2]
a, b = np.random.default_rng(0).standard_normal((2, size, size), "float32")
out = np.empty_like(a)
multiply = tunecli.load(log) if log else np.matmul
print(min(timeit.repeat(lambda: multiply(a, b, out=out), number=1, repeat=30)))
np.testing.assert_allclose(out, a.astype(float) @ b, atol=1e-5 * size)
"""


def tune(size, budget, log):
    """The summary, and the peak of all processes' resident memory together."""
    command = [sys.executable, "-m", "tunecli", "tune", WORKLOAD, "--json", "--log", log]
    command += ["--args", f"{size},{size},{size}", "--time", budget]
    peak = 0
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
        while run.poll() is None:
            with suppress(psutil.Error):
                processes = [run, *run.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in processes))
            time.sleep(0.5)
        return json.load(run.stdout), peak


def seconds(size, log):
    # These two would hold OpenBLAS to kernels that are not its best for this CPU.
    env = {
        k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    }
    return float(subprocess.check_output([sys.executable, "-c", TIMER, str(size), log], env=env))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--time", default="30s")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        log = f"{folder}/records.json"
        summary, peak = tune(options.size, options.time, log)
        rounds = [[seconds(options.size, which) for which in (log, "")] for _ in range(ROUNDS)]
    (task,) = summary["tasks"]
    ours, numpys = (median(times) for times in zip(*rounds))
    for name, each in (("tunecli", ours), ("numpy", numpys)):
        print(f"{name:8} {each * 1e3:7.2f} ms  {2 * options.size**3 / each / 1e9:5.0f} GFLOP/s")
    print(f"speed    {numpys / ours:.2f}x numpy's")
    rate = task["trials"] / summary["seconds"]
    print(f"trials   {task['trials']} in {summary['seconds']:.1f} s, {rate:.1f} a second")
    print(f"memory   {peak / 1e6:.0f} MB at most, all processes together")


if __name__ == "__main__":
    main()
