"""Gives a register tile that reads through a padding a second version, for the interior."""

from functools import partial

from tunecli.ir.buffer import Scope
from tunecli.ir.conditions import conjunction, conjuncts, is_padding
from tunecli.ir.expr import Const, Select, walk
from tunecli.ir.index import Index
from tunecli.ir.simplify import is_negative, negative_part
from tunecli.ir.stmt import Allocate, For, If, Let, Stmt, branch
from tunecli.ir.visit import expressions_in, map_bodies, map_operands, statements_in
from tunecli.lower.unswitch import assuming, greatest_values


def specialise_interiors(statement: Stmt) -> Stmt:
    """One test before the tile then stands for one at each read. A ragged tile is left as it is,
    since it lies at an edge."""
    if not (isinstance(statement, Allocate) and statement.buffers[0].scope is Scope.REGISTER):
        return map_bodies(statement, specialise_interiors)
    nested = list(statements_in(statement))
    is_ragged = any(isinstance(x, If) and not isinstance(x.condition, Const) for x in nested)
    if is_ragged or any(isinstance(x, Let) for x in nested):
        return statement
    counters = [loop.var for loop in nested if isinstance(loop, For)]
    greatest = greatest_values(_padding_guards(statement), counters)
    decided = {guard: most for guard, most in greatest.items() if most.low < 0}
    if not decided:
        return statement
    inside = conjunction([is_negative(most) for most in dict.fromkeys(decided.values())])
    return branch(inside, map_operands(statement, partial(assuming, decided)), statement)


def _padding_guards(tile: Stmt) -> list[Index]:
    selects = (node for node in walk(expressions_in(tile)) if isinstance(node, Select))
    paddings = filter(is_padding, selects)
    guards = (negative_part(each) for x in paddings for each in conjuncts(x.condition))
    return list(filter(None, guards))
