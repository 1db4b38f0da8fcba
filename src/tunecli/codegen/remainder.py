"""The exact remainder of floats, and the floor division that numpy derives from it."""

import math

from tunecli.codegen.builder import Operand
from tunecli.codegen.floats import Number, select


def fmod(a: Number, b: Number) -> Number:
    """With the sign of `a`. Each iteration subtracts a whole multiple of `b`, which a fused
    multiply-add does exactly; a quotient below 2 ** 24 takes one iteration."""
    builder = a.builder
    a, b = (Number(builder, value) for value in builder.matched(a.value, b.value))
    divisor = abs(b)

    def reduced(carried: Operand) -> tuple[list[Operand], Operand]:
        rest, step = Number(builder, carried), divisor
        for _ in range(2):  # Where the quotient would overflow, divide by a multiple of `b`.
            scaled = step * 2.0**a.bias
            step = select(scaled < abs(rest), scaled, step)
        less = (-(rest / step).intrinsic("trunc")).intrinsic("fma", step, rest)
        rest = select(abs(rest) >= divisor, less, rest)
        return [rest.value], builder.any_lane((abs(rest) >= divisor).value)

    rest = Number(builder, *builder.repeat([abs(a).value], reduced))
    rest = select(rest < 0, rest + divisor, rest)
    return select(b.binary("fcmp uno", b), math.nan, rest.copysign(a))


def mod(a: Number, b: Number) -> Number:
    """With the sign of `b`."""
    rest = fmod(a, b)
    return select(_signs_differ(rest, b), rest + b, rest).copysign(b)


def floordiv(a: Number, b: Number) -> Number:
    rest, quotient = fmod(a, b), a / b
    near = (a - rest) / b
    near = select(_signs_differ(rest, b), near - 1, near)
    below = near.floor()
    whole = select(near - below > 0.5, below + 1, below)
    return select(b.equals(0), quotient, whole.copysign(quotient))


def _signs_differ(rest: Number, b: Number) -> Number:
    return ((rest < 0) ^ (b < 0)) & rest.differs(0)
