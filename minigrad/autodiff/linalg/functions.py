"""The functions of `mg.linalg`, with their checks and gradients. As in NumPy, they compute in float64."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from minigrad.autodiff.backward import attach_pullback
from minigrad.autodiff.core import Tensor, attach
from minigrad.autodiff.linalg.elimination import (
    LU,
    cholesky_factor,
    lu_factors,
    picked_rows,
    substitute,
    with_unit_diagonal,
)
from minigrad.autodiff.operands import (
    FLOAT64,
    INT64,
    TensorLike,
    astype,
    broadcast_shape,
    filled,
    floating,
    positions,
    promote,
)
from minigrad.autodiff.ops import reductions
from minigrad.autodiff.ops.arithmetic import chain, log, require, where
from minigrad.autodiff.ops.arranging import flip, matrix_transpose, moveaxis, ordered_axes
from minigrad.autodiff.ops.functions import exp, sin
from minigrad.autodiff.ops.matrices import diagonal, eye, tril, triu
from minigrad.autodiff.ops.rounding import sign
from minigrad.autodiff.ops.shapes import Axes, axes_of, broadcast_to, concatenate, reshaped, stack
from minigrad.autodiff.ops.shortcuts import numpy_shortcut, runs_on_numpy
from minigrad.backends import Backend, Shape

EPSILON = 2.0**-52
MOST_GROWTH = 2.0**47  # a matrix that magnifies errors more than this cannot be told from a singular one
MOST_BY_MINORS = 4  # rows: up to here, the gradient of a determinant is made of smaller determinants


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def _square(name: str, a: TensorLike) -> Tensor:
    a = floating(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"{name} takes square matrices along the last two axes, not shape {a.shape}")
    return a


def _require(ok: Tensor, name: str, fault: str) -> None:
    """`ok` has a truth value for each matrix."""

    def error(number: int) -> Exception:
        which = f" at {list(map(int, np.unravel_index(number, ok.shape)))}" if ok.shape else ""
        return np.linalg.LinAlgError(f"{name}: the matrix{which} is {fault}")

    require(ok, reshaped(positions(ok.size, ok.backend), ok.shape), error)


def _irregular(shape: Shape, backend: Backend) -> Tensor:
    """Fixed numbers from -1 to 1, with no pattern that a real matrix would share."""
    counts = positions(math.prod(shape), backend, FLOAT64) + 1
    return reshaped(sin(counts * counts), shape)


# Systems of equations


def _system(name: str, solver: Any, a: TensorLike, b: TensorLike) -> Tensor:
    """What `solver` gives, for operands that are made float64 matrices first."""
    a, b = promote(a, b)
    a = _square(name, a)
    size, columns = a.shape[-1], astype(b[:, None] if b.ndim == 1 else b, FLOAT64)
    if columns.ndim < 2 or columns.shape[-2] != size:
        raise ValueError(
            f"{name}: for `a` of shape {a.shape}, `b` must have shape ({size},) or (..., {size}, k), not {b.shape}; "
            "for a batch of vectors, pass b[..., None]"
        )
    batch = broadcast_shape(name, a.shape[:-2], columns.shape[:-2])
    if not a.size:
        x = a @ columns
    elif a.ndim == 2 and batch:  # one matrix for the whole batch
        side_by_side = moveaxis(columns, -2, 0)
        x = solver(astype(a, FLOAT64), reshaped(side_by_side, (size, columns.size // size)))
        x = moveaxis(reshaped(x, side_by_side.shape), 0, -2)
    else:
        x = solver(astype(a, FLOAT64), broadcast_to(columns, (*batch, *columns.shape[-2:])))
    return astype(x[..., 0] if b.ndim == 1 else x, a.dtype)


def solve(a: TensorLike, b: TensorLike) -> Tensor:
    """The `x` with `a @ x == b`. `b` is one vector, or matrices. A singular `a` is a `LinAlgError`.

    >>> mg.linalg.solve([[2.0, 0.0], [1.0, 1.0]], [2.0, 3.0])
    tensor([1., 2.])
    """
    return _system("solve", functools.partial(_solve_checked, "solve"), a, b)


def inv(a: TensorLike) -> Tensor:
    """The inverse. To multiply by it, `solve` is quicker and more accurate. A singular `a` is a `LinAlgError`."""
    a = _square("inv", a)
    return _system("inv", functools.partial(_solve_checked, "inv"), a, _identity(a))


def _identity(a: Tensor) -> Tensor:
    return broadcast_to(eye(a.shape[-1], dtype=a.dtype, device=a.device), a.shape)


def _factors(a: Tensor) -> LU | None:
    """Made once for a value and its gradient. NumPy makes its own."""
    return None if runs_on_numpy(a) else lu_factors(a.detach())


def _solve_checked(name: str, a: Tensor, b: Tensor, factors: LU | None = None) -> Tensor:
    """Rounding hides most singular matrices from a test for zero. So one more column is solved, to see how it grows."""
    factors, row_sizes = factors or _factors(a), _row_sizes(a)
    probe = broadcast_to(row_sizes * _irregular((a.shape[-1], 1), a.backend), (*b.shape[:-1], 1))
    both = _solution(a, concatenate([probe, b.detach()], -1), factors, False)
    advice = "singular, or too nearly so; if it is a covariance, add a small multiple of mg.eye"
    _require(_is_regular(a, row_sizes, both), name, advice)
    return _with_gradient(both[..., 1:], a, b, factors, False)


def _on_arrays_too(function: Any) -> Any:
    """For a function that NumPy's arrays can go through just as tensors do."""
    return numpy_shortcut(function)(function)


@_on_arrays_too
def _row_sizes(a: Tensor) -> Tensor:
    return abs(a).sum(-1, keepdims=True)


@_on_arrays_too
def _is_regular(a: Tensor, row_sizes: Tensor, solution: Tensor) -> Tensor:
    """The growth does not depend on the units of rows or columns. NaN and infinity are values, and so pass."""
    growth = (abs(a) @ abs(solution[..., :1]) / row_sizes).sum((-2, -1))
    return (growth < MOST_GROWTH) | ~(row_sizes.sum((-2, -1)) < math.inf)


@numpy_shortcut(lambda a, b, factors, transposed: np.linalg.solve(a.mT if transposed else a, b))
def _solution(a: Tensor, b: Tensor, factors: LU | None, transposed: bool) -> Tensor:
    lower, upper, order = factors or lu_factors(a)
    if not transposed:
        return _substitution(upper, substitute(lower, picked_rows(b, order)), False)
    x = _substitution(matrix_transpose(lower), substitute(matrix_transpose(upper), b), False)
    places = positions(a.shape[-1], a.backend, order.dtype)
    return picked_rows(x, where(order[..., None] == places, places[:, None], 0).sum(-2))


def _with_gradient(x: Tensor, a: Tensor, b: Tensor, factors: LU | None, transposed: bool) -> Tensor:
    """The gradient of a solution is the solution of the transposed system."""

    def pullback(grads: Any, results: list[Tensor], wanted: list[bool]) -> list[Tensor | None]:
        (g,), (x,) = grads, results
        of_b = _with_gradient(_solution(a, g, factors, not transposed), a, g, factors, not transposed)
        left, right = (x, of_b) if transposed else (of_b, x)
        return [-left @ matrix_transpose(right) if wanted[0] else None, of_b]

    return attach_pullback([x], [a, b], pullback)[0]


def solve_triangular(
    a: TensorLike, b: TensorLike, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False
) -> Tensor:
    """`solve` with the upper triangle of `a`, or the `lower` one; with `trans=1`, with its transpose. As in SciPy.

    >>> mg.linalg.solve_triangular([[2.0, 0.0], [1.0, 1.0]], [2.0, 3.0], lower=True)
    tensor([1., 2.])
    """
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans is 0 or 'N', or else 1 or 'T' for the transpose, not {trans!r}")

    def solver(a: Tensor, b: Tensor) -> Tensor:
        a = with_unit_diagonal(a) if unit_diagonal else a
        _require(_has_no_zero_pivot(a), "solve_triangular", "singular: it has a zero on its diagonal")
        return _solve_triangle(a, b, lower) if trans in (0, "N") else _solve_triangle(matrix_transpose(a), b, not lower)

    return _system("solve_triangular", solver, a, b)


@_on_arrays_too
def _has_no_zero_pivot(a: Any) -> Tensor:
    return (a.diagonal(0, -2, -1) != 0).all(-1)


def _solve_triangle(a: Tensor, b: Tensor, lower: bool) -> Tensor:
    def pullback(grads: Any, results: list[Tensor], wanted: list[bool]) -> list[Tensor | None]:
        of_b = _solve_triangle(matrix_transpose(a), grads[0], not lower)
        return [(tril if lower else triu)(-of_b @ matrix_transpose(results[0])) if wanted[0] else None, of_b]

    return attach_pullback([_substitution(a, b, lower)], [a, b], pullback)[0]


def _numpy_substitution(a: np.ndarray, b: np.ndarray, lower: bool) -> np.ndarray:
    """Backwards, a lower triangle is an upper one, in which NumPy's elimination swaps no rows."""
    way = slice(None, None, -1 if lower else 1)
    return np.linalg.solve(np.triu(a[..., way, way]), b[..., way, :])[..., way, :]


@numpy_shortcut(_numpy_substitution)
def _substitution(a: Tensor, b: Tensor, lower: bool) -> Tensor:
    return substitute(a, b) if lower else flip(substitute(flip(a, (-2, -1)), flip(b, -2)), -2)


# Cholesky's factor


def cholesky(a: TensorLike, *, upper: bool = False) -> Tensor:
    """The lower triangular `L` with `L @ L.mT == a`. An `a` that is not positive definite is a `LinAlgError`.

    Only the lower triangle of `a` is read, and gets a gradient. With `upper`, it is the upper one, and gives `L.mT`.

    >>> mg.linalg.cholesky([[4.0, 2.0], [2.0, 10.0]]).tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    a = _square("cholesky", a)
    if upper or not a.size:
        return matrix_transpose(cholesky(matrix_transpose(a))) if a.size else a
    wide = astype(a, FLOAT64)
    factor = _cholesky(wide)
    advice = "not positive definite; if it is a covariance, add a small multiple of mg.eye"
    _require(_is_definite(wide, factor), "cholesky", advice)
    return astype(attach(factor, (wide,), (_cholesky_rule,)), a.dtype)


@numpy_shortcut(np.linalg.cholesky)
def _cholesky(a: Tensor) -> Tensor:
    return matrix_transpose(cholesky_factor(matrix_transpose(a)))


@_on_arrays_too
def _is_definite(a: Any, factor: Any) -> Tensor:
    """Each pivot must stand clear of its rounding error. NaN and infinity are values, and so pass."""
    least = a.diagonal(0, -2, -1) * (a.shape[-1] * EPSILON)
    return (factor.diagonal(0, -2, -1) ** 2 > abs(least)).all(-1) | ~(abs(a).sum((-2, -1)) < math.inf)


def _cholesky_rule(g: Tensor, factor: Tensor) -> Tensor:
    weights = tril(filled(g.shape[-2:], 1, FLOAT64, g.backend)) - eye(g.shape[-1], dtype=FLOAT64, device=g.device) / 2
    upper = matrix_transpose(factor)
    half = _solve_triangle(upper, (upper @ tril(g)) * weights, False)
    whole = _solve_triangle(upper, matrix_transpose(half), False)
    return (whole + matrix_transpose(whole)) * weights


# Determinants


def slogdet(a: TensorLike) -> SlogdetResult:
    """The `sign` of the determinant, and `logabsdet`, the logarithm of its size. For a singular `a`, 0 and -inf."""
    a = _square("slogdet", a)
    wide = astype(a, FLOAT64)
    factors = _factors(wide) if a.size else None
    signs, logarithms = _slogdet(wide, factors)

    def rule(g: Tensor, y: Tensor) -> Tensor:
        inverse = _solve_checked("the gradient of slogdet", wide, _identity(wide), factors) if a.size else wide
        return chain(g[..., None, None], matrix_transpose(inverse))

    return SlogdetResult(astype(signs, a.dtype), astype(attach(logarithms, (wide,), (rule,)), a.dtype))


@numpy_shortcut(lambda a, factors: np.array(np.linalg.slogdet(a)))
def _slogdet(a: Tensor, factors: LU | None) -> Tensor:
    if not a.size:
        return stack([filled(a.shape[:-2], value, FLOAT64, a.backend) for value in (1, 0)])
    _, upper, order = factors or lu_factors(a)
    pivots = diagonal(upper, 0, -2, -1)
    flips = triu(order[..., None] > order[..., None, :]).sum((-2, -1)) + (pivots < 0).sum(-1)
    return stack([(1 - 2 * (flips & 1)) * abs(sign(pivots)).min(-1), log(abs(pivots)).sum(-1)])


def det(a: TensorLike) -> Tensor:
    """The determinant. Its gradient is right at a singular matrix too.

    >>> mg.linalg.det([[1.0, 2.0], [3.0, 4.0]])
    tensor(-2.)
    """
    a = _square("det", a)
    wide = astype(a, FLOAT64)
    value = attach(_det(wide, None), (wide,), (lambda g, y: chain(g[..., None, None], _cofactors(wide, y)),))
    return astype(value, a.dtype)


@numpy_shortcut(lambda a, factors: np.linalg.det(a))
def _det(a: Tensor, factors: LU | None) -> Tensor:
    if a.shape[-1] == 1:
        return a[..., 0, 0]
    if a.shape[-1] == 2:
        return a[..., 0, 0] * a[..., 1, 1] - a[..., 0, 1] * a[..., 1, 0]
    signs, logarithms = _slogdet(a, factors)
    return signs * exp(logarithms)


def _cofactors(a: Tensor, determinant: Tensor) -> Tensor:
    size = a.shape[-1]
    if size <= MOST_BY_MINORS:
        places = positions(size, a.backend)
        others = places[:-1] + astype(places[:-1] >= places[:, None], INT64)
        minors = det(a[..., others[:, None, :, None], others[None, :, None, :]])
        return minors * (1 - 2 * ((places[:, None] + places) & 1))

    def rule(g: Tensor, cofactors: Tensor) -> Tensor:
        inverse = matrix_transpose(_solve_checked("a second derivative of det", a, _identity(a)))
        return (g * cofactors).sum((-2, -1), keepdims=True) * inverse - inverse @ matrix_transpose(g) @ cofactors

    # The determinant times the inverse is accurate however near singular a matrix is, so a nudge is enough.
    sizes = _row_sizes(a)
    nudge = where(sizes == 0, 2.0**-100, sizes * 2.0**-44) * _irregular((size, size), a.backend)
    near = a.detach() + where(determinant[..., None, None] == 0, nudge, 0)
    factors = _factors(near)
    inverse = _solution(near, _identity(a), factors, False)
    return attach(_det(near, factors)[..., None, None] * matrix_transpose(inverse), (a,), (rule,))


def norm(x: TensorLike, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """NumPy's norms of vectors along one axis, or of matrices along two, but for those that need singular values.

    >>> mg.linalg.norm(mg.ones((5, 2, 2)), axis=(-2, -1))
    tensor([2., 2., 2., 2., 2.])
    """
    x = floating(x)
    axes = ordered_axes(axes_of(None, x.ndim) if axis is None else axis, x.ndim)
    if ord is None or (len(axes) == 2 and isinstance(ord, str) and ord == "fro"):
        return reductions.norm(x, None, axes, keepdims)
    if len(axes) == 2 and ord in (1, -1, math.inf, -math.inf):
        sums = abs(x).sum(axes[abs(ord) != 1], keepdims=True)
        return sums.max(axes, keepdims) if ord > 0 else sums.min(axes, keepdims)
    if len(axes) != 1 or isinstance(ord, str):
        raise ValueError(
            f"norm has no ord {ord!r} along axes {tuple(axes)}: a vector's is a number, and a matrix's 'fro', 1, -1, "
            "inf or -inf"
        )
    if ord >= 1:
        return reductions.norm(x, ord, axes, keepdims)
    if ord == 0:
        return astype(reductions.count_nonzero(x, axes, keepdims), x.dtype)
    return abs(x).min(axes, keepdims) if ord == -math.inf else (abs(x) ** ord).sum(axes, keepdims) ** (1 / ord)
