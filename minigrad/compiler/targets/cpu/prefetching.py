"""Asking early for cache lines that another core has, so that they pass while the arithmetic goes on."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import Any

from minigrad.compiler.codegen.ir import Code, Value
from minigrad.compiler.codegen.kernels import Emitter
from minigrad.compiler.codegen.memory import Cursor, prefetch
from minigrad.compiler.program import ALIGNMENT, Expression, Kernel, LoopRegion, Machine, MemoryBuffer, Task

FETCHED_BYTES = 2**18  # a larger buffer would push too much else out of a core's cache


def read_by_all(tasks: Sequence[Task]) -> list[MemoryBuffer]:
    """The small buffers, such as weights, that all items of these regions read. A kernel would wait for each line."""
    regions = [task for task in tasks if isinstance(task, LoopRegion)]
    found = [x for region in regions for task in region.tasks for x in task.reads if x not in region.windows]
    return [x for x in dict.fromkeys(found) if x.bytes <= FETCHED_BYTES]


def passed_on(tasks: Sequence[Task]) -> set[MemoryBuffer]:
    """The buffers that a task reads and does not write, as regions see them too. Other cores may hold their lines."""
    read = {buffer for task in tasks for buffer in set(task.reads).difference(task.writes)}
    regions = [task for task in tasks if isinstance(task, LoopRegion)]
    return read | {inner for region in regions for inner, window in region.windows.items() if window.buffer in read}


def claim_tile(
    code: Code,
    kernel: Kernel,
    machine: Machine,
    pointers: Mapping[MemoryBuffer, str],
    item: Value,
    buffers: Container[MemoryBuffer | None],
) -> None:
    """Before a tile of a product is summed, ask for the lines of these buffers that it will store to."""
    if stores := {node: view for node, view in kernel.stores.items() if view.buffer in buffers}:
        only_stores = replace(kernel, reduction=None, outer=Expression([], {}), stores=stores)
        _Claimer(code, only_stores, machine, pointers).item(item)


class _Claimer(Emitter):
    def finish(self, cursor: Cursor, width: int, *_: Any) -> None:
        code, tile = self.code, self.tile
        assert tile.axis is not None and tile.row_axis is not None
        with code.loop(0, tile.rows) as loop:
            for view, row in cursor.moved(tile.row_axis, loop.index).addresses.items():
                assert view.buffer is not None
                line = ALIGNMENT // view.buffer.dtype.itemsize
                straddles = view.strides[tile.row_axis] % line != 0
                for column in [*range(0, width, line), *[width - 1] * straddles]:
                    prefetch(code, row.moved(code, column * view.strides[tile.axis]).pointer(code), to_write=True)
