"""Layers that bring activations to zero mean and unit variance, then learn a scale and a shift."""

from typing import Any

from minigrad.autodiff import Tensor, ones, sqrt, zeros
from minigrad.autodiff.core import attach
from minigrad.autodiff.operands import TensorLike, as_tensor
from minigrad.autodiff.ops.arithmetic import chain
from minigrad.autodiff.ops.reductions import summed
from minigrad.autodiff.ops.shapes import reshaped
from minigrad.autodiff.variable import Buffer, Parameter
from minigrad.backends import Shape
from minigrad.nn.checks import amount_of, count_of
from minigrad.nn.module import Layer


def _standardized(x: Tensor, axes: Shape, count: int, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """`(x - mean) / sqrt(var + eps)`, the mean and the variance. A second pass removes the mean's rounding error."""

    def average(values: Tensor) -> Tensor:
        return summed(values, axes, True) / count

    rough = average(x.detach())
    centred = x - rough
    rest = average(centred)
    centred = centred - rest
    var = average(centred * centred)
    scale = 1 / sqrt(var + eps)

    def rule(g: Tensor, y: Tensor) -> Tensor:  # in closed form it takes half the ops
        return chain(g - average(g) - chain(y, average(chain(g, y))), scale)

    return attach(centred * scale, (x,), (rule,)), rough + rest.detach(), var.detach()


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
            count = x.size // n
            if count < 2:
                raise ValueError(
                    f"a batch size of {len(x)}, as in shape {x.shape}, is too small to have a variance; "
                    "train on two rows or more, or call eval()"
                )
            x, mean, var = _standardized(x, (0, *range(2, x.ndim)), count, self.eps)
            self._track(self.running_mean, mean)
            self._track(self.running_var, var * (count / (count - 1)))
        else:
            x = x - reshaped(self.running_mean.value(), channels)
            weight = weight / sqrt(self.running_var + self.eps)
        return x * reshaped(weight, channels) + reshaped(self.bias.value(), channels)

    def _track(self, running: Buffer, new: Tensor) -> None:
        old = running.value()
        running.assign(old + (reshaped(new, old.shape) - old) * self.momentum)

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
        return _standardized(x, (x.ndim - 1,), n, self.eps)[0] * self.weight + self.bias

    def config(self) -> dict[str, Any]:
        return {"n": len(self.weight), "eps": self.eps}
