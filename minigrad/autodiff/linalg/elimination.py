"""Substitution, Cholesky's method and Gaussian elimination as loops, so that their code is as short at any size.

Each loop deals with some rows, and takes their part out of all rows by one product. A small matrix goes row by row.
A larger one goes in blocks, each dealt with by the same function. Nothing here has a gradient or checks its input.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.loops import scan
from minigrad.autodiff.operands import BOOL, INT32, INT64, astype, filled, positions
from minigrad.autodiff.ops.arithmetic import sqrt, where
from minigrad.autodiff.ops.arranging import matrix_transpose, moveaxis
from minigrad.autodiff.ops.gathering import taken_along
from minigrad.autodiff.ops.indexing import take_rows
from minigrad.autodiff.ops.matrices import eye, triu
from minigrad.autodiff.ops.shapes import border, broadcast_to, reshaped

MOST_ROWS = 32  # that are taken one by one, and so also the most in a block
MOST_MASKED = 8  # rows: up to here, one is picked by a mask and a sum, which lets a loop stay in registers


class LU(NamedTuple):
    """`a[order] == lower @ upper`, with ones on the diagonal of `lower`. The other triangles hold junk."""

    lower: Tensor
    upper: Tensor
    order: Tensor


def _block_size(size: int) -> int:
    return 1 if size <= MOST_ROWS else min(2 ** round(math.log2(size) / 2), MOST_ROWS)


def _padded(a: Tensor) -> Tensor:
    """A square matrix grown to a whole number of blocks, with ones on the new part of its diagonal."""
    size = a.shape[-1]
    extra = -size % _block_size(size)
    if not extra:
        return a
    ones = eye(size + extra, dtype=a.dtype, device=a.device) * (positions(size + extra, a.backend) >= size)
    return border(border(a, a.ndim - 2, 0, extra), a.ndim - 1, 0, extra) + ones


def _blocks(size: int, x: Tensor) -> Tensor:
    """The numbers of the rows in each block."""
    width = _block_size(size)
    return reshaped(positions(size, x.backend), (size // width, width))


def _cut(x: Tensor, width: int) -> Tensor:
    """The blocks of rows, along a new first axis."""
    *batch, rows, columns = x.shape
    return moveaxis(reshaped(x, (*batch, rows // width, width, columns)), -3, 0)


def _joined(blocks: Tensor) -> Tensor:
    """The reverse of `_cut`."""
    count, *batch, width, columns = blocks.shape
    return reshaped(moveaxis(blocks, 0, -3), (*batch, count * width, columns))


def _rows(x: Tensor, numbers: Tensor) -> Tensor:
    """The same rows of each matrix."""
    size = x.shape[-2]
    if size <= MOST_MASKED and numbers.size == 1:
        return where((positions(size, x.backend) == numbers)[:, None], x, 0).sum(-2, keepdims=True)
    return moveaxis(take_rows(x, numbers, (x.ndim - 2,)), 0, -2)


def picked_rows(x: Tensor, numbers: Tensor) -> Tensor:
    """Rows that differ from matrix to matrix. `numbers` has a line for each."""
    ndim = max(x.ndim, numbers.ndim + 1)
    x, numbers = (reshaped(y, (1,) * (ndim - y.ndim) + y.shape) for y in (x, numbers[..., None]))
    if numbers.shape[-2] == 1:
        return where(positions(x.shape[-2], x.backend, INT32)[:, None] == numbers, x, 0).sum(-2, keepdims=True)
    return taken_along(x, astype(numbers, INT64), ndim - 2)


def substitute(lower: Tensor, b: Tensor) -> Tensor:
    """The solution of `lower @ x == b`. Only the lower triangle is read."""
    size, batch = b.shape[-2], np.broadcast_shapes(lower.shape[:-2], b.shape[:-2])
    lower = _padded(lower)
    b = border(broadcast_to(b, (*batch, *b.shape[-2:])), len(batch), 0, lower.shape[-1] - size)
    blocks = _blocks(lower.shape[-1], b)

    def step(rest: Tensor, block: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        numbers, columns = block[0], matrix_transpose(block[1])
        corner, rows = _rows(columns, numbers), _rows(rest, numbers)
        solved = rows / corner if numbers.size == 1 else substitute(corner, rows)
        return rest - columns @ solved, solved

    _, solved = scan(step, b, (blocks, _cut(matrix_transpose(lower), blocks.shape[1])))
    return _joined(solved)[..., :size, :]


def cholesky_factor(a: Tensor) -> Tensor:
    """The upper triangular `u` with `u.mT @ u == a`. Only the upper triangle is read."""

    def factored(rows: Tensor, diagonal: Tensor) -> Tensor:
        """The factor's rows, for some neighbouring rows whose diagonal entries are in these columns."""

        def step(rest: Tensor, block: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            numbers, columns = block
            done = _rows(rest, numbers)
            done = done / sqrt(_rows(matrix_transpose(done), columns)) if numbers.size == 1 else factored(done, columns)
            left = matrix_transpose(done)
            return rest - (left if len(diagonal) == done.shape[-1] else _rows(left, diagonal)) @ done, done

        blocks = _blocks(len(diagonal), rows)
        return _joined(scan(step, rows, (blocks, reshaped(diagonal, blocks.shape)))[1])

    size, a = a.shape[-1], _padded(a)
    return triu(factored(a, positions(a.shape[-1], a.backend))[..., :size, :size])


def lu_factors(a: Tensor) -> LU:
    """By partial pivoting. The work is done on the transpose, so that a pivot is sought along a row in memory."""
    size, a = a.shape[-1], _padded(a)
    free = filled((*a.shape[:-2], 1, a.shape[-1]), True, BOOL, a.backend)
    _, (multipliers, upper, order) = _eliminated(matrix_transpose(a), free)
    order = order[..., :size, 0]
    lower = picked_rows(matrix_transpose(multipliers[..., :size, :size]), order)
    return LU(with_unit_diagonal(lower), upper[..., :size, :size], order)


def _eliminated(rows: Tensor, free: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Eliminate with each row in turn. `free` marks the columns that have held no pivot, and is given back renewed.

    For each row this also gives: the row over its pivot, the pivot's column at that time, and that column's number.
    """
    size = rows.shape[-1]
    places = positions(size, rows.backend, INT32)

    def step(carry: tuple[Tensor, Tensor], numbers: Tensor) -> tuple[Any, tuple[Tensor, Tensor, Tensor]]:
        rest, free = carry
        block = _rows(rest, numbers)
        if numbers.size == 1:
            sizes = where(free, abs(block), -1)
            pivot_at = where(free & ~(sizes < sizes.max(-1, keepdims=True)), places, size).min(-1, keepdims=True)
            pivot = picked_rows(matrix_transpose(block), pivot_at[..., 0])
            scaled, free = where(free, block, 0) / where(pivot == 0, 1, pivot), free & (places != pivot_at)
            columns = picked_rows(matrix_transpose(rest), pivot_at[..., 0])
        else:
            free, (scaled, _, pivot_at) = _eliminated(block, free)
            corner = with_unit_diagonal(picked_rows(matrix_transpose(scaled), pivot_at[..., 0]))
            columns = substitute(corner, picked_rows(matrix_transpose(rest), pivot_at[..., 0]))
        return (rest - matrix_transpose(columns) @ scaled, free), (scaled, columns, pivot_at)

    (_, free), stacks = scan(step, (rows, free), _blocks(rows.shape[-2], rows))
    return free, list(map(_joined, stacks))


def with_unit_diagonal(a: Tensor) -> Tensor:
    return where(eye(a.shape[-1], dtype=BOOL, device=a.device), 1, a)
