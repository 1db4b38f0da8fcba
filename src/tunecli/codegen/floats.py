"""Values with Python's operators, so that the inline functions read as formulas.

Each operator emits one instruction, which the builder reuses if it repeats. Nothing is reordered.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partialmethod

from tunecli.codegen.builder import Builder, Operand, constant
from tunecli.ir.dtype import DType


@dataclass(frozen=True)
class Number:
    """A scalar or a vector. A Python number beside it becomes a constant of its type."""

    builder: Builder
    value: Operand

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def single(self) -> bool:
        return self.dtype is DType.FLOAT32

    @property
    def fraction_bits(self) -> int:
        return int(self.dtype.precision.nmant)

    @property
    def bias(self) -> int:
        return int(self.dtype.precision.maxexp) - 1

    def operand(self, x: Number | float) -> Number:
        return x if isinstance(x, Number) else Number(self.builder, constant(x, self.dtype))

    def binary(self, opcode: str, other: Number | float, reflected: bool = False) -> Number:
        a, b = (self.operand(other), self) if reflected else (self, self.operand(other))
        return Number(self.builder, self.builder.binary(opcode, a.value, b.value))

    def intrinsic(self, name: str, *others: Number | float) -> Number:
        values = (self.operand(x).value for x in others)
        return Number(self.builder, self.builder.intrinsic(name, self.value, *values))

    def convert(self, opcode: str, dtype: DType) -> Number:
        return Number(self.builder, self.builder.convert(opcode, self.value, dtype))

    def bits(self) -> Number:
        return self.convert("bitcast", DType.INT32 if self.single else DType.INT64)

    def __neg__(self) -> Number:
        negated = self.value._replace(ref=self.builder.pure(f"fneg {self.value}"))
        return Number(self.builder, negated)

    # Arithmetic and comparisons are for floats; integers name their opcode to `binary`.
    __add__ = partialmethod(binary, "fadd")
    __sub__ = partialmethod(binary, "fsub")
    __mul__ = partialmethod(binary, "fmul")
    __truediv__ = partialmethod(binary, "fdiv")
    __rsub__ = partialmethod(binary, "fsub", reflected=True)
    __rtruediv__ = partialmethod(binary, "fdiv", reflected=True)
    __lt__ = partialmethod(binary, "fcmp olt")
    __gt__ = partialmethod(binary, "fcmp ogt")
    __ge__ = partialmethod(binary, "fcmp oge")
    equals = partialmethod(binary, "fcmp oeq")
    differs = partialmethod(binary, "fcmp one")
    __and__ = partialmethod(binary, "and")
    __or__ = partialmethod(binary, "or")
    __xor__ = partialmethod(binary, "xor")
    __lshift__ = partialmethod(binary, "shl")
    __abs__ = partialmethod(intrinsic, "fabs")
    sqrt = partialmethod(intrinsic, "sqrt")
    floor = partialmethod(intrinsic, "floor")
    rint = partialmethod(intrinsic, "rint")
    copysign = partialmethod(intrinsic, "copysign")


def select(condition: Number, a: Number | float, b: Number | float) -> Number:
    """At least one of `a` and `b` must be a Number, which gives the type."""
    typed = next(x for x in (a, b) if isinstance(x, Number))
    chosen = typed.builder.select(condition.value, typed.operand(a).value, typed.operand(b).value)
    return Number(typed.builder, chosen)


def fma(a: Number, b: Number | float, c: Number | float) -> Number:
    """`a * b + c`, fused where the target has that instruction."""
    return a.intrinsic("fmuladd", b, c)


def horner(x: Number, coefficients: Sequence[float]) -> Number:
    total = x.operand(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def keeping_zero(x: Number, result: Number) -> Number:
    """`result`, but a zero `x` is returned with its sign."""
    return select(x.equals(0), x, result)
