"""From kernels in order to a program: phases, and a plan for memory."""

from collections import defaultdict
from collections.abc import Container
from typing import TypeAlias

from minigrad.compiler.program import ALIGNMENT, Machine, MemoryBuffer, Phases, Program, Task

SLACK = 2 * ALIGNMENT  # kernels may read, but not use, up to a vector past the end of a scratch buffer
LARGE_BYTES = 2**16
WORTH_SPLITTING = 2_000  # vector instructions, of which a core runs several thousand a microsecond

Time: TypeAlias = tuple[int, int]
START = (0, 0)


def schedule(tasks: list[Task], ok: MemoryBuffer | None, machine: Machine) -> Program:
    phases, checked_after = in_phases(tasks, ok, WORTH_SPLITTING if machine.vector_bytes else 0)
    scratch = {buffer for task in tasks for buffer in task.buffers if buffer.kind == "scratch"}
    return Program(phases, place_scratch(phases, scratch, {ok}), ok, checked_after)


def in_phases(tasks: list[Task], ok: MemoryBuffer | None, large: float = 0) -> tuple[Phases, int]:
    """Each task in the first phase after what it reads is written, and after what it overwrites is read.

    Tasks that cost less than `large` are kept in phases of their own. One thread runs those with no barrier, so a chain
    of small tasks does not split the large ones into more phases.

    Also returns the number of phases after which `ok` is known. No state is written before that.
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
    """Give each scratch buffer its offset, reusing those of dead buffers. Returns the arena's size."""
    used = [[buffer for task in phase for buffer in task.buffers if buffer in scratch] for phase in phases]
    last_use = {buffer: phase for phase, buffers in enumerate(used) for buffer in buffers if buffer not in lasting}
    placed: set[MemoryBuffer] = set()
    arena = _Arena()
    for phase, buffers in enumerate(used):
        for buffer in sorted(buffers, key=lambda buffer: -max(buffer.aligned_bytes, LARGE_BYTES)):
            if buffer not in placed:
                placed.add(buffer)
                buffer.place = arena.take(buffer.aligned_bytes)
        for buffer in dict.fromkeys(buffers):
            if last_use.get(buffer) == phase:
                arena.give_back(buffer.place, buffer.aligned_bytes)
    return arena.end + SLACK


class _Arena:
    """A small buffer takes the place of one of its size, which the same threads are likely to have used."""

    def __init__(self) -> None:
        self.end = 0
        self.small: dict[int, list[int]] = defaultdict(list)  # free places, by their size
        self.gaps: dict[int, int] = {}  # the start and end of what large buffers have left

    def take(self, size: int) -> int:
        if self.small[size]:
            return self.small[size].pop()
        fits = [start for start, end in self.gaps.items() if end - start >= size or end == self.end]
        if size < LARGE_BYTES or not fits:
            self.end += size
            return self.end - size
        start = min(fits, key=lambda start: (self.gaps[start] - start < size, self.gaps[start] - start))
        if (end := self.gaps.pop(start)) > start + size:
            self.gaps[start + size] = end
        self.end = max(self.end, start + size)
        return start

    def give_back(self, start: int, size: int) -> None:
        if size < LARGE_BYTES:
            return self.small[size].append(start)
        end = self.gaps.pop(start + size, start + size)
        self.gaps[next((before for before, its_end in self.gaps.items() if its_end == start), start)] = end
