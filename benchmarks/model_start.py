"""How long a model takes to start, and how much memory it holds, beside ONNX Runtime.

    python benchmarks/model_start.py FOLDER [NAME...] [--logs FOLDER] [--warm]

FOLDER has NAME.onnx and its inputs NAME.npz, and the logs are NAME.json. Each start is a new
process, timed from its launch to the end of its first call. A cold one has an empty cache. `--warm`
takes the usual cache and leaves cold starts out. Memory is the process's own after ten calls, as
Linux reports it.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LOADERS = {
    "tunecli": """
import tunecli
model = tunecli.compile(path, log=log or None)
run = lambda: model(**inputs)
""",
    "onnxruntime": """
import onnxruntime
session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
run = lambda: session.run(None, inputs)
""",
}
PROCESS = r"""
import re, sys, time, numpy
path, data, log = sys.argv[1:]
inputs = dict(numpy.load(data))
{loader}
run()
ready = time.monotonic()
for _ in range(9):
    run()
status = open("/proc/self/status").read()
print(ready, *(re.search(name + r":\s+(\d+)", status)[1] for name in ("VmRSS", "VmHWM")))
"""


def started(engine: str, model: Path, log: Path | None, cache: str | None = None) -> str:
    """The seconds, and the megabytes when running and at the peak."""
    script = PROCESS.format(loader=LOADERS[engine])
    command = [sys.executable, "-W", "ignore", "-c", script, model, model.with_suffix(".npz")]
    environment = os.environ | ({"TUNECLI_CACHE": cache} if cache else {})
    launch = time.monotonic()
    output = subprocess.check_output([*command, log or ""], env=environment, text=True)
    ready, running, peak = map(float, output.split())
    return f"{ready - launch:6.2f} {running / 1024:7.0f} {peak / 1024:5.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--logs", type=Path)
    parser.add_argument("--warm", action="store_true")
    arguments = parser.parse_args()
    titles = ["cold", "warm", "ONNX Runtime"][arguments.warm :]
    print(f"{'':16}", *(f"{title:>20}" for title in titles), sep="   ")
    print(f"{'model':16}", *[f"{'s':>6} {'run MB':>7} {'peak':>5}"] * len(titles), sep="   ")
    for name in arguments.names or sorted(x.stem for x in arguments.folder.glob("*.onnx")):
        model = arguments.folder / f"{name}.onnx"
        log = arguments.logs and arguments.logs / f"{name}.json"
        with tempfile.TemporaryDirectory() as folder:
            cache = None if arguments.warm else folder
            cold, warm = (started("tunecli", model, log, cache) for _ in range(2))
        columns = [cold, warm, started("onnxruntime", model, None)][arguments.warm :]
        print(f"{name:16}", *columns, sep="   ", flush=True)


if __name__ == "__main__":
    main()
