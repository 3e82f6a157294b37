"""Proof that a program treats each row of its arguments alone, so that it can serve any number of rows."""

import math
from typing import Any, NamedTuple

import numpy as np

from minigrad.autodiff.variable import Variable
from minigrad.ir.graph import Node
from minigrad.staging.trace import Trace


class _Rows(NamedTuple):
    """Where the rows lie in a value. After a reshape their axis may hold other indices too."""

    axis: int
    step: int | None  # position `i` on that axis belongs to row `i // step % rows`; None if all positions are alike


class _Mixed(Exception):
    """The rows may affect each other."""


def row_axes(trace: Trace, other: Trace) -> dict[Node, int] | None:
    """The axis that grows with the rows, for each node of `trace` that has one. None if the rows are not independent.

    The traces are of one function, at two different numbers of rows, both above one. The first axis of every
    argument and output counts rows. The graphs must be equal but for that number, and no op may mix rows.
    """
    graph, counts = trace.graph, (trace.arguments[0].shape[0], other.arguments[0].shape[0])
    if min(counts) < 2 or counts[0] == counts[1]:
        raise ValueError(f"the traces must have different numbers of rows, both above one, not {counts}")
    if graph.updates or other.graph.updates or len(graph.nodes) != len(other.graph.nodes):
        return None
    twin = dict(zip(graph.nodes, other.graph.nodes, strict=True))
    if [twin[node] for node in _ends(trace)] != _ends(other) or len(graph.outputs) != len(other.graph.outputs):
        return None
    if len(trace.captured) != len(other.captured):
        return None
    if not all(_same_source(trace, a, b) for a, b in zip(trace.captured, other.captured, strict=True)):
        return None

    rows = {node: _Rows(0, 1) for node in trace.arguments}
    try:
        for a, b in twin.items():
            _check(a.op == b.op and a.dtype == b.dtype and tuple([twin[arg] for arg in a.args]) == b.args)
            axis = _growing_axis(a, b, counts)
            if a in rows:
                _check(axis == 0 and a.shape[0] == counts[0])
            elif axis is None:
                _check(rows.keys().isdisjoint(a.args) and repr(a.settings) == repr(b.settings))
            else:
                rows[a] = _Rows(axis, _step(a, b, axis, [rows.get(arg) for arg in a.args], counts[0]))
        _check(all(node in rows and rows[node].axis == 0 and node.shape[0] == counts[0] for node in graph.outputs))
    except _Mixed:
        return None
    return {node: place.axis for node, place in rows.items()}


def _check(condition: bool) -> None:
    if not condition:
        raise _Mixed


def _ends(trace: Trace) -> list[Node]:
    return [*trace.graph.inputs, *trace.graph.outputs, *(check.ok for check in trace.graph.checks)]


def _same_source(trace: Trace, a: Any, b: Any) -> bool:
    if a is b or isinstance(a, Variable) or isinstance(b, Variable):
        return a is b
    return np.asarray(trace.backend.to_numpy(a)).tobytes() == np.asarray(trace.backend.to_numpy(b)).tobytes()


def _growing_axis(a: Node, b: Node, counts: tuple[int, int]) -> int | None:
    """The one axis on which the shapes differ, and in proportion to the rows."""
    _check(len(a.shape) == len(b.shape))
    axes = [i for i, (m, n) in enumerate(zip(a.shape, b.shape, strict=True)) if m != n]
    if not axes:
        return None
    m, n = a.shape[axes[0]], b.shape[axes[0]]
    _check(len(axes) == 1 and m % counts[0] == 0 and m * counts[1] == n * counts[0] and 0 not in a.shape)
    return axes[0]


def _step(a: Node, b: Node, axis: int, args: list[_Rows | None], count: int) -> int | None:
    """The step of the rows in a node that grows with them. Shapes alone show that most ops keep rows apart."""
    _check(a.op not in ("input", "arange"))
    if a.op == "full":
        _check(repr(a.settings[1]) == repr(b.settings[1]))
    elif a.op == "slice":
        for i, (kept, other) in enumerate(zip(a.settings[0], b.settings[0], strict=True)):
            whole = (range(a.args[0].shape[i]), range(b.args[0].shape[i]))
            _check((kept, other) == whole if i == axis else kept == other)
    elif a.op not in ("reshape", "broadcast_to"):  # whose one setting is the shape
        _check(a.settings == b.settings)

    if a.op == "concat":
        _check(a.settings != (axis,))
    elif a.op in ("take", "scatter_add"):  # the rows are in the indices, or on an axis that is not indexed
        source, indices = args
        _check(indices is None and axis > 0 if source else a.op == "take")
    elif a.op == "matmul":  # the axis that is summed over holds no rows
        _check(a.args[0].shape[-1] == b.args[0].shape[-1])

    steps = {place.step for place in args if place} - {None}
    _check(len(steps) <= 1)
    step = steps.pop() if steps else None
    if a.op == "reshape" and step and args[0]:
        stride = step * math.prod(a.args[0].shape[args[0].axis + 1 :])
        step, rest = divmod(stride, math.prod(a.shape[axis + 1 :]))
        _check(not rest and a.shape[axis] % (step * count) == 0)
    elif a.op == "reshape" and args[0]:  # positions stay alike only if the axis takes in no other
        shape, was = a.args[0].shape, args[0].axis
        sides = [math.prod(shape[:was]), math.prod(shape[was + 1 :])]
        if sides != [math.prod(a.shape[:axis]), math.prod(a.shape[axis + 1 :])]:
            return _step(a, b, axis, [_Rows(was, 1)], count)
    return step
