"""Traces in one WebAssembly module, with one place in its memory for each variable that they share."""

import numpy as np

from minigrad.autodiff.variable import Variable
from minigrad.backends import Array, Backend
from minigrad.compiler.targets.wasm.module import Function, Region, WasmModule
from minigrad.staging.trace import Trace


class PageModule(WasmModule):
    def __init__(self) -> None:
        super().__init__()
        self.placed: dict[int, tuple[Region, object]] = {}  # by the id of a source, which is kept alive beside it

    def place(self, source: Variable | Array, backend: Backend) -> Region:
        """Where a variable or a constant array is. It starts with the value that it has when first asked for."""
        if id(source) not in self.placed:
            array = source.numpy() if isinstance(source, Variable) else backend.to_numpy(source)
            self.placed[id(source)] = self.store(np.asarray(array)), source
        return self.placed[id(source)][0]

    def add_trace(self, trace: Trace) -> Function:
        return self.add(trace.graph, [self.place(source, trace.backend) for source in trace.captured])
