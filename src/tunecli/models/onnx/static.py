"""Evaluates single elements of tensors that depend on constants and sizes alone, as shapes do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import product
from math import isfinite

import numpy as np

from tunecli.dag.operation import Compute
from tunecli.dag.primitives.scan import Scan
from tunecli.errors import WorkloadError
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.ir.expr import COMPARISONS, Binary, Cast, Const, Expr, Load, Select, Unary
from tunecli.ir.index import ZERO, Index, Length, Size, Var, as_length, minimum
from tunecli.ir.inequalities import always_negative
from tunecli.models.constants import Constants
from tunecli.models.graph import Computed
from tunecli.ops.coordinates import Ratio, as_fraction
from tunecli.ops.lengths import as_index, quotient_of
from tunecli.reference.values import BINARY, UNARY

_MOST_TERMS = 1 << 12
_ONE = Index.of(1)


class NotStatic(WorkloadError):
    """The element has no form here, as the root of a size has none."""

    def __init__(self) -> None:
        super().__init__("a shape is not made of constants and sizes by + - * / min and max")


# An `Index` is an integer or a condition that is made of sizes. A condition is 0 or 1.
# A `Ratio` is such a float.
Element = int | float | Index | Ratio
_Bindings = dict[Var | Buffer | int, Element]


class StaticValues:
    """It reads the computes themselves, so an operator needs no second form for shapes."""

    def __init__(self, constants: Constants, producers: Mapping[Buffer, Computed]) -> None:
        self._constants, self._producers = constants, producers
        self._known: dict[tuple[Buffer, tuple[Length, ...]], Element] = {}

    def elements(self, tensor: Buffer) -> list[Element]:
        """In row-major order."""
        if tensor.varies:
            raise NotStatic
        if tensor in self._constants:
            return list(map(_number, self._constants[tensor].ravel()))
        with np.errstate(all="ignore"):
            return [self._element(tensor, at) for at in product(*map(range, tensor.shape))]

    def last(self, tensor: Buffer) -> Element:
        """It has a meaning only at sizes where the tensor is not empty."""
        with np.errstate(all="ignore"):
            return self._element(tensor, tuple(length - 1 for length in tensor.lengths))

    def uniform(self, tensor: Buffer) -> int | float:
        """The one value that all its elements have, wherever they are."""
        anywhere = tuple(Index.of(Var("i", length)) for length in tensor.lengths)
        with np.errstate(all="ignore"):
            if not isinstance(value := self._element(tensor, anywhere), int | float):
                raise NotStatic
        return value

    def _element(self, tensor: Buffer, at: tuple[Length, ...]) -> Element:
        if tensor in self._constants:
            return _number(self._constants[tensor][tuple(map(_fixed, at))])
        if (tensor, at) not in self._known:
            self._known[tensor, at] = self._computed(tensor, at)
        return self._known[tensor, at]

    def _computed(self, tensor: Buffer, at: tuple[Length, ...]) -> Element:
        match op := self._producers.get(tensor):
            case Compute(reducer=None):
                return self._value(op.body[op.outputs.index(tensor)], dict(zip(op.axes, at)))
            case Compute():
                return self._reduced(op, at)[op.outputs.index(tensor)]
            case Scan() if len(at) == len(op.inputs[0].shape) == 1 and not tensor.varies:
                terms, own = self.elements(op.inputs[0]), _fixed(at[0])
                terms = (
                    terms[own + op.exclusive :] if op.reverse else terms[: own + 1 - op.exclusive]
                )
                total: Element = int(op.mode == "mul")
                for term in terms:
                    total = _binary(op.mode, total, term, tensor.dtype)
                return total
        raise NotStatic

    def _reduced(self, op: Compute, at: tuple[Length, ...]) -> Sequence[Element]:
        assert op.reducer
        if op.terms > _MOST_TERMS or any(axis.varies for axis in op.reduce_axes):
            raise NotStatic
        totals = [self._value(x, {}) for x in op.reducer.identity]
        for point in product(*(range(axis.extent) for axis in op.reduce_axes)):
            axes: _Bindings = dict(zip(op.all_axes, at + point))
            if _fixed(self._value(op.where, axes)):
                terms = [self._value(x, axes) for x in op.body]
                sides: _Bindings = dict(zip(op.reducer.left + op.reducer.right, totals + terms))
                totals = [self._value(x, sides) for x in op.reducer.combine]
        return totals

    def _value(self, node: Expr, bound: _Bindings) -> Element:
        """`bound` has the axes and a reducer's operands, and gains each node by its identity."""
        if id(node) not in bound:
            value = self._evaluated(node, bound)
            bound[id(node)] = as_length(value) if isinstance(value, Index) else value
        return bound[id(node)]

    def _evaluated(self, node: Expr, bound: _Bindings) -> Element:
        match node:
            case Size():
                return Index.of(node)
            case Var():
                return bound[node]
            case Const(value, dtype):
                return float(value) if dtype.is_float else int(value)
            case Load(buffer) if buffer in bound:
                return bound[buffer]
            case Load(buffer, indices):
                at = tuple(as_length(_integer(self._value(index, bound))) for index in indices)
                sides = zip(at, buffer.lengths)
                if any(Index.of(i).high < 0 or Index.of(i - n).low >= 0 for i, n in sides):
                    raise NotStatic
                return self._element(buffer, at)
            case Select(condition, then, otherwise):
                if isinstance(holds := self._value(condition, bound), int):
                    return self._value(then if holds else otherwise, bound)
                a, b = (_integer(self._value(x, bound)) for x in (then, otherwise))
                return b + (a - b) * _integer(holds)
            case Unary(op, operand):
                return _unary(op, self._value(operand, bound), operand.dtype)
            case Binary(op, left, right):
                return _binary(op, self._value(left, bound), self._value(right, bound), left.dtype)
            case Cast(operand, dtype, rounds):
                value_type = dtype if rounds else dtype.arithmetic
                return _converted(self._value(operand, bound), operand.dtype, value_type)
        raise NotStatic


def as_ratio(value: Element) -> Ratio:
    if isinstance(value, Ratio):
        return value
    if not isinstance(value, float):
        return Ratio(Index.of(value))
    if not isfinite(value):
        raise NotStatic
    fraction = as_fraction(value, "a size")
    return Ratio(Index.of(fraction.numerator), Index.of(fraction.denominator))


def rounded_down(value: Ratio) -> Index:
    return _quotient(value.numerator, value.denominator)


def _number(value: np.generic | np.ndarray) -> int | float:
    return int(value) if value.dtype.kind in "biu" else float(value)


def _fixed(value: Element) -> int:
    if not isinstance(value, int):
        raise NotStatic
    return value


def _integer(value: Element) -> Index:
    if isinstance(value, float | Ratio):
        raise NotStatic
    return Index.of(value)


def _converted(value: Element, old: DType, new: DType) -> Element:
    if isinstance(value, int | float):
        return _number(np.array(value, old.arithmetic.value).astype(new.value))
    if new is DType.BOOL:
        return _binary("ne", value, 0, old)
    if new.bits < 32:
        raise NotStatic
    if new.is_float:
        return as_ratio(value)
    return value if isinstance(value, Index) else _truncated(value)


def _truncated(value: Ratio) -> Index:
    positive, negative = (
        Ratio(_greatest(x.numerator, ZERO), x.denominator) for x in (value, -value)
    )
    return rounded_down(positive) - rounded_down(negative)


def _unary(op: str, value: Element, dtype: DType) -> Element:
    match op, value:
        case _, int() | float():
            return _number(UNARY[op](np.array(value, dtype.arithmetic.value)))
        case "neg", _:
            return -value
        case "not", Index() if dtype is DType.BOOL:
            return 1 - value
        case "abs", Index():
            return _greatest(value, -value)
        case "floor", Ratio():
            return Ratio(rounded_down(value))
        case "ceil", Ratio(numerator, denominator):
            return Ratio(_quotient(numerator + denominator - 1, denominator))
        case "trunc", Ratio():
            return Ratio(_truncated(value))
    raise NotStatic


def _binary(op: str, a: Element, b: Element, dtype: DType) -> Element:
    if isinstance(a, int | float) and isinstance(b, int | float):
        return _number(BINARY[op](*(np.array(x, dtype.arithmetic.value) for x in (a, b))))
    if dtype.is_float:
        return _of_ratios(op, as_ratio(a), as_ratio(b))
    logic = {"and": "min", "or": "max", "xor": "ne"} if dtype is DType.BOOL else {}
    return as_length(_of_indices(logic.get(op, op), _integer(a), _integer(b)))


def _of_indices(op: str, a: Index, b: Index) -> Index:
    match op:
        case "add" | "sub":
            return a + b if op == "add" else a - b
        case "mul":
            return a * b
        case "floordiv" | "mod":
            return _quotient(a, b) if op == "floordiv" else a - _quotient(a, b) * b
        case "min" | "max":
            return _least(a, b) if op == "min" else _greatest(a, b)
        case "lt" | "le":
            return _least(_greatest(b - a + int(op == "le"), ZERO), _ONE)
        case "eq" | "ne":
            differs = _least(_greatest(a - b, b - a), _ONE)
            return differs if op == "ne" else 1 - differs
    raise NotStatic


def _of_ratios(op: str, a: Ratio, b: Ratio) -> Element:
    left, right = a.numerator * b.denominator, b.numerator * a.denominator
    common = a.denominator * b.denominator
    if op in COMPARISONS:
        return as_length(_of_indices(op, left, right))
    if op in ("add", "sub", "min", "max"):
        return Ratio(_of_indices(op, left, right), common)
    if op == "mul":
        return Ratio(a.numerator * b.numerator, common)
    if op == "div" and right.low >= 0:
        return Ratio(left, right)
    raise NotStatic


def _least(a: Index, b: Index) -> Index:
    """Unlike `minimum`, it knows that `n - n // 5 * 5` is from 0 to 4."""
    if always_negative(a - b - 1):
        return a
    return b if always_negative(b - a - 1) else minimum(a, b)


def _greatest(a: Index, b: Index) -> Index:
    return -_least(-a, -b)


def _quotient(a: Index, b: Index) -> Index:
    """Rounded down."""
    if b.is_constant and b.offset < 0:
        return _quotient(-a, -b)
    if b.is_constant and (divisor := b.offset):
        # An index makes a dividend positive by adding a vast constant, which this form avoids.
        falls = all(weight < 0 for weight in a.terms.values() if weight % divisor)
        return -((divisor - 1 - a) // divisor) if falls else a // divisor
    if b.terms and (exact := quotient_of(a, b)) is not None:
        return as_index(exact)
    if not b.terms or min(a.low, b.low) < 0:
        raise NotStatic
    return a // b
