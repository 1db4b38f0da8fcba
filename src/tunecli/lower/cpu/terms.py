"""What one iteration of a stage evaluates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from tunecli.ir.expr import Const, Expr, Load, binary
from tunecli.ir.index import Index
from tunecli.ir.simplify import simplify
from tunecli.ir.stmt import LoopKind
from tunecli.lower.plan import Plan
from tunecli.schedule.bounds import StageBounds
from tunecli.schedule.loops import Role

_LARGEST_GROUP = 4


@dataclass(frozen=True)
class Terms:
    """`where` is a reduction's condition."""

    values: Sequence[Expr]
    where: Expr
    prefetches: Sequence[Load] = ()


def grouped(plan: Plan, bounds: StageBounds, terms: Terms) -> tuple[Plan, Terms]:
    """Turns a short unrolled loop of an integer sum, if it was the innermost and lay inside the
    vector loop, into one term that adds up its iterations. Such a term can be one instruction."""
    reducer, loops = bounds.op.reducer, plan.loops
    if not reducer or reducer.op != "add" or terms.values[0].dtype.is_float or len(loops) < 2:
        return plan, terms
    group, vector = loops[-2:]
    counter, order = group.counter, list(bounds.counters.values())
    inside = vector.kind is LoopKind.VECTOR and order.index(counter) > order.index(vector.counter)
    short = group.kind is LoopKind.UNROLLED and counter.extent <= _LARGEST_GROUP
    plain = group.role is Role.REDUCE and not group.guests and isinstance(terms.where, Const)
    if not (inside and short and plain) or any(counter in g.variables for g in bounds.guards):
        return plan, terms
    each = (simplify(terms.values, {counter: Index.of(n)})[0] for n in range(counter.extent))
    total = reduce(partial(binary, "add"), each)
    return replace(plan, loops=(*loops[:-2], vector)), Terms([total], terms.where)
