"""Counts the vector instructions of a body. Costs are in multiply-adds, of which a core does two a
cycle. It does three other instructions a cycle, or one beside those two."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from math import prod

from tunecli.dag.analysis import cached, case_periods
from tunecli.dag.operation import Compute
from tunecli.ir.conditions import conjuncts, is_padding
from tunecli.ir.expr import (
    COMPARISONS,
    TRANSCENDENTALS,
    Binary,
    Cast,
    Const,
    Expr,
    Load,
    Select,
    Unary,
    children,
    rewrite,
    variables_in,
    walk,
)
from tunecli.ir.index import Index, Var
from tunecli.ir.simplify import fold, negative_part, simplify
from tunecli.schedule.loops import ceil_div
from tunecli.search.reads import slides_over_channels

SIMPLE = 2 / 3  # The cost of an instruction that needs no multiplier.
_SLOW = {
    "exp": 12,
    "exp2": 12,
    "div": 7,
    "floordiv": 8,
    "mod": 8,
    "fmod": 8,
    "sqrt": 9,
    "rsqrt": 16,
}
_OTHER_FUNCTION = 24
# A float maximum takes two more instructions to pass a NaN on.
_ON_MULTIPLIERS = {"mul": 1, "min": 3, "max": 3} | dict.fromkeys(COMPARISONS, 1)


@dataclass(frozen=True)
class Body:
    """By the positions of the axes that they depend on: the instructions that need a multiplier,
    and the others. It averages over the cases that unrolling tells apart. `constants` is how many
    vector registers hold constants."""

    instructions: Mapping[frozenset[int], tuple[float, float]]
    constants: int

    def cost(self, counts: Mapping[int, int]) -> float:
        """Of a tile with so many rows or vectors along each axis. Its results share whatever does
        not depend on the axes that tell them apart."""
        multiplying = simple = 0.0
        for axes, (first, second) in self.instructions.items():
            copies = prod(count for axis, count in counts.items() if axis in axes)
            multiplying, simple = multiplying + copies * first, simple + copies * second
        return max(multiplying, (multiplying + simple) * SIMPLE)


@cached
def body_of(op: Compute, has_intrinsic: bool = False) -> Body:
    """With `has_intrinsic`, only of what computes the operands of a sum's product."""
    positions = {axis: n for n, axis in enumerate(op.all_axes)}
    cases = list(_cases(op, positions))
    totals: defaultdict[frozenset[int], list[float]] = defaultdict(lambda: [0, 0])
    constants, everything = set[float](), frozenset(positions.values())
    for body in cases:
        nodes = walk(body, lambda node: () if isinstance(node, Load) else children(node))
        counted = [(x, frozenset(map(positions.__getitem__, variables_in([x])))) for x in nodes]
        if op.reducer and _is_fused(op, body[0], has_intrinsic):
            counted = counted[:-1]
            totals[everything][0] += 0 if has_intrinsic else 1 / len(cases)
        elif op.reducer:
            counted += [(node, everything) for node in walk(op.reducer.combine)]
        for node, axes in counted:
            if not (has_intrinsic and isinstance(node, Cast)):
                for n, count in enumerate(_instructions(node)):
                    totals[axes][n] += count / len(cases)
        constants |= {x.value for x in nodes if isinstance(x, Const)}
        constants |= {0 for x in nodes if isinstance(x, Unary) and x.op == "abs"}
    return Body({axes: (x, y) for axes, (x, y) in totals.items()}, len(constants))


def _cases(op: Compute, positions: dict[Var, int]) -> Iterator[tuple[Expr, ...]]:
    """The body in each case, without the masks that `where` makes needless. The axes that stand
    for others are added to `positions`."""
    periods = {op.all_axes[n]: period for n, period in case_periods(op).items()}
    outer = {axis: Var(axis.name, ceil_div(axis.extent, n)) for axis, n in periods.items()}
    positions |= {outer[axis]: positions[axis] for axis in outer}
    masks = set(map(negative_part, conjuncts(simplify([op.where])[0]))) - {None}

    def unmasked(node: Expr) -> Expr:
        if isinstance(node, Select) and is_padding(node) and slides_over_channels(op):
            return node.then  # Tiles in the interior do not test for the edges.
        return Const(1, node.dtype) if negative_part(node) in masks else fold(node)

    for case in product(*map(range, periods.values())):
        values = {x: Index.of(outer[x]) * periods[x] + n for x, n in zip(periods, case)}
        yield simplify(rewrite(simplify(op.body), unmasked), values)


def _is_fused(op: Compute, term: Expr, has_intrinsic: bool) -> bool:
    is_product = isinstance(term, Binary) and term.op == "mul"
    is_sum = op.reducer is not None and op.reducer.op == "add"
    return is_sum and is_product and (has_intrinsic or term.dtype.is_float)


def _instructions(node: Expr) -> tuple[float, float]:
    match node:
        case Cast(Index()):
            return 0, 0
        case Binary(_, Index()):
            return 0, 1
        case Binary(op) | Unary(op) if op in _SLOW or op in TRANSCENDENTALS:
            return _SLOW.get(op, _OTHER_FUNCTION), 0
        case Binary(op, a) if op in _ON_MULTIPLIERS and (a.dtype.is_float or op == "mul"):
            return _ON_MULTIPLIERS[op], 0
        case Select():
            return 2, 0
        case Cast(a, dtype) if a.dtype.is_half or dtype.is_half:  # These go with loads and stores.
            return 0, 0
        case Binary() | Unary() | Cast():
            return 0, 1
    return 0, 0
