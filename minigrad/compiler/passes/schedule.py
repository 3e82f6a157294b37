"""From kernels in order to a program: phases, and a plan for memory."""

from collections import defaultdict
from collections.abc import Container
from typing import TypeAlias

from minigrad.compiler.program import ALIGNMENT, Machine, MemoryBuffer, Phases, Program, Task

SLACK = 2 * ALIGNMENT  # kernels may read, but not use, up to a vector past the end of a scratch buffer
WORTH_SPLITTING = 2_000  # vector instructions, of which a core runs several thousand a microsecond

Time: TypeAlias = tuple[int, int]
START = (0, 0)


def schedule(tasks: list[Task], ok: MemoryBuffer | None, machine: Machine) -> Program:
    phases, checked_after = in_phases(tasks, ok, WORTH_SPLITTING if machine.vector_bytes else 0)
    scratch = {buffer for task in tasks for buffer in task.buffers if buffer.kind == "scratch"}
    return Program(phases, place_scratch(phases, scratch, {ok}), ok, checked_after)


def in_phases(tasks: list[Task], ok: MemoryBuffer | None, large: float = 0) -> tuple[Phases, int]:
    """Each task in the first phase after what it reads is written, and after what it overwrites is read.

    Tasks that cost less than `large` get phases of their own, which need no barrier on a CPU, as one thread runs them.
    So they do not part the large ones. Also returns the number of phases after which `ok` is known. No state is written
    before that.
    """
    # A time is the number of large phases that are over, and of small ones since.
    written: dict[MemoryBuffer | None, Time] = defaultdict(lambda: START)
    read: dict[MemoryBuffer, Time] = defaultdict(lambda: START)
    phases: dict[Time, list[Task]] = defaultdict(list)  # by the time of their end
    for task in tasks:
        reads, writes = task.reads, task.writes
        waits = [written[buffer] for buffer in reads]
        waits += [max(read[buffer], written[ok] if buffer.kind == "input" else START) for buffer in writes]
        barriers, since = max(waits, default=START)
        end = (barriers + 1, 0) if task.cost >= large else (barriers, since + 1)
        phases[end].append(task)
        for buffer in reads:
            read[buffer] = max(read[buffer], end)
        for buffer in writes:
            written[buffer] = max(written[buffer], end)
    return [phases[end] for end in sorted(phases)], sum(end <= written[ok] for end in phases)


def place_scratch(phases: Phases, scratch: Container[MemoryBuffer], lasting: Container[MemoryBuffer | None]) -> int:
    """Give each scratch buffer its offset, reusing those of dead buffers of its size. Returns the arena's size."""
    used = [[buffer for task in phase for buffer in task.buffers if buffer in scratch] for phase in phases]
    last_use = {buffer: phase for phase, buffers in enumerate(used) for buffer in buffers if buffer not in lasting}
    placed: set[MemoryBuffer] = set()
    free: dict[int, list[int]] = defaultdict(list)
    end = 0
    for phase, buffers in enumerate(used):
        for buffer in buffers:
            if buffer not in placed:
                placed.add(buffer)
                size = buffer.aligned_bytes
                buffer.place, end = (free[size].pop(), end) if free[size] else (end, end + size)
        for buffer in dict.fromkeys(buffers):
            if last_use.get(buffer) == phase:
                free[buffer.aligned_bytes].append(buffer.place)
    return end + SLACK
