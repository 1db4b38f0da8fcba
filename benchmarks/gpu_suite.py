"""Tunes workloads on this machine's GPU, and sets each kernel beside PyTorch there.

    python benchmarks/gpu_suite.py [NAME ...] [--time 60] [--cpu-suite]

It is the benchmark of `tunecli bring-up`, with more time for tuning. `--cpu-suite` takes the
float32 workloads of `suite.py` in place of that command's own.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from time import monotonic

import rivals

from tunecli import TunecliError
from tunecli.bringup.check import Settings, Status
from tunecli.bringup.plan import all_checks, selected
from tunecli.bringup.run import run_checks
from tunecli.bringup.workloads import WORKLOADS, GpuWorkload

CPU_SUITE = [
    GpuWorkload(name, f"{rivals.SUITE}:{name}", (), (), partial(rivals.torch_call, name, threads=1))
    for name in rivals.GROUPS["suite"]
]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--time", type=float, default=60, help="seconds a workload")
    parser.add_argument("--cpu-suite", action="store_true")
    parser.add_argument("--target", default="cuda")
    options = parser.parse_args()
    workloads = CPU_SUITE if options.cpu_suite else WORKLOADS
    names = options.names or [each.name for each in workloads]
    checks = selected(all_checks(workloads), [f"benchmark/{name}" for name in names])
    end, findings = monotonic() + options.time * len(names), []
    with tempfile.TemporaryDirectory() as folder:
        for report in run_checks(checks, Settings(Path(folder), options.target), end):
            findings.append(finding := report.finding)
            print(f"{finding.status:8} {report.check!s:28} {finding.summary}", flush=True)
    if ratios := [each.data["speed_ratio"] for each in findings if "speed_ratio" in each.data]:
        print(
            f"geometric mean of {len(ratios)}: {geometric_mean(ratios):.2f} times PyTorch's speed"
        )
    return any(each.status is Status.FAILED for each in findings)


if __name__ == "__main__":
    try:
        raise SystemExit(int(main()))
    except TunecliError as error:
        raise SystemExit(f"error: {error}") from None
