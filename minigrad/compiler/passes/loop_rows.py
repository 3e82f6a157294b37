"""Finding an axis along which the rows of a loop's body never meet, so that each can run the whole loop alone."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from minigrad.compiler.passes.tiling import instructions
from minigrad.compiler.program import likely_steps
from minigrad.ir.graph import SCANNED, Graph, Node
from minigrad.ir.primitives import ELEMENTWISE, REDUCTIONS

LAST_AXIS = 0.8  # counts for less as the axis of rows, since vectors would rather lie along it

Axis: TypeAlias = tuple[Node, int]
Link: TypeAlias = tuple[Axis, Axis | None]  # two axes that go together, or with None, one along which rows meet


class Rows(NamedTuple):
    body: Graph  #: the same as was given, but with no constant that has two users
    axes: dict[Node, int]  #: of each node that has the rows
    size: int
    share: float = 0  #: of the body's work, the part in nodes that have the rows


class Classes:
    """Of axes that go together."""

    def __init__(self) -> None:
        self.parents: dict[Axis, Axis] = {}

    def root(self, axis: Axis) -> Axis:
        """The one that stands for its class."""
        parents = self.parents
        while (parent := parents.setdefault(axis, axis)) != axis:
            parents[axis] = axis = parents[parent]
        return axis

    def join(self, a: Axis, b: Axis) -> None:
        self.parents[self.root(a)] = self.root(b)


def work(node: Node) -> int:
    """Roughly, the scalar instructions for a node."""
    if node.op == "loop":
        return likely_steps(node.settings[0]) * sum(map(work, node.settings[0].body.nodes))
    return math.prod(node.shape) * instructions([node]) * (node.op in (*ELEMENTWISE, "take", "concat"))


def find_rows(body: Graph) -> Rows:
    """The axis that most of the work has; if there is none, a single row that no node has."""
    body = resized(body, {}, 1)
    classes, meeting = Classes(), []
    root = classes.root
    for a, b in _graph_links(body):
        if b is None:
            meeting.append(a)
        else:
            classes.join(a, b)
    spoilt = set(map(root, meeting))
    nodes = dict(_all_nodes(body))
    amounts: dict[Axis, float] = defaultdict(float)
    for node, amount in nodes.items():
        roots = [root((node, axis)) for axis in range(len(node.shape))]
        spoilt.update(axis for axis in roots if roots.count(axis) > 1)  # as in `x @ x.T`
        for axis in roots:
            amounts[axis] += amount * (LAST_AXIS if axis == roots[-1] != roots[0] else 1)
    choices = [axis for axis in amounts if axis not in spoilt]
    if not choices:
        return Rows(body, {}, 1)
    best = max(choices, key=lambda axis: amounts[axis] * (1 - 1 / axis[0].shape[axis[1]]))
    axes = {node: axis for node in nodes for axis in range(len(node.shape)) if root((node, axis)) == best}
    return Rows(body, axes, best[0].shape[best[1]], sum(map(nodes.__getitem__, axes)) / (sum(nodes.values()) or 1))


def resized(body: Graph, axes: dict[Node, int], rows: int) -> Graph:
    """A copy of a body for another number of rows. Each use of a constant gets a node of its own."""

    def copy(node: Node, args: tuple[Node, ...] = ()) -> Node:
        shape = tuple([rows if axis == axes.get(node) else size for axis, size in enumerate(node.shape)])
        settings = node.settings
        if node.op == "loop":
            settings = (replace(settings[0], body=resized(settings[0].body, axes, rows)),)
        return Node(node.op, args, settings, shape, node.dtype)

    def use(node: Node) -> Node:
        return copy(node) if node.op == "full" else new[node]

    new: dict[Node, Node] = {}
    for node in body.nodes:
        new[node] = copy(node, tuple(map(use, node.args)))
    updates = {new[carry]: use(following) for carry, following in body.updates.items()}
    return Graph([new[x] for x in body.inputs], [use(y) for y in body.outputs], updates, [])


def _all_nodes(body: Graph, times: int = 1) -> Iterator[tuple[Node, int]]:
    """With those of inner loops, and each with its work in one step of the outermost."""
    for node in body.nodes:
        if node.op == "loop":
            yield from _all_nodes(node.settings[0].body, times * likely_steps(node.settings[0]))
        else:
            yield node, times * work(node)


def _aligned(a: Node, b: Node, skipped: int = 0) -> Iterator[Link]:
    """The axes of `b` go with the last ones of `a`, and rows meet along the `skipped` first ones of `a`."""
    yield from (((a, axis), None) for axis in range(skipped))
    yield from (((a, axis + skipped), (b, axis)) for axis in range(len(b.shape)))


def _graph_links(body: Graph) -> Iterator[Link]:
    for carry, following in body.updates.items():
        yield from _aligned(carry, following)
    for node in body.nodes:
        yield from links(node)


def links(node: Node) -> Iterator[Link]:
    op, rank = node.op, len(node.shape)
    if op in ELEMENTWISE:
        for arg in node.args:
            yield from _aligned(node, arg)
    elif op in REDUCTIONS:
        (x,) = node.args
        kept = [axis for axis in range(len(x.shape)) if axis not in node.settings]
        yield from (((x, axis), (node, kept.index(axis)) if axis in kept else None) for axis in range(len(x.shape)))
    elif op == "view":
        (x,) = node.args
        for old, (new, start, step) in enumerate(node.settings):
            if new is not None and (start, step, node.shape[new]) == (0, 1, x.shape[old]):
                yield (x, old), (node, new)
            else:
                yield (x, old), None
                yield from [((node, new), None)] if new is not None else []
    elif op == "windows":
        (x,), sliding = node.args, node.settings[0]
        yield from [((node, 0), None), ((node, sliding + 1), None)]
        yield from (((x, axis), None if axis == sliding else (node, axis + 1)) for axis in range(rank - 1))
    elif op == "reshape":
        before, after = (
            {(math.prod(x.shape[:i]), n): (x, i) for i, n in enumerate(x.shape)} for x in (*node.args, node)
        )
        yield from ((axis, after.get(place)) for place, axis in before.items())
        yield from ((axis, None) for place, axis in after.items() if place not in before)
    elif op == "concat":
        joined = node.settings[0]
        yield (node, joined), None
        for part in node.args:
            axes = [axis for axis in range(rank) if axis != joined or len(part.shape) == rank]
            yield from (((part, old), (node, new)) for old, new in enumerate(axes))
    elif op in ("take", "scatter_add"):
        table, picked = (node.args[0], node) if op == "take" else (node, node.args[0])
        yield from _aligned(picked, node.args[1])
        yield (table, 0), None
        extra = len(picked.shape) - len(table.shape)
        yield from (((table, axis), (picked, axis + extra)) for axis in range(1, len(table.shape)))
        yield from [((picked, 0), None)] if op == "scatter_add" and not extra else []
    elif op == "loop":
        body = node.settings[0].body
        yield from _graph_links(body)
        for arg, x in zip(node.args, body.inputs, strict=True):
            yield from _aligned(arg, x, x.settings == SCANNED)
    elif op == "result":
        body = node.args[0].settings[0].body
        inside = [*body.updates, *body.outputs][node.settings[0]]
        yield from _aligned(node, inside, rank - len(inside.shape))
