"""Layers that bring activations to zero mean and unit variance, then learn a scale and a shift."""

from typing import Any

from minigrad.autodiff import Tensor, ones, sqrt, zeros
from minigrad.autodiff.formulas import Ops, Values, formula
from minigrad.autodiff.operands import TensorLike, as_tensor
from minigrad.autodiff.ops.arithmetic import multiply_add
from minigrad.autodiff.ops.shapes import reshaped
from minigrad.autodiff.variable import Buffer, Parameter
from minigrad.backends import Shape
from minigrad.nn.checks import amount_of, count_of
from minigrad.nn.module import Layer


def _standardize(ops: Ops, x: Values, axes: Shape, count: int, eps: float) -> tuple[Any, ...]:
    """`(x - mean) / sqrt(var + eps)`, its rule, the mean and the variance."""

    def average(values: Values) -> Values:
        return ops.quick_sum(values, axes, True) / count

    rough = average(ops.detach(x))
    centred = x - rough
    rest = average(centred)  # a second pass removes the mean's rounding error
    centred = centred - rest
    var = average(centred * centred)
    scale = 1 / ops.sqrt(var + eps)

    def rule(g: Values, y: Values) -> Values:  # in closed form it takes half the ops
        return ops.chain(g - average(g) - ops.chain(y, average(ops.chain(g, y))), scale)

    return centred * scale, rule, rough + rest, var


@formula
def _by_row(ops: Ops, x: Values, eps: float) -> tuple[Any, ...]:
    return _standardize(ops, x, (x.ndim - 1,), x.shape[-1], eps)[:2]


@formula
def _by_channel(ops: Ops, x: Values, mean: Values, var: Values, momentum: float, eps: float) -> tuple[Any, ...]:
    """`x` standardized, and the next values of the running `mean` and `var`."""
    count = x.size // len(mean)
    y, rule, new_mean, new_var = _standardize(ops, x, (0, *range(2, x.ndim)), count, eps)
    new_mean, new_var = new_mean.reshape(-1), new_var.reshape(-1) * (count / (count - 1))
    return y, rule, mean + (new_mean - mean) * momentum, var + (new_var - var) * momentum


class BatchNorm(Layer):
    """`(x - mean) / sqrt(var + eps) * weight + bias` for each of the `n` channels of (rows, n, ...).

    In training, the statistics are the batch's, and each call moves `running_mean` and `running_var` (unbiased)
    a fraction `momentum` of the way to them. In eval mode the running statistics are used.

    >>> mg.nn.BatchNorm(1, eps=0)([[1.0], [3.0]]).tolist()
    [[-1.0], [1.0]]
    """

    min_batch = 2

    def __init__(self, n: int, momentum: float = 0.1, eps: float = 1e-5) -> None:
        self.weight = Parameter(ones(count_of("n", n)))
        self.bias = Parameter(zeros(n))
        self.running_mean = Buffer(zeros(n))
        self.running_var = Buffer(ones(n))
        self.momentum = amount_of("momentum", momentum, 1)
        self.eps = amount_of("eps", eps)

    def forward(self, x: TensorLike) -> Tensor:
        weight = self.weight.value()
        x, n = as_tensor(x, weight.dtype, weight.backend), len(weight)
        if x.shape[1:2] != (n,):
            raise ValueError(f"expected shape (rows, {n}, ...), not {x.shape}")
        channels = (n, *[1] * (x.ndim - 2))
        if self.training:
            if x.size < 2 * n:
                raise ValueError(
                    f"a batch size of {len(x)}, as in shape {x.shape}, is too small to have a variance; "
                    "train on two rows or more, or call eval()"
                )
            x, mean, var = _by_channel(x, self.running_mean.value(), self.running_var.value(), self.momentum, self.eps)
            self.running_mean.assign(mean)
            self.running_var.assign(var)
        else:
            x = x - reshaped(self.running_mean.value(), channels)
            weight = weight / sqrt(self.running_var + self.eps)
        return multiply_add(x, reshaped(weight, channels), reshaped(self.bias.value(), channels))

    def config(self) -> dict[str, Any]:
        return {"n": len(self.weight), "momentum": self.momentum, "eps": self.eps}


class LayerNorm(Layer):
    """`(x - mean) / sqrt(var + eps) * weight + bias`, with the statistics of the last axis of (..., n).

    >>> mg.nn.LayerNorm(2, eps=0)([[1.0, 3.0]]).tolist()
    [[-1.0, 1.0]]
    """

    def __init__(self, n: int, eps: float = 1e-5) -> None:
        self.weight = Parameter(ones(count_of("n", n)))
        self.bias = Parameter(zeros(n))
        self.eps = amount_of("eps", eps)

    def forward(self, x: TensorLike) -> Tensor:
        x = as_tensor(x, self.weight.dtype, self.weight.backend)
        n = len(self.weight)
        if x.shape[-1:] != (n,):
            raise ValueError(f"expected shape (..., {n}), not {x.shape}")
        return multiply_add(_by_row(x, self.eps), self.weight.value(), self.bias.value())

    def config(self) -> dict[str, Any]:
        return {"n": len(self.weight), "eps": self.eps}
