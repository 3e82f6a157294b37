"""A trace as native code on the CPU, bound to the arrays of its variables."""

from __future__ import annotations

import ctypes
import math
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigrad.autodiff.mode import values_clock
from minigrad.autodiff.variable import Variable
from minigrad.backends import Array
from minigrad.compiler.executable import per_structure
from minigrad.compiler.inplace import InPlaceExecutable, follow_together, runs_of
from minigrad.compiler.program import ALIGNMENT
from minigrad.compiler.targets.cpu import native
from minigrad.compiler.targets.cpu.pace import Pace
from minigrad.compiler.targets.cpu.plan import Plan
from minigrad.compiler.targets.cpu.pool import pool
from minigrad.compiler.targets.cpu.runtime import Words, address_of, aligned_empty, runtime
from minigrad.compiler.threads import after_fork, get_num_threads
from minigrad.staging.tracer import Trace

WORK_PER_ENTRY = 2**29  # vector instructions: Python, and so Ctrl-C, has a turn at least every tenth of a second or so
WORK_PER_THREAD = 120_000  # likewise, for blocks of rows: several times what it takes to wake a helper

_plan = per_structure(Plan)
_Entry = ctypes.CFUNCTYPE(ctypes.c_int64)  # declaring no argument types skips their conversion
_executables: weakref.WeakSet[CpuExecutable] = weakref.WeakSet()


def _unlock_all() -> None:
    for executable in _executables:
        executable.lock = threading.Lock()


after_fork(_unlock_all)


class _Workspace:
    """An arena, and the addresses of all buffers, for one thread of control."""

    def __init__(self, plan: Plan) -> None:
        self.arena = aligned_empty((plan.program.arena_bytes,), np.dtype("uint8"))
        self.arena.fill(0)
        start = address_of(self.arena)
        self.addresses = (ctypes.c_int64 * (plan.first_scratch + len(plan.offsets)))()
        self.addresses[plan.first_scratch :] = [start + offset for offset in plan.offsets]
        self.address = ctypes.addressof(self.addresses)


class CpuExecutable(InPlaceExecutable):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        plan = self.plan = _plan(trace.graph, native.host())
        self.workspaces = [_Workspace(plan)]
        self.addresses = self.workspaces[0].addresses
        self.lock = threading.Lock()  # the arena serves one call at a time
        _executables.add(self)
        self.outputs = [(place, x.shape, x.dtype) for place, x in enumerate(trace.graph.outputs, plan.first_output)]
        choices = plan.thread_choices(get_num_threads())
        self.threads, self.pace = choices[-1], Pace(choices)

        ranges = [(0, len(trace.arguments)), (plan.first_output, plan.first_scratch)]
        unwrap = [(runtime().unwrap.address, 0, first, last) for first, last in ranges if first < last]
        self.words = Words()
        self.jobs = {n: (self.workspaces[0].address, *self.words.calls(unwrap + plan.calls(n))) for n in choices}
        self.header = (ctypes.c_int64 * 5)(1, 1, *self.jobs[self.threads])  # see `_enter` in the runtime
        self.once = ctypes.c_void_p(ctypes.addressof(self.header))
        self.enter = _Entry(runtime().enter.address)
        for place, constant in self.constants.items():
            self.bind(place, np.ascontiguousarray(constant))

    def can_use(self, array: Array) -> bool:
        return type(array) is np.ndarray and array.flags.c_contiguous and not address_of(array) % ALIGNMENT

    def usable_copy(self, variable: Variable) -> Array:
        copy = aligned_empty(variable.shape, variable.dtype)
        copy[...] = variable.current.array
        return copy

    def bind(self, place: int, array: Array) -> None:
        self.bound[place] = array
        self.addresses[place] = address_of(array)

    def follow_variables(self) -> None:
        super().follow_variables()
        if self.threads > 1:
            pool().grow(self.threads)

    def __call__(self, *arguments: Array) -> list[Array]:
        with self.lock:
            if self.seen is not values_clock.now:
                self.follow_variables()
            addresses, held, outputs = self.addresses, [], []
            for place, array in enumerate(arguments):
                held.append(array := np.ascontiguousarray(array))
                addresses[place] = id(array)  # the runtime's `unwrap` finds its data
            for place, shape, dtype in self.outputs:
                outputs.append(array := np.empty(shape, dtype))
                addresses[place] = id(array)
            if not (self.enter(self.once) if self.threads == 1 else self._paced(1)):
                return outputs
        return self.interpret(*arguments)

    def _paced(self, times: int) -> int:
        """Run some steps with the quickest number of threads. Returns the number, from 1, of one that failed, or 0."""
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
    def native_loop(cls, steps: Sequence[Any]) -> Callable[[int], int | None]:
        distinct: list[CpuExecutable] = list(dict.fromkeys(steps))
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

        attempt = at_once if all(step.threads == 1 for step in distinct) else paced

        def run(rounds: int) -> int | None:
            follow_together(distinct)
            failed = attempt(rounds)
            return failed - 1 if failed else None

        return run

    def map_rows(self, *arguments: Array) -> list[Array]:
        """Each thread takes a range of blocks, with an arena of its own."""
        plan, block, rows = self.plan, self.trace.arguments[0].shape[0], len(arguments[0])
        arrays = {place: np.ascontiguousarray(array) for place, array in enumerate(arguments)}
        outputs = {place: np.empty((rows, *shape[1:]), dtype) for place, shape, dtype in self.outputs}
        moving = [word for place, x in (arrays | outputs).items() for word in (place, address_of(x), x.nbytes // rows)]
        words = Words()
        data = words.add([*words.calls(plan.calls(1)), block, rows - block, len(moving) // 3, *moving])
        blocks = math.ceil(rows / block)
        threads = max(min(get_num_threads(), blocks, int(blocks * plan.cost // WORK_PER_THREAD)), 1)
        with self.lock:
            self.follow_variables()
            self.workspaces += [_Workspace(plan) for _ in range(len(self.workspaces), threads)]
            for workspace in self.workspaces[1:threads]:
                ctypes.memmove(workspace.addresses, self.addresses, 8 * plan.first_output)
            chunk = threads * math.ceil(WORK_PER_ENTRY / (plan.cost + 1))
            if not any(self._run_blocks(data, range(blocks)[i : i + chunk], threads) for i in range(0, blocks, chunk)):
                return list(outputs.values())
        return super().map_rows(*arguments)  # to raise the eager error

    def _run_blocks(self, data: int, blocks: range, threads: int) -> bool:
        words = Words()
        jobs: list[int] = []
        threads = min(threads, len(blocks))
        for i, workspace in enumerate(self.workspaces[:threads]):
            first, last = (blocks.start + len(blocks) * edge // threads for edge in (i, i + 1))
            jobs += [workspace.address, *words.calls([(runtime().blocks.address, data, first, last)])]
        if threads > 1:
            pool().grow(threads)
            jobs = [0, *words.calls([(pool().fork.address, words.add(jobs), pool().address, threads)])]
        return bool(self.enter(ctypes.c_void_p(words.add([1, 1, *jobs]))))
