"""Elementary functions from arithmetic and bit operations alone, since neither a GPU nor a browser has a libm.

Each brings its argument into a short interval, takes a polynomial there, and undoes the reduction. They are right
to about two units in the last place, whether or not `multiply_add` is fused.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np

from minigrad.compiler.codegen.ir import Value
from minigrad.ir.types import FLOAT32, FLOAT64, INT32, INT64

UINT64 = np.dtype("uint64")

# The polynomials P, lowest power first. Each is the Taylor series with its tail folded into the terms kept, by
# Lawson's reweighted least squares at 600 Chebyshev points, so that the left side has the least relative error.
#   expm1(r) = r + r^2 P(r)            for |r| <= log(2) / 2
#   2 atanh(s) = 2s + s^3 P(s^2)       for |s| <= 3 - sqrt(8)
#   sin(r) = r + r^3 P(r^2)            for |r| <= pi / 4
#   cos(r) = 1 + r^2 P(r^2)            for |r| <= pi / 4
# fmt: off
_EXP = {
    FLOAT32: (0.49999997, 0.16666543, 0.0416672, 0.00836658, 0.001388251),
    FLOAT64: (0.5000000000000006, 0.16666666666666588, 0.041666666666576105, 0.008333333333389956,
              0.0013888888931795035, 0.0001984126971834596, 2.480150497883597e-05, 2.7557407861330685e-06,
              2.7626161440850175e-07, 2.505377766001456e-08),
}
_LOG = {
    FLOAT32: (0.66666776, 0.39977542, 0.2987173),
    FLOAT64: (0.6666666666666734, 0.3999999999941468, 0.2857142874238757, 0.2222219857318877, 0.18183564325939874,
              0.1531405055588705, 0.1479594966945512),
}
_SIN = {
    FLOAT32: (-0.16666655, 0.008332158, -0.00019514958),
    FLOAT64: (-0.1666666666666663, 0.008333333333322063, -0.000198412698295426, 2.755731360452523e-06,
              -2.5050745037778293e-08, 1.5896067514661696e-10),
}
_COS = {
    FLOAT32: (-0.5, 0.04166662, -0.0013886677, 2.4383146e-05),
    FLOAT64: (-0.5, 0.04166666666666646, -0.0013888888888861865, 2.48015872840236e-05, -2.755731309873582e-07,
              2.0875579752636406e-09, -1.1353162907025733e-11),
}
# fmt: on

_ONE = 2**1300  # in this fixed point, log(2) is the sum of 1 / (k 2^k), and pi / 2 that of k! / (2k + 1)!!
_LN2 = Fraction(sum((_ONE >> k) // k for k in range(1, 128)), _ONE)
_HALF_PI = Fraction(reduce(lambda rest, k: _ONE + rest * k // (2 * k + 1), range(1300, 0, -1), _ONE), _ONE)
_HUGE = 20  # angles from 2^20 on need the exact reduction


def _pieces(constant: Fraction, bits: int, count: int) -> list[float]:
    """Floats that add up to a constant. All but the last have so few bits that small multiples of them are exact."""
    if count == 1:
        return [float(constant)]
    unit = Fraction(2) ** (math.frexp(constant)[1] - bits)
    first = constant // unit * unit
    return [float(first), *_pieces(constant - first, bits, count - 1)]


_LN2_PIECES = {FLOAT32: _pieces(_LN2, 15, 2), FLOAT64: _pieces(_LN2, 32, 2)}
_HALF_PI_PIECES = _pieces(_HALF_PI, 53 - _HUGE, 4)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    return reduce(lambda total, c: total.multiply_add(x, c), coefficients[-2::-1], x.like(coefficients[-1]))


def _bits(x: Value) -> Value:
    return x.view(INT32 if x.dtype == FLOAT32 else INT64)


def _clamp(x: Value, low: float, high: float) -> Value:
    """NaN stays NaN."""
    x = (x < low).select(low, x)
    return (x > high).select(high, x)


def _divide(x: Value, pieces: Sequence[float], offset: int = 0) -> tuple[Value, Value]:
    """x = n sum(pieces) + r, for the nearest integer n: an integer whose low bits are n + offset, and r."""
    shifter = 1.5 * 2 ** np.finfo(x.dtype).nmant + offset  # a sum this large has no bits left for a fraction
    shifted = x.multiply_add(1 / sum(pieces), shifter)
    n = shifted - shifter
    for piece in pieces:
        x = n.multiply_add(-piece, x)
    return _bits(shifted), x


def _power_of_two(biased_exponent: Value, dtype: Any) -> Value:
    return (biased_exponent << np.finfo(dtype).nmant).view(dtype)


def _small_expm1(r: Value) -> Value:
    return (r * r).multiply_add(_polynomial(r, _EXP[r.dtype]), r)


def exp(x: Value, tail: Value | None = None) -> Value:
    """e to the power `x`, or `x + tail` for a small `tail`."""
    info = np.finfo(x.dtype)
    limit = 1.25 * info.maxexp  # past both overflow and the last subnormal
    n, r = _divide(_clamp(x, -limit, limit), _LN2_PIECES[x.dtype], 2 * (info.maxexp - 1))
    near_one = _polynomial(r if tail is None else r + tail, (1, 1, *_EXP[x.dtype]))
    near_one = (x < -limit).select(0, near_one)  # a product that underflows is slow, and a mask's -inf is common
    half = n >> 1  # 2^n may be out of range, but its two halves are not
    return near_one * _power_of_two(half, x.dtype) * _power_of_two(n - half, x.dtype)


def expm1(x: Value) -> Value:
    info = np.finfo(x.dtype)
    limit = (info.maxexp + 0.25) * math.log(2)
    n, r = _divide(_clamp(x, -40, limit), _LN2_PIECES[x.dtype], info.maxexp - 2)
    half = _power_of_two(n, x.dtype)  # of 2^n, which may itself overflow
    result = half.multiply_add(_small_expm1(r), half - 0.5) * 2
    return (x.intrinsic("fabs") < info.eps / 4).select(x, result)


def tanh(x: Value) -> Value:
    size = x.intrinsic("fabs")
    size = (size > 20).select(20, size)
    # One piece of log(2) is enough: where n is large, the result hardly depends on r.
    n, r = _divide(size + size, [math.log(2)], np.finfo(x.dtype).maxexp - 1)
    scale = _power_of_two(n, x.dtype)
    grown = scale.multiply_add(_small_expm1(r), scale - 1)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def _split(x: Value, subnormals: bool = True) -> tuple[Value, Value]:
    """k and f in x = 2^k (1 + f), with 1 + f between sqrt(1/2) and sqrt(2), for a positive finite x."""
    info = np.finfo(x.dtype)
    bits = _bits(x)
    if subnormals:
        bits = (x < info.tiny).select(_bits(x * 2.0**info.nmant) - (info.nmant << info.nmant), bits)
    k = (bits - x.dtype.type(math.sqrt(0.5)).view(bits.dtype)) >> info.nmant
    return k.cast(INT32).cast(x.dtype), (bits - (k << info.nmant)).view(x.dtype) - 1


def _logarithm(k: Value, f: Value) -> Value:
    s = f / (f + 2)  # log(1 + f) = 2 atanh(s), and 2s = f - sf
    square = s * s
    series = square.multiply_add(_polynomial(square, _LOG[f.dtype]), -f)
    return k.multiply_add(math.log(2), s.multiply_add(series, f))


def _log_at_edges(x: Value, usual: Value) -> Value:
    not_positive = x.equals(0).select(x.like(-math.inf), math.nan)
    return (x > 0).select((x < math.inf).select(usual, x), not_positive)


def log(x: Value) -> Value:
    return _log_at_edges(x, _logarithm(*_split(x)))


def log1p(x: Value) -> Value:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded
    return _log_at_edges(rounded, _logarithm(*_split(rounded, subnormals=False)) + lost).intrinsic("copysign", x)


def _head(x: Value, bits: int) -> Value:
    """A float64 cut to its leading bits, so that products of heads are exact."""
    return (_bits(x) & -(1 << 53 - bits)).view(FLOAT64)


def _long_log(x: Value) -> tuple[Value, Value]:
    """The logarithm of a float64 to 64 bits, as a head of 26 bits and a tail."""
    k, f = _split(x)
    s, f_head = _head(f / (f + 2), 17), _head(f, 17)
    beyond = (f - s * 2 - s * f_head - s * (f - f_head)) / (f + 2 - f * s)  # log(1 + f) / 2 = atanh(s) + atanh(this)
    square = s * s
    cube = square * s
    cubic = _head(cube * (2 / 3), 26)
    higher = cube * square * _polynomial(square, [2 / n for n in range(5, 27, 2)])
    high, low = _LN2_PIECES[FLOAT64]
    small = (cube * 2 - cubic * 3) * (1 / 3) + beyond * (beyond * beyond * (2 / 3) + 2) + k * low + higher
    head = _head(k * high + s * 2 + cubic + small, 26)
    return _log_at_edges(x, head), k * high - head + s * 2 + cubic + small


def pow(a: Value, b: Value) -> Value:
    base = a.intrinsic("fabs")
    if a.dtype == FLOAT32:  # exp magnifies the error of its argument, so that needs more bits than the result
        size = exp(log(base.cast(FLOAT64)) * b.cast(FLOAT64)).cast(FLOAT32)
    else:
        (head, tail), b_head = _long_log(base), _head(b, 26)
        rough = b * head
        in_range = rough.intrinsic("fabs") < 1000
        size = exp(in_range.select(b_head * head, rough), in_range.select((b - b_head) * head + b * tail, 0))
    size = (b.equals(0) | base.equals(1)).select(1, size)
    whole = b.intrinsic("floor")
    odd = whole.equals(b) & ((b * 0.5).intrinsic("floor") * 2).differs(b)
    imaginary = (a < 0) & (a > -math.inf) & whole.differs(b)
    return imaginary.select(math.nan, odd.select(size.intrinsic("copysign", a), size))


def _high_product(a: Value, b: Value) -> Value:
    """The upper half of a 128-bit product, for `a` below 2^53."""
    low = 2**32 - 1
    a_high, a_low, b_high, b_low = a >> 32, a & low, b >> 32, b & low
    cross = a_low * b_high
    middle = a_high * b_low + (cross & low) + (a_low * b_low >> 32)
    return a_high * b_high + (cross >> 32) + (middle >> 32)


def _divide_huge(x: Value) -> tuple[Value, Value]:
    """As `_divide` by pi / 2, by Payne and Hanek's method: only 192 bits of 1 / pi, found by the exponent, matter."""
    bits = x.view(UINT64)
    mantissa, start = bits & (2**52 - 1) | 2**52, (bits >> 52) - (1023 + _HUGE)
    turn = 2 ** (19 * 64 + _HUGE - 52) // (4 * _HALF_PI)
    words = [bits.like(turn >> 64 * i & (2**64 - 1)) for i in reversed(range(19))]
    for step in (8, 4, 2, 1):
        skip = (start & 64 * step).differs(0)
        words = [skip.select(later, word) for word, later in zip(words, words[step:], strict=False)]
    left, right = start & 63, ~start & 63
    first, second, third = (words[i] << left | words[i + 1] >> 1 >> right for i in range(3))
    carried = _high_product(mantissa, third)
    low = mantissa * second + carried
    high = mantissa * first + _high_product(mantissa, second) + (low < carried).cast(UINT64)  # in turns of 2^64
    rest = low.cast(FLOAT64).multiply_add(2.0**-62, (high << 2).view(INT64).cast(FLOAT64))
    return (high + 2**61) >> 62, rest * float(_HALF_PI / 2**64)


def _sine(x: Value, quarter_turns: int) -> Value:
    """The sine of |x| plus some right angles."""

    def from_remainder(n: Value, r: Value) -> Value:
        n, r = n.cast(_bits(x).dtype) + quarter_turns, r.cast(x.dtype)
        square = r * r
        sine = (r * square).multiply_add(_polynomial(square, _SIN[x.dtype]), r)
        size = (n & 1).equals(0).select(sine, _polynomial(square, (1, *_COS[x.dtype])))
        return (n & 2).equals(0).select(size, -size)

    size = x.intrinsic("fabs")
    wide = size.cast(FLOAT64)
    usual = from_remainder(*_divide(wide, _HALF_PI_PIECES))
    huge = (size >= 2**_HUGE) & (size < math.inf)
    return x.code.rarely(huge, usual, lambda: from_remainder(*_divide_huge(wide)))


def sin(x: Value) -> Value:
    return _sine(x, 0) * x.like(1).intrinsic("copysign", x)


def cos(x: Value) -> Value:
    return _sine(x, 1)


def fmod(a: Value, b: Value) -> Value:
    """The remainder with the sign of `a`, by long division in binary. No step rounds."""
    code, rest, divisor = a.code, a.intrinsic("fabs"), b.intrinsic("fabs")
    is_defined = (rest < math.inf) & (divisor > 0)
    rest, divisor = is_defined.select(rest, math.nan), is_defined.select(divisor, math.nan)
    info = np.finfo(a.dtype)
    most_bits = info.maxexp - info.minexp + info.nmant + 1  # that a quotient can have
    with code.loop(0, most_bits, carried=[divisor]) as rising:  # to the largest `divisor * 2**k` that fits
        (step,) = rising.carried
        fits = step + step <= rest
        step = fits.select(step + step, step)
        rising.carried, rising.stop = [step], ~fits.any()
    with code.loop(0, most_bits, carried=[rest, step]) as falling:
        rest, step = falling.carried
        rest = (rest >= step).select(rest - step, rest)
        goes_on = step > divisor
        falling.carried, falling.stop = [rest, goes_on.select(step * 0.5, step)], ~goes_on.any()
    return rest.intrinsic("copysign", a)
