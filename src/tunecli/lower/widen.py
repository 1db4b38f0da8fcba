"""Does float16 arithmetic in float32. Only an explicit conversion to float16 rounds to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tunecli.ir.expr import Cast, Const, Expr, Load, cast, rewrite


def widened(roots: Sequence[Expr], read: Callable[[Load], Expr]) -> tuple[Expr, ...]:
    """`roots` with no float16 operands, and with `read` applied to each load."""

    def rule(node: Expr) -> Expr:
        match node:
            case Load():
                return cast(read(node), node.dtype.arithmetic)
            case Const(value, dtype):
                return Const(value, dtype.arithmetic)
            case Cast(_, dtype):
                return cast(node, dtype.arithmetic)
        return node

    return rewrite(roots, rule)
