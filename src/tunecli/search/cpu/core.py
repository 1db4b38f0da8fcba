"""A rough model of one core, which both the sketch's preferences and the estimate rest on.

It need only rank choices sensibly. The learned model corrects it as times come in.
"""

from dataclasses import replace
from itertools import product
from math import log2

from tunecli.dag.analysis import cached, case_periods, profile
from tunecli.dag.operation import Compute
from tunecli.ir.index import Index, Var
from tunecli.ir.simplify import simplify
from tunecli.schedule.loops import ceil_div

HERTZ = 3e9
LATENCY = 4  # Cycles before an accumulator can take its next term.
PORTS = 2  # Vector operations a cycle, and as many loads.
LINE = 64  # The bytes of a cache line.
LAUNCH_CYCLES = 2500  # Waking the other threads and waiting for them.


@cached
def instructions(op: Compute) -> int:
    """Vector instructions for one evaluation of a body, on average over the cases that unrolling
    tells apart. Half of the arithmetic is taken to fuse."""
    periods = {op.all_axes[n]: period for n, period in case_periods(op).items()}
    starts = [Index.of(Var("", ceil_div(axis.extent, n))) * n for axis, n in periods.items()]
    counts = []
    for case in product(*map(range, periods.values())):
        values = {axis: start + n for axis, start, n in zip(periods, starts, case)}
        counts.append(profile(replace(op, body=simplify(op.body, values)) if values else op))
    return ceil_div(sum(x.operations - x.arithmetic // 2 for x in counts), len(counts))


def access_cost(stride: float, lanes: int, run: int = 1) -> float:
    """Loads, stores and shuffles that it takes to move one vector whose elements lie `stride`
    apart. `run` such vectors lie side by side, and are transposed together."""
    if stride <= 1 or lanes == 1:
        return 1
    if (run := min(run, lanes, int(min(stride, lanes)))) > 1:
        return min(lanes, stride) / run + log2(run)
    return 1 + stride if stride <= 4 else 1.5 * lanes


def step_cycles(operations: float, loads: float, reduces: bool) -> float:
    """The cycles that one update of a whole register tile takes."""
    slower, faster = max(operations, loads), min(operations, loads)
    return max((slower + 0.15 * faster) / PORTS, LATENCY if reduces else 0.5)


def raggedness(extent: int, tile: int, unit: int, least_share: float) -> float:
    """The slowdown from a partial last tile. It costs its share of a whole tile, rounded up to
    `unit` elements, but no less than `least_share`, since it is bound by latency."""
    whole, rest = divmod(extent, tile)
    last = max(ceil_div(rest, unit) / ceil_div(tile, unit), min(least_share, 1)) if rest else 0
    return (whole + last) * tile / extent
