"""Holds the GPU estimate against the trials in the report of a `tunecli bring-up`.

    python benchmarks/gpu_ranking.py REPORT.json

The estimates are those of a machine without a GPU. docs/gpu-estimate.md explains the columns.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from gpu_estimate import COLUMNS, figures

from tunecli.bringup.workloads import WORKLOADS
from tunecli.records.reader import LogReader
from tunecli.search.cuda.space import GpuSpace
from tunecli.target.gpu import gpu_for
from tunecli.target.target import parse_target

# The other columns need random schedules, and a search of ours starts with the estimate's best.
SHOWN = slice(1, -1)


def timed_records(lines):
    with TemporaryDirectory() as folder:
        (log := Path(folder, "log.json")).write_text("\n".join(lines) + "\n")
        return [record for record in LogReader(log) if record.seconds]


def row(workload, records, small):
    gpu = gpu_for(parse_target(records[0].task.target), None)
    space = GpuSpace(workload.timed_definition(small).dag, gpu)
    estimated = np.array([space.describe(space.replay(x.candidate)).seconds for x in records])
    seconds = np.array([record.seconds for record in records])
    return figures(estimated, seconds, np.full(len(records), True))[SHOWN]


def line(name, count, values):
    print(f"{name:20}{count:>6}" + "".join(f"{value:10.2f}" for value in values))


def main(path):
    report, rows = json.loads(Path(path).read_text()), []
    logs = {x["name"]: x["data"]["log"] for x in report["checks"] if "log" in x["data"]}
    print(f"{'':20}{'timed':>6}" + "".join(f"{column:>10}" for column in COLUMNS[SHOWN]))
    for workload in WORKLOADS:
        if records := timed_records(logs.get(workload.name, [])):
            rows.append(row(workload, records, report["small"]))
            line(workload.name, len(records), rows[-1])
    line("mean", "", np.mean(rows, axis=0))
    line("least", "", np.min(rows, axis=0))


if __name__ == "__main__":
    main(*sys.argv[1:])
