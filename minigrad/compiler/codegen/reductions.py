"""The loops that reduce a tile, with its results in registers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from minigrad.backends import DType
from minigrad.compiler.codegen.ir import Value
from minigrad.compiler.codegen.memory import Cursor, Lanes
from minigrad.compiler.codegen.primitives import combine, neutral
from minigrad.compiler.program import Expression, Kernel
from minigrad.ir.graph import Node
from minigrad.ir.primitives import accumulator
from minigrad.ir.types import FLOAT64

# A float32 sum of more steps is taken in pieces of this many, which are added in float64. A tile of several rows has
# no registers to spare for that, and is a matrix product, of which a BLAS is no more careful.
SUM_PIECE, PRODUCT_PIECE = 128, 1024
FEW_STEPS, MANY_ITEMS = 4, 256  # as in pooling: a loop of so few steps is written out, if it runs so often


class Reducer:
    """Writes the reduction of one tile. Where vectors lie along a kept axis, the tile is `width` across."""

    def __init__(self, kernel: Kernel, whole: Lanes, evaluate: Callable[..., dict[Node, Value]], width: int) -> None:
        self.kernel, self.tile, self.code, self.whole, self.evaluate = kernel, kernel.tile, whole.code, whole, evaluate
        self.op, self.dtype = kernel.reductions[0].op, kernel.reductions[0].dtype
        sources = [node.args[0] for node in kernel.reductions]
        self.rows = list(itertools.product(sources, range(kernel.short), range(kernel.tile.rows)))
        self.width = width if kernel.across else kernel.tile.width
        self.fused = bool(kernel.factors)
        self.inner = Expression(kernel.inner.nodes[:-1], kernel.inner.loads) if self.fused else kernel.inner
        self.long = SUM_PIECE if kernel.tile.rows == 1 else PRODUCT_PIECE
        steps = self.steps(range(kernel.kept, len(kernel.shape)))
        self.is_unrolled = steps <= FEW_STEPS and kernel.tile.rows == 1 and kernel.items >= MANY_ITEMS

    def results(self, cursor: Cursor) -> list[Value]:
        """The results of each reduction and row in turn: vectors if they lie along a kept axis, else scalars."""
        kernel, tile = self.kernel, self.tile
        views = list(kernel.inner.loads.values())
        vectors = next((view for view in views if self.whole.stride(view) and view.buffer), None)
        axes = sorted(  # so that vectors are read in the order of memory
            range(kernel.kept, len(kernel.shape)),
            key=lambda axis: (axis == tile.axis, -abs(vectors.strides[axis]) if vectors else 0),
        )
        totals = self.nest(cursor, axes, self.fresh(accumulator(self.op, self.dtype, self.steps(axes), self.long)))
        if kernel.across:
            totals = [x if x.lanes == tile.lanes else x.shuffle(range(tile.lanes), x.like(0)) for x in totals]
        else:
            per_row = len(totals) // len(self.rows)
            totals = [self.horizontal(totals[i : i + per_row]) for i in range(0, len(totals), per_row)]
        return [total.cast(self.dtype) for total in totals]

    def vectors(self, width: int) -> dict[int, Lanes]:
        """The lanes of each vector across a width, by its start. A half vector is half the work on some CPUs."""
        lanes, vectors = self.tile.lanes, {}
        for start in range(0, width, lanes):
            count = min(lanes, width - start)
            is_half = self.kernel.across and lanes >= 8 and 2 * count <= lanes
            vectors[start] = replace(self.whole, lanes=lanes // 2 if is_half else lanes, count=count)
        return vectors

    def fresh(self, dtype: DType) -> list[Value]:
        start = neutral(self.op, dtype)
        return [self.code.constant(start, dtype, x.lanes) for x in self.vectors(self.width).values()] * len(self.rows)

    def step(self, axis: int) -> int:
        return self.tile.width if axis == self.tile.axis else 1

    def steps(self, axes: Sequence[int]) -> int:
        return math.prod([math.ceil(self.kernel.shape[axis] / self.step(axis)) for axis in axes])

    def nest(self, at: Cursor, axes: Sequence[int], totals: list[Value]) -> list[Value]:
        """The totals with all positions of `axes` added."""
        if not axes:
            return self.add(at, totals, self.width)
        axis, below = axes[0], self.steps(axes[1:])
        rest = self.kernel.shape[axis] % self.step(axis)
        stop = self.kernel.shape[axis] - rest
        if totals[0].dtype == self.dtype or below > self.long:
            totals = self.span(at, axes, totals, 0, stop)
            return self.add(at.moved(axis, stop), totals, rest) if rest else totals

        def plus(totals: list[Value], part: list[Value]) -> list[Value]:
            return [total + x.cast(FLOAT64) for total, x in zip(totals, part, strict=True)]

        piece, fresh = self.long // below * self.step(axis), self.fresh(self.dtype)
        with self.code.loop(0, stop, piece, totals) as loop:
            end = (loop.index + piece).intrinsic("umin", stop)
            loop.carried = plus(loop.carried, self.span(at, axes, fresh, loop.index, end))
        return plus(loop.carried, self.add(at.moved(axis, stop), fresh, rest)) if rest else loop.carried

    def span(self, at: Cursor, axes: Sequence[int], totals: list[Value], start: Any, stop: Any) -> list[Value]:
        """As `nest`, for the positions from `start` up to `stop` of the first axis."""
        if self.is_unrolled:
            for place in range(start, stop, self.step(axes[0])):
                totals = self.nest(at.moved(axes[0], place), axes[1:], totals)
            return totals
        with self.code.loop(start, stop, self.step(axes[0]), totals) as loop:
            loop.carried = self.nest(at.moved(axes[0], loop.index), axes[1:], loop.carried)
        return loop.carried

    def add(self, at: Cursor, totals: list[Value], width: int) -> list[Value]:
        """The totals with one position added."""
        tile, totals = self.tile, list(totals)
        loaded: dict[Any, Value] = {}
        known: dict[tuple[int, ...], dict[Node, Value]] = {}
        vectors = self.vectors(width).items()
        for number, (source, cell, row) in enumerate(self.rows):
            for i, (start, lanes) in enumerate(vectors, number * len(totals) // len(self.rows)):
                here = at.moved(tile.short_axis, cell).moved(tile.row_axis, row).moved(tile.axis, start)
                values = self.evaluate(self.inner, here, lanes, known.setdefault((cell, row, start), {}), loaded)
                if self.fused:
                    total = values[source.args[0]].multiply_add(values[source.args[1]], totals[i])
                else:
                    total = combine(self.op, totals[i], values[source])
                all_count = self.kernel.across or lanes.count == lanes.lanes
                totals[i] = total if all_count else lanes.mask().select(total, totals[i])
        return totals

    def horizontal(self, vectors: list[Value]) -> Value:
        """All the lanes of some vectors, reduced to a scalar."""
        total = vectors[0]
        for vector in vectors[1:]:
            total = combine(self.op, total, vector)
        while total.lanes > 1:
            half = total.lanes // 2
            total = combine(self.op, total.shuffle(range(half)), total.shuffle(range(half, 2 * half)))
        return total
