"""The circular and hyperbolic functions that are not primitives, accurate near zero and at large arguments."""

import math

import numpy as np

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.operands import FLOAT32, TensorLike, astype, filled
from minigrad.autodiff.ops.arithmetic import sqrt, where
from minigrad.autodiff.ops.functions import cos, exp, expm1, log1p, polynomial, sin
from minigrad.autodiff.ops.logic import isinf
from minigrad.autodiff.ops.rounding import copysign, signbit
from minigrad.autodiff.ops.shortcuts import elementwise

HUGE = 2.0**60  # beside a number this large 1 is lost, and yet its square fits a float32


def _over(x: Tensor, length: Tensor) -> Tensor:
    """`x / length`, and zero at the origin."""
    return where(length == 0, 0, x / length)


def _other_leg(x: Tensor) -> Tensor:
    """`sqrt(1 - x**2)`, accurate near 1."""
    return sqrt((1 - x) * (1 + x))


@elementwise(np.hypot, lambda a, b, y: _over(a, y), lambda a, b, y: _over(b, y))
def hypot(a: TensorLike, b: TensorLike, /) -> Tensor:
    """`sqrt(a**2 + b**2)`, without overflow. Its gradient at the origin is zero."""
    limit, factor = (2.0**50, 2.0**100) if a.dtype is FLOAT32 else (2.0**400, 2.0**700)
    size, one = abs(a) + abs(b), filled((), 1, a.dtype, a.backend)
    scale = where(size > limit, 1 / factor, where(size < 1 / limit, factor, one))
    return where(isinf(a) | isinf(b), math.inf, sqrt((a * scale) ** 2 + (b * scale) ** 2) / scale)


@elementwise(np.tan, lambda x, y: 1 + y * y)
def tan(x: TensorLike, /) -> Tensor:
    """The tangent of `x` radians."""
    return sin(x) / cos(x)


def _over_square(x: Tensor, other: Tensor) -> Tensor:
    """`x / (x**2 + other**2)`, without overflow."""
    length = hypot(x, other)
    return where(isinf(length), 0, _over(_over(x, length), length))


@elementwise(np.arctan2, lambda y, x, angle: _over_square(x, y), lambda y, x, angle: -_over_square(y, x))
def arctan2(y: TensorLike, x: TensorLike, /) -> Tensor:
    """The angle of the point (`x`, `y`), from -pi to pi. Its gradient at the origin is zero."""
    height, width = abs(y), abs(x)
    is_steep = height > width
    ratio = where(is_steep, width, height) / where(is_steep, height, width)
    ratio = where(height == width, astype(height != 0, x.dtype), ratio)  # two zeros, or two infinities
    is_far = ratio > math.tan(math.pi / 8)  # then measure from the diagonal, so that the series is short
    t = where(is_far, (ratio - 1) / (ratio + 1), ratio)
    angle = t * polynomial(t * t, [(-1) ** n / (2 * n + 1) for n in range(9 if x.dtype is FLOAT32 else 20)])
    angle = where(is_far, angle + math.pi / 4, angle)
    angle = where(is_steep, math.pi / 2 - angle, angle)
    return copysign(where(signbit(x), math.pi - angle, angle), y)


@elementwise(np.arctan, lambda x, y: 1 / (1 + x * x))
def arctan(x: TensorLike, /) -> Tensor:
    """The angle from -pi/2 to pi/2 whose tangent is `x`."""
    return arctan2(x, 1)


@elementwise(np.arcsin, lambda x, y: 1 / _other_leg(x))
def arcsin(x: TensorLike, /) -> Tensor:
    """The angle from -pi/2 to pi/2 whose sine is `x`."""
    return arctan2(x, _other_leg(x))


@elementwise(np.arccos, lambda x, y: -1 / _other_leg(x))
def arccos(x: TensorLike, /) -> Tensor:
    """The angle from 0 to pi whose cosine is `x`."""
    return arctan2(_other_leg(x), x)


@elementwise(np.sinh, lambda x, y: cosh(x))
def sinh(x: TensorLike, /) -> Tensor:
    """The hyperbolic sine."""
    grown = expm1(abs(x) * 0.5)  # of half, as exp overflows before sinh does
    inverse = 1 / (grown + 1)
    size = grown * (0.5 + 0.5 * inverse) * (grown + 1 + inverse)
    return where(abs(x) < 1e-10, x, where(x < 0, -size, size))


@elementwise(np.cosh, lambda x, y: sinh(x))
def cosh(x: TensorLike, /) -> Tensor:
    """The hyperbolic cosine."""
    root = exp(abs(x) * 0.5)
    return 0.5 * root * root + 0.5 / (root * root)


@elementwise(np.arcsinh, lambda x, y: 1 / hypot(x, 1))
def arcsinh(x: TensorLike, /) -> Tensor:
    """The inverse of `sinh`."""
    size, square = abs(x), x * x
    return copysign(_log1p_or_log_of_twice(size + square / (1 + sqrt(1 + square)), size), x)


@elementwise(np.arccosh, lambda x, y: 1 / (sqrt(x - 1) * sqrt(x + 1)))
def arccosh(x: TensorLike, /) -> Tensor:
    """The inverse of `cosh`, for `x` of 1 or more."""
    return _log1p_or_log_of_twice(where(x < 1, math.nan, x - 1 + sqrt((x - 1) * (x + 1))), x)


def _log1p_or_log_of_twice(usual: Tensor, x: Tensor) -> Tensor:
    """`log1p(usual)`; but for a huge `x`, at which `usual` may overflow, `log(2 * x)`."""
    return log1p(where(x > HUGE, x, usual)) + astype(x > HUGE, x.dtype) * math.log(2)


@elementwise(np.arctanh, lambda x, y: 1 / ((1 - x) * (1 + x)))
def arctanh(x: TensorLike, /) -> Tensor:
    """The inverse of `tanh`."""
    return copysign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x)
