"""From a loop node to one kernel, if its body is tiny, or else to a region of the program."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from minigrad.backends import Shape
from minigrad.compiler.passes import strides as layout
from minigrad.compiler.passes.loop_registers import fits_registers, recurrence_kernel
from minigrad.compiler.passes.loop_rows import Rows, find_rows, resized
from minigrad.compiler.passes.row_blocks import Blocks
from minigrad.compiler.passes.schedule import in_phases, place_scratch
from minigrad.compiler.passes.tiling import INTERLEAVED, work
from minigrad.compiler.program import (
    Kernel,
    LoopRegion,
    Machine,
    MemoryBuffer,
    Task,
    View,
    Window,
    likely_steps,
)
from minigrad.ir.graph import SCANNED, Graph, Loop, Node
from minigrad.ir.types import UINT8

if TYPE_CHECKING:
    from minigrad.compiler.passes.lower import Lowering

LOOP_WORTH_SPLITTING = 500_000  # scalar instructions
STEP_WORTH_SHARING = 4_000_000  # likewise: a CPU's threads can share so large a step, which beats a few blocks of rows
FEW_BLOCKS, MOST_BLOCKS = 4, 128
LEAST_SHARE = 0.75  # of the work must have the rows, as each block repeats the rest
WELL_FILLED = 0.7  # of the lanes: an array whose last axis fills fewer may be laid along another


def lower_loop(outer: Lowering, node: Node, results: dict[int, Node]) -> None:
    """Add the loop to the outer kernels, and give a view to each of its `results` that is read."""
    (loop,) = node.settings
    if isinstance(loop, Blocks):
        return _lower_blocks(outer, node, results)
    rows, machine = find_rows(loop.body), outer.machine
    in_registers = fits_registers(rows, machine)
    args = [outer.in_memory(arg, as_dense=loop.is_rerun and not in_registers) for arg in node.args]
    views: list[View | None] = [None] * (len(rows.body.updates) + len(rows.body.outputs))
    for number, inside in enumerate([*rows.body.updates, *rows.body.outputs]):
        if number in results or loop.is_rerun:
            steps = () if number < len(rows.body.updates) else (loop.length,)
            views[number] = view = _allocate(inside, machine, steps, rows, in_registers)
            if number in results:
                outer.views[results[number]] = view
    if in_registers:
        outer.tasks.append(recurrence_kernel(loop, rows, args, views, machine))
    else:
        outer.tasks.append(_RegionBuilder(outer, loop, rows, _block_rows(loop, rows, machine)).region(args, views))


def _lower_blocks(outer: Lowering, node: Node, results: dict[int, Node]) -> None:
    """A region of one step. Each block makes its own copies of weights, so that those stay with its thread."""
    (blocks,), machine = node.settings, outer.machine
    body, rows = blocks.body, Rows(blocks.body, blocks.axes, blocks.rows)
    builder = _RegionBuilder(outer, replace(blocks, length=1), rows, blocks.block)
    args = [outer.in_memory(arg, as_dense=False) for arg in node.args]
    inputs = [builder.inside(x, view, False) for x, view in zip(body.inputs, args, strict=True)]
    outputs = []
    for number, y in enumerate(body.outputs):
        result = results[number]
        if y in blocks.axes:
            outer.views[result] = _allocate(result, machine, (), Rows(body, {result: blocks.axes[y]}, blocks.rows))
        else:
            outer.views[result] = _allocate(y, machine, (blocks.length,))
        outputs.append(builder.inside(y, outer.views[result], y not in blocks.axes))
    # What a loop would stack from step to step is stacked from block to block.
    builder.windows = {x: at._replace(per_item=at.per_step, per_step=0) for x, at in builder.windows.items()}
    outer.tasks.append(builder.finish([], type(outer)(body, machine, inputs, outputs).all_groups(), [], {}))


def _allocate(node: Node, machine: Machine, steps: Shape = (), rows: Rows | None = None, across: bool = False) -> View:
    """Memory for a node, or for a stack of some `steps` of it. With `across`, vectors will lie across the rows."""
    lanes, order = max(machine.vector_bytes // 4, 1), list(range(len(node.shape)))
    row_axis = rows.axes.get(node) if rows else None
    filled = [size / (size + -size % lanes) for size in node.shape]  # the share of the lanes, along each axis
    if across:
        order.sort(key=lambda axis: axis == row_axis)
    elif order and filled[-1] < min(WELL_FILLED, max(filled) - 0.1):
        order.append(order.pop(filled.index(max(filled))))
    widest = max(machine.vector_bytes // min(node.dtype.itemsize, 4), 1)  # the most lanes that any kernel stores
    # Past the end of one block of rows lies the next, so that axis can have no padding.
    padded = bool(order) and 2 * node.shape[order[-1]] > widest and order[-1] != row_axis and not across
    strides, size = layout.arranged(node.shape, order, widest if padded else 1, node.dtype.itemsize)
    return View(MemoryBuffer(node.dtype, size * math.prod(steps)), (size,) * len(steps) + strides, 0, padded)


def _block_rows(loop: Loop, rows: Rows, machine: Machine) -> int:
    """The rows that run the loop together. This depends on shapes alone, and not on the number of threads."""
    step = sum(map(work, rows.body.nodes))
    is_short = step * likely_steps(loop) < LOOP_WORTH_SPLITTING
    if loop.is_rerun or not machine.block_rows or rows.share < LEAST_SHARE or is_short:
        return rows.size
    blocks = 2 if 2 * rows.size > machine.block_rows and rows.size > 3 else 1
    while blocks < MOST_BLOCKS and rows.size >= 2 * blocks * machine.block_rows:
        blocks *= 2
    if machine.vector_bytes and blocks <= FEW_BLOCKS and step > STEP_WORTH_SHARING:
        return rows.size
    return math.ceil(rows.size / blocks)


class _RegionBuilder:
    def __init__(self, outer: Lowering, loop: Loop, rows: Rows, block: int) -> None:
        self.outer, self.loop, self.rows, self.block = outer, loop, rows, block
        # A loop inside this one can be split only if there are threads left for it, which a GPU's block has not.
        has_threads = self.block == rows.size and outer.machine.vector_bytes and not loop.is_rerun
        block_rows = outer.machine.block_rows if has_threads else 0
        self.machine = replace(outer.machine, block_rows=block_rows, interleaved=INTERLEAVED)
        self.windows: dict[MemoryBuffer, Window] = {}
        self.outside: set[MemoryBuffer | None] = set()  # buffers of the program around, which the body uses as they are

    def region(self, args: Sequence[View], results: Sequence[View | None]) -> LoopRegion:
        whole = self.rows.body
        body, count = resized(whole, self.rows.axes, self.block), len(whole.updates)
        given = [self.inside(x, view, x.settings == SCANNED) for x, view in zip(whole.inputs, args, strict=True)]
        last = [view and self.inside(x, view, False) for x, view in zip(whole.updates, results[:count], strict=True)]
        stacks = [view and self.inside(y, view, True) for y, view in zip(whole.outputs, results[count:], strict=True)]
        inputs = dict(zip(body.inputs, given, strict=True))
        carries = {x: _allocate(x, self.machine) for x in body.updates}
        carried = {view.buffer for view in carries.values()}

        before = self.copies({x: (inputs[x], view) for x, view in carries.items()})
        step = self.hoisted(self.lower(body, list((inputs | carries).values()), stacks), carried)
        after = self.copies({x: (carries[x], view) for x, view in zip(carries, last, strict=True) if view})
        return self.finish(before, step, after, carries)

    def finish(self, before: list[Task], step: list[Task], after: list[Task], carries: dict[Node, View]) -> LoopRegion:
        """The buffers that each item has to itself become windows on an arena."""
        loop, rows, block = self.loop, self.rows.size, self.block
        first, each, last = (in_phases(tasks, None)[0] for tasks in (before, step, after))
        used = dict.fromkeys(x for phase in (*first, *each, *last) for task in phase for x in task.buffers)
        own = [buffer for buffer in used if buffer not in self.outside and buffer not in self.windows]
        carried = [view.buffer for view in carries.values()]
        size = place_scratch([*first, *each, *last], set(own), set(carried))
        items, step_cost = math.ceil(rows / block), sum(task.cost for task in step)
        arena = MemoryBuffer(UINT8, size * items)
        windows = self.windows | {buffer: Window(arena, buffer.place, per_item=size) for buffer in own}
        count, cost = carried[0] if loop.counted else None, items * likely_steps(loop) * step_cost
        return LoopRegion(
            first, each, last, windows, arena, loop.length, loop.reverse, count, rows, block, cost, step_cost
        )

    def inside(self, node: Node, view: View, is_stacked: bool) -> View:
        """A view of an argument or a result as the body sees it: one step's slice, of one block of rows."""
        assert view.buffer is not None
        per_step, *strides = view.strides if is_stacked else (0, *view.strides)
        per_row = strides[self.rows.axes[node]] if node in self.rows.axes and self.block < self.rows.size else 0
        buffer, itemsize = view.buffer, view.buffer.dtype.itemsize
        if per_step or per_row:
            buffer = MemoryBuffer(buffer.dtype, math.prod(node.shape), buffer.kind)
            self.windows[buffer] = Window(view.buffer, per_row=per_row * itemsize, per_step=per_step * itemsize)
        else:
            self.outside.add(buffer)
        return view._replace(buffer=buffer, strides=tuple(strides))

    def lower(self, graph: Graph, inputs: Sequence[View], outputs: Sequence[View | None]) -> list[Task]:
        return type(self.outer)(graph, self.machine, inputs, outputs, self.outside).all_groups()

    def copies(self, pairs: dict[Node, tuple[View, View]]) -> list[Task]:
        """Kernels that copy each node from the first of its views to the second."""
        sources, targets = ([pair[side] for pair in pairs.values()] for side in (0, 1))
        return self.lower(Graph(list(pairs), list(pairs), {}, []), sources, targets)

    def hoisted(self, step: list[Task], carried: set[MemoryBuffer | None]) -> list[Task]:
        """Move before the loop the copies that each step would make again, such as a transposed weight."""
        writers = Counter(buffer for task in step for buffer in task.writes)
        staying: list[Task] = []
        for task in step:
            is_private = all(writers[x] == 1 and x not in self.windows and x not in carried for x in task.writes)
            if isinstance(task, Kernel) and is_private and self.outside.issuperset(task.reads):
                self.outer.tasks.append(task)
                self.outside.update(task.writes)
            else:
                staying.append(task)
        return staying
