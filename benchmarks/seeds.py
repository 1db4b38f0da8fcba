"""Tunes workloads of the suite with five seeds, and compares the winners and their times.

python benchmarks/seeds.py NAME... [--time 30s]
"""

import argparse
import tempfile

from contenders import tune
from rivals import SUITE

import tunecli
from tunecli.records.reader import LogReader
from tunecli.records.selection import Selection
from tunecli.records.writer import LogWriter

SEEDS, RACES = range(5), 3


def compare(name, budget, folder):
    reported, later = [], []
    for seed in SEEDS:
        log = f"{folder}/{name}{seed}.json"
        summary = tune(f"{SUITE}:{name}", "--time", budget, "--seed", seed, "--log", log)
        reported.append(summary["tasks"][0]["best_seconds"])
        later.append(tunecli.replay(log)[0].seconds)
        LogWriter(f"{folder}/{name}.json").copy(Selection().of(LogReader(log)))
    races = [tunecli.replay(f"{folder}/{name}.json", all=True) for _ in range(RACES)]
    raced = [min(each.seconds for each in turns) for turns in zip(*races)]
    print(
        f"{name}: the slowest winner takes {max(raced) / min(raced):.2f}x the time of the fastest"
    )
    print(
        "  reported over replayed:", *(f"{a / b:.2f}" for a, b in zip(reported, later)), flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="+", metavar="NAME")
    parser.add_argument("--time", default="30s")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in options.names:
            compare(name, options.time, folder)


if __name__ == "__main__":
    main()
