"""Adding up the gradients of many parts of one tensor, at the cost of those parts and not of a whole tensor each.

The rules of slicing and indexing return a `Sliced` or a `Taken`, which the backward pass gathers in `Pieces`.
"""

import functools
import itertools
import math

import numpy as np

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.operands import INT64, as_tensor, filled
from minigrad.autodiff.ops.arithmetic import add
from minigrad.autodiff.ops.indexing import Taken, add_rows, as_table
from minigrad.autodiff.ops.shapes import Ranges, Sliced, along, border, concatenate, reshape, spaced
from minigrad.backends import Shape

SLACK = 8  # how many times more than the least possible may be spent, in time or memory, to do the simple thing


class Pieces:
    """The gradient of a tensor, as a sum of whole gradients and of gradients of its parts."""

    def __init__(self, x: Tensor, whole: Tensor | None) -> None:
        self.shape, self.dtype, self.backend = x.shape, x.dtype, x.backend
        self.whole = whole
        self.slices: dict[Ranges, Tensor] = {}
        self.rows: dict[Shape, list[Taken]] = {}  # by the axes that were indexed
        self.held = 0  # elements

    def add(self, piece: Tensor | Sliced | Taken) -> None:
        if isinstance(piece, Tensor):
            self.whole = piece if self.whole is None else self.whole + piece
            return
        if isinstance(piece, Taken):
            self.rows.setdefault(piece.axes, []).append(piece)
        elif piece.grad.size:
            earlier = self.slices.get(piece.ranges)
            self.slices[piece.ranges] = piece.grad if earlier is None else earlier + piece.grad
        self.held += piece.grad.size
        if self.held > SLACK * math.prod(self.shape):
            self.whole, self.slices, self.rows, self.held = self.total(), {}, {}, 0

    def total(self) -> Tensor:
        terms = [] if self.whole is None else [self.whole]
        terms += [_scattered(pieces, self.shape) for pieces in self.rows.values()]
        if self.slices:
            terms.append(_sum_of_slices(self.slices, self.shape))
        return functools.reduce(add, terms) if terms else filled(self.shape, 0, self.dtype, self.backend)


def _sum_of_slices(slices: dict[Ranges, Tensor], shape: Shape) -> Tensor:
    """Join the slices along the axes on which they differ, and then pad the others once for all."""
    first = next(iter(slices))
    axes = tuple([axis for axis in range(len(shape)) if any(ranges[axis] != first[axis] for ranges in slices)])
    joined_shape = tuple([size if axis in axes else len(first[axis]) for axis, size in enumerate(shape)])
    size = math.prod(joined_shape)
    if len(axes) == 1 and _are_apart([ranges[axes[0]] for ranges in slices]):
        joined = _end_to_end(slices, axes[0], shape[axes[0]])
    elif len(slices) * size <= SLACK * (size + sum(grad.size for grad in slices.values())):
        joined = functools.reduce(add, (_padded(grad, ranges, axes, shape) for ranges, grad in slices.items()))
    else:
        joined = _scattered([_as_rows(grad, ranges, axes, shape) for ranges, grad in slices.items()], joined_shape)
    return _padded(joined, first, tuple([axis for axis in range(len(shape)) if axis not in axes]), shape)


def _are_apart(ranges: list[range]) -> bool:
    """Whether each is a run of neighbours, and no two overlap."""
    if any(len(run) > 1 and run.step != 1 for run in ranges):
        return False
    return all(a[-1] < b[0] for a, b in itertools.pairwise(sorted(ranges, key=lambda run: run.start)))


def _end_to_end(slices: dict[Ranges, Tensor], axis: int, size: int) -> Tensor:
    parts, end = [], 0
    for ranges in sorted(slices, key=lambda ranges: ranges[axis].start):
        gap = ranges[axis].start - end
        parts.append(border(slices[ranges], axis, gap, 0))
        end = ranges[axis][-1] + 1
    return concatenate([*parts[:-1], border(parts[-1], axis, 0, size - end)], axis)


def _padded(x: Tensor, ranges: Ranges, axes: Shape, shape: Shape) -> Tensor:
    """`x` grown to the sizes in `shape` along `axes`: its entries are at `ranges`, with zeros around and between."""
    for axis in axes:
        kept = ranges[axis]
        if kept.step < 0:
            x, kept = along(x, axis, slice(None, None, -1)), kept[::-1]
        x = spaced(x, axis, kept.step)
        x = border(x, axis, kept.start, shape[axis] - kept.start - x.shape[axis])
    return x


def _as_rows(grad: Tensor, ranges: Ranges, axes: Shape, shape: Shape) -> Taken:
    """The gradient of a slice, as if its places along `axes` had been picked by index arrays."""
    grid = np.ix_(*[ranges[axis] for axis in axes])
    rows = np.ravel_multi_index(grid, [shape[axis] for axis in axes]).ravel()
    return Taken(axes, as_tensor(rows, INT64, grad.backend), as_table(grad, axes))


def _scattered(pieces: list[Taken], shape: Shape) -> Tensor:
    """Zeros of this shape, with all pieces added in one pass. They index the same axes."""
    axes, rows, grad = pieces[0]
    if len(pieces) > 1:
        rows, grad = concatenate([piece.rows for piece in pieces]), concatenate([piece.grad for piece in pieces])
    sizes = [shape[axis] for axis in axes]
    table = reshape(add_rows(grad, rows, math.prod(sizes)), (*sizes, *grad.shape[1:]))
    order = [*axes, *[axis for axis in range(len(shape)) if axis not in axes]]
    return table.transpose([order.index(axis) for axis in range(len(shape))])
