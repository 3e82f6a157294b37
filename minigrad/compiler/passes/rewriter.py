"""Making nodes in normal form, with constants folded and equal nodes shared.

In normal form no axis has size 1, no node is empty, and an elementwise node has the shape of its arguments.
Transposing, slicing and broadcasting are one op, `view`, whose settings are a `Walk` for each axis of its source.
A matrix product is a sum of a product of two views.
A stack of evenly shifted slices is a view of `windows`, which overlap in memory.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from minigrad.backends import DType, Shape, get_backend
from minigrad.ir.graph import Node

Walk: TypeAlias = tuple[int | None, int, int]  #: the view's axis that moves along the source's, or None; start; step


def constant(node: Node) -> Any:
    return node.settings[1] if node.op == "full" else None


def is_product_of_views(node: Node) -> bool:
    return node.op == "multiply" and all(x.op == "view" for x in node.args)


def is_matrix_product(node: Node) -> bool:
    return node.op == "sum" and is_product_of_views(node.args[0])


def _then(walk: Walk, later: Sequence[Walk]) -> Walk:
    """Two views in a row as one: `walk` is of the first view, and `later` are those of the second."""
    axis, start, step = walk
    if axis is None:
        return None, start, 0
    new_axis, skipped, stride = later[axis]
    return new_axis, start + step * skipped, step * stride


class Rewriter:
    def __init__(self) -> None:
        self.known: dict[tuple[Any, ...], Node] = {}

    def make(self, op: str, args: tuple[Node, ...], settings: tuple[Any, ...], shape: Shape, dtype: DType) -> Node:
        key = (op, args, repr(settings) if op == "full" else settings, shape, dtype)
        return self.known.setdefault(key, Node(op, args, settings, shape, dtype))

    def full(self, shape: Shape, value: Any, dtype: DType) -> Node:
        return self.make("full", (), (shape, dtype.type(value).item(), dtype), shape, dtype)

    def view(self, x: Node, walks: Sequence[Walk], shape: Shape) -> Node:
        if x.op == "full":
            return self.full(shape, x.settings[1], x.dtype)
        if x.op == "view":
            composed = [_then(walk, walks) for walk in x.settings]
            return self.view(x.args[0], composed, shape)
        if shape == x.shape and all(walk == (axis, 0, 1) for axis, walk in enumerate(walks)):
            return x
        return self.make("view", (x,), tuple(walks), shape, x.dtype)

    def reshape(self, x: Node, shape: Shape) -> Node:
        if x.op == "full":
            return self.full(shape, x.settings[1], x.dtype)
        x = x.args[0] if x.op == "reshape" else x
        return x if x.shape == shape else self.make("reshape", (x,), (), shape, x.dtype)

    def elementwise(self, op: str, args: tuple[Node, ...], dtype: DType) -> Node:
        shape, constants = args[0].shape, [constant(arg) for arg in args]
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

    def windows(self, x: Node, axis: int, count: int, gap: int) -> Node:
        """Along a new first axis, `count` overlapping slices of an axis of `x`, each `gap` later than the last."""
        shape = (count, *x.shape[:axis], x.shape[axis] - (count - 1) * gap, *x.shape[axis + 1 :])
        return self.make("windows", (x,), (axis, gap), shape, x.dtype)

    def transposed_product(self, product: Node, order: Sequence[int]) -> Node:
        """A product of two views, with its axes in another order."""
        walks = [(order.index(axis), 0, 1) for axis in range(len(order))]
        shape = tuple([product.shape[axis] for axis in order])
        factors = tuple([self.view(x, walks, shape) for x in product.args])
        return self.make("multiply", factors, (), shape, product.dtype)
