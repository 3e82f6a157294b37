"""Initial weights. Each function takes a shape: (inputs, outputs), or (outputs, inputs, *kernel) for a convolution."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from minigrad.autodiff import Tensor, random, tensor
from minigrad.backends import Shape

Initialiser: TypeAlias = Callable[[Shape], Tensor]


def _fans(shape: Shape) -> tuple[int, int]:
    """How many inputs each output reads, and how many outputs each input feeds."""
    if len(shape) < 2 or min(shape) < 1:
        raise ValueError(f"weights have two or more axes, none empty, not shape {shape}")
    if len(shape) == 2:
        return shape[0], shape[1]
    return math.prod(shape[1:]), shape[0] * math.prod(shape[2:])


def _uniform(shape: Shape, variance: float) -> Tensor:
    limit = math.sqrt(3 * variance)
    return random.uniform(shape, -limit, limit)


def glorot_uniform(shape: Shape) -> Tensor:
    """Uniform, with variance `2 / (fan_in + fan_out)`. The default of `Dense` and the convolutions.

    >>> mg.nn.init.glorot_uniform((4, 10)).shape
    (4, 10)
    """
    return _uniform(shape, 2 / sum(_fans(shape)))


def glorot_normal(shape: Shape) -> Tensor:
    """Normal, with variance `2 / (fan_in + fan_out)`."""
    return random.normal(shape, std=math.sqrt(2 / sum(_fans(shape))))


def he_uniform(shape: Shape) -> Tensor:
    """Uniform, with variance `2 / fan_in`, which keeps the scale through `relu`."""
    return _uniform(shape, 2 / _fans(shape)[0])


def he_normal(shape: Shape) -> Tensor:
    """Normal, with variance `2 / fan_in`, which keeps the scale through `relu`."""
    return random.normal(shape, std=math.sqrt(2 / _fans(shape)[0]))


def lecun_normal(shape: Shape) -> Tensor:
    """Normal, with variance `1 / fan_in`."""
    return random.normal(shape, std=math.sqrt(1 / _fans(shape)[0]))


def orthogonal(shape: Shape) -> Tensor:
    """A random matrix with orthonormal rows or columns, whichever are fewer. Later axes count as one."""
    matrix = lecun_normal(shape).numpy().astype(np.float64).reshape(shape[0], -1)
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return tensor((left @ right).reshape(shape), dtype="float32")
