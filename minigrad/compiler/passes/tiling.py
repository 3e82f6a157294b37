"""Which axis a kernel's vectors lie along, and how large its tiles are, from a rough count of instructions."""

import math
from collections.abc import Callable, Iterable

from minigrad.backends import Shape
from minigrad.compiler.program import Kernel, Machine, Tile, View, likely_steps
from minigrad.ir.graph import Node
from minigrad.ir.primitives import ELEMENTWISE

#: Instructions for the primitives that take more than one.
DEAR = {"divide": 4, "sqrt": 6, "chain": 3, "exp": 14, "floor_divide": 60, "fmod": 60, "pow": 120}
DEAR |= dict.fromkeys(("expm1", "log", "log1p", "tanh", "sin", "cos"), 25)
LATER_USE = 12  # what a stored vector is likely to cost its readers; it favours layouts that fill their lanes
SLIDING = 24  # likewise, if it lies along an axis that windows slide on: pooling and strides would turn it
HORIZONTAL = 8  # adding up the lanes of one vector
OVERLAP = 30  # loading a row of state just after a partial store to the row before it
MOST_ROWS = 16
SHORT = 8  # positions, such as the cells of a window
LONG_PRODUCT = 256  # terms: for fewer, a second axis of rows is not worth its code
CACHED_BYTES = 2**18  # a product sweeps no more than this for each row of tiles, so that results can be stored in order
FAR_ROWS = 1.15  # what it costs if a tile does not take its nearest neighbours in memory, which share cache lines
BUSY_SUMS = 10  # with fewer running sums in a tile, each multiply-add waits for the one before
INTERLEAVED = 4  # vectors; it lengthens the code, which pays in a loop's body, or for many results
MANY_RESULTS = 2**13
MOST_INTERLEAVED = 400  # instructions, for all the vectors together


def instructions(nodes: Iterable[Node]) -> int:
    return sum([DEAR.get(node.op, node.op != "full") for node in nodes])


def work(node: Node) -> int:
    """Roughly, the scalar instructions for a node."""
    if node.op == "loop":
        return likely_steps(node.settings[0]) * sum(map(work, node.settings[0].body.nodes))
    return node.size * instructions([node]) * (node.op in (*ELEMENTWISE, "take", "concat"))


def transposing_cost(extents: Shape, a: int, b: int, machine: Machine, itemsize: int) -> float:
    """Of copying an array that lies along an axis of size `a` so that it lies along one of size `b`."""
    along, across = machine.lanes(itemsize, a), machine.lanes(itemsize, b)
    tiles = math.prod(extents) / (a * b) * math.ceil(a / along) * math.ceil(b / across)
    return tiles * (across * across.bit_length() + along)


def is_product(kernel: Kernel) -> bool:
    """Whether the kernel sums products of two loads, which then cost one instruction each."""
    inner = kernel.inner
    return kernel.kind == "reduce" and len(inner.nodes) == 3 and len(inner.loads) == 2 and len(kernel.reductions) == 1


def choose_tile(kernel: Kernel, machine: Machine, turning: Callable[[Node, View, int], float | None]) -> None:
    """Set the cheapest tile. `turning` gives the cost of transposing a view to lie along an axis, or None."""
    axes = range(kernel.kept if kernel.kind == "scatter" else len(kernel.shape))
    if not machine.vector_bytes:  # neighbouring items should then touch neighbouring memory
        axes = range(kernel.kept)[-1:]
    floats = [node.dtype.itemsize for node in kernel.inner.nodes or kernel.outer.nodes if node.dtype.kind == "f"]
    itemsize = max(floats, default=4)
    options = [(_cost(kernel, axis, machine.lanes(itemsize, kernel.shape[axis]), turning), -axis) for axis in axes]
    if not options:
        kernel.cost = math.prod(kernel.shape) * instructions(kernel.inner.nodes) + instructions(kernel.outer.nodes)
        return
    kernel.cost, axis = min(options)
    axis = -axis
    extent = kernel.shape[axis]
    lanes = machine.lanes(itemsize, extent)
    has_long_chain = any(DEAR.get(node.op, 1) >= DEAR["exp"] for node in kernel.outer.nodes)
    most = machine.interleaved if math.prod(kernel.shape[: kernel.kept]) < MANY_RESULTS else INTERLEAVED
    interleaved = min(most, MOST_INTERLEAVED // instructions(kernel.outer.nodes) or 1) if has_long_chain else 1
    if kernel.kind != "reduce":
        kernel.tile = Tile(axis, lanes, min(extent, machine.span), interleaved=interleaved)
        return
    kernel.tile = Tile(axis, lanes, interleaved=interleaved)
    _choose_sums(kernel, axis, machine)


def _choose_sums(kernel: Kernel, axis: int, machine: Machine) -> None:
    """Set the width and the rows of a reduction's tile."""
    tile, extent = kernel.tile, kernel.shape[axis]
    needed = math.ceil(extent / tile.lanes)
    # Rows are taken together along an axis over which a loaded vector stays the same, so that it is loaded once.
    vector_loads = [view for view in kernel.inner.loads.values() if view.strides[axis]]
    shared = [a for a in range(kernel.kept) if a != axis and any(not view.strides[a] for view in vector_loads)]
    widest = machine.tile_vectors
    if is_product(kernel) and not shared and kernel.across and machine.vector_bytes:
        widest = min(machine.accumulators, BUSY_SUMS - 2)
    # Up to one and a half times the widest, one tile beats two narrow ones.
    vectors = needed if needed <= 1.5 * widest else math.ceil(needed / math.ceil(needed / widest))
    if shared and is_product(kernel):
        options = [vectors, vectors + 1] if vectors == widest == 2 < needed else [vectors]
        tile.row_axis, tile.short_axis, vectors, tile.rows = _choose_rows(kernel, shared, options, machine)
        results = math.prod(kernel.shape[: kernel.kept]) * kernel.reductions[0].dtype.itemsize
        tile.by_panels = results < CACHED_BYTES or max(map(kernel.bytes_of, vector_loads)) > CACHED_BYTES
    tile.width = min(vectors * tile.lanes, extent)


def _choose_rows(
    kernel: Kernel, shared: list[int], widths: list[int], machine: Machine
) -> tuple[int, int | None, int, int]:
    """For a product: the axis of rows, perhaps a short one besides, the vectors across a tile, and its rows."""
    shape, axis, views = kernel.shape, kernel.tile.axis or 0, kernel.inner.loads.values()
    needed = math.ceil(shape[axis] / kernel.tile.lanes)
    nearest = min(shared, key=lambda a: max([abs(view.strides[a]) for view in views]))

    def cycles(choice: tuple[int, int | None, int, int]) -> float:
        row_axis, short_axis, across, rows = choice
        sizes = {row_axis: rows} | ({} if short_axis is None else {short_axis: shape[short_axis]})
        sums = math.prod(sizes.values())
        loads = sum([math.prod([n for a, n in sizes.items() if v.strides[a]]) for v in views if v.strides[axis]])
        whole, rest = (max(width * (sums + 0.4 * loads), BUSY_SUMS) for width in (across, needed % across))
        busy = (needed // across * whole + (needed % across > 0) * rest) / sums
        repeated = math.ceil(shape[row_axis] / rows) * rows / shape[row_axis]
        return busy * repeated * FAR_ROWS ** ((row_axis != nearest or short_axis is not None) + (across < widths[0]))

    tiles: list[tuple[int, int | None, int]] = [(a, None, across) for a in shared for across in widths]
    if math.prod(shape[kernel.kept :]) >= LONG_PRODUCT:
        pairs = [(a, b) for a in shared for b in shared if a != b and shape[b] <= SHORT]
        tiles += [(a, b, across) for a, b in pairs for across in range(1, widths[0] + 1)]
    choices = []
    for a, b, across in tiles:
        most = min(machine.accumulators // (across * (1 if b is None else shape[b])), MOST_ROWS, shape[a])
        choices += [(a, b, across, rows) for rows in range(most, max(most // 2, b is not None), -1)]
    return min(choices, key=cycles)


def _cost(kernel: Kernel, axis: int, lanes: int, turning: Callable[[Node, View, int], float | None]) -> float:
    extent, results = kernel.shape[axis], math.prod(kernel.shape[: kernel.kept])
    inner_vectors = math.prod(kernel.shape) / extent * math.ceil(extent / lanes)
    outer_vectors = results / extent * math.ceil(extent / lanes) if axis < kernel.kept else results
    cost = inner_vectors * (1 if is_product(kernel) else instructions(kernel.inner.nodes))
    cost += outer_vectors * instructions(kernel.outer.nodes)
    cost += outer_vectors * (LATER_USE if axis < kernel.kept else HORIZONTAL * len(kernel.reductions))
    accesses = [(node, view, inner_vectors) for node, view in kernel.inner.loads.items()]
    if axis < kernel.kept:
        accesses += [(node, view, outer_vectors) for node, view in (kernel.outer.loads | kernel.stores).items()]
    for node, view, vectors in accesses:
        if kernel.picks_rows(view) and node.op == "take" and rows_vary(node, axis, kernel):
            cost += vectors * 3 * lanes
        elif view.buffer and view.strides[axis] not in (0, 1):
            copying = turning(node, view, axis)
            cost += vectors * 2 * lanes if copying is None else copying
        if _slides(kernel, view, axis, lanes):
            cost += vectors / 2 + outer_vectors * SLIDING
    if axis < kernel.kept and extent % lanes and any(view.buffer in kernel.reads for view in kernel.stores.values()):
        cost += (results / extent - 1) * OVERLAP
    return cost


def _slides(kernel: Kernel, view: View, axis: int, lanes: int) -> bool:
    """Whether a view has a window that slides along an axis, so that its vectors would overlap."""
    step = abs(view.strides[axis])
    others = [abs(stride) for a, stride in enumerate(view.strides[: len(kernel.shape)]) if a != axis]
    return any(step <= stride < step * min(kernel.shape[axis], lanes) for stride in others)


def rows_vary(take: Node, axis: int, kernel: Kernel) -> bool:
    """Whether a `take` reads another row at each position of an axis. Its view stands still along just those."""
    view = kernel.inner.loads.get(take) or kernel.outer.loads[take]
    rows = kernel.inner.loads.get(take.args[1]) or kernel.outer.loads.get(take.args[1])
    return rows.strides[axis] != 0 if rows else view.strides[axis] == 0
