"""Picking and summing by tensors of indices."""

import math
from collections.abc import Callable
from typing import Any

from minigrad.autodiff.core import Tensor, method
from minigrad.autodiff.operands import (
    FLOAT64,
    INT64,
    TensorLike,
    as_tensor,
    astype,
    broadcast_shape,
    on_device_of,
    positions,
)
from minigrad.autodiff.ops.arithmetic import require, where
from minigrad.autodiff.ops.indexing import add_rows, checked_index, take_rows
from minigrad.autodiff.ops.shapes import as_shape, axis_of, flatten, reshaped


def _integers(name: str, x: Tensor) -> Tensor:
    if x.dtype.kind not in "iu" and x.size:
        raise ValueError(f"{name} takes integers as indices, not {x.dtype}; cast them with .astype('int64')")
    return x if x.size else astype(x, INT64)


def _ids(name: str, given: Tensor, count: int) -> Tensor:
    """Numbers of classes or groups as int64, checked to be from 0 to `count` - 1."""
    ids = astype(_integers(name, given), INT64)
    message = f"{name} with a count of {count} takes ids from 0 to {count - 1}"
    require((ids >= 0) & (ids < count), given, lambda value: IndexError(f"{message}, not {value}"))
    return ids


def gathered(x: Tensor, places: Tensor) -> Tensor:
    """The entries of the flattened `x` at int64 places that are known to be in range."""
    return reshaped(take_rows(reshaped(x, (x.size,)), reshaped(places, (places.size,))), places.shape)


def bisect(table: Tensor, starts: Tensor, size: int, is_passed: Callable[[Tensor], Tensor]) -> Tensor:
    """Binary search in the flattened table: the first of `size` places from each start where `is_passed` fails."""
    places = starts
    while size > 1:
        middle = places + size // 2
        places = where(is_passed(gathered(table, middle)), middle, places)
        size -= size // 2
    return places + astype(is_passed(gathered(table, places)), INT64) if size else places


def taken_along(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """`take_along_axis`, for int64 indices that are known to be in range and to fit."""
    stride = math.prod(x.shape[axis + 1 :])
    places = indices if stride == 1 else indices * stride
    for other, size in enumerate(x.shape):
        if other != axis and size != 1:
            starts = positions(size, x.backend) * math.prod(x.shape[other + 1 :])
            places = places + reshaped(starts, (size, *[1] * (x.ndim - other - 1)))
    return gathered(x, places)


@method()
def take(x: TensorLike, indices: TensorLike, axis: int | None = None) -> Tensor:
    """The entries at some indices along an axis, or of the flattened tensor.

    >>> mg.take(mg.tensor([[1, 2], [3, 4]]), [1], axis=1).tolist()
    [[2], [4]]
    """
    x = flatten(x) if axis is None else as_tensor(x)
    return x[(slice(None),) * axis_of(axis or 0, x.ndim) + (_integers("take", on_device_of(x, indices)),)]


def take_along_axis(x: TensorLike, indices: TensorLike, axis: int | None = -1) -> Tensor:
    """From each line of `x` along an axis, the entries at the matching line of `indices`. Other axes broadcast.

    >>> mg.take_along_axis(mg.tensor([[1, 2], [3, 4]]), [[1], [0]]).tolist()
    [[2], [3]]
    """
    x = flatten(x) if axis is None else as_tensor(x)
    indices, axis = _integers("take_along_axis", on_device_of(x, indices)), axis_of(axis or 0, x.ndim)
    if indices.ndim != x.ndim:
        raise ValueError(f"indices of shape {indices.shape} need as many axes as shape {x.shape}; add one with None")
    broadcast_shape("take_along_axis", (*x.shape[:axis], 1, *x.shape[axis + 1 :]), indices.shape)
    return taken_along(x, checked_index(x, axis, indices), axis)


def one_hot(ids: TensorLike, count: int, dtype: Any = "float32") -> Tensor:
    """For each id from 0 to `count` - 1, a row of `count` zeros with a one at that place.

    >>> mg.one_hot([2, 0], 3).tolist()
    [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    (count,) = as_shape(count)
    ids = _ids("one_hot", as_tensor(ids), count)
    return astype(reshaped(ids, (*ids.shape, 1)) == positions(count, ids.backend), dtype)


def segment_sum(values: TensorLike, ids: TensorLike, count: int) -> Tensor:
    """`count` sums: number `k` is that of the `values[i]` whose `ids[i]` is `k`. The ids may come in any order.

    >>> mg.segment_sum([1.0, 2.0, 4.0], [2, 0, 2], 3)
    tensor([2., 0., 5.])
    """
    values, (count,) = as_tensor(values), as_shape(count)
    ids = _ids("segment_sum", on_device_of(values, ids), count)
    if values.shape[: ids.ndim] != ids.shape:
        raise ValueError(f"segment_sum needs an id for each row, not ids of shape {ids.shape} for {values.shape}")
    rows, ids = reshaped(values, (ids.size, *values.shape[ids.ndim :])), flatten(ids)
    if rows.dtype.kind == "f":
        return add_rows(rows, ids, count)
    total: Any = 0
    for shift in (44, 22, 0):  # the primitive adds floats, in which sums of 22 bits at a time are exact
        bits = (astype(rows, INT64) >> shift) & (2**22 - 1)
        total = total * 2**22 + astype(add_rows(astype(bits, FLOAT64), ids, count), INT64)
    return astype(total, rows.dtype) if rows.dtype.itemsize == 8 else total
