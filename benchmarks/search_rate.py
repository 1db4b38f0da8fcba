"""How many workers one search can keep busy, from the logs that `suite.py --keep FOLDER` has left.

    python benchmarks/search_rate.py FOLDER

It is the time that this machine took for a trial, over the least time in which the search learns
from one and proposes another. The search is fed the log's times, shuffled, as its results.
"""

import json
import random
import sys
from pathlib import Path
from time import perf_counter

from tunecli.backends.choice import device_for
from tunecli.frontend.definitions import Definitions
from tunecli.records.reader import LogReader
from tunecli.search.evolution import Evolution

ROUNDS, ROUND = 6, 64


def proposing_seconds(log):
    records = [record for record in LogReader(log) if record.seconds]
    evolution = Evolution(device_for("llvm").space(Definitions().dag(records[0])), seed=0)
    for record in records:
        evolution.observe(record.candidate, record.result)
    evolution.propose(ROUND, seconds=0)
    start, count, rng = perf_counter(), 0, random.Random(0)
    for _ in range(ROUNDS):
        for candidate in evolution.propose(ROUND, seconds=0):
            evolution.observe(candidate, rng.choice(records).result)
            count += 1
    return (perf_counter() - start) / count if count else None


def main(folder):
    print("workload          trial, ms  proposal, ms  workers")
    for path in sorted(Path(folder).glob("*.summary")):
        summary = json.loads(path.read_text())
        phases, trials = summary["phases"], summary["tasks"][0]["trials"]
        trial = (phases["build"] + phases["check and time"]) / trials
        if proposal := proposing_seconds(path.with_suffix(".json")):
            print(
                f"{path.stem:17} {trial * 1e3:9.0f} {proposal * 1e3:13.1f} {trial / proposal:8.0f}"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
