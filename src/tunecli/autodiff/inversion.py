"""Inverts an access: finds the points of a loop nest at which it reads a given element.

Each dimension gives a linear equation in the nest's axes, and so does each division, whose quotient
and remainder are two more unknowns. The unknown with the fewest possible values is solved for, over
and over. `2 * y + r = t` with `r < 3` leaves two values of `y`: `t // 2 - 1 + k` with `k < 2`.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import prod

from tunecli.dag.integers import greatest, least
from tunecli.ir.expr import Binary, Cast, Expr, Unary, binary
from tunecli.ir.index import ZERO, Index, Length, Var, factors_in, length_at, maximum
from tunecli.ir.inequalities import always_negative, is_within, linear_in
from tunecli.ir.simplify import as_index, is_negative, simplify

# Amounts of work are compared with each size at this value.
_NOMINAL_SIZE = 512


@dataclass(frozen=True)
class Inverse:
    """Each point comes once, as the `values` of the nest's axes at a point of `summed` where the
    `conditions` hold."""

    values: dict[Var, Index]
    summed: tuple[Var, ...]
    conditions: tuple[Expr, ...]


def nominal_count(lengths: Iterable[Length]) -> int:
    """Their product, at middling sizes."""
    indices = list(map(Index.of, lengths))
    sizes = {size: min(size.high, _NOMINAL_SIZE) for x in indices for size in x.variables}
    return prod(max(length_at(index, sizes), 1) for index in indices)


def inverted(indices: Sequence[Expr], axes: Sequence[Var], at: Sequence[Var]) -> Inverse | None:
    """The points of `axes` at which the indices equal `at`; None unless those are quasi-affine."""
    system = _System(axes)
    for index, position in zip(indices, at):
        if not (_as_index(index) and (linear := system.linear(index))):
            return None
        system.equations.append(linear - Index.of(position))
    return system.solved()


def _as_index(node: Expr) -> Index | None:
    return as_index(simplify([node])[0])


@dataclass(frozen=True)
class _Candidates:
    """An unknown is one of `count` values from `first`. If that follows from an equation, the
    `divisor` is its weight there, and the equation becomes `residue + divisor * counter`."""

    unknown: Var
    count: Length
    first: Index = ZERO
    equation: Index | None = None
    divisor: Index = ZERO
    residue: Index = ZERO


class _System:
    """Equations of the form `index == 0`."""

    def __init__(self, axes: Sequence[Var]) -> None:
        self.equations: list[Index] = []
        self._axes, self._unknowns = axes, list(axes)
        self._divisions: dict[Index, tuple[Index, Index, Index]] = {}

    def linear(self, node: Expr) -> Index | None:
        """It follows the expression as it was written. Simplified, the divisions of a reshape would
        no longer share one dividend."""
        if (index := _as_index(node)) and self._is_linear(index):
            return index
        match node:
            case Cast(a):
                return self.linear(a)
            case Unary("neg", a) if inner := self.linear(a):
                return -inner
            case Binary(op, a, b) if (x := self.linear(a)) and (y := self.linear(b)):
                if op in ("add", "sub"):
                    return x + y if op == "add" else x - y
                if op == "mul" and (x.is_of_sizes or y.is_of_sizes):
                    return x * y
                if op in ("floordiv", "mod") and y.is_of_sizes and y.low >= 0 and y != ZERO:
                    return self._divided(x, y)[op == "mod"]
        return None

    def _is_linear(self, index: Index) -> bool:
        factors = (factor for atom in index.terms for factor in factors_in(atom))
        return all(isinstance(x, Var) or Index.of(x).is_of_sizes for x in factors)

    def _divided(self, dividend: Index, divisor: Index) -> tuple[Index, Index]:
        if is_within(dividend, divisor):
            return ZERO, dividend
        if all(map(self._is_linear, parts := divmod(dividend, divisor))):
            return parts
        earlier, quotient, remainder = self._divisions.get(dividend, (ZERO, ZERO, ZERO))
        if earlier == divisor:
            return quotient, remainder
        if earlier != ZERO and earlier.is_constant and divisor.is_constant:
            if divisor.offset % earlier.offset == 0:
                high, low = self._divided(quotient, divisor // earlier)
                return high, low * earlier + remainder
            if earlier.offset % divisor.offset == 0:
                high, low = self._divided(remainder, divisor)
                return quotient * (earlier // divisor) + high, low
        first = least(dividend) // divisor
        quotient = first + self._new("q", greatest(dividend) // divisor - first + 1)
        remainder = self._new("r", divisor)
        self.equations.append(dividend - quotient * divisor - remainder)
        self._divisions[dividend] = divisor, quotient, remainder
        return quotient, remainder

    def _new(self, name: str, length: Index) -> Index:
        self._unknowns.append(Var(name, maximum(length, ZERO)))
        return Index.of(self._unknowns[-1])

    def solved(self) -> Inverse:
        values: dict[Var, Index] = {}
        counters: dict[Var, Var] = {}
        conditions: list[Expr] = []
        while unknowns := [x for x in self._unknowns if x not in values]:
            options = self._options(unknowns)
            best = min(options, key=lambda each: nominal_count([each.count]))
            counter = counters[best.unknown] = Var(best.unknown.name, best.count)
            value = values[best.unknown] = best.first + Index.of(counter)
            if best.equation:
                self.equations.remove(best.equation)
                self.equations.append(best.residue + best.divisor * Index.of(counter))
                # A length of 0 divides like 1, so the proofs on a remainder do not hold for it.
                bounds = (-best.divisor, -value - 1, value - best.unknown.length)
                conditions += map(is_negative, bounds)
            self.equations = [x.substitute({best.unknown: value}) for x in self.equations]
        conditions += (binary("eq", equation, ZERO) for equation in self.equations)
        summed = tuple(counters[x] for x in self._unknowns if counters[x].length != 1)
        return Inverse({x: values[x] for x in self._axes}, summed, simplify(conditions))

    def _options(self, unknowns: Sequence[Var]) -> Iterator[_Candidates]:
        """Of equally good ones the first is taken, so a window is preferred to a whole axis."""
        for equation in self.equations:
            for unknown in (x for x in unknowns if x in equation.variables):
                window = self._window(equation, unknown, unknowns)
                if window and nominal_count([window.count]) < nominal_count([unknown.length]):
                    yield window
        yield from (_Candidates(unknown, unknown.length) for unknown in unknowns)

    def _window(self, equation: Index, unknown: Var, unknowns: Sequence[Var]) -> _Candidates | None:
        """The values that the ranges of the equation's other unknowns leave."""
        parts = linear_in(equation, unknown)
        assert parts, "an equation is linear"
        weight, rest = parts if parts[0].high > 0 else (-parts[0], -parts[1])
        known, others = rest.separate(set(unknowns))
        lowest = least(others)
        room = -known - lowest
        if weight.is_constant:
            count = maximum((greatest(others) - lowest) // weight + 1, ZERO)
        elif weight.low >= 0 and is_within(others - lowest, weight) and always_negative(-room - 1):
            count = Index.of(1)
        else:
            return None
        last, remainder = divmod(room, weight)
        residue = others - lowest - remainder - weight * (count - 1)
        return _Candidates(unknown, count, last - (count - 1), equation, weight, residue)
