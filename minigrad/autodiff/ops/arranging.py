"""More ways to rearrange elements, composed from those in `shapes`."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.autodiff.core import Tensor, method
from minigrad.autodiff.operands import INT64, TensorLike, as_tensor, broadcast_shape, on_device_of
from minigrad.autodiff.ops.gathering import take
from minigrad.autodiff.ops.shapes import (
    Axes,
    along,
    as_shape,
    axes_of,
    axis_of,
    broadcast_to,
    concatenate,
    flatten,
    reshaped,
    transpose,
    window,
)
from minigrad.backends import Shape
from minigrad.hints import explains_arguments


def ordered_axes(axis: int | Sequence[int], ndim: int) -> list[int]:
    """Distinct axes, counted from the front, in the order given."""
    axes_of(axis, ndim)
    return [axis_of(one, ndim) for one in (axis if isinstance(axis, Sequence) else [axis])]


def expand_dims(x: TensorLike, axis: int | Sequence[int] = 0) -> Tensor:
    """`x` with an axis of size 1 at each of these places in the result.

    >>> mg.expand_dims(mg.zeros(3), (0, -1)).shape
    (1, 3, 1)
    """
    x = as_tensor(x)
    shape = list(x.shape)
    for place in axes_of(axis, x.ndim + (len(axis) if isinstance(axis, Sequence) else 1)):
        shape.insert(place, 1)
    return reshaped(x, tuple(shape))


def moveaxis(x: TensorLike, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """`x` with some axes moved to new places. The others keep their order.

    >>> mg.moveaxis(mg.zeros((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    x = as_tensor(x)
    moved, places = ordered_axes(source, x.ndim), ordered_axes(destination, x.ndim)
    if len(moved) != len(places):
        raise ValueError(f"moveaxis needs one destination for each source, not {destination} for {source}")
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return transpose(x, order)


@method()
def swapaxes(x: TensorLike, axis1: int, axis2: int) -> Tensor:
    """`x` with two axes swapped."""
    x = as_tensor(x)
    order = list(range(x.ndim))
    first, second = axis_of(axis1, x.ndim), axis_of(axis2, x.ndim)
    order[first], order[second] = second, first
    return transpose(x, order)


def matrix_transpose(x: TensorLike) -> Tensor:
    """`x` with its last two axes swapped; also `x.mT`."""
    return swapaxes(x, -2, -1)


Tensor.mT = property(matrix_transpose, doc="The last two axes swapped.")  # type: ignore[attr-defined]


@explains_arguments
def flip(x: TensorLike, axis: Axes = None) -> Tensor:
    """`x` reversed along some axes; by default, all."""
    x = as_tensor(x)
    axes = axes_of(axis, x.ndim)
    return window(x, [range(size)[:: -1 if i in axes else 1] for i, size in enumerate(x.shape)])


def roll(x: TensorLike, shift: int | Sequence[int], axis: Axes = None) -> Tensor:
    """`x` shifted along some axes, or as if flattened. What leaves at one end comes in at the other.

    >>> mg.roll(mg.arange(4), 1)
    tensor([3, 0, 1, 2])
    """
    x = as_tensor(x)
    if axis is None:
        return reshaped(roll(flatten(x), shift, 0), x.shape)
    for steps, given in np.broadcast(np.asarray(shift), axis):
        at = axis_of(given, x.ndim)
        cut = -operator.index(steps) % (x.shape[at] or 1)
        x = concatenate([along(x, at, slice(cut, None)), along(x, at, slice(cut))], at)
    return x


def tile(x: TensorLike, reps: int | Sequence[int]) -> Tensor:
    """Copies of the whole of `x`: as many along each of the last axes as `reps` says.

    >>> mg.tile(mg.tensor([1, 2]), 2)
    tensor([1, 2, 1, 2])
    """
    x, counts = as_tensor(x), as_shape(reps)
    pairs = list(itertools.zip_longest(counts[::-1], x.shape[::-1], fillvalue=1))[::-1]
    single = reshaped(x, tuple([length for _, size in pairs for length in (1, size)]))
    copies = broadcast_to(single, [length for pair in pairs for length in pair])
    return reshaped(copies, tuple([count * size for count, size in pairs]))


@method()
def repeat(x: TensorLike, repeats: Any, axis: int | None = None) -> Tensor:
    """Each entry along an axis, or of the flattened tensor, several times: one count, or one for each entry.

    >>> mg.repeat(mg.tensor([1, 2]), 2)
    tensor([1, 1, 2, 2])
    """
    x = flatten(x) if axis is None else as_tensor(x)
    axis = axis_of(axis or 0, x.ndim)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if np.ndim(repeats):
        return take(x, np.repeat(np.arange(size, dtype=INT64), np.asarray(repeats)), axis)
    if operator.index(repeats) < 0:
        raise ValueError(f"an entry cannot be repeated {repeats} times")
    copies = broadcast_to(expand_dims(x, axis + 1), (*before, size, repeats, *after))
    return reshaped(copies, (*before, size * int(repeats), *after))


@explains_arguments
def split(x: TensorLike, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """`x` cut along an axis: into a number of equal parts, or before each of a list of positions.

    >>> mg.split(mg.arange(4), [1])
    [tensor([0]), tensor([1, 2, 3])]
    """
    x, cuts = as_tensor(x), indices_or_sections
    axis = axis_of(axis, x.ndim)
    size = x.shape[axis]
    if not np.ndim(cuts):
        count = operator.index(cuts)
        if count < 1 or size % count:
            raise ValueError(f"an axis of size {size} has no {count} equal parts; give a list of positions to cut at")
        cuts = [i * size // count for i in range(1, count)]
    return [along(x, axis, slice(*ends)) for ends in itertools.pairwise([0, *cuts, size])]


def unstack(x: TensorLike, axis: int = 0) -> tuple[Tensor, ...]:
    """The entries along an axis, each without that axis: the reverse of `stack`."""
    return tuple(moveaxis(x, axis, 0))


def on_one_device(operands: Sequence[TensorLike]) -> list[Tensor]:
    """Tensors in their own dtypes, on the device of the first tensor among the operands."""
    first = next((x for x in operands if isinstance(x, Tensor)), None)
    return [as_tensor(x) if first is None else on_device_of(first, x) for x in operands]


def broadcast_shapes(*shapes: int | Sequence[int]) -> Shape:
    """The shape that these broadcast to."""
    return broadcast_shape("broadcast", *map(as_shape, shapes))


def broadcast_arrays(*tensors: TensorLike) -> tuple[Tensor, ...]:
    """Each tensor, repeated to fill the shape that all broadcast to."""
    parts = on_one_device(tensors)
    shape = broadcast_shapes(*[x.shape for x in parts])
    return tuple([broadcast_to(x, shape) for x in parts])


def meshgrid(*vectors: TensorLike, indexing: str = "xy") -> tuple[Tensor, ...]:
    """The coordinates of a grid, with an axis for each vector. With "xy" and not "ij", the first two are swapped.

    >>> mg.meshgrid(mg.arange(3), mg.arange(2))[0].tolist()
    [[0, 1, 2], [0, 1, 2]]
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid's indexing is 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    parts = zip(on_one_device(vectors), axes, strict=True)
    return broadcast_arrays(*[x.reshape(-1, *[1] * (len(axes) - 1 - axis)) for x, axis in parts])
