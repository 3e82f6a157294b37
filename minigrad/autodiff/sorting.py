"""Sorting and searching. Equal entries keep their order, and NaN counts as larger than any number."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from minigrad.autodiff.core import Tensor, method
from minigrad.autodiff.loops import scan
from minigrad.autodiff.operands import (
    BOOL,
    INT32,
    INT64,
    TensorLike,
    as_tensor,
    astype,
    filled,
    floating,
    positions,
    promote,
)
from minigrad.autodiff.ops.arithmetic import chain, clip, require, where
from minigrad.autodiff.ops.arranging import flip, moveaxis
from minigrad.autodiff.ops.gathering import bisect, gathered, take, taken_along
from minigrad.autodiff.ops.indexing import take_rows
from minigrad.autodiff.ops.reductions import summed
from minigrad.autodiff.ops.shapes import axis_of, border, broadcast_to, flatten, reshaped, together
from minigrad.autodiff.ops.shortcuts import numpy_shortcut
from minigrad.hints import explains_arguments

MOST_COUNTED = 256  # entries in a line: up to here, comparing all pairs is quicker than a sorting network
MOST_PICKED = 100  # of the largest entries: up to here, picking them one by one is quicker than sorting
MOST_COMPARED = 64  # members of a set: up to here, comparing with each is quicker than searching


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def _is_below(a: Any, b: Any) -> Any:
    return ~(b <= a) & (a == a) if a.dtype.kind == "f" else a < b


def _goes_first(a: Tensor, place_of_a: Tensor, b: Tensor, place_of_b: Tensor) -> Tensor:
    return _is_below(a, b) | (~_is_below(b, a) & (place_of_a < place_of_b))


def _order_by_counting(x: Tensor) -> Tensor:
    """An entry's place in its sorted line is the number of entries that go before it."""
    places = positions(x.shape[-1], x.backend, INT32)
    column = reshaped(places, (len(places), 1))
    before = _goes_first(x[..., None], column, x[..., None, :], places)
    ranks = summed(astype(before, INT32), (x.ndim - 1,), False)
    return summed(where(ranks[..., None] == places, column, 0), (x.ndim - 1,), False)


def _order_by_network(x: Tensor) -> Tensor:
    """Batcher's bitonic network: in each round, each entry meets a partner, and the two are put in order."""
    size = x.shape[-1]
    levels = (size - 1).bit_length()
    # To merge two sorted runs, entries first meet their mirror images, and then partners ever closer.
    rounds = [flips for top in range(levels) for flips in (2 ** (top + 1) - 1, *[2**bit for bit in range(top)][::-1])]
    x, rows = moveaxis(x, -1, 0), positions(size, x.backend)
    column = (size, *[1] * (x.ndim - 1))

    def meet(lines: tuple[Tensor, Tensor], flips: Tensor) -> tuple[Any, None]:
        partners = where((rows ^ flips) < size, rows ^ flips, rows)
        values, places = lines
        other_values, other_places = take_rows(values, partners), take_rows(places, partners)
        swaps = _goes_first(other_values, other_places, values, places) ^ reshaped(partners < rows, column)
        return (where(swaps, other_values, values), where(swaps, other_places, places)), None

    places = broadcast_to(reshaped(astype(rows, INT32), column), x.shape)
    (_, places), _ = scan(meet, (x, places), as_tensor(rounds, INT64, x.backend))
    return moveaxis(places, 0, -1)


@numpy_shortcut(lambda x: x.argsort(kind="stable"))
def _order(x: Tensor) -> Tensor:
    """The indices that sort each line along the last axis."""
    x = astype(x, INT32) if x.dtype is BOOL else x
    return astype(_order_by_counting(x) if x.shape[-1] <= MOST_COUNTED else _order_by_network(x), INT64)


@method()
@explains_arguments
def argsort(
    x: TensorLike, axis: int | None = -1, *, descending: bool = False, stable: bool = True, kind: str | None = None
) -> Tensor:
    """The indices that sort `x` along an axis, or flattened. Equal entries keep their order.

    That holds whatever `stable` and `kind` say: they are there for code that was written for NumPy.

    >>> mg.argsort(mg.tensor([3.0, 1.0, 2.0]))
    tensor([1, 2, 0])
    """
    x, axis = (flatten(x), 0) if axis is None else (as_tensor(x), axis)
    lines = moveaxis(x.detach(), axis, -1)
    order = x.shape[axis] - 1 - flip(_order(flip(lines, -1)), -1) if descending else _order(lines)
    return moveaxis(order, -1, axis)


@explains_arguments
def sort(
    x: TensorLike, axis: int | None = -1, *, descending: bool = False, stable: bool = True, kind: str | None = None
) -> Tensor:
    """`x` in order along an axis, or flattened. NaN counts as the largest value.

    >>> mg.sort(mg.tensor([3.0, 1.0, 2.0]), descending=True)
    tensor([3., 2., 1.])
    """
    x, axis = (flatten(x), 0) if axis is None else (as_tensor(x), axis)
    axis = axis_of(axis, x.ndim)
    if x.requires_grad or descending:
        return taken_along(x, argsort(x, axis, descending=descending), axis)
    return _sorted(x, axis)


@numpy_shortcut(np.sort)
def _sorted(x: Tensor, axis: int) -> Tensor:
    return taken_along(x, argsort(x, axis), axis)


@explains_arguments
def topk(x: TensorLike, k: int, axis: int = -1) -> TopK:
    """The `values` and `indices` of the `k` largest entries along an axis, from the largest down.

    >>> mg.topk(mg.tensor([1.0, 5.0, 3.0]), 2)
    TopK(values=tensor([5., 3.]), indices=tensor([1, 2]))
    """
    x = as_tensor(x)
    axis = axis_of(axis, x.ndim)
    if not 0 <= operator.index(k) <= x.shape[axis]:
        raise ValueError(f"topk takes a k from 0 to {x.shape[axis]}, the size of axis {axis}, not {k}")
    indices = moveaxis(_largest(moveaxis(x, axis, -1), int(k)), -1, axis)
    return TopK(taken_along(x, indices, axis), indices)


def _numpy_largest(x: np.ndarray, k: int) -> np.ndarray:
    """All entries above the least that is kept, and the first of those equal to it."""
    if not k:
        return np.zeros((*x.shape[:-1], 0), INT64)
    least = np.partition(x, -k)[..., -k, None]
    above, kept = _is_below(least, x), ~_is_below(x, least)
    if np.count_nonzero(kept) > k * least.size:
        kept = above | (kept & ((kept & ~above).cumsum(-1) <= k - above.sum(-1, keepdims=True)))
    places = (np.flatnonzero(kept) % x.shape[-1]).reshape(*x.shape[:-1], k)[..., ::-1]
    return np.take_along_axis(places, np.take_along_axis(x, places, -1).argsort(kind="stable"), -1)[..., ::-1]


@numpy_shortcut(_numpy_largest)
def _largest(x: Tensor, k: int) -> Tensor:
    """The indices of the `k` largest entries in each line along the last axis."""
    if x.dtype is BOOL or not 0 < k <= MOST_PICKED:
        return argsort(x, descending=True)[..., :k]
    size, places = x.shape[-1], positions(x.shape[-1], x.backend, INT32)
    lowest = filled((), -math.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min, x.dtype, x.backend)

    def pick(free: Tensor, _: None) -> tuple[Tensor, Tensor]:
        best = where(free, x, lowest).max(-1, keepdims=True)
        place = where(free & ~_is_below(x, best), places, size).min(-1)
        return free & (places != place[..., None]), place

    _, picked = scan(pick, filled(x.shape, True, BOOL, x.backend), length=k)
    return astype(moveaxis(picked, 0, -1), INT64)


@numpy_shortcut(np.searchsorted)
def _search(line: Tensor, values: Tensor, side: str) -> Tensor:
    def is_passed(entry: Tensor) -> Tensor:
        return _is_below(entry, values) if side == "left" else ~_is_below(values, entry)

    return bisect(line, filled(values.shape, 0, INT64, values.backend), len(line), is_passed)


@method()
def searchsorted(x: TensorLike, values: TensorLike, side: str = "left", sorter: TensorLike = None) -> Tensor:
    """Where each of `values` would go in the sorted vector `x`: to the "left" or "right" of entries equal to it.

    >>> mg.searchsorted(mg.tensor([1.0, 2.0, 3.0]), [2.0, 2.5])
    tensor([1, 2])
    """
    x, values = promote(x, values)
    if x.ndim != 1 or side not in ("left", "right"):
        raise ValueError(f"searchsorted takes a vector and the side 'left' or 'right', not {x.shape} and {side!r}")
    return _search(x if sorter is None else take(x, sorter), values, side)


@numpy_shortcut(np.isin)
def _isin(x: Tensor, members: Tensor) -> Tensor:
    if members.size <= MOST_COMPARED:
        return (x == reshaped(members, (members.size, *[1] * x.ndim))).any(0)
    line = sort(members, None)
    return gathered(line, _search(line[:-1], x, "left")) == x


def isin(x: TensorLike, test_elements: TensorLike, *, invert: bool = False) -> Tensor:
    """Whether each entry of `x` is among `test_elements`; with `invert`, whether it is not."""
    found = _isin(*promote(x, test_elements))
    return ~found if invert else found


def interp(x: TensorLike, xp: TensorLike, fp: TensorLike, left: TensorLike = None, right: TensorLike = None) -> Tensor:
    """The broken line through the points (`xp`, `fp`), at `x`. Beyond its ends it is level, or `left` and `right`.

    >>> mg.interp([0.5, 3.0], [0.0, 1.0], [10.0, 20.0])
    tensor([15., 20.])
    """
    x, xp, fp = map(floating, together([x, xp, fp]))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(f"interp takes vectors xp and fp of one length, at least 1, not {xp.shape} and {fp.shape}")
    widths = xp[1:] - xp[:-1]
    require(~(widths < 0), xp[1:], lambda value: ValueError(f"xp must rise, but falls to {value}; sort the points"))
    slopes = (fp[1:] - fp[:-1]) / widths
    slopes = border(slopes, 0, 0, 1, slopes[-1] if slopes.size else 0)
    knots = clip(_search(xp, x, "right") - 1, 0)
    line = gathered(fp, knots) + chain(gathered(slopes, knots), x - gathered(xp, knots))
    line = where(x < xp[0], fp[0] if left is None else left, line)
    return where(x > xp[-1], fp[-1] if right is None else right, where(x != x, x, line))
