"""Proves inequalities on indices whose variables have lengths that are known only at the call.

Constant bounds cannot show that `i < n`. Here one atom after another is replaced by the bound that
makes the index greatest, until constant bounds decide. A proof holds wherever each variable lies in
its range, and so says nothing of a place that is outside a variable's loop.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import lru_cache

from tunecli.ir.index import (
    ZERO,
    Atom,
    Division,
    Index,
    Length,
    Minimum,
    Product,
    Size,
    SizeDivision,
    Var,
    factors_in,
)

_LARGEST_QUOTIENT = 1 << 20  # That is looked for as a bound.


def always_negative(index: Index) -> bool:
    """False if there is no proof."""
    return index.high < 0 or (index.low < 0 and _upper_bound(index) < 0)


def _upper_bound(index: Index) -> int:
    return _bound_of_terms(index - index.offset) + index.offset if index.varies else index.high


@lru_cache(maxsize=1 << 14)  # The copies of an unrolled statement differ only in their offsets.
def _bound_of_terms(index: Index) -> int:
    high = sum(max(weight * x for x in _range(atom)) for atom, weight in index.terms.items())
    atom = min((x for term in index.terms for x in factors_in(term)), key=_order)
    if isinstance(atom, Size) or not (parts := linear_in(index, atom)):
        return high
    scale, rest = parts
    if scale.low < 0 < scale.high:
        return high
    rises = scale.low >= 0
    match atom:
        case Minimum(a, b):
            bound = (min if rises else max)(_upper_bound(rest + x * scale) for x in (a, b))
        case Division(dividend, divisor, False):
            scaled = dividend if rises else dividend - (divisor - 1)
            bound = _upper_bound(rest * divisor + scaled * scale) // divisor
        case SizeDivision(dividend, divisor, False) if scale == Index.of(1) and rest.is_of_sizes:
            bound = _bound_of_quotient(dividend + rest * divisor, divisor, high)
        case _:
            bound = _upper_bound(rest + scale * (_greatest(atom) if rises else atom.low))
    return min(bound, high)


def _range(atom: Atom) -> Sequence[int]:
    """A proof makes products of its own, which no limit on sizes holds for."""
    return atom.corners if isinstance(atom, Product) else (atom.low, atom.high)


def _bound_of_quotient(dividend: Index, divisor: Index, otherwise: int) -> int:
    def is_below(bound: int) -> bool:
        return _upper_bound(dividend - divisor * bound) < 0

    if is_below(0):  # The common case. Nested divisions would multiply the steps of the search.
        return -1
    if not is_below(_LARGEST_QUOTIENT):
        return otherwise
    return bisect_left(range(_LARGEST_QUOTIENT), True, key=is_below) - 1


def follows(excess: Index, guards: Iterable[Index]) -> bool:
    """Whether `excess` is negative wherever the guards are."""
    return any(always_negative(excess - guard - 1) for guard in guards)


def is_within(index: Index, length: Length) -> bool:
    return always_negative(-index - 1) and always_negative(index - length)


def exact_range(index: Index) -> tuple[Index, Index] | None:
    """The least and the greatest value, if it is a sum of distinct variables."""
    low, moving = index.separate({var for var in index.variables if not isinstance(var, Size)})
    low = high = low + moving.offset
    for atom, weight in moving.terms.items():
        if not isinstance(atom, Var):
            return None
        reach = last_value(atom) * weight
        low, high = (low, high + reach) if weight > 0 else (low + reach, high)
    return low, high


def last_value(var: Var) -> Index:
    """A variable has values only while its length is positive, so `max(n - 2, 0)` is `n - 2`."""
    length = Index.of(var.length)
    match list(length.terms.items()):
        case [(Minimum(negated, zero), -1)] if zero == ZERO and not length.offset:
            return -negated - 1
    return length - 1


def _greatest(atom: Atom) -> Index:
    if isinstance(atom, Var):
        return last_value(atom)
    if isinstance(atom, SizeDivision):
        return atom.divisor - 1 if atom.remainder else atom.dividend
    return Index.of(atom.high)


def _order(atom: Atom) -> tuple[bool, bool]:
    """An atom comes before those that its bound has, so that equal terms meet and cancel."""
    return Index.of(atom).is_of_sizes, isinstance(atom, Var)


def linear_in(index: Index, atom: Atom) -> tuple[Index, Index] | None:
    """`scale` and `rest` with `index = atom * scale + rest`, where neither has it as a factor."""
    scale, rest = ZERO, index
    for term, weight in index.terms.items():
        if atom in (factors := factors_in(term)):
            if factors.count(atom) > 1:
                return None
            scale += Product.of(x for x in factors if x != atom) * weight
            rest -= Index({term: weight})
    return scale, rest
