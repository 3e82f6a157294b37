"""NumPy's indexing, on slices and one gather of rows."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from minigrad.autodiff.core import Tensor, attach, method
from minigrad.autodiff.mode import mode
from minigrad.autodiff.operands import BOOL, INT64, TensorLike, apply, as_tensor, leaf_types, on_device_of, positions
from minigrad.autodiff.ops.arithmetic import require, where
from minigrad.autodiff.ops.creation import tensor
from minigrad.autodiff.ops.shapes import axis_of, border, broadcast_to, reshape, transpose, window
from minigrad.backends import Shape


class Taken(NamedTuple):
    """A gradient that is zero but for some rows of `as_table(x, axes)`."""

    axes: Shape
    rows: Tensor
    grad: Tensor


def as_table(x: Tensor, axes: Shape) -> Tensor:
    """`x` with these axes moved to the front, and made one."""
    rest = [axis for axis in range(x.ndim) if axis not in axes]
    return reshape(transpose(x, *axes, *rest), math.prod(x.shape[i] for i in axes), *[x.shape[i] for i in rest])


def take_rows(x: Tensor, rows: Tensor, axes: Shape = (0,)) -> Tensor:
    """`as_table(x, axes)[rows]`, for a one-dimensional int64 `rows` that is known to be in range."""
    taken = apply("take", (x if axes == (0,) else as_table(x, axes), rows), dtype=x.dtype)
    return attach(taken, (x,), (lambda g, y: Taken(axes, rows, g),))


def add_rows(x: Tensor, rows: Tensor, size: int) -> Tensor:
    """`size` rows of zeros, with each `x[i]` added to row `rows[i]`."""
    return apply("scatter_add", (x, rows), (lambda g, y: take_rows(g, rows),), (size,), x.dtype)


def _out_of_range(index: int, axis: int, size: int) -> IndexError:
    return IndexError(f"index {index} is out of range for axis {axis} of size {size}")


def checked_index(x: Tensor, axis: int, index: Any) -> Tensor:
    """An integer index as an int64 tensor, in range and counted from the front."""
    size = x.shape[axis]
    rows = on_device_of(x, index)
    if not size and rows.size:
        raise _out_of_range(rows.flatten()[0].item(), axis, size)
    given, rows = rows, rows.astype(INT64)
    lowest = 0 if given.dtype.kind == "u" else -size  # a huge unsigned index turns negative in the cast
    require((rows >= lowest) & (rows < size), given, lambda value: _out_of_range(value, axis, size))
    return where(rows < 0, rows + size, rows)


def _entry(entry: Any) -> Any:
    """One entry of a key as None, an ellipsis, a slice, an int, an integer array or a NumPy mask."""
    if entry is None or entry is Ellipsis or isinstance(entry, slice) or type(entry) is int:
        return entry
    if isinstance(entry, np.integer):
        return operator.index(entry)
    if isinstance(entry, np.ndarray) and entry.dtype.kind in "iu":  # under `jit`, its values must not be read
        return entry
    if not isinstance(entry, Tensor) or entry.dtype is BOOL:  # the result's shape depends on a mask's values
        entry = np.asarray(entry)
        entry = entry if entry.size or entry.dtype == BOOL else entry.astype(INT64)
    if entry.dtype.kind not in "biu":
        raise IndexError(f"an index must hold integers or truth values, not {entry.dtype}")
    return entry


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, np.ndarray) and entry.dtype == BOOL


@method("__getitem__")
def index(x: TensorLike, key: Any) -> Tensor:
    x = as_tensor(x)
    entries = [_entry(entry) for entry in (key if isinstance(key, tuple) else (key,))]
    used = sum(e.ndim if _is_mask(e) else e is not None and e is not Ellipsis for e in entries)
    if used > x.ndim or sum(entry is Ellipsis for entry in entries) > 1:
        raise IndexError(f"too many indices for a tensor of shape {x.shape}")

    ranges = [range(size) for size in x.shape]
    shape: list[int] = []  # after slicing, with the new axes and without those that an int picks from
    arrays: dict[int, Tensor] = {}  # by the axis of that shape which each indexes
    picking: list[int] = []  # the entries that are ints or arrays, by their place in the key
    start = axis = 0
    for place, entry in enumerate(entries):
        if entry is None:
            shape.append(1)
        elif entry is Ellipsis:
            shape += x.shape[axis : axis + x.ndim - used]
            axis += x.ndim - used
        elif isinstance(entry, slice):
            if isinstance(entry.start, Tensor) and mode.hook is not None:
                x, entry = mode.hook.moving_slice(x, entry, axis)
                ranges[axis] = range(x.shape[axis])
            ranges[axis] = ranges[axis][entry]
            shape.append(len(ranges[axis]))
            axis += 1
        else:
            start = start if picking else len(shape)
            picking.append(place)
            if type(entry) is int:
                if not -x.shape[axis] <= entry < x.shape[axis]:
                    raise _out_of_range(entry, axis, x.shape[axis])
                ranges[axis] = ranges[axis][entry : entry + 1 or None]
                axis += 1
            elif _is_mask(entry):
                if entry.shape != x.shape[axis : axis + entry.ndim]:
                    raise IndexError(f"a mask of shape {entry.shape} does not fit shape {x.shape} at axis {axis}")
                arrays[len(shape)] = as_tensor(np.flatnonzero(entry), INT64, x.backend)
                shape.append(entry.size)
                axis += entry.ndim
            else:
                arrays[len(shape)] = checked_index(x, axis, entry)
                shape.append(x.shape[axis])
                axis += 1
    x = reshape(window(x, ranges), *shape, *x.shape[axis:])
    if not arrays:
        return x
    adjacent = picking[-1] - picking[0] == len(picking) - 1  # if not, NumPy puts the picked axes first
    return _gather(x, arrays, start if adjacent else 0)


def _gather(x: Tensor, arrays: dict[int, Tensor], start: int) -> Tensor:
    """Index some axes with arrays that broadcast together, and put their shape at axis `start`."""
    shapes = [array.shape for array in arrays.values()]
    try:
        picked = np.broadcast_shapes(*shapes)
    except ValueError:
        raise IndexError(f"index arrays of shapes {' and '.join(map(str, shapes))} do not broadcast") from None
    first, *others = arrays
    rows = arrays[first]
    for axis in others:
        rows = rows * x.shape[axis] + arrays[axis]
    taken = take_rows(x, rows.flatten(), tuple(arrays))
    result = reshape(taken, (*picked, *taken.shape[1:]))
    order = list(range(len(picked), result.ndim))
    order[start:start] = range(len(picked))
    return transpose(result, order)


def slice_at(x: TensorLike, start: TensorLike, length: int, axis: int = 0) -> Tensor:
    """The `length` entries of an axis from `start` on, which must all exist.

    `start` may be an integer tensor, such as the counter of a loop, and the slice is then compiled like any other op.

    >>> mg.slice_at(mg.arange(10), mg.tensor(4), 3)
    tensor([4, 5, 6])
    """
    x = as_tensor(x)
    axis, start = axis_of(axis, x.ndim), as_tensor(start, backend=x.backend)
    size = x.shape[axis]
    if start.shape or start.dtype.kind not in "iu":
        raise IndexError(f"a slice starts at one integer, not at {start.dtype} of shape {start.shape}")
    if not 0 <= operator.index(length) <= size:
        raise IndexError(f"a slice of length {length} does not fit axis {axis} of size {size}")

    def outside(value: int) -> IndexError:
        return IndexError(f"a slice of length {length} from {value} does not fit axis {axis} of size {size}")

    first = start.astype(INT64)
    require((first >= 0) & (first <= size - length), start, outside)
    return _gather(x, {axis: positions(length, x.backend) + first}, axis)


def pad(x: TensorLike, pad_width: Any, mode: Any = "constant", constant_values: Any = 0) -> Tensor:
    """`x` with a border, as `np.pad` makes it. The modes are constant, edge, reflect, symmetric and wrap.

    `pad_width` is one width, one (before, after) pair, or a pair for each axis.

    >>> mg.pad(mg.tensor([1, 2]), (1, 2))
    tensor([0, 1, 2, 0, 0])
    """
    x = as_tensor(x)
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise ValueError(f"pad's mode is constant, edge, reflect, symmetric or wrap, not {mode!r}")
    widths = np.broadcast_to(np.asarray(pad_width), (x.ndim, 2)).tolist()
    if Tensor in leaf_types(constant_values):
        values = broadcast_to(tensor(constant_values, dtype=x.dtype, device=x.device), (x.ndim, 2))
    else:
        values = np.broadcast_to(constant_values, (x.ndim, 2)).tolist()
    for axis, ((before, after), (first, last)) in enumerate(zip(widths, values, strict=True)):
        if min(before, after) < 0:
            raise ValueError(f"pad widths cannot be negative, as in {pad_width}")
        if mode != "constant":
            x = x[(slice(None),) * axis + (np.pad(np.arange(x.shape[axis]), (before, after), mode),)]
        elif not isinstance(first, Tensor) and first == last:
            x = border(x, axis, before, after, first)
        else:
            x = border(border(x, axis, before, 0, first), axis, 0, after, last)
    return x
