"""Rounding, signs and neighbouring floats. Where a result moves in steps, its gradient is zero."""

import math
import operator

import numpy as np

from minigrad.autodiff.core import Tensor, attach, method
from minigrad.autodiff.operands import FLOAT64, TensorLike, apply, as_tensor, astype, filled
from minigrad.autodiff.ops.arithmetic import where
from minigrad.autodiff.ops.shortcuts import elementwise, numpy_shortcut


def _no_slope(g: Tensor, y: Tensor) -> Tensor:
    return filled(y.shape, 0, y.dtype, y.backend)


def floor(x: TensorLike) -> Tensor:
    """The nearest whole number that is not above `x`, in the dtype of `x`."""
    x = as_tensor(x)
    return apply("floor", (x,), (_no_slope,)) if x.dtype.kind == "f" else x


def ceil(x: TensorLike) -> Tensor:
    """The nearest whole number that is not below `x`."""
    x = as_tensor(x)
    return -floor(-x) if x.dtype.kind == "f" else x


def trunc(x: TensorLike) -> Tensor:
    """`x` without its fraction."""
    x = as_tensor(x)
    return attach(_trunc(x), (x,), (_no_slope,)) if x.dtype.kind == "f" else x


@numpy_shortcut(np.trunc)
def _trunc(x: Tensor) -> Tensor:
    return where(x < 0, ceil(x), floor(x))


@method()
def round(x: TensorLike, decimals: int = 0) -> Tensor:
    """`x` rounded to some decimal places. A half goes to the even neighbour.

    >>> mg.round(mg.tensor([0.5, 1.5, 2.7]))
    tensor([0., 2., 3.])
    """
    x, unit = as_tensor(x), 10.0 ** abs(operator.index(decimals))
    if x.dtype.kind != "f":
        return x if decimals >= 0 else astype(round(astype(x, FLOAT64), decimals), x.dtype)
    if decimals > 0:
        rounded = where(abs(x * unit) < math.inf, _nearest(x * unit) / unit, x)
    else:
        rounded = _nearest(x / unit) * unit if decimals else _nearest(x)
    return attach(rounded.detach(), (x,), (_no_slope,))


@numpy_shortcut(np.rint)
def _nearest(x: Tensor) -> Tensor:
    size, large = abs(x), 2.0 ** np.finfo(x.dtype).nmant  # a sum this large has no bits left for a fraction
    return copysign(where(size < large, size + large - large, size), x)


def sign(x: TensorLike) -> Tensor:
    """-1, 0 or 1, as `x` is negative, zero or positive. NaN stays NaN."""
    x = as_tensor(x)
    return x if x.dtype.kind == "b" else attach(_sign(x), (x,), (_no_slope,))


@numpy_shortcut(np.sign)
def _sign(x: Tensor) -> Tensor:
    return where(x != x, x, astype(x > 0, x.dtype) - astype(x < 0, x.dtype))


def signbit(x: TensorLike) -> Tensor:
    """Whether `x` is negative or -0.0. NaN counts as positive, as processors disagree on its sign."""
    x = as_tensor(x).detach()
    return x + 1 / x < 0


@elementwise(
    lambda a, b: np.copysign(a, np.where(b == b, b, 1)),
    lambda a, b, y: sign(a) * sign(y),
    lambda a, b, y: 0,
)
def copysign(a: TensorLike, b: TensorLike, /) -> Tensor:
    """The size of `a` with the sign of `b`, as `signbit` tells it."""
    return abs(a) * (1 - 2 * astype(signbit(b), a.dtype))


@elementwise(np.nextafter, lambda a, b, y: 1, lambda a, b, y: 0)
def nextafter(a: TensorLike, b: TensorLike, /) -> Tensor:
    """The float next to `a`, in the direction of `b`."""
    info = np.finfo(a.dtype)
    half_gap, least = float(info.eps) / 2, float(info.smallest_subnormal)
    direction = sign(b - a)
    # A step of just over half a gap rounds to the neighbour. Small numbers are scaled up, to keep that step exact.
    scale = where(abs(a) < 1, filled((), 1 / half_gap**2, a.dtype, a.backend), 1)
    step = abs(a) * scale * (half_gap * (1 + 2 * half_gap))
    neighbour = (a * scale + direction * step) / scale
    near_zero = copysign(where(direction > 0, a + least, a + direction * 0 - least), where(a == 0, direction, a))
    neighbour = where(abs(a) < 2 * float(info.tiny), near_zero, neighbour)
    return where(a == b, b, where(abs(a) == math.inf, -direction * float(info.max), neighbour))
