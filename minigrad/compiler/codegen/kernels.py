"""A kernel's loops. A target supplies the pointers, and says which items this call is to run."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from minigrad.compiler.codegen.ir import Code, Value
from minigrad.compiler.codegen.loops import each_step, is_last_step
from minigrad.compiler.codegen.memory import Address, Cursor, Lanes, prefetch
from minigrad.compiler.codegen.primitives import LOWERINGS
from minigrad.compiler.codegen.reductions import Reducer
from minigrad.compiler.passes.tiling import rows_vary
from minigrad.compiler.program import ALIGNMENT, Expression, Kernel, Machine, MemoryBuffer, View
from minigrad.ir.graph import Node

AHEAD = 512  # elements
FAR_BYTES = 2**18  # an array so large is not likely to be in a core's own cache


def emit_kernel(
    code: Code,
    kernel: Kernel,
    machine: Machine,
    pointers: Mapping[MemoryBuffer, str],
    first: Any,
    last: Any,
    shared: Container[MemoryBuffer | None] = (),
) -> None:
    """Write the code for the items `range(first, last)`: at least one. With no `last`, just the first.

    Other cores may hold the cache lines of the `shared` buffers, so those are asked for some time before a store.
    """
    emitter = Emitter(code, kernel, machine, pointers)
    emitter.claimed = {node: view for node, view in kernel.stores.items() if view.buffer in shared}
    if last is None:
        return emitter.item(first)
    with code.loop(*((first, last) if kernel.items > 1 else (0, 1))) as loop:
        emitter.item(loop.index)


class Emitter:
    def __init__(self, code: Code, kernel: Kernel, machine: Machine, pointers: Mapping[MemoryBuffer, str]) -> None:
        self.code, self.kernel, self.tile, self.pointers = code, kernel, kernel.tile, pointers
        self.whole = Lanes(code, self.tile.axis, self.tile.lanes, self.tile.lanes, machine.masks)
        self.claimed: dict[Node, View] = {}

    def item(self, number: Value) -> None:
        kernel, tile, code = self.kernel, self.tile, self.code
        counts, axes = kernel.counts, kernel.order
        overlaps = kernel.kind in ("transpose", "recurrence")  # along the vectors too, as it may store twice
        places: dict[int, Value] = {}
        for axis in axes:
            number, places[axis] = (number, number) if axis == axes[-1] else number.divmod(counts[axis])

        origin: dict[int, Value] = {}
        done: Value | int = 0  # the rows of this tile that the tile before it has covered
        for axis, place in places.items():
            size = tile.width if axis == tile.axis else tile.rows if axis == tile.row_axis else 1
            origin[axis] = start = place * size if size > 1 else place
            if kernel.shape[axis] % size and (axis == tile.row_axis or overlaps):
                origin[axis] = start.intrinsic("umin", kernel.shape[axis] - size)  # overlap, not a second tile shape
                done = start - origin[axis]

        def cursor(*tables: Mapping[Node, View]) -> Cursor:
            found = Cursor.start(code, [view for table in tables for view in table.values()], self.pointers)
            for axis, start in origin.items():
                found = found.moved(axis, start)
            for view, address in found.addresses.items():
                if view.panel and tile.axis in places:
                    found.addresses[view] = address.moved(code, places[tile.axis] * (view.panel - tile.width))
            return found

        def body(width: int) -> None:
            if self.claimed and kernel.kind == "reduce" and kernel.across and axes:
                self.prefetch(cursor(self.claimed).moved(axes[-1], self.distance_ahead()), width, to_write=True)
            if kernel.kind == "transpose":
                self.transpose(cursor(kernel.outer.loads, kernel.stores))
            elif kernel.kind == "recurrence":
                self.sweep(cursor(kernel.inner.loads, kernel.outer.loads, kernel.stores), width, self.recur)
            elif kernel.kind == "scatter":
                self.scatter(cursor(kernel.inner.loads, kernel.stores), width)
            else:
                if tile.rows > 1 and kernel.across and (far := self.far_loads()):
                    self.prefetch(cursor(far), width, to_write=False)
                reducer = Reducer(kernel, self.whole, self.evaluate, width) if kernel.reductions else None
                totals = reducer.results(cursor(kernel.inner.loads)) if reducer else []
                self.finish(cursor(kernel.outer.loads, kernel.stores), width, totals, done)

        rest = kernel.shape[tile.axis] % tile.width if tile.axis in places and not overlaps else 0
        if not rest:
            return body(tile.width if kernel.across else 1)
        assert tile.axis is not None
        is_last = places[tile.axis].equals(counts[tile.axis] - 1)
        for condition, width in ((~is_last, tile.width), (is_last, rest)):
            with code.when(condition):
                body(width)

    def distance_ahead(self) -> int:
        """How far along the slowest axis to prefetch for stores. A product's tile is slow enough to need no lead."""
        kernel = self.kernel
        per_position = math.prod(kernel.shape[: kernel.kept]) // kernel.shape[kernel.order[-1]]
        return 0 if self.tile.rows > 1 else math.ceil(AHEAD / per_position)

    def far_loads(self) -> dict[Node, View]:
        """The loads after a tile's sums that are likely to miss the cache, and are not prefetched as stores."""
        kernel = self.kernel
        loads = {node: view for node, view in kernel.outer.loads.items() if not kernel.picks_rows(view)}
        loads = {node: view for node, view in loads.items() if view not in self.claimed.values()}
        return {
            x: view for x, view in loads.items() if self.whole.stride(view) == 1 and kernel.bytes_of(view) >= FAR_BYTES
        }

    def prefetch(self, cursor: Cursor, width: int, to_write: bool) -> None:
        """Ask for what a tile touches after its sums, which then arrives while they are taken."""
        code, tile = self.code, self.tile
        with code.loop(0, tile.rows) as loop:
            for view, address in cursor.moved(tile.row_axis, loop.index).addresses.items():
                assert address.dtype is not None
                line = ALIGNMENT // address.dtype.itemsize
                straddles = tile.row_axis is not None and view.strides[tile.row_axis] % line != 0
                for start in [*range(0, width, line), *[width - 1] * straddles]:
                    prefetch(code, address.moved(code, start * self.whole.stride(view)).pointer(code), to_write)

    def sweep(self, cursor: Cursor, width: int, visit: Callable[[Cursor, Lanes], None]) -> None:
        """Visit each vector across a width: the whole ones in a loop, then the partial one."""
        if not self.kernel.across:
            return visit(cursor, replace(self.whole, axis=None, lanes=1, count=1))
        rest = 0 if self.has_room_past_rows(cursor) else width % self.tile.lanes
        if vectors := math.ceil((width - rest) / self.tile.lanes):
            # LLVM cuts a vector that is several registers wide into registers, and so interleaves their work.
            together = math.ceil(vectors / math.ceil(vectors / self.tile.interleaved))
            wide, left = together * self.tile.lanes, vectors % together * self.tile.lanes
            stop = vectors // together * wide
            with self.code.loop(0, stop, wide) as loop:
                visit(cursor.moved(self.tile.axis, loop.index), replace(self.whole, lanes=wide, count=wide))
            if left:
                visit(cursor.moved(self.tile.axis, stop), replace(self.whole, lanes=left, count=left))
        if rest:
            visit(cursor.moved(self.tile.axis, width - rest), replace(self.whole, count=rest))

    def has_room_past_rows(self, cursor: Cursor) -> bool:
        """Whether a row's last vector may be handled as a whole one: scratch buffers are padded, and arrays are not."""
        return all(view.padded for view in self.kernel.stores.values()) and all(
            not self.kernel.picks_rows(view)
            and self.whole.stride(view) in ((0, 1) if view.buffer.kind == "scratch" else (0,))
            for view in cursor.addresses
            if view.buffer
        )

    def evaluate(
        self, expression: Expression, cursor: Cursor, lanes: Lanes, values: dict[Node, Value], loaded: dict[Any, Value]
    ) -> dict[Node, Value]:
        """The value of every node. `loaded` shares loads among the elements of a tile."""
        for node in expression.nodes:
            view = expression.loads.get(node)
            if node in values:
                continue
            if view is None:
                values[node] = self.compute(node, [values[arg] for arg in node.args], lanes.lanes)
            elif self.kernel.picks_rows(view):
                values[node] = self.take(node, view, cursor.addresses[view], values[node.args[1]], lanes)
            else:
                key = (node, cursor.addresses[view], lanes.lanes)
                values[node] = loaded[key] = loaded.get(key) or lanes.load(view, key[1], node.dtype)
        return values

    def compute(self, node: Node, args: list[Value], lanes: int) -> Value:
        if node.op == "full":
            return self.code.constant(node.settings[1], node.dtype, lanes)
        return args[0].cast(node.dtype) if node.op == "astype" else LOWERINGS[node.op](*args)

    def row(self, view: View, address: Address, rows: Value, lane: int, size: int | None) -> Address:
        """A row of a table. A bad index has failed a check by the end of the step; until then it must do no harm."""
        row = (rows.shuffle([lane]) if rows.lanes > 1 else rows).cast(self.code.index)
        return address.moved(self.code, (row if size is None else row.intrinsic("umin", size - 1)) * view.strides[-1])

    def take(self, node: Node, view: View, address: Address, rows: Value, lanes: Lanes) -> Value:
        size = None if node.args[0].is_table else node.args[0].shape[0]
        if lanes.axis is None or lanes.lanes == 1 or not rows_vary(node, lanes.axis, self.kernel):
            return lanes.load(view, self.row(view, address, rows, 0, size), node.dtype)
        starts = [address.moved(self.code, lane * lanes.stride(view)) for lane in range(lanes.count)]
        return lanes.gather([self.row(view, at, rows, lane, size) for lane, at in enumerate(starts)], node.dtype)

    def finish(self, cursor: Cursor, width: int, totals: list[Value], done: Value | int) -> None:
        """Evaluate the outer expression over a tile, and store. A loop over the tile's sums keeps this code short."""
        kernel, tile, code = self.kernel, self.tile, self.code
        spilled: dict[Node, View] = {}
        if len(totals) > len(kernel.reductions):
            size = len(totals) * totals[0].lanes
            each = size // len(kernel.reductions)
            strides = {
                tile.short_axis: each // kernel.short,
                tile.row_axis: each // kernel.short // tile.rows,
                tile.axis: 1,
            }
            buffer = MemoryBuffer(totals[0].dtype, size)
            view = View(buffer, tuple([strides.get(axis, 0) for axis in range(len(kernel.shape))]), 0, True)
            spilled = {node: view._replace(offset=i * each) for i, node in enumerate(kernel.reductions)}
            starts = Cursor.start(code, spilled.values(), {buffer: code.allocate(buffer.bytes, ALIGNMENT)}).addresses
            for i, total in enumerate(totals):
                replace(self.whole, lanes=total.lanes).store(view, starts[view].moved(code, i * total.lanes), total)
            cursor = Cursor(code, cursor.addresses | starts)

        def visit(at: Cursor, lanes: Lanes) -> None:
            values = dict(zip(kernel.reductions, totals, strict=False))
            values |= {node: lanes.load(view, at.addresses[view], node.dtype) for node, view in spilled.items()}
            self.evaluate(kernel.outer, at, lanes, values, {})
            for node, view in kernel.stores.items():
                lanes.store(view, at.addresses[view], values[node])

        with code.loop(0, kernel.short) as cells, code.loop(done, tile.rows) as loop:
            self.sweep(cursor.moved(tile.short_axis, cells.index).moved(tile.row_axis, loop.index), width, visit)

    def recur(self, cursor: Cursor, lanes: Lanes) -> None:
        """Run all steps of a recurrence, for one vector of rows."""
        kernel, code = self.kernel, self.code
        assert kernel.recurrence is not None
        carries, reverse, counted = kernel.recurrence
        in_steps = set(kernel.inner.nodes)
        known = self.evaluate(kernel.outer, cursor, lanes, {}, {})

        def store(at: Cursor, values: dict[Node, Value], is_stacked: bool) -> None:
            for node, view in kernel.stores.items():
                if (node in in_steps) == is_stacked:
                    lanes.store(view, at.addresses[view], values[node.args[0]])

        def count(carried: list[Value]) -> Value:
            return carried[0].shuffle([0]) if lanes.lanes > 1 else carried[0]

        first = [known[carry] for carry in carries]
        if counted:  # there may be no step at all
            store(cursor, known, is_stacked=False)
        with code.when(count(first) > 0) if counted else nullcontext():
            with each_step(code, kernel.shape[-1], reverse, count(first) if counted else None, first) as (loop, place):
                at = cursor.moved(kernel.kept, place)
                values = self.evaluate(
                    kernel.inner, at, lanes, known | dict(zip(carries, loop.carried, strict=True)), {}
                )
                store(at, values, is_stacked=True)
                loop.carried = [values[following] for following in carries.values()]
                loop.stop = is_last_step(loop.index, count(loop.carried)) if counted else None
            store(cursor, dict(zip(carries, loop.carried, strict=True)), is_stacked=False)

    def scatter(self, cursor: Cursor, width: int) -> None:
        """Add or put each row into this item's columns in turn: no two items touch the same element."""
        kernel, code = self.kernel, self.code
        ((node, target),) = kernel.stores.items()

        def clear(at: Cursor, lanes: Lanes) -> None:
            lanes.store(target, at.addresses[target], code.constant(0, node.dtype, lanes.lanes))

        def write(at: Cursor, lanes: Lanes) -> None:
            values = self.evaluate(kernel.inner, at, lanes, {}, {})
            row = self.row(target, at.addresses[target], values[node.args[1]], 0, node.shape[0])
            value = values[node.args[0]]
            lanes.store(target, row, value if node.op == "put" else lanes.load(target, row, node.dtype) + value)

        if node.op == "scatter_add":
            with code.loop(0, node.shape[0]) as loop:
                self.sweep(Cursor(code, {target: cursor.addresses[target]}).moved(-1, loop.index), width, clear)
        with code.loop(0, math.prod(kernel.shape[kernel.kept :])) as loop:
            self.sweep(cursor.moved(kernel.kept if len(kernel.shape) > kernel.kept else None, loop.index), width, write)

    def transpose(self, cursor: Cursor) -> None:
        """Load a tile along one axis and store it along the other. Each round of interleaving moves an index bit."""
        tile, code = self.tile, self.code
        ((node, source),), (target,) = self.kernel.outer.loads.items(), self.kernel.stores.values()
        size = 1 << (tile.rows - 1).bit_length()
        reader = replace(self.whole, axis=tile.row_axis, lanes=size, count=tile.rows)
        vectors = [
            reader.load(source, cursor.moved(tile.axis, i).addresses[source], node.dtype) for i in range(tile.width)
        ]
        vectors += [code.constant(0, node.dtype, size)] * (tile.lanes - tile.width)
        interleaved = [lane // 2 + lane % 2 * size for lane in range(2 * size)]
        if tile.lanes > 1:
            with code.loop(0, tile.lanes.bit_length() - 1, carried=vectors) as loop:  # unrolled, LLVM is slow on it
                pairs = zip(loop.carried, loop.carried[tile.lanes // 2 :], strict=False)
                halves = interleaved[:size], interleaved[size:]
                vectors = loop.carried = [a.shuffle(half, b) for a, b in pairs for half in halves]
        while vectors[0].lanes < tile.lanes:
            vectors = [a.shuffle(range(2 * a.lanes), b) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
        writer = replace(self.whole, count=tile.width)
        for row in range(tile.rows):
            which, start = divmod(row * tile.lanes, vectors[0].lanes)
            value = vectors[which].shuffle(range(start, start + tile.lanes))
            writer.store(target, cursor.moved(tile.row_axis, row).addresses[target], value)
