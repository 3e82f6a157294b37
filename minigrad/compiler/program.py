"""The one form that every target runs: phases of kernels over strided buffers, with a barrier between phases."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from minigrad.backends import DType, Shape
from minigrad.ir.graph import Loop, Node

ALIGNMENT = 64  # bytes: a cache line, and the widest vector
LIKELY_COUNT = 32  # of a loop whose number of steps is not known beforehand


@dataclass(frozen=True)
class Machine:
    """What the passes need to know of a target."""

    vector_bytes: int  #: the width of a vector register; 0 for scalar code
    accumulators: int  #: registers that a tile may keep its sums in
    tile_vectors: int  #: the most vectors across a tile
    span: int  #: the most elements of a row that one item of an elementwise kernel covers
    masks: bool = False  #: whether masked loads and stores are fast
    block_rows: int = 12  #: the fewest rows of a loop that are worth a thread, or a block of threads; 0 for no threads
    interleaved: int = 1  #: the most vectors for which a long expression is evaluated at once, to hide its latency
    stacked_bytes: int = 2**19  #: the operands that a long loop collects for each of its large products

    def lanes(self, itemsize: int, extent: int) -> int:
        """The lanes of a vector along an axis: a power of two, and no more than the axis needs."""
        return min(max(self.vector_bytes // itemsize, 1), 1 << (extent - 1).bit_length())


@dataclass(eq=False)
class MemoryBuffer:
    """Memory. Inputs and outputs are dense, row-major arrays; scratch buffers share one arena."""

    dtype: DType
    size: int  #: in elements
    kind: Literal["input", "output", "scratch"] = "scratch"
    place: int = 0  #: which input or output of the graph, or the offset into the arena in bytes

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def aligned_bytes(self) -> int:
        """What it takes in an arena."""
        return self.bytes + -self.bytes % ALIGNMENT


class View(NamedTuple):
    """The element at an index is `buffer[offset + sum(index * strides)]`; with no buffer, it is that sum itself."""

    buffer: MemoryBuffer | None
    strides: Shape
    offset: int = 0
    padded: bool = False  #: whether a whole vector may be stored where a row ends
    panel: int = 0  #: for a packed operand, the elements from the start of one tile's part to the next


@dataclass
class Expression:
    """Nodes to evaluate in order at one index. Those in `loads` come from memory.

    The view of a `take` has one more stride than the kernel has axes: that of the table's rows.
    """

    nodes: list[Node]
    loads: dict[Node, View]


@dataclass
class Tile:
    """How a kernel's index space is cut into items, which can run in any order."""

    axis: int | None = None  #: the axis that vectors lie along, kept or reduced
    lanes: int = 1
    width: int = 1  #: the elements along that axis that are handled together
    row_axis: int | None = None
    rows: int = 1  #: the positions along `row_axis` that are handled together
    short_axis: int | None = None  #: another axis of rows, all of whose positions are handled together
    by_panels: bool = False  #: whether tiles that load the same vectors run in a row, while those are in the cache
    outermost: int | None = None  #: the axis that changes most slowly from item to item, if that has been chosen
    interleaved: int = 1  #: the most vectors for which the outer expression is evaluated at once


class Recurrence(NamedTuple):
    """What a kernel that is a whole loop carries from step to step, in registers."""

    carries: dict[Node, Node]  #: for each node of `outer` that is carried, its next value
    reverse: bool
    counted: bool  #: whether the first carry is the number of steps, as in a `Loop`


@dataclass(eq=False)
class Kernel:
    """For each index of the kept axes: perhaps reduce `inner` over the other axes, then evaluate `outer` and store.

    A `scatter` kernel stores just a `scatter_add` or a `put`, by rows.
    A `transpose` kernel is a copy whose source lies along `row_axis`.
    A `recurrence` loads `outer`, and then evaluates `inner` for each step along its last axis. It makes the stores
    that are nodes of `inner` in every step, and the others at the end.
    """

    kind: Literal["map", "reduce", "scatter", "transpose", "recurrence"]
    shape: Shape  #: the kept axes, then the reduced ones
    kept: int
    outer: Expression
    stores: dict[Node, View]
    inner: Expression = field(default_factory=lambda: Expression([], {}))
    reductions: tuple[Node, ...] = ()  #: nodes of `outer`, each of which reduces one of `inner`; all have the same op
    tile: Tile = field(default_factory=Tile)
    cost: float = 0  #: roughly, in vector instructions
    recurrence: Recurrence | None = None

    @property
    def across(self) -> bool:
        """Whether its vectors lie along a kept axis, and not along a reduced one."""
        return self.tile.axis is not None and self.tile.axis < self.kept

    @property
    def factors(self) -> tuple[Node, ...]:
        """The two factors, if this kernel is a sum of products. Otherwise nothing."""
        if [node.op for node in self.reductions] != ["sum"]:
            return ()
        (source,) = self.reductions[0].args
        return source.args if source.op == "multiply" and source not in self.inner.loads else ()

    def picks_rows(self, view: View) -> bool:
        """Whether a view has the extra stride of a table whose rows are chosen by an index, as in `take`."""
        return len(view.strides) > len(self.shape)

    def bytes_of(self, view: View) -> int:
        """Roughly, how much of its buffer a view covers."""
        seen = math.prod([size for size, stride in zip(self.shape, view.strides, strict=False) if stride])
        return min(seen, view.buffer.size) * view.buffer.dtype.itemsize if view.buffer else 0

    @property
    def short(self) -> int:
        """The positions along the tile's short axis."""
        return 1 if self.tile.short_axis is None else self.shape[self.tile.short_axis]

    @property
    def counts(self) -> list[int]:
        """The items along each kept axis."""
        tile = self.tile
        steps = {tile.row_axis: tile.rows, tile.short_axis: self.short, tile.axis: tile.width}
        return [math.ceil(size / steps.get(axis, 1)) for axis, size in enumerate(self.shape[: self.kept])]

    @property
    def order(self) -> list[int]:
        """The axes with several items, from the one that changes fastest."""
        tile, panels = self.tile, self.tile.axis if self.tile.by_panels else None
        axes = [axis for axis, count in enumerate(self.counts) if count > 1]
        return sorted(axes, key=lambda axis: (axis == tile.outermost, axis == panels, axis != tile.axis, -axis))

    @property
    def items(self) -> int:
        return math.prod(self.counts)

    @property
    def reads(self) -> list[MemoryBuffer]:
        kept = [view for node, view in self.stores.items() if node.op == "put"]  # it leaves the other rows as they are
        return [view.buffer for view in (*self.inner.loads.values(), *self.outer.loads.values(), *kept) if view.buffer]

    @property
    def writes(self) -> list[MemoryBuffer]:
        return [view.buffer for view in self.stores.values() if view.buffer]

    @property
    def buffers(self) -> list[MemoryBuffer]:
        return list(dict.fromkeys(self.reads + self.writes))


class Window(NamedTuple):
    """Where a buffer of a loop region lies within one outside it. All distances are in bytes."""

    buffer: MemoryBuffer
    offset: int = 0
    per_item: int = 0
    per_row: int = 0
    per_step: int = 0


@dataclass(eq=False)
class LoopRegion:
    """A loop whose body is phases. Like a kernel it has independent items: blocks of rows, which each run all steps.

    The phases `before` copy the carries in, and those `after` copy them out. A buffer that is not one of the
    `windows` belongs to the program around the loop.
    """

    before: Phases
    step: Phases
    after: Phases
    windows: dict[MemoryBuffer, Window]
    arena: MemoryBuffer  #: has a part for each item, with its carries and scratch buffers
    length: int
    reverse: bool
    count: MemoryBuffer | None  #: the carry with the number of steps, if the loop is counted
    rows: int
    block: int  #: the rows of one item
    cost: float = 0
    step_cost: float = 0  #: of one item

    @property
    def items(self) -> int:
        return math.ceil(self.rows / self.block)

    @property
    def tasks(self) -> list[Task]:
        return [task for phase in (*self.before, *self.step, *self.after) for task in phase]

    @property
    def reads(self) -> list[MemoryBuffer]:
        return self._outside([buffer for task in self.tasks for buffer in task.reads])

    @property
    def writes(self) -> list[MemoryBuffer]:
        return self._outside([buffer for task in self.tasks for buffer in task.writes])

    @property
    def buffers(self) -> list[MemoryBuffer]:
        return list(dict.fromkeys([*self.reads, *self.writes, *(window.buffer for window in self.windows.values())]))

    def _outside(self, buffers: list[MemoryBuffer]) -> list[MemoryBuffer]:
        return list(dict.fromkeys(self.windows[x].buffer if x in self.windows else x for x in buffers))


Task: TypeAlias = Kernel | LoopRegion
Phases: TypeAlias = list[list[Task]]  #: the tasks of one phase are independent of each other


def likely_steps(loop: Loop) -> int:
    return min(loop.length, LIKELY_COUNT) if loop.counted else loop.length


def all_tasks(phases: Phases) -> list[Task]:
    """The tasks of some phases, and of the loops among them."""
    tasks = [task for phase in phases for task in phase]
    return tasks + [x for task in tasks if isinstance(task, LoopRegion) for x in all_tasks([task.tasks])]


@dataclass(eq=False)
class Program:
    """One run of a graph. State is updated in place, in its input buffer."""

    phases: Phases
    arena_bytes: int
    ok: MemoryBuffer | None  #: a truth value: whether every check passed
    checked_after: int  #: the number of phases after which `ok` is known; none of those writes to state
