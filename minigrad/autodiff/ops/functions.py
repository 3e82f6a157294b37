"""Elementary functions and activations, each beside its gradient or composed from those that are."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.autodiff.core import Tensor, attach, method
from minigrad.autodiff.operands import FLOAT32, FLOAT64, TensorLike, apply, as_tensor, astype, floating, operand_for
from minigrad.autodiff.ops.arithmetic import chain, log, maximum, pass_through, where
from minigrad.autodiff.ops.rounding import floor
from minigrad.autodiff.ops.shortcuts import elementwise


@method()
def exp(x: TensorLike) -> Tensor:
    """e to the power `x`.

    >>> mg.exp(mg.tensor(0.0))
    tensor(1.)
    """
    return apply("exp", (floating(x),), (chain,))


def expm1(x: TensorLike) -> Tensor:
    """`exp(x) - 1`, accurate near zero.

    >>> mg.expm1(mg.tensor(1e-10))
    tensor(1.e-10)
    """
    x = floating(x)
    return apply("expm1", (x,), (lambda g, y: chain(g, exp(x)),))


def log1p(x: TensorLike) -> Tensor:
    """`log(1 + x)`, accurate near zero.

    >>> mg.log1p(mg.tensor(1e-10))
    tensor(1.e-10)
    """
    x = floating(x)
    return apply("log1p", (x,), (lambda g, y: chain(g, 1 / (1 + x)),))


@elementwise(np.log2, lambda x, y: 1 / math.log(2) / x)
def log2(x: TensorLike, /) -> Tensor:
    """The logarithm to base 2."""
    return _log_to_base(x, 2)


@elementwise(np.log10, lambda x, y: 1 / math.log(10) / x)
def log10(x: TensorLike, /) -> Tensor:
    """The logarithm to base 10."""
    return _log_to_base(x, 10)


def _log_to_base(x: Tensor, base: int) -> Tensor:
    """A power of the base must give a whole number, since programs round these results down."""
    if x.dtype is FLOAT32:
        return astype(log(astype(x, FLOAT64)) * (1 / math.log(base)), FLOAT32)
    result = log(x) / math.log(base)
    whole = floor(result + 0.5)
    return where(abs(result - whole) <= abs(whole) * 2.0**-51, whole, result)


def _lead(a: Tensor, b: Tensor) -> Tensor:
    """`a - b`, and zero between equal infinities."""
    return where((a == b) & (abs(a) == math.inf), 0, a - b)


def _share(a: Tensor, b: Tensor) -> Tensor:
    """`exp(a) / (exp(a) + exp(b))`."""
    return sigmoid(_lead(a, b))


@elementwise(np.logaddexp, lambda a, b, y: _share(a, b), lambda a, b, y: _share(b, a))
def logaddexp(a: TensorLike, b: TensorLike, /) -> Tensor:
    """`log(exp(a) + exp(b))`, without overflow."""
    return maximum(a, b) + log1p(exp(-abs(_lead(a, b))))


@method("__abs__")
@method()
def abs(x: TensorLike) -> Tensor:
    """The absolute value. Its gradient at zero is zero.

    >>> mg.abs(mg.tensor([-1.0, 2.0]))
    tensor([1., 2.])
    """
    x = as_tensor(x)
    return apply("abs", (x,), (lambda g, y: where(x == 0, 0, where(x < 0, -g, g)),))


@method()
def sin(x: TensorLike) -> Tensor:
    """The sine of `x` radians.

    >>> mg.sin(mg.tensor(0.0))
    tensor(0.)
    """
    x = floating(x)
    return apply("sin", (x,), (lambda g, y: chain(g, cos(x)),))


@method()
def cos(x: TensorLike) -> Tensor:
    """The cosine of `x` radians.

    >>> mg.cos(mg.tensor(0.0))
    tensor(1.)
    """
    x = floating(x)
    return apply("cos", (x,), (lambda g, y: -chain(g, sin(x)),))


@method()
def tanh(x: TensorLike) -> Tensor:
    """The hyperbolic tangent, between -1 and 1.

    >>> mg.tanh(mg.tensor([0.0, 100.0]))
    tensor([0., 1.])
    """
    return apply("tanh", (floating(x),), (lambda g, y: chain(g, 1 - y * y),))


@method()
def sigmoid(x: TensorLike) -> Tensor:
    """`1 / (1 + exp(-x))`.

    >>> mg.sigmoid(mg.tensor([-1000.0, 0.0, 1000.0]))
    tensor([0. , 0.5, 1. ])
    """
    x = floating(x)
    y = attach(1 / (1 + exp(-x.detach())), (x,), (lambda g, y: chain(g, y * (1 - y)),))
    y.activation = "sigmoid"
    return y


def is_sigmoid(x: Tensor) -> bool:
    """Whether `x` is a result of `sigmoid`, perhaps detached or reshaped since."""
    return type(x) is Tensor and x.activation == "sigmoid"


@method()
def relu(x: TensorLike) -> Tensor:
    """`max(x, 0)`. Its gradient at zero is zero.

    >>> mg.relu(mg.tensor([-1.0, 2.0]))
    tensor([0., 2.])
    """
    x = floating(x)
    zero = operand_for(x, 0)
    return apply("maximum", (zero, x), (pass_through, lambda g, y: where(y != zero, g, zero)))


def leaky_relu(x: TensorLike, negative_slope: float = 0.01) -> Tensor:
    """`x` where it is positive, else `negative_slope * x`.

    >>> mg.leaky_relu(mg.tensor([-1.0, 2.0]), 0.5)
    tensor([-0.5,  2. ])
    """
    x = floating(x)
    return where(x > 0, x, x * negative_slope)


def elu(x: TensorLike, alpha: float = 1.0) -> Tensor:
    """`x` where it is positive, else `alpha * (exp(x) - 1)`.

    >>> mg.elu(mg.tensor([-100.0, 2.0]))
    tensor([-1.,  2.])
    """
    x = floating(x)
    return where(x > 0, x, alpha * expm1(x))


def silu(x: TensorLike) -> Tensor:
    """`x * sigmoid(x)`.

    >>> mg.silu(mg.tensor([0.0, 100.0]))
    tensor([  0., 100.])
    """
    x = floating(x)
    return chain(x, sigmoid(x))  # zero at minus infinity too


def softplus(x: TensorLike) -> Tensor:
    """`log(1 + exp(x))`, without overflow.

    >>> mg.softplus(mg.tensor([-1000.0, 1000.0]))
    tensor([   0., 1000.])
    """
    x = floating(x)
    z = x.detach()
    return attach(relu(z) + log1p(exp(-abs(z))), (x,), (lambda g, y: chain(g, sigmoid(x)),))


def gelu(x: TensorLike) -> Tensor:
    """`x * P(X <= x)` for a standard normal X: the exact form, not the one with tanh.

    >>> mg.gelu(mg.tensor([0.0, 100.0]))
    tensor([  0., 100.])
    """
    x = floating(x)
    return chain(x, _normal_cdf(x))


def _normal_cdf(x: Tensor) -> Tensor:
    tail = positive_erfc(abs(x.detach()) * math.sqrt(0.5)) * 0.5
    density = 1 / math.sqrt(2 * math.pi)
    return attach(where(x < 0, tail, 1 - tail), (x,), (lambda g, y: chain(g, density * exp(-0.5 * x * x)),))


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """Its value at `x`. There are two or more coefficients, lowest power first."""
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = x * total + coefficient
    return total


def positive_erfc(z: Tensor) -> Tensor:
    """`1 - erf(z)`, for `z` of zero or more."""
    t = 2 / (2 + z)
    return t * polynomial(2 * t - 1, _erfc_series(10 if z.dtype is FLOAT32 else 26)) * exp(-z * z)


@functools.cache
def _erfc_series(degree: int) -> list[Any]:
    """The polynomial P, lowest power first, in erfc(z) = t exp(-z^2) P(2t - 1) with t = 2 / (2 + z)."""

    def scaled(u: float) -> float:
        t = (u + 1) / 2
        z = 2 / t - 2
        if z < 3:
            return math.erfc(z) * math.exp(z * z) / t
        fraction = functools.reduce(lambda rest, k: z + k / 2 / rest, range(80, 0, -1), z)  # Laplace's
        return 1 / (math.sqrt(math.pi) * fraction * t)

    chebyshev = np.polynomial.chebyshev
    return chebyshev.cheb2poly(chebyshev.chebinterpolate(np.vectorize(scaled), degree)).tolist()
