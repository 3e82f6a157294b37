"""Layers that slide a window over signals, (n, channels, length), or images, (n, channels, height, width)."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

from minigrad.autodiff import Tensor, zeros
from minigrad.autodiff.operands import TensorLike, as_tensor, floating
from minigrad.autodiff.ops import reductions
from minigrad.autodiff.ops.shapes import along, border
from minigrad.autodiff.ops.windows import Slide, convolve, largest_in_windows
from minigrad.autodiff.variable import Parameter
from minigrad.backends import Shape
from minigrad.nn.activations import Activation, activation_of, name_of
from minigrad.nn.checks import count_of
from minigrad.nn.init import Initialiser, glorot_uniform
from minigrad.nn.layers import part_of
from minigrad.nn.module import Layer

Sizes: TypeAlias = int | Sequence[int]

_AXES = {1: "length", 2: "height, width"}  # by rank: the number of axes that a window slides along


def _sizes(name: str, given: Sizes, rank: int, least: int = 1) -> Shape:
    """A setting for each axis, from one number for all or one for each."""
    sizes: Sequence[Any] = given if isinstance(given, tuple | list) else (given,) * rank
    if len(sizes) != rank:
        raise ValueError(f"{name} is one number, or one for each of ({_AXES[rank]}), not {given!r}")
    return tuple(count_of(name, size, least) for size in sizes)


def _slides(size: Shape, stride: Shape, dilation: Shape, padding: Shape) -> list[Slide]:
    return [Slide(*settings) for settings in zip(size, stride, dilation, padding, padding, strict=True)]


class _Convolution(Layer):
    rank: ClassVar[int]

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        activation: str | Activation | None = None,
        bias: bool = True,
        init: Initialiser = glorot_uniform,
        *,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> None:
        self.groups = count_of("groups", groups)
        part_of("outputs", outputs, "groups", groups)
        kernel = _sizes("kernel_size", kernel_size, self.rank)
        self.weight = Parameter(init((int(outputs), part_of("inputs", inputs, "groups", groups), *kernel)))
        self.bias = Parameter(zeros(outputs)) if bias else None
        self.stride = _sizes("stride", stride, self.rank)
        self.padding = _sizes("padding", padding, self.rank, 0)
        self.dilation = _sizes("dilation", dilation, self.rank)
        self.activation = None if activation is None else activation_of(activation)

    def forward(self, x: TensorLike) -> Tensor:
        weight = self.weight.value()
        x = as_tensor(x, weight.dtype, weight.backend)
        inputs = weight.shape[1] * self.groups
        if x.ndim != weight.ndim or x.shape[1] != inputs:
            wanted = f"(n, {inputs}, {_AXES[self.rank]})"
            raise ValueError(f"weights of shape {weight.shape} take {wanted}, not shape {x.shape}")
        slides = _slides(weight.shape[2:], self.stride, self.dilation, self.padding)
        if any(slide.places(side) < 1 for slide, side in zip(slides, x.shape[2:], strict=True)):
            reach, row = tuple([slide.reach for slide in slides]), x.shape[1:]
            raise ValueError(f"a window that spans {reach} does not fit rows of shape {row} padded by {self.padding}")
        y = convolve(x, weight, slides)
        if self.bias is not None:
            y = y + self.bias.reshape(-1, *[1] * self.rank)
        return y if self.activation is None else self.activation(y)

    def config(self) -> dict[str, Any]:
        return {
            "inputs": self.weight.shape[1] * self.groups,
            "outputs": self.weight.shape[0],
            "kernel_size": self.weight.shape[2:],
            "stride": self.stride,
            "padding": self.padding,
            "activation": name_of(self.activation),
            "bias": self.bias is not None,
            **({"dilation": self.dilation} if max(self.dilation) > 1 else {}),
            **({"groups": self.groups} if self.groups > 1 else {}),
        }


class Conv1d(_Convolution):
    """A sliding weighted sum along a signal, from (n, inputs, length) to (n, outputs, length'). See `Conv2d`.

    >>> mg.nn.Conv1d(2, 16, 3, dilation=4)(mg.ones((5, 2, 100))).shape
    (5, 16, 92)
    """

    rank = 1


class Conv2d(_Convolution):
    """A sliding weighted sum (cross-correlation), from (n, inputs, height, width) to (n, outputs, height', width').

    Each side becomes `(side + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`; those settings are
    numbers or pairs. `groups` cuts the inputs and outputs into that many parts, and an output reads only its own part.
    `weight` has shape (outputs, inputs // groups, *kernel_size), and `bias` starts at zero.

    >>> mg.nn.Conv2d(1, 16, 3, padding=1)(mg.ones((5, 1, 8, 8))).shape
    (5, 16, 8, 8)
    """

    rank = 2


class _Pooling(Layer):
    rank: ClassVar[int]
    reduce: Callable[..., Tensor]

    def __init__(self, size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        self.size = _sizes("size", size, self.rank)
        self.stride = self.size if stride is None else _sizes("stride", stride, self.rank)
        self.padding = _sizes("padding", padding, self.rank, 0)
        if any(2 * width > size for width, size in zip(self.padding, self.size, strict=True)):
            raise ValueError(f"padding can be at most half of the size {self.size}, not {self.padding}")

    def forward(self, x: TensorLike) -> Tensor:
        x = as_tensor(x)
        leading, sides = x.shape[: -self.rank], x.shape[-self.rank :]
        if not leading or any(n + 2 * width < k for n, width, k in zip(sides, self.padding, self.size, strict=True)):
            raise ValueError(f"a window of {self.size} does not fit (n, ..., {_AXES[self.rank]}) of shape {x.shape}")
        if self.stride != self.size or any(self.padding):
            return self.of_windows(x)

        # Windows that lie side by side need no copy: each axis is split into (tiles, size).
        tiles = [(side // size, size) for side, size in zip(sides, self.size, strict=True)]
        x = x[(..., *[slice(count * size) for count, size in tiles])]
        x = x.reshape(*leading, *[number for pair in tiles for number in pair])
        return self.reduce(x, tuple(range(1 - 2 * self.rank, 0, 2)))

    def of_windows(self, x: Tensor) -> Tensor:
        """The result for any stride and padding."""
        raise NotImplementedError

    def config(self) -> dict[str, Any]:
        return {
            "size": self.size,
            **({"stride": self.stride} if self.stride != self.size else {}),
            **({"padding": self.padding} if any(self.padding) else {}),
        }


class _MaxPooling(_Pooling):
    reduce = staticmethod(reductions.max)

    def of_windows(self, x: Tensor) -> Tensor:
        (n, *others), sides = x.shape[: -self.rank], x.shape[-self.rank :]
        x = floating(x) if any(self.padding) else x
        slides = _slides(self.size, self.stride, (1,) * self.rank, self.padding)
        y = largest_in_windows(x.reshape(n, math.prod(others), *sides), slides)
        return y.reshape(n, *others, *y.shape[2:])


class _MeanPooling(_Pooling):
    reduce = staticmethod(reductions.mean)

    def of_windows(self, x: Tensor) -> Tensor:
        x, axes = floating(x), range(x.ndim - self.rank, x.ndim)
        for axis, size, stride, width in zip(axes, self.size, self.stride, self.padding, strict=True):
            x = _moving_sum(border(x, axis, width, width), axis, size, stride)
        return x / math.prod(self.size)


def _moving_sum(x: Tensor, axis: int, size: int, stride: int) -> Tensor:
    """Each sum is made of two sums of half the size, so that a long window costs little more than a short one."""
    if size == 1:
        return along(x, axis, slice(None, None, stride))

    def starting_at(terms: Tensor, first: int) -> Tensor:
        return along(terms, axis, slice(first, first + x.shape[axis] - size + 1, stride))

    halves = _moving_sum(x, axis, size // 2, 1)
    total = starting_at(halves, 0) + starting_at(halves, size // 2)
    return total + starting_at(x, size - 1) if size % 2 else total


class MaxPool1d(_MaxPooling):
    """The largest value in each window along the last axis. See `MaxPool2d`.

    >>> mg.nn.MaxPool1d(2, stride=1)(mg.tensor([[[1.0, 3.0, 2.0, 0.0]]]))
    tensor([[[3., 3., 2.]]])
    """

    rank = 1


class MaxPool2d(_MaxPooling):
    """The largest value in each window of `size` over the last two axes. By default, the `stride` is that size.

    Each side becomes `(side + 2 * padding - size) // stride + 1`; those settings are numbers or pairs. Rows and columns
    that fill no window are dropped. Ties share the gradient evenly.

    >>> mg.nn.MaxPool2d(2)(mg.arange(8.0).reshape(1, 1, 2, 4))
    tensor([[[[5., 7.]]]])
    """

    rank = 2


class AvgPool1d(_MeanPooling):
    """The mean of each window along the last axis. See `AvgPool2d`.

    >>> mg.nn.AvgPool1d(2, stride=1)(mg.tensor([[[1.0, 3.0, 2.0, 0.0]]]))
    tensor([[[2. , 2.5, 1. ]]])
    """

    rank = 1


class AvgPool2d(_MeanPooling):
    """The mean of each window over the last two axes, with the shapes of `MaxPool2d`. Padding counts as zeros.

    >>> mg.nn.AvgPool2d(2)(mg.arange(8.0).reshape(1, 1, 2, 4))
    tensor([[[[2.5, 4.5]]]])
    """

    rank = 2
