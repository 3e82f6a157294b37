"""From scores to probabilities, without overflow."""

import math
import weakref
from functools import partial

from minigrad.autodiff.core import Tensor, attach, method
from minigrad.autodiff.mode import mode
from minigrad.autodiff.operands import TensorLike, floating
from minigrad.autodiff.ops.arithmetic import chain, log, where
from minigrad.autodiff.ops.functions import abs, exp
from minigrad.autodiff.ops.reductions import largest, reduced_shape, sum, summed
from minigrad.autodiff.ops.shapes import Axes, axes_of, reshape


def logsumexp(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))`, without overflow.

    >>> mg.logsumexp(mg.tensor([1000.0, -1000.0]))
    tensor(1000.)
    """
    x = floating(x)
    shift = largest(x, axis)
    shift = where(abs(shift) < math.inf, shift, 0)
    total = log(sum(exp(x - shift), axis, keepdims=True)) + shift
    return reshape(total, reduced_shape(x.shape, axes_of(axis, x.ndim), keepdims))


@method()
def softmax(x: TensorLike, axis: Axes = -1) -> Tensor:
    """`exp(x) / sum(exp(x))` along an axis: scores as probabilities.

    >>> mg.softmax(mg.tensor([1000.0, 1000.0]))
    tensor([0.5, 0.5])
    """
    x = floating(x)
    weights = exp(x.detach() - largest(x, axis))
    y = attach(weights / sum(weights, axis, keepdims=True), (x,), (partial(_softmax_gradient, axis),))
    mode.softmax = weakref.ref(y)
    return y


def _softmax_gradient(axis: Axes, g: Tensor, y: Tensor) -> Tensor:
    weighted = chain(g, y)
    return weighted - chain(y, sum(weighted, axis, keepdims=True))


def is_softmax(x: Tensor) -> bool:
    """Whether `x` is known to be a result of `softmax`."""
    if type(x.history) is tuple and x.history[2]:
        return getattr(x.history[2][0], "func", None) is _softmax_gradient
    return bool(mode.softmax) and mode.softmax() is x


@method()
def log_softmax(x: TensorLike, axis: Axes = -1) -> Tensor:
    """`x - logsumexp(x)` along an axis: the logarithm of `softmax`, without underflow.

    >>> mg.log_softmax(mg.tensor([1000.0, 0.0]))
    tensor([    0., -1000.])
    """
    x = floating(x)
    axes = axes_of(axis, len(x.shape))
    shifted = x.detach() - largest(x, axis)
    result = shifted - log(summed(exp(shifted), axes, True))
    return attach(result, (x,), (lambda g, y: g - chain(exp(y), summed(g, axes, True)),))
