"""Finds the order of a contraction with the fewest operations, among all orders."""

import json
from collections.abc import Iterable
from functools import cache
from itertools import combinations
from math import prod

from tunecli.dag.analysis import cached, profile
from tunecli.dag.operation import Compute, Operation
from tunecli.ir.buffer import Buffer
from tunecli.ir.expr import Expr
from tunecli.ir.index import Var
from tunecli.rewrites.contraction import Contraction, Order, contraction_of, integer_term
from tunecli.rewrites.products import axes_of
from tunecli.schedule.rewrite_steps import ContractionOrder

_DEEPEST = 3
_TEMPORARY_COST = 4  # Of storing an element and loading it, in operations.
_INTEGER_COST = 0.5  # Of a product that an intrinsic may take.
_TILE_SIDE = 6

_Factors = frozenset[int]


@cached
def cheapest_order(
    operations: tuple[Operation, ...], outputs: tuple[Buffer, ...], stage: int
) -> tuple[ContractionOrder, float] | None:
    """The step, and how many times fewer operations it leaves. None if that is the stage's own."""
    found = []
    for depth in range(_DEEPEST + 1):
        if not (whole := contraction_of(operations, outputs, stage, depth)):
            return None
        planner = _Planner(whole)
        cost, order = planner.cheapest(frozenset(range(len(whole.factors))))
        if not depth:
            own = planner.unsplit()
        written = own + sum(map(_as_written, whole.absorbed))
        if not any(op.reducer for op in whole.absorbed):  # The sketch can inline those itself.
            written = min(written, planner.unsplit())
        if not all(isinstance(part, int) for part in order):
            text = json.dumps(order, separators=(",", ":"))
            found.append((ContractionOrder(stage, 0, depth, text), written / cost, written - cost))
    best = max(found, key=lambda entry: entry[-1], default=None)
    return best and best[:2]


def _as_written(op: Compute) -> float:
    """A sum's addition is fused with a product."""
    each = max(profile(op).operations - bool(op.reducer), 1)
    return op.points * each + _TEMPORARY_COST * op.outputs[0].size


def _operations(value: Expr) -> int:
    return profile(Compute("factor", (Buffer("factor", (), value.dtype),), (), (value,))).operations


def _points(axes: Iterable[Var]) -> int:
    return prod(axis.extent for axis in axes)


class _Planner:
    """Dynamic programming over the subsets of the factors. Factors with the same axes stay
    together, since parting them saves nothing."""

    def __init__(self, whole: Contraction) -> None:
        self._whole, self._axes = whole, [axes_of(factor.value) for factor in whole.factors]
        # A factor that is repeated, as in a square, is evaluated once.
        values = [factor.value for factor in whole.factors]
        self._costs = [0 if x in values[:n] else _operations(x) for n, x in enumerate(values)]
        self._all = frozenset(range(len(values)))
        self.cheapest = cache(self._cheapest)

    def unsplit(self) -> float:
        return self._stage(self._all, ())[0]

    def _cheapest(self, factors: _Factors) -> tuple[float, Order]:
        """Of the stages that give the product of these factors, summed where that is possible."""
        kinds = list(dict.fromkeys(self._axes[n] for n in sorted(factors)))
        options = [self._stage(factors, ())]
        for count in range(1, len(kinds)):
            for chosen in combinations(kinds, count):
                part = frozenset(n for n in factors if self._axes[n] in chosen)
                options += [self._stage(factors, x) for x in ((part,), (part, factors - part))]
        return min(options, key=lambda option: option[0])

    def _stage(self, factors: _Factors, parts: tuple[_Factors, ...]) -> tuple[float, Order]:
        """One stage, which reads the results of `parts` and evaluates the other factors itself."""
        own = sorted(factors.difference(*parts))
        axes = set().union(*(self._axes[n] for n in own), *map(self._kept, parts))
        if factors == self._all:
            unused = set(self._whole.summed).difference(*self._axes)
            axes |= {*self._whole.op.axes, *unused}
        kept, each = self._kept(factors), float(max(len(own) + len(parts) - 1, 1))
        summed = list(axes - kept)
        if not parts and integer_term([self._whole.factors[n] for n in own], summed):
            each *= _INTEGER_COST
        for n in own:  # The results in a register tile share a factor that is the same for them.
            each += self._costs[n] / min(_points(kept - self._axes[n]), _TILE_SIDE)
        cost = _points(axes) * each + _TEMPORARY_COST * _points(kept)
        inner = list(map(self.cheapest, parts))
        return cost + sum(x for x, _ in inner), (*(order for _, order in inner), *own)

    def _kept(self, factors: _Factors) -> set[Var]:
        """The axes of the result of these factors."""
        needed = set(self._whole.op.axes).union(*(self._axes[n] for n in self._all - factors))
        return needed & set().union(*(self._axes[n] for n in factors))
