"""A loop with a tiny body as one kernel, whose carries stay in registers.

Each array of the body is taken apart into single elements. If the loop has rows, they lie along the vectors.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from minigrad.backends import Shape
from minigrad.compiler.passes.loop_rows import Rows
from minigrad.compiler.passes.rewriter import Rewriter
from minigrad.compiler.passes.tiling import instructions, work
from minigrad.compiler.program import Expression, Kernel, Machine, Recurrence, Tile, View, likely_steps
from minigrad.ir.graph import SCANNED, Loop, Node, in_order
from minigrad.ir.primitives import COMBINERS, ELEMENTWISE

MOST_INSTRUCTIONS = 2000  # for one row; LLVM's time grows faster than a kernel's length
MOST_ON_A_GPU = 600  # with more, a row is sooner done by many threads
THROUGH_MEMORY = 12  # what it adds to each op, in instructions, if the body is made of kernels


def fits_registers(rows: Rows, machine: Machine) -> bool:
    nodes = rows.body.nodes
    if any(x.op in ("loop", "scatter_add") or (x.op == "take" and not _is_in_memory(x.args[0], rows)) for x in nodes):
        return False
    moved = [x for x in nodes if x.settings == SCANNED] + rows.body.outputs + list(rows.body.updates)
    per_row = sum(work(x) // (rows.size if x in rows.axes else 1) for x in nodes if x.op != "concat")
    per_row += sum(math.prod(_row_shape(x, rows)) for x in moved)
    if not machine.vector_bytes:
        return per_row <= MOST_ON_A_GPU
    lanes = machine.vector_bytes // 4
    as_kernels = sum(max(work(x) / lanes, instructions([x])) + THROUGH_MEMORY for x in nodes if work(x))
    return per_row <= MOST_INSTRUCTIONS and per_row * math.ceil(rows.size / lanes) <= 1.5 * as_kernels


def _is_in_memory(node: Node, rows: Rows) -> bool:
    return node.op == "input" and node not in rows.body.updates


def _row_shape(node: Node, rows: Rows) -> Shape:
    return tuple([1 if axis == rows.axes.get(node) else size for axis, size in enumerate(node.shape)])


def recurrence_kernel(
    loop: Loop, rows: Rows, args: Sequence[View], results: Sequence[View | None], machine: Machine
) -> Kernel:
    """The kernel's axes are the rows, if there are any, and the steps. A result that nothing reads has no view."""
    body, parts = rows.body, _Elements(rows, dict(zip(rows.body.inputs, args, strict=True)))
    stores: dict[Node, View] = {}
    each_step: list[Node] = []
    for number, (node, view) in enumerate(zip([*body.updates, *body.outputs], results, strict=True)):
        is_stacked = number >= len(body.updates)
        if view is None:
            continue
        for index, element in zip(np.ndindex(_row_shape(node, rows)), parts.of(node), strict=True):
            store = Node("store", (element,), (), (), node.dtype)
            stores[store] = parts.element_view(node, view, index, is_stacked)
            each_step += [store] * is_stacked
    carries = {
        carry: following
        for node, value in body.updates.items()
        for carry, following in zip(parts.of(node), parts.of(value), strict=True)
    }
    nodes = in_order([*carries, *carries.values(), *each_step], parts.tables)
    before = {x: parts.loads[x] for x in nodes if x.op == "input" and x.settings != SCANNED}
    nodes = [x for x in nodes if x not in before]
    inner = Expression(nodes, {x: parts.loads[x] for x in nodes if x in parts.loads})
    shape = (rows.size, loop.length) if rows.axes else (loop.length,)
    kernel = Kernel("recurrence", shape, len(shape) - 1, Expression(list(before), before), stores, inner)
    kernel.recurrence = Recurrence(carries, loop.reverse, loop.counted)
    if rows.axes:
        lanes = machine.lanes(max([x.dtype.itemsize for x in nodes if x.dtype.kind == "f"], default=4), rows.size)
        kernel.tile = Tile(0, lanes, min(lanes, rows.size))
    kernel.cost = kernel.items * likely_steps(loop) * instructions(nodes)
    return kernel


class _Elements:
    """For each node of a body, the elements of one row, as nodes with no axes."""

    def __init__(self, rows: Rows, views: dict[Node, View]) -> None:
        self.rows, self.views, self.rewriter = rows, views, Rewriter()
        self.loads: dict[Node, View] = {}
        self.tables: set[Node] = set()
        self.elements: list[Node] = []
        self.numbers: dict[Node, np.ndarray] = {}  # of a node's elements, in its shape, so that NumPy can move them
        body = rows.body
        whole = {*body.updates, *body.updates.values(), *body.outputs}
        whole.update(arg for node in body.nodes for arg in node.args[node.op == "take" :])  # a table may be large
        for node in body.nodes:
            if node in whole:
                self.numbers[node] = self.split(node, _row_shape(node, rows))

    def of(self, node: Node) -> list[Node]:
        return [self.elements[number] for number in self.numbers[node].flat]

    def element_view(self, node: Node, view: View, index: Sequence[int], is_stacked: bool) -> View:
        per_step, *strides = view.strides if is_stacked else (0, *view.strides)
        per_row = strides[self.rows.axes[node]] if node in self.rows.axes else 0
        offset = view.offset + sum(place * stride for place, stride in zip(index, strides, strict=True))
        return View(view.buffer, (per_row, per_step) if self.rows.axes else (per_step,), offset)

    def split(self, node: Node, shape: Shape) -> np.ndarray:
        if node.op == "reshape":
            return self.numbers[node.args[0]].reshape(shape)
        if node.op == "view":
            places = np.indices(shape)
            index = tuple([start + (0 if axis is None else step * places[axis]) for axis, start, step in node.settings])
            return np.broadcast_to(self.numbers[node.args[0]][index], shape)
        if node.op == "windows":
            (axis, gap), source = node.settings, self.numbers[node.args[0]]
            return np.stack([source.take(np.arange(shape[axis + 1]) + i * gap, axis) for i in range(shape[0])])
        if node.op == "concat":
            axis = node.settings[0]
            parts = [self.numbers[x].reshape(*shape[:axis], -1, *shape[axis + 1 :]) for x in node.args]
            return np.concatenate(parts, axis)
        first = len(self.elements)
        self.elements += self.computed(node, shape)
        return np.arange(first, len(self.elements)).reshape(shape)

    def computed(self, node: Node, shape: Shape) -> list[Node]:
        op, dtype, rewriter = node.op, node.dtype, self.rewriter
        if op in ("input", "take"):
            return [(self.load if op == "input" else self.take)(node, index) for index in np.ndindex(shape)]
        if op == "full":
            return [rewriter.full((), node.settings[1], dtype)] * math.prod(shape)
        if op in ELEMENTWISE:
            return [rewriter.elementwise(op, args, dtype) for args in zip(*map(self.of, node.args), strict=True)]

        def combine(a: Node, b: Node) -> Node:
            return rewriter.elementwise(COMBINERS[op], (a, b), dtype)

        terms = np.moveaxis(self.numbers[node.args[0]], node.settings, range(-len(node.settings), 0))
        return [
            functools.reduce(combine, [self.elements[i] for i in row]) for row in terms.reshape(math.prod(shape), -1)
        ]

    def load(self, node: Node, index: Sequence[int]) -> Node:
        element = Node("input", (), node.settings, (), node.dtype)
        self.loads[element] = self.element_view(node, self.views[node], index, node.settings == SCANNED)
        return element

    def take(self, node: Node, index: Shape) -> Node:
        table, picks = node.args
        self.tables.add(table)
        element = Node("take", (table, self.elements[self.numbers[picks][index]]), (), (), node.dtype)
        columns = index[len(index) + 1 - len(table.shape) :]
        view = self.element_view(table, self.views[table], (0, *columns), table.settings == SCANNED)
        self.loads[element] = view._replace(strides=(*view.strides, self.views[table].strides[-len(table.shape)]))
        return element
