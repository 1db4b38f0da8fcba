"""Index arithmetic on unbounded integers, kept in a simplified form by construction.

An `Index` is a constant plus a weighted sum of atoms. Every variable carries its range, so every
index knows its bounds and no rule needs a context. Bounds err on the wide side.

A *length* is a number of elements or iterations: an int, or an index of sizes that is never
negative. An *extent* is always an int: the length itself, or else a bound on it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import gcd, prod
from typing import ClassVar

from tunecli.ir.dtype import DType

LARGEST_SIZE = 2**31 - 1
# No product of sizes may be larger, so that an address has room in 64 bits. Calls check it.
LARGEST_PRODUCT = 2**40


class VariableExtent(int):
    """The value of a length that varies, in a graph that has been fixed at some sizes."""

    __slots__ = ()


class Var:
    """An axis or a loop counter, from 0 to `length` - 1. It is known by identity."""

    __slots__ = ("dtype", "extent", "high", "length", "name")
    low: ClassVar[int] = 0

    def __init__(self, name: str, length: Length) -> None:
        self.name = name
        self.length = length = length if isinstance(length, int) else as_length(length)
        self.extent = extent = length if isinstance(length, int) else extent_of(length)
        self.high = extent - 1
        self.dtype = DType.INT32 if extent is length and extent < 2**31 else DType.INT64

    @property
    def varies(self) -> bool:
        """Whether its length is known only at the call."""
        return self.length is not self.extent

    @property
    def variables(self) -> frozenset[Var]:
        return frozenset((self,))

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[object, ...]:
        """`varies` compares by identity, which pickle does not keep for numbers."""
        return type(self), (self.name, self.length)


class Lane(Var):
    """The position in a vector. An index that contains one is a vector, with a value for each."""

    __slots__ = ()


class Size(Var):
    """A number from 0 to `limit` that each call gives. It is known by its name and its limit."""

    __slots__ = ()

    def __init__(self, name: str, limit: int = LARGEST_SIZE) -> None:
        super().__init__(name, limit + 1)
        self.dtype = DType.INT64

    @property
    def limit(self) -> int:
        return self.high

    @property
    def varies(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and (self.name, self.high) == (other.name, other.high)

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[object, ...]:
        return Size, (self.name, self.limit)


@dataclass(frozen=True, slots=True)
class Division:
    """The quotient or the remainder of an index that is never negative."""

    dividend: Index
    divisor: int
    remainder: bool

    @property
    def low(self) -> int:
        return 0 if self.remainder else self.dividend.low // self.divisor

    @property
    def high(self) -> int:
        return self.divisor - 1 if self.remainder else self.dividend.high // self.divisor

    @property
    def variables(self) -> frozenset[Var]:
        return self.dividend.variables


@dataclass(frozen=True, slots=True)
class Minimum:
    a: Index
    b: Index

    @property
    def low(self) -> int:
        return min(self.a.low, self.b.low)

    @property
    def high(self) -> int:
        return min(self.a.high, self.b.high)

    @property
    def variables(self) -> frozenset[Var]:
        return self.a.variables | self.b.variables


@dataclass(frozen=True, slots=True)
class SizeDivision:
    """The quotient or the remainder of an index that is never negative, by a length that varies.
    A length of 0 counts as 1."""

    dividend: Index
    divisor: Index
    remainder: bool
    low: ClassVar[int] = 0

    @property
    def high(self) -> int:
        return (
            min(self.dividend.high, self.divisor.high - 1) if self.remainder else self.dividend.high
        )

    @property
    def variables(self) -> frozenset[Var]:
        return self.dividend.variables | self.divisor.variables


@dataclass(frozen=True)
class Product:
    """Of several atoms, in any order. All but one at most are made of sizes alone."""

    factors: tuple[Atom, ...] = field(compare=False)
    powers: frozenset[tuple[Atom, int]]

    @staticmethod
    def of(factors: Iterable[Atom]) -> Index:
        listed = tuple(factors)
        if len(listed) < 2:
            return Index.of(listed[0] if listed else 1)
        return Index({Product(listed, frozenset(Counter(listed).items())): 1})

    @cached_property
    def low(self) -> int:
        return max(min(self.corners), -LARGEST_PRODUCT)

    @cached_property
    def high(self) -> int:
        return min(max(self.corners), LARGEST_PRODUCT)

    @cached_property
    def corners(self) -> list[int]:
        """Its least and its greatest value are among these, whatever the limit."""
        corners = [1]
        for factor in self.factors:
            corners = [
                x * y for x in (min(corners), max(corners)) for y in (factor.low, factor.high)
            ]
        return corners

    @cached_property
    def variables(self) -> frozenset[Var]:
        return frozenset().union(*(factor.variables for factor in self.factors))


Atom = Var | Division | Minimum | SizeDivision | Product


def factors_in(atom: Atom) -> tuple[Atom, ...]:
    return atom.factors if isinstance(atom, Product) else (atom,)


class Index:
    """`offset + sum(weight * atom)`. Immutable; equal when the terms are."""

    __slots__ = ("_hash", "_variables", "high", "low", "offset", "terms")
    dtype: ClassVar[DType] = DType.INT64

    def __init__(self, terms: Mapping[Atom, int], offset: int = 0) -> None:
        low = high = offset
        for atom, weight in terms.items():
            if weight > 0:
                low += weight * atom.low
                high += weight * atom.high
            else:
                low += weight * atom.high
                high += weight * atom.low
        self.terms = terms
        self.offset = offset
        self.low = low
        self.high = high
        self._hash: int | None = None
        self._variables: frozenset[Var] | None = None

    @staticmethod
    def of(value: Index | Atom | int) -> Index:
        if isinstance(value, Index):
            return value
        if isinstance(value, int):
            return Index({}, value)
        return Index({}, value.low) if value.low == value.high else Index({value: 1})

    @staticmethod
    def sum(parts: Iterable[tuple[Index, int]], offset: int = 0) -> Index:
        """The weighted sum of `parts`."""
        terms: dict[Atom, int] = {}
        for part, scale in parts:
            offset += part.offset * scale
            for atom, weight in part.terms.items():
                terms[atom] = terms.get(atom, 0) + weight * scale
        return Index({atom: weight for atom, weight in terms.items() if weight}, offset)

    @property
    def variables(self) -> frozenset[Var]:
        if self._variables is None:
            self._variables = frozenset().union(*[atom.variables for atom in self.terms])
        return self._variables

    @property
    def lane(self) -> Lane | None:
        for var in self.variables:
            if type(var) is Lane:
                return var
        return None

    @property
    def is_constant(self) -> bool:
        return not self.terms

    @property
    def varies(self) -> bool:
        """Whether it has a size, or a variable whose length has one."""
        return any(var.varies for var in self.variables)

    @property
    def is_of_sizes(self) -> bool:
        """Whether it is the same throughout a call."""
        return all(type(var) is Size for var in self.variables)

    def __reduce__(self) -> tuple[object, ...]:
        """The hash of a size's name differs between processes, so it is not kept."""
        return Index, (self.terms, self.offset)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and (self.offset, self.terms) == (other.offset, other.terms)

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((self.offset, frozenset(self.terms.items())))
        return self._hash

    def __repr__(self) -> str:
        return f"Index({self.terms}, {self.offset})"

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return self._shifted(other)
        return Index.sum(((self, 1), (other, 1)))

    def __sub__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return self._shifted(-other)
        return Index.sum(((self, 1), (other, -1)))

    def _shifted(self, by: int) -> Index:
        """It shares `terms` with this index, and what is known of them."""
        if not by:
            return self
        new = Index.__new__(Index)
        new.terms, new._variables, new._hash = self.terms, self.variables, None
        new.offset, new.low, new.high = self.offset + by, self.low + by, self.high + by
        return new

    def __mul__(self, scale: Index | int) -> Index:
        """An index may be multiplied only by one that `is_of_sizes`, in either order."""
        if isinstance(scale, int):
            return Index.sum(((self, scale),))
        parts = [(self - self.offset, scale.offset), (scale, self.offset)]
        for a, first in self.terms.items():
            for b, second in scale.terms.items():
                parts.append((Product.of(factors_in(a) + factors_in(b)), first * second))
        return Index.sum(parts)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: int) -> Index:
        return -self + other

    def __neg__(self) -> Index:
        return self * -1

    def __floordiv__(self, divisor: Length) -> Index:
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: Length) -> Index:
        return divmod(self, divisor)[1]

    def __divmod__(self, divisor: Length) -> tuple[Index, Index]:
        """Floor division by a positive constant, or as in `SizeDivision`."""
        if not isinstance(divisor, int):
            if divisor.is_constant or self == ZERO:
                return divmod(self, max(divisor.offset, 1))
            parts = [SizeDivision(maximum(self, ZERO), divisor, x) for x in (False, True)]
            return Index.of(parts[0]), Index.of(parts[1])
        if divisor == 1:
            return self, ZERO
        whole, rest = self._multiples_of(divisor)
        if rest.high < divisor:
            return whole, rest
        quotient, remainder = _divide(rest, divisor)
        return whole + quotient, remainder

    def _multiples_of(self, factor: int) -> tuple[Index, Index]:
        """`whole` and `rest` with `self = whole * factor + rest` and `0 <= rest.low < factor`."""
        rest = Index({a: w for a, w in self.terms.items() if w % factor}, self.offset)
        shift = rest.low // factor
        whole = Index({a: w // factor for a, w in self.terms.items() if not w % factor}, shift)
        return whole, rest - shift * factor

    def coarsened(self) -> Index:
        """An index of the same sign, without the terms that are too small to change that."""
        for factor in sorted({abs(weight) for weight in self.terms.values()} - {1}, reverse=True):
            whole, rest = self._multiples_of(factor)
            if rest.terms and rest.high < factor:
                return whole
        return self

    def substitute(self, values: Mapping[Var, Index]) -> Index:
        if self.variables.isdisjoint(values):
            return self
        terms: dict[Atom, int] = {}
        offset = self.offset
        for atom, weight in self.terms.items():
            if type(atom) is Var and atom not in values:  # The common case, so it comes first.
                terms[atom] = terms.get(atom, 0) + weight
                continue
            part = _substitute(atom, values)
            offset += part.offset * weight
            for inner, scale in part.terms.items():
                terms[inner] = terms.get(inner, 0) + weight * scale
        return Index({atom: weight for atom, weight in terms.items() if weight}, offset)

    def separate(self, variables: frozenset[Var] | set[Var]) -> tuple[Index, Index]:
        """The terms free of `variables`, and the others with the offset."""
        free = {a: w for a, w in self.terms.items() if a.variables.isdisjoint(variables)}
        others = {a: w for a, w in self.terms.items() if a not in free}
        return Index(free), Index(others, self.offset)

    def recombined(self) -> Index:
        """Turns `x // c * c + x % c` back into `x`, as addresses under fused loops need."""
        for atom, weight in self.terms.items():
            if isinstance(atom, Division | SizeDivision) and atom.remainder:
                spelled = atom.dividend - atom.dividend // atom.divisor * atom.divisor
                candidate = self + (spelled - Index.of(atom)) * weight
                if _divisions(candidate) < _divisions(self):
                    return candidate.recombined()
        return self


ZERO = Index.of(0)
Length = int | Index


def as_length(length: Length) -> Length:
    """An int, if it is constant."""
    return length.offset if isinstance(length, Index) and length.is_constant else length


def extent_of(length: Length) -> int:
    """A length that varies has an extent of 2 at least, so that no loop over it vanishes."""
    return length if isinstance(length, int) else max(length.high, 2)


def product(lengths: Iterable[Length]) -> Length:
    result: Length = 1
    for length in lengths:
        result *= length
    return result


def length_at(length: Length, sizes: Mapping[Var, int]) -> int:
    """`sizes` has all that it is made of."""
    if isinstance(length, int):
        return length
    return length.substitute({size: Index.of(value) for size, value in sizes.items()}).offset


def minimum(a: Index, b: Index) -> Index:
    difference = a - b
    if difference.high <= 0:
        return a
    return b if difference.low >= 0 else Index.of(Minimum(a, b))


def maximum(a: Index, b: Index) -> Index:
    return -minimum(-a, -b)


def _divide(index: Index, divisor: int) -> tuple[Index, Index]:
    # Terms that stay below a common factor of the others cannot carry into the quotient.
    for factor in sorted({gcd(w, divisor) for w in index.terms.values()} - {1}, reverse=True):
        coarse, fine = index._multiples_of(factor)
        if fine.high < factor:
            quotient, remainder = divmod(coarse, divisor // factor)
            return quotient, remainder * factor + fine
    remainder = Index.of(Division(index, divisor, remainder=True))
    match list(index.terms.items()):
        case [(Division(inner, step, False), 1)]:
            return (inner + index.offset * step) // (step * divisor), remainder
        case [(Division(inner, step, True), 1)] if not index.offset and not step % divisor:
            return inner // divisor % (step // divisor), inner % divisor
    return Index.of(Division(index, divisor, remainder=False)), remainder


def _substitute(atom: Atom, values: Mapping[Var, Index]) -> Index:
    if isinstance(atom, Var):
        return values[atom] if atom in values else Index.of(atom)
    if isinstance(atom, Minimum):
        return minimum(atom.a.substitute(values), atom.b.substitute(values))
    if isinstance(atom, Product):
        return prod((_substitute(factor, values) for factor in atom.factors), start=Index.of(1))
    divisor = atom.divisor if isinstance(atom, Division) else atom.divisor.substitute(values)
    return divmod(atom.dividend.substitute(values), divisor)[atom.remainder]


def _divisions(index: Index) -> int:
    atoms = (factor for atom in index.terms for factor in factors_in(atom))
    return sum(1 + _divisions(a.dividend) for a in atoms if isinstance(a, Division | SizeDivision))
