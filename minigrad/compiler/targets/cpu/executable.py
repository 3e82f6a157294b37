"""A graph as native code on the CPU."""

from __future__ import annotations

import ctypes
import math
import mmap
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ascontiguousarray, empty  # a look-up in `np` shows in the time of a small call

from minigrad.backends import Array, Backend
from minigrad.compiler.executable import Executable, per_structure, runs_of
from minigrad.compiler.program import ALIGNMENT
from minigrad.compiler.targets.cpu import native
from minigrad.compiler.targets.cpu.pace import Pace
from minigrad.compiler.targets.cpu.plan import Plan
from minigrad.compiler.targets.cpu.pool import pool
from minigrad.compiler.targets.cpu.runtime import Job, Words, address_of, aligned_empty, runtime
from minigrad.compiler.threads import get_num_threads
from minigrad.ir.graph import Graph

WORK_PER_ENTRY = 2**29  # vector instructions: Python, and so Ctrl-C, has a turn at least every tenth of a second or so
WORK_PER_THREAD = 120_000  # likewise, for blocks of rows: several times what it takes to wake a helper
LAZY_BYTES = 2**28
MAP_NORESERVE = 0x4000  # on Linux: grant the addresses even if there is not that much memory

_plan = per_structure(Plan)
_Entry = ctypes.CFUNCTYPE(ctypes.c_int64)  # declaring no argument types skips their conversion


def _zeroed(size: int) -> np.ndarray:
    """Bytes that start a cache line. Of very many, only those that are used take memory: see `max_steps`."""
    if size >= LAZY_BYTES and sys.platform == "linux":
        return np.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | MAP_NORESERVE), np.uint8)
    raw = np.zeros(size + ALIGNMENT, np.uint8)
    return raw[-address_of(raw) % ALIGNMENT :]


class _Workspace:
    """An arena, and the addresses of all buffers, for one thread of control."""

    def __init__(self, plan: Plan) -> None:
        self.arena = _zeroed(plan.program.arena_bytes)
        start = address_of(self.arena)
        self.addresses = (ctypes.c_int64 * (plan.first_scratch + len(plan.offsets)))()
        self.addresses[plan.first_scratch :] = [start + offset for offset in plan.offsets]
        self.address = ctypes.addressof(self.addresses)


class CpuExecutable(Executable):
    def __init__(self, graph: Graph, backend: Backend, arguments: int) -> None:
        super().__init__(graph, backend, arguments)
        plan = self.plan = _plan(graph, native.host(), get_num_threads())
        self.workspaces = [_Workspace(plan)]
        self.addresses = self.workspaces[0].addresses
        self.outputs = [(place, x.shape, x.dtype) for place, x in enumerate(graph.outputs, plan.first_output)]
        choices = plan.thread_choices()
        self.threads, self.pace = choices[-1], Pace(choices)

        ranges = [(0, arguments), (plan.first_output, plan.first_scratch)]
        unwrap = [(runtime().unwrap.address, 0, first, last) for first, last in ranges if first < last]
        self.words = Words()
        self.jobs = {n: (self.workspaces[0].address, *self.words.calls(unwrap + plan.calls(n))) for n in choices}
        self.header = (ctypes.c_int64 * 5)(1, 1, *self.jobs[self.threads])  # see `_enter` in the runtime
        self.once = ctypes.c_void_p(ctypes.addressof(self.header))
        self.enter = _Entry(runtime().enter.address)
        self.pool = pool() if self.threads > 1 else None

    def can_use(self, array: Array) -> bool:
        return type(array) is np.ndarray and array.flags.c_contiguous and not address_of(array) % ALIGNMENT

    def usable_copy(self, array: Array) -> Array:
        copy = aligned_empty(array.shape, array.dtype)
        copy[...] = array
        return copy

    def bind(self, place: int, array: Array) -> None:
        self.bound[place] = array = np.asarray(array, order="C")
        self.addresses[place] = address_of(array)

    def run(self, arguments: Sequence[Array]) -> list[Array] | None:
        addresses, held, outputs, place = self.addresses, [], [], 0
        for array in arguments:
            held.append(array := ascontiguousarray(array))
            addresses[place] = id(array)  # the runtime's `unwrap` finds its data
            place += 1  # noqa: SIM113 (`enumerate` is slower)
        for place, shape, dtype in self.outputs:
            outputs.append(array := empty(shape, dtype))
            addresses[place] = id(array)
        failed = self.enter(self.once) if self.threads == 1 else self._paced(1)
        return None if failed else outputs

    def run_one(self, x: Array) -> Array | None:
        ((place, shape, dtype),) = self.outputs
        self.addresses[0] = id(x := ascontiguousarray(x))
        self.addresses[place] = id(y := empty(shape, dtype))
        return None if (self.enter(self.once) if self.threads == 1 else self._paced(1)) else y

    def _paced(self, times: int) -> int:
        """Run some steps with the quickest number of threads. Returns the number, from 1, of one that failed, or 0."""
        if self.pool and self.pool.threads < self.threads:
            self.pool.grow(self.threads)
        pace, done = self.pace, 0
        while done < times:
            count, start = min(times - done, pace.steps), time.perf_counter()
            self.header[:] = [count, 1, *self.jobs[pace.threads]]
            if failed := self.enter(self.once):
                return done + failed
            pace.record(count, time.perf_counter() - start)
            done += count
        return 0

    @classmethod
    def loop(cls, steps: Sequence[Any]) -> Callable[[int], int | None]:
        runs = runs_of(steps)
        words = Words()
        header = words.add([0, len(steps), *[word for step in steps for word in step.jobs[step.threads]]])

        def at_once(rounds: int) -> int:
            words[0][0] = rounds * len(steps)
            return steps[0].enter(ctypes.c_void_p(header))

        def paced(rounds: int) -> int:
            done = 0
            for step, times in runs(rounds):
                if failed := step._paced(times):
                    return done + failed
                done += times
            return 0

        attempt = at_once if all(step.threads == 1 for step in steps) else paced

        def run(rounds: int) -> int | None:
            failed = attempt(rounds)
            return failed - 1 if failed else None

        return run

    def run_blocks(self, arguments: Sequence[Array]) -> list[Array] | None:
        """Each thread takes a range of blocks, with an arena of its own."""
        plan, block, rows = self.plan, self.graph.inputs[0].shape[0], len(arguments[0])
        arrays = {place: np.ascontiguousarray(array) for place, array in enumerate(arguments)}
        outputs = {place: np.empty((rows, *shape[1:]), dtype) for place, shape, dtype in self.outputs}
        moving = [word for place, x in (arrays | outputs).items() for word in (place, address_of(x), x.nbytes // rows)]
        words = Words()
        data = words.add([*words.calls(plan.calls(1)), block, rows - block, len(moving) // 3, *moving])
        blocks = math.ceil(rows / block)
        threads = max(min(get_num_threads(), blocks, int(blocks * plan.cost // WORK_PER_THREAD)), 1)
        self.workspaces += [_Workspace(plan) for _ in range(len(self.workspaces), threads)]
        for workspace in self.workspaces[1:threads]:
            ctypes.memmove(workspace.addresses, self.addresses, 8 * plan.first_output)
        chunk = threads * math.ceil(WORK_PER_ENTRY / (plan.cost + 1))
        failed = any(self._run_blocks(data, range(blocks)[i : i + chunk], threads) for i in range(0, blocks, chunk))
        return None if failed else list(outputs.values())

    def _run_blocks(self, data: int, blocks: range, threads: int) -> bool:
        words, threads = Words(), min(threads, len(blocks))

        def job(thread: int, of: int) -> Job:
            first, last = (blocks.start + len(blocks) * edge // of for edge in (thread, thread + 1))
            return self.workspaces[thread].address, *words.calls([(runtime().blocks.address, data, first, last)])

        whole = job(0, 1)
        if threads > 1:
            pool().grow(threads)
            fork = pool().forking(words, {thread: job(thread, threads) for thread in range(threads)})
            whole = 0, *words.calls([pool().leading(words, whole, (0, *words.calls([fork])))])
        return bool(self.enter(ctypes.c_void_p(words.add([1, 1, *whole]))))
