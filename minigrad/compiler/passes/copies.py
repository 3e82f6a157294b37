"""Copies that put values where a kernel can reach them quickly: transposed, or packed into panels."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from minigrad.backends import DType, Shape
from minigrad.compiler.passes.strides import arranged
from minigrad.compiler.passes.tiling import is_product, rows_vary, transposing_cost
from minigrad.compiler.program import Expression, Kernel, Machine, MemoryBuffer, Task, Tile, View
from minigrad.ir.graph import Node

# An operand of a matrix product is packed if it has this many bytes, and each element is used this many times.
PACKED_BYTES, PACKED_USES = 2**19, 256


class _Array(NamedTuple):
    """Some of a buffer, with each element once. Its axes are in order from the fastest."""

    buffer: MemoryBuffer | None
    offset: int
    shape: Shape
    strides: Shape
    along: int  #: the axis that a copy is to lie along


class Copies:
    """Adds the kernels that make the copies to a list."""

    def __init__(self, machine: Machine, kernels: list[Task], fixed: Iterable[MemoryBuffer | None]) -> None:
        self.machine, self.kernels = machine, kernels
        self.fixed = set(fixed)  # in a loop, the buffers that no step changes: their copies are made only once
        self.panels: dict[tuple[object, ...], MemoryBuffer] = {}
        self.made: dict[_Array, View] = {}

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
        if not self.machine.vector_bytes or not view.buffer or view.strides[axis] in (0, 1):
            return False
        if kernel.picks_rows(view) and (node.op != "take" or node.args[0].is_table or rows_vary(node, axis, kernel)):
            return False
        if node in kernel.stores:
            return 1 in view.strides
        array, walks = _seen(kernel, node, view, axis)
        return walks[axis][1] == 1 and 1 in array.strides and array.strides[array.along] != 1

    def turning_cost(self, kernel: Kernel, node: Node, view: View, axis: int) -> float | None:
        if not self.can_turn(kernel, node, view, axis):
            return None
        array, _ = _seen(kernel, node, view, axis)
        if view.buffer in self.fixed or (array in self.made and node not in kernel.stores):
            return 0
        old, new = array.shape[array.strides.index(1)], array.shape[array.along]
        return transposing_cost(array.shape, old, new, self.machine, node.dtype.itemsize)

    def turned(self, kernel: Kernel, node: Node, view: View, axis: int) -> View:
        """The same values in a copy that lies along `axis`. Kernels that want the same copy share it."""
        array, walks = _seen(kernel, node, view, axis)
        if array not in self.made:
            order = sorted(range(len(array.shape)), key=lambda i: (i == array.along, -i))
            lanes = self.machine.lanes(node.dtype.itemsize, array.shape[array.along])
            strides, size = arranged(array.shape, order, lanes, node.dtype.itemsize)
            source = View(view.buffer, array.strides[::-1], array.offset)
            copy = self.made[array] = View(MemoryBuffer(node.dtype, size), strides)
            target = View(copy.buffer, strides[::-1], 0, True)
            self.kernels.append(self.transposer(array.shape[::-1], source, target, node.dtype))
            if view.buffer in self.fixed:
                self.fixed.add(copy.buffer)
        copy = self.made[array]
        new = {a: copy.strides[walked] * step for a, (walked, step) in walks.items()}
        sizes = _sizes(kernel, node, view)
        offset = sum([-stride * (sizes[a] - 1) for a, stride in new.items() if stride < 0])
        return View(copy.buffer, tuple([new.get(a, 0) for a in range(len(sizes))]), offset)

    def transposer(self, shape: Shape, source: View, target: View, dtype: DType) -> Kernel:
        along, across = source.strides.index(1), target.strides.index(1)
        rows, lanes = (self.machine.lanes(dtype.itemsize, shape[axis]) for axis in (along, across))
        tile = Tile(across, lanes, min(lanes, shape[across]), along, min(rows, shape[along]), by_panels=True)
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


def _sizes(kernel: Kernel, node: Node, view: View) -> Shape:
    return (*kernel.shape, *(node.args[0].shape[:1] if kernel.picks_rows(view) else ()))


def _seen(kernel: Kernel, node: Node, view: View, along: int) -> tuple[_Array, dict[int, tuple[int, int]]]:
    """The array that a view looks at; and for each axis that the view moves along, the array's axis and the step.

    Axes that overlap in memory, as a window's cells and places do, become one axis of the array. So do axes that follow
    each other in memory, unless one of them is `along`.
    """
    sizes, offset = _sizes(kernel, node, view), view.offset
    shape: list[int] = []
    strides: list[int] = []
    walks: dict[int, tuple[int, int]] = {}
    for axis in sorted([a for a, stride in enumerate(view.strides) if stride], key=lambda a: abs(view.strides[a])):
        stride, sign = view.strides[axis], -1 if view.strides[axis] < 0 and axis != along else 1
        offset += stride * (sizes[axis] - 1) * (sign < 0)
        step, rest = divmod(stride * sign, strides[-1]) if strides else (0, 0)
        stays_apart = axis == along or (along in walks and walks[along][0] == len(shape) - 1)
        if rest or step < 1 or step > shape[-1] - stays_apart:
            step = 1
            shape.append(1)
            strides.append(stride * sign)
        shape[-1] += step * (sizes[axis] - 1)
        walks[axis] = len(shape) - 1, step * sign
    return _Array(view.buffer, offset, tuple(shape), tuple(strides), walks[along][0]), walks
