"""From groups to kernels: every stored node gets a buffer, laid out along its kernel's vectors."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

from minigrad.backends import Shape
from minigrad.compiler.passes import strides as layout
from minigrad.compiler.passes.copies import Copies
from minigrad.compiler.passes.fuse import STRIDED, Group, bases, fuse
from minigrad.compiler.passes.joining import JoinedAxes, join_axes, unjoined
from minigrad.compiler.passes.long_sums import cut_to_fill_a_gpu, cut_to_fit_a_cache, is_long, pieces
from minigrad.compiler.passes.lower_loops import lower_loop
from minigrad.compiler.passes.tiling import choose_tile
from minigrad.compiler.program import Expression, Kernel, Machine, MemoryBuffer, Task, View
from minigrad.ir.graph import Graph, Node, in_order
from minigrad.ir.primitives import REDUCTIONS

MOST_SIBLINGS = 4  # reductions in one kernel


def lower(graph: Graph, machine: Machine) -> tuple[list[Task], MemoryBuffer | None]:
    """The kernels and loops in an order in which they can run, and the buffer that says whether the checks passed."""

    def arrays(nodes: list[Node], kind: Literal["input", "output"]) -> list[View]:
        return [_dense(x, MemoryBuffer(x.dtype, x.size, kind, place)) for place, x in enumerate(nodes)]

    lowering = Lowering(graph, machine, arrays(graph.inputs, "input"), arrays(graph.outputs, "output"))
    return lowering.all_groups(), lowering.ok


def _dense(node: Node, buffer: MemoryBuffer | None = None) -> View:
    return View(buffer or MemoryBuffer(node.dtype, node.size), layout.dense(node.shape))


def _joins(reshape: Node) -> bool:
    """Whether a reshape joins some axes, and does not only split them."""
    return not {*layout.dense(reshape.args[0].shape)} <= {*layout.dense(reshape.shape)}


class Lowering:
    """For a whole graph or the body of a loop, given where its inputs and outputs lie."""

    def __init__(
        self,
        graph: Graph,
        machine: Machine,
        inputs: Sequence[View],
        outputs: Sequence[View | None],
        fixed: Iterable[MemoryBuffer | None] = (),
    ) -> None:
        self.fused = fused = fuse(graph, MOST_SIBLINGS if machine.vector_bytes else 1)
        self.machine, self.inputs, self.outputs = machine, inputs, outputs
        self.tasks: list[Task] = []
        self.ok: MemoryBuffer | None = None
        self.views = dict(zip(graph.inputs, inputs, strict=True))
        self.copies = Copies(machine, self.tasks, fixed)
        # The parts of an output that is a `concat` are stored straight into it, if other kernels can read it there.
        pairs = zip(graph.outputs, outputs, strict=True)
        self.joined_in_place = {
            x: view for x, view in pairs if x.op == "concat" and view and view.buffer and view.buffer.kind == "scratch"
        }
        self.loop_results: dict[Node, dict[int, Node]] = defaultdict(dict)
        for node in graph.nodes:
            if node.op == "result":
                self.loop_results[node.args[0]][node.settings[0]] = node
        self.shared = {node for group in fused.groups for node in group.reads.difference(group.roots)}
        # These are not padded, as their reshape would then need a copy.
        self.reshaped = {base for node, base in bases(graph.nodes).items() if node.op == "reshape" and _joins(node)}
        self.partials: dict[Node, tuple[int, View]] = {}  # of each reduction that was cut: how many, and where

    def all_groups(self) -> list[Task]:
        for group in self.fused.groups:
            self.group(group)
        return self.tasks

    def in_memory(self, node: Node, as_dense: bool) -> View:
        """A view of an argument of a loop. A constant or a range of numbers has no buffer until it is stored.

        With `as_dense`, it is copied unless it is fixed, so that the loop rounds alike whatever its layout was.
        """
        if node.op == "full":
            one = Node("full", (), node.settings, (), node.dtype)
            self.store(one, view := _dense(one))
            return view._replace(strides=(0,) * len(node.shape))
        view = self.view(node)
        if view.buffer is None or (as_dense and view.buffer not in self.copies.fixed):
            self.store(node, view := _dense(node))
        return view

    def view(self, node: Node) -> View:
        """Where a stored node, an input or a view of one is, with a stride for each of the node's axes."""
        for unknown in in_order([node], self.views):
            self.views[unknown] = self.new_view(unknown)
        return self.views[node]

    def new_view(self, node: Node) -> View:
        if node.op == "arange":
            return View(None, (1,))
        (source,) = node.args
        view = self.views[source]
        if node.op == "view":
            strides, offset = [0] * len(node.shape), view.offset
            for (axis, start, step), stride in zip(node.settings, view.strides, strict=True):
                offset += start * stride
                if axis is not None:
                    strides[axis] = step * stride
            return View(view.buffer, tuple(strides), offset)
        if node.op == "windows":
            axis, gap = node.settings
            return View(view.buffer, (view.strides[axis] * gap, *view.strides), view.offset)
        if (found := layout.reshaped(source.shape, view.strides, node.shape)) is not None:
            return view._replace(strides=found)
        copy = _dense(source)
        self.store(source, copy)
        return _dense(node, copy.buffer)

    def expression(self, results: Sequence[Node], own: Sequence[Node], axes: Sequence[int], rank: int) -> Expression:
        """The expression that computes `results`. It loads every root that is not among its `own`.

        The kernel has `rank` axes, and `axes` says which of them each axis of the nodes is.
        """
        nodes: dict[Node, None] = {}
        loads: dict[Node, View] = {}
        stack, mine = list(results)[::-1], set(own)
        while stack:
            node = stack[-1]
            loaded = node.op in (*STRIDED, "input", "arange") or (node in self.fused.roots and node not in mine)
            args = () if loaded or node.op in REDUCTIONS else node.args[1:] if node.op == "take" else node.args
            if missing := [arg for arg in args if arg not in nodes]:
                stack += missing[::-1]
                continue
            nodes[stack.pop()] = None
            if loaded or node.op == "take":
                view = self.view(node if loaded else node.args[0])
                walked = view.strides if loaded else view.strides[1:]
                placed = dict(zip(axes[len(axes) - len(walked) :], walked, strict=True))
                row_stride = () if loaded else view.strides[:1]
                loads[node] = view._replace(strides=(*[placed.get(axis, 0) for axis in range(rank)], *row_stride))
        return Expression(list(nodes), loads)

    def group(self, group: Group) -> None:
        first, *rest = group.roots
        if first.op == "loop":
            return lower_loop(self, first, self.loop_results[first])
        if first.op == "concat":
            return self.concat(first)
        if first.op in ("scatter_add", "put"):
            return self.scatter(first)
        stores = {node: self.destination(node) for node in group.roots if node in self.fused.destinations}
        if len(group.roots) == 1 and first in stores and self.joined_in_place.get(first.args[0]) is stores[first]:
            return None
        if first.op in REDUCTIONS and is_long(first):
            self.reduce_pieces(group.reductions)
        options = [[self.tiled(self.kernel(group.roots, stores))]]
        if len(group.reductions) == 1 and rest and first.shape and self.machine.vector_bytes:
            # What follows a reduction can be quicker in a flat loop of its own, in which every vector is full.
            self.views[first] = _dense(first)
            apart = self.kernel([first], {first: self.views[first]}), self.kernel(rest, stores)
            options.append(list(map(self.tiled, apart)))
        *earlier, last = min(options, key=lambda option: sum(kernel.cost for kernel, _ in option))
        for kernel, joined in earlier:
            self.finish(kernel, joined)
        self.finish(*last, [node for node in group.roots[len(earlier) :] if node in self.shared])

    def reduce_pieces(self, nodes: Sequence[Node]) -> None:
        """Add the kernels that reduce pieces, if that is quicker. The nodes' own kernel then reduces those results."""
        shape, kernel = nodes[0].shape, self.kernel(nodes, {})
        joined = join_axes(kernel, self.machine)
        cut = cut_to_fit_a_cache(kernel) if self.machine.vector_bytes else cut_to_fill_a_gpu(kernel)
        if cut is None:
            return
        parts, count = pieces(kernel, *cut), math.ceil(kernel.shape[cut[0]] / cut[1])
        for part in parts:
            choose_tile(part, self.machine, partial(self.copies.turning_cost, part))
            self.copies.prepare_loads(part)
            part.tile.outermost = 0
        first, last = parts[0], parts[-1]
        for node in nodes:
            view = self.allocate(replace(first, shape=(count, *first.shape[1:])), node)
            view = view._replace(padded=view.padded and first.tile.axis == last.tile.axis != 0)
            last.stores[node], first.stores[node] = view._replace(offset=view.strides[0] * (count - 1)), view
            strides = (*unjoined(view.strides[1:], joined[: kernel.kept], shape), view.strides[0])
            self.partials[node] = count, View(view.buffer, strides)
        self.tasks += parts

    def kernel(self, roots: Sequence[Node], stores: dict[Node, View]) -> Kernel:
        """For roots of one shape, of which some may be reductions, all alike."""
        first = roots[0]
        shape, kept, inner = first.shape, len(first.shape), Expression([], {})
        reductions = [node for node in roots if node.op in REDUCTIONS]
        sources = [node.args[0] for node in reductions]
        if first in self.partials:
            shape = (*shape, self.partials[first][0])
            inner = Expression(sources, {node.args[0]: self.partials[node][1] for node in reductions})
        elif reductions:
            rank = len(sources[0].shape)
            order = [axis for axis in range(rank) if axis not in first.settings] + list(first.settings)
            shape = tuple([sources[0].shape[axis] for axis in order])
            inner = self.expression(sources, (), [order.index(axis) for axis in range(rank)], rank)
        stores = {node: v._replace(strides=v.strides + (0,) * (len(shape) - kept)) for node, v in stores.items()}
        outer = self.expression(roots, roots, range(kept), len(shape))
        if inner.nodes:
            return Kernel("reduce", shape, kept, outer, stores, inner, tuple(reductions))
        return Kernel("map", shape, kept, outer, stores)

    def destination(self, store: Node) -> View:
        kind, place = self.fused.destinations[store]
        if kind != "ok":
            view = (self.inputs if kind == "input" else self.outputs)[place]
            assert view is not None
            return view
        self.ok = MemoryBuffer(store.dtype, 1)
        return _dense(store, self.ok)

    def store(self, node: Node, view: View) -> None:
        """A kernel that puts one node's values in a given place."""
        rank, store = len(node.shape), Node("store", (node,), (), node.shape, node.dtype)
        expression = self.expression([store], (), range(rank), rank)
        self.finish(*self.tiled(Kernel("map", node.shape, rank, expression, {store: view})))

    def concat(self, node: Node) -> None:
        self.views[node] = self.joined_in_place.get(node) or self.room_for_parts(node)
        for part, view in self.parts(node, self.views[node]):
            self.store(part, view)

    def parts(self, node: Node, whole: View) -> Iterator[tuple[Node, View]]:
        """Each part of a `concat`, and where it goes. A nested `concat` that is not stored gives its own parts."""
        axis, sizes = node.settings
        offset = whole.offset
        for part, size in zip(node.args, sizes, strict=True):
            strides = whole.strides if size > 1 else whole.strides[:axis] + whole.strides[axis + 1 :]
            view = View(whole.buffer, strides, offset)
            yield from (
                self.parts(part, view) if part.op == "concat" and part not in self.fused.roots else [(part, view)]
            )
            offset += size * whole.strides[axis]

    def room_for_parts(self, node: Node) -> View:
        """A buffer for a `concat`, with the same order of axes as the source of its largest part."""
        view, rank = _dense(node), len(node.shape)
        part = max([part for part, _ in self.parts(node, view)], key=lambda part: part.size)
        if len(part.shape) == rank and (guide := _guide(self.expression([part], (), range(rank), rank).loads, rank)):
            order = sorted(range(rank), key=lambda axis: -abs(guide[axis]))
            return view._replace(strides=layout.arranged(node.shape, order)[0])
        return view

    def scatter(self, node: Node) -> None:
        """The columns are the kept axes, and the rows that are written are the reduced one, if there are several."""
        source, columns = node.args[0], len(node.shape) - 1
        rank = len(source.shape)
        inner = self.expression(node.args, (), [*range(columns, rank), *range(columns)], rank)
        whole = self.views[node] = self.destination(node) if node in self.fused.destinations else _dense(node)
        store = View(whole.buffer, (*whole.strides[1:], *[0] * (rank - columns), whole.strides[0]))
        shape = (*node.shape[1:], *source.shape[: rank - columns])
        self.finish(*self.tiled(Kernel("scatter", shape, columns, Expression([], {}), {node: store}, inner, (node,))))

    def tiled(self, kernel: Kernel) -> tuple[Kernel, list[JoinedAxes]]:
        joined = join_axes(kernel, self.machine)
        choose_tile(kernel, self.machine, partial(self.copies.turning_cost, kernel))
        return kernel, joined

    def finish(self, kernel: Kernel, joined: Sequence[JoinedAxes], results: Sequence[Node] = ()) -> None:
        """Give buffers to the `results` that others read, and add the kernel with the copies that it needs."""
        self.copies.prepare_loads(kernel)
        axis, later = kernel.tile.axis, []
        for node, view in kernel.stores.items():
            if axis is not None and self.copies.can_turn(kernel, node, view, axis):
                kernel.stores[node] = self.allocate(kernel, node)
                sizes = kernel.shape[: kernel.kept]
                later.append(self.copies.transposer(sizes, kernel.stores[node], view, node.dtype))
        for node in results:
            view = kernel.stores[node] = self.allocate(kernel, node)
            self.views[node] = View(view.buffer, unjoined(view.strides, joined[: kernel.kept], node.shape))
        self.tasks += [kernel, *later]

    def allocate(self, kernel: Kernel, node: Node) -> View:
        """A buffer along the kernel's vectors. Its other axes are in the order of what the kernel reads."""
        kept, tile = range(kernel.kept), kernel.tile
        guide = _guide(kernel.inner.loads | kernel.outer.loads, kernel.kept) or layout.dense(kernel.shape)
        order = sorted(kept, key=lambda axis: (axis == tile.axis, -abs(guide[axis])))
        padded = tile.axis in kept and (node not in self.reshaped or kernel.kept == 1)
        strides, size = layout.arranged(kernel.shape, order, tile.lanes if padded else 1, node.dtype.itemsize)
        return View(MemoryBuffer(node.dtype, size), strides, 0, padded)


def _guide(loads: dict[Node, View], rank: int) -> Shape | None:
    """The strides of a load that moves along all of the first `rank` axes."""
    return next((view.strides for view in loads.values() if all(view.strides[:rank])), None)
