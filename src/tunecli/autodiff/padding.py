"""Pads the factors of a sum with zeros, so that it needs no conditions, as a convolution has it."""

from tunecli.autodiff.terms import Term, axes_over, read, stage
from tunecli.dag.integers import greatest, least
from tunecli.ir.expr import Binary, Cast, Expr, Load, Unary, children, rewrite
from tunecli.ir.index import ZERO, Index, maximum
from tunecli.ir.simplify import as_index, is_negative, negative_part, simplify


def with_padded_factors(term: Term) -> Term:
    """The term as it is, unless it is a sum of products of reads, and its conditions only keep
    those in range."""
    factors = _factors(term.value)
    if not (term.summed and term.conditions and factors):
        return term
    indices = {load: list(map(as_index, simplify(load.indices))) for load in factors}
    affine = {load: [x for x in own if x] for load, own in indices.items() if all(own)}
    excesses = {load: set(_excesses(own, load)) for load, own in affine.items()}
    guards = set(map(negative_part, simplify(term.conditions)))
    if len(affine) < len(indices) or guards != set().union(*excesses.values()):
        return term
    padded: dict[Expr, Expr] = {x: _padded(x, affine[x]) for x in affine if excesses[x]}
    return Term(rewrite([term.value], lambda node: padded.get(node, node))[0], (), term.summed)


def _factors(node: Expr) -> list[Load] | None:
    match node:
        case Load():
            return [node]
        case Cast() | Unary("neg") | Binary("mul"):
            parts = [_factors(child) for child in children(node)]
            return [x for part in parts for x in part or ()] if all(parts) else None
    return None


def _excesses(indices: list[Index], load: Load) -> list[Index]:
    """What must be negative for the read to lie in range, and is not proven to be."""
    bounds = (x for at, n in zip(indices, load.buffer.lengths) for x in (-at - 1, at - n))
    return [x for x in bounds if negative_part(is_negative(x))]


def _padded(load: Load, indices: list[Index]) -> Load:
    before = [maximum(-least(index), ZERO) for index in indices]
    axes = axes_over(maximum(greatest(x) + n + 1, ZERO) for x, n in zip(indices, before))
    inner = [Index.of(axis) - n for axis, n in zip(axes, before)]
    inside = Term(read(load.buffer, inner), tuple(map(is_negative, _excesses(inner, load))))
    padded = stage(f"{load.buffer.name}.padded", axes, inside.at({}))
    return read(padded, (index + n for index, n in zip(indices, before)))
