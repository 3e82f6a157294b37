"""Finding an axis along which the rows of a loop's body never meet, so that each can run the whole loop alone."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from minigrad.compiler.passes.axes import axis_classes, body_links, length_of
from minigrad.compiler.passes.tiling import work
from minigrad.compiler.program import likely_steps
from minigrad.ir.graph import Graph, Node

LAST_AXIS = 0.8  # counts for less as the axis of rows, since vectors would rather lie along it


class Rows(NamedTuple):
    body: Graph  #: a copy in which each use of a constant has its own node, as only some may have the rows
    axes: dict[Node, int]  #: the axis of the rows, in each node that has them
    size: int
    share: float = 0  #: the fraction of the body's work that is in those nodes


def find_rows(body: Graph) -> Rows:
    """The axis that most of the work has; if there is none, a single row that no node has."""
    body = resized(body, {}, 1)
    amounts, found = dict(_all_nodes(body)), list(body_links(body))
    meeting = {axis for axis, other in found if other is None}
    classes = [axes for axes in axis_classes(amounts, found) if meeting.isdisjoint(axes)]
    choices = [dict(axes) for axes in classes if len(dict(axes)) == len(axes)]  # `x @ x.T` has the rows twice
    if not choices:
        return Rows(body, {}, 1)

    def worth(axes: dict[Node, int]) -> float:
        shared = sum([amounts[x] * (LAST_AXIS if 0 < axis == len(x.shape) - 1 else 1) for x, axis in axes.items()])
        return shared * (1 - 1 / length_of(axes))

    best = max(choices, key=worth)
    return Rows(body, best, length_of(best), sum([amounts[node] for node in best]) / (sum(amounts.values()) or 1))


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
    """The nodes of a body and of the loops inside it, each with its work in one step of that body."""
    for node in body.nodes:
        if node.op == "loop":
            yield from _all_nodes(node.settings[0].body, times * likely_steps(node.settings[0]))
        else:
            yield node, times * work(node)
