"""From kernels in order to a program: phases, and a plan for memory."""

from collections import defaultdict
from collections.abc import Container

from minigrad.compiler.program import ALIGNMENT, MemoryBuffer, Phases, Program, Task

SLACK = 2 * ALIGNMENT  # kernels may read, but not use, up to a vector past the end of a scratch buffer


def schedule(tasks: list[Task], ok: MemoryBuffer | None) -> Program:
    phases, checked_after = in_phases(tasks, ok)
    scratch = {buffer for task in tasks for buffer in task.buffers if buffer.kind == "scratch"}
    return Program(phases, place_scratch(phases, scratch, {ok}), ok, checked_after)


def in_phases(tasks: list[Task], ok: MemoryBuffer | None) -> tuple[Phases, int]:
    """Each task in the first phase after what it reads is written, and after what it overwrites is read.

    Also returns the number of phases after which `ok` is known. No state is written before that.
    """
    written: dict[MemoryBuffer | None, int] = defaultdict(int)  # the number of phases up to its last write
    read: dict[MemoryBuffer, int] = defaultdict(int)
    phases: Phases = []
    for task in tasks:
        reads, writes = task.reads, task.writes
        waits = [written[buffer] for buffer in reads]
        waits += [max(read[buffer], written[ok] if buffer.kind == "input" else 0) for buffer in writes]
        phase = max(waits, default=0)
        if phase == len(phases):
            phases.append([])
        phases[phase].append(task)
        for buffer in reads:
            read[buffer] = max(read[buffer], phase + 1)
        for buffer in writes:
            written[buffer] = max(written[buffer], phase + 1)
    return phases, written[ok]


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
