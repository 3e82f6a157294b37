"""Putting a traced graph in the normal form of `rewriter.py`, which all later passes take."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from minigrad.backends import Shape
from minigrad.compiler.passes.loop_sums import call_loop
from minigrad.compiler.passes.rewriter import Rewriter, constant
from minigrad.ir.graph import SCANNED, Check, Graph, Loop, Node
from minigrad.ir.primitives import ELEMENTWISE
from minigrad.ir.types import BOOL, INT64


def simplify(graph: Graph, stacked_bytes: int) -> Graph:
    """The same function in normal form. It has at most one check, a single truth value."""
    return _Simplifier(stacked_bytes).graph(graph, {})


def _squeezed(shape: Sequence[int]) -> Shape:
    return tuple([size for size in shape if size != 1])


def _new_axes(shape: Sequence[int]) -> list[int | None]:
    """Where each axis goes when those of size 1 are dropped."""
    return [None if size == 1 else len(_squeezed(shape[:axis])) for axis, size in enumerate(shape)]


class _Simplifier(Rewriter):
    """For one graph, or the body of one loop."""

    def __init__(self, stacked_bytes: int) -> None:
        super().__init__()
        self.stacked_bytes = stacked_bytes
        self.normal: dict[Node, Node] = {}  # for each node of the original graph
        self.results: dict[Node, list[Node]] = {}  # of each original loop
        self.counts: dict[Node, Node] = {}  # for each stack of a counted loop, the steps that were run

    def graph(self, graph: Graph, constants: dict[Node, Any]) -> Graph:
        """Some of the inputs may be known to be `constants`."""
        new, inputs = self.normal, [self.rewrite(node) for node in graph.inputs]
        for node, x in zip(graph.inputs, inputs, strict=True):
            new[node] = self.full(x.shape, constants[node], x.dtype) if node in constants else x
        for node in graph.nodes:
            if node.op == "loop":
                self.rewrite_loop(node)
            elif node not in new:
                new[node] = self.rewrite(node)
        ok = self.full((), True, BOOL)
        for check in graph.checks:
            if check.ok.size:
                passed = self.reduce("min", new[check.ok], range(len(new[check.ok].shape)))
                ok = passed if constant(ok) else self.elementwise("bitwise_and", (ok, passed), BOOL)
        return replace(graph.replaced(new), inputs=inputs, checks=[] if constant(ok) else [Check(ok, ok, ValueError)])

    def rewrite_loop(self, node: Node) -> None:
        (loop,), args = node.settings, [self.normal[arg] for arg in node.args]
        given = zip(loop.body.inputs, args, strict=True)
        constants = {x: constant(arg) for x, arg in given if arg.op == "full" and x not in loop.body.updates}
        loop = replace(loop, body=_Simplifier(self.stacked_bytes).graph(loop.body, constants))
        self.results[node] = results = call_loop(self, loop, args, self.stacked_bytes)
        if loop.counted:
            self.counts |= dict.fromkeys(results[len(loop.body.updates) :], results[0])

    def add_stacks(self, a: Node, b: Node) -> Node:
        """Gradients of a counted loop's stack meet at higher orders. Only the steps that were run need adding."""
        count = Node("input", (), (), (), INT64)
        slices = tuple([Node("input", (), SCANNED, a.shape[1:], a.dtype) for _ in range(2)])
        body = Graph([count, *slices], [self.elementwise("add", slices, a.dtype)], {count: count}, [])
        _, total = Loop(body, a.shape[0], counted=True).call([self.counts[a], a, b])
        self.counts[total] = self.counts[a]
        return total

    def rewrite(self, node: Node) -> Node:
        op, shape, dtype = node.op, _squeezed(node.shape), node.dtype
        if op == "input":
            shape = (node.shape[0], *_squeezed(node.shape[1:])) if node.is_table else shape
            return Node(op, (), node.settings, shape, dtype)
        if op == "full":
            return self.full(shape, node.settings[1], dtype)
        if 0 in shape or (op == "arange" and not shape) or (op != "concat" and any(0 in a.shape for a in node.args)):
            return self.full(shape, 0, dtype)
        if op == "add" and all(self.normal[arg] in self.counts for arg in node.args):
            return self.add_stacks(*[self.normal[arg] for arg in node.args])
        if op in ELEMENTWISE:
            return self.elementwise(op, tuple([self.broadcast(arg, node.shape) for arg in node.args]), dtype)
        if op == "arange":
            return self.make(op, (), (), shape, dtype)
        if op == "result":
            return self.results[node.args[0]][node.settings[0]]
        if op == "matmul":
            return self.matmul(node)
        if op == "concat":
            return self.concat(node)
        old = node.args[0]
        x, axes = self.normal[old], _new_axes(node.shape)
        if op in ("sum", "max", "min"):
            return self.reduce(op, x, [a for i in node.settings[0] if (a := _new_axes(old.shape)[i]) is not None])
        if op == "reshape":
            return self.reshape(x, shape)
        if op == "broadcast_to":
            return self.broadcast(old, node.shape)
        if op == "permute_dims":
            return self.spread(old, [axes[node.settings[0].index(i)] for i in range(len(axes))], shape)
        if op == "slice":
            walks = [(axis, r.start, r.step) for axis, r in zip(axes, node.settings[0], strict=True)]
            return self.view(x, [walk for walk, size in zip(walks, old.shape, strict=True) if size != 1], shape)
        rows = node.args[1]
        if op == "take":
            if x.op == "full" or (old.shape[0] == 1 and not old.is_table):
                return self.full(shape, x.settings[1], dtype) if x.op == "full" else self.broadcast(old, node.shape)
            return self.make(op, (x, self.spread(rows, axes[:1], shape)), (), shape, dtype)
        if op == "scatter_add":
            if node.shape[0] == 1:
                return self.reduce("sum", x, range(old.shape[0] != 1))
            return self.make(op, (x, self.spread(rows, [0], x.shape)), (), shape, dtype)
        if op == "put":  # it runs after states are overwritten, so it reads copies and never a state
            x, picked = (self.make("copy", (a,), (), a.shape, a.dtype) for a in (x, self.normal[rows]))
            picked = self.view(picked, [(0, 0, 1)] * len(picked.shape), x.shape)
            return self.make(op, (x, picked, *[self.normal[table] for table in node.args[2:]]), (), shape, dtype)
        raise NotImplementedError(f"the primitive {op} has no lowering")

    def spread(self, old: Node, axes: Sequence[int | None], shape: Shape) -> Node:
        """A node of the original graph in a larger shape, each of its axes along the given one."""
        walks = [(axis, 0, 1) for axis, size in zip(axes, old.shape, strict=True) if size != 1]
        return self.view(self.normal[old], walks, shape)

    def broadcast(self, old: Node, shape: Shape) -> Node:
        if old.shape == shape:
            return self.normal[old]
        return self.spread(old, _new_axes(shape)[len(shape) - len(old.shape) :], _squeezed(shape))

    def matmul(self, node: Node) -> Node:
        a, b = node.args
        space = (*node.shape, a.shape[-1])
        *batch, m, n, k = _new_axes(space)
        left = self.spread(a, [*batch, m, k][-len(a.shape) :], _squeezed(space))
        right = self.spread(b, [*batch, k, n][-len(b.shape) :], _squeezed(space))
        return self.reduce("sum", self.elementwise("multiply", (left, right), node.dtype), [] if k is None else [k])

    def shifted(self, parts: Sequence[Node], place: int) -> Node | None:
        """Views stacked along a new axis as one view, if they are evenly shifted along one axis of one source."""
        first = parts[0]
        if any(part.op != "view" or part.args != first.args for part in parts):
            return None
        (x,), walks = first.args, list(first.settings)
        axis = next((i for i, walk in enumerate(walks) if walk != parts[1].settings[i]), None)
        if axis is None:
            return None
        (along, start, step), gap = walks[axis], parts[1].settings[axis][1] - walks[axis][1]
        for i, part in enumerate(parts):
            if gap <= 0 or part.settings != (*walks[:axis], (along, start + i * gap, step), *walks[axis + 1 :]):
                return None
        walks = [(a if a is None or a < place else a + 1, *rest) for a, *rest in walks]
        shape = (*first.shape[:place], len(parts), *first.shape[place:])
        if along is None:
            return self.view(x, [*walks[:axis], (place, start, gap), *walks[axis + 1 :]], shape)
        return self.view(self.windows(x, axis, len(parts), gap), [(place, 0, 1), *walks], shape)

    def concat(self, node: Node) -> Node:
        (axis,) = node.settings
        parts = [part for part in node.args if part.shape[axis]]
        if len(parts) == 1:
            return self.normal[parts[0]]
        settings = (_new_axes(node.shape)[axis], tuple([part.shape[axis] for part in parts]))
        if max(settings[1]) == 1 and (view := self.shifted([self.normal[part] for part in parts], settings[0])):
            return view
        return self.make("concat", tuple([self.normal[p] for p in parts]), settings, _squeezed(node.shape), node.dtype)
