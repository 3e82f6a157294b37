"""Which axes of a graph are one and the same, such as that of a batch's rows in all the layers of a network."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from minigrad.ir.graph import SCANNED, Graph, Node
from minigrad.ir.primitives import ELEMENTWISE, REDUCTIONS

Axis: TypeAlias = tuple[Node, int]
#: Two axes that go together, position for position. With None: an axis whose positions are mixed, as by a sum.
Link: TypeAlias = tuple[Axis, Axis | None]


def axis_classes(nodes: Iterable[Node], found: Iterable[Link]) -> list[list[Axis]]:
    """All the axes of some nodes, with those that are linked in one list."""
    parents: dict[Axis, Axis] = {}

    def root(axis: Axis) -> Axis:
        while (parent := parents.setdefault(axis, axis)) != axis:
            parents[axis] = axis = parents[parent]
        return axis

    for a, b in found:
        if b:
            parents[root(a)] = root(b)
    classes = defaultdict(list)
    for node in nodes:
        for axis in range(len(node.shape)):
            classes[root((node, axis))].append((node, axis))
    return list(classes.values())


def length_of(axes: dict[Node, int]) -> int:
    """The length that all axes of a class have."""
    return next((node.shape[axis] for node, axis in axes.items()), 1)


def aligned(a: Node, b: Node, skipped: int = 0) -> Iterator[Link]:
    """The axes of `b` go with the last ones of `a`, whose first `skipped` axes are mixed."""
    yield from (((a, axis), None) for axis in range(skipped))
    yield from (((a, axis + skipped), (b, axis)) for axis in range(len(b.shape)))


def body_links(body: Graph) -> Iterator[Link]:
    for carry, following in body.updates.items():
        yield from aligned(carry, following)
    for node in body.nodes:
        yield from links(node)


def links(node: Node) -> Iterator[Link]:
    """How the axes of a node in normal form go with those of its arguments."""
    op, rank = node.op, len(node.shape)
    if op in ELEMENTWISE:
        for arg in node.args:
            yield from aligned(node, arg)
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
            yield from (((part, old), None if new == joined else (node, new)) for old, new in enumerate(axes))
    elif op in ("take", "scatter_add"):
        table, picked = (node.args[0], node) if op == "take" else (node, node.args[0])
        yield from aligned(picked, node.args[1])
        yield (table, 0), None
        extra = len(picked.shape) - len(table.shape)
        yield from (((table, axis), (picked, axis + extra)) for axis in range(1, len(table.shape)))
        yield from [((picked, 0), None)] if op == "scatter_add" and not extra else []
    elif op == "loop":
        body = node.settings[0].body
        yield from body_links(body)
        for arg, x in zip(node.args, body.inputs, strict=True):
            yield from aligned(arg, x, x.settings == SCANNED)
    elif op == "result":
        body = node.args[0].settings[0].body
        inside = [*body.updates, *body.outputs][node.settings[0]]
        yield from aligned(node, inside, rank - len(inside.shape))
