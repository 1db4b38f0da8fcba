"""The memory of a long run: of `tunecli tune` itself, and of its workers together.

python benchmarks/memory.py [TRIALS]
"""

import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

WORKLOAD = Path(__file__).parent.parent / "workloads" / "matmul.py"


def megabytes(processes):
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total / 1e6


def main(trials=5000):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "tunecli", "tune", WORKLOAD, "--args", "64,96,64", "-v"]
        command += ["--trials", str(trials), "--log", f"{folder}/log.json"]
        print("trials  tune, MB  workers, MB")
        with psutil.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as run:
            for line in run.stderr:
                if (match := re.match(r"  record (\d+):", line)) and int(match[1]) % (
                    trials // 10
                ) == 0:
                    own, workers = megabytes([run]), megabytes(run.children(recursive=True))
                    print(f"{match[1]:>6} {own:9.0f} {workers:12.0f}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
