"""Layers that bring activations to zero mean and unit variance, then learn a scale and a shift."""

from typing import Any

from minigrad.autodiff import Tensor, ones, sqrt, zeros
from minigrad.autodiff.operands import TensorLike, as_tensor
from minigrad.autodiff.variable import Buffer, Parameter
from minigrad.backends import Shape
from minigrad.nn.checks import amount_of, count_of
from minigrad.nn.module import Layer


def _moments(x: Tensor, axes: Shape, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """`x` less its mean, that mean, and the variance. A second pass removes the first mean's rounding error."""
    rough = x.detach().sum(axes, keepdims=True) / count
    centred = x - rough
    rest = centred.sum(axes, keepdims=True) / count
    centred = centred - rest
    return centred, rough + rest, (centred * centred).sum(axes, keepdims=True) / count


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
        x = as_tensor(x, self.weight.dtype, self.weight.backend)
        n = len(self.weight)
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
            centred, mean, var = _moments(x, (0, *range(2, x.ndim)), count)
            self._track(self.running_mean, mean.detach())
            self._track(self.running_var, var.detach() * (count / (count - 1)))
        else:
            centred, var = x - self.running_mean.reshape(channels), self.running_var.reshape(channels)
        return centred * (self.weight.reshape(channels) / sqrt(var + self.eps)) + self.bias.reshape(channels)

    def _track(self, running: Buffer, value: Tensor) -> None:
        running.assign(running + (value.flatten() - running) * self.momentum)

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
        centred, _, var = _moments(x, (-1,), n)
        return centred * (1 / sqrt(var + self.eps)) * self.weight + self.bias

    def config(self) -> dict[str, Any]:
        return {"n": len(self.weight), "eps": self.eps}
