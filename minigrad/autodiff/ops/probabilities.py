"""From scores to probabilities, without overflow."""

import math

from minigrad.autodiff.core import Tensor, attach, method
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

    def rule(g: Tensor, y: Tensor) -> Tensor:
        weighted = chain(g, y)
        return weighted - chain(y, sum(weighted, axis, keepdims=True))

    y = attach(weights / sum(weights, axis, keepdims=True), (x,), (rule,))
    y.activation = "softmax"
    return y


def is_softmax(x: Tensor) -> bool:
    """Whether `x` is a result of `softmax`, perhaps detached or reshaped since."""
    return type(x) is Tensor and x.activation == "softmax"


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
