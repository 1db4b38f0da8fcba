"""Transcendental functions as straight-line vector code, since LLVM would call libm per element.

Each is within 4 epsilons of the true value, relatively, in float32 and float64, and treats NaN,
infinities, overflow and underflow as numpy does. The exception is float64 `pow`, whose error
grows with the logarithm of its result.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tunecli.codegen.builder import Builder, Value, constant
from tunecli.codegen.fits import erf_ratio, exp_series, log_scaled_erfc
from tunecli.ir.dtype import DType

# log(2) as a part with few enough bits to multiply exactly by any exponent, and the rest.
_LOG2 = {
    DType.FLOAT32: (355 / 512, math.log(2) - 355 / 512),
    DType.FLOAT64: (2977044471 / 2**32, 1.9082149292705877e-10),
}
Operand = Value | float


class Maths:
    """The functions for one floating-point type."""

    def __init__(self, builder: Builder, dtype: DType) -> None:
        self.builder, self.dtype = builder, dtype
        self.single = dtype is DType.FLOAT32
        self.integer = DType.INT32 if self.single else DType.INT64
        info = np.finfo(dtype.value)
        self.fraction_bits, self.bias = int(info.nmant), int(info.maxexp) - 1
        self.tiny = float(info.tiny)

    def exp(self, x: Value) -> Value:
        """The power of two comes as two factors, since neither a subnormal nor 2 ** (bias + 1)
        has an exponent field. Far below the range both are 0, as underflowing is slow on x86."""
        least = -2 * self.bias * math.log(2)
        x = self._select(self._compare("ogt", least, x), least, x)
        fields, r = self._reduced(self._at_most(x, (self.bias + 2) * math.log(2)), 2 * self.bias)
        first = self._integer("shl", self._integer("lshr", fields, 1), self.fraction_bits)
        second = self._integer("sub", self._integer("shl", fields, self.fraction_bits), first)
        series = self._horner(r, exp_series(5 if self.single else 11))
        return self._op("fmul", self._op("fmul", series, self._real(first)), self._real(second))

    def log(self, x: Value) -> Value:
        subnormal = self._compare("olt", x, self.tiny)
        scaled = self._select(subnormal, self._op("fmul", x, 2.0**self.fraction_bits), x)
        # x = m * 2 ** n, with m between sqrt(1/2) and sqrt(2).
        bits = self._bits(scaled)
        root = self._bits(constant(math.sqrt(0.5), self.dtype))
        whole = self._integer("ashr", self._integer("sub", bits, root), self.fraction_bits)
        m = self._real(self._integer("sub", bits, self._integer("shl", whole, self.fraction_bits)))
        narrow = whole if self.single else self.builder.convert("trunc", whole, DType.INT32)
        n = self.builder.convert("sitofp", narrow, self.dtype)
        n = self._op("fsub", n, self._select(subnormal, float(self.fraction_bits), 0.0))
        # With f = m - 1 and s = f / (m + 1),
        # log(m) = 2 atanh(s) = f - s * (f - 2 s^2 / 3 - 2 s^4 / 5 - ...).
        f = self._op("fsub", m, 1.0)
        s = self._op("fdiv", f, self._op("fadd", m, 1.0))
        square = self._op("fmul", s, s)
        series = self._horner(square, [2 / (2 * k + 3) for k in range(4 if self.single else 10)])
        high, low = _LOG2[self.dtype]
        tail = self._fma(s, self._fma(series, square, self._negated(f)), self._op("fmul", n, low))
        result = self._fma(n, high, self._op("fadd", f, tail))
        result = self._select(self._compare("oeq", x, math.inf), x, result)
        outside = self._select(self._compare("oeq", x, 0.0), -math.inf, math.nan)
        return self._select(self._compare("ogt", x, 0.0), result, outside)

    def tanh(self, x: Value) -> Value:
        size = self._at_most(self.builder.intrinsic("fabs", x), 20.0)
        scale, excess = self._exp_parts(self._op("fadd", size, size))
        grown = self._fma(scale, excess, self._op("fsub", scale, 1.0))  # exp(2x) - 1
        result = self._op("fdiv", grown, self._op("fadd", grown, 2.0))
        return self.builder.intrinsic("copysign", result, x)

    def sigmoid(self, x: Value) -> Value:
        small = self.exp(self._negated(self.builder.intrinsic("fabs", x)))
        above = self._select(self._compare("olt", x, 0.0), small, 1.0)
        return self._op("fdiv", above, self._op("fadd", small, 1.0))

    def erf(self, x: Value) -> Value:
        size = self.builder.intrinsic("fabs", x)
        result = self._rational_erf(size) if self.single else self._precise_erf(size)
        return self.builder.intrinsic("copysign", result, x)

    def _rational_erf(self, size: Value) -> Value:
        """Towards the end of its range rounding could leave it above 1, or never quite there."""
        end = 4.0
        held = self._at_most(size, end)
        square = self._op("fmul", held, held)
        above, below = (self._horner(square, side) for side in erf_ratio(end, 5))
        result = self._at_most(self._op("fdiv", self._op("fmul", held, above), below), 1.0)
        return self._select(self._compare("oge", size, end), 1.0, result)

    def _precise_erf(self, size: Value) -> Value:
        """Its Taylor series below 1, and `1 - exp(polynomial)` from there until it rounds to 1."""
        end = 6.0
        size = self._at_most(size, end)
        taylor = [
            (-1) ** k * 2 / math.sqrt(math.pi) / math.factorial(k) / (2 * k + 1) for k in range(18)
        ]
        near = self._op("fmul", size, self._horner(self._op("fmul", size, size), taylor))
        centred = self._fma(size, 2 / (end - 1), -(end + 1) / (end - 1))
        smooth = self._horner(centred, log_scaled_erfc(end, 24))
        scale, excess = self._exp_parts(self._fma(self._negated(size), size, smooth))
        far = self._op("fsub", 1.0, self._fma(scale, excess, scale))
        return self._select(self._compare("olt", size, 1.0), near, far)

    def pow(self, x: Value, y: Value) -> Value:
        builder = self.builder
        if self.single:
            wide = (builder.convert("fpext", value, DType.FLOAT64) for value in (x, y))
            return builder.convert("fptrunc", Maths(builder, DType.FLOAT64).pow(*wide), self.dtype)
        size = builder.intrinsic("fabs", x)
        result = self.exp(self._op("fmul", y, self.log(size)))
        one = builder.binary("or", self._compare("oeq", size, 1.0), self._compare("oeq", y, 0.0))
        result = self._select(one, 1.0, result)
        half = self._op("fmul", y, 0.5)
        whole = self._compare("oeq", builder.intrinsic("floor", y), y)
        odd = builder.binary(
            "and", whole, self._compare("one", builder.intrinsic("floor", half), half)
        )
        result = self._select(odd, builder.intrinsic("copysign", result, x), result)
        negative = builder.binary(
            "and", self._compare("olt", x, 0.0), self._compare("ogt", x, -math.inf)
        )
        return self._select(negative, self._select(whole, result, math.nan), result)

    def _reduced(self, x: Value, offset: int) -> tuple[Value, Value]:
        """With `x = n * log(2) + r`: an integer whose low bits are `n + offset`, and `r`."""
        shifter = constant(1.5 * 2.0**self.fraction_bits + offset, self.dtype)
        shifted = self._fma(x, 1 / math.log(2), shifter)
        n = self._op("fsub", shifted, shifter)
        high, low = _LOG2[self.dtype]
        return self._bits(shifted), self._fma(n, -low, self._fma(n, -high, x))

    def _exp_parts(self, x: Value) -> tuple[Value, Value]:
        """A power of two `p`, which must be normal, and `e` with `exp(x) = p * (1 + e)`."""
        field, r = self._reduced(x, self.bias)
        taylor = [1 / math.factorial(k) for k in range(2, 8 if self.single else 14)]
        excess = self._fma(self._horner(r, taylor), self._op("fmul", r, r), r)
        return self._real(self._integer("shl", field, self.fraction_bits)), excess

    def _horner(self, x: Value, coefficients: Sequence[float]) -> Value:
        total = constant(coefficients[-1], self.dtype)
        for coefficient in reversed(coefficients[:-1]):
            total = self._fma(total, x, coefficient)
        return total

    def _at_most(self, x: Value, limit: float) -> Value:
        """NaN passes through."""
        return self._select(self._compare("olt", limit, x), limit, x)

    def _value(self, operand: Operand) -> Value:
        return operand if isinstance(operand, Value) else constant(operand, self.dtype)

    def _op(self, opcode: str, a: Operand, b: Operand) -> Value:
        return self.builder.binary(opcode, self._value(a), self._value(b))

    def _compare(self, predicate: str, a: Operand, b: Operand) -> Value:
        return self._op(f"fcmp {predicate}", a, b)

    def _select(self, condition: Value, a: Operand, b: Operand) -> Value:
        return self.builder.select(condition, self._value(a), self._value(b))

    def _fma(self, *operands: Operand) -> Value:
        return self.builder.intrinsic("fmuladd", *map(self._value, operands))

    def _negated(self, a: Value) -> Value:
        return a._replace(ref=self.builder.pure(f"fneg {a}"))

    def _integer(self, opcode: str, a: Value, b: Value | int) -> Value:
        return self.builder.binary(opcode, a, b if isinstance(b, Value) else constant(b, a.dtype))

    def _bits(self, a: Value) -> Value:
        return self.builder.convert("bitcast", a, self.integer)

    def _real(self, a: Value) -> Value:
        return self.builder.convert("bitcast", a, self.dtype)
