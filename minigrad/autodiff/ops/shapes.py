"""Ops that rearrange elements, and the matrix product."""

import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from minigrad.autodiff.core import Rule, Tensor, method
from minigrad.autodiff.formulas import in_formulas, rule_formula
from minigrad.autodiff.operands import CPU, TensorLike, apply, as_tensor, astype, filled, operand_for, promote
from minigrad.autodiff.ops.arithmetic import multiply_add, pass_through
from minigrad.backends import Shape
from minigrad.hints import explains_arguments

Axes: TypeAlias = int | Sequence[int] | None
Ranges: TypeAlias = tuple[range, ...]  # some positions along each axis


class Sliced(NamedTuple):
    """A gradient that is zero but for one slice."""

    ranges: Ranges
    grad: Tensor


class ProductRules(tuple[Rule, ...]):
    """Marks the rules of a matrix product. They cannot use `chain`, so a NaN gets through even a zero gradient."""


def axis_of(axis: int, ndim: int) -> int:
    """An axis counted from the front."""
    if isinstance(axis, Tensor) and axis.shape:
        raise TypeError("an axis is an integer, not a tensor; use mg.stack([a, b]) to join, or mg.maximum(a, b)")
    if not -ndim <= operator.index(axis) < ndim:
        raise np.exceptions.AxisError(axis, ndim)
    return int(axis) % ndim


def axes_of(axis: Axes, ndim: int) -> Shape:
    """Distinct axes, counted from the front and sorted. None means all."""
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    if not isinstance(axis, tuple | list):
        return (axis_of(axis, ndim),)  # type: ignore[arg-type]
    axes = tuple(sorted({axis_of(one, ndim) for one in axis}))
    if len(axes) < len(axis):
        raise ValueError(f"an axis is repeated in {tuple(axis)}")
    return axes


def _integers(arguments: tuple[Any, ...]) -> Shape:
    """Both `f(2, 3)` and `f((2, 3))`."""
    if len(arguments) == 1 and isinstance(arguments[0], (tuple, list, range, np.ndarray)):
        arguments = tuple(arguments[0])
    return tuple(map(operator.index, arguments))


def as_shape(shape: int | Sequence[int]) -> Shape:
    sizes = _integers((shape,))
    if min(sizes, default=0) < 0:
        raise ValueError(f"a shape cannot have a negative size, as {sizes} has")
    return sizes


@method()
def reshape(x: TensorLike, *given: Any, shape: Any = None) -> Tensor:
    """The same elements, in row-major order, in another shape. One size may be -1, for what is left.

    >>> mg.arange(6).reshape(2, -1).shape
    (2, 3)
    """
    x = as_tensor(x)
    wanted = sizes = _integers(given if shape is None else (shape,))
    count = math.prod(x.shape)
    if sizes.count(-1) == 1 and 0 not in sizes:
        sizes = tuple([count // -math.prod(sizes) if size == -1 else size for size in sizes])
    if math.prod(sizes) != count or (sizes and min(sizes) < 0):
        raise ValueError(f"cannot reshape a tensor of shape {x.shape} to {wanted}")
    return reshaped(x, sizes)


def reshaped(x: Tensor, shape: Shape) -> Tensor:
    """`reshape` to a shape that is known to fit."""
    if shape == x.shape:
        return x
    result = apply("reshape", (x,), (lambda g, y: reshaped(g, x.shape),), (shape,))
    result.activation = x.activation
    return result


@method("ravel")
@method()
@explains_arguments
def flatten(x: TensorLike) -> Tensor:
    x = as_tensor(x)
    return reshaped(x, (math.prod(x.shape),))


@method()
@explains_arguments
def squeeze(x: TensorLike, axis: Axes = None) -> Tensor:
    """`x` without some axes of size 1; by default, all of them."""
    x = as_tensor(x)
    axes = [i for i, size in enumerate(x.shape) if size == 1] if axis is None else axes_of(axis, x.ndim)
    if any(x.shape[i] != 1 for i in axes):
        raise ValueError(f"cannot squeeze axis {axis} of shape {x.shape}, as its size is not 1")
    return reshape(x, [size for i, size in enumerate(x.shape) if i not in axes])


@method()
def transpose(x: TensorLike, *order: Any, axes: Sequence[int] | None = None) -> Tensor:
    """The axes in another order; by default, reversed.

    >>> mg.zeros((2, 3, 4)).transpose(2, 0, 1).shape
    (4, 2, 3)
    """
    x = as_tensor(x)
    given = order if axes is None else (axes,)
    if not given or given[0] is None:
        return _permute(x, tuple(range(x.ndim))[::-1])
    order = tuple(axis_of(axis, x.ndim) for axis in _integers(given))
    if sorted(order) != list(range(x.ndim)):
        advice = f"; to swap two, use x.swapaxes{_integers(given)}" if len(order) == 2 < x.ndim else ""
        raise ValueError(f"{_integers(given)} is not an order of the axes of shape {x.shape}{advice}")
    return x if order == tuple(range(x.ndim)) else _permute(x, order)


def _permute(x: Tensor, order: Shape) -> Tensor:
    return apply("permute_dims", (x,), (lambda g, y: _permute(g, tuple(map(order.index, range(x.ndim)))),), (order,))


def broadcast_to(x: TensorLike, shape: int | Sequence[int]) -> Tensor:
    """`x` repeated to fill a shape, by NumPy's rules.

    >>> mg.broadcast_to(mg.tensor([1, 2]), (2, 2)).shape
    (2, 2)
    """
    x, shape = as_tensor(x), as_shape(shape)
    if x.shape == shape:
        return x
    if x.ndim > len(shape) or any(old not in (1, new) for old, new in zip(x.shape[::-1], shape[::-1], strict=False)):
        raise ValueError(f"cannot broadcast shape {x.shape} to {shape}")
    return apply("broadcast_to", (x,), (pass_through,), (shape,))


def window(x: Tensor, ranges: Sequence[range]) -> Tensor:
    """The elements at one range of positions for each axis."""
    ranges = tuple([range(r[0], r[-1] + (1 if r.step > 0 else -1), r.step) if r else range(0) for r in ranges])
    if ranges == tuple(map(range, x.shape)):
        return x
    return apply("slice", (x,), (lambda g, y: Sliced(ranges, g),), (ranges,))


def along(x: Tensor, axis: int, part: slice) -> Tensor:
    """A slice of one axis."""
    return window(x, [range(size)[part] if i == axis else range(size) for i, size in enumerate(x.shape)])


def border(x: Tensor, axis: int, before: int, after: int, value: TensorLike = 0) -> Tensor:
    """One axis lengthened at both ends with one value."""
    if not before and not after:
        return x
    shapes = [(*x.shape[:axis], size, *x.shape[axis + 1 :]) for size in (before, after)]
    if isinstance(value, Tensor):
        first, last = (broadcast_to(astype(value, x.dtype), shape) for shape in shapes)
    else:
        first, last = (filled(shape, value, x.dtype, x.backend) for shape in shapes)
    return concatenate([first, x, last], axis)


def spaced(x: Tensor, axis: int, gap: int) -> Tensor:
    """One axis spread out, with zeros between its entries, so that they are `gap` apart."""
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if gap == 1 or size < 2:
        return x
    x = border(reshape(x, *before, size, 1, *after), axis + 1, 0, gap - 1)
    return along(reshape(x, *before, size * gap, *after), axis, slice((size - 1) * gap + 1))


def together(tensors: Iterable[TensorLike]) -> list[Tensor]:
    """Operands in one dtype, on one device."""
    parts = list(tensors)
    if not parts:
        raise ValueError("there are no tensors to join")
    widest = as_tensor(next((part for part in parts if isinstance(part, Tensor)), parts[0]))
    parts = [operand_for(widest, part) for part in parts]
    for part in parts:
        widest, _ = promote(widest, part)
    return [astype(part, widest.dtype) for part in parts]


@explains_arguments
def concatenate(tensors: Iterable[TensorLike], axis: int | None = 0) -> Tensor:
    """Tensors joined along an axis that they have.

    >>> mg.concatenate([mg.tensor([1, 2]), mg.tensor([3])])
    tensor([1, 2, 3])
    """
    parts = together(tensors)
    if axis is None:
        return concatenate(map(flatten, parts))
    first = parts[0]
    at = axis_of(axis, first.ndim)
    for part in parts:
        if part.ndim != first.ndim or any(part.shape[i] != first.shape[i] for i in range(first.ndim) if i != at):
            raise ValueError(f"cannot concatenate shapes {first.shape} and {part.shape} along axis {axis}")
    parts = [part for part in parts if part.shape[at] or part.requires_grad] or [first]
    if len(parts) == 1:
        return parts[0]
    edges = itertools.pairwise(itertools.accumulate((part.shape[at] for part in parts), initial=0))
    rules = [lambda g, y, span=span: along(g, at, slice(*span)) for span in edges]
    return apply("concat", parts, rules, (at,))


@explains_arguments
def stack(tensors: Iterable[TensorLike], axis: int = 0) -> Tensor:
    """Tensors of one shape, joined along a new axis.

    >>> mg.stack([mg.tensor([1, 2]), mg.tensor([3, 4])], axis=1).shape
    (2, 2)
    """
    parts = together(tensors)
    shape = parts[0].shape
    for part in parts:
        if part.shape != shape:
            raise ValueError(f"cannot stack shapes {shape} and {part.shape}")
    axis = axis_of(axis, len(shape) + 1)
    return concatenate([reshape(part, *shape[:axis], 1, *shape[axis:]) for part in parts], axis)


@method("__matmul__", "__rmatmul__")
def matmul(a: TensorLike, b: TensorLike) -> Tensor:
    """The matrix product: (..., m, k) by (..., k, n) gives (..., m, n). Vectors and batches are as in NumPy.

    >>> mg.tensor([[1.0, 2.0]]) @ mg.tensor([3.0, 4.0])
    tensor([11.])
    """
    if type(a) is not Tensor or type(b) is not Tensor:
        a, b = promote(a, b)
    left, right = a.shape, b.shape
    if not left or not right or left[-1] != right[-2 if len(right) > 1 else 0]:
        raise ValueError(f"matmul: cannot multiply shapes {left} and {right}")
    if len(left) == len(right) == 2:
        return _product(a, b)
    if len(right) == 1:
        return squeeze(matmul(a, reshape(b, *right, 1)), -1)
    if len(right) == 2:  # one tall product is quicker than a batch of them
        return reshape(_product(reshape(a, math.prod(left[:-1]), left[-1]), b), *left[:-1], right[-1])
    if len(left) == 1:
        return squeeze(matmul(reshape(a, 1, *left), b), -2)
    if any(m != n and 1 not in (m, n) for m, n in zip(left[-3::-1], right[-3::-1], strict=False)):
        raise ValueError(f"matmul: the batch axes of shapes {left} and {right} do not broadcast together")
    return _product(a, b)


def affine(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`x @ weight + bias`, for a matrix of weights that is known to fit."""
    return multiply_add(x, weight, bias, "matmul", _PRODUCT_RULES) if len(x.shape) == 2 else x @ weight + bias


@in_formulas(CPU.matmul)
def _product(a: Tensor, b: Tensor) -> Tensor:
    return apply("matmul", (a, b), _PRODUCT_RULES)


_of_left = rule_formula(lambda ops, g, right: ops.product(g, ops.flip(right)))
_of_right = rule_formula(lambda ops, g, left: ops.product(ops.flip(left), g))
_PRODUCT_RULES = ProductRules((lambda g, y: _of_left(g, y.inputs[1]), lambda g, y: _of_right(g, y.inputs[0])))


@in_formulas(operator.attrgetter("mT"))
def _flip(x: Tensor) -> Tensor:
    """The last two axes swapped."""
    ndim = len(x.shape)
    order = (1, 0) if ndim == 2 else (*range(ndim - 2), ndim - 1, ndim - 2)
    return apply("permute_dims", (x,), (lambda g, y: _flip(g),), (order,))
