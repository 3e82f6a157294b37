"""Graphs that share their state, as one WebAssembly module and the first content of its memory.

The memory holds the stack, then every variable, constant, argument and output, then one arena for all scratch buffers.
"""

import base64
import functools
import math
import zlib
from typing import Any, TypedDict

import numpy as np

from minigrad.compiler.pipeline import make_program
from minigrad.compiler.program import ALIGNMENT, MemoryBuffer, Program
from minigrad.compiler.targets.wasm.code import MACHINE, Placed, assemble
from minigrad.ir.graph import Graph

STACK_BYTES = 2**16  # a kernel keeps no more than a tile there
MOST_BYTES = 300 * 10**6  # as text, the memory's content must fit in one of JavaScript's strings


class Region(TypedDict):
    """A dense array in the memory."""

    address: int
    dtype: str
    size: int


class Function(TypedDict):
    """A graph in the module. Write its arguments to the memory, call it, and read its outputs there."""

    name: str
    arguments: list[Region]
    outputs: list[Region]


class WasmModule:
    def __init__(self) -> None:
        self.image = bytearray(STACK_BYTES)
        self.programs: dict[str, tuple[Program, dict[str, list[Region]]]] = {}

    def store(self, array: np.ndarray) -> Region:
        """Add an array to the memory."""
        address = len(self.image)
        _require_room(address + array.nbytes)
        self.image += array.astype(array.dtype.newbyteorder("<")).tobytes()
        self.image += bytes(-len(self.image) % ALIGNMENT)
        return Region(address=address, dtype=array.dtype.name, size=array.size)

    def add(self, graph: Graph, bound: list[Region]) -> Function:
        """The last inputs of the graph are these regions, and the others are its arguments."""
        arguments, outputs = (
            [self.store(np.zeros(math.prod(node.shape), node.dtype)) for node in nodes]
            for nodes in (graph.inputs[: len(graph.inputs) - len(bound)], graph.outputs)
        )
        name = f"step{len(self.programs)}"
        self.programs[name] = make_program(graph, MACHINE), {"input": arguments + bound, "output": outputs}
        return Function(name=name, arguments=arguments, outputs=outputs)

    def compile(self) -> dict[str, Any]:
        """What `instantiate` in runtime.js takes, as JSON data."""
        arena = len(self.image)
        size = arena + max((program.arena_bytes for program, _ in self.programs.values()), default=0)
        _require_room(size)

        def address_of(regions: dict[str, list[Region]], buffer: MemoryBuffer) -> int:
            return arena + buffer.place if buffer.kind == "scratch" else regions[buffer.kind][buffer.place]["address"]

        exports = {
            name: Placed(program, functools.partial(address_of, regions))
            for name, (program, regions) in self.programs.items()
        }
        return {"code": pack(assemble(exports)), "image": pack(self.image), "size": size, "stack": STACK_BYTES}


def pack(content: bytes | bytearray) -> str:
    """Bytes as text, for `unpack` in runtime.js."""
    return base64.b64encode(zlib.compress(content)).decode()


def _require_room(size: int) -> None:
    if size > MOST_BYTES:
        raise ValueError(
            f"the model would need over {MOST_BYTES // 10**6:,} MB of a browser's memory; make it or its batch smaller"
        )
