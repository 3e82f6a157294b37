"""From kernels in order to a program: phases, and a plan for memory."""

from collections import defaultdict

from minigrad.compiler.program import ALIGNMENT, Kernel, MemoryBuffer, Program

SLACK = 2 * ALIGNMENT  # kernels may read, but not use, up to a vector past the end of a scratch buffer


def schedule(kernels: list[Kernel], ok: MemoryBuffer | None) -> Program:
    phases, checked_after = _phases(kernels, ok)
    return Program(phases, _place_scratch(phases, ok), ok, checked_after)


def _phases(kernels: list[Kernel], ok: MemoryBuffer | None) -> tuple[list[list[Kernel]], int]:
    """Each kernel in the first phase after what it reads is written, and after what it overwrites is read."""
    written: dict[MemoryBuffer | None, int] = defaultdict(int)  # the number of phases up to its last write
    read: dict[MemoryBuffer, int] = defaultdict(int)
    phases: list[list[Kernel]] = []
    for kernel in kernels:
        waits = [written[buffer] for buffer in kernel.reads]
        waits += [max(read[buffer], written[ok]) for buffer in kernel.writes if buffer.kind == "input"]
        phase = max(waits, default=0)
        if phase == len(phases):
            phases.append([])
        phases[phase].append(kernel)
        for buffer in kernel.reads:
            read[buffer] = max(read[buffer], phase + 1)
        for buffer in kernel.writes:
            written[buffer] = max(written[buffer], phase + 1)
    return phases, written[ok]


def _place_scratch(phases: list[list[Kernel]], ok: MemoryBuffer | None) -> int:
    """Give each scratch buffer its offset, reusing those of dead buffers of its size. Returns the arena's size."""
    used = [[b for kernel in phase for b in kernel.buffers if b.kind == "scratch"] for phase in phases]
    last_use = {buffer: phase for phase, buffers in enumerate(used) for buffer in buffers if buffer is not ok}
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
