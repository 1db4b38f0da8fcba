"""The symbolic dimensions of a model, and what its nodes are found to need of them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from random import Random

from tunecli.dag.operation import Requirement
from tunecli.errors import WorkloadError
from tunecli.ir.index import (
    Atom,
    Division,
    Index,
    Length,
    Minimum,
    Product,
    Size,
    SizeDivision,
    Var,
    as_length,
    length_at,
    maximum,
    minimum,
    product,
)
from tunecli.ir.inequalities import always_negative
from tunecli.ir.printer import format_length

# A size is taken to reach a constant up to this. It may well stay below a greater one.
SHORT = 16
_SAMPLES, _FAR = 16, 256


class Sizes:
    """`solved` has the sizes that must equal a length of other sizes. An import that adds to it is
    done again, so that the graph has only the others. `place` names the node being imported."""

    def __init__(self, solved: Mapping[Var, Index]) -> None:
        self.solved = dict(solved)
        self.requirements: dict[object, Requirement] = {}
        self.place = ""
        self._ranks: dict[Var, tuple[bool, int]] = {}
        self._kept: set[Atom] = set()

    def named(self, name: str, is_anonymous: bool) -> Length:
        """Of two sizes that must be equal, the one with a plain name or else the earlier stays."""
        size = Size(name)
        self._ranks.setdefault(size, (is_anonymous or not name.isidentifier(), len(self._ranks)))
        return as_length(self.solved.get(size, Index.of(size)))

    def require_at_most(
        self, low: Length, high: Length, unless_empty: Sequence[Length] = ()
    ) -> None:
        """It need not hold where one of the lengths `unless_empty` is 0."""
        if not always_negative(excess := Index.of(low - high - 1)):
            text = (
                _inequality(excess + 1)
                if excess.terms
                else f"{format_length(low)} exceeds {format_length(high)}"
            )
            self._require(excess, text, tuple(x for x in unless_empty if isinstance(x, Index)))

    def _require(self, excess: Index, text: str, lengths: tuple[Index, ...] = ()) -> None:
        if excess.low >= 0:
            raise WorkloadError(text)
        requirement = Requirement(excess, lengths, f"{self.place}, {text}")
        self.requirements.setdefault((excess, lengths), requirement)

    def equated(self, a: Length, b: Length) -> Length:
        """One of two lengths that must be equal. It is the one that is never greater, if there is
        one, so that a kernel stays within its tensors even at sizes that the model refuses."""
        for length, limited in ((a, b), (b, a)):
            if (limit := _limit_on(Index.of(length), Index.of(limited))) is not None:
                self.require_at_most(length, limit)
                return length
        gap = Index.of(a - b).substitute(self.solved)
        if gap.offset or gap.terms:
            text = f"the lengths {format_length(a)} and {format_length(b)} must be equal"
            if not gap.low <= 0 <= gap.high:
                raise WorkloadError(text)
            if not self._solve(gap) and (maximum(-gap, gap) - 1, ()) not in self.requirements:
                self._require(maximum(gap, -gap) - 1, text)
        for low, high in ((a, b), (b, a)):
            if always_negative(Index.of(low - high - 1)):
                return low
        return min(a, b, key=lambda x: 0 if isinstance(x, int) else len(format_length(x)))

    def _solve(self, gap: Index) -> bool:
        """Makes `gap` zero by the choice of one size, if that can be done."""
        free = [atom for atom in gap.terms if isinstance(atom, Size)]
        for size in sorted(free, key=lambda x: self._ranks.get(x, (True, 0)), reverse=True):
            weight = gap.terms[size]
            value, rest = divmod(
                (Index({size: weight}) - gap) * (weight // abs(weight)), abs(weight)
            )
            if as_length(rest) == 0 and size not in value.variables and value.low >= 0:
                known: dict[Var, Index] = {size: value}
                self.solved = {x: y.substitute(known) for x, y in self.solved.items()} | known
                return True
        return False

    def broadcast(self, shapes: Sequence[Sequence[Length]]) -> list[Length]:
        """As in numpy, except that a length which varies is never stretched."""
        result: list[Length] = []
        for n in range(-max(map(len, shapes), default=0), 0):
            own = (shape[n] for shape in shapes if len(shape) >= -n and shape[n] != 1)
            length, *others = dict.fromkeys(own) or [1]
            for other in others:
                length = self.equated(length, other)
            result.append(length)
        return result

    def forget(self, size: Size) -> None:
        """Drops what was found of a size that is not the model's."""
        self.solved = {x: y for x, y in self.solved.items() if size not in {x, *y.variables}}
        self.requirements = {
            x: y for x, y in self.requirements.items() if size not in y.excess.variables
        }

    def keep(self, lengths: Iterable[Length]) -> None:
        """These are a tensor's, so `simplified` must leave them equal to that tensor's."""
        for length in lengths:
            self._kept.update(Index.of(length).terms)

    def simplified(self, length: Length, keeping: bool = True) -> Length:
        """Without the minima and maxima that have one outcome at all usual sizes, such as
        `max(n, 1)`, whose outcome becomes a requirement, or at all sizes that are allowed."""
        if isinstance(length, int):
            return length
        parts = ((Index.of(self._atom(x, keeping)), weight) for x, weight in length.terms.items())
        return as_length(Index.sum(parts, length.offset))

    def _atom(self, atom: Atom, keeping: bool) -> Length:
        def inner(index: Index) -> Index:
            return Index.of(self.simplified(index, keeping))

        match atom:
            case _ if keeping and atom in self._kept:
                return Index.of(atom)
            case Minimum(a, b):
                return self._least(inner(a), inner(b))
            case Product(factors):
                return product(self._atom(factor, keeping) for factor in factors)
            case Division(dividend, divisor, remainder):
                return divmod(inner(dividend), divisor)[remainder]
            case SizeDivision(dividend, divisor, remainder):
                return divmod(inner(dividend), inner(divisor))[remainder]
        return Index.of(atom)

    def _least(self, a: Index, b: Index) -> Index:
        for low, high in ((a, b), (b, a)):
            excess = low - high - 1
            is_usual = abs(excess.offset) <= SHORT and holds_when_large(excess)
            if is_usual or (excess, ()) in self.requirements or always_negative(excess):
                self.require_at_most(low, high)
                return low
        return minimum(a, b)


def _limit_on(length: Index, limited: Index) -> Index | None:
    """The `m` for which `limited` is `min(length, m)`, as the rows taken from a table are."""
    match list(limited.terms.items()):
        case [(Minimum(a, b), 1)] if not limited.offset and length in (a, b) and length.terms:
            return b if length == a else a
    return None


def _inequality(gap: Index) -> str:
    """Says that `gap` is not positive."""
    above, below = (Index({x: w for x, w in g.terms.items() if w > 0}) for g in (gap, -gap))
    if above.terms:
        return f"{format_length(above)} must be at most {format_length(below - gap.offset)}"
    return f"{format_length(below)} must be at least {gap.offset}"


def holds_when_large(excess: Index) -> bool:
    """Whether `excess` is far below 0 at each of a few large values of its sizes. One that is only
    just below may hang on a remainder, which other values would change."""
    random, sizes = Random(0), sorted(excess.variables, key=str)
    samples = ({x: random.randrange(1 << 20, 1 << 24) for x in sizes} for _ in range(_SAMPLES))
    return all(length_at(excess, sample) < -_FAR for sample in samples)
