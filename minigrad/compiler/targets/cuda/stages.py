"""A program's phases, with large matrix products left to cuBLAS, and each scatter spread over many threads."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from minigrad.backends import DType, Shape
from minigrad.compiler.program import Expression, Kernel, LoopRegion, MemoryBuffer, Program, View
from minigrad.ir.graph import Node
from minigrad.ir.types import FLOAT64

CUBLAS_FROM = 2**27  # multiplications; for fewer, a call from Python costs more than cuBLAS saves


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
            kernels = [task for task in phase if isinstance(task, Kernel)]
            chains = [
                self._scatter(x) if x.kind == "scatter" else [self._for_cublas(x, products) or x] for x in kernels
            ]
            stages = [
                Stage([chain[i] for chain in chains if i < len(chain)], [] if i else products)
                for i in range(max(map(len, chains), default=0))
            ]
            self.extend([*stages, *(Stage(loop=x) for x in phase if isinstance(x, LoopRegion))])
            gate = len(self) if number == program.checked_after else gate
        if gate == len(self):
            self.append(Stage())
        self[gate].gated = True

    def _scratch(self, dtype: DType, size: int) -> MemoryBuffer:
        buffer = MemoryBuffer(dtype, size, "scratch", self.arena_bytes)
        self.arena_bytes += buffer.aligned_bytes
        return buffer

    def _for_cublas(self, kernel: Kernel, products: list[Product]) -> Kernel | None:
        """If this is a large matrix product, add that to `products`, and give what remains to be done with it."""
        if not kernel.factors or (kernel.kept, len(kernel.shape)) != (2, 3) or math.prod(kernel.shape) < CUBLAS_FROM:
            return None
        (node,), views = kernel.reductions, [kernel.inner.loads.get(x) for x in kernel.factors]
        m, n, k = kernel.shape
        lefts: dict[Shape, tuple[Shape, bool]] = {(k, 0, 1): ((m, k), False), (1, 0, m): ((k, m), True)}
        rights: dict[Shape, tuple[Shape, bool]] = {(0, 1, n): ((k, n), False), (0, k, 1): ((n, k), True)}
        left, right = (
            [Matrix(v.buffer, v.offset, *side[v.strides]) for v in views if v and v.buffer and v.strides in side]
            for side in (lefts, rights)
        )
        if not (left and right and node.dtype.kind == "f"):
            return None
        out = self._scratch(node.dtype, m * n)
        products.append(Product(left[0], right[0], Matrix(out, 0, (m, n), False)))
        loads, stores = (  # with no stride for the axis that was summed over
            {x: view._replace(strides=(*view.strides[:2], *view.strides[3:])) for x, view in views.items()}
            for views in (kernel.outer.loads, kernel.stores)
        )
        return Kernel("map", (m, n), 2, Expression(kernel.outer.nodes, loads | {node: View(out, (n, 1))}), stores)

    def _scatter(self, kernel: Kernel) -> list[Kernel]:
        """Clear, add atomically with a thread for each element, and round. In float64 the order hardly matters."""
        ((node, target),) = kernel.stores.items()
        if node.op == "put":  # of threads with the same row, any one may win
            return [Kernel("scatter", kernel.shape, len(kernel.shape), kernel.inner, kernel.stores)]
        size = node.size
        sums = View(self._scratch(FLOAT64, size), (1,))
        zero = Node("full", (), ((), 0, FLOAT64), (), FLOAT64)
        rounded = Node("astype", (zero,), (), (), node.dtype)
        stores = {node: target._replace(buffer=sums.buffer)}
        clear = Kernel("map", (size,), 1, Expression([zero], {}), {zero: sums})
        add = Kernel("scatter", kernel.shape, len(kernel.shape), kernel.inner, stores)
        rounding = Expression([zero, rounded], {zero: sums})
        copy = Kernel("map", (size,), 1, rounding, {rounded: View(target.buffer, (1,))})
        return [clear, add, copy]
