"""Exponentials, logarithms and what is built on them, as straight-line vector code, since LLVM
would call libm for each element. Each public function has the name of its operation in the IR.

Each is within 4 epsilons of the true value, relatively, in float32 and float64, and treats NaN,
infinities, overflow and underflow as numpy does. The exception is float64 `pow`, whose error
grows with the logarithm of its result.
"""

import math
from functools import partial

from tunecli.codegen import gpu_maths
from tunecli.codegen.fits import erf_ratio, exp_series, log_scaled_erfc, log_two_parts
from tunecli.codegen.floats import Number, fma, horner, keeping_zero, select
from tunecli.ir.dtype import DType

# Above this, exp(x) + 1 rounds to exp(x). Above its exponential, x + 1 rounds to x.
_LARGE = 40.0


def exp(x: Number, base: float = math.e) -> Number:
    """The power of two comes as two factors, since neither a subnormal nor 2 ** (bias + 1)
    has an exponent field. Far below the range both are 0, as underflowing is slow on x86."""
    if gpu_maths.has_exp(x):
        return gpu_maths.exp(x, base)
    doubling = math.log(2, base)
    x = _at_most(_at_least(x, -2 * x.bias * doubling), (x.bias + 2) * doubling)
    fields, r = _reduced(x, 2 * x.bias, base)
    first = fields.binary("lshr", 1) << x.fraction_bits
    second = (fields << x.fraction_bits).binary("sub", first)
    series = horner(r, exp_series(5 if x.single else 11))
    return series * first.convert("bitcast", x.dtype) * second.convert("bitcast", x.dtype)


def exp_nonpositive(x: Number) -> Number:
    """Only the lower half of the range is needed. So one power of two is enough, which is too large
    by a constant that the series makes up for. float32's log(2) happens to be close enough to take
    in one piece, if its product is not rounded."""
    excess, is_fused = x.fraction_bits + 9, not x.builder.features.isdisjoint(("fma", "neon"))
    x = _at_least(x, -(x.bias + excess) * math.log(2))
    field, r = _reduced(x, x.bias + excess, in_one_piece=x.single and is_fused)
    series = horner(r, [c * 2.0**-excess for c in exp_series(5 if x.single else 11)])
    return series * (field << x.fraction_bits).convert("bitcast", x.dtype)


def log(x: Number, base: float = math.e) -> Number:
    subnormal = x < float(x.dtype.precision.tiny)
    # x = m * 2 ** n, with m between sqrt(1/2) and sqrt(2).
    bits = select(subnormal, x * 2.0**x.fraction_bits, x).bits()
    whole = bits.binary("sub", x.operand(math.sqrt(0.5)).bits()).binary("ashr", x.fraction_bits)
    m = bits.binary("sub", whole << x.fraction_bits).convert("bitcast", x.dtype)
    n = (whole if x.single else whole.convert("trunc", DType.INT32)).convert("sitofp", x.dtype)
    n -= select(subnormal, x.operand(x.fraction_bits), 0)
    # With f = m - 1 and s = f / (m + 1),
    # log(m) = 2 atanh(s) = f - s * (f - 2 s^2 / 3 - 2 s^4 / 5 - ...).
    f = m - 1
    s = f / (m + 1)
    series = horner(s * s, [2 / (2 * k + 3) for k in range(4 if x.single else 10)])
    high, low = log_two_parts(base, x.single)
    rest = fma(series, s * s, -f)
    if base == math.e:
        fraction = f + fma(s, rest, n * low)
    else:
        fraction = fma(fma(s, rest, f), 1 / math.log(base), n * low)
    result = select(x.equals(math.inf), x, fma(n, high, fraction))
    outside = select(x.equals(0), x.operand(-math.inf), math.nan)
    return select(x > 0, result, outside)


exp2, exp10 = partial(exp, base=2), partial(exp, base=10)
log2, log10 = partial(log, base=2), partial(log, base=10)


def expm1(x: Number) -> Number:
    near = keeping_zero(x, _near_expm1(_at_least(x, -_LARGE)))
    return select(x > _LARGE, exp(x), near)


def _near_expm1(x: Number) -> Number:
    scale, excess = _exp_parts(_at_most(x, _LARGE))
    return fma(scale, excess, scale - 1)


def log1p(x: Number) -> Number:
    """The rounding error of `1 + x` is put back by the first term of a Taylor series."""
    total = x + 1
    lost = (x - (total - 1)) / total
    lost = select(lost.binary("fcmp ord", lost), lost, 0)
    return keeping_zero(x, log(total) + lost)


def sinh(x: Number) -> Number:
    grown = _near_expm1(abs(x))
    return _hyperbolic(x, grown + grown / (grown + 1)).copysign(x)


def cosh(x: Number) -> Number:
    grown = exp(abs(x))
    return _hyperbolic(x, grown + 1 / grown)


def _hyperbolic(x: Number, doubled: Number) -> Number:
    """`doubled / 2`; for large `x`, `exp(|x|) / 2`, which overflows later than `exp` does."""
    scale, excess = _exp_parts(_at_most(abs(x) * 0.5, 0.6 * x.bias))
    far = fma(excess, excess + 2, 1) * scale * (scale * 0.5)
    return select(abs(x) > _LARGE, far, doubled * 0.5)


def tanh(x: Number) -> Number:
    grown = _near_expm1(abs(x) + abs(x))
    return (grown / (grown + 2)).copysign(x)


def asinh(x: Number) -> Number:
    size, square = abs(x), x * x
    return _inverse_hyperbolic(size, size + square / ((square + 1).sqrt() + 1)).copysign(x)


def acosh(x: Number) -> Number:
    result = _inverse_hyperbolic(x, x - 1 + ((x - 1) * (x + 1)).sqrt())
    return select(x < 1, math.nan, result)


def _inverse_hyperbolic(x: Number, excess: Number) -> Number:
    """`log(1 + excess)`, or `log(2 * x)` where the square in `excess` could overflow."""
    far = x > math.exp(_LARGE)
    return log1p(select(far, x, excess)) + select(far, x.operand(math.log(2)), 0)


def atanh(x: Number) -> Number:
    return (log1p((abs(x) + abs(x)) / (1 - abs(x))) * 0.5).copysign(x)


def hypot(x: Number, y: Number) -> Number:
    """Both are scaled by a power of two, so that their squares stay in range."""
    a, b = abs(x), abs(y)
    extreme, step = 2.0 ** (x.bias // 3), 2.0 ** (3 * x.bias // 4)
    scale = select(a + b < 1 / extreme, x.operand(step), 1)
    scale = select(a + b > extreme, 1 / step, scale)
    u, v = a * scale, b * scale
    root = fma(u, u, v * v).sqrt()
    return select(a.equals(math.inf) | b.equals(math.inf), math.inf, root / scale)


def sigmoid(x: Number) -> Number:
    small = exp(-abs(x))
    return select(x < 0, small, 1) / (small + 1)


def erf(x: Number) -> Number:
    return (_rational_erf(abs(x)) if x.single else _precise_erf(abs(x))).copysign(x)


def _rational_erf(x: Number, end: float = 4.0) -> Number:
    """Near `end`, rounding could leave the ratio above 1 or short of it, so it is clamped."""
    clamped = _at_most(x, end)
    above, below = (horner(clamped * clamped, side) for side in erf_ratio(end, 5))
    result = _at_most(clamped * above / below, 1)
    return select(x >= end, 1, result)


def _precise_erf(x: Number, end: float = 6.0) -> Number:
    """Its Taylor series below 1, and `1 - exp(polynomial)` from there until it rounds to 1."""
    x = _at_most(x, end)
    taylor = [
        (-1) ** k * 2 / math.sqrt(math.pi) / math.factorial(k) / (2 * k + 1) for k in range(18)
    ]
    near = x * horner(x * x, taylor)
    smooth = horner(fma(x, 2 / (end - 1), -(end + 1) / (end - 1)), log_scaled_erfc(end, 24))
    scale, excess = _exp_parts(fma(-x, x, smooth))
    far = 1 - fma(scale, excess, scale)
    return select(x < 1, near, far)


def pow(x: Number, y: Number) -> Number:
    if x.single:
        wide = pow(x.convert("fpext", DType.FLOAT64), y.convert("fpext", DType.FLOAT64))
        return wide.convert("fptrunc", x.dtype)
    result = exp(y * log(abs(x)))
    result = select(abs(x).equals(1) | y.equals(0), 1, result)
    half, whole = y * 0.5, y.floor().equals(y)
    result = select(whole & half.floor().differs(half), result.copysign(x), result)
    return select((x < 0) & (x > -math.inf), select(whole, result, math.nan), result)


def _reduced(
    x: Number, offset: int, base: float = math.e, in_one_piece: bool = False
) -> tuple[Number, Number]:
    """An integer whose low bits are `n + offset`, and `r`, for `base**x = 2**n * exp(r)`."""
    shifter = 1.5 * 2.0**x.fraction_bits + offset
    shifted = fma(x, math.log2(base), shifter)
    n, (high, low) = shifted - shifter, log_two_parts(base, x.single)
    r = fma(n, -(high + low), x) if in_one_piece else fma(n, -low, fma(n, -high, x))
    return shifted.bits(), r if base == math.e else r * math.log(base)


def _exp_parts(x: Number) -> tuple[Number, Number]:
    """A power of two `p`, which must be normal, and `e` with `exp(x) = p * (1 + e)`."""
    field, r = _reduced(x, x.bias)
    taylor = [1 / math.factorial(k) for k in range(2, 8 if x.single else 14)]
    excess = fma(horner(r, taylor), r * r, r)
    return (field << x.fraction_bits).convert("bitcast", x.dtype), excess


def _at_most(x: Number, limit: float) -> Number:
    """NaN passes through, here and in `_at_least`."""
    return select(x.operand(limit) < x, limit, x)


def _at_least(x: Number, limit: float) -> Number:
    return select(x.operand(limit) > x, limit, x)
