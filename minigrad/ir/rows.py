"""How a function depends on its number of rows, from its graphs at several numbers, walked side by side."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from minigrad.ir.graph import SCANNED, Graph, Node, in_order
from minigrad.ir.pruning import prune_loops


class RowsMatter(Exception):
    """No one graph serves every number of rows. The message says what depends on that number."""


class Twins(tuple[Node, ...]):
    """The same node in each of the graphs."""

    @property
    def args(self) -> list[Twins]:
        if len({(node.op, node.dtype, len(node.shape), len(node.args)) for node in self}) > 1:
            raise RowsMatter(f"the choice of ops, near `{self[0].op}`,")
        return _twins([node.args for node in self])

    @property
    def sizes(self) -> list[tuple[int, ...]]:
        """For each axis, its size in each graph."""
        return list(zip(*(node.shape for node in self), strict=True))


def _twins(lists: Sequence[Sequence[Node]]) -> list[Twins]:
    if len(set(map(len, lists))) > 1:
        raise RowsMatter("the number of inputs, outputs or checks")
    return [Twins(nodes) for nodes in zip(*lists, strict=True)]


class TwinBodies(NamedTuple):
    """The bodies of the same loop in each of the graphs."""

    inputs: list[Twins]
    carries: dict[Twins, Twins]  #: with their next values
    outputs: list[Twins]

    @classmethod
    def of(cls, loop: Twins) -> TwinBodies:
        loops = [node.settings[0] for node in loop]
        if len({(x.reverse, x.counted, *[node.settings for node in x.body.inputs]) for x in loops}) > 1:
            raise RowsMatter("the kind of a loop")
        carries, following = (_twins([list(part(x.body.updates)) for x in loops]) for part in (dict.keys, dict.values))
        inputs, outputs = _twins([x.body.inputs for x in loops]), _twins([x.body.outputs for x in loops])
        return cls(inputs, dict(zip(carries, following, strict=True)), outputs)

    @property
    def nodes(self) -> list[Any]:
        return in_order([*self.carries.values(), *self.outputs])  # type: ignore[list-item]


class _Place(NamedTuple):
    """Where the rows lie in a value. After a reshape their axis may hold other indices too."""

    axis: int
    step: int | None  # position `i` on that axis belongs to row `i // step % rows`; None if all positions are alike


class FreeRows:
    """Graphs by their number of rows. A graph for one row has fewer reshapes, so it has no twins."""

    def __init__(self, graphs: Mapping[int, Graph], arguments: int) -> None:
        if any(graph.updates for graph in graphs.values()):
            raise RowsMatter("what is assigned to a variable")
        self.counts = tuple(graphs)
        graphs = {count: prune_loops(graph) for count, graph in graphs.items()}
        self.arguments = _twins([graph.inputs[:arguments] for graph in graphs.values()])
        self.outputs = _twins([graph.outputs for graph in graphs.values()])
        self.checks = _twins([[check.ok for check in graph.checks] for graph in graphs.values()])
        self.nodes: list[Any] = in_order([*self.checks, *self.outputs])  # type: ignore[list-item]

    def growth(self, samples: Sequence[Any]) -> tuple[int, int, int]:
        """The whole a, b and c for which these are `a * rows**2 + b * rows + c`. One sample is kept as a test."""
        (m, n, *more), (x, y, *rest) = self.counts, samples
        if all(map(math.isfinite, samples)):
            if len(more) < 2:
                a, b, c = 0, round(x / m), 0
            else:
                a = round(((rest[0] - y) / (more[0] - n) - (y - x) / (n - m)) / (more[0] - m))
                b = round((y - x) / (n - m) - a * (m + n))
                c = round(x - a * m * m - b * m)
            if [a * rows * rows + b * rows + c for rows in self.counts] == list(samples):
                return a, b, c
        raise RowsMatter(f"a number or size, {x} for {m} rows,")

    def require_rows_apart(self) -> None:
        """Prove that row `i` of each output depends on row `i` of the arguments alone, or raise `RowsMatter`."""
        places = {x: _Place(0, 1) for x in self.arguments}
        self._follow(self.nodes, places)
        _require(all(x in places and x.sizes[0] == self.counts for x in (*self.arguments, *self.outputs)))

    def _follow(self, nodes: Sequence[Twins], places: dict[Twins, _Place]) -> None:
        """Add the place of the rows in each node that has them."""
        results: dict[Twins, list[_Place | None]] = {}
        for node in nodes:
            growing = [axis for axis, size in enumerate(node.sizes) if len(set(size)) > 1]
            if node[0].op == "loop":
                results[node] = self._follow_loop(node, [places.get(arg) for arg in node.args])
            elif node[0].op == "result":
                _require(len({x.settings for x in node}) == 1)
                if place := results[node.args[0]][node[0].settings[0]]:
                    places[node] = place
            elif not growing:
                _require(places.keys().isdisjoint([node, *node.args]) and len({repr(x.settings) for x in node}) == 1)
            elif node not in places:
                a, _, c = self.growth(node.sizes[growing[0]])
                _require(len(growing) == 1 and not a and not c and 0 not in node[0].shape)
                args = [places.get(arg) for arg in node.args]
                places[node] = _Place(growing[0], _step(node[0], node[-1], growing[0], args, self.counts[0]))

    def _follow_loop(self, loop: Twins, args: list[_Place | None]) -> list[_Place | None]:
        """The places in a loop's results. A carry whose rows start alike may come to differ, so this is repeated."""
        body = TwinBodies.of(loop)
        _require(len({node.settings[0].length for node in loop}) == 1)
        given = {
            x: _Place(at.axis - (x[0].settings == SCANNED), at.step)
            for x, at in zip(body.inputs, args, strict=True)
            if at
        }
        while True:
            self._follow(body.nodes, places := dict(given))
            changed = {
                x: places[y]
                for x, y in body.carries.items()
                if x in given and places[y].step not in (None, given[x].step)
            }
            if not changed:
                stacked = [(at := places.get(y)) and _Place(at.axis + 1, at.step) for y in body.outputs]
                return [*map(given.get, body.carries), *stacked]
            _require(all(given[x].step is None for x in changed))
            given |= changed


def _require(condition: bool) -> None:
    if not condition:
        raise RowsMatter("what one row gives")


def _step(a: Node, b: Node, axis: int, args: list[_Place | None], count: int) -> int | None:
    """The step of the rows in a node that grows with them. Shapes alone show that most ops keep rows apart."""
    _require(a.op not in ("input", "arange"))
    if a.op == "full":
        _require(repr(a.settings[1]) == repr(b.settings[1]))
    elif a.op == "slice":
        for i, (kept, other) in enumerate(zip(a.settings[0], b.settings[0], strict=True)):
            whole = (range(a.args[0].shape[i]), range(b.args[0].shape[i]))
            _require((kept, other) == whole if i == axis else kept == other)
    elif a.op not in ("reshape", "broadcast_to"):  # whose one setting is the shape
        _require(a.settings == b.settings)

    if a.op == "concat":
        _require(a.settings != (axis,))
    elif a.op in ("take", "scatter_add"):  # the rows are in the indices, or on an axis that is not indexed
        source, indices = args
        _require(indices is None and axis > 0 if source else a.op == "take")
    elif a.op == "matmul":  # the axis that is summed over holds no rows
        _require(a.args[0].shape[-1] == b.args[0].shape[-1])

    steps = {place.step for place in args if place} - {None}
    _require(len(steps) <= 1)
    step = steps.pop() if steps else None
    if a.op == "reshape" and step and args[0]:
        stride = step * math.prod(a.args[0].shape[args[0].axis + 1 :])
        step, rest = divmod(stride, math.prod(a.shape[axis + 1 :]))
        _require(not rest and a.shape[axis] % (step * count) == 0)
    elif a.op == "reshape" and args[0]:  # positions stay alike only if the axis takes in no other
        shape, was = a.args[0].shape, args[0].axis
        sides = [math.prod(shape[:was]), math.prod(shape[was + 1 :])]
        if sides != [math.prod(a.shape[:axis]), math.prod(a.shape[axis + 1 :])]:
            return _step(a, b, axis, [_Place(was, 1)], count)
    return step
