"""Layers for images, of shape (n, channels, height, width)."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from minigrad.autodiff import Tensor, zeros
from minigrad.autodiff.operands import INT64, TensorLike, as_tensor
from minigrad.autodiff.ops.indexing import take_rows
from minigrad.autodiff.ops.shapes import border
from minigrad.autodiff.variable import Parameter
from minigrad.backends import Backend, Shape
from minigrad.nn.activations import Activation, activation_of, name_of
from minigrad.nn.checks import count_of
from minigrad.nn.init import Initialiser, glorot_uniform
from minigrad.nn.module import Layer


def _pair(name: str, given: int | Sequence[int], least: int = 1) -> Shape:
    """A setting for height and width, from one number or two."""
    sizes = given if isinstance(given, tuple | list) else (given, given)
    if len(sizes) != 2:
        raise ValueError(f"{name} is one number or two, not {given!r}")
    return tuple(count_of(name, size, least) for size in sizes)


@functools.lru_cache(maxsize=64)
def _patches(image: Shape, kernel: Shape, stride: Shape, padding: Shape, backend: Backend) -> tuple[Tensor, Shape]:
    """Which pixel each weight meets at each place, flattened from (channels, *kernel, *places); and those places.

    Pixels are numbered in row-major order, and all padding is the one after the last.
    """
    pixels = np.arange(np.prod(image)).reshape(image)
    padded = np.pad(pixels, [(0, 0), *zip(padding, padding, strict=True)], constant_values=pixels.size)
    if padded.shape[1] < kernel[0] or padded.shape[2] < kernel[1]:
        raise ValueError(f"a kernel of shape {kernel} does not fit an image of shape {image} with padding {padding}")
    windows = sliding_window_view(padded, kernel, (1, 2))[:, :: stride[0], :: stride[1]]
    return as_tensor(windows.transpose(0, 3, 4, 1, 2).ravel(), INT64, backend), windows.shape[1:3]


class Conv2d(Layer):
    """A sliding weighted sum (cross-correlation), from (n, inputs, height, width) to (n, outputs, height', width').

    Each side becomes `(side + 2 * padding - kernel_size) // stride + 1`; the three settings are numbers or pairs.
    `weight` has shape (outputs, inputs, *kernel_size), and `bias` starts at zero.

    >>> mg.nn.Conv2d(1, 16, 3, padding=1)(mg.ones((5, 1, 8, 8))).shape
    (5, 16, 8, 8)
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        activation: str | Activation | None = None,
        bias: bool = True,
        init: Initialiser = glorot_uniform,
    ) -> None:
        shape = (count_of("outputs", outputs), count_of("inputs", inputs), *_pair("kernel_size", kernel_size))
        self.weight = Parameter(init(shape))
        self.bias = Parameter(zeros(outputs)) if bias else None
        self.stride = _pair("stride", stride)
        self.padding = _pair("padding", padding, 0)
        self.activation = None if activation is None else activation_of(activation)

    def forward(self, x: TensorLike) -> Tensor:
        weight = self.weight.value()
        x = as_tensor(x, weight.dtype, weight.backend)
        outputs, inputs = weight.shape[:2]
        if x.ndim != 4 or x.shape[1] != inputs:
            raise ValueError(f"weights of shape {weight.shape} take (n, {inputs}, height, width), not shape {x.shape}")
        n, _, height, width = x.shape
        patches, places = _patches(x.shape[1:], weight.shape[2:], self.stride, self.padding, x.backend)

        # With the batch axis last, gathering patches copies whole rows, and the rest is one matrix product.
        pixels = x.reshape(n, inputs * height * width).T
        if any(self.padding):
            pixels = border(pixels, 0, 0, 1)
        filters = weight.reshape(outputs, -1)
        y = filters @ take_rows(pixels, patches).reshape(filters.shape[1], places[0] * places[1] * n)
        if self.bias is not None:
            y = y + self.bias.reshape(outputs, 1)
        y = y.reshape(outputs, *places, n).transpose(3, 0, 1, 2)
        return y if self.activation is None else self.activation(y)

    def config(self) -> dict[str, Any]:
        return {
            "inputs": self.weight.shape[1],
            "outputs": self.weight.shape[0],
            "kernel_size": self.weight.shape[2:],
            "stride": self.stride,
            "padding": self.padding,
            "activation": name_of(self.activation),
            "bias": self.bias is not None,
        }


class MaxPool2d(Layer):
    """The largest value in each tile of `size`, a number or a pair: (..., h, w) gives (..., h // size, w // size).

    Rows and columns that fill no tile are dropped. Ties share the gradient evenly.

    >>> mg.nn.MaxPool2d(2)(mg.arange(8.0).reshape(1, 1, 2, 4))
    tensor([[[[5., 7.]]]])
    """

    def __init__(self, size: int | Sequence[int]) -> None:
        self.size = _pair("size", size)

    def forward(self, x: TensorLike) -> Tensor:
        x = as_tensor(x)
        tall, wide = self.size
        if x.ndim < 3 or x.shape[-2] < tall or x.shape[-1] < wide:
            raise ValueError(f"tiles of shape {self.size} do not fit images of shape {x.shape}")
        rows, columns = x.shape[-2] // tall, x.shape[-1] // wide
        tiles = x[..., : rows * tall, : columns * wide].reshape(*x.shape[:-2], rows, tall, columns, wide)
        return tiles.max((-3, -1))

    def config(self) -> dict[str, Any]:
        return {"size": self.size}
