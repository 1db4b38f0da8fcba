"""Tunes each workload of the suite from an empty log, and sets its kernel against the libraries.

    python benchmarks/suite.py [NAME ...] [--time 30s] [--target llvm] [--keep FOLDER]

tunecli and each library have a process of their own, which is stopped while the others are timed,
since idle threads spin. They take turns for some rounds. A time is the best over all rounds, as
noise only adds time; a ratio is the best library's time over ours. All results are checked.
"""

import argparse
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from math import inf
from pathlib import Path
from statistics import geometric_mean, mean
from time import perf_counter

import numpy as np
from rivals import LIBRARIES, SUITE, WORKLOADS, case_of, relative_error

import tunecli
from tunecli.dag.analysis import operation_count
from tunecli.measure.cpu.limits import Limits
from tunecli.runtime.arrays import aligned_copy
from tunecli.target.host import this_host

ROUND_SECONDS = 0.08
MOST_RATIO = 4


def best_time(call):
    """Calls go in batches that are long enough to hide the cost of the clock."""
    best, batch, end = inf, 1, perf_counter() + ROUND_SECONDS
    while (start := perf_counter()) < end or best == inf:
        for _ in range(batch):
            call()
        best = min(best, (perf_counter() - start) / batch)
        batch = max(int(2e-4 / best), 1)
    return best


def our_call(log, inputs):
    kernel = tunecli.load(log)
    fixed = {each.name: a for each, a in zip(kernel.inputs, inputs) if each.layout_free}
    arrays = [a for each, a in zip(kernel.inputs, inputs) if not each.layout_free]
    bound, out = kernel.bind(**fixed), aligned_copy(kernel(*inputs))
    return lambda: bound(*arrays, out=out)


def serve(connection, who):
    """Answers a workload with its call's result, and None with that call's time."""
    call = None
    while True:
        if (request := connection.recv()) is None:
            connection.send(best_time(call))
            continue
        name, log, inputs = request
        inputs, call = list(map(aligned_copy, inputs)), None
        if who == "tunecli":
            call = our_call(log, inputs)
        else:
            with suppress(ImportError):
                call = LIBRARIES[who](name, inputs, this_host().cores)
        connection.send(call and np.array(call()))


class Contender:
    def __init__(self, who):
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, who))
        self.process.start()
        theirs.close()
        os.kill(self.process.pid, signal.SIGSTOP)

    def ask(self, request=None):
        os.kill(self.process.pid, signal.SIGCONT)
        self._connection.send(request)
        answer = self._connection.recv()
        os.kill(self.process.pid, signal.SIGSTOP)
        return answer


def tune(name, log, options):
    command = [sys.executable, "-m", "tunecli", "tune", f"{SUITE}:{name}", "--json", "--log", log]
    command += ["--time", options.time, "--target", options.target, "--seed", options.seed]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def race(name, log, contenders, rounds):
    """The time of each that has this workload, and the machine's limits meanwhile."""
    case, times = case_of(name), {}
    for who, contender in contenders.items():
        if (result := contender.ask((name, log, case.inputs))) is not None:
            if who == "tunecli" and (wrong := case.mismatch([result])):
                raise SystemExit(f"{name}: {wrong}")
            if (error := relative_error(result, case)) > 1e-4:
                print(f"  ({who} is off by {error:.1%} on {name}, and is timed all the same)")
            times[who] = inf
    dag = WORKLOADS[name].define().dag
    size, flops, bandwidth = sum(t.bytes for t in dag.inputs + dag.outputs), 0, 0
    for _ in range(rounds):
        times = {who: min(times[who], contenders[who].ask()) for who in times}
        flops, bandwidth = max(flops, limits().flops()), max(bandwidth, limits().bandwidth(size))
    least = {"FMA": operation_count(dag) / flops, "bandwidth": size / bandwidth}
    return times, max(least.items(), key=lambda limit: limit[1])


limits = cache(Limits)


def run(options, folder, contenders):
    print(f"{this_host().model} ({this_host().cpu}), {this_host().cores} threads, {options.time}")
    print("workload          tunecli, us  best library, us        ratio  of the limit  trials/s")
    ratios, rates, thinking = [], [], []
    for name in options.names:
        log = Path(folder) / f"{name}.json"
        log.unlink(missing_ok=True)
        summary = tune(name, log, options)
        rates.append(summary["tasks"][0]["trials"] / summary["seconds"])
        thinking.append(summary["phases"]["search"] / summary["seconds"])
        times, (limit, least) = race(name, log, contenders, options.rounds)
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
    print(f"FMA peak {limits().flops() / 1e9:.0f} GFLOP/s")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(WORKLOADS), metavar="NAME")
    parser.add_argument("--time", default="30s")
    parser.add_argument("--target", default="llvm")
    parser.add_argument("--seed", default="0")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--keep", metavar="FOLDER", help="where to leave the logs")
    options = parser.parse_args()
    # These would hold OpenBLAS to kernels that are not its best for this CPU.
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    # Otherwise a library pays page faults for each large result that it allocates.
    os.environ |= dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(1 << 30))
    contenders = {who: Contender(who) for who in ("tunecli", *LIBRARIES)}
    try:
        with tempfile.TemporaryDirectory() as folder:
            os.makedirs(options.keep or folder, exist_ok=True)
            run(options, options.keep or folder, contenders)
    finally:
        for contender in contenders.values():
            contender.process.kill()


if __name__ == "__main__":
    main()
