"""From scores to probabilities, without overflow."""

import math
from typing import Any

import numpy as np

from minigrad.autodiff.core import Tensor, method
from minigrad.autodiff.formulas import Ops, Values, formula
from minigrad.autodiff.operands import TensorLike, floating
from minigrad.autodiff.ops.activations import sigmoid
from minigrad.autodiff.ops.arithmetic import log, maximum, where
from minigrad.autodiff.ops.functions import abs, exp, log1p
from minigrad.autodiff.ops.reductions import largest, reduced_shape, sum
from minigrad.autodiff.ops.shapes import Axes, axes_of, reshape
from minigrad.autodiff.ops.shortcuts import elementwise
from minigrad.backends import Shape
from minigrad.hints import explains_arguments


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


@explains_arguments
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
@explains_arguments
def softmax(x: TensorLike, axis: Axes = -1) -> Tensor:
    """`exp(x) / sum(exp(x))` along an axis: scores as probabilities.

    >>> mg.softmax(mg.tensor([1000.0, 1000.0]))
    tensor([0.5, 0.5])
    """
    x = floating(x)
    y = _softmax(x, axes_of(axis, len(x.shape)))
    y.activation = "softmax"
    return y


@formula
def _softmax(ops: Ops, x: Values, axes: Shape) -> tuple[Any, ...]:
    def rule(g: Values, y: Values) -> Values:
        weighted = ops.chain(g, y)
        return weighted - ops.chain(y, ops.summed(weighted, axes, True))

    weights = ops.exp(ops.detach(x) - ops.largest(x, axes))
    return weights / ops.summed(weights, axes, True), rule


@method()
@explains_arguments
def log_softmax(x: TensorLike, axis: Axes = -1) -> Tensor:
    """`x - logsumexp(x)` along an axis: the logarithm of `softmax`, without underflow.

    >>> mg.log_softmax(mg.tensor([1000.0, 0.0]))
    tensor([    0., -1000.])
    """
    x = floating(x)
    return _log_softmax(x, axes_of(axis, len(x.shape)))


@formula
def _log_softmax(ops: Ops, x: Values, axes: Shape) -> tuple[Any, ...]:
    def rule(g: Values, y: Values) -> Values:
        return g - ops.chain(ops.exp(y), ops.summed(g, axes, True))

    return log_probabilities(ops, ops.detach(x), axes), rule


def log_probabilities(ops: Ops, x: Values, axes: Shape) -> Values:
    """`log_softmax`, as a step of a formula."""
    shifted = x - ops.largest(x, axes)
    return shifted - ops.log(ops.summed(ops.exp(shifted), axes, True))
