"""Graphs that share their state, as one WebAssembly module and the first content of its memory.

The memory holds the stack, then every variable, constant, argument and output, then one arena for all scratch buffers.
"""

import base64
import math
import zlib
from typing import Any, TypedDict

import numpy as np

from minigrad.compiler.pipeline import make_program
from minigrad.compiler.program import ALIGNMENT, MemoryBuffer, Program
from minigrad.compiler.targets.wasm.code import MACHINE, assemble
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
        self.programs: dict[str, Program] = {}
        self.regions: dict[tuple[str, str], list[Region]] = {}  # by the program's name and the kind of buffer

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
        self.programs[name] = make_program(graph, MACHINE)
        self.regions |= {(name, "input"): arguments + bound, (name, "output"): outputs}
        return Function(name=name, arguments=arguments, outputs=outputs)

    def compile(self) -> dict[str, Any]:
        """What `instantiate` in runtime.js takes, as JSON data."""
        arena = len(self.image)
        size = arena + max((program.arena_bytes for program in self.programs.values()), default=0)
        _require_room(size)

        def address_of(name: str, x: MemoryBuffer) -> int:
            return arena + x.place if x.kind == "scratch" else self.regions[name, x.kind][x.place]["address"]

        code = assemble(self.programs, address_of)
        return {"code": pack(code), "image": pack(self.image), "size": size, "stack": STACK_BYTES}


def pack(content: bytes | bytearray) -> str:
    """Bytes as text, for `unpack` in runtime.js."""
    return base64.b64encode(zlib.compress(content)).decode()


def _require_room(size: int) -> None:
    if size > MOST_BYTES:
        raise ValueError(
            f"the model would need over {MOST_BYTES // 10**6:,} MB of a browser's memory; make it or its batch smaller"
        )
