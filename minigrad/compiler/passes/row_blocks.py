"""Taking a block of rows through many layers at once, so that one thread can do so with no barrier.

Nodes that treat each row of the batch alone become the body of `Blocks`. A sum over the rows, such as the gradient of a
weight, joins them as a sum for each block. The blocks depend on shapes alone, so no result depends on the threads.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from minigrad.backends import Shape
from minigrad.compiler.passes.axes import axis_classes, length_of, links
from minigrad.compiler.passes.rewriter import Rewriter, is_matrix_product, is_product_of_views
from minigrad.compiler.passes.tiling import work
from minigrad.compiler.program import Machine
from minigrad.ir.graph import Graph, Loop, Node, in_order
from minigrad.ir.primitives import ELEMENTWISE, REDUCTIONS
from minigrad.ir.pruning import prune_loops
from minigrad.ir.types import BOOL, INT64

BLOCK_WORK = 1_000_000  # scalar instructions: the least that is worth a thread
MOST_BLOCKS = 64
WEIGHT_BYTES = 2**19  # of one product: so much stays in a core's cache while a block uses it
PASSED_USES = 25  # the fewest instructions for each element that enters or leaves the blocks, sums aside
IMAGE_USES = 500  # likewise with convolutions, for which an array that is passed is in the wrong layout
FEWEST_IMAGES = 4  # in a block
PARTIAL_SIZE = 2  # the sums of all blocks may be this many times as large as their operands, which they save passing on

VIEWS = ("view", "windows", "reshape")
ROW_BY_ROW = (*ELEMENTWISE, *REDUCTIONS, *VIEWS, "concat", "take")


@dataclass(eq=False)
class Blocks(Loop):
    """The setting of a `"loop"` node whose body runs once for each block of rows, in any order.

    An input or an output that is in `axes` is a block of a larger array. Any other input is the same for all
    blocks, and any other output is stacked. The last block overlaps the one before, if the rows do not divide.
    """

    rows: int = 1
    block: int = 1
    axes: dict[Node, int] = field(default_factory=dict)


def in_blocks(graph: Graph, machine: Machine) -> Graph:
    """The same function, for a graph in normal form. Only a CPU with threads gains by it."""
    if not (machine.vector_bytes and machine.block_rows) or sum(map(work, graph.nodes)) < 3 * BLOCK_WORK:
        return graph
    axes = _batch_axes(graph)
    rows = length_of(axes)
    inside = {node for node in axes if _keeps_rows_apart(node, axes) and not _has_large_weights(node, axes)}
    stages: dict[int, list[Node]] = defaultdict(list)  # odd ones can be done in blocks, and even ones need all the rows
    stage_of: dict[Node, int] = {}
    sums: dict[int, list[Node]] = defaultdict(list)  # over the rows of each stage's nodes
    passed: dict[int, set[Node]] = defaultdict(set)  # whatever else enters or leaves it, and has the rows
    for node in graph.nodes:
        stage = max([stage_of[arg] for arg in node.args], default=0)
        stage_of[node] = stage = stage + (stage % 2 != (node in inside))
        stages[stage].append(node)
        for arg in (x for x in node.args if x in axes and stage_of[x] != stage):
            if node.op in REDUCTIONS and axes[arg] in node.settings and _is_worth_parts(node, 2):
                sums[stage_of[arg]].append(node)
            else:
                for side in (stage, stage_of[arg]):
                    passed[side].update(x for x in _operands([arg]) if x in axes)

    new = {node: node for node in graph.inputs}
    for stage, nodes in sorted(stages.items()):
        if stage % 2 and (count := _block_count(rows, nodes, passed[stage], axes, machine)) > 1:
            new |= _Body(axes, rows, count).results(nodes, sums[stage], new)
        for node in nodes:
            if node not in new:
                new[node] = node.with_args([new[arg] for arg in node.args])
    return prune_loops(graph.replaced(new))


def _batch_axes(graph: Graph) -> dict[Node, int]:
    """The axis of the batch in each node that has it: the class of axes with the most work, if no state is in it."""
    found = [
        (a, b)
        for node in graph.nodes
        for a, b in (links(node) if node.op in ROW_BY_ROW else ())
        if b and not any(x is not node and _suits_any_rows(x, axis) for x, axis in (a, b))
    ]
    choices = []
    for axes in axis_classes(graph.nodes, found):
        times = Counter(node for node, _ in axes)  # `x @ x.T` has the rows twice
        choices.append({node: axis for node, axis in axes if times[node] == 1})
    choices = [axes for axes in choices if graph.updates.keys().isdisjoint(axes)]
    return max(choices, key=lambda axes: sum(map(work, axes)), default={})


def _suits_any_rows(node: Node, axis: int) -> bool:
    """Whether a node is a constant, a broadcast or a count along an axis. Unrelated values may share such a node."""
    is_broadcast = node.op == "view" and all(axis != walk[0] for walk in node.settings)
    return is_broadcast or node.op == "full" or _counts_up(node, axis)


def _counts_up(node: Node, axis: int | None) -> bool:
    """Whether a node is the numbers from zero, row after row along an axis."""
    return axis == 0 and (node.args[0] if node.op == "reshape" else node).op == "arange"


def _keeps_rows_apart(node: Node, axes: dict[Node, int]) -> bool:
    return node.op in ROW_BY_ROW and not any(axes.get(x) == axis for (x, axis), other in links(node) if other is None)


def _is_never_stored(node: Node) -> bool:
    """Whether it is a view, or is made of views as the terms of a matrix product are."""
    return node.op in VIEWS or (node.op in ELEMENTWISE and all(x.op in ("view", "windows") for x in node.args))


def _operands(nodes: Iterable[Node]) -> set[Node]:
    """The stored nodes that these are made of, or are views of."""
    found = set()
    for node in nodes:
        for x in node.args if _is_never_stored(node) else [node]:
            while x.op in VIEWS:
                (x,) = x.args
            found.add(x)
    return {x for x in found if x.op != "full"}


def _weights_and_rows(node: Node, axes: dict[Node, int]) -> tuple[int, int]:
    """The elements that a product touches: its weights, and its inputs and results. Zeros for any other node."""
    touched = [node, *_operands(node.args)] if node.op in REDUCTIONS else []
    weights = sum([x.size for x in touched if x not in axes])
    return weights, weights and sum(x.size for x in touched) - weights


def _has_large_weights(node: Node, axes: dict[Node, int]) -> bool:
    """Whether it is better that threads share out a product's weights than its rows."""
    weights, rows = _weights_and_rows(node, axes)
    return weights > min(rows, WEIGHT_BYTES // node.dtype.itemsize)


def _is_worth_parts(total: Node, count: int) -> bool:
    """Whether a sum over the rows is better taken block by block, than from operands that the blocks pass out."""
    return count * total.size <= PARTIAL_SIZE * sum(x.size for x in _operands(total.args))


def _has_odd_channels(node: Node, axes: dict[Node, int], lanes: int) -> bool:
    """Whether a node is a product of windows and weights, whose own axes would leave a vector part empty."""
    factors = node.args[0].args if is_matrix_product(node) else ()
    if not any(x.op == "windows" for x in in_order(factors, _operands(factors))):
        return False
    weights = [x for x in factors if x.args[0] not in axes]
    own = {axis for x in weights for axis, _, _ in x.settings if axis is not None and axis not in node.settings}
    return all(node.args[0].shape[axis] % lanes for axis in own)


def _block_count(rows: int, nodes: list[Node], passed: set[Node], axes: dict[Node, int], machine: Machine) -> int:
    """A power of two. It is 1 unless the nodes have several products, and much work for each element `passed`."""
    stored = [node for node in nodes if not _is_never_stored(node)]  # other terms may be of products outside
    total = sum(map(work, {*stored, *(node.args[0] for node in stored if node.op in REDUCTIONS)}))
    products = [sizes for node in stored if any(sizes := _weights_and_rows(node, axes))]
    has_windows = any(node.op == "windows" for node in nodes)
    if len(products) < 2 or total < (IMAGE_USES if has_windows else PASSED_USES) * sum(x.size for x in passed):
        return 1
    weights, of_rows = map(sum, zip(*products, strict=True))  # each block reads all the weights
    most = min(total // BLOCK_WORK, max(of_rows // weights, 2), rows // 2, MOST_BLOCKS)
    # The vectors of a convolution with odd channels lie along the rows, and blocks must not leave more lanes empty.
    lanes = machine.vector_bytes // 4
    if not any(_has_odd_channels(node, axes, lanes) for node in stored):
        lanes = FEWEST_IMAGES if has_windows else 1
    counts = [2**power for power in range(most.bit_length())]
    return max(
        [n for n in counts if lanes == 1 or n * math.ceil(rows / n / lanes) == math.ceil(rows / lanes)], default=1
    )


class _Body:
    """Builds the graph for one block."""

    def __init__(self, axes: dict[Node, int], rows: int, count: int) -> None:
        self.axes, self.rows, self.block = axes, rows, math.ceil(rows / count)
        self.count = math.ceil(rows / self.block)
        self.inner: dict[tuple[Node, int | None], Node] = {}
        self.rewriter = Rewriter()
        self.given: dict[Node, Node] = {}  # the argument for each input
        self.inner_axes: dict[Node, int] = {}
        self.row_numbers = self.input(Node("arange", (), (), (rows,), INT64), 0)

    def results(self, nodes: list[Node], sums: list[Node], new: dict[Node, Node]) -> dict[Node, Node]:
        """The results of the blocks that replace the nodes and some of the sums. Unread ones are pruned later."""
        for node in nodes:
            self.inner[node, self.axes[node]] = self.copy(node, self.axes[node])
        outputs = {node: self.inner[node, self.axes[node]] for node in nodes if not _is_never_stored(node)}
        for node in sums:
            if _is_worth_parts(node, self.count):
                outputs[node] = node.with_args([self.terms(node)])
        body = Graph(list(self.given), list(outputs.values()), {}, [])
        blocks = Blocks(body, self.count, rows=self.rows, block=self.block, axes=self.inner_axes)
        stacks, results = blocks.call([new.get(x, x) for x in self.given.values()]), {}
        for (node, y), stack in zip(outputs.items(), stacks, strict=True):
            if y in self.inner_axes:
                results[node] = Node("result", stack.args, stack.settings, node.shape, node.dtype)
            else:
                results[node] = Node(node.op, (stack,), (0,), node.shape, node.dtype)
        return results

    def use(self, node: Node, axis: int | None) -> Node:
        """A block of a node along an axis, or all of it."""
        if (node, axis) not in self.inner:
            if _counts_up(node, axis):
                self.inner[node, axis] = self.numbers(node)
            elif node.op in ("full", "arange", "view", "windows") and ((node, axis), None) not in [*links(node)]:
                self.inner[node, axis] = self.copy(node, axis)
            else:
                self.inner[node, axis] = self.input(node, axis)
        return self.inner[node, axis]

    def like(self, node: Node, axis: int | None, op: str, args: Iterable[Node], settings: tuple[object, ...]) -> Node:
        shape = tuple([self.block if i == axis else size for i, size in enumerate(node.shape)])
        made = Node(op, tuple(args), settings, shape, node.dtype)
        if axis is not None:
            self.inner_axes[made] = axis
        return made

    def input(self, node: Node, axis: int | None) -> Node:
        made = self.like(node, axis, "input", (), node.settings if node.is_table else ())
        self.given[made] = node
        return made

    def copy(self, node: Node, axis: int | None) -> Node:
        pairs = itertools.chain.from_iterable(((a, b), (b, a)) for a, b in links(node) if b)
        axes = dict(other for own, other in pairs if own == (node, axis))
        return self.like(node, axis, node.op, [self.use(arg, axes.get(arg)) for arg in node.args], node.settings)

    def first_row(self, shape: Shape) -> Node:
        return self.rewriter.view(self.row_numbers, [(None, 0, 0)], shape)

    def numbers(self, node: Node) -> Node:
        """A block of a node that counts up. It is computed, as passing it in would mean storing it."""
        per_row, dtype, make = node.size // self.rows, node.dtype, self.rewriter.elementwise
        own = self.like(node, 0, "reshape", [Node("arange", (), (), (self.block * per_row,), dtype)], ())
        first = make("astype", (self.first_row(own.shape),), dtype)
        return make(
            "add", (make("multiply", (first, self.rewriter.full(own.shape, per_row, dtype)), dtype), own), dtype
        )

    def terms(self, total: Node) -> Node:
        """A block of a reduction's terms. A sum must not count twice the rows in which blocks overlap."""
        terms = self.use(total.args[0], self.axes[total.args[0]])
        if total.op != "sum" or not self.rows % self.block:
            return terms
        if is_product_of_views(terms) and all(x.args[0] in self.inner_axes for x in terms.args):
            return terms.with_args(map(self.without_overlap, terms.args))  # so that it is still a matrix product
        return self.without_overlap(terms)

    def without_overlap(self, node: Node) -> Node:
        """With zeros in the rows that the block before has too. Only the last block has any."""
        if node.op in ("view", "windows") and node.args[0] in self.inner_axes:  # or the windows would be written out
            return node.with_args([self.without_overlap(node.args[0])])
        shape, make, full = (self.block,), self.rewriter.elementwise, self.rewriter.full
        is_earlier = make("not_equal", (self.first_row(shape), full(shape, self.rows - self.block, INT64)), BOOL)
        is_past = make("less_equal", (full(shape, (self.count - 1) * self.block, INT64), self.row_numbers), BOOL)
        is_new = make("bitwise_or", (is_earlier, is_past), BOOL)
        spread = self.rewriter.view(is_new, [(self.inner_axes[node], 0, 1)], node.shape)
        return self.rewriter.make("where", (spread, node, full(node.shape, 0, node.dtype)), (), node.shape, node.dtype)
