"""Substitution, Cholesky's method and Gaussian elimination. Nothing here has a gradient or checks its input.

Each deals with the upper half of the rows, takes its part out of the lower half by one product, and deals with that.
A few rows are dealt with one by one, in a loop. There are at most 16 loops, so compiling is quick at any size.
"""

import math
from typing import Any, NamedTuple

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.loops import scan
from minigrad.autodiff.operands import BOOL, INT32, INT64, astype, filled, positions
from minigrad.autodiff.ops.arithmetic import sqrt, where
from minigrad.autodiff.ops.arranging import matrix_transpose, moveaxis
from minigrad.autodiff.ops.gathering import taken_along
from minigrad.autodiff.ops.indexing import take_rows
from minigrad.autodiff.ops.matrices import diagonal, triu
from minigrad.autodiff.ops.shapes import border, concatenate, reshaped

FEW_ROWS, MOST_LOOPS = 16, 16
MOST_MASKED = 8  # rows: up to here, one is picked by a mask and a sum, which lets a loop stay in registers


class LU(NamedTuple):
    """`a[order] == lower @ upper`, with ones on the diagonal of `lower`. The other triangles hold junk."""

    lower: Tensor
    upper: Tensor
    order: Tensor


def _rows_for_a_loop(size: int) -> int:
    return max(FEW_ROWS, math.ceil(size / MOST_LOOPS))


def _batch_last(x: Tensor) -> Tensor:
    """Loops take matrices along the first two axes, so that the processor's vectors can lie across a batch."""
    return moveaxis(x, (-2, -1), (0, 1))


def _batch_first(x: Tensor) -> Tensor:
    return moveaxis(x, (0, 1), (-2, -1))


def _places(x: Tensor, axis: int) -> Tensor:
    """The positions along an axis, shaped to broadcast against `x`."""
    return reshaped(positions(x.shape[axis], x.backend, INT32), (x.shape[axis], *[1] * (x.ndim - axis - 1)))


def _entry(x: Tensor, number: Tensor) -> Tensor:
    """`x[number]`, for a number that is known to be in range."""
    if len(x) <= MOST_MASKED:
        return where(_places(x, 0) == number, x, 0).sum(0)
    return take_rows(x, reshaped(astype(number, INT64), (1,)))[0]


def _numbers(x: Tensor) -> Tensor:
    """0, 1, ... up to the number of the last row."""
    return positions(x.shape[-2], x.backend, INT32)


def _picked_rows(x: Tensor, numbers: Tensor) -> Tensor:
    """Rows that differ from matrix to matrix. `numbers` has a line for each."""
    if x.shape[-2] <= MOST_MASKED:
        x = _batch_last(x)[:, None]
        return _batch_first(where(_places(x, 0) == moveaxis(numbers, -1, 0)[:, None], x, 0).sum(0))
    if numbers.ndim == 1:
        return moveaxis(take_rows(x, astype(numbers, INT64), (x.ndim - 2,)), 0, -2)
    return taken_along(x, astype(numbers, INT64)[..., None], x.ndim - 2)


def substitute(a: Tensor, b: Tensor, lower: bool, few: int = 0) -> Tensor:
    """The solution of `a @ x == b`. Only the `lower` triangle is read, or else the upper one."""
    size = a.shape[-1]
    few = few or _rows_for_a_loop(size)
    if size > few:
        first, second = [slice(size // 2), slice(size // 2, None)][:: 1 if lower else -1]
        known = substitute(a[..., first, first], b[..., first, :], lower, few)
        others = substitute(a[..., second, second], b[..., second, :] - a[..., second, first] @ known, lower, few)
        return concatenate([known, others] if lower else [others, known], -2)

    def step(rest: Tensor, given: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        number, column, pivot = given
        solved = _entry(rest, number) / pivot
        return rest - column[:, None] * solved, solved

    given = _numbers(a), _batch_last(matrix_transpose(a)), moveaxis(diagonal(a, 0, -2, -1), -1, 0)
    return _batch_first(scan(step, _batch_last(b), given, reverse=not lower)[1])


def solve_with(factors: LU, b: Tensor, transposed: bool = False) -> Tensor:
    """The solution for the factored matrix or its transpose, in the dtype of `b`."""
    lower, upper, order = astype(factors.lower, b.dtype), astype(factors.upper, b.dtype), factors.order
    if not transposed:
        return substitute(upper, substitute(lower, _picked_rows(b, order), True), False)
    x = substitute(matrix_transpose(lower), substitute(matrix_transpose(upper), b, True), False)
    return _picked_rows(x, where(order[..., None] == _numbers(b), _numbers(b)[:, None], 0).sum(-2))


def cholesky_factor(a: Tensor) -> Tensor:
    """The upper triangular `u` with `u.mT @ u == a`. Only the upper triangle is read."""
    few = _rows_for_a_loop(a.shape[-1])

    def step(rest: Tensor, number: Tensor) -> tuple[Tensor, Tensor]:
        row = _entry(rest, number)
        row = row * (1 / sqrt(_entry(row, number)))
        return rest - row[: len(rest), None] * row, row

    def factored(rows: Tensor) -> list[Tensor]:
        """The factor's rows in blocks, each from the diagonal on, as `rows` are."""
        count = rows.shape[-2]
        if count <= few:
            return [_batch_first(scan(step, _batch_last(rows), _numbers(rows))[1])]
        half = count // 2
        blocks = factored(rows[..., :half, :])
        done = concatenate([block[..., half - rows.shape[-1] :] for block in blocks], -2)
        return blocks + factored(rows[..., half:, half:] - matrix_transpose(done[..., : count - half]) @ done)

    return triu(concatenate([border(x, x.ndim - 1, a.shape[-1] - x.shape[-1], 0) for x in factored(a)], -2))


def lu_factors(a: Tensor) -> LU:
    """By partial pivoting. The work is done on the transpose, so that a pivot is sought along a row in memory."""
    size = a.shape[-1]
    few = _rows_for_a_loop(size)

    def step(carry: tuple[Tensor, Tensor], number: Tensor) -> tuple[Any, list[Tensor]]:
        rest, free = carry
        row = _entry(rest, number)
        places, sizes = _places(row, 0), where(free, abs(row), -1)
        pivot_at = where(free & ~(sizes < sizes.max(0)), places, size).min(0, keepdims=True)
        is_pivot = places == pivot_at
        pivot, column = where(is_pivot, row, 0).sum(0), where(is_pivot, rest, 0).sum(1)
        scaled = where(is_pivot, 1, where(free, row, 0) / where(pivot == 0, 1, pivot))
        return (rest - column[:, None] * scaled, free & ~is_pivot), [scaled, column, pivot_at]

    def eliminated(rows: Tensor, free: Tensor) -> list[Tensor]:
        """Eliminate with these rows. `free` marks the columns that have held no pivot so far.

        Returns the new `free`; each row divided by its pivot; each pivot's column; and that column's number.
        """
        count = rows.shape[-2]
        if count <= few:
            (_, free), stacks = scan(step, (_batch_last(rows), free), _numbers(rows))
            return [free, *map(_batch_first, stacks)]
        half = count // 2
        free, scaled, columns, pivots_at = eliminated(rows[..., :half, :], free)
        rest = rows[..., half:, :]
        corner, beside = (_picked_rows(matrix_transpose(x), pivots_at[..., 0]) for x in (scaled, rest))
        beside = substitute(corner, beside, True, few)
        free, *later = eliminated(rest - matrix_transpose(beside) @ scaled, free)
        later[1] = border(later[1], a.ndim - 1, half, 0)
        earlier = [scaled, concatenate([columns, beside], -1), pivots_at]
        return [free, *[concatenate(pair, -2) for pair in zip(earlier, later, strict=True)]]

    _, scaled, upper, order = eliminated(matrix_transpose(a), filled((size, *a.shape[:-2]), True, BOOL, a.backend))
    return LU(_picked_rows(matrix_transpose(scaled), order[..., 0]), upper, order[..., 0])
