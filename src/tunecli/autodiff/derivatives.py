"""The derivatives of the float functions, and the chain rule within one expression."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import takewhile
from math import log, pi, sqrt

from tunecli.autodiff.terms import Term, all_hold, total
from tunecli.dag.functions import if_then_else
from tunecli.dag.promotion import unrounded
from tunecli.dag.value import Value, apply, call
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.ir.expr import (
    ROUNDINGS,
    Binary,
    Cast,
    Expr,
    Load,
    Select,
    Unary,
    binary,
    children,
    loads,
    walk,
)

# Their derivative is 0 wherever it exists.
_STEP_FUNCTIONS = ROUNDINGS | {"floordiv"}

# The operand's gradient, from the result's gradient `g`, the operand `x` and the result `y`.
_UNARY: dict[str, Callable[[Value, Value, Value], Value]] = {
    "neg": lambda g, x, y: -g,
    "abs": lambda g, x, y: if_then_else(x == 0, 0, if_then_else(x < 0, -g, g)),
    "sqrt": lambda g, x, y: g * 0.5 / y,
    "rsqrt": lambda g, x, y: g * (y * y * y * -0.5),
    "exp": lambda g, x, y: g * y,
    "exp2": lambda g, x, y: g * y * log(2),
    "exp10": lambda g, x, y: g * y * log(10),
    "expm1": lambda g, x, y: g * call("exp", x),
    "log": lambda g, x, y: g / x,
    "log2": lambda g, x, y: g / (x * log(2)),
    "log10": lambda g, x, y: g / (x * log(10)),
    "log1p": lambda g, x, y: g / (1 + x),
    "sigmoid": lambda g, x, y: g * (y * (1 - y)),
    "erf": lambda g, x, y: g * (call("exp", -(x * x)) * (2 / sqrt(pi))),
    "sin": lambda g, x, y: g * call("cos", x),
    "cos": lambda g, x, y: -g * call("sin", x),
    "tan": lambda g, x, y: g * (1 + y * y),
    "asin": lambda g, x, y: g * call("rsqrt", (1 - x) * (1 + x)),
    "acos": lambda g, x, y: -g * call("rsqrt", (1 - x) * (1 + x)),
    "atan": lambda g, x, y: g / (1 + x * x),
    "sinh": lambda g, x, y: g * call("cosh", x),
    "cosh": lambda g, x, y: g * call("sinh", x),
    "tanh": lambda g, x, y: g * (1 - y * y),
    "asinh": lambda g, x, y: g * call("rsqrt", x * x + 1),
    "acosh": lambda g, x, y: g * call("rsqrt", (x - 1) * (x + 1)),
    "atanh": lambda g, x, y: g / ((1 - x) * (1 + x)),
}


def _of_power(g: Value, a: Value, b: Value, y: Value) -> tuple[Value, Value]:
    """Where the power is constant in an operand, the general formula would give NaN."""
    of_exponent = if_then_else((a == 0) & (b >= 0), 0, g * y * call("log", a))
    match b.value:
        case None | 0:
            return if_then_else(b == 0, 0, g * b * a ** (b - 1)), of_exponent
        case 2:
            return g * 2 * a, of_exponent
        case exponent:
            return g * b * a ** (exponent - 1), of_exponent


def _of_sign_copy(g: Value, a: Value, b: Value, y: Value) -> tuple[Value, None]:
    return if_then_else(a == 0, 0, if_then_else(a == y, g, -g)), None


# The gradients of both operands, from `g`, the operands and the result. None stands for 0.
_BINARY: dict[str, Callable[[Value, Value, Value, Value], tuple[Value, Value | None]]] = {
    "add": lambda g, a, b, y: (g, g),
    "sub": lambda g, a, b, y: (g, -g),
    "mul": lambda g, a, b, y: (g * b, a * g),
    "div": lambda g, a, b, y: (g / b, -(g * y) / b),
    "mod": lambda g, a, b, y: (g, -g * apply("floordiv", a, b)),
    "fmod": lambda g, a, b, y: (g, -g * call("round", (a - y) / b)),
    "atan2": lambda g, a, b, y: (g * b / (a * a + b * b), -g * a / (a * a + b * b)),
    "hypot": lambda g, a, b, y: (g * a / y, g * b / y),
    "pow": _of_power,
    "copysign": _of_sign_copy,
}


def adjoints(
    seeds: Sequence[tuple[Expr, Term]], varied: Container[Buffer], stored: Mapping[Expr, Expr]
) -> list[tuple[Load, Term]]:
    """The gradient of each read of a `varied` tensor, given those of some expressions. It has the
    conditions under which the read is used. `stored` has reads that spare computing a node."""
    active: dict[Expr, list[Term]] = {}
    for node in walk((root for root, _ in seeds), _differentiable_operands):
        is_source = isinstance(node, Load) and node.buffer in varied
        if is_source or any(x in active for x in _differentiable_operands(node)):
            active[node] = [term for root, term in seeds if root is node]
    found = []
    for node in (node for node in reversed(active) if active[node]):
        term = _merged(active[node])
        if isinstance(node, Load):
            found.append((node, term))
        for operand, part in _of_operands(node, term, stored.get(node, node)):
            if operand in active:
                active[operand].append(part)
    return found[::-1]


def _differentiable_operands(node: Expr) -> tuple[Expr, ...]:
    match node:
        case Unary(op) | Binary(op) if op in _STEP_FUNCTIONS:
            return ()
        case Load():
            return ()
    return tuple(x for x in children(node) if x.dtype.is_float and node.dtype.is_float)


def _of_operands(node: Expr, term: Term, result: Expr) -> list[tuple[Expr, Term]]:
    g, y = Value(term.value), Value(result)
    match node:
        case Select(condition, then, otherwise):
            fails = Unary("not", condition, DType.BOOL)
            return [(then, term.under(condition)), (otherwise, term.under(fails))]
        case Cast(a):
            return [(a, replace(term, value=unrounded(term.value, a.dtype)))]
        case Unary(op, a):
            return [(a, replace(term, value=_UNARY[op](g, Value(a), y).expr))]
        case Binary("max" | "min" as op, a, b):
            return [(a, _of_extremum(op, a, b, term)), (b, _of_extremum(op, b, a, term))]
        case Binary(op, a, b):
            sides = zip((a, b), _BINARY[op](g, Value(a), Value(b), y))
            return [(x, replace(term, value=own.expr)) for x, own in sides if own is not None]
    return []


def _of_extremum(op: str, own: Expr, other: Expr, term: Term) -> Term:
    """A tie with a constant gives nothing, as PyTorch's `relu` has it, and any other a half."""
    low, high = map(Value, (own, other) if op == "max" else (other, own))
    if not loads([other]):
        return term.under((~(low <= high)).expr)
    g = Value(term.value)
    return replace(term, value=if_then_else(low == high, g * 0.5, g).expr).under(
        (~(low < high)).expr
    )


def _merged(terms: Sequence[Term]) -> Term:
    """Their sum, under a condition that holds where any of theirs does."""
    columns = zip(*(term.conditions for term in terms))
    shared = tuple(x[0] for x in takewhile(lambda each: len(set(each)) == 1, columns))
    rests = [term.conditions[len(shared) :] for term in terms]
    value = total([Term(term.value, rest).guarded for term, rest in zip(terms, rests)])
    if all(rests):
        shared += (reduce(partial(binary, "or"), map(all_hold, rests)),)
    return Term(value, shared, terms[0].summed)
