"""How long a process takes to import tunecli, get a kernel and call it once.

    python benchmarks/kernel_start.py [CASE...] [--runs N]

Each start is a new process, timed from its launch to the end of the call. A cold one has an empty
cache. The warm figures are the least and the median of runs that take turns, and the median time
to the process's exit. The case `numpy` is the floor.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

WORKLOADS = """
from tunecli import ops, te

def dense(n=128):
    X, W = te.placeholder((n, 256), name="X"), te.placeholder((256, 256), name="W")
    return [X, W, ops.dense(X, W)]

def rows():
    return dense(te.var("n"))
"""
TUNING = """
tunecli.tune(dense, trials=8, log="log.json")
tunecli.tune(rows, sizes={"n": (1, 128)}, trials=8, log="rows.json")
log = open("log.json").read()
open("long.json", "w").write(log * (20_000_000 // len(log)))
"""
CASES = {
    "log": 'tunecli.compile(dense, log="log.json", seconds=10)',
    "no-log": "tunecli.compile(dense)",
    "te.var": 'tunecli.compile(rows, log="rows.json")',
    "te.var-no-log": "tunecli.compile(rows)",
    "file": 'tunecli.compile("layers.py:dense", log="log.json")',
    "20MB-log": 'tunecli.compile(dense, log="long.json")',
    "load": 'tunecli.load("log.json")',
}
IMPORTS = "import numpy, tunecli\nfrom layers import dense, rows\n"
CALL = 'kernel(numpy.ones((128, 256), "float32"), numpy.ones((256, 256), "float32"))'
CLOCK = "import time; print(time.monotonic())"


def seconds_of(script: str, folder: str, cache: str) -> tuple[float, float]:
    """To the script's end, and to the process's."""
    environment = os.environ | {"TUNECLI_CACHE": str(Path(folder, cache))}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    command = [sys.executable, "-W", "ignore", "-c", f"{script}\n{CLOCK}"]
    launch = time.monotonic()
    end = float(subprocess.check_output(command, cwd=folder, env=environment))
    return end - launch, time.monotonic() - launch


def main() -> None:
    scripts = {name: f"{IMPORTS}kernel = {call}\n{CALL}" for name, call in CASES.items()}
    scripts["numpy"] = "import numpy"
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(scripts))
    parser.add_argument("--runs", type=int, default=9)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "layers.py").write_text(WORKLOADS)
        seconds_of(IMPORTS + TUNING, folder, "tuning")
        names = arguments.cases or list(scripts)
        cold, *warm = (
            {name: seconds_of(scripts[name], folder, name) for name in names}
            for _ in range(1 + arguments.runs)
        )
    print(f"{'seconds':16}{'cold':>8}{'least':>8}{'median':>8}{'to exit':>9}")
    for name in names:
        calls, exits = zip(*(run[name] for run in warm))
        figures = f"{cold[name][0]:8.2f}{min(calls):8.3f}{median(calls):8.3f}{median(exits):9.3f}"
        print(f"{name:16}{figures}")


if __name__ == "__main__":
    main()
