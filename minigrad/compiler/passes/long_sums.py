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
GPU_TERMS, GPU_RESULTS = 8192, 2048  # on a GPU, a sum of more terms is cut unless it has so many results
GPU_PIECE = 1024  # terms, and also the most pieces


def is_long(reduction: Node) -> bool:
    return reduction.args[0].size >= LEAST_TERMS * reduction.size


def cut_to_fill_a_gpu(kernel: Kernel) -> tuple[int, int] | None:
    """The reduced axis to cut, and the length of a piece along it; or None, to leave the kernel whole."""
    results, terms = math.prod(kernel.shape[: kernel.kept]), math.prod(kernel.shape[kernel.kept :])
    if terms <= GPU_TERMS or results >= GPU_RESULTS:
        return None
    axis = max(range(kernel.kept, len(kernel.shape)), key=kernel.shape.__getitem__)
    return axis, math.ceil(kernel.shape[axis] / min(terms // GPU_PIECE, GPU_PIECE))


def cut_to_fit_a_cache(kernel: Kernel) -> tuple[int, int] | None:
    """Likewise for a CPU."""
    views = [view for view in kernel.inner.loads.values() if view.buffer and not kernel.picks_rows(view)]
    if not views:
        return None
    size = sum(map(kernel.bytes_of, views))
    results = math.prod(kernel.shape[: kernel.kept]) * kernel.reductions[0].dtype.itemsize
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


def pieces(kernel: Kernel, axis: int, length: int) -> list[Kernel]:
    """A kernel for the whole pieces, and one for any that is left. They have a new first axis, and no stores yet."""
    whole, rest = divmod(kernel.shape[axis], length)
    kernels = []
    for first, count, size in [(0, whole, length), (whole, 1, rest)][: 1 + (rest > 0)]:
        shape = (count, *kernel.shape[:axis], size, *kernel.shape[axis + 1 :])
        loads = {}
        for node, (buffer, old, offset, *_) in kernel.inner.loads.items():
            strides = [old[axis] * length * (count > 1), *old]
            strides[axis + 1] *= size > 1  # no view moves along an axis of size 1
            loads[node] = View(buffer, tuple(strides), offset + old[axis] * length * first)
        inner, outer = Expression(kernel.inner.nodes, loads), Expression([*kernel.reductions], {})
        kernels.append(
            replace(kernel, shape=shape, kept=kernel.kept + 1, outer=outer, stores={}, inner=inner, tile=Tile())
        )
    return kernels
