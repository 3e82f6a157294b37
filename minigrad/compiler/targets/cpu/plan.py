"""A program as calls for the runtime, with each large phase shared out among threads."""

import functools
import itertools
from collections.abc import Sequence
from typing import TypeAlias, TypeGuard

from minigrad.compiler.pipeline import make_program
from minigrad.compiler.program import Kernel, LoopRegion, MemoryBuffer, Phases, Task, all_tasks
from minigrad.compiler.targets.cpu.native import Processor, compile_functions
from minigrad.compiler.targets.cpu.pool import pool
from minigrad.compiler.targets.cpu.runtime import (
    Words,
    goes_item_by_item,
    inner_buffers,
    kernel_body,
    region_body,
    runtime,
)
from minigrad.compiler.targets.cpu.sharing import Share, choose_cuts, share_out
from minigrad.ir.graph import Graph

# In vector instructions, of which a core runs several thousand a microsecond.
STEP_PER_THREAD = 100_000  # with less to do in a step, moving data between cores costs more than a thread gains
PLENTY_PER_THREAD = 3_000_000  # with more, fewer threads are not worth trying
LOOP_STEP_PER_THREAD = 30_000  # likewise the least for one step of a loop

Call: TypeAlias = tuple[int, int, int, int]
Places: TypeAlias = dict[MemoryBuffer, int]  # in a table of addresses


class Plan:
    """Machine code and lists of calls for one graph. It holds no data, so any number of executables share it."""

    def __init__(self, graph: Graph, processor: Processor) -> None:
        machine = processor.machine
        self.program = make_program(graph, machine)
        tasks, everything = [task for phase in self.program.phases for task in phase], all_tasks(self.program.phases)
        self.cost = sum(task.cost for task in tasks)
        if self.cost >= 2 * STEP_PER_THREAD:
            shared = [tasks, *(task.tasks for task in everything if _shares_steps(task))]
            choose_cuts([task for level in shared for task in level if isinstance(task, Kernel)])
        bodies = [kernel_body(task, machine) if isinstance(task, Kernel) else region_body(task) for task in everything]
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

    def thread_choices(self, available: int) -> list[int]:
        """The numbers of threads that may be the quickest."""
        most = max(min(available, int(self.cost // STEP_PER_THREAD)), 1)
        fewer = [2**power for power in range((most - 1).bit_length())]
        return [*(threads for threads in fewer if self.cost < threads * PLENTY_PER_THREAD), most]

    def _calls(self, threads: int) -> list[Call]:
        phases, checked, ok = self.program.phases, self.program.checked_after, self.program.ok
        before, after = (self._phase_calls(part, self.places, threads) for part in (phases[:checked], phases[checked:]))
        return [*before, *([(runtime().halt.address, 0, self.places[ok], 0)] if ok else []), *after]

    def _phase_calls(self, phases: Phases, places: Places, threads: int) -> list[Call]:
        calls: list[Call] = []
        waiting: list[Share] = []  # of phases that one thread runs alone
        for phase in phases:
            waiting += [(task, 0, 1) for task in phase if _shares_steps(task)]
            jobs = share_out(sorted((task for task in phase if not _shares_steps(task)), key=_decays), threads)
            if len(jobs) < 2:
                waiting += [share for job in jobs for share in job]
            else:
                words = [word for job in jobs for word in (0, *self.words.calls(self._in_turn(job, places, 1)))]
                fork = (pool().fork.address, self.words.add(words), pool().address, len(jobs))
                calls += [*self._in_turn(waiting, places, threads), fork]
                waiting = []
        return calls + self._in_turn(waiting, places, threads)

    def _in_turn(self, shares: Sequence[Share], places: Places, threads: int) -> list[Call]:
        calls: list[Call] = []
        for flushes, alike in itertools.groupby(shares, lambda share: _decays(share[0])):
            plain = [(*self.entry(task, places, threads), first, last) for task, first, last in alike]
            calls += [(runtime().flushing.address, self.words.calls(plain)[0], 0, len(plain))] if flushes else plain
        return calls

    def entry(self, task: Task, places: Places, threads: int) -> tuple[int, int]:
        """The function and the data of a call."""
        function, data = self.functions[task], [places[buffer] for buffer in task.buffers]
        if isinstance(task, LoopRegion):
            inner = {buffer: place for place, buffer in enumerate(inner_buffers(task))}
            parts = (task.before, task.step, task.after)
            threads = min(threads, int(task.step_cost // LOOP_STEP_PER_THREAD)) if _shares_steps(task) else 1
            data[:0] = [word for part in parts for word in self.words.calls(self._phase_calls(part, inner, threads))]
        elif goes_item_by_item(task):
            function, data = runtime().each, [function.address, *data]
        return function.address, self.words.add(data)


def _shares_steps(task: Task) -> TypeGuard[LoopRegion]:
    """Whether this is a loop with one item, and so much in each step that threads can share out its phases."""
    return isinstance(task, LoopRegion) and task.items == 1 and task.step_cost >= 2 * LOOP_STEP_PER_THREAD


def _decays(task: Task) -> bool:
    """Whether a task's results could sink into the slow subnormal numbers and stay there, unless flushed to zero.

    An optimizer's averages do, and so does a gradient on its way back through many steps.
    """
    if isinstance(task, LoopRegion):
        return task.reverse
    return task.kept > 0 and any(buffer.kind == "input" and buffer.dtype.kind == "f" for buffer in task.writes)
