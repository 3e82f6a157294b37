"""Activations, each beside its gradient or composed from ops that have one."""

import math
from typing import Any

from minigrad.autodiff.core import Tensor, attach, method
from minigrad.autodiff.formulas import Ops, Values, formula, rule_formula
from minigrad.autodiff.operands import TensorLike, apply, floating, operand_for
from minigrad.autodiff.ops.arithmetic import chain, pass_through, where
from minigrad.autodiff.ops.functions import exp, expm1, log1p
from minigrad.autodiff.ops.special import normal_tail


@method()
def sigmoid(x: TensorLike) -> Tensor:
    """`1 / (1 + exp(-x))`.

    >>> mg.sigmoid(mg.tensor([-1000.0, 0.0, 1000.0]))
    tensor([0. , 0.5, 1. ])
    """
    y = _sigmoid(floating(x))
    y.activation = "sigmoid"
    return y


@formula
def _sigmoid(ops: Ops, x: Values) -> tuple[Any, ...]:
    return 1 / (1 + ops.exp(-ops.detach(x))), lambda g, y: ops.chain(g, y * (1 - y))


@method()
def relu(x: TensorLike) -> Tensor:
    """`max(x, 0)`. Its gradient at zero is zero.

    >>> mg.relu(mg.tensor([-1.0, 2.0]))
    tensor([0., 2.])
    """
    x = floating(x)
    return apply("maximum", (operand_for(x, 0), x), (pass_through, _relu_rule))


_relu_rule = rule_formula(lambda ops, g, y: ops.where(y != 0, g, 0))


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
    return _gelu(floating(x))


@formula
def _gelu(ops: Ops, x: Values) -> tuple[Any, ...]:
    bell = ops.exp(-0.5 * x * x)
    density = bell * (1 / math.sqrt(2 * math.pi))
    below = abs((x >= 0).astype(x.dtype) - normal_tail(ops.detach(x), ops.detach(bell)))
    below = ops.attach(below, (x,), (lambda g, y: ops.chain(g, density),))
    return ops.chain(x, below), lambda g, y: ops.chain(g, below + ops.chain(x, density))
