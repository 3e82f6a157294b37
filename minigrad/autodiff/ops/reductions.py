"""Ops along axes. Only `sum`, `max` and `min` are primitives."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.autodiff.core import Tensor, attach, method
from minigrad.autodiff.formulas import Ops, Values, in_formulas, rule_formula
from minigrad.autodiff.operands import (
    BOOL,
    CPU,
    FLOAT64,
    INT32,
    INT64,
    TensorLike,
    apply,
    as_tensor,
    astype,
    filled,
    floating,
    positions,
)
from minigrad.autodiff.ops.arithmetic import add, maximum, multiply, pass_through, sqrt, where
from minigrad.autodiff.ops.functions import abs
from minigrad.autodiff.ops.shapes import (
    Axes,
    along,
    axes_of,
    axis_of,
    border,
    broadcast_to,
    concatenate,
    flatten,
    reshape,
    reshaped,
    stack,
    together,
    transpose,
)
from minigrad.autodiff.ops.shortcuts import numpy_shortcut
from minigrad.backends import DType, Shape
from minigrad.hints import explains_arguments
from minigrad.ir.primitives import LONG_SUM

ONE_THREAD = 2**18  # elements: BLAS would share out a larger product, and its rounding could depend on how


def reduced_shape(shape: Shape, axes: Shape, keepdims: bool = True) -> Shape:
    return tuple([1 if i in axes else size for i, size in enumerate(shape) if keepdims or i not in axes])


def _count(x: Tensor, axis: Axes) -> int:
    return math.prod([x.shape[i] for i in axes_of(axis, len(x.shape))])


def _countable(x: TensorLike) -> Tensor:
    """As in NumPy, truth values and small integers are added and multiplied as int64."""
    x = as_tensor(x)
    return x if x.dtype.kind == "f" or x.dtype.itemsize == 8 else astype(x, INT64)


@method()
@explains_arguments
def sum(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The sum over some axes; by default, all.

    >>> mg.sum(mg.tensor([[1, 2], [3, 4]]), axis=0)
    tensor([4, 6])
    """
    x = _countable(x)
    return summed(x, axes_of(axis, len(x.shape)), keepdims)


@in_formulas(CPU.sum)
def summed(x: Tensor, axes: Shape, keepdims: bool) -> Tensor:
    """`sum`, for axes that are already checked, sorted and not negative."""

    def spread(g: Tensor, y: Tensor) -> Tensor:
        g = g if keepdims or not g.shape else reshaped(g, reduced_shape(x.shape, axes))
        return g if g.shape == x.shape else apply("broadcast_to", (g,), (pass_through,), (x.shape,))

    return apply("sum", (x,), (spread,), (axes, keepdims))


@functools.lru_cache(maxsize=512)
def _adder(shape: Shape, dtype: DType, axes: Shape, keepdims: bool) -> Callable[[np.ndarray], np.ndarray]:
    """The quickest function for this sum. As a product with ones, a short one takes a third of the time."""
    terms, result = math.prod([shape[axis] for axis in axes]), reduced_shape(shape, axes, keepdims)
    if 1 < terms <= LONG_SUM and 0 < math.prod(shape) <= ONE_THREAD:
        ones = np.ones((1, terms) if keepdims else terms, dtype)
        if axes == (0,) and len(shape) <= 2:
            return ones.dot
        if axes == (len(shape) - 1,):  # a product for each row, so that equal rows have equal sums
            return functools.partial(np.vecdot, ones.ravel(), keepdims=keepdims)
        if axes[-1] == len(axes) - 1:
            return lambda x: ones.dot(x.reshape(terms, -1)).reshape(result)[()]
    return lambda x: CPU.sum(x, axes, keepdims)


@in_formulas(lambda x, axes, keepdims: _adder(x.shape, x.dtype, axes, keepdims)(x))
def quick_sum(x: Tensor, axes: Shape, keepdims: bool) -> Tensor:
    """`summed`, but quicker on arrays, where equal columns may then get sums that differ by rounding."""
    return summed(x, axes, keepdims)


@rule_formula
def sum_to(ops: Ops, grad: Values, x: Values) -> Values:
    """Undo the broadcasting of `x`."""
    total = ops.quick_sum(grad, _repeated_axes(grad.shape, x.shape), grad.ndim == x.ndim)
    return total if total.shape == x.shape else total.reshape(x.shape)


@functools.lru_cache(maxsize=512)
def _repeated_axes(broadcast: Shape, shape: Shape) -> Shape:
    extra = len(broadcast) - len(shape)
    return tuple(i for i, size in enumerate(broadcast) if i < extra or size != shape[i - extra])


@method()
@explains_arguments
def mean(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean over some axes; by default, all.

    >>> mg.mean(mg.tensor([1.0, 2.0]))
    tensor(1.5)
    """
    x = floating(x)
    return summed(x, axes_of(axis, len(x.shape)), keepdims) / _count(x, axis)


@method()
@explains_arguments
def var(x: TensorLike, axis: Axes = None, keepdims: bool = False, ddof: int = 0, *, correction: float = 0) -> Tensor:
    """The variance, `sum((x - mean) ** 2) / (n - ddof)`. `correction` is another name for `ddof`.

    >>> mg.var(mg.tensor([1.0, 3.0]))
    tensor(1.)
    """
    x = floating(x)
    centred = x - mean(x.detach(), axis, keepdims=True)
    centred = centred - mean(centred, axis, keepdims=True)  # removes the first mean's rounding error
    freedom = _count(x, axis) - (ddof or correction)
    return sum(centred * centred, axis, keepdims) / (freedom if freedom > 0 else 0)


@method()
@explains_arguments
def std(x: TensorLike, axis: Axes = None, keepdims: bool = False, ddof: int = 0, *, correction: float = 0) -> Tensor:
    """The square root of `var`. Where all values are equal, its gradient is zero.

    >>> mg.std(mg.tensor([1.0, 5.0]))
    tensor(2.)
    """
    return sqrt(var(x, axis, keepdims, ddof, correction=correction))


def _extreme(primitive: str, x: TensorLike, axis: Axes, keepdims: bool) -> Tensor:
    x = as_tensor(x)
    axes = axes_of(axis, len(x.shape))
    if 0 in x.shape and not _count(x, axes):
        raise ValueError(f"there is no {primitive} over an empty axis, as of shape {x.shape}")

    def share(g: Tensor, y: Tensor) -> Tensor:
        kept = reduced_shape(x.shape, axes)
        winners = (x == reshape(y, kept)) | (x != x)
        return where(winners, reshape(g, kept) / sum(astype(winners, x.dtype), axes, keepdims=True), 0)

    return apply(primitive, (x,), (share,), (axes, keepdims))


@method()
@explains_arguments
def max(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The largest value over some axes, or NaN if there is one. Ties share the gradient evenly.

    >>> mg.max(mg.tensor([[1, 4], [3, 2]]), axis=1)
    tensor([4, 3])
    """
    return _extreme("max", x, axis, keepdims)


@method()
@explains_arguments
def min(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The smallest value over some axes, or NaN if there is one. Ties share the gradient evenly.

    >>> mg.min(mg.tensor([3, 1, 2]))
    tensor(1)
    """
    return _extreme("min", x, axis, keepdims)


def count_nonzero(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """How many values are not zero, over some axes; by default, all."""
    return sum(astype(x, BOOL), axis, keepdims)


@method()
@explains_arguments
def any(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether some value is true, over some axes; by default, all."""
    return count_nonzero(x, axis, keepdims) > 0


@method()
@explains_arguments
def all(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether every value is true, over some axes; by default, all."""
    return ~any(~astype(x, BOOL), axis, keepdims)


def _position(primitive: str, x: TensorLike, axis: int | None, keepdims: bool) -> Tensor:
    x = as_tensor(x).detach()
    if axis is None:
        return reshape(_position(primitive, flatten(x), 0, False), (1,) * (x.ndim * keepdims))
    axis = axis_of(axis, x.ndim)
    winners = (x == _extreme(primitive, x, axis, True)) | (x != x)
    size = x.shape[axis]
    places = positions(size, x.backend, INT32 if size < 2**31 else INT64)
    places = reshape(places, size, *[1] * (x.ndim - axis - 1))
    return astype(min(where(winners, places, size), axis, keepdims), INT64)


@method()
@explains_arguments
def argmax(x: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Where the first largest value is, along an axis or in the flattened tensor.

    >>> mg.argmax(mg.tensor([[1, 4], [3, 2]]), axis=1)
    tensor([1, 0])
    """
    return _position("max", x, axis, keepdims)


@method()
@explains_arguments
def argmin(x: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Where the first smallest value is, along an axis or in the flattened tensor.

    >>> mg.argmin(mg.tensor([3, 1, 2]))
    tensor(1)
    """
    return _position("min", x, axis, keepdims)


def _pairs(x: Tensor, axis: int, neutral: int) -> tuple[Tensor, Tensor]:
    """The entries at even and at odd positions, with `neutral` to complete the last pair."""
    x = border(x, axis, 0, x.shape[axis] % 2, neutral)
    return along(x, axis, slice(0, None, 2)), along(x, axis, slice(1, None, 2))


@method()
@explains_arguments
def prod(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The product over some axes. It is taken in pairs, so gradients of any order are right at zeros.

    >>> mg.prod(mg.tensor([2, 3, 4]))
    tensor(24)
    """
    x = _countable(x)
    axes = axes_of(axis, x.ndim)
    shape = reduced_shape(x.shape, axes, keepdims)
    others = [i for i in range(x.ndim) if i not in axes]
    x = reshape(transpose(x, (*axes, *others)), _count(x, axes), *shape)
    if not len(x):
        return sum(x, 0) + 1
    while len(x) > 1:
        even, odd = _pairs(x, 0, 1)
        x = even * odd
    return reshape(x, shape)


@method()
@explains_arguments
def cumsum(x: TensorLike, axis: int | None = None) -> Tensor:
    """Running totals along an axis, or along the flattened tensor.

    >>> mg.cumsum(mg.tensor([1, 2, 3]))
    tensor([1, 3, 6])
    """
    x = _countable(flatten(x) if axis is None else x)
    axis = axis_of(axis or 0, x.ndim)

    def from_the_end(g: Tensor, y: Tensor) -> Tensor:
        backwards = slice(None, None, -1)
        return along(cumsum(along(g, axis, backwards), axis), axis, backwards)

    return attach(_running_sums(x, axis), (x,), (from_the_end,))


@numpy_shortcut(lambda x, axis: x.cumsum(axis, FLOAT64 if x.dtype.kind == "f" else None).astype(x.dtype, copy=False))
def _running_sums(x: Tensor, axis: int) -> Tensor:
    return _running(add, 0, x, axis)


@method()
def cumprod(x: TensorLike, axis: int | None = None) -> Tensor:
    """Running products along an axis, or along the flattened tensor. Gradients of any order are right at zeros."""
    x = _countable(flatten(x) if axis is None else x)
    axis = axis_of(axis or 0, x.ndim)
    return _running(multiply, 1, x, axis) if x.requires_grad else _running_products(x, axis)


@numpy_shortcut(np.cumprod)
def _running_products(x: Tensor, axis: int) -> Tensor:
    return _running(multiply, 1, x, axis)


def _running(combine: Callable[[Tensor, Tensor], Tensor], neutral: int, x: Tensor, axis: int) -> Tensor:
    """Running sums or products, in log(n) rounds: those of the pairs give the odd places, and they the even ones."""
    if x.shape[axis] < 2:
        return x
    even, odd = _pairs(x, axis, neutral)
    at_odd = _running(combine, neutral, combine(even, odd), axis)
    at_even = combine(border(along(at_odd, axis, slice(-1)), axis, 1, 0, neutral), even)
    shape = (*x.shape[:axis], 2 * even.shape[axis], *x.shape[axis + 1 :])
    return along(reshape(stack([at_even, at_odd], axis + 1), shape), axis, slice(x.shape[axis]))


def _only_axis(x: TensorLike, axis: int | None) -> int:
    if axis is None and np.ndim(x) > 1:
        raise ValueError(f"give an axis to run along in shape {np.shape(x)}, or flatten the tensor")
    return axis_of(axis or 0, np.ndim(x) or 1)


def cumulative_sum(x: TensorLike, axis: int | None = None, include_initial: bool = False) -> Tensor:
    """`cumsum`, after a first 0 if `include_initial` is set. Only a vector may go without an axis."""
    return border(cumsum(x, axis), _only_axis(x, axis), int(include_initial), 0, 0)


def cumulative_prod(x: TensorLike, axis: int | None = None, include_initial: bool = False) -> Tensor:
    """`cumprod`, after a first 1 if `include_initial` is set. Only a vector may go without an axis."""
    return border(cumprod(x, axis), _only_axis(x, axis), int(include_initial), 0, 1)


def diff(x: TensorLike, n: int = 1, axis: int = -1, prepend: TensorLike = None, append: TensorLike = None) -> Tensor:
    """Each entry along an axis less the one before it, `n` times over, once `prepend` and `append` are joined on.

    >>> mg.diff(mg.tensor([1, 4, 9]))
    tensor([3, 5])
    """
    x = as_tensor(x)
    axis = axis_of(axis, x.ndim)
    if n < 0:
        raise ValueError(f"diff takes an n of 0 or more, not {n}")
    if n and not (prepend is None and append is None):
        parts = together(part for part in (prepend, x, append) if part is not None)
        edge = reduced_shape(x.shape, (axis,))
        x = concatenate([part if part.shape else broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        later, earlier = along(x, axis, slice(1, None)), along(x, axis, slice(-1))
        x = later ^ earlier if x.dtype is BOOL else later - earlier
    return x


@in_formulas(lambda x, axes: CPU.max(x, axes, True) if x.size else 0)
def largest(x: Tensor, axis: Axes) -> Tensor:
    """The maximum as a constant to shift or scale by; zero if there is nothing to compare."""
    if 0 in x.shape:
        return filled((), 0, x.dtype, x.backend)
    return apply("max", (x,), (), (axes_of(axis, len(x.shape)), True))


@explains_arguments
def norm(x: TensorLike, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)`: by default the Euclidean length. Its gradient at zero is zero.

    An `ord` (any number from 1 to infinity) applies along one axis.

    >>> mg.norm(mg.tensor([3.0, 4.0]))
    tensor(5.)
    """
    x = floating(x)
    axes = axes_of(axis, x.ndim)
    if ord is not None and (isinstance(ord, str) or ord < 1 or len(axes) != 1):
        raise ValueError(f"norm takes an ord of 1 or more along one axis, not {ord!r} along axes {axes}")
    if ord == math.inf:
        return max(abs(x), axes, keepdims)
    unit = largest(abs(x), axes)  # in this unit no power overflows or vanishes
    unit = where(unit < math.inf, maximum(unit, np.finfo(x.dtype).tiny), 1)
    x = x / unit
    ord = 2 if ord is None else ord
    is_euclidean = not isinstance(ord, Tensor) and ord == 2
    length = sqrt(sum(x * x, axes, True)) if is_euclidean else sum(abs(x) ** ord, axes, True) ** (1 / ord)
    return reshape(length * unit, reduced_shape(x.shape, axes, keepdims))
