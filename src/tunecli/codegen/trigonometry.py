"""The circular functions and their inverses, within 4 epsilons like those in `maths`.

An angle is reduced by multiples of pi / 2 in float64, with as many digits of pi as its size needs,
so the result is right for every finite angle.
"""

import math

from tunecli.codegen.builder import Operand, constant, constants
from tunecli.codegen.fits import half_pi_parts, two_over_pi_digits
from tunecli.codegen.floats import Number, fma, horner, keeping_zero, select
from tunecli.ir.dtype import DType

# Below this, a multiple of 33 bits of pi / 2 is exact in float64.
_LARGE_ANGLE = 2.0**20
_PART_BITS, _DIGIT_BITS = 33, 24


def sin(x: Number) -> Number:
    return keeping_zero(x, _sine(*_quadrant(x)))


def cos(x: Number) -> Number:
    quadrant, r = _quadrant(x)
    return _sine(quadrant.binary("add", 1), r)


def tan(x: Number) -> Number:
    quadrant, r = _quadrant(x)
    return keeping_zero(x, _sine(quadrant, r) / _sine(quadrant.binary("add", 1), r))


def atan(x: Number) -> Number:
    return atan2(x, x.operand(1))


def asin(x: Number) -> Number:
    return atan2(x, ((1 - x) * (x.operand(1) + x)).sqrt())


def acos(x: Number) -> Number:
    return atan2(((1 - x) * (x.operand(1) + x)).sqrt(), x)


def atan2(y: Number, x: Number) -> Number:
    height, width = abs(y), abs(x)
    steep = height > width
    ratio = select(steep, width, height) / select(steep, height, width)
    # Two zeros and two infinities have an angle, though their quotient is NaN.
    tied = select(width.equals(0), x.operand(0), 1)
    t = select(height.equals(width), tied, ratio)
    # Above 1/2, atan(t) = pi / 4 + atan((t - 1) / (t + 1)).
    far = t > 0.5
    t = select(far, (t - 1) / (t + 1), t)
    series = [(-1) ** k / (2 * k + 1) for k in range(1, 11 if x.single else 25)]
    angle = fma(horner(t * t, series), t * t * t, t) + select(far, x.operand(math.pi / 4), 0)
    angle = select(steep, math.pi / 2 - angle, angle)
    return select(x.bits().binary("icmp slt", 0), math.pi - angle, angle).copysign(y)


def _sine(quadrant: Number, r: Number) -> Number:
    """`sin(quadrant * pi / 2 + r)`, with `|r|` up to about pi / 4."""
    square, terms = r * r, range(1, 6 if r.single else 9)
    odd, even = ([(-1) ** k / math.factorial(2 * k + n) for k in terms] for n in (1, 0))
    sine, cosine = fma(horner(square, odd), square * r, r), fma(horner(square, even), square, 1)
    swapped, negative = ((quadrant & bit).binary("icmp ne", 0) for bit in (1, 2))
    size = select(swapped, cosine, sine)
    return select(negative, -size, size)


def _quadrant(x: Number) -> tuple[Number, Number]:
    """An integer that is `n` modulo 4, and `r`, with `x = n * pi / 2 + r`."""
    builder, angle = x.builder, x.convert("fpext", DType.FLOAT64) if x.single else x
    large = abs(x) >= _LARGE_ANGLE
    # Cody and Waite's reduction, which is enough unless a lane is large.
    n, r = (angle * (2 / math.pi)).rint(), angle
    for part in half_pi_parts(_PART_BITS, 2 if x.single else 4):
        r = fma(n, -part, r)

    def with_large_lanes() -> list[Operand]:
        return [select(large, *pair).value for pair in zip(_payne_hanek(angle, x.dtype), (n, r))]

    any_large = builder.any_lane(large.value)
    reduced = builder.choose(any_large, with_large_lanes, lambda: [n.value, r.value])
    n, r = (Number(builder, value) for value in reduced)
    quadrant = (n + 1.5 * 2.0**52).bits()
    if x.single:
        return quadrant.convert("trunc", DType.INT32), r.convert("fptrunc", x.dtype)
    return quadrant, r


def _payne_hanek(x: Number, source: DType) -> tuple[Number, Number]:
    """Reduces a float64 that has the precision of `source`. `x` times each digit of 2 / pi is
    exact, and so is taking whole turns out of that product, so no digits need be skipped."""
    builder, pieces = x.builder, [x]
    if source is DType.FLOAT64:
        high = (x.bits() & -(1 << 26)).convert("bitcast", source)
        pieces = [high, x - high]
    # Enough for the largest angle, its cancellation and the result's own precision.
    bits = int(source.precision.maxexp) + 3 * source.precision.nmant
    digits = constants(two_over_pi_digits(_DIGIT_BITS, bits // _DIGIT_BITS + 1), DType.INT32)

    def next_digit(*carried: Operand) -> tuple[list[Operand], Operand]:
        position, n, fraction, lost, *pieces = (Number(builder, value) for value in carried)
        digit = Operand(builder.pure(f"extractelement {digits}, {position.value}"), DType.INT32)
        quarter = Number(builder, digit).convert("sitofp", x.dtype) * 0.25
        pieces = [piece * 2.0**-_DIGIT_BITS for piece in pieces]
        for piece in pieces:
            turns = piece * quarter
            total, error = _two_sum(fraction, (turns - turns.rint()) * 4)
            whole, lost = total.rint(), lost + error
            n, fraction = n + whole, total - whole
        position = position.binary("add", 1)
        more = position.binary("icmp ult", digits.lanes)
        return [each.value for each in (position, n, fraction, lost, *pieces)], more.value

    zeros = [constant(0, x.dtype, x.value.lanes)] * 3
    first = [constant(0, DType.INT32), *zeros, *(piece.value for piece in pieces)]
    _, n, fraction, lost, *_ = (Number(builder, v) for v in builder.repeat(first, next_digit))
    return n, (fraction + lost) * (math.pi / 2)


def _two_sum(a: Number, b: Number) -> tuple[Number, Number]:
    """The rounded sum, and its exact rounding error."""
    total = a + b
    of_b = total - a
    return total, (a - (total - of_b)) + (b - of_b)
