"""Elementary functions, each beside its gradient."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.autodiff.core import Tensor, method
from minigrad.autodiff.formulas import in_formulas, rule_formula
from minigrad.autodiff.operands import FLOAT32, FLOAT64, TensorLike, apply, as_tensor, astype, floating
from minigrad.autodiff.ops.arithmetic import chain, log, where
from minigrad.autodiff.ops.rounding import floor
from minigrad.autodiff.ops.shortcuts import elementwise


@method()
@in_formulas(np.exp)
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


@in_formulas(np.log1p)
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


# On some processors NumPy's float32 form misses the powers of ten.
@elementwise(lambda x: np.log10(x, dtype=FLOAT64).astype(x.dtype), lambda x, y: 1 / math.log(10) / x)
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
    return apply("tanh", (floating(x),), (_tanh_rule,))


_tanh_rule = rule_formula(lambda ops, g, y: ops.chain(g, 1 - y * y))


def polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """Its value at a tensor or an array `x`. There are two or more coefficients, lowest power first."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total *= x
        total += coefficient
    return total
