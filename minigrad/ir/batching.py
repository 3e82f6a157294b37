"""Batching rules: each does a primitive for all members of a `vmap` in one go, by other primitives.

A rule gets a `Call`, then the primitive's arguments. An array that differs between members has them along an extra
first axis, and so has the result. The settings are those of one member.
"""

import math
from typing import Any, NamedTuple

from minigrad.ir.types import INT64, Array, Shape


class Call(NamedTuple):
    run: Any  #: what has the primitives as methods
    op: str
    size: int  #: the number of members
    batched: list[bool]  #: for each array, whether it has the members' axis; one at least has


def elementwise(call: Call, *arguments: Any) -> Array:
    arrays, settings = arguments[: len(call.batched)], arguments[len(call.batched) :]
    return getattr(call.run, call.op)(*_lined_up(call, arrays), *settings)


def reduction(call: Call, x: Array, axes: Shape, keepdims: bool) -> Array:
    return getattr(call.run, call.op)(x, _shifted(axes), keepdims)


def reshape(call: Call, x: Array, shape: Shape) -> Array:
    return call.run.reshape(x, (call.size, *shape))


def broadcast_to(call: Call, x: Array, shape: Shape) -> Array:
    return call.run.broadcast_to(_widened(call.run, x, len(shape)), (call.size, *shape))


def permute_dims(call: Call, x: Array, axes: Shape) -> Array:
    return call.run.permute_dims(x, (0, *_shifted(axes)))


def slice(call: Call, x: Array, ranges: tuple[range, ...]) -> Array:
    return call.run.slice(x, (range(call.size), *ranges))


def concat(call: Call, *arrays_then_axis: Any) -> Array:
    *arrays, axis = arrays_then_axis
    parts = [
        x if batched else repeated(call.run, x, call.size) for x, batched in zip(arrays, call.batched, strict=True)
    ]
    return call.run.concat(*parts, axis + 1)


def matmul(call: Call, a: Array, b: Array) -> Array:
    """Where all members share a matrix, one tall product is quicker than a batch of them."""
    run = call.run
    if not call.batched[1] and len(b.shape) == 2:
        tall = run.reshape(a, (math.prod(a.shape[:-1]), a.shape[-1]))
        return run.reshape(run.matmul(tall, b), (*a.shape[:-1], b.shape[-1]))
    if not call.batched[0] and len(a.shape) == 2:
        product = matmul(call._replace(batched=[True, False]), _swapped(run, b, -2), _swapped(run, a, -2))
        return _swapped(run, product, -2)
    return (run.multiply if a.shape[-1] == 1 else run.matmul)(*_lined_up(call, (a, b)))


def take(call: Call, x: Array, rows: Array) -> Array:
    run = call.run
    if not call.batched[1]:
        return _swapped(run, run.take(_swapped(run, x, 0), rows), 0)
    if call.batched[0]:
        taken = run.take(_merged(run, x), _all_rows(call, rows, x.shape[1], apart=True))
    else:
        taken = run.take(x, _all_rows(call, rows, x.shape[0], apart=False))
    return run.reshape(taken, (*rows.shape, *taken.shape[1:]))


def scatter_add(call: Call, x: Array, rows: Array, size: int) -> Array:
    run = call.run
    if not call.batched[1]:
        return _swapped(run, run.scatter_add(_swapped(run, x, 0), rows, size), 0)
    x = x if call.batched[0] else repeated(run, x, call.size)
    sums = run.scatter_add(_merged(run, x), _all_rows(call, rows, size, apart=True), call.size * size)
    return run.reshape(sums, (call.size, size, *x.shape[2:]))


def _all_rows(call: Call, rows: Array, size: int, apart: bool) -> Array:
    """The members' rows of a table of `size`, end to end. If `apart`, each has its own table, after the one before.

    A member that has left a `while_loop` goes unchecked, so the rows are clipped to the table.
    """
    run = call.run
    rows = run.minimum(run.maximum(rows, run.full((), 0, INT64)), run.full((), size - 1, INT64))
    if apart:
        starts = run.multiply(run.arange(call.size, INT64), run.full((), size, INT64))
        rows = run.add(rows, run.reshape(starts, (call.size, 1)))
    return _merged(run, rows)


def repeated(run: Any, x: Array, count: int) -> Array:
    """The same array for every member."""
    return run.broadcast_to(x, (count, *x.shape))


def _lined_up(call: Call, arrays: tuple[Array, ...]) -> list[Array]:
    """The arrays in shapes that broadcast together, with the members' axis ahead of all others."""
    pairs = list(zip(arrays, call.batched, strict=True))
    ndim = max([len(x.shape) - batched for x, batched in pairs])
    return [_widened(call.run, x, ndim) if batched else x for x, batched in pairs]


def _widened(run: Any, x: Array, ndim: int) -> Array:
    """`x` with new axes of size 1 behind the first, so that each member has `ndim`."""
    missing = ndim + 1 - len(x.shape)
    return run.reshape(x, (x.shape[0], *[1] * missing, *x.shape[1:])) if missing else x


def _merged(run: Any, x: Array) -> Array:
    return run.reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:]))


def _swapped(run: Any, x: Array, axis: int) -> Array:
    """`x` with this axis and the next in each other's place."""
    order = list(range(len(x.shape)))
    order[axis], order[axis + 1] = order[axis + 1], order[axis]
    return run.permute_dims(x, tuple(order))


def _shifted(axes: Shape) -> Shape:
    return tuple([axis + 1 for axis in axes])
