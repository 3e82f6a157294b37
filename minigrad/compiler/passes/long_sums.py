"""Cutting a long reduction into pieces, which fit the cache and which threads can share.

The pieces depend on shapes alone, so no result depends on the number of threads.
"""

import math
from dataclasses import replace

from minigrad.compiler.program import Expression, Kernel, Tile, View
from minigrad.ir.graph import Node

PIECE_BYTES = 2**18  # of the operands of one piece
LEAST_TERMS = 256
FEW_PIECES = 4  # an axis with fewer positions is cut only if there is no other
LEAST_GAIN = 4  # the operands are at least this many times as large as all partial results together


def is_long(reduction: Node) -> bool:
    return math.prod(reduction.args[0].shape) >= LEAST_TERMS * math.prod(reduction.shape)


def choose_pieces(kernel: Kernel) -> tuple[int, int] | None:
    """The reduced axis to cut, and the length of a piece along it."""
    views = [view for view in kernel.inner.loads.values() if view.buffer and not kernel.picks_rows(view)]
    if not views:
        return None
    assert kernel.reduction is not None
    size = sum(map(kernel.bytes_of, views))
    results = math.prod(kernel.shape[: kernel.kept]) * kernel.reduction.dtype.itemsize
    count = min(size // PIECE_BYTES, size // (LEAST_GAIN * results))
    large = [view.strides for view in views if 2 * LEAST_GAIN * kernel.bytes_of(view) > size] or [views[0].strides]
    strides = [min([abs(each[axis]) for each in large]) for axis in range(len(kernel.shape))]
    axis = max(range(kernel.kept, len(kernel.shape)), key=lambda a: (min(kernel.shape[a], FEW_PIECES), strides[a]))
    is_read_once = all(strides[: kernel.kept])
    if count < 2 or (is_read_once and max(strides) in strides[: kernel.kept]):
        return None
    extent = kernel.shape[axis]
    best = math.ceil(extent / count)
    even = [length for length in range(best // 2 + 1, min(2 * best, extent // 2) + 1) if not extent % length]
    return axis, min(even, key=lambda length: abs(length - best), default=best)


def pieces(kernel: Kernel, axis: int, length: int, place: int) -> list[Kernel]:
    """A kernel for the whole pieces, and one for any that is left. They are along a new kept axis, at `place`.

    The kernels have no stores yet.
    """
    whole, rest = divmod(kernel.shape[axis], length)
    kernels = []
    for first, count, size in [(0, whole, length), (whole, 1, rest)][: 1 + (rest > 0)]:
        shape = (*kernel.shape[:place], count, *kernel.shape[place:axis], size, *kernel.shape[axis + 1 :])
        loads = {}
        for node, (buffer, old, offset, *_) in kernel.inner.loads.items():
            strides = [*old[:place], old[axis] * length * (count > 1), *old[place:]]
            strides[axis + 1] *= size > 1  # no view moves along an axis of size 1
            loads[node] = View(buffer, tuple(strides), offset + old[axis] * length * first)
        inner, outer = Expression(kernel.inner.nodes, loads), Expression([*kernel.reductions], {})
        kernels.append(
            replace(kernel, shape=shape, kept=kernel.kept + 1, outer=outer, stores={}, inner=inner, tile=Tile())
        )
    return kernels
