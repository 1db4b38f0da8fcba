"""Holds the GPU estimate against logs that were measured on real devices.

    python benchmarks/gpu_estimate.py WORKLOADS.py LOG:ARCH ...

The first 128 records of an Ansor search are random schedules. For those that have a time, this
prints the rank correlation with the estimate, and the median of estimate over time.
"""

import sys
from pathlib import Path

import numpy as np

import tunecli

RECORDS = 128


def ranks(values):
    """Equal values share the mean of their places."""
    ordered = np.sort(values)
    return np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")


def main(workloads, *logs):
    correlations = []
    for log, _, arch in (each.rpartition(":") for each in logs):
        options = {"workload": workloads, "target": f"cuda -arch={arch}"}
        replayed = tunecli.replay(log, all=True, estimate=True, **options)[:RECORDS]
        pairs = [(x.seconds, x.record.seconds) for x in replayed if x.seconds and x.record.seconds]
        estimates, times = np.array(pairs).T
        correlations.append(np.corrcoef(ranks(estimates), ranks(times))[0, 1])
        ratio = np.median(estimates / times)
        print(f"{Path(log).stem:40} {len(pairs):4} {correlations[-1]:6.2f} {ratio:6.2f}")
    print(f"{'mean':45} {np.mean(correlations):6.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
