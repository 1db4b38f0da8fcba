"""A rough model of one core, which both the sketch's preferences and the estimate rest on.

It need only rank choices sensibly. The learned model corrects it as times come in.
"""

from tunecli.dag.analysis import cached, profile
from tunecli.dag.operation import Compute
from tunecli.schedule.loops import ceil_div

HERTZ = 3e9
LATENCY = 4  # Cycles before an accumulator can take its next term.
PORTS = 2  # Vector operations a cycle, and as many loads.
LAUNCH_CYCLES = 2500  # Waking the other threads and waiting for them.


@cached
def instructions(op: Compute) -> int:
    """Vector instructions for one evaluation of a body. Half of the arithmetic is taken to fuse."""
    counts = profile(op)
    slow = 8 * counts.divisions + 24 * counts.transcendentals
    return ceil_div(counts.arithmetic, 2) + counts.conditions + slow


def access_cost(stride: float, lanes: int) -> float:
    """Loads or stores that it takes to move one vector whose elements lie `stride` apart."""
    return 1 if stride <= 1 or lanes == 1 else 3 if stride == 2 else 1.5 * lanes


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
