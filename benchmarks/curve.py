"""Plots speed against tuning time, from the logs that `suite.py --keep FOLDER` has left.

    python benchmarks/curve.py FOLDER docs/speed-by-time.svg

The schedules that led at each moment are timed again, in turns with the winner.
"""

import json
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

import tunecli
from tunecli.cli.report.chart import BLUE, Chart, Label, Line, PlotAxis
from tunecli.records.reader import LogReader
from tunecli.records.selection import Selection
from tunecli.records.writer import LogWriter

MOMENTS = (3, 4, 5, 7, 10, 15, 20)


def speeds(log, summary):
    """By moment, the speed of the leader over that of the winner; 0 while there was none."""
    timed = [record for record in LogReader(log) if record.seconds]
    (winner,) = Selection().of(LogReader(log))
    leaders = {
        moment: min(
            (r for r in timed if r.result.timestamp - summary["started"] <= moment),
            key=lambda record: record.result.steady_seconds,
            default=None,
        )
        for moment in MOMENTS
    }
    distinct = {record.number: record for record in (winner, *leaders.values()) if record}
    with tempfile.TemporaryDirectory() as folder:
        LogWriter(f"{folder}/log.json").copy(distinct.values())
        replayed = tunecli.replay(f"{folder}/log.json", all=True)
    seconds = {number: each.seconds for number, each in zip(distinct, replayed)}
    return {t: seconds[winner.number] / seconds[r.number] if r else 0 for t, r in leaders.items()}


def main(folder, output):
    summaries = {
        path: json.loads(path.read_text()) for path in sorted(Path(folder).glob("*.summary"))
    }
    curves = [speeds(path.with_suffix(".json"), summary) for path, summary in summaries.items()]
    end = round(min(summary["seconds"] for summary in summaries.values()), -1)
    y = PlotAxis("speed, as a share of the final kernel's", 0.4, 1.15, format="{:.0%}".format)
    x = PlotAxis("seconds since the command began", 0, end)
    chart = Chart("Speed against tuning time", x, y)
    for curve in curves:
        points = [point for point in curve.items() if point[1]]
        chart.lines.append(Line([*points, (end, 1)], "#c3cad5", 1))
    means = [
        (t, geometric_mean(c[t] for c in curves)) for t in MOMENTS if all(c[t] for c in curves)
    ]
    chart.lines.append(Line([*means, (end, 1)], BLUE, 3))
    chart.labels.append(Label((end, 0.45), "grey: each workload; blue: their geometric mean "))
    Path(output).write_text(chart.svg())
    print(", ".join(f"{moment} s: {share:.0%}" for moment, share in means))


if __name__ == "__main__":
    main(*sys.argv[1:])
