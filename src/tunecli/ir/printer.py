"""Expressions as Python-like text, for people to read."""

from collections.abc import Sequence
from typing import assert_never

from tunecli.ir.dtype import DType
from tunecli.ir.expr import FUSED_ADD, Binary, Call, Cast, Const, Expr, Load, Select, Unary, loads
from tunecli.ir.index import (
    ZERO,
    Atom,
    Division,
    Index,
    Lane,
    Length,
    Minimum,
    Product,
    SizeDivision,
    Var,
)
from tunecli.ir.simplify import negative_part

_COMPARE, _SUM, PRODUCT, _ATOM = 1, 4, 5, 6
_INFIX = {
    "lt": ("<", _COMPARE),
    "le": ("<=", _COMPARE),
    "eq": ("==", _COMPARE),
    "ne": ("!=", _COMPARE),
    "or": ("|", 2),
    "and": ("&", 3),
    "add": ("+", _SUM),
    FUSED_ADD: ("+", _SUM),
    "sub": ("-", _SUM),
    "mul": ("*", PRODUCT),
    "div": ("/", PRODUCT),
    "floordiv": ("//", PRODUCT),
    "mod": ("%", PRODUCT),
}
_DEEPEST = 12  # Shared nodes are spelled out at each use, which could otherwise take for ever.


def format_expr(node: Expr, tightness: int = 0, depth: int = 0) -> str:
    """`node` as text, in brackets if it binds less tightly than `tightness`."""

    def inner(child: Expr, needed: int = 0) -> str:
        return format_expr(child, needed, depth + 1)

    if depth > _DEEPEST:
        return "..."
    level = _ATOM
    match node:
        case Var():
            text = node.name
        case Index():
            text, level = _format_index(node)
        case Const(value, dtype):
            text = str(bool(value)) if dtype is DType.BOOL else f"{value:.7g}"
        case Load(buffer, indices, mask):
            masked = f" where {inner(mask)}" if mask else ""
            text = f"{buffer.name}[{', '.join(map(inner, indices))}{masked}]"
        case Call(intrinsic, arguments, _, term):
            over = f" for {term.name} in range({term.extent})" if term else ""
            text = f"{intrinsic}({', '.join(map(inner, arguments))}{over})"
        case Binary() if index := negative_part(node):
            text, level = f"{inner(index - index.offset)} < {-index.offset}", _COMPARE
        case Binary(op, a, b) if op in _INFIX:
            symbol, level = _INFIX[op]
            text = f"{inner(a, level)} {symbol} {inner(b, level + 1)}"
        case Binary(op, a, b):
            text = f"{op}({inner(a)}, {inner(b)})"
        case Unary(op, a):
            text = f"{op}({inner(a)})"
        case Cast(a, DType.INT32 | DType.INT64) if a.dtype.is_integer and not loads([a]):
            return format_expr(a, tightness, depth)  # The width of an index is of no interest.
        case Cast(a, dtype):
            text = f"{dtype}({inner(a)})"
        case Select(condition, then, otherwise):
            text = f"if_then_else({inner(condition)}, {inner(then)}, {inner(otherwise)})"
        case _:
            assert_never(node)
    return f"({text})" if level < tightness else text


def format_length(length: Length, tightness: int = 0) -> str:
    index = Index.of(length)
    text, atom = format_expr(index, tightness), next(iter(index.terms), None)
    is_division = isinstance(atom, Division | SizeDivision) and index == Index.of(atom)
    return text[1:-1] if is_division and not tightness else text


def format_lengths(lengths: Sequence[Length]) -> str:
    return f"[{', '.join(map(format_length, lengths))}]"


def _format_index(index: Index) -> tuple[str, int]:
    text = ""
    for atom, weight in sorted(index.terms.items(), key=lambda term: -abs(term[1])):
        scale = f" * {abs(weight)}" if abs(weight) != 1 else ""
        sign = (" - " if text else "-") if weight < 0 else (" + " if text else "")
        if weight < 0 and isinstance(atom, Minimum) and atom.b == ZERO:
            text += f"{' + ' if text else ''}max({format_expr(-atom.a)}, 0){scale}"
        else:
            text += sign + _format_atom(atom) + scale
    if not text:
        return str(index.offset), _ATOM
    if index.offset:
        text += f" {'-' if index.offset < 0 else '+'} {abs(index.offset)}"
    if list(index.terms.values()) != [1] or index.offset:
        return text, _SUM
    return text, PRODUCT if isinstance(next(iter(index.terms)), Product) else _ATOM


def _format_atom(atom: Atom) -> str:
    if isinstance(atom, Var):
        return f"{atom.name}<{atom.extent}>" if isinstance(atom, Lane) else atom.name
    if isinstance(atom, Minimum):
        return f"min({format_expr(atom.a)}, {format_expr(atom.b)})"
    if isinstance(atom, Product):
        return " * ".join(map(_format_atom, atom.factors))
    symbol = "%" if atom.remainder else "//"
    return f"({format_expr(atom.dividend, _ATOM)} {symbol} {format_length(atom.divisor, _ATOM)})"
