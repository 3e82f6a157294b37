"""Copies that put values where a kernel can reach them quickly: transposed, or packed into panels."""

import math
from collections.abc import Iterable

from minigrad.backends import DType, Shape
from minigrad.compiler.passes.strides import arranged
from minigrad.compiler.passes.tiling import is_product, rows_vary, transposing_cost
from minigrad.compiler.program import Expression, Kernel, Machine, MemoryBuffer, Task, Tile, View
from minigrad.ir.graph import Node

# An operand of a matrix product is packed if it has this many bytes, and each element is used this many times.
PACKED_BYTES, PACKED_USES = 2**19, 256


class Copies:
    """Adds the kernels that make the copies to a list."""

    def __init__(self, machine: Machine, kernels: list[Task], fixed: Iterable[MemoryBuffer | None]) -> None:
        self.machine, self.kernels = machine, kernels
        self.fixed = set(fixed)  # in a loop, the buffers that no step changes: their copies are made only once
        self.panels: dict[tuple[object, ...], MemoryBuffer] = {}
        self.made: dict[tuple[object, ...], tuple[MemoryBuffer, dict[int, int]]] = {}

    def prepare_loads(self, kernel: Kernel) -> None:
        """Point the loads of a tiled kernel at copies, where that helps."""
        axis = kernel.tile.axis
        for part in (kernel.inner, kernel.outer):
            for node, view in part.loads.items():
                if axis is not None and self.can_turn(kernel, node, view, axis):
                    part.loads[node] = self.turned(kernel, node, view, axis)
        if is_product(kernel) and kernel.tile.rows > 1 and (kernel.kept, len(kernel.shape)) == (2, 3) and axis != 2:
            kernel.inner.loads = {node: self.packed(kernel, node, view) for node, view in kernel.inner.loads.items()}

    def can_turn(self, kernel: Kernel, node: Node, view: View, axis: int) -> bool:
        """Whether a view does not lie along `axis`, and a transposing copy would help."""
        if not self.machine.vector_bytes or not view.buffer or view.strides[axis] in (0, 1) or 1 not in view.strides:
            return False
        if kernel.picks_rows(view):
            return node.op == "take" and not node.args[0].is_table and not rows_vary(node, axis, kernel)
        return True

    def turning_cost(self, kernel: Kernel, node: Node, view: View, axis: int) -> float | None:
        if not self.can_turn(kernel, node, view, axis):
            return None
        extents = _extents(kernel, node, view)
        if view.buffer in self.fixed or (_key(view, extents, axis) in self.made and node not in kernel.stores):
            return 0
        along = extents[view.strides.index(1)]
        return transposing_cost(tuple(extents.values()), along, extents[axis], self.machine, node.dtype.itemsize)

    def turned(self, kernel: Kernel, node: Node, view: View, axis: int) -> View:
        """The same values in a copy that lies along `axis`. Kernels that want the same copy share it."""
        extents = _extents(kernel, node, view)
        key = _key(view, extents, axis)
        if key not in self.made:
            old, sizes = tuple([view.strides[a] for a in extents]), tuple(extents.values())
            order = sorted(range(len(old)), key=lambda i: (old[i] == view.strides[axis], -abs(old[i])))
            lanes = self.machine.lanes(node.dtype.itemsize, extents[axis])
            new, size = arranged(sizes, order, lanes, node.dtype.itemsize)
            buffer = MemoryBuffer(node.dtype, size)
            source = View(view.buffer, old, view.offset)
            self.kernels.append(self.transposer(sizes, source, View(buffer, new, 0, True), node.dtype))
            if view.buffer in self.fixed:
                self.fixed.add(buffer)
            self.made[key] = buffer, dict(zip(old, new, strict=True))
        buffer, renamed = self.made[key]
        return View(buffer, tuple([renamed.get(stride, 0) for stride in view.strides]))

    def transposer(self, shape: Shape, source: View, target: View, dtype: DType) -> Kernel:
        along, across = source.strides.index(1), target.strides.index(1)
        rows, lanes = (self.machine.lanes(dtype.itemsize, shape[axis]) for axis in (along, across))
        tile = Tile(across, lanes, min(lanes, shape[across]), along, min(rows, shape[along]))
        cost = transposing_cost(shape, shape[along], shape[across], self.machine, dtype.itemsize)
        return Kernel("transpose", shape, len(shape), *_copying(source, target, dtype), tile=tile, cost=cost)

    def packed(self, kernel: Kernel, node: Node, view: View) -> View:
        """An operand of a matrix product; if it is large and much used, a copy that each tile reads in sequence."""
        tile, shape, depth = kernel.tile, kernel.shape, kernel.shape[2]
        own = int(view.strides[1] != 0)
        is_worth_it = shape[own] * depth * node.dtype.itemsize >= PACKED_BYTES and shape[1 - own] >= PACKED_USES
        is_worth_it |= view.buffer in self.fixed and own == tile.axis
        if not (is_worth_it and view.buffer and view.strides[2] > 1 == view.strides[own]) or view.strides[1 - own]:
            return view
        if own == tile.row_axis:
            return self.turned(kernel, node, view, 2)
        width = math.ceil(tile.width / tile.lanes) * tile.lanes
        key = (view.buffer, view.offset, view.strides[2], depth, shape[own], tile.width)
        is_new = key not in self.panels
        buffer = self.panels.setdefault(key, MemoryBuffer(node.dtype, kernel.counts[own] * depth * width))
        source, target = view._replace(strides=(view.strides[2], 1)), View(buffer, (width, 1), 0, True, depth * width)
        packer = Kernel("map", (depth, shape[own]), 2, *_copying(source, target, node.dtype))
        packer.tile, packer.cost = Tile(1, tile.lanes, tile.width), 4 * buffer.size / tile.lanes
        self.kernels += [packer] * is_new
        return target._replace(strides=(1 - own, own, width))


def _copying(source: View, target: View, dtype: DType) -> tuple[Expression, dict[Node, View]]:
    node = Node("load", (), (), (), dtype)
    return Expression([node], {node: source}), {node: target}


def _extents(kernel: Kernel, node: Node, view: View) -> dict[int, int]:
    """The size of each axis that a view moves along."""
    sizes = (*kernel.shape, *(node.args[0].shape[:1] if kernel.picks_rows(view) else ()))
    return {axis: size for axis, size in enumerate(sizes) if view.strides[axis]}


def _key(view: View, extents: dict[int, int], axis: int) -> tuple[object, ...]:
    return view.buffer, view.offset, view.strides[axis], frozenset((view.strides[a], n) for a, n in extents.items())
