"""A rough model of one core, which both the sketch's preferences and the estimate rest on.

It need only rank choices sensibly. The learned model corrects it as times come in.
"""

from collections.abc import Mapping
from math import log2, prod

from tunecli.dag.analysis import vector_lanes
from tunecli.dag.operation import Compute
from tunecli.intrinsics.intrinsic import Intrinsic
from tunecli.schedule.loops import ceil_div
from tunecli.search.cpu.instructions import SIMPLE, body_of

HERTZ = 3e9
LATENCY = 4  # Cycles before an accumulator can take its next term.
PORTS = 2  # Vector operations a cycle, and as many loads.
LINE = 64  # The bytes of a cache line.
LAUNCH_CYCLES = 2500  # Waking the other threads and waiting for them.


def instructions(op: Compute) -> float:
    """The cost of one evaluation of a body, in multiply-adds."""
    return body_of(op).cost({})


def least_cycles(op: Compute, vector_bytes: int) -> float:
    """Of a whole stage on one core, if it never waits for memory."""
    work = instructions(op) + (0 if op.reducer else 3)
    return op.points * work / (PORTS * vector_lanes(op, vector_bytes))


def tile_operations(op: Compute, counts: Mapping[int, int], row: Intrinsic | None) -> float:
    """The cost of one update of a tile with so many rows or vectors along each axis."""
    if row is None:
        return body_of(op).cost(counts)
    each = row.cost if row.accumulates else max(row.cost, 2 * SIMPLE)
    return prod(counts.values()) * each + body_of(op, True).cost(counts)


def tile_registers(
    op: Compute, counts: Mapping[int, int], vector: int, row: Intrinsic | None
) -> int:
    """For a reduction's accumulators, the operands that its first rows share, one more operand, and
    the constants and the intermediate results of a term that has any."""
    total, body = prod(counts.values()), body_of(op, row is not None)
    rows = [count for axis, count in counts.items() if axis != vector and count > 1]
    is_fused = row.accumulates if row else body.cost({}) <= 1
    shared = total // rows[0] if rows else 0
    temporaries = 1 if is_fused else 3 + min(int(body.cost({}) / 8), 3) * counts.get(vector, 1)
    return total * len(op.outputs) + shared + temporaries + min(body.constants, 3)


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
    return max((slower + 0.3 * faster) / PORTS, LATENCY if reduces else 0.5)


def raggedness(extent: int, tile: int, unit: int, least_share: float) -> float:
    """The slowdown from a partial last tile. It costs its share of a whole tile, rounded up to
    `unit` elements, but no less than `least_share`, since it is bound by latency."""
    whole, rest = divmod(extent, tile)
    last = max(ceil_div(rest, unit) / ceil_div(tile, unit), min(least_share, 1)) if rest else 0
    return (whole + last) * tile / extent
