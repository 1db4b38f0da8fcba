"""Chooses a reduction's register tile: the axis that vectors run along, and the rows it keeps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

from tunecli.choices import Chooser, T
from tunecli.dag.analysis import cached, vector_lanes
from tunecli.dag.operation import Compute
from tunecli.intrinsics.intrinsic import BLOCK, Intrinsic
from tunecli.intrinsics.match import matches
from tunecli.ir.buffer import Buffer
from tunecli.ir.expr import variables_in
from tunecli.schedule.loops import ceil_div
from tunecli.search.arrange import utilisation, variable_axes
from tunecli.search.cpu import core
from tunecli.search.ragged import has_packed_rows, ragged_positions, row_positions
from tunecli.search.reads import Read, is_shared_by_cases, reads_of, slides_over_channels, write_of
from tunecli.target.cpu import Cpu

# An option whose weight is less than this share of the best one's is left out of its domain.
_LEAST_SHARE = 0.02
# In a row of a tile whose rows vary in number. Of 16 registers, four vectors leave too few rows.
_LEAST_VECTORS, _LEAST_OF_FEW_REGISTERS = 4, 3
_MANY_ROWS = 64
_PARTIAL_LINES = 1.5  # The slowdown of a tile that is bound by memory, and comes back to a line.
_VECTORS_A_RAGGED_ROW = 4  # For each vector of the tile, in a row of the mean length.

_AxisIntrinsic = tuple[int, Intrinsic]


@dataclass(frozen=True)
class Tile:
    """`lengths` is by axis; an axis that is not in it has length 1. Along `intrinsic_axis`, each
    lane takes several terms in one call of `intrinsic`. If that computes a block, its rows and its
    columns run along the `block_axes`."""

    vector_axis: int | None
    lengths: Mapping[int, int]
    intrinsic_axis: int | None = None
    intrinsic: Intrinsic | None = None
    block_axes: tuple[int, ...] = ()

    def length(self, axis: int) -> int:
        return self.lengths.get(axis, 1)


def reduction_tile(
    chooser: Chooser,
    op: Compute,
    box: Sequence[int],
    cpu: Cpu,
    prepacked: frozenset[Buffer],
    unrounded: frozenset[Buffer],
    divides: bool,
) -> Tile:
    """With `divides`, the tile's vectors divide the box, if those of any good tile do."""
    extents = (*box, *(axis.extent for axis in op.reduce_axes))
    if all(extent == 1 for extent in extents):
        return Tile(None, {})
    best = _best_intrinsic(op, cpu, unrounded)
    weights = _vector_axes(op, extents, cpu, prepacked, bool(best))
    vector = pick_axis(chooser, op, "vector", _preferring_fixed(weights, op))
    rows: list[int] = []
    # With vectors along a reduce axis, two spatial axes are left to be tiled.
    for role in ("rows",) if vector < len(box) else ("rows", "columns"):
        if weights := _row_axes(op, box, vector, rows):
            rows.append(pick_axis(chooser, op, role, weights))
    shapes = _shapes(
        op, extents, vector, tuple(rows), cpu, best[1] if best and vector < len(box) else None
    )
    if divides and extents[vector] < op.all_axes[vector].extent:
        shapes = {
            x: w for x, w in shapes.items() if not extents[vector] % int(x.split("x")[-1])
        } or shapes
    shapes = _for_any_rows(shapes, op, rows, cpu)
    even = {x: w for x, w in shapes.items() if _fits_in_blocks(x, cpu)}
    block = best and vector < len(box) and _block(op, cpu, best[0], (*rows, vector), unrounded)
    in_blocks = block and even and chooser.flip(f"{op.name} in blocks", 0.7)
    shape = chooser.pick(f"{op.name} tile", even if in_blocks else shapes)
    lengths = dict(zip((*rows, vector), map(int, shape.split("x"))))
    if best and block and in_blocks:
        return Tile(vector, lengths | {best[0]: block[0].terms}, best[0], *block)
    if best and vector < len(box) and chooser.flip(f"{op.name} grouped", 0.97):
        axis, intrinsic = best
        return Tile(vector, lengths | {axis: intrinsic.terms}, axis, intrinsic)
    return Tile(vector, lengths)


def _preferring_fixed(weights: dict[int, float], op: Compute) -> dict[int, float]:
    """Vectors along an axis that varies are ragged at most sizes, which timing at one size does not
    show. So such an axis is left out if a fixed one is nearly as good."""
    fixed = {axis: weight for axis, weight in weights.items() if axis not in variable_axes(op)}
    return fixed if 4 * max(fixed.values(), default=0) >= max(weights.values()) else weights


def _for_any_rows(
    shapes: dict[str, float], op: Compute, rows: Sequence[int], cpu: Cpu
) -> dict[str, float]:
    """Where the rows vary, a tile may be left with one or two. It then needs several vectors in
    each to keep the ports busy, so narrower tiles are left out, unless the rows are many."""
    if len(rows) != 1 or rows[0] not in variable_axes(op) or op.shape[rows[0]] >= _MANY_ROWS:
        return shapes
    vectors = _LEAST_VECTORS if cpu.vector_registers > 16 else _LEAST_OF_FEW_REGISTERS
    least = vectors * vector_lanes(op, cpu.vector_bytes)
    wide = {x: w for x, w in shapes.items() if int(x.split("x")[-1]) >= least}
    return wide or shapes


@cached
def _best_intrinsic(op: Compute, cpu: Cpu, unrounded: frozenset[Buffer]) -> _AxisIntrinsic | None:
    """A reduce axis, and the intrinsic that is to take several of its terms at once. It prefers
    an axis along which reads are contiguous, and then the most terms for the cost."""
    reads = reads_of(op)
    options = [
        (axis, match.intrinsic)
        for match in matches(op, cpu.extensions, unrounded)
        for axis, var in enumerate(op.reduce_axes, start=len(op.axes))
        if var.extent % match.intrinsic.terms == 0
        and not match.intrinsic.is_block
        and all(_can_be_innermost(r, axis, var.extent) for r in reads)
    ]

    def merit(option: _AxisIntrinsic) -> tuple[int, float, int]:
        axis, row = option
        return sum(read.strides[axis] == 1 for read in reads), row.terms / row.cost, axis

    return max(options, key=merit, default=None)


@cached
def _block(
    op: Compute, cpu: Cpu, summed: int, tiled: tuple[int, ...], unrounded: frozenset[Buffer]
) -> tuple[Intrinsic, tuple[int, ...]] | None:
    """An intrinsic that computes a block, and the two tiled axes in the order of its operands. Each
    operand must depend on one of them alone."""
    for match in matches(op, cpu.extensions, unrounded):
        row = match.intrinsic
        if row.is_block and row.computes and op.all_axes[summed].extent % row.terms == 0:
            used = (variables_in([match.operands[x]]) for x in row.computes.inputs)
            first, second = ([n for n in tiled if op.axes[n] in each] for each in used)
            if len(first) == len(second) == 1 and first != second:
                return row, (*first, *second)
    return None


def _fits_in_blocks(shape: str, cpu: Cpu) -> bool:
    """Each pair of rows and each pair of columns is an operand of its own."""
    lengths = [int(length) / BLOCK for length in shape.split("x")]
    is_whole = all(length.is_integer() for length in lengths)
    return is_whole and prod(lengths) + lengths[-1] + 1 <= cpu.vector_registers


def _can_be_innermost(read: Read, axis: int, extent: int) -> bool:
    """Whether packing can put the axis innermost: it moves no dimension, or one in which any other
    axis counts whole groups of it."""
    return not read.strides[axis] or any(
        0 < (step := dict(dimension.terms).get(axis, 0)) <= 1
        and all(other == axis or weight >= step * extent for other, weight in dimension.terms)
        for dimension in read.dimensions
    )


def pick_axis(chooser: Chooser, op: Compute, role: str, weights: Mapping[int, float]) -> int:
    names = {op.all_axes[axis].name: axis for axis in weights}
    named = {name: weights[axis] for name, axis in names.items()}
    return names[chooser.pick(f"{op.name} {role} axis", named)]


@cached
def _vector_axes(
    op: Compute,
    extents: tuple[int, ...],
    cpu: Cpu,
    prepacked: frozenset[Buffer],
    has_intrinsic: bool,
) -> dict[int, float]:
    lanes, terms = vector_lanes(op, cpu.vector_bytes), prod(extents[len(op.axes) :])
    weights = {}
    for axis, extent in enumerate(extents):
        if extent == 1:
            continue
        weight = utilisation(extent, lanes) ** 2
        for read in reads_of(op):
            stride = read.strides[axis]
            if stride > 1 and read.buffer not in prepacked:
                packable = axis in read.moves and read.is_reused
                weight *= 0.5 if packable or stride == 2 else 0.02
        if axis >= len(op.axes):  # Merging the lanes takes time, as does scattering them.
            weight *= terms / (terms + 32 * lanes) / (8 if has_intrinsic else 1)
        elif write_of(op).strides[axis] > 1:
            weight *= terms / (terms + 4 * lanes)
        weights[axis] = weight
    if has_packed_rows(op):
        weights = {n: x for n, x in weights.items() if n not in row_positions(op)} or weights
    return plausible(weights)


def _row_axes(op: Compute, box: Sequence[int], vector: int, taken: list[int]) -> dict[int, float]:
    """An axis gains most from unrolling if its rows share a loaded vector."""
    loaded = [read for read in reads_of(op) if read.strides[vector]]
    weights = {}
    for axis, extent in enumerate(box):
        if extent > 1 and axis != vector and axis not in (*taken, *row_positions(op)):
            shares = any(not read.strides[axis] or axis in read.quotients for read in loaded)
            weights[axis] = (1 if shares else 0.1) * min(extent, 8) * (axis + 1)
    return weights


@cached
def _shapes(
    op: Compute,
    extents: tuple[int, ...],
    vector: int,
    rows: tuple[int, ...],
    cpu: Cpu,
    intrinsic: Intrinsic | None,
) -> dict[str, float]:
    """The tiles that fit the register file, named by their lengths, and weighted by their speed."""
    lanes, registers = vector_lanes(op, cpu.vector_bytes), cpu.vector_registers
    most = min(ceil_div(extents[vector], lanes), registers - 2)
    if vector in ragged_positions(op):  # A row's last vectors are partly empty.
        most = ceil_div(most, _VECTORS_A_RAGGED_ROW)
    along = [n for n in range(1, most + 1) if vector < len(op.axes) or n.bit_count() == 1]
    heights = [range(1, min(extents[axis], registers - 2) + 1) for axis in rows]
    quotients = [read for read in reads_of(op) if is_shared_by_cases(op, read)]
    speeds = {}
    for shape in product(*heights, along):
        counts, total = dict(zip((*rows, vector), shape)), prod(shape)
        work = core.tile_operations(op, counts, intrinsic)
        # What the unrolled cases of a term all read stays in registers between them.
        kept = sum(prod(x.addresses(axis, n) for axis, n in counts.items()) for x in quotients)
        needed = core.tile_registers(op, counts, vector, intrinsic) + kept
        if total > 1 and (needed > registers or work > 512):
            continue
        loads = sum(
            read.count * prod(read.addresses(axis, n) for axis, n in counts.items())
            for read in reads_of(op)
        )
        cycles = core.step_cycles(work, loads, reduces=True)
        least = core.LATENCY / cycles
        cycles *= core.raggedness(extents[vector], shape[-1] * lanes, lanes, least)
        cycles *= prod(core.raggedness(extents[a], counts[a], 1, least) for a in rows)
        cycles *= 1.01 if extents[vector] % (shape[-1] * lanes) else 1  # A second version of it.
        if slides_over_channels(op) and shape[-1] * cpu.vector_bytes % core.LINE:
            cycles *= _PARTIAL_LINES
        speeds["x".join(map(str, (*shape[:-1], shape[-1] * lanes)))] = total / cycles
    best = max(speeds.values())
    weights = plausible({shape: (speed / best) ** 8 for shape, speed in speeds.items()})
    if vector in ragged_positions(op):  # Part of a vector wastes less, and may gather faster.
        for name in list(weights):
            *others, length = name.split("x")
            narrower = (n for n in (4, 8) if n < int(length) == lanes)
            weights |= {"x".join([*others, str(n)]): weights[name] / 2 for n in narrower}
    return weights


def plausible(weights: dict[T, float]) -> dict[T, float]:
    least = _LEAST_SHARE * max(weights.values())
    return {option: weight for option, weight in weights.items() if weight >= least}
