"""Batches of rows, for loops of one's own."""

import math
from collections.abc import Iterator
from typing import Any

from minigrad.autodiff import Tensor, random
from minigrad.autodiff.mode import mode
from minigrad.autodiff.operands import TensorLike, as_tensor
from minigrad.autodiff.ops.indexing import take_rows
from minigrad.nn.checks import count_of

GATHERED_AT_ONCE = 2**15  # elements: few enough to stay in cache


def batches(
    *arrays: TensorLike, batch_size: int = 32, shuffle: bool = False, drop_last: bool = False, device: str | None = None
) -> Iterator[Any]:
    """One epoch: the same rows of each array, as a tuple of tensors, or as one tensor if there is one array.

    The last batch may be short, unless `drop_last` is set. Each call shuffles anew, as each epoch of `fit` does.

    >>> [(xb.tolist(), yb.tolist()) for xb, yb in mg.data.batches([1, 2, 3], [4, 5, 6], batch_size=2)]
    [([1, 2], [4, 5]), ([3], [6])]
    """
    batch_size = count_of("batch_size", batch_size)
    tensors = [as_tensor(array) if device is None else as_tensor(array).to(device) for array in arrays]
    if len({x.shape[:1] for x in tensors}) != 1 or not tensors[0].shape:
        raise ValueError(f"batches needs arrays with equal numbers of rows, not shapes {[x.shape for x in tensors]}")
    rows = tensors[0].shape[0]
    order = random.permutation(rows, tensors[0].backend.name) if shuffle else None
    used = rows - rows % batch_size if drop_last else rows
    columns = [_batches_of(x, order, used, batch_size) for x in tensors]
    return zip(*columns, strict=True) if len(columns) > 1 else columns[0]


def _batches_of(x: Tensor, order: Tensor | None, rows: int, size: int) -> Iterator[Tensor]:
    """Rows are gathered for several batches at once, unless each batch needs a graph of its own."""
    dtype, backend = x.dtype, x.backend
    if order is not None and order.backend is not backend:
        order = order.to(x.device)
    if x.history is not None or mode.hook is not None:
        for start in range(0, rows, size):
            yield x[start : start + size] if order is None else take_rows(x, order[start : start + size])
        return
    span = size * (GATHERED_AT_ONCE // (size * math.prod(x.shape[1:]) + 1) + 1)
    for first in range(0, rows, span):
        count = min(span, rows - first)
        part = slice(first, first + count)
        block = x.array[part, ...] if order is None else backend.take(x.array, order.array[part])
        for start in range(0, count, size):
            yield Tensor(block[start : start + size if start + size < count else count, ...], dtype, backend)
