"""Times `tunecli inspect` on long logs, with its peak memory, and the start of `tunecli --help`.

    python benchmarks/inspect_logs.py [--records 100000]

The logs hold schedules that the search draws for a convolution, with made-up times: once as plain
lines, as TVM writes them, and once with tunecli's notes. The best of three runs is shown.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

SCHEDULES = 2000
WORKLOAD = Path(__file__).parent.parent / "workloads" / "conv_bias_relu.py"


def write_log(path, count, with_notes):
    from tunecli.backends.choice import device_for
    from tunecli.choices import Chooser
    from tunecli.dag.serial import dag_to_json
    from tunecli.frontend.loader import load_workloads
    from tunecli.records import notes
    from tunecli.records.line import record_line
    from tunecli.records.record import Candidate, Record, Result, Task
    from tunecli.records.steps import steps_of

    definition, device = load_workloads(str(WORKLOAD))[0].define(), device_for("llvm")
    task = Task(
        definition.key, str(device.target), "0", device.machine, dag_to_json(definition.dag)
    )
    rng, space, candidates = random.Random(0), device.space(definition.dag), []
    for chooser in (Chooser({}, rng) for _ in range(SCHEDULES)):
        schedule = space.derive(chooser)
        candidates.append(Candidate(steps_of(schedule.state), schedule.layout, chooser.made))
    with open(path, "w") as file:
        file.write(f"{notes.task_note(task)}\n" * with_notes)
        for n in range(count):
            result = Result([rng.lognormvariate(-6, 1)], elapsed=0.05, timestamp=1.7e9 + n)
            record = Record(task, rng.choice(candidates), result, device.hardware)
            record.link = notes.link_of(line := record_line(record))
            file.write(f"{notes.trial_note(record)}\n{line}\n" if with_notes else f"{line}\n")


def run(*arguments, repeats=3):
    """The seconds and the peak megabytes of a command."""
    results = []
    for _ in range(repeats):
        start = time.perf_counter()
        command = [sys.executable, "-m", "tunecli", *arguments]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        results.append((time.perf_counter() - start, usage.ru_maxrss / 1e3))
    return min(results)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--records", type=int, default=100_000)
    count = parser.parse_args().records
    print(f"--help {run('--help', repeats=9)[0]:.2f} s")
    for with_notes, size in (
        (False, count),
        (False, 10 * count),
        (True, count),
        (True, 10 * count),
    ):
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder) / "log.json"
            # A child starts with its parent's peak memory, so this process must stay small.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write_log, log, size, with_notes).result()
            seconds, peak = run("inspect", str(log), repeats=3 if size == count else 1)
            kind = f"{log.stat().st_size / 1e6:.0f} MB, {'with' if with_notes else 'no'} notes"
            print(f"inspect {size:9,} records ({kind}): {seconds:.2f} s, {peak:.0f} MB")


if __name__ == "__main__":
    main()
