"""Chooses the tile of an elementwise stage: its vectors, and the rows that are unrolled."""

from collections.abc import Sequence
from math import inf

from tunecli.choices import Chooser
from tunecli.dag.analysis import case_periods, vector_lanes
from tunecli.dag.operation import Compute
from tunecli.schedule.loops import ceil_div
from tunecli.search.arrange import utilisation
from tunecli.search.cpu import core
from tunecli.search.cpu.tiles import Tile, pick_axis, plausible
from tunecli.search.reads import Read, reads_of, write_of
from tunecli.target.cpu import Cpu

# Rows that are transposed as they are stored fill each line at once, so that is the cheaper side.
_STORE_COST = 0.9  # In loads.

# An access's stride along each axis, and its weight in loads.
_Access = tuple[Sequence[float], float]


def elementwise_tile(
    chooser: Chooser, op: Compute, box: Sequence[int], cpu: Cpu, stored_along: int | None
) -> Tile:
    """`stored_along` is the axis along which a packed result is contiguous."""
    axes = [axis for axis, extent in enumerate(box) if extent > 1]
    if not axes:
        return Tile(None, {})
    lanes, reads, periods = vector_lanes(op, cpu.vector_bytes), reads_of(op), case_periods(op)
    written = write_of(op).strides
    if stored_along is not None:
        written = tuple(1 if axis == stored_along else lanes for axis in range(len(box)))
    accesses: list[_Access] = [(written, _STORE_COST), *((x.strides, x.count) for x in reads)]
    weights = {
        axis: (utilisation(box[axis], lanes) / _cost(op, accesses, axis, box, lanes)) ** 3
        for axis in axes
    }
    straight = [x for x in axes if box[x] >= lanes and _transposed_axis(accesses, x, box) is None]
    weights = {x: w / 8 if straight and x not in straight else w for x, w in weights.items()}
    vector = pick_axis(chooser, op, "vector", plausible(weights))
    lengths = {axis: min(n, box[axis]) for axis, n in periods.items() if axis != vector}
    across = _transposed_axis(accesses, vector, box)
    most = min(ceil_div(box[vector], lanes), 256 / max(core.instructions(op), 1))
    counts = {n: 1 / n for n in (1, 2) if n == 1 or n <= most}
    if most >= 4 and across is None and not lengths:
        counts[4] = 1 / 4
    if vector == stored_along and any(x.dtype.bytes == 1 for x in op.inputs):
        # Bytes under a mask are loaded one by one, so a panel of them takes whole tiles.
        counts = {n: x for n, x in counts.items() if n == 1 or _fills(box[vector], n * lanes)}
    lengths[vector] = lanes * chooser.pick(f"{op.name} vectors", counts)
    others = [axis for axis in axes if axis not in lengths]
    if across is not None:
        heights = _transposed_heights(box[across], lanes, periods.get(across, 1))
        lengths[across] = chooser.pick(f"{op.name} rows", heights)
    elif others and any(_shared_by_rows(read, others[-1], vector) for read in reads):
        heights = {n: 1 / n for n in (1, 2, 4, 8) if n <= box[others[-1]]}
        lengths[others[-1]] = chooser.pick(f"{op.name} rows", {1: 1} if periods else heights)
    return Tile(vector, lengths)


def _fills(extent: int, length: int) -> bool:
    """Whether tiles of this length suit the extent, and any equal panels that it consists of."""
    return extent >= length and extent.bit_count() == 1


def _cost(
    op: Compute, accesses: Sequence[_Access], vector: int, box: Sequence[int], lanes: int
) -> float:
    """Of one vector along an axis. Cases that differ between its lanes are all evaluated."""
    across = _transposed_axis(accesses, vector, box)
    cost: float = core.instructions(op) * case_periods(op).get(vector, 1)
    for strides, weight in accesses:
        run = box[across] if across is not None and strides[across] == 1 else 1
        cost += weight * core.access_cost(strides[vector], lanes, run)
    return cost


def _transposed_axis(accesses: Sequence[_Access], vector: int, box: Sequence[int]) -> int | None:
    """The axis along which the first access that the vector strides through is contiguous."""
    strided = (strides for strides, _ in accesses if 1 < strides[vector] < inf)
    return next((n for each in strided for n, x in enumerate(box) if each[n] == 1 < x), None)


def _transposed_heights(extent: int, lanes: int, period: int) -> dict[int, float]:
    """A square tile takes the fewest shuffles and stores. A taller one fills more of each line."""
    weights = {lanes // 2: 0.3, lanes: 1.0, 2 * lanes: 0.7}
    return {
        min(max(n, period), extent): weights[n] for n in sorted(weights, key=weights.__getitem__)
    }


def _shared_by_rows(read: Read, row: int, vector: int) -> bool:
    """Whether neighbouring rows read the same vectors, as in a stencil, or the same lines."""
    if row not in read.moves:
        return False
    dimension = read.dimensions[read.moves[row][0]]
    return dimension.high > dimension.low or read.strides[row] < read.strides[vector]
