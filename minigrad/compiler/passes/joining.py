"""From the axes of a node to those of its kernel: as few as memory allows, and in the order of memory."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from minigrad.backends import Shape
from minigrad.compiler.passes import strides as layout
from minigrad.compiler.passes.tiling import is_product
from minigrad.compiler.program import Kernel, Machine

FULL_ROW = 64  # on a GPU: an axis so long keeps neighbouring threads together in memory

JoinedAxes: TypeAlias = list[int]  # the axes of a node that are one axis of its kernel


def unjoined(strides: Shape, joined: Sequence[JoinedAxes], shape: Shape) -> Shape:
    """From the strides for a kernel's kept axes, those for its node's."""
    found = {
        axis: stride * math.prod([shape[inner] for inner in axes[i + 1 :]])
        for axes, stride in zip(joined, strides, strict=False)
        for i, axis in enumerate(axes)
    }
    return tuple([found[axis] for axis in range(len(shape))])


def _size(shape: Shape, axes: JoinedAxes) -> int:
    return math.prod([shape[axis] for axis in axes])


def _in_order(kept: list[JoinedAxes], kernel: Kernel, all_strides: list[Shape], machine: Machine) -> list[JoinedAxes]:
    """Kept axes in the order of memory, with a product's batch axes first. Items and results follow that order.

    On a GPU, neighbouring threads lie along the last axis, and a product's tile has the last two.
    """
    kept = sorted(kept, key=lambda axes: -max([abs(strides[axes[-1]]) for strides in all_strides], default=0))
    if not is_product(kernel):
        return kept
    moves = {axes[-1]: [view.strides[axes[-1]] != 0 for view in kernel.inner.loads.values()] for axes in kept}
    kept.sort(key=lambda axes: not all(moves[axes[-1]]))
    if not machine.vector_bytes:
        steps = max(kernel.inner.loads.values(), key=kernel.bytes_of).strides
        last = max(
            kept, key=lambda axes: (min(_size(kernel.shape, axes), FULL_ROW), steps[axes[-1]] == 1, steps[axes[-1]])
        )
        beside = max(kept, key=lambda axes: _size(kernel.shape, axes) * (moves[axes[-1]] != moves[last[-1]]))
        kept.sort(key=lambda axes: (axes is last, axes is beside))
    return kept


def join_axes(kernel: Kernel, machine: Machine) -> list[JoinedAxes]:
    """Merge the axes that every view of the kernel walks as one. Returns the old axes of each new one."""
    tables = (kernel.inner.loads, kernel.outer.loads, kernel.stores)
    shape, all_strides = kernel.shape, [view.strides for table in tables for view in table.values()]
    kept = layout.joinable(range(kernel.kept), shape, all_strides)
    kept = _in_order(kept, kernel, all_strides, machine) if len(kept) > 2 else kept
    joined = kept + layout.joinable(range(kernel.kept, len(shape)), shape, all_strides)
    kernel.shape, kernel.kept = tuple([_size(shape, axes) for axes in joined]), len(kept)
    for table in tables:
        for node, view in table.items():
            table[node] = view._replace(
                strides=(*[view.strides[axes[-1]] for axes in joined], *view.strides[len(shape) :])
            )
    return joined
