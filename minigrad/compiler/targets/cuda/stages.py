"""A program's phases, with each kernel that would leave most of a GPU idle cut into several that do not."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from minigrad.backends import DType, Shape
from minigrad.compiler.passes import strides as layout
from minigrad.compiler.passes.long_sums import pieces
from minigrad.compiler.program import Expression, Kernel, LoopRegion, MemoryBuffer, Program, View
from minigrad.ir.graph import Node
from minigrad.ir.types import FLOAT64

CUBLAS_FROM = 2**27  # multiplications; for fewer, a call from Python costs more than cuBLAS saves
LONG = 8192  # a reduction of more terms is cut into pieces, unless it has enough results to fill the GPU
FEW_RESULTS = 2048
PIECE = 1024


class Matrix(NamedTuple):
    """A dense, row-major matrix in a buffer, or the transpose of one."""

    buffer: MemoryBuffer
    offset: int
    shape: Shape
    transposed: bool


class Product(NamedTuple):
    left: Matrix
    right: Matrix
    out: Matrix


@dataclass
class Stage:
    """Products for cuBLAS, and then kernels that are independent of each other. Or else just one loop."""

    kernels: list[Kernel] = field(default_factory=list)
    products: list[Product] = field(default_factory=list)
    loop: LoopRegion | None = None
    gated: bool = False  #: whether this is the first stage that needs the checks to have passed


class Stages(list[Stage]):
    def __init__(self, program: Program) -> None:
        self.arena_bytes = program.arena_bytes
        gate = 0
        for number, phase in enumerate(program.phases, 1):
            products: list[Product] = []
            chains = [self._for_cublas(x, products) or self._cut(x) for x in phase if isinstance(x, Kernel)]
            stages = [Stage(products=[] if i else products) for i in range(max(map(len, chains), default=0))]
            for chain in chains:
                for stage, kernels in zip(stages, chain, strict=False):
                    stage.kernels += kernels
            self.extend([*stages, *(Stage(loop=x) for x in phase if isinstance(x, LoopRegion))])
            gate = len(self) if number == program.checked_after else gate
        if gate == len(self):
            self.append(Stage())
        self[gate].gated = True

    def _scratch(self, dtype: DType, size: int) -> MemoryBuffer:
        buffer = MemoryBuffer(dtype, size, "scratch", self.arena_bytes)
        self.arena_bytes += buffer.aligned_bytes
        return buffer

    def _for_cublas(self, kernel: Kernel, products: list[Product]) -> list[list[Kernel]] | None:
        """If this is a large matrix product, add that to `products`, and give what remains to be done with it."""
        node, views = kernel.reduction, [kernel.inner.loads.get(x) for x in kernel.factors]
        if not node or node.dtype.kind != "f" or math.prod(kernel.shape) < CUBLAS_FROM:
            return None
        if (kernel.kept, len(kernel.shape)) != (2, 3):
            return None
        m, n, k = kernel.shape
        lefts: dict[Shape, tuple[Shape, bool]] = {(k, 0, 1): ((m, k), False), (1, 0, m): ((k, m), True)}
        rights: dict[Shape, tuple[Shape, bool]] = {(0, 1, n): ((k, n), False), (0, k, 1): ((n, k), True)}
        left, right = (
            [Matrix(v.buffer, v.offset, *side[v.strides]) for v in views if v and v.buffer and v.strides in side]
            for side in (lefts, rights)
        )
        if not (left and right):
            return None
        out = self._scratch(node.dtype, m * n)
        products.append(Product(left[0], right[0], Matrix(out, 0, (m, n), False)))
        rest = _ending(kernel, ())
        rest.outer.loads[node], rest.reduction = View(out, (n, 1)), None
        return [[rest]]

    def _cut(self, kernel: Kernel) -> list[list[Kernel]]:
        if kernel.kind == "scatter":
            return self._scatter(kernel)
        results, terms = math.prod(kernel.shape[: kernel.kept]), math.prod(kernel.shape[kernel.kept :])
        is_long = kernel.reduction and terms > LONG and results < FEW_RESULTS
        return self._in_pieces(kernel, results, terms) if is_long else [[kernel]]

    def _in_pieces(self, kernel: Kernel, results: int, terms: int) -> list[list[Kernel]]:
        """Reduce each piece of the longest axis, and then those partial results."""
        node, shape, kept = kernel.reduction, kernel.shape, kernel.kept
        assert node is not None
        axis = max(range(kept, len(shape)), key=shape.__getitem__)
        size = math.ceil(shape[axis] / min(terms // PIECE, PIECE))
        count = math.ceil(shape[axis] / size)
        partial = View(self._scratch(node.dtype, results * count), layout.dense((*shape[:kept], count)))
        parts = pieces(kernel, axis, size, kept)
        for part, first in zip(parts, (0, count - 1), strict=False):
            part.stores[node] = partial._replace(offset=first)
        last = _ending(kernel, (count,))
        last.inner = Expression([node.args[0]], {node.args[0]: partial})
        return [parts, [last]]

    def _scatter(self, kernel: Kernel) -> list[list[Kernel]]:
        """Clear, add atomically with a thread for each element, and round. In float64 the order hardly matters."""
        ((node, target),) = kernel.stores.items()
        if node.op == "put":  # of threads with the same row, any one may win
            return [[Kernel("scatter", kernel.shape, len(kernel.shape), kernel.inner, kernel.stores)]]
        size = math.prod(node.shape)
        sums = View(self._scratch(FLOAT64, size), (1,))
        zero = Node("full", (), ((), 0, FLOAT64), (), FLOAT64)
        rounded = Node("astype", (zero,), (), (), node.dtype)
        stores = {node: target._replace(buffer=sums.buffer)}
        clear = Kernel("map", (size,), 1, Expression([zero], {}), {zero: sums})
        add = Kernel("scatter", kernel.shape, len(kernel.shape), kernel.inner, stores)
        rounding = Expression([zero, rounded], {zero: sums})
        copy = Kernel("map", (size,), 1, rounding, {rounded: View(target.buffer, (1,))})
        return [[clear], [add], [copy]]


def _ending(kernel: Kernel, reduced: Shape) -> Kernel:
    """A kernel's outer expression and stores, after other reduced axes and with no inner expression yet."""

    def moved(views: dict[Node, View]) -> dict[Node, View]:
        kept, rank = kernel.kept, len(kernel.shape)
        return {
            x: view._replace(strides=(*view.strides[:kept], *[0] * len(reduced), *view.strides[rank:]))
            for x, view in views.items()
        }

    outer = Expression(kernel.outer.nodes, moved(kernel.outer.loads))
    shape, stores = (*kernel.shape[: kernel.kept], *reduced), moved(kernel.stores)
    return Kernel("reduce" if reduced else "map", shape, kernel.kept, outer, stores, reduction=kernel.reduction)
