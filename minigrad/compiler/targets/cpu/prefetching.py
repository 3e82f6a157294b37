"""Which cache lines to ask for early, since another core has them."""

from collections.abc import Sequence

from minigrad.compiler.program import LoopRegion, MemoryBuffer, Task

FETCHED_BYTES = 2**18  # a larger buffer would push too much else out of a core's cache


def read_by_all(tasks: Sequence[Task]) -> list[MemoryBuffer]:
    """The small buffers, such as weights, that all items of these regions read. A kernel would wait for each line."""
    regions = [task for task in tasks if isinstance(task, LoopRegion) and task.length == 1]  # a loop waits only once
    found = [x for region in regions for task in region.tasks for x in task.reads if x not in region.windows]
    return [x for x in dict.fromkeys(found) if x.bytes <= FETCHED_BYTES]


def passed_on(tasks: Sequence[Task]) -> set[MemoryBuffer]:
    """The buffers that a task reads and does not write, as regions see them too. Other cores may hold their lines."""
    read = {buffer for task in tasks for buffer in set(task.reads).difference(task.writes)}
    regions = [task for task in tasks if isinstance(task, LoopRegion)]
    return read | {inner for region in regions for inner, window in region.windows.items() if window.buffer in read}
