"""Finds a graph's sizes from the shapes of arrays, and words what is wrong with those."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tunecli.dag.operation import Requirement
from tunecli.dag.sizes import format_sizes
from tunecli.errors import ArgumentError
from tunecli.ir.buffer import Buffer
from tunecli.ir.index import Index, Length, Var, length_at
from tunecli.ir.printer import format_length, format_lengths


@dataclass
class SizeInference:
    """`origins` says where each of `values` came from."""

    values: dict[Var, int] = field(default_factory=dict)
    origins: dict[Var, str] = field(default_factory=dict)

    def give(self, size: Var, value: int, origin: str) -> None:
        self.values[size], self.origins[size] = value, origin

    def read(self, shapes: Mapping[Buffer, Sequence[int]]) -> None:
        """Takes each size that the shapes determine, and requires all of them to agree."""
        pending: list[tuple[Index, int, str]] = []
        for tensor, shape in shapes.items():
            sides = list(zip(tensor.lengths, shape))
            if len(shape) != len(tensor.shape) or any(type(a) is int and a != b for a, b in sides):
                raise ArgumentError(
                    f"{tensor.name} must have the shape {format_lengths(tensor.lengths)}, "
                    f"not {list(shape)}"
                )
            for n, (length, actual) in enumerate(sides):
                if isinstance(length, Index):
                    pending.append((length, actual, f"dimension {n} of {tensor.name}"))
        # A length that is a bare size comes first, so that an error blames the likelier array.
        pending.sort(key=lambda side: side[0] != Index.of(next(iter(side[0].variables))))
        while solved := [side for side in pending if self._take(*side)]:
            pending = [side for side in pending if side not in solved]

    def checked(
        self, function: str, sizes: Sequence[Var], requirements: Iterable[Requirement]
    ) -> tuple[int, ...]:
        """The values of the sizes, if all are known and the function can run with them."""
        if missing := [size.name for size in sizes if size not in self.values]:
            raise ArgumentError(
                f"the arrays of {function} do not tell {', '.join(missing)}; add {missing[0]}=..."
            )
        for requirement in requirements:
            if not requirement.holds(self.values):
                known = format_sizes({size.name: self.values[size] for size in sizes})
                raise ArgumentError(f"{function} cannot run with {known}: {requirement.text}")
        return tuple(self.values[size] for size in sizes)

    def value_of(self, length: Length) -> int:
        """All of its sizes must be known."""
        return length_at(length, self.values)

    def _take(self, length: Index, actual: int, place: str) -> bool:
        """Whether all the sizes of the length are known now."""
        match list(length.variables - self.values.keys()):
            case []:
                if (expected := self.value_of(length)) != actual:
                    raise ArgumentError(self._conflict(length, expected, actual, place))
                return True
            case [size] if length == Index.of(size):
                self.give(size, actual, place)
                return True
            case [size]:
                return self._solve(size, length, actual, place)
        return False

    def _solve(self, size: Var, length: Index, actual: int, place: str) -> bool:
        """For a length that grows with the size. Several values may give it, as of `n // 2`."""

        def at(value: int) -> int:
            return length_at(length, {**self.values, size: value})

        value = bisect_left(range(size.extent), actual, key=at)
        if at(value) != actual and at(0) < at(size.high):
            raise ArgumentError(
                f"{place} is {actual}, but must be {format_length(length)} for some {size.name}"
            )
        if is_unique := at(value) == actual and (value == size.high or at(value + 1) != actual):
            self.give(size, value, place)
        return is_unique

    def _conflict(self, length: Index, expected: int, actual: int, place: str) -> str:
        sizes = sorted(length.variables, key=str)
        known = " and ".join(f"{x.name} is {self.values[x]} by {self.origins[x]}" for x in sizes)
        if length == Index.of(sizes[0]):
            return f"{known}, but {actual} by {place}"
        return f"{known}, so {place} must be {format_length(length)} = {expected}, not {actual}"
