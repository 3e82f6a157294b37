"""Sliding windows, and convolution as a matrix product with them.

The windows are a stack of shifted slices. Eagerly that is a copy; compiled code reads it as a view.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from minigrad.autodiff.core import Tensor, attach
from minigrad.autodiff.ops.arranging import flip, swapaxes
from minigrad.autodiff.ops.shapes import ProductRules, along, border, reshaped, spaced, stack
from minigrad.backends import Shape


class Slide(NamedTuple):
    """How a window slides along one axis."""

    size: int  #: its cells
    stride: int
    gap: int  #: from one cell to the next
    before: int  #: the padding; less than none cuts some off
    after: int

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.gap + 1

    def places(self, side: int) -> int:
        return (self.before + side + self.after - self.reach) // self.stride + 1


def windows(x: Tensor, slides: Sequence[Slide], fill: float = 0) -> Tensor:
    """What a window sees of (n, channels, *sides), as (channels, *cells, *places, n).

    The batch axis comes last, so that a library copies long rows.
    """
    x = x.transpose(*range(1, x.ndim), 0)
    x = reshaped(x.flatten(), x.shape)  # which makes a library lay it out in that order
    for axis, slide in enumerate(slides, 1):
        x = border(x, axis, max(slide.before, 0), max(slide.after, 0), fill)
        x = along(x, axis, slice(max(-slide.before, 0), x.shape[axis] + min(slide.after, 0)))
    for slide in reversed(slides):
        axis = len(slides)  # each new axis of cells moves the next side here
        last = x.shape[axis] - slide.reach + 1
        x = stack([along(x, axis, slice(i, i + last, slide.stride)) for i in range(0, slide.reach, slide.gap)], 1)
    return x


def batch_first(y: Tensor) -> Tensor:
    return y.transpose(-1, *range(y.ndim - 1))


def convolve(x: Tensor, weight: Tensor, slides: Sequence[Slide]) -> Tensor:
    """(n, inputs, *sides) by (outputs, inputs // groups, *cells) gives (n, outputs, *places)."""
    groups, outputs, depth = x.shape[1] // weight.shape[1], len(weight), math.prod(weight.shape[1:])
    places = [slide.places(side) for slide, side in zip(slides, x.shape[2:], strict=True)]
    columns = math.prod(places) * len(x)

    def matrices(z: Tensor, *shape: int) -> Tensor:
        return reshaped(z, (groups, *shape) if groups > 1 else shape)

    def of_weight(g: Tensor, y: Tensor) -> Tensor:
        g = matrices(g.transpose(*range(1, g.ndim), 0), outputs // groups, columns)
        patches = matrices(windows(y.inputs[0], slides), depth, columns)
        return reshaped(g @ swapaxes(patches, -1, -2), weight.shape)

    def of_x(g: Tensor, y: Tensor) -> Tensor:
        return _convolve_back(g, y.inputs[1], slides, x.shape)

    y = matrices(weight.detach(), outputs // groups, depth) @ matrices(windows(x.detach(), slides), depth, columns)
    return attach(batch_first(reshaped(y, (outputs, *places, len(x)))), (x, weight), ProductRules((of_x, of_weight)))


def _convolve_back(g: Tensor, weight: Tensor, slides: Sequence[Slide], shape: Shape) -> Tensor:
    """The gradient of a convolution's input, of this shape, as a convolution with the reversed weights.

    With a stride, each pixel meets only every so many cells. So the pixels of one stride are channels of their own.
    """
    (n, inputs, *sides), rank = shape, len(slides)
    backs, starts, split = [], [], []
    for axis, (side, slide) in enumerate(zip(sides, slides, strict=True), 2):
        stride, gap, before = slide.stride, slide.gap, slide.before
        if stride > 1 < gap:
            weight, gap = spaced(weight, axis, gap), 1
        spare = -weight.shape[axis] % stride
        shift = -before % stride if -before % stride <= spare else 0  # lines the first pixel up with a stride, if free
        weight = border(weight, axis, shift, spare - shift)
        size, (first, start) = weight.shape[axis] // stride, divmod(before + shift, stride)
        end = first + math.ceil((start + side) / stride)
        backs.append(Slide(size, 1, gap, (size - 1) * gap - first, end - g.shape[axis]))
        starts.append(start)
        split += [size, stride]

    groups, strides, cells = inputs // weight.shape[1], split[1::2], range(3, 3 + 2 * rank, 2)
    weight = flip(weight.reshape(groups, len(weight) // groups, weight.shape[1], *split), tuple(cells))
    weight = weight.transpose(0, *[axis + 1 for axis in cells], 2, 1, *cells)
    y = convolve(g, weight.reshape(inputs * math.prod(strides), *weight.shape[-rank - 1 :]), backs)
    places = y.shape[2:]
    y = y.reshape(n, groups, *strides, inputs // groups, *places)
    y = y.transpose(0, 1, rank + 2, *[axis for i in range(rank) for axis in (rank + 3 + i, 2 + i)])
    y = y.reshape(n, inputs, *[count * stride for count, stride in zip(places, strides, strict=True)])
    return y[(..., *[slice(start, start + side) for start, side in zip(starts, sides, strict=True)])]
