"""Arithmetic on strides."""

import math
from collections.abc import Iterable, Sequence

from minigrad.backends import Shape

ALIASING = 1024  # rows a multiple of this many bytes apart compete for a few sets of the cache


def dense(shape: Sequence[int]) -> Shape:
    """Row-major strides."""
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def arranged(shape: Shape, order: Sequence[int], lanes: int = 1, itemsize: int = 1) -> tuple[Shape, int]:
    """The strides and size of an array with its axes in `order`, and rows padded to whole vectors of `lanes`."""
    strides, size = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = size
        size *= shape[axis]
        if axis == order[-1] and lanes > 1:
            size += -size % lanes
            size += max(lanes, 64 // itemsize) if len(order) > 1 and size * itemsize % ALIASING == 0 else 0
    return tuple(strides), size


def reshaped(shape: Shape, strides: Shape, new_shape: Shape) -> Shape | None:
    """Strides that show the same memory in a new shape, if there are any. No axis has size 1."""
    result: list[int] = []
    old = list(zip(shape, strides, strict=True))
    left, stride = 1, 0  # of the old axes taken so far: the elements not yet given to a new axis, and their stride
    for size in reversed(new_shape):
        if left == 1:
            left, stride = old.pop()
        while left % size:
            extent, outer_stride = old.pop()
            if outer_stride != left * stride:
                return None
            left *= extent
        result.append(stride)
        left, stride = left // size, stride * size
    return tuple(result[::-1])


def joinable(axes: Iterable[int], shape: Shape, all_strides: Sequence[Shape]) -> list[list[int]]:
    """The axes in lists, such that each of `all_strides` walks a list as if it were one axis."""
    joined = [[axis] for axis in axes]
    for outer in list(joined):
        for inner in joined:
            a, b = outer[-1], inner[0]
            if inner is not outer and all(strides[a] == strides[b] * shape[b] for strides in all_strides):
                inner[:0] = outer
                joined.remove(outer)
                break
    return joined
