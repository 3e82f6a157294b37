"""How many rows to take at once where nothing is learned, from the memory that a row needs."""

import math
from collections.abc import Sequence
from typing import Any

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.operands import as_tensor
from minigrad.backends import Backend
from minigrad.ir.graph import Node
from minigrad.ir.primitives import VIEWS
from minigrad.staging.trace import Trace

BLOCK_BYTES = 2**28  # of all the values that a block computes; far fewer are held at once


def placeholders(examples: Sequence[Any], backend: Backend, rows: int | None = None) -> list[Tensor]:
    """Arguments for a trace, with no values: like these arrays or tensors, but perhaps with another number of rows."""
    tensors = []
    for x in examples:
        dtype = x.dtype if isinstance(x, Tensor) else as_tensor(x.flat[:0]).dtype
        shape = x.shape if rows is None else (rows, *x.shape[1:])
        tensors.append(Tensor(Node("input", (), (), shape, dtype), dtype, backend))
    return tensors


def bytes_in(trace: Trace) -> int:
    """The size of the arguments and of all that is computed from them."""
    reached = set(trace.arguments)
    for node in trace.graph.nodes:
        if not reached.isdisjoint(node.args):
            reached.add(node)
    return sum(math.prod(node.shape) * node.dtype.itemsize for node in reached if node.op not in VIEWS) or 1
