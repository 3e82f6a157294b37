"""The functions of `mg.linalg`, with their checks and gradients. As in NumPy, factors are found in float64."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minigrad.autodiff.backward import attach_pullback
from minigrad.autodiff.core import Tensor, attach
from minigrad.autodiff.linalg.elimination import LU, cholesky_factor, lu_factors, solve_with, substitute
from minigrad.autodiff.operands import (
    FLOAT32,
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
from minigrad.autodiff.ops.arranging import matrix_transpose, moveaxis, ordered_axes
from minigrad.autodiff.ops.functions import exp
from minigrad.autodiff.ops.matrices import diagonal, eye, tril, triu
from minigrad.autodiff.ops.rounding import sign
from minigrad.autodiff.ops.shapes import Axes, axes_of, broadcast_to, concatenate, reshaped, stack
from minigrad.autodiff.ops.shortcuts import numpy_shortcut, runs_on_numpy

JITTER = "if it is a covariance, add a small multiple of mg.eye"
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


def _is_undefined(a: Tensor) -> Tensor:
    """NaN and infinity are values, which spread to the result and raise no error."""
    return (a * 0).sum((-2, -1)) != 0


def _vouch(ok: np.ndarray) -> None:
    """In a NumPy shortcut. If `ok` fails, the composed function runs instead, and says which matrix is at fault."""
    if not ok.all():
        raise np.linalg.LinAlgError


@functools.lru_cache(maxsize=64)
def _irregular(rows: int, columns: int) -> np.ndarray:
    """Fixed numbers from -1 to 1, with no pattern that a real matrix would share."""
    return np.sin(np.arange(1, rows * columns + 1) ** 2).reshape(rows, columns)


# Systems of equations


def _system(name: str, solver: Callable[[Tensor, Tensor], Tensor], a: TensorLike, b: TensorLike) -> Tensor:
    """What `solver` gives, once the operands are float matrices of one batch."""
    a, b = promote(a, b)
    a, b = _square(name, a), floating(b)
    size, columns = a.shape[-1], reshaped(b, (b.size, 1)) if b.ndim == 1 else b
    if columns.ndim < 2 or columns.shape[-2] != size:
        raise ValueError(
            f"{name}: for `a` of shape {a.shape}, `b` must have shape ({size},) or (..., {size}, k), not {b.shape}; "
            "for a batch of vectors, pass b[..., None]"
        )
    if not a.size:
        x = a @ columns
    elif a.shape[:-2] == columns.shape[:-2]:
        x = solver(a, columns)
    elif a.ndim == 2:  # one matrix for the whole batch
        side_by_side = moveaxis(columns, -2, 0)
        x = solver(a, reshaped(side_by_side, (size, columns.size // size)))
        x = moveaxis(reshaped(x, side_by_side.shape), 0, -2)
    else:
        batch = broadcast_shape(name, a.shape[:-2], columns.shape[:-2])
        x = solver(*[broadcast_to(y, (*batch, *y.shape[-2:])) for y in (a, columns)])
    return reshaped(x, x.shape[:-1]) if b.ndim == 1 else x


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
    """The factors that serve both a value and its gradient; None where NumPy does the work, as it makes its own."""
    return None if runs_on_numpy(a) else lu_factors(astype(a.detach(), FLOAT64))


def _solve_checked(name: str, a: Tensor, b: Tensor) -> Tensor:
    factors = _factors(a)
    return _with_gradient(_checked_solution(a, b, factors, name), a, b, factors, False)


def _probe(a: Any) -> Any:
    """One more right-hand side, whose solution is huge if `a` is singular. Rounding would hide a pivot of zero."""
    return abs(a).sum(-1, keepdims=True) * _irregular(a.shape[-1], 1)


def _is_regular(a: Any, probed: Any) -> Any:
    """This measure of growth does not depend on the units of rows or columns."""
    sizes = abs(a)
    return (sizes @ abs(probed) / sizes.sum(-1, keepdims=True)).sum((-2, -1)) < MOST_GROWTH


def _numpy_checked_solution(a: np.ndarray, b: np.ndarray, factors: LU | None, name: str) -> np.ndarray:
    a = a.astype(FLOAT64, copy=False)
    both = np.linalg.solve(a, np.concatenate([_probe(a), b], -1))
    _vouch(_is_regular(a, both[..., :1]))
    return both[..., 1:].astype(b.dtype)


@numpy_shortcut(_numpy_checked_solution)
def _checked_solution(a: Tensor, b: Tensor, factors: LU | None, name: str) -> Tensor:
    a = astype(a, FLOAT64)
    both = solve_with(factors or lu_factors(a), concatenate([_probe(a), b], -1))
    _require(_is_regular(a, both[..., :1]) | _is_undefined(a), name, f"singular, or too nearly so; {JITTER}")
    return astype(both[..., 1:], b.dtype)


@numpy_shortcut(lambda a, b, factors, transposed: np.linalg.solve(a.mT if transposed else a, b))
def _solution(a: Tensor, b: Tensor, factors: LU | None, transposed: bool) -> Tensor:
    return solve_with(factors or lu_factors(astype(a, FLOAT64)), b, transposed)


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
        a = where(_identity(a) == 1, 1, a) if unit_diagonal else a
        return _solve_triangle(a, b, lower) if trans in (0, "N") else _solve_triangle(matrix_transpose(a), b, not lower)

    return _system("solve_triangular", solver, a, b)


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
    _require((diagonal(a, 0, -2, -1) != 0).all(-1), "solve_triangular", "singular: it has a zero on its diagonal")
    return substitute(a, b, lower)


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
    return attach(_cholesky(a), (a,), (_cholesky_rule,))


def _is_definite(a: Any, factor: Any) -> Any:
    """Each pivot must stand clear of its rounding error."""
    least = abs(a.diagonal(0, -2, -1)) * (a.shape[-1] * EPSILON)
    return (factor.diagonal(0, -2, -1) ** 2 > least).all(-1)


def _numpy_cholesky(a: np.ndarray) -> np.ndarray:
    factor = np.linalg.cholesky(a)
    _vouch(_is_definite(a, factor))
    return factor


@numpy_shortcut(_numpy_cholesky)
def _cholesky(a: Tensor) -> Tensor:
    upper = astype(cholesky_factor(astype(matrix_transpose(a), FLOAT64)), a.dtype)
    _require(_is_definite(a, upper) | _is_undefined(tril(a)), "cholesky", f"not positive definite; {JITTER}")
    return matrix_transpose(upper)


def _cholesky_rule(g: Tensor, factor: Tensor) -> Tensor:
    weights = tril(filled(g.shape[-2:], 1, g.dtype, g.backend)) - eye(g.shape[-1], dtype=g.dtype, device=g.device) / 2
    upper = matrix_transpose(factor)
    half = _solve_triangle(upper, (upper @ tril(g)) * weights, False)
    whole = _solve_triangle(upper, matrix_transpose(half), False)
    return (whole + matrix_transpose(whole)) * weights


# Determinants


def slogdet(a: TensorLike) -> SlogdetResult:
    """The `sign` of the determinant, and `logabsdet`, the logarithm of its size. For a singular `a`, 0 and -inf."""
    a = _square("slogdet", a)
    if not a.size:
        return SlogdetResult(filled(a.shape[:-2], 1, a.dtype, a.backend), a.sum((-2, -1)))
    factors = _factors(a)
    signs, logarithms = astype(_slogdet(a, factors), a.dtype)

    def rule(g: Tensor, y: Tensor) -> Tensor:
        _require(signs != 0, "the gradient of slogdet", f"singular; {JITTER}")
        identity = _identity(a)
        inverse = _with_gradient(_solution(a, identity, factors, False), a, identity, factors, False)
        return chain(g[..., None, None], matrix_transpose(inverse))

    return SlogdetResult(signs, attach(logarithms, (a,), (rule,)))


def _numpy_slogdet(a: np.ndarray, factors: LU | None) -> np.ndarray:
    signs, logarithms = np.linalg.slogdet(a)
    return np.array([np.where(np.isnan(logarithms), logarithms, signs), logarithms])


@numpy_shortcut(_numpy_slogdet)
def _slogdet(a: Tensor, factors: LU | None) -> Tensor:
    _, upper, order = factors or lu_factors(astype(a, FLOAT64))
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
    # The formula for 3 by 3 loses more digits than elimination does, but fewer than float32 has to spare.
    by_formula = a.shape[-1] <= (3 if a.dtype is FLOAT32 else 2)
    value = _det_by_formula(wide) if by_formula else _det(wide, None)
    return astype(attach(value, (wide,), (lambda g, y: chain(g[..., None, None], _cofactors(wide, y)),)), a.dtype)


@numpy_shortcut(np.linalg.det)
def _det_by_formula(a: Tensor) -> Tensor:
    def expanded(row: int, columns: list[int]) -> Any:
        if not columns:
            return filled(a.shape[:-2], 1, a.dtype, a.backend)
        minors = [expanded(row + 1, [other for other in columns if other != column]) for column in columns]
        return sum((-1) ** i * a[..., row, column] * minors[i] for i, column in enumerate(columns))

    return expanded(0, list(range(a.shape[-1])))


@numpy_shortcut(lambda a, factors: np.linalg.det(a))
def _det(a: Tensor, factors: LU | None) -> Tensor:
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
    sizes = abs(a.detach()).sum(-1, keepdims=True)
    nudge = where(sizes == 0, 2.0**-100, sizes * 2.0**-44) * _irregular(size, size)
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
