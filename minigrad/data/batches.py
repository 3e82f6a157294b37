"""Batches of rows, for loops of one's own."""

from collections.abc import Iterator
from typing import Any

from minigrad.autodiff import Tensor, random
from minigrad.autodiff.indexing import take_rows
from minigrad.autodiff.mode import mode
from minigrad.autodiff.operands import TensorLike, as_tensor
from minigrad.nn.checks import count_of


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
    rows = len(tensors[0])
    if shuffle:
        order = random.permutation(rows, tensors[0].device)
        tensors = [take_rows(x, order.to(x.device)) for x in tensors]
    starts = range(0, rows - batch_size + 1 if drop_last else rows, batch_size)
    parts = [slice(start, min(start + batch_size, rows)) for start in starts]
    columns = [_pieces(x, parts) for x in tensors]
    return zip(*columns, strict=True) if len(columns) > 1 else columns[0]


def _pieces(x: Tensor, parts: list[slice]) -> Iterator[Tensor]:
    if x.requires_grad or mode.tracer is not None:
        return (x[part] for part in parts)
    return (Tensor(x.array[part, ...], x.dtype, x.backend) for part in parts)  # much quicker than general indexing
