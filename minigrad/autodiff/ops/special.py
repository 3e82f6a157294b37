"""The special functions of statistics. NumPy has none of them."""

import functools
import math
from typing import Any

import numpy as np

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.operands import FLOAT32, TensorLike
from minigrad.autodiff.ops.arithmetic import log, where
from minigrad.autodiff.ops.functions import cos, exp, polynomial, sin
from minigrad.autodiff.ops.logic import isinf
from minigrad.autodiff.ops.rounding import round
from minigrad.autodiff.ops.shortcuts import elementwise

#: The Bernoulli numbers, by their index.
BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6, 16: -3617 / 510}
KNEE = 3.0  # where the normal tail turns from a bell into a bell over x


@elementwise(None, lambda x, y: 2 / math.sqrt(math.pi) * exp(-x * x))
def erf(x: TensorLike, /) -> Tensor:
    """The error function. A standard normal value is below `x` with probability `(1 + erf(x / sqrt(2))) / 2`.

    >>> mg.erf(mg.tensor([0.0, 100.0]))
    tensor([0., 1.])
    """
    terms = range(8 if x.dtype is FLOAT32 else 16)
    taylor = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in terms]
    size = 1 - 2 * normal_tail(x * math.sqrt(2), exp(-x * x))
    return where(abs(x) < 0.75, x * polynomial(x * x, taylor), where(x < 0, -size, size))


def normal_tail(x: Any, bell: Any) -> Any:
    """The chance that a standard normal value is above `abs(x)`, given `bell = exp(-x * x / 2)`. Arrays serve too."""
    t = KNEE / (abs(x) + KNEE)
    tail = polynomial(t - 0.5, _tail_series(*((8, 0.15) if x.dtype == FLOAT32 else (22, 0.07))))
    tail *= t
    tail *= bell
    return tail


@functools.cache
def _tail_series(degree: int, least: float) -> list[Any]:
    """The polynomial P in `tail = t * P(t - 0.5) * bell`, for `t` from `least` on. Below that, `bell` is zero."""

    def scaled(u: float) -> float:
        t = u + 0.5
        z = (KNEE / t - KNEE) * math.sqrt(0.5)
        if z < 3:
            return math.erfc(z) * math.exp(z * z) / (2 * t)
        fraction = functools.reduce(lambda rest, k: z + k / 2 / rest, range(80, 0, -1), z)  # Laplace's
        return 1 / (math.sqrt(math.pi) * fraction * 2 * t)

    fit = functools.partial(np.polynomial.Chebyshev.interpolate, deg=degree, domain=(least - 0.5, 0.5))
    rough = fit(np.vectorize(scaled))
    series = rough + fit(lambda u: np.vectorize(scaled)(u) - rough(u))  # which removes the first fit's rounding errors
    return series.convert(kind=np.polynomial.Polynomial).coef.tolist()


def _stirling_terms(x: Tensor) -> tuple[int, list[tuple[int, float]]]:
    """From where on Stirling's series is exact to rounding in this dtype, and the Bernoulli numbers that it needs."""
    start, count = (4, 4) if x.dtype is FLOAT32 else (9, 8)
    return start, list(BERNOULLI.items())[:count]


def _digamma(x: Tensor) -> Tensor:
    """The slope of `lgamma`. Higher derivatives follow from this formula itself."""
    start, numbers = _stirling_terms(x)
    positive = where(x < 0, 1 - x, abs(x))
    far = positive + start
    series = polynomial(1 / (far * far), [0, *[number / n for n, number in numbers]])
    value = log(far) - 0.5 / far - series - sum(1 / (positive + k) for k in reversed(range(start)))
    angle = math.pi * (x - round(x))
    reflected = where(angle == 0, math.nan, value - math.pi * cos(angle) / sin(angle))
    return where(x < 0, reflected, value)


@elementwise(None, lambda x, y: _digamma(x))
def lgamma(x: TensorLike, /) -> Tensor:
    """The logarithm of the absolute value of the gamma function: `lgamma(n + 1)` is `log(n!)`.

    >>> mg.lgamma(mg.tensor([1.0, 2.0, 3.0]))
    tensor([0.       , 0.       , 0.6931472])
    """
    value, fraction = _positive_lgamma(where(x < 0, 1 - x, x)), x - round(x)
    sine = where(abs(fraction) < 1e-10, fraction, sin(math.pi * fraction) / math.pi)
    reflected = -log(abs(sine)) - value
    return where(isinf(x) | ((x < 0) & (fraction == 0)), math.inf, where(x < 0, reflected, value))


def _positive_lgamma(x: Tensor) -> Tensor:
    """A small `x` is brought near 2 in whole steps, by gamma(x + 1) = x gamma(x). A large one needs no steps."""
    start, numbers = _stirling_terms(x)
    whole = round(x)
    t = x - whole
    factor = where(whole == 0, x * (x + 1), where(whole == 1, x, 1))
    for k in range(2, start):
        factor = where(whole > k, factor * (t + k), factor)
    logarithm = log(where(whole > start, x, factor))
    near_two = t * polynomial(t, _series_at_two(12 if x.dtype is FLOAT32 else 26))
    small = near_two + where(whole < 2, -logarithm, logarithm)
    series = polynomial(1 / (x * x), [number / (n * (n - 1)) for n, number in numbers]) / x
    large = (x - 0.5) * (logarithm - 1) + (series + (math.log(2 * math.pi) - 1) / 2)
    return where(whole > start, large, small)


@functools.cache
def _series_at_two(count: int) -> list[float]:
    """The Taylor series of `lgamma(2 + t) / t`."""

    def zeta_less_one(k: int, end: int = 20) -> float:
        """The sum of `m ** -k` from 2 on, with the terms from `end` on by Euler and Maclaurin's formula."""
        tail = [b * math.comb(k + n - 2, n - 1) / n * end ** (1 - k - n) for n, b in BERNOULLI.items()]
        return math.fsum([*[m**-k for m in range(2, end)], end ** (1 - k) / (k - 1), end**-k / 2, *tail])

    euler = 0.5772156649015329
    return [1 - euler, *[(-1) ** k * zeta_less_one(k) / k for k in range(2, count + 1)]]
