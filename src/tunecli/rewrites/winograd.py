"""Winograd's convolution F(m, 3): a tile of m results along a window of 3 takes m + 2 products.

Tiles of the data and the weights are each transformed, the channels are summed by one matrix
product for each point of a tile, and the sums are transformed back. The temporaries have their
channels last, whatever the layout of the definition.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tunecli.dag.analysis import cached
from tunecli.dag.operation import Compute, Operation
from tunecli.dag.promotion import unrounded
from tunecli.ir.buffer import Buffer
from tunecli.ir.conditions import conjunction
from tunecli.ir.expr import Binary, Const, Expr, binary, select
from tunecli.ir.index import ZERO, Index, Length, Var, VariableExtent, product
from tunecli.ir.simplify import is_negative, simplify
from tunecli.rewrites.algebra import are_equal, widened
from tunecli.rewrites.operations import with_stages
from tunecli.rewrites.products import StageMaker, axes_of, element, is_plain_sum, reindexed
from tunecli.rewrites.winograd_transforms import TAPS, Transforms


@dataclass(frozen=True, eq=False)
class Convolution:
    """`op` sums `data * weights`. The data depend on each of `positions` and on the `taps` beside
    it only through their sum. Of the other axes of the result, only the data have `batches`, only
    the weights have `filters`, and both have `groups`. `channels` are the other axes of the sum."""

    op: Compute
    data: Expr
    weights: Expr
    positions: tuple[Var, ...]
    taps: tuple[Var, ...]
    batches: tuple[Var, ...]
    groups: tuple[Var, ...]
    filters: tuple[Var, ...]
    channels: tuple[Var, ...]

    def tile_counts(self, size: int) -> list[Length]:
        """Along each batch and each position."""
        counts = (_like(x, (x.length + size - 1) // size) for x in self.positions)
        return [*(x.length for x in self.batches), *counts]

    def tile_axes(self, size: int) -> list[Var]:
        """One for all tiles. Where positions vary that would take divisions by sizes, through which
        no box is tight, so each count then has an axis."""
        counts = self.tile_counts(size)
        if not any(map(_varies, self.positions)):
            return [Var("tile", product(counts))]
        return [Var(f"{x.name}_tile", n) for x, n in zip(self.batches + self.positions, counts)]


@cached
def convolution_of(op: Operation) -> Convolution | None:
    """A float sum with one or two windows of three taps, and a stride of 1. Of more windows it
    takes the last two."""
    if not (isinstance(op, Compute) and is_plain_sum(op) and op.outputs[0].dtype.is_float):
        return None
    term = widened(op.body[0])
    if not (isinstance(term, Binary) and term.op == "mul"):
        return None
    for data, weights in ((term.a, term.b), (term.b, term.a)):
        in_data, in_weights = axes_of(data), axes_of(weights)
        windows = [
            (position, tap)
            for position in op.axes
            for tap in op.reduce_axes
            if tap.length == TAPS and position in in_data - in_weights
            if _slides(data, position, tap)
        ][-2:]
        positions, taps = (tuple(window[n] for window in windows) for n in range(2))
        if not windows or len({*positions, *taps}) < 2 * len(windows):
            continue
        others = [axis for axis in op.axes if axis not in positions and _moves(axis)]
        return Convolution(
            *(op, data, weights, positions, taps),
            batches=tuple(x for x in others if x not in in_weights),
            groups=tuple(x for x in others if x in in_weights & in_data),
            filters=tuple(x for x in others if x in in_weights - in_data),
            channels=tuple(x for x in op.reduce_axes if x not in taps and x.extent > 1),
        )
    return None


def _moves(axis: Var) -> bool:
    return axis.extent > 1 or _varies(axis)


def _varies(axis: Var) -> bool:
    return axis.varies or isinstance(axis.extent, VariableExtent)


def _like(axis: Var, length: Length) -> Length:
    """A length that follows from that of the axis, and so varies if that does."""
    return VariableExtent(length) if isinstance(length, int) and _varies(axis) else length


def _slides(data: Expr, position: Var, tap: Var) -> bool:
    both = Var("both", position.length + TAPS - 1)
    alone = simplify([data], {position: Index.of(both), tap: ZERO})
    return are_equal(simplify(alone, {both: Index.of(position) + Index.of(tap)})[0], data)


@cached
def winograd(
    operations: tuple[Operation, ...], outputs: tuple[Buffer, ...], conv: Convolution, size: int
) -> tuple[Operation, ...]:
    """The operations after the rewrite, with tiles of `size` results along each window."""
    maker, transforms = StageMaker(operations, conv.op), Transforms.of(size)
    tiles = conv.tile_axes(size)
    points = [Var(f"{axis.name}_point", transforms.points) for axis in conv.positions]
    data = _transformed_data(maker, conv, transforms, tiles, points)
    weights = _transformed_weights(maker, conv, transforms, points)
    axes = [*points, *conv.groups, *tiles, *conv.filters]
    sums = maker.add("products", axes, binary("mul", data, weights), conv.channels)
    result = _transformed_back(maker, conv, transforms, tiles, points, element(sums, axes))
    last = maker.replacement(unrounded(result, conv.op.outputs[0].dtype))
    return with_stages(operations, outputs, [*maker.stages, last])


def _transformed_data(
    maker: StageMaker,
    conv: Convolution,
    transforms: Transforms,
    tiles: Sequence[Var],
    points: Sequence[Var],
) -> Expr:
    """One window at a time, from a copy that is padded with zeros to whole tiles."""
    counts, batches = conv.tile_counts(transforms.size), len(conv.batches)
    padded = [
        Var(axis.name, _like(axis, count * transforms.size + TAPS - 1))
        for axis, count in zip(conv.positions, counts[batches:])
    ]
    ends = [Index.of(x) - (y.length + TAPS - 1) for x, y in zip(padded, conv.positions)]
    ends += (-Index.of(x.length) for x in conv.positions if x.varies)  # No window may fit at all.
    inside = conjunction([is_negative(end) for end in ends if end.high >= 0])
    moved = dict(zip(conv.positions, map(Index.of, padded))) | dict.fromkeys(conv.taps, ZERO)
    copied = select(inside, reindexed(conv.data, moved), Const(0.0, conv.data.dtype))
    inner = (*conv.groups, *conv.channels)
    copy = maker.add("data", [*conv.batches, *padded, *inner], copied)
    digits = _digits(Index.of(tiles[0]), counts) if len(tiles) == 1 else list(map(Index.of, tiles))
    corners = (digit * transforms.size + Index.of(x) for digit, x in zip(digits[batches:], points))
    value, axes = element(copy, [*digits[:batches], *corners, *inner]), [*tiles, *points, *inner]
    for axis, point in zip(conv.positions, points):
        transformed = _by_case(point, transforms.data(_along(value, point)))
        value = element(maker.add(f"data_{axis.name}", axes, transformed), axes)
    return value


def _transformed_weights(
    maker: StageMaker, conv: Convolution, transforms: Transforms, points: Sequence[Var]
) -> Expr:
    """In one stage, which can then be computed ahead of the call."""

    def transformed(value: Expr, windows: int) -> Expr:
        if not windows:
            return value
        taps = [transformed(x, windows - 1) for x in _along(value, conv.taps[windows - 1])]
        return _by_case(points[windows - 1], transforms.weights(taps))

    axes = [*points, *conv.groups, *conv.channels, *conv.filters]
    return element(maker.add("weights", axes, transformed(conv.weights, len(points))), axes)


def _transformed_back(
    maker: StageMaker,
    conv: Convolution,
    transforms: Transforms,
    tiles: Sequence[Var],
    points: Sequence[Var],
    value: Expr,
) -> Expr:
    """The result in terms of its own axes. `value` is the sum at the `points` of a tile."""
    size, axes = transforms.size, [*tiles, *points, *conv.groups, *conv.filters]
    at: dict[Var, Index] = {}
    for axis, point in zip(conv.positions, points):
        axes[axes.index(point)] = within = Var(axis.name, size)
        transformed = _by_case(within, transforms.result(_along(value, point)))
        value = element(maker.add(f"result_{axis.name}", axes, transformed), axes)
        at[within] = Index.of(axis) % size
    digits = [*map(Index.of, conv.batches), *(Index.of(x) // size for x in conv.positions)]
    number = ZERO
    for digit, count in zip(digits, conv.tile_counts(size)):
        number = number * count + digit
    return reindexed(value, at | dict(zip(tiles, [number] if len(tiles) == 1 else digits)))


def _along(value: Expr, axis: Var) -> list[Expr]:
    return [reindexed(value, {axis: Index.of(n)}) for n in range(axis.extent)]


def _by_case(axis: Var, values: Sequence[Expr]) -> Expr:
    """The value whose position `axis` has. Unrolling the axis leaves no condition."""
    chosen = values[-1]
    for n in reversed(range(len(values) - 1)):
        chosen = select(binary("eq", axis, Const(n, axis.dtype)), values[n], chosen)
    return chosen


def _digits(number: Index, radices: Sequence[Length]) -> list[Index]:
    digits = []
    for radix in reversed(radices[1:]):
        number, digit = divmod(number, radix)
        digits.append(digit)
    return [number, *reversed(digits)]
