"""A program as calls for the runtime, with each large phase shared out among threads."""

import functools
import itertools
from collections.abc import Sequence
from typing import TypeAlias

from minigrad.compiler.pipeline import make_program
from minigrad.compiler.program import Kernel
from minigrad.compiler.targets.cpu.native import Processor, compile_functions
from minigrad.compiler.targets.cpu.pool import pool
from minigrad.compiler.targets.cpu.runtime import Words, goes_item_by_item, kernel_body, runtime
from minigrad.compiler.targets.cpu.sharing import Share, choose_cuts, share_out
from minigrad.ir.graph import Graph

# In vector instructions, of which a core runs several thousand a microsecond.
STEP_PER_THREAD = 100_000  # with less to do in a step, moving data between cores costs more than a thread gains
PLENTY_PER_THREAD = 3_000_000  # with more, fewer threads are not worth trying

Call: TypeAlias = tuple[int, int, int, int]


class Plan:
    """Machine code and lists of calls for one graph. It holds no data, so any number of executables share it."""

    def __init__(self, graph: Graph, processor: Processor) -> None:
        machine = processor.machine
        self.program = make_program(graph, machine)
        kernels = [kernel for phase in self.program.phases for kernel in phase]
        self.cost = sum(kernel.cost for kernel in kernels)
        if self.cost >= 2 * STEP_PER_THREAD:
            choose_cuts(kernels)
        self.functions = compile_functions([kernel_body(kernel, machine) for kernel in kernels], processor)

        # The addresses are those of the inputs, then the outputs, then each offset into the arena.
        self.first_output, self.first_scratch = len(graph.inputs), len(graph.inputs) + len(graph.outputs)
        self.offsets = sorted({b.place for kernel in kernels for b in kernel.buffers if b.kind == "scratch"})
        scratch = {offset: place for place, offset in enumerate(self.offsets, self.first_scratch)}
        self.ok = scratch[self.program.ok.place] if self.program.ok else None
        self.words = Words()
        self.entries: dict[Kernel, tuple[int, int]] = {}
        for kernel, function in zip(kernels, self.functions, strict=True):
            places = [
                scratch[b.place] if b.kind == "scratch" else b.place + self.first_output * (b.kind == "output")
                for b in kernel.buffers
            ]
            if goes_item_by_item(kernel):
                function, places = runtime().each, [function.address, *places]
            self.entries[kernel] = function.address, self.words.add(places)
        self.calls = functools.cache(self._calls)

    def thread_choices(self, available: int) -> list[int]:
        """The numbers of threads that may be the quickest."""
        most = max(min(available, int(self.cost // STEP_PER_THREAD)), 1)
        fewer = [2**power for power in range((most - 1).bit_length())]
        return [*(threads for threads in fewer if self.cost < threads * PLENTY_PER_THREAD), most]

    def _calls(self, threads: int) -> list[Call]:
        calls: list[Call] = []
        waiting: list[Share] = []  # of phases that one thread runs alone
        for number, phase in enumerate(self.program.phases, 1):
            jobs = share_out(sorted(phase, key=_writes_float_state), threads)
            if len(jobs) == 1:
                waiting += jobs[0]
            else:
                words = [word for job in jobs for word in (0, *self.words.calls(self._in_turn(job)))]
                fork = (pool().fork.address, self.words.add(words), pool().address, len(jobs))
                calls += [*self._in_turn(waiting), fork]
                waiting = []
            if self.ok is not None and number == self.program.checked_after:
                calls += [*self._in_turn(waiting), (runtime().halt.address, 0, self.ok, 0)]
                waiting = []
        return calls + self._in_turn(waiting)

    def _in_turn(self, shares: Sequence[Share]) -> list[Call]:
        """State that decays, as an optimizer's averages do, would sink into the slow subnormal numbers and stay."""
        calls: list[Call] = []
        for flushes, run in itertools.groupby(shares, lambda share: _writes_float_state(share[0])):
            plain = [(*self.entries[kernel], first, last) for kernel, first, last in run]
            calls += [(runtime().flushing.address, self.words.calls(plain)[0], 0, len(plain))] if flushes else plain
        return calls


def _writes_float_state(kernel: Kernel) -> bool:
    return kernel.kept > 0 and any(buffer.kind == "input" and buffer.dtype.kind == "f" for buffer in kernel.writes)
