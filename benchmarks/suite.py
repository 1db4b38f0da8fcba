"""Tunes each workload of the suite from an empty log, and sets its kernel against the libraries.

    python benchmarks/suite.py [NAME ...] [--time 30s] [--target llvm] [--keep FOLDER]

tunecli and each library have a process of their own, which is stopped while the others are timed,
since idle threads spin. They take turns for some rounds. A time is the best over all rounds, as
noise only adds time; a ratio is the best library's time over ours. All results are checked.
"""

import argparse
import json
import os
import tempfile
from functools import cache, partial
from math import inf
from pathlib import Path
from statistics import geometric_mean, mean

from contenders import contenders, our_call, tune
from rivals import LIBRARIES, SUITE, WORKLOADS, case_of, relative_error

from tunecli.dag.analysis import operation_count
from tunecli.measure.cpu.limits import Limits
from tunecli.target.host import this_host

MOST_RATIO = 4


def race(name, log, started, rounds):
    """The time of each that has this workload, and the machine's limits meanwhile."""
    case, times = case_of(name), {}
    for who, contender in started.items():
        make = (
            partial(LIBRARIES[who], name, threads=this_host().cores)
            if who in LIBRARIES
            else partial(our_call, log)
        )
        if (result := contender.take(make, case.inputs)) is not None:
            if who == "tunecli" and (wrong := case.mismatch([result])):
                raise SystemExit(f"{name}: {wrong}")
            if (error := relative_error(result, case)) > 1e-4:
                print(f"  ({who} is off by {error:.1%} on {name}, and is timed all the same)")
            times[who] = inf
    dag = WORKLOADS[name].define().dag
    size, flops, bandwidth = sum(t.bytes for t in dag.inputs + dag.outputs), 0, 0
    for _ in range(rounds):
        times = {who: min(times[who], started[who].time()) for who in times}
        flops, bandwidth = max(flops, limits().flops()), max(bandwidth, limits().bandwidth(size))
    least = {"FMA": operation_count(dag) / flops, "bandwidth": size / bandwidth}
    return times, max(least.items(), key=lambda limit: limit[1])


limits = cache(Limits)


def run(options, folder, started):
    print(f"{this_host().model} ({this_host().cpu}), {this_host().cores} threads, {options.time}")
    print("workload          tunecli, us  best library, us        ratio  of the limit  trials/s")
    ratios, rates, thinking = [], [], []
    for name in options.names:
        log = Path(folder) / f"{name}.json"
        log.unlink(missing_ok=True)
        choices = "--time", options.time, "--target", options.target, "--seed", options.seed
        summary = tune(f"{SUITE}:{name}", "--log", log, *choices)
        log.with_suffix(".summary").write_text(json.dumps(summary))
        rates.append(summary["tasks"][0]["trials"] / summary["seconds"])
        thinking.append(summary["phases"]["search"] / summary["seconds"])
        times, (limit, least) = race(name, log, started, options.rounds)
        ours = times.pop("tunecli")
        rival = min(times, key=times.get, default=None)
        ratios += [times[rival] / ours] if rival else []
        versus = f"{times[rival] * 1e6:9.1f} {rival:12} {ratios[-1]:6.2f}" if rival else " " * 29
        share = f"{least / ours:4.0%} {limit:9}"
        print(f"{name:17} {ours * 1e6:11.1f} {versus}  {share} {rates[-1]:6.1f}", flush=True)
    if ratios:
        capped = geometric_mean(min(ratio, MOST_RATIO) for ratio in ratios)
        print(f"geometric mean {capped:.2f} (capped at {MOST_RATIO}), least {min(ratios):.2f}")
    print(f"{mean(rates):.1f} trials a second; search and model {mean(thinking):.0%} of the time")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(WORKLOADS), metavar="NAME")
    parser.add_argument("--time", default="30s")
    parser.add_argument("--target", default="llvm")
    parser.add_argument("--seed", default="0")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--keep", metavar="FOLDER", help="where to leave the logs")
    parser.add_argument("--against", action="append", choices=LIBRARIES, help="only this library")
    parser.add_argument("--blas-kernels", metavar="CORE", help="hold OpenBLAS to these, as Haswell")
    options = parser.parse_args()
    names = ["tunecli", *(options.against or LIBRARIES)]
    with (
        contenders(names, options.blas_kernels) as started,
        tempfile.TemporaryDirectory() as folder,
    ):
        os.makedirs(options.keep or folder, exist_ok=True)
        run(options, options.keep or folder, started)


if __name__ == "__main__":
    main()
