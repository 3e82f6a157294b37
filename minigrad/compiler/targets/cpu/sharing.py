"""Which thread does which items, and what it prefetches. Reading what another core wrote is slow."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from minigrad.compiler.passes.schedule import WORTH_SPLITTING
from minigrad.compiler.program import Kernel, LoopRegion, MemoryBuffer, Task, View

# In vector instructions, of which a core runs several thousand a microsecond.
PHASE_PER_THREAD = 1_500
STEP_PER_TEAMMATE = 30_000  # the least work in one step of a region for each thread of a team
PHASE_PER_TEAMMATE = 8_000  # likewise in a typical phase: about the time of a barrier
TEAMMATE_WORTH = 0.7  # what one more thread adds to a team, compared with a thread that works alone
OVERSHOOT = 256  # bytes that a core fetches past its own, which matters where each thread writes a part of every row
NEAR_BYTES = 2**18  # so much can be read again and again from a core's own cache

Share: TypeAlias = tuple[Task, int, int]  # a kernel or a loop, and a range of its items
Cut: TypeAlias = frozenset[tuple[int, int]]  # for each axis that is shared out: the elements that it spans, and parts


class Portion(NamedTuple):
    """What one thread does between two barriers, or one team of threads."""

    shares: list[Share]
    threads: int = 1


def share_out(phase: Sequence[Task], threads: int) -> list[list[Portion]]:
    """Rounds of portions that run at once. A region with too few items for the threads has a round to itself."""
    rounds, others = [], []
    for task in phase:
        count, size = _teams(task, threads)
        if size > 1:
            rounds.append([Portion([_part(task, part, count)], size) for part in range(count)])
        else:
            others.append(task)
    return [*rounds, _evenly(others, threads)] if others else rounds


def _part(task: Task, part: int, parts: int) -> Share:
    return task, task.items * part // parts, task.items * (part + 1) // parts


def _teams(task: Task, threads: int) -> tuple[int, int]:
    """The best number of teams for a task's items, and of threads in a team. A team shares the phases of an item."""
    largest = 1
    if isinstance(task, LoopRegion) and task.step_cost:
        usual_phase = sum([sum(inner.cost for inner in phase) ** 2 for phase in task.step]) / task.step_cost
        largest = max(int(min(task.step_cost / STEP_PER_TEAMMATE, usual_phase / PHASE_PER_TEAMMATE)), 1)
    choices = [(count, min(threads // count, largest)) for count in range(min(task.items, threads), 0, -1)]
    return min(choices, key=lambda choice: math.ceil(task.items / choice[0]) / (1 + TEAMMATE_WORTH * (choice[1] - 1)))


def _evenly(tasks: Sequence[Task], threads: int) -> list[Portion]:
    """Large tasks are cut evenly, and the same way in every step, so that each core keeps its part in its cache."""
    count = max(min(threads, int(sum(task.cost for task in tasks) // PHASE_PER_THREAD)), 1)
    portions, loads = [Portion([]) for _ in range(count)], [0.0] * count
    for task in tasks:
        idlest = sorted(range(count), key=loads.__getitem__)[: _parts(task, count)]
        takers = sorted(idlest) if task.cost >= WORTH_SPLITTING else [0]
        for part, thread in enumerate(takers):
            portions[thread].shares.append(_part(task, part, len(takers)))
            loads[thread] += task.cost / len(takers)
    return [portion for portion in portions if portion.shares]


def _parts(task: Task, threads: int) -> int:
    return max(min(threads, task.items, int(2 * task.cost // WORTH_SPLITTING)), 1)


def choose_cuts(tasks: Sequence[Task], threads: int) -> None:
    """Order each large kernel's items so that a thread's range of them mostly reads what that thread wrote."""
    for task in tasks:
        if isinstance(task, LoopRegion):
            choose_cuts(task.tasks, _teams(task, threads)[1])
    kernels = [task for task in tasks if isinstance(task, Kernel) and _parts(task, threads) > 1]
    writers = {view.buffer: (kernel, view) for kernel in kernels for view in kernel.stores.values()}
    read_cuts: dict[MemoryBuffer | None, Counter[Cut]] = defaultdict(Counter)  # how many loads have each cut

    def count_loads(kernel: Kernel, change: int) -> None:
        for view in (*kernel.inner.loads.values(), *kernel.outer.loads.values()):
            read_cuts[view.buffer][_cut(kernel, view, threads)] += change

    def bytes_exchanged(buffer: MemoryBuffer) -> float:
        """Roughly how much of a buffer one thread reads that others wrote."""
        if buffer not in writers:
            return 0
        written = _cut(*writers[buffer], threads)
        foreign = max([_foreign(read, written) for read in +read_cuts[buffer]], default=0)
        runs = [abs(span) / parts * buffer.dtype.itemsize for span, parts in written if 2 * abs(span) <= buffer.size]
        overshoot = min(OVERSHOOT / min(runs), 1) * 2 / threads if runs else 0
        return buffer.bytes * (foreign + overshoot)

    def cut(kernel: Kernel, axis: int) -> float:
        """Share a kernel out along this axis first. Returns the bytes that then pass between threads."""
        count_loads(kernel, -1)
        kernel.tile.outermost = axis
        count_loads(kernel, 1)
        return sum(map(bytes_exchanged, kernel.buffers))

    for kernel in kernels:
        count_loads(kernel, 1)
    for kernel in [*kernels, *kernels[::-1], *kernels]:
        if kernel.tile.rows == 1 or not any(_is_swept(kernel, view) for view in kernel.inner.loads.values()):
            costs = {axis: cut(kernel, axis) for axis in kernel.order[::-1]}
            cut(kernel, min(costs, key=costs.__getitem__))


def _cut(kernel: Kernel, view: View, threads: int) -> Cut:
    """How threads divide a buffer. If they outnumber the items along the slowest axis, they divide the next too."""
    left, counts, found = _parts(kernel, threads), kernel.counts, []
    for axis in kernel.order[::-1]:
        parts = min(left, counts[axis])
        left //= parts
        if parts > 1 and view.strides[axis]:
            found.append((view.strides[axis] * kernel.shape[axis], parts))
    return frozenset(found)


def _foreign(read: Cut, written: Cut) -> float:
    """The share of a buffer that a thread reads and did not write."""
    finest = dict(sorted(read | written))
    return 1 / math.prod(parts for _, parts in read) - 1 / math.prod(finest.values())


def _is_swept(kernel: Kernel, view: View) -> bool:
    """Whether every row of tiles reads all of a large operand. Such a kernel keeps its order, which suits the cache."""
    return view.buffer is not None and not view.strides[kernel.tile.row_axis or 0] and view.buffer.bytes > NEAR_BYTES


def read_by_all(tasks: Sequence[Task]) -> list[MemoryBuffer]:
    """The small buffers, such as weights, that all blocks of rows read. Each thread prefetches them at its start."""
    regions = [task for task in tasks if isinstance(task, LoopRegion) and task.length == 1]  # a loop waits only once
    found = [x for region in regions for task in region.tasks for x in task.reads if x not in region.windows]
    return [x for x in dict.fromkeys(found) if x.bytes <= NEAR_BYTES]


def passed_on(tasks: Sequence[Task]) -> set[MemoryBuffer]:
    """The buffers that pass from one task to another, and the windows on them. Stores to these are prefetched."""
    read = {buffer for task in tasks for buffer in set(task.reads).difference(task.writes)}
    regions = [task for task in tasks if isinstance(task, LoopRegion)]
    return read | {inner for region in regions for inner, window in region.windows.items() if window.buffer in read}
