"""Takes conditions apart into conjuncts, and into inequalities on indices."""

from collections.abc import Sequence
from functools import partial, reduce

from tunecli.ir.dtype import DType
from tunecli.ir.expr import TRUE, Binary, Const, Expr, Load, Select, Unary, binary
from tunecli.ir.index import Index, maximum, minimum
from tunecli.ir.simplify import negative_part


def conjuncts(condition: Expr, holds: bool = True) -> list[Expr]:
    """Conditions that all hold exactly where `condition` does, or where it does not."""
    match condition:
        case Const(value) if bool(value) == holds:
            return []
        case Unary("not", a):
            return conjuncts(a, not holds)
        case Binary(op, a, b) if op == ("and" if holds else "or"):
            return conjuncts(a, holds) + conjuncts(b, holds)
        case Binary("lt" | "le" as op, a, b) if not holds and a.dtype.is_integer:
            return [binary("le" if op == "lt" else "lt", b, a)]
        case Binary("ne", a, b) if not holds:
            return [binary("eq", a, b)]
    return [condition if holds else Unary("not", condition, DType.BOOL)]


def conjunction(conditions: Sequence[Expr]) -> Expr:
    return reduce(partial(binary, "and"), conditions) if conditions else TRUE


def implied_guards(condition: Expr) -> list[Index]:
    """Indices that are all negative wherever a simplified condition holds, and maybe elsewhere."""
    match condition:
        case Binary("and", a, b):
            return implied_guards(a) + implied_guards(b)
        case Binary("or", a, b) if (first := implied_guards(a)) and (second := implied_guards(b)):
            return [minimum(reduce(maximum, first), reduce(maximum, second))]
        case Binary("eq", Index() as a, Index() as b):
            return [a - b - 1, b - a - 1]
    guard = negative_part(condition)
    return [guard] if guard else []


def is_padding(node: Expr) -> bool:
    """Whether it is a read where a condition holds, and else a constant."""
    return isinstance(node, Select) and (type(node.then), type(node.otherwise)) == (Load, Const)
