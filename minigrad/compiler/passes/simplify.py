"""A graph in normal form, with constants folded and equal nodes shared.

In normal form no axis has size 1, no node is empty, and an elementwise node has the shape of its arguments.
Transposing, slicing and broadcasting are one op, `view`, whose settings say for each axis of its source
(the view's axis that walks it or None, start, step). A matrix product is a sum of a product of two views.
A stack of evenly shifted slices is a view of `windows`, which overlap in memory.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from minigrad.backends import DType, Shape, get_backend
from minigrad.compiler.passes.loop_sums import call_loop
from minigrad.compiler.passes.row_updates import update_by_rows
from minigrad.ir.graph import SCANNED, Check, Graph, Loop, Node
from minigrad.ir.primitives import ELEMENTWISE
from minigrad.ir.pruning import prune_loops
from minigrad.ir.types import BOOL, INT64

Walk: TypeAlias = tuple[int | None, int, int]


def simplify(graph: Graph, stacked_bytes: int) -> Graph:
    """The same function in normal form. It has at most one check, a single truth value."""
    return prune_loops(_normal_form(update_by_rows(prune_loops(graph)), {}, stacked_bytes))


def _normal_form(graph: Graph, constants: dict[Node, Any], stacked_bytes: int) -> Graph:
    """Some of the inputs may be known to be `constants`."""
    rewriter = Rewriter()
    new = rewriter.normal
    inputs = [rewriter.rewrite(node) for node in graph.inputs]
    for node, x in zip(graph.inputs, inputs, strict=True):
        new[node] = rewriter.full(x.shape, constants[node], x.dtype) if node in constants else x
    for node in graph.nodes:
        if node.op == "loop":
            rewriter.rewrite_loop(node, stacked_bytes)
        elif node not in new:
            new[node] = rewriter.rewrite(node)
    ok = rewriter.full((), True, BOOL)
    for check in graph.checks:
        if 0 not in check.ok.shape:
            passed = rewriter.reduce("min", new[check.ok], range(len(new[check.ok].shape)))
            ok = passed if _constant(ok) else rewriter.elementwise("bitwise_and", (ok, passed), BOOL)
    return Graph(
        inputs,
        [new[node] for node in graph.outputs],
        {new[state]: new[value] for state, value in graph.updates.items()},
        [] if _constant(ok) else [Check(ok, ok, ValueError)],
    )


def _squeezed(shape: Sequence[int]) -> Shape:
    return tuple([size for size in shape if size != 1])


def _new_axes(shape: Sequence[int]) -> list[int | None]:
    """Where each axis goes when those of size 1 are dropped."""
    return [None if size == 1 else len(_squeezed(shape[:axis])) for axis, size in enumerate(shape)]


def _then(walk: Walk, later: Sequence[Walk]) -> Walk:
    """Two views in a row as one: `walk` is of the first view, and `later` are those of the second."""
    axis, start, step = walk
    if axis is None:
        return None, start, 0
    new_axis, skipped, stride = later[axis]
    return new_axis, start + step * skipped, step * stride


def _constant(node: Node) -> Any:
    return node.settings[1] if node.op == "full" else None


class Rewriter:
    """Makes nodes in normal form."""

    def __init__(self) -> None:
        self.normal: dict[Node, Node] = {}
        self.known: dict[tuple[Any, ...], Node] = {}
        self.results: dict[Node, list[Node]] = {}  # of each original loop
        self.counts: dict[Node, Node] = {}  # for each stack of a counted loop, the steps that were run

    def make(self, op: str, args: tuple[Node, ...], settings: tuple[Any, ...], shape: Shape, dtype: DType) -> Node:
        key = (op, args, repr(settings) if op == "full" else settings, shape, dtype)
        return self.known.setdefault(key, Node(op, args, settings, shape, dtype))

    def full(self, shape: Shape, value: Any, dtype: DType) -> Node:
        return self.make("full", (), (shape, dtype.type(value).item(), dtype), shape, dtype)

    def rewrite_loop(self, node: Node, stacked_bytes: int) -> None:
        (loop,), args = node.settings, [self.normal[arg] for arg in node.args]
        given = zip(loop.body.inputs, args, strict=True)
        constants = {x: _constant(arg) for x, arg in given if arg.op == "full" and x not in loop.body.updates}
        loop = replace(loop, body=_normal_form(loop.body, constants, stacked_bytes))
        self.results[node] = results = call_loop(self, loop, args, stacked_bytes)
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

    def view(self, x: Node, walks: Sequence[Walk], shape: Shape) -> Node:
        if x.op == "full":
            return self.full(shape, x.settings[1], x.dtype)
        if x.op == "view":
            composed = [_then(walk, walks) for walk in x.settings]
            return self.view(x.args[0], composed, shape)
        if shape == x.shape and all(walk == (axis, 0, 1) for axis, walk in enumerate(walks)):
            return x
        return self.make("view", (x,), tuple(walks), shape, x.dtype)

    def spread(self, old: Node, axes: Sequence[int | None], shape: Shape) -> Node:
        """A node of the original graph in a larger shape, each of its axes along the given one."""
        walks = [(axis, 0, 1) for axis, size in zip(axes, old.shape, strict=True) if size != 1]
        return self.view(self.normal[old], walks, shape)

    def broadcast(self, old: Node, shape: Shape) -> Node:
        if old.shape == shape:
            return self.normal[old]
        return self.spread(old, _new_axes(shape)[len(shape) - len(old.shape) :], _squeezed(shape))

    def reshape(self, x: Node, shape: Shape) -> Node:
        if x.op == "full":
            return self.full(shape, x.settings[1], x.dtype)
        x = x.args[0] if x.op == "reshape" else x
        return x if x.shape == shape else self.make("reshape", (x,), (), shape, x.dtype)

    def elementwise(self, op: str, args: tuple[Node, ...], dtype: DType) -> Node:
        shape, constants = args[0].shape, [_constant(arg) for arg in args]
        if None not in constants:
            scalars = [np.asarray(value, arg.dtype) for value, arg in zip(constants, args, strict=True)]
            return self.full(
                shape, getattr(get_backend("cpu"), op)(*scalars, *([dtype] if op == "astype" else [])), dtype
            )
        if op in ("add", "multiply", "chain", "maximum", "minimum") and constants[1] is not None:
            args, constants = args[::-1], constants[::-1]
        if op == "chain" and constants[0] and math.isfinite(constants[0]):
            op = "multiply"
        if op == "multiply" and constants[0] == 1:
            return args[1]
        if op == "where" and constants[0] is not None:
            return args[1 if constants[0] else 2]

        # Work on broadcast values is done before broadcasting, so once and not once for each copy.
        varying = [arg for arg in args if arg.op != "full"]
        if all(arg.op == "view" for arg in varying):
            used = sorted({axis for arg in varying for axis, _, _ in arg.settings if axis is not None})
            if len(used) < len(shape):
                narrow = [(used.index(axis) if axis in used else None, 0, 1) for axis in range(len(shape))]
                small = tuple([self.view(arg, narrow, tuple([shape[axis] for axis in used])) for arg in args])
                return self.view(self.elementwise(op, small, dtype), [(axis, 0, 1) for axis in used], shape)
        return self.make(op, args, (), shape, dtype)

    def reduce(self, op: str, x: Node, axes: Sequence[int]) -> Node:
        shape = tuple([size for axis, size in enumerate(x.shape) if axis not in axes])
        if not axes:
            return x
        if x.op == "full" and (op != "sum" or not x.settings[1]):
            return self.full(shape, x.settings[1], x.dtype)
        return self.make(op, (x,), tuple(axes), shape, x.dtype)

    def matmul(self, node: Node) -> Node:
        a, b = node.args
        space = (*node.shape, a.shape[-1])
        *batch, m, n, k = _new_axes(space)
        left = self.spread(a, [*batch, m, k][-len(a.shape) :], _squeezed(space))
        right = self.spread(b, [*batch, k, n][-len(b.shape) :], _squeezed(space))
        return self.reduce("sum", self.elementwise("multiply", (left, right), node.dtype), [] if k is None else [k])

    def windows(self, x: Node, axis: int, count: int, gap: int) -> Node:
        """Along a new first axis, `count` overlapping slices of an axis of `x`, each `gap` later than the last."""
        shape = (count, *x.shape[:axis], x.shape[axis] - (count - 1) * gap, *x.shape[axis + 1 :])
        return self.make("windows", (x,), (axis, gap), shape, x.dtype)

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
