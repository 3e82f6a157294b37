"""Which thread does which items. Reading what another core wrote can cost more than the arithmetic does."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TypeAlias

from minigrad.compiler.program import Kernel, MemoryBuffer, Task, View

# In vector instructions, of which a core runs several thousand a microsecond.
PHASE_PER_THREAD = 1_500
WORTH_SPLITTING = 2_000
OVERSHOOT = 512  # bytes that a core fetches past its own, which matters where each thread writes a part of every row
NEAR_BYTES = 2**18  # so much can be read again and again from a core's own cache

Share: TypeAlias = tuple[Task, int, int]  # a kernel or a loop, and a range of its items


def choose_cuts(kernels: Sequence[Kernel]) -> None:
    """Order each large kernel's items so that a thread's range of them mostly reads what that thread wrote."""
    kernels = [kernel for kernel in kernels if kernel.cost >= WORTH_SPLITTING and kernel.items > 1]
    writers = {view.buffer: (kernel, view) for kernel in kernels for view in kernel.stores.values()}
    read_spans: dict[MemoryBuffer | None, Counter[int]] = defaultdict(Counter)  # how many loads have each span

    def count_loads(kernel: Kernel, change: int) -> None:
        for view in (*kernel.inner.loads.values(), *kernel.outer.loads.values()):
            read_spans[view.buffer][_span(kernel, view)] += change

    def bytes_exchanged(buffer: MemoryBuffer) -> float:
        """With two threads: roughly how much of a buffer one of them reads that the other wrote."""
        if buffer not in writers:
            return 0
        written = _span(*writers[buffer])
        spans = set(+read_spans[buffer]) - {written}
        overshoot = min(OVERSHOOT / (abs(written) * buffer.dtype.itemsize or 1), 1) * (2 * abs(written) <= buffer.size)
        return buffer.bytes * (overshoot + (0.5 if 0 in spans else 0.25 * bool(spans)))

    def cut(kernel: Kernel, axis: int) -> float:
        """Share a kernel out along this axis. Returns the bytes that then pass between threads."""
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


def _span(kernel: Kernel, view: View) -> int:
    """The elements of a buffer that the shared-out axis steps across; 0 if every thread touches the same ones."""
    axis = kernel.order[-1]
    return view.strides[axis] * kernel.shape[axis]


def _is_swept(kernel: Kernel, view: View) -> bool:
    """Whether every row of tiles reads all of a large operand. Such a kernel keeps its order, which suits the cache."""
    return view.buffer is not None and not view.strides[kernel.tile.row_axis or 0] and view.buffer.bytes > NEAR_BYTES


def share_out(phase: Sequence[Task], threads: int) -> list[list[Share]]:
    """Large kernels are cut evenly, and the same way in every step, so that each core keeps its part in its cache."""
    count = max(min(threads, int(sum(kernel.cost for kernel in phase) // PHASE_PER_THREAD)), 1)
    jobs: list[list[Share]] = [[] for _ in range(count)]
    loads = [0.0] * count
    for kernel in phase:
        idlest = sorted(range(count), key=loads.__getitem__)[: kernel.items]
        takers = sorted(idlest) if kernel.cost >= WORTH_SPLITTING else [0]
        for part, job in enumerate(takers):
            first, last = (kernel.items * edge // len(takers) for edge in (part, part + 1))
            jobs[job].append((kernel, first, last))
            loads[job] += kernel.cost * (last - first) / kernel.items
    return [job for job in jobs if job]
