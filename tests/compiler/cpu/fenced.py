"""The CPU's kernels, run so that a stray access shows: each buffer apart, and the items of a phase in any order."""

import ctypes
import itertools
import mmap
import random
import sys

import numpy as np

from minigrad.compiler.program import ALIGNMENT
from minigrad.compiler.targets.cpu.plan import Plan

FILL = 0xFF  # NaN as a float, so reading what was never written shows too
PAGE_NOACCESS = 1
Kernel = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


def forbid(page):
    size = ctypes.c_size_t(mmap.PAGESIZE)
    if sys.platform == "win32":
        assert ctypes.windll.kernel32.VirtualProtect(page, size, PAGE_NOACCESS, ctypes.byref(ctypes.c_uint32()))
    else:
        assert not ctypes.CDLL(None).mprotect(page, size, 0)


class Fenced:
    """Bytes, then `slack` that may be read, then a page that ends the process if it is touched."""

    def __init__(self, size, slack):
        length = (size + slack) // mmap.PAGESIZE * mmap.PAGESIZE + 2 * mmap.PAGESIZE
        whole = np.frombuffer(mmap.mmap(-1, length + mmap.PAGESIZE), np.uint8)
        forbid(ctypes.c_void_p(whole.ctypes.data + length))
        whole[:length] = FILL
        self.before, self.bytes, self.after = np.split(whole[:length], [length - slack - size, length - slack])

    def is_intact(self):
        return (self.before == FILL).all() and (self.after == FILL).all()


class FencedExecutable:
    def __init__(self, trace, processor):
        self.trace = trace
        self.plan = Plan(trace.graph, processor, available=2)
        self.kernels = [kernel for phase in self.plan.program.phases for kernel in phase]

    def __call__(self, *arguments):
        graph, program, draw = self.trace.graph, self.plan.program, random.Random(0)
        captured = [source.value().array if hasattr(source, "value") else source for source in self.trace.captured]
        inputs = [np.frombuffer(np.asarray(x).tobytes(), np.uint8) for x in (*arguments, *captured)]
        memory = {}
        for buffer in {buffer for kernel in self.kernels for buffer in kernel.buffers}:
            memory[buffer] = Fenced(buffer.bytes, 2 * ALIGNMENT if buffer.kind == "scratch" else 0)
            if buffer.kind == "input":
                memory[buffer].bytes[:] = inputs[buffer.place]

        for number, phase in enumerate(program.phases, 1):
            pieces = [(kernel, *edges) for kernel in phase for edges in itertools.pairwise(cuts(kernel, draw))]
            for kernel, first, last in draw.sample(pieces, len(pieces)):
                addresses = np.array([memory[buffer].bytes.ctypes.data for buffer in kernel.buffers])
                function, data = self.plan.entry(
                    kernel, {buffer: i for i, buffer in enumerate(kernel.buffers)}, range(1)
                )
                Kernel(function)(addresses.ctypes.data, data, first, last)
            assert number != program.checked_after or memory[program.ok].bytes[0]
        assert all(fenced.is_intact() for fenced in memory.values()), "a kernel wrote outside its buffer"

        found = {(buffer.kind, buffer.place): fenced.bytes.copy() for buffer, fenced in memory.items()}
        for place, node in enumerate(graph.inputs):
            after = found.get(("input", place), inputs[place])
            if node in graph.updates:
                self.trace.captured[place - len(arguments)].store(after.view(node.dtype).reshape(node.shape))
            else:
                np.testing.assert_array_equal(after, inputs[place], "a kernel wrote to an input")
        outputs = [found.get(("output", place), np.empty(0, np.uint8)) for place in range(len(graph.outputs))]
        return [y.view(node.dtype).reshape(node.shape) for y, node in zip(outputs, graph.outputs, strict=True)]


def cuts(kernel, draw):
    return sorted({0, kernel.items, *draw.choices(range(kernel.items), k=3)})
