"""Lengths as a workload writes them: integers, and expressions of sizes that each call gives."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any

import numpy as np

from tunecli.dag.value import Extent, Value, as_dtype
from tunecli.errors import WorkloadError
from tunecli.ir.dtype import DType
from tunecli.ir.expr import cast
from tunecli.ir.index import LARGEST_SIZE, ZERO, Index, Length, Size, as_length, maximum
from tunecli.ir.printer import format_length, format_lengths
from tunecli.ir.simplify import as_index, simplify, spell_out

_numbers: ContextVar[Iterator[int] | None] = ContextVar("numbers", default=None)


class Dimension(Value):
    """An element of a tensor's shape that is known only at the call.

    Arithmetic on it gives a `Value`, which may stand in a shape too. As a Python condition, `==`
    asks whether two lengths are equal at every size; `<` and the like must be decidable.
    """

    def __init__(self, length: Index) -> None:
        wide = spell_out(length)
        super().__init__(cast(wide, DType.INT32), wide)
        self.length = length

    def __hash__(self) -> int:
        return hash(self.length)

    def __repr__(self) -> str:
        return format_length(self.length)


@contextmanager
def numbering_sizes() -> Iterator[None]:
    """Within it, sizes with no name are distinct, and get the same names at each run."""
    token = _numbers.set(count())
    try:
        yield
    finally:
        _numbers.reset(token)


def var(
    name: str | None = None, dtype: object = None, span: object = None, *, limit: int = LARGEST_SIZE
) -> Any:
    """A size from 0 to `limit`, which a kernel reads from the arrays of each call. Sizes of one
    name are the same size. `span` is accepted for TVM's sake."""
    if name is None:
        if (numbers := _numbers.get()) is None:
            raise WorkloadError('outside a workload, a size needs a name, as in te.var("n")')
        name = f"size{next(numbers)}"
    if not isinstance(limit, int) or not 1 <= limit <= LARGEST_SIZE:
        raise WorkloadError(f"the limit of {name} must be from 1 to {LARGEST_SIZE}, not {limit!r}")
    if dtype is not None and not as_dtype(dtype).is_integer:
        return NotASize(str(name), as_dtype(dtype))
    return Dimension(Index.of(Size(str(name), limit)))


class NotASize:
    """A variable of a type that no size has. It does no harm as long as nothing reads it."""

    def __init__(self, name: str, dtype: DType) -> None:
        self._name, self._dtype = name, dtype

    def as_scalar(self, *_: object) -> Value:
        raise WorkloadError(
            f"{self._name} is a {self._dtype} variable, and only sizes can be variables; "
            f'pass a number as te.placeholder((), "{self._dtype}")'
        )

    __add__ = __sub__ = __mul__ = __truediv__ = __neg__ = __index__ = as_scalar
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = as_scalar


def dimension(length: Length) -> Extent | Dimension:
    """The inverse of `length_of`."""
    return Extent(length) if isinstance(length, int) else Dimension(length)


def length_of(value: Any, name: str) -> Length:
    """An integer or an expression of sizes, which belongs to `name`. It may be negative.
    As in TVM, a whole float such as `24 / 4` will do."""
    if isinstance(value, Index):
        return as_length(value)
    if isinstance(value, Dimension):
        return as_length(value.length)
    number: Any = value.value if isinstance(value, Value) else value
    if number is None and isinstance(value, Value):
        index = as_index(simplify([value.wide or value.expr])[0])
        if index is None or not index.is_of_sizes:
            raise WorkloadError(
                f"an extent of {name} is {value!r}; extents must be made of constants and sizes, "
                "by + - * // % min and max"
            )
        return index
    try:
        is_whole = isinstance(number, float | np.floating) and float(number).is_integer()
        return int(number) if is_whole else operator.index(number)
    except TypeError:
        raise WorkloadError(f"an extent of {name} is {value!r}, not an integer") from None


def lengths_of(shape: Any, name: str) -> tuple[Length, ...]:
    """A length such as `n - 2` is 0 where it would be negative."""
    given = shape if isinstance(shape, Iterable) and not isinstance(shape, str) else (shape,)
    lengths = tuple(length_of(extent, name) for extent in given)
    for length in lengths:
        if Index.of(length).high < 1:
            raise WorkloadError(
                f"an extent of {name} is {format_length(length)}; extents must be at least 1"
            )
    return tuple(x if isinstance(x, int) else maximum(x, ZERO) for x in lengths)


def broadcast_lengths(named: Sequence[tuple[str, Sequence[Length]]]) -> tuple[Length, ...]:
    """As in numpy, except that a length which varies is never stretched."""
    rank = max((len(lengths) for _, lengths in named), default=0)
    result: list[Length] = []
    for n in range(-rank, 0):
        found = {lengths[n] for _, lengths in named if len(lengths) >= -n} - {1}
        if len(found) > 1:
            shapes = " and ".join(name + format_lengths(lengths) for name, lengths in named)
            raise WorkloadError(f"{shapes} do not broadcast to one shape")
        result.append(found.pop() if found else 1)
    return tuple(result)
