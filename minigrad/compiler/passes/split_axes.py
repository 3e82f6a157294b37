"""Doing away with reshapes, by splitting an axis wherever it occurs if it is split somewhere.

A reshape hides which element goes where: nothing can be fused across it, and one that joins axes may need a copy. With
the axes split, a matrix product sums over the cells and channels of windows that were never written out. A kernel
joins its axes again as far as memory allows.
"""

import itertools
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace

from minigrad.backends import Shape
from minigrad.compiler.passes.axes import Axis, aligned, axis_classes, links
from minigrad.compiler.passes.rewriter import Rewriter, is_matrix_product
from minigrad.compiler.passes.strides import dense
from minigrad.ir.graph import Graph, Node
from minigrad.ir.primitives import ELEMENTWISE, REDUCTIONS

SPLITTABLE = (*ELEMENTWISE, *REDUCTIONS, "view", "windows", "reshape", "concat", "full", "input")


def split_axes(graph: Graph, is_body: bool = False) -> Graph:
    """The same function in normal form. Unless it is a loop's body, its inputs and outputs may be split too."""
    if not any(node.op in ("reshape", "loop") for node in graph.nodes):
        return graph
    splitter = _Splitter(graph, is_body)
    for node in graph.nodes:
        splitter.new[node] = splitter.rewrite(node)
    split, reshape = graph.replaced(splitter.new), splitter.rewriter.reshape
    outputs = [y.args[0] if y.op == "reshape" and not is_body else y for y in split.outputs]
    return replace(split, outputs=outputs, updates={x: reshape(value, x.shape) for x, value in split.updates.items()})


class _Cuts:
    """Where each axis is cut. Cuts at 4 and at 12 make an axis of 24 into three, of shape (2, 3, 4)."""

    def __init__(self, graph: Graph, is_body: bool) -> None:
        whole = {*graph.inputs, *graph.outputs} if is_body else {x for x in graph.inputs if x.is_table or not x.size}
        found = [link for state, value in graph.updates.items() for link in aligned(state, value)]
        for node in graph.nodes:
            if node.op not in SPLITTABLE:
                whole.update([node], node.args)
            elif node.op != "reshape":
                found += links(node)
        # One constant serves values that have nothing to do with each other, so it links nothing.
        found = [(a, b) for a, b in found if b and "full" not in (a[0].op, b[0].op)]
        self.cuts: dict[Axis, set[int]] = {}  # of the axes that may be cut; those of one class share a set
        for axes in axis_classes(graph.nodes, found):
            if not any(node in whole for node, _ in axes):
                self.cuts.update(zip(axes, itertools.repeat(set())))
        reshapes = [node for node in graph.nodes if node.op == "reshape"]
        while sum([self.agree(node.args[0], node) for node in (*reshapes, *reversed(reshapes))]):  # cuts go both ways
            pass

    def sizes(self, node: Node, axis: int) -> list[int]:
        """The sizes of the axes that this one is split into."""
        edges = [node.shape[axis], *sorted(self.cuts.get((node, axis), ()), reverse=True), 1]
        return [outer // inner for outer, inner in itertools.pairwise(edges)]

    def shape(self, node: Node, but: Container[int] = ()) -> Shape:
        return tuple([n for i, size in enumerate(node.shape) for n in ([size] if i in but else self.sizes(node, i))])

    def agree(self, *sides: Node) -> bool:
        """Cut each side of a reshape where the other is cut, if those cuts nest. Returns whether any cut is new."""
        edges = {edge for node in sides for edge in dense(self.shape(node))}
        if not _nest(edges):
            return False
        changed = False
        for node in sides:
            for axis, (size, stride) in enumerate(zip(node.shape, dense(node.shape), strict=True)):
                wanted = {edge // stride for edge in edges if stride < edge < stride * size}
                if (cuts := self.cuts.get((node, axis))) is not None and wanted - cuts and _nest(cuts | wanted):
                    cuts |= wanted
                    changed = True
        return changed


def _nest(edges: set[int]) -> bool:
    """Whether each of these numbers divides the next larger one."""
    return all(outer % inner == 0 for inner, outer in itertools.pairwise(sorted(edges)))


class _Splitter:
    def __init__(self, graph: Graph, is_body: bool) -> None:
        self.cuts, self.rewriter = _Cuts(graph, is_body), Rewriter()
        self.new: dict[Node, Node] = {}
        self.uses = Counter([*graph.outputs, *graph.updates.values(), *(x for node in graph.nodes for x in node.args)])

    def split(self, node: Node, but: Container[int] = ()) -> Node:
        return self.rewriter.reshape(self.new[node], self.cuts.shape(node, but))

    def places(self, node: Node, but: Container[int] = ()) -> list[range]:
        """Where each axis is after the split."""
        counts = [1 if axis in but else len(self.cuts.sizes(node, axis)) for axis in range(len(node.shape))]
        return [range(*ends) for ends in itertools.pairwise(itertools.accumulate(counts, initial=0))]

    def rewrite(self, node: Node) -> Node:
        op, dtype, shape, rewriter = node.op, node.dtype, self.cuts.shape(node), self.rewriter
        if op == "input":
            return Node(op, (), node.settings, shape, dtype)
        if op == "full":
            return rewriter.full(shape, node.settings[1], dtype)
        if op == "reshape":
            return rewriter.reshape(self.new[node.args[0]], shape)
        if op in ELEMENTWISE:
            return rewriter.make(op, tuple([rewriter.reshape(self.new[x], shape) for x in node.args]), (), shape, dtype)
        if op in REDUCTIONS:
            (x,) = node.args
            axes = [place for axis, places in enumerate(self.places(x)) if axis in node.settings for place in places]
            return rewriter.reshape(rewriter.reduce(op, self.new[x], axes), shape)
        if op in SPLITTABLE:
            return rewriter.reshape(getattr(self, op)(node), shape)
        settings = node.settings
        if op == "loop":
            settings = (replace(settings[0], body=split_axes(settings[0].body, is_body=True)),)
        return Node(op, tuple([self.new[x] for x in node.args]), settings, shape, dtype)

    def view(self, node: Node) -> Node:
        """An axis of which the view shows only a part stays whole on both sides."""
        (x,) = node.args
        loose = [axis for axis, other in links(node) if other is None]
        of_x, own = ({axis for owner, axis in loose if owner is side} for side in (x, node))
        places = self.places(node, own)
        walks = [
            (place, start, step)
            for axis, start, step in node.settings
            for place in ([None] if axis is None else places[axis])
        ]
        source, shape = self.split(x, of_x), self.cuts.shape(node, own)
        if not loose and len(shape) == len(source.shape) and is_matrix_product(source) and self.is_only_use(x):
            return self.permuted(source, [axis or 0 for axis, _, _ in walks])
        return self.rewriter.view(source, walks, shape)

    def is_only_use(self, node: Node) -> bool:
        while self.uses[node] == 1 and node.op == "reshape":
            node = node.args[0]
        return self.uses[node] == 1 and node.op == "sum" and self.uses[node.args[0]] == 1

    def permuted(self, total: Node, places: Sequence[int]) -> Node:
        """The same product with its result transposed, so that the ops after the transpose can join its kernel."""
        kept = [axis for axis in range(len(total.args[0].shape)) if axis not in total.settings]
        order = [*(kept[places.index(place)] for place in range(len(kept))), *total.settings]
        terms = self.rewriter.transposed_product(total.args[0], order)
        return self.rewriter.reduce("sum", terms, range(len(kept), len(order)))

    def windows(self, node: Node) -> Node:
        (x,), (axis, gap) = node.args, node.settings
        return self.rewriter.windows(self.split(x, [axis]), self.places(x, [axis])[axis].start, node.shape[0], gap)

    def concat(self, node: Node, whole: Sequence[int] = ()) -> Node:
        """The joined axis stays whole. So it does in a part that is a `concat` too, and both can share a buffer."""
        axis, sizes = node.settings
        whole = [*whole, axis]
        shape, place = self.cuts.shape(node, whole), self.places(node, whole)[axis].start
        parts = []
        for x, size in zip(node.args, sizes, strict=True):
            is_nested = x.op == "concat" and x.settings[0] not in whole and self.uses[x] == 1 and size > 1
            part = self.concat(x, whole) if is_nested else self.new[x]
            parts.append(self.rewriter.reshape(part, (*shape[:place], *[size] * (size > 1), *shape[place + 1 :])))
        return self.rewriter.make("concat", tuple(parts), (place, sizes), shape, node.dtype)
