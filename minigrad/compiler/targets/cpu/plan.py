"""A program as calls for the runtime, with each large phase shared out among threads."""

import functools
import itertools
from collections.abc import Sequence
from typing import TypeAlias

from minigrad.compiler.pipeline import make_program
from minigrad.compiler.program import Kernel, LoopRegion, MemoryBuffer, Phases, Task, all_tasks
from minigrad.compiler.targets.cpu.native import Processor, compile_functions
from minigrad.compiler.targets.cpu.pool import pool
from minigrad.compiler.targets.cpu.runtime import (
    Call,
    Words,
    goes_item_by_item,
    inner_buffers,
    kernel_body,
    region_body,
    runtime,
)
from minigrad.compiler.targets.cpu.sharing import Portion, Share, choose_cuts, passed_on, read_by_all, share_out
from minigrad.ir.graph import Graph

# In vector instructions, of which a core runs several thousand a microsecond.
STEP_PER_THREAD = 100_000  # with less to do in a step, moving data between cores costs more than a thread gains
PLENTY_PER_THREAD = 30_000_000  # with more, fewer threads are not worth trying

Places: TypeAlias = dict[MemoryBuffer, int]  # in a table of addresses


class Plan:
    """Machine code and lists of calls for one graph. It holds no data, so any number of executables share it."""

    def __init__(self, graph: Graph, processor: Processor, available: int) -> None:
        machine = processor.machine
        self.program = make_program(graph, machine)
        tasks, everything = [task for phase in self.program.phases for task in phase], all_tasks(self.program.phases)
        self.cost = sum(task.cost for task in tasks)
        self.threads = max(min(available, int(self.cost // STEP_PER_THREAD)), 1)
        self.in_flushed_loops = {
            inner for x in everything if isinstance(x, LoopRegion) and _decays(x) for inner in all_tasks([x.tasks])
        }
        choose_cuts(tasks, self.threads)
        shared = passed_on(tasks) if self.threads > 1 else set()
        bodies = [kernel_body(x, machine, shared) if isinstance(x, Kernel) else region_body(x) for x in everything]
        self.functions = dict(zip(everything, compile_functions(bodies, processor), strict=True))

        # The addresses are those of the inputs, then the outputs, then each offset into the arena.
        self.first_output, self.first_scratch = len(graph.inputs), len(graph.inputs) + len(graph.outputs)
        buffers = {buffer for task in tasks for buffer in task.buffers}
        self.offsets = sorted({buffer.place for buffer in buffers if buffer.kind == "scratch"})
        scratch = {offset: place for place, offset in enumerate(self.offsets, self.first_scratch)}
        self.places = {
            b: scratch[b.place] if b.kind == "scratch" else b.place + self.first_output * (b.kind == "output")
            for b in buffers
        }
        self.words = Words()
        self.calls = functools.cache(self._calls)

    def thread_choices(self) -> list[int]:
        """The numbers of threads that may be the quickest."""
        fewer = [2**power for power in range((self.threads - 1).bit_length())]
        return [*(threads for threads in fewer if self.cost < threads * PLENTY_PER_THREAD), self.threads]

    def _calls(self, threads: int) -> list[Call]:
        phases, checked, ok = self.program.phases, self.program.checked_after, self.program.ok
        parts = phases[:checked], phases[checked:]
        before, after = (self._phase_calls(part, self.places, range(threads)) for part in parts)
        calls = [*before, *([(runtime().halt.address, 0, self.places[ok], 0)] if ok else []), *after]
        if threads == 1:
            return calls
        return [pool().leading(self.words, (0, *self.words.calls(self.calls(1))), (0, *self.words.calls(calls)))]

    def _phase_calls(self, phases: Phases, places: Places, team: range) -> list[Call]:
        """The calls that the first thread of a team makes. Some of them hand work to the others."""
        calls: list[Call] = []
        waiting: list[Share] = []  # of phases that it runs alone
        for phase in phases:
            for portions in share_out(sorted(phase, key=_decays), len(team)):
                if len(portions) == 1 and portions[0].threads == 1:
                    waiting += portions[0].shares
                else:
                    calls += self._in_turn(waiting, places, team[:1]) + self._at_once(portions, places, team)
                    waiting = []
        return calls + self._in_turn(waiting, places, team[:1])

    def _at_once(self, portions: Sequence[Portion], places: Places, team: range) -> list[Call]:
        jobs = {}
        for shares, threads in portions:
            fetched = read_by_all([task for task, _, _ in shares])
            calls = [(runtime().fetch.address, 0, places[buffer], buffer.bytes) for buffer in fetched]
            calls += self._in_turn(shares, places, team[:threads])
            if shares[0][0] in self.in_flushed_loops:  # a helper does not inherit its leader's mode
                calls = self._flushing(calls)
            jobs[team[0]], team = (0, *self.words.calls(calls)), team[threads:]
        return [pool().forking(self.words, jobs)] if len(jobs) > 1 else calls

    def _in_turn(self, shares: Sequence[Share], places: Places, team: range) -> list[Call]:
        calls: list[Call] = []
        for flushes, alike in itertools.groupby(shares, lambda share: _decays(share[0])):
            plain = [(*self.entry(task, places, team), first, last) for task, first, last in alike]
            calls += self._flushing(plain) if flushes else plain
        return calls

    def _flushing(self, calls: list[Call]) -> list[Call]:
        return [(runtime().flushing.address, self.words.calls(calls)[0], 0, len(calls))]

    def entry(self, task: Task, places: Places, team: range) -> tuple[int, int]:
        """The function and the data of a call."""
        function, data = self.functions[task], [places[buffer] for buffer in task.buffers]
        if isinstance(task, LoopRegion):
            inner = {buffer: place for place, buffer in enumerate(inner_buffers(task))}
            parts = (task.before, task.step, task.after)
            data[:0] = [word for part in parts for word in self.words.calls(self._phase_calls(part, inner, team))]
        elif goes_item_by_item(task):
            function, data = runtime().each, [function.address, *data]
        return function.address, self.words.add(data)


def _decays(task: Task) -> bool:
    """Whether a task's results could sink into the slow subnormal numbers and stay there, unless flushed to zero.

    An optimizer's averages do, and so does a gradient on its way back through many steps.
    """
    if isinstance(task, LoopRegion):
        return task.reverse
    return task.kept > 0 and any(buffer.kind == "input" and buffer.dtype.kind == "f" for buffer in task.writes)
