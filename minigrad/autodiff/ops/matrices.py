"""Triangles and diagonals of matrices."""

import operator
from typing import Any

from minigrad.autodiff.core import Tensor, method
from minigrad.autodiff.operands import INT32, TensorLike, as_tensor, astype, filled, positions
from minigrad.autodiff.ops.arithmetic import where
from minigrad.autodiff.ops.arranging import moveaxis
from minigrad.autodiff.ops.reductions import sum
from minigrad.autodiff.ops.shapes import along, as_shape, border, reshaped
from minigrad.backends import Backend, get_backend


def _grid(rows: int, columns: int, k: int, backend: Backend) -> tuple[Tensor, Tensor]:
    """For each row the column in which diagonal `k` crosses it, and the number of each column."""
    crossings = reshaped(positions(rows, backend, INT32), (rows, 1))
    if operator.index(k):
        crossings = crossings + max(-rows, min(int(k), columns))
    return crossings, positions(columns, backend, INT32)


def _grid_of(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    if not x.shape:
        raise ValueError("a single number has no triangle; give a matrix")
    return _grid(x.shape[-2:][0], x.shape[-1], k, x.backend)


def _kept(mask: Tensor, x: Tensor) -> Tensor:
    return where(mask, x, filled((), 0, x.dtype, x.backend))


def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = "float32", device: str | None = None) -> Tensor:
    """An `N` by `M` matrix, square by default, with ones on diagonal `k` and zeros elsewhere.

    >>> mg.eye(2).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    rows, columns = as_shape((N, N if M is None else M))
    crossings, places = _grid(rows, columns, k, get_backend(device or "cpu"))
    return astype(places == crossings, dtype or "float32")


def tril(x: TensorLike, k: int = 0) -> Tensor:
    """Each matrix with zeros above diagonal `k`. The main diagonal is 0, and those above it are positive.

    >>> mg.tril(mg.ones((2, 2))).tolist()
    [[1.0, 0.0], [1.0, 1.0]]
    """
    x = as_tensor(x)
    crossings, places = _grid_of(x, k)
    return _kept(places <= crossings, x)


def triu(x: TensorLike, k: int = 0) -> Tensor:
    """Each matrix with zeros below diagonal `k`."""
    x = as_tensor(x)
    crossings, places = _grid_of(x, k)
    return _kept(crossings <= places, x)


@method()
def diagonal(x: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The entries `x[i, i + offset]` of two axes, along a new last axis. For a batch, give the axes -2 and -1."""
    x = moveaxis(x, (axis1, axis2), (-2, -1))
    *batch, rows, columns = x.shape
    row, column = max(-offset, 0), max(offset, 0)
    count = max(min(rows - row, columns - column), 0)
    start, step = row * columns + column, columns + 1
    return along(reshaped(x, (*batch, rows * columns)), len(batch), slice(start, start + count * step, step))


def diag(x: TensorLike, k: int = 0) -> Tensor:
    """Diagonal `k` of a matrix; or, from a vector, the matrix that has it there and zeros elsewhere.

    >>> mg.diag(mg.tensor([1, 2])).tolist()
    [[1, 0], [0, 2]]
    """
    x = as_tensor(x)
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ValueError(f"diag takes a vector or a matrix, not shape {x.shape}; for a batch, use mg.diagonal")
    x = border(x, 0, max(k, 0), max(-k, 0))
    crossings, places = _grid_of(x, k)
    return _kept(places == crossings, x)


@method()
def trace(x: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The sum of a `diagonal`."""
    return sum(diagonal(x, offset, axis1, axis2), -1)
