"""Updating a large table from a gradient that is zero in all but a few rows, as that of an embedding is.

Whatever is computed element by element from such a gradient is computed twice: for the few rows, and for the whole
table with a zero in the gradient's place. The first result is then `put` over the second. Where the second would change
nothing, as under plain SGD, it is left out, and a step no longer depends on the size of the table.
"""

from typing import Any, NamedTuple

import numpy as np

from minigrad.backends import DType, get_backend
from minigrad.ir.graph import Check, Graph, Node, in_order
from minigrad.ir.primitives import COMBINERS, ELEMENTWISE, PRIMITIVES, REDUCTIONS
from minigrad.ir.types import FLOAT64, INT32

FEW = 8  # the table has at least this many times as many rows as are read
DEEPEST = 32  # elementwise nodes in a row that are computed again for the few rows


def _call(op: str, *args: Node, settings: tuple[Any, ...] = ()) -> Node:
    return Node(op, args, settings, *PRIMITIVES[op].result(*args, *settings))


def _number(value: Any, dtype: DType) -> Node:
    return _call("full", settings=((), value, dtype))


class _Rows:
    """The indices of one `scatter_add`. Of those that are equal, one is the leader, and collects the sum for all."""

    def __init__(self, indices: Node, size: int) -> None:
        self.indices, self.places = indices, _call("arange", settings=(indices.shape[0], INT32))
        place_of_row = Node("put", (self.places, indices), (), (size,), INT32)  # only the rows put are read
        self.leaders = _call("take", place_of_row, indices)
        self.picked: dict[Node, Node] = {}

    def totals(self, values: Node) -> Node:
        """For each index, the sum of all that is added to its row."""
        return _call("take", _call("scatter_add", values, self.leaders, settings=values.shape[:1]), self.leaders)

    def pick(self, x: Node, rank: int, depth: int = 0) -> Node:
        """These rows of a node that is broadcast to the table's shape."""
        if len(x.shape) < rank or x.shape[0] == 1:
            return x
        if x not in self.picked and x.op in ELEMENTWISE and depth < DEEPEST:
            self.picked[x] = _call(x.op, *[self.pick(arg, rank, depth + 1) for arg in x.args], settings=x.settings)
        return self.picked.setdefault(x, _call("take", x, self.indices))


class _Split(NamedTuple):
    """A node in the shape of the table."""

    rows: _Rows
    there: Node  #: its value at each index
    elsewhere: Node  #: what broadcasts to its value in all other rows


def update_by_rows(graph: Graph) -> Graph:
    """The same function, in which the new value of a state may be a `put` of (values, indices, table)."""
    if not graph.updates or not any(map(_is_sparse, graph.nodes)):
        return graph
    new: dict[Node, Node] = {}
    splits: dict[Node, _Split] = {}
    for old in graph.nodes:
        args = tuple([new[arg] for arg in old.args])
        node = old if args == old.args else old.with_args(args)
        if _is_sparse(node):
            rows = _Rows(args[1], node.shape[0])
            splits[node] = _Split(rows, rows.totals(args[0]), _number(0, node.dtype))
        elif node.op in ELEMENTWISE and (split := [x for x in args if x in splits and x.shape == node.shape]):
            splits[node] = _elementwise(node, {x: splits[x] for x in split if splits[x].rows is splits[split[0]].rows})
        elif node.op in REDUCTIONS and node.size == 1 and args[0] in splits and splits[args[0]].elsewhere.size == 1:
            node = _reduced(node, splits[args[0]])
        new[old] = node

    graph, computed = graph.replaced(new), set(new.values())
    for state, value in graph.updates.items():
        if value in splits:
            rows, there, elsewhere = splits[value]
            if (change := _change(state, elsewhere)) and _typical(change, computed) == 0:
                # It is NaN if the learning rate is, say. Then the check fails, and the step is taken eagerly.
                graph.checks.append(Check(_call("equal", change, _number(0, change.dtype)), change, ValueError))
                elsewhere = state
            table = _call("broadcast_to", elsewhere, settings=(state.shape,))
            graph.updates[state] = Node("put", (there, rows.indices, table), (), state.shape, state.dtype)
    return graph


def _is_sparse(node: Node) -> bool:
    return node.op == "scatter_add" and 0 not in node.args[0].shape and node.shape[0] >= FEW * node.args[0].shape[0]


def _elementwise(node: Node, splits: dict[Node, _Split]) -> _Split:
    """`splits` has some of the node's arguments, all with the same rows."""
    rows = next(iter(splits.values())).rows
    args = [_number(x.settings[1], x.dtype) if x.op == "full" else x for x in node.args]
    there = [splits[x].there if x in splits else rows.pick(x, len(node.shape)) for x in args]
    elsewhere = [splits[x].elsewhere if x in splits else x for x in args]
    return _Split(rows, *[_call(node.op, *parts, settings=node.settings) for parts in (there, elsewhere)])


def _reduced(node: Node, split: _Split) -> Node:
    """A reduction of a whole table whose other rows all hold one number, as for the norm of a gradient."""
    (rows, there, elsewhere), rank = split, len(split.there.shape)
    leads = _call("reshape", _call("equal", rows.leaders, rows.places), settings=(there.shape[:1] + (1,) * (rank - 1),))
    terms = _call("where", leads, there, elsewhere)  # an index that only follows stands for one of the other rows
    if node.op == "sum" and node.dtype.kind == "f":  # on a GPU any index may lead, so the order must not matter
        terms, elsewhere = (_call("astype", x, settings=(FLOAT64,)) for x in (terms, elsewhere))
    if node.op == "sum":
        others = node.args[0].size - there.size
        elsewhere = _call("multiply", elsewhere, _number(others, elsewhere.dtype))
    total = _call(COMBINERS[node.op], _call(node.op, terms, settings=(tuple(range(rank)), False)), elsewhere)
    return _call("reshape", _call("astype", total, settings=(node.dtype,)), settings=(node.shape,))


def _change(state: Node, value: Node) -> Node | None:
    """The one number that is added to a state, or taken from it, to give this value."""
    if value.op in ("add", "subtract"):
        first, second = value.args[::-1] if value.op == "add" and value.args[1] is state else value.args
        if first is state and second.size == 1:
            return second
    return None


def _typical(number: Node, unknown: set[Node]) -> Any:
    """The value of a number when the `unknown` nodes are given an arbitrary finite value, other than 0 or 1."""
    values: dict[Node, Any] = {}
    for node in in_order([number], unknown):
        args = [values.get(x, np.asarray(x.settings[1] if x.op == "full" else 0.3, x.dtype)) for x in node.args]
        values[node] = getattr(get_backend("cpu"), node.op)(*args, *node.settings)
    return values.get(number)
