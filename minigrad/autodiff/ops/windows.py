"""Sliding windows, and convolution as a matrix product with them.

The windows are a stack of shifted slices. Eagerly that is a copy; compiled code reads it as a view.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from minigrad.autodiff.core import Tensor, attach
from minigrad.autodiff.mode import mode
from minigrad.autodiff.operands import BOOL, filled, promote
from minigrad.autodiff.ops.arithmetic import where
from minigrad.autodiff.ops.arranging import flip, moveaxis, swapaxes
from minigrad.autodiff.ops.shapes import ProductRules, along, border, concatenate, reshaped, spaced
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

    def reversed(self, side: int) -> "_Back":
        """How the `side` pixels see the windows, for a gradient. The gap or the stride must be 1."""
        spare, lead = -self.size % self.stride, -self.before % self.stride
        lead = lead if lead <= spare else 0  # lines the first pixel up with a stride, if that costs nothing
        size, (first, start) = (self.size + spare) // self.stride, divmod(self.before + lead, self.stride)
        count = math.ceil((start + side) / self.stride)
        slide = Slide(size, 1, self.gap, (size - 1) * self.gap - first, first + count - self.places(side))
        return _Back(slide, self.stride, (lead, spare - lead), (start, count * self.stride - start - side))


class _Back(NamedTuple):
    """How the pixels along an axis see the windows that they are in. Those of one stride see the same ones."""

    slide: Slide  #: over the places of the windows, with a place for each stride of pixels
    stride: int
    cells: tuple[int, int]  #: those to add before and after the window's own, to make whole strides
    pixels: tuple[int, int]  #: likewise


def windows(x: Tensor, slides: Sequence[Slide], fill: float = 0) -> Tensor:
    """What a window sees of (n, channels, *sides), as (channels, *cells, *places, n).

    The batch axis comes last, so that a library copies long rows.
    """
    x = _batch_last(x)
    x = reshaped(x.flatten(), x.shape)  # which makes a library lay it out in that order
    for axis, slide in enumerate(slides, 1):
        x = border(x, axis, max(slide.before, 0), max(slide.after, 0), fill)
        if min(slide.before, slide.after) < 0:
            x = along(x, axis, slice(max(-slide.before, 0), x.shape[axis] + min(slide.after, 0)))
    for slide in reversed(slides):
        x, axis = reshaped(x, (len(x), 1, *x.shape[1:])), len(slides) + 1  # each new axis moves the next side there
        last = x.shape[axis] - slide.reach + 1
        x = concatenate([along(x, axis, slice(i, i + last, slide.stride)) for i in range(0, slide.reach, slide.gap)], 1)
    return x


def _batch_last(x: Tensor) -> Tensor:
    return x.transpose(*range(1, x.ndim), 0)


def _batch_first(y: Tensor) -> Tensor:
    return y.transpose(-1, *range(y.ndim - 1))


def convolve(x: Tensor, weight: Tensor, slides: Sequence[Slide]) -> Tensor:
    """(n, inputs, *sides) by (outputs, inputs // groups, *cells) gives (n, outputs, *places)."""
    x, weight = promote(x, weight)
    groups, outputs, depth = x.shape[1] // weight.shape[1], len(weight), math.prod(weight.shape[1:])
    places = [slide.places(side) for slide, side in zip(slides, x.shape[2:], strict=True)]
    columns = math.prod(places) * len(x)

    def matrices(z: Tensor, *shape: int) -> Tensor:
        return reshaped(z, (groups, *shape) if groups > 1 else shape)

    def of_weight(g: Tensor, y: Tensor) -> Tensor:
        g = matrices(_batch_last(g), outputs // groups, columns)
        is_plain = mode.hook is None and not mode.grad_enabled  # else the patches may have to be differentiated
        seen = patches if is_plain else matrices(windows(y.inputs[0], slides), depth, columns)
        return reshaped(g @ swapaxes(seen, -1, -2), weight.shape)

    def of_x(g: Tensor, y: Tensor) -> Tensor:
        return _convolve_back(g, y.inputs[1], slides, x.shape)

    patches = matrices(windows(x.detach(), slides), depth, columns)
    y = matrices(weight.detach(), outputs // groups, depth) @ patches
    return attach(_batch_first(reshaped(y, (outputs, *places, len(x)))), (x, weight), ProductRules((of_x, of_weight)))


def _by_stride(cells: Tensor, backs: Sequence[_Back]) -> Tensor:
    """(..., *cells) as (..., *pixels of a stride, *windows that such a pixel is in), with zeros where it is not."""
    first = cells.ndim - len(backs)
    for axis, back in enumerate(backs, first):
        cells = border(cells, axis, *back.cells)
    cells = cells.reshape(*cells.shape[:first], *[n for back in backs for n in (back.slide.size, back.stride)])
    seen = range(first, cells.ndim, 2)
    return flip(cells, tuple(seen)).transpose(*range(first), *[axis + 1 for axis in seen], *seen)


def _as_pixels(x: Tensor, backs: Sequence[_Back]) -> Tensor:
    """(n, channels, *pixels of a stride, *strides) as (n, channels, *sides)."""
    rank = len(backs)
    x = x.transpose(0, 1, *[axis for i in range(2, 2 + rank) for axis in (i + rank, i)])
    x = x.reshape(*x.shape[:2], *[x.shape[axis] * x.shape[axis + 1] for axis in range(2, x.ndim, 2)])
    return x[(..., *[slice(back.pixels[0], -back.pixels[1] or None) for back in backs])]


def _convolve_back(g: Tensor, weight: Tensor, slides: Sequence[Slide], shape: Shape) -> Tensor:
    """The gradient of a convolution's input, of this shape. The pixels of a stride are channels of their own."""
    (n, inputs, *sides), rank, backs = shape, len(slides), []
    for axis, (slide, side) in enumerate(zip(slides, sides, strict=True), 2):
        if slide.stride > 1:
            weight, slide = spaced(weight, axis, slide.gap), slide._replace(size=slide.reach, gap=1)
        backs.append(slide.reversed(side))
    groups, strides = inputs // weight.shape[1], [back.stride for back in backs]
    weight = _by_stride(weight.reshape(groups, -1, *weight.shape[1:]), backs)
    weight = moveaxis(weight, (2, 1), (rank + 1, rank + 2))
    y = convolve(g, weight.reshape(-1, *weight.shape[rank + 2 :]), [back.slide for back in backs])
    places = y.shape[2:]
    y = moveaxis(y.reshape(n, groups, *strides, inputs // groups, *places), rank + 2, 2)
    return _as_pixels(y.reshape(n, inputs, *strides, *places), backs)


def largest_in_windows(x: Tensor, slides: Sequence[Slide]) -> Tensor:
    """(n, channels, *sides) gives (n, channels, *places). Ties share the gradient evenly."""
    rank, sides = len(slides), x.shape[2:]
    cells = tuple(range(1, rank + 1))

    def rule(g: Tensor, y: Tensor) -> Tensor:
        """Each pixel collects its share from the windows in which it is the largest."""
        x, y = y.inputs[0].detach(), y.detach()
        seen, backs = windows(x, slides, -math.inf), list(map(Slide.reversed, slides, sides))
        winners = (seen == _batch_last(y)[:, *[None] * rank]) | (seen != seen)
        share = g / _batch_first(winners.astype(x.dtype).sum(cells))

        # The axes are (channels, *pixels of a stride, *windows that such a pixel is in, *strides, n).
        y, share = (windows(z, [back.slide for back in backs])[:, *[None] * rank] for z in (y, share))
        x = windows(x, [Slide(back.stride, back.stride, 1, *back.pixels) for back in backs])
        x = x[:, *[slice(None)] * rank, *[None] * rank]
        is_in = _by_stride(filled(tuple([slide.size for slide in slides]), True, BOOL, x.backend), backs)
        won = ((x == y) | (x != x)) & is_in[..., *[None] * (rank + 1)]
        return _as_pixels(_batch_first(where(won, share, 0).sum([axis + rank for axis in cells])), backs)

    return attach(_batch_first(windows(x.detach(), slides, -math.inf).max(cells)), (x,), (rule,))
