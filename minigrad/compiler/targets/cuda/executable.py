"""A graph as kernels on the GPU. Everything runs on CuPy's current stream."""

from __future__ import annotations

import functools
import itertools
import math
import signal
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from minigrad.backends import Array, Backend
from minigrad.compiler.executable import Executable, per_structure, runs_of
from minigrad.compiler.targets.cuda import ptx
from minigrad.compiler.targets.cuda.agreement import agrees, eager_results
from minigrad.compiler.targets.cuda.plan import Launch, Plan, needs_wide_indices
from minigrad.compiler.targets.cuda.stages import Matrix, Product
from minigrad.ir.graph import Graph

NO_MEMORY = "the GPU has too little free memory for its compiled code"


class _Gpu:
    """What all programs on one device share."""

    def __init__(self, cupy: Any, number: int) -> None:
        self.cupy = cupy
        self.processors = cupy.cuda.Device(number).attributes["MultiProcessorCount"]
        self.status = cupy.zeros(2, dtype="int32")  # see `PARAMETERS` in plan.py
        self.lock = threading.RLock()
        self.executables: weakref.WeakSet[CudaExecutable] = weakref.WeakSet()
        self.last_user: tuple[int, int] | None = None  # the thread and the stream of the last step

    def wait_for_other_streams(self) -> None:
        """Steps share `status` and their arenas, so those on two streams must not overlap."""
        user = threading.get_ident(), self.cupy.cuda.get_current_stream().ptr  # a thread may have its own stream 0
        if user != self.last_user:
            self.cupy.cuda.runtime.deviceSynchronize()
            self.last_user = user


class _Loaded:
    """A plan on a device, and what is known of it there."""

    def __init__(self, graph: Graph, gpu: _Gpu, wide_indices: bool) -> None:
        self.plan = Plan(graph, gpu.processors, wide_indices)
        self.checked, self.fault = False, ""
        try:
            module = gpu.cupy.cuda.Module()
            module.load(ptx.assemble(self.plan.ir))
            self.kernels = {x.name: module.get_function(x.name) for x in self.plan.order if isinstance(x, Launch)}
        except RuntimeError as error:
            self.fault = f"its GPU code could not be loaded ({error})"


_gpu = functools.cache(_Gpu)
_load = per_structure(_Loaded)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C, which between two launches would leave a step half done."""
    if threading.current_thread() is not threading.main_thread() or not callable(signal.getsignal(signal.SIGINT)):
        yield
        return
    caught: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, frame: caught.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if caught:
            signal.raise_signal(signal.SIGINT)


def _dense(array: Array) -> Array:
    return array if array.flags.c_contiguous else array.copy()


class CudaExecutable(Executable):
    def __init__(self, graph: Graph, backend: Backend, arguments: int) -> None:
        super().__init__(graph, backend, arguments)
        cupy = backend.xp
        self.cupy, self.gpu = cupy, _gpu(cupy, cupy.cuda.runtime.getDevice())
        self.loaded: _Loaded = _load(graph, self.gpu, needs_wide_indices(graph))
        self.plan = self.loaded.plan
        self.table = cupy.empty(len(graph.inputs) + len(graph.outputs) + 1, dtype="int64")
        self.addresses: list[int] = []  # what the table holds
        self.free_memory()
        with self.gpu.lock:
            self.gpu.executables.add(self)

    def free_memory(self) -> None:
        """Let go of all that the next step can make again."""
        self.arena: Array = None
        self.arrays: list[Array] = []
        self.replays: list[Callable[[], None] | Product] = []  # they hold the arena's address

    def can_use(self, array: Array) -> bool:
        return array.flags.c_contiguous

    def usable_copy(self, array: Array) -> Array:
        return array.copy()

    def bind(self, place: int, array: Array) -> None:
        self.bound[place] = _dense(array)

    def _point_at(self, inputs: Iterable[Array]) -> list[Array]:
        """Point the kernels at these inputs and at new outputs. A CUDA graph's own arguments could not be changed."""
        if self.arena is None:
            self.arena = self.cupy.empty(self.plan.arena_bytes, dtype="uint8")
        outputs = [self.cupy.empty(node.shape, dtype=node.dtype) for node in self.graph.outputs]
        self.arrays = [*inputs, *outputs]  # holding them keeps the addresses valid
        addresses = [*(array.data.ptr for array in self.arrays), 0]
        if addresses != self.addresses:
            self.addresses = []
            self.table.set(np.array(addresses, dtype="int64"))
            self.addresses = addresses
        return outputs

    def _launch(self, launch: Any, steps: int = 1) -> None:
        arguments = (self.table, self.arena, self.gpu.status, np.int32(steps))
        self.loaded.kernels[launch.name]((launch.blocks,), (launch.threads,), arguments)

    def _capture(self, launches: Iterable[Launch]) -> Callable[[], None]:
        stream = self.cupy.cuda.Stream(non_blocking=True)
        with stream:
            stream.begin_capture()
            try:
                for launch in launches:
                    self._launch(launch)
            finally:
                graph = stream.end_capture()
        return graph.launch

    def _matrix(self, matrix: Matrix) -> Array:
        buffer = matrix.buffer
        if buffer.kind == "scratch":
            flat = self.arena[buffer.place : buffer.place + buffer.bytes].view(buffer.dtype)
        else:
            flat = self.arrays[self.plan.place(buffer)].reshape(-1)
        array = flat[matrix.offset : matrix.offset + math.prod(matrix.shape)].reshape(matrix.shape)
        return array.T if matrix.transposed else array

    def _queue(self, steps: int) -> None:
        """Start some steps, and do not wait for them."""
        if self.plan.persistent:
            return self._launch(self.plan.order[0], steps)
        if not self.replays:  # CuPy refuses cuBLAS in a capture, so products lie between the graphs
            runs: Any = itertools.groupby(self.plan.order, lambda x: isinstance(x, Product))
            self.replays = [x for products, run in runs for x in (run if products else [self._capture(run)])]
        calls = [
            functools.partial(self.cupy.dot, *map(self._matrix, x)) if isinstance(x, Product) else x
            for x in self.replays
        ]
        for _ in range(steps):
            for call in calls:
                call()

    def _step(self) -> bool:
        """Run one step on the arrays that the kernels point at, and say whether it passed its checks.

        With no check to make, this does not wait for the GPU.
        """
        self.gpu.status.fill(0)
        if len(self.plan.order) > 1 and self.graph.updates:
            with _uninterrupted():
                self._queue(1)
        else:
            self._queue(1)
        return not (self.plan.ok and self.gpu.status.get()[0])

    def _results_on_copies(self, inputs: Sequence[Array]) -> list[np.ndarray] | None:
        """As `eager_results`, from our kernels. The state stays as it is."""
        graph = self.graph
        copies = {node: x.copy() if node in graph.updates else x for node, x in zip(graph.inputs, inputs, strict=True)}
        results = [*self._point_at(copies.values()), *(copies[state] for state in graph.updates)]
        passed = self._step()
        self.cupy.cuda.get_current_stream().synchronize()
        self.arrays = []
        return [self.backend.to_numpy(x) for x in results] if passed else None

    def _check(self, inputs: Sequence[Array]) -> None:
        """Compare a step with eager CuPy's. One that fails a check settles nothing."""
        graph, backend, loaded = self.graph, self.backend, self.loaded
        expected = eager_results(graph, backend, inputs)
        if expected is None:
            return
        try:
            found = self._results_on_copies(inputs)
        except RuntimeError as error:
            loaded.fault = f"its GPU code could not be run ({error})"
            return
        loaded.checked = found is not None and agrees(graph, backend, inputs, found, expected)
        if not loaded.checked:
            loaded.fault = "its GPU code and eager CuPy gave different results; please report this"

    def _prepare(self, arguments: Sequence[Array]) -> list[Array] | None:
        """Do all that takes memory before a step changes anything. Returns its outputs, or None if it cannot run."""
        loaded = self.loaded
        self.gpu.wait_for_other_streams()
        try:
            inputs = [*map(_dense, arguments), *self.bound.values()]
            if not (loaded.checked or loaded.fault):
                self._check(inputs)
            self.fault = loaded.fault
            return self._point_at(inputs) if loaded.checked else None
        except MemoryError:  # CuPy's OutOfMemoryError is one
            self.fault = NO_MEMORY
            return None

    def run(self, arguments: Sequence[Array]) -> list[Array] | None:
        with self.gpu.lock:
            outputs = None if self.fault else self._prepare(arguments)
            if self.fault == NO_MEMORY:  # the step will be run eagerly, and must have the room that eager code has
                for executable in self.gpu.executables:
                    executable.free_memory()
            return outputs if outputs is not None and self._step() else None

    @classmethod
    def loop(cls, steps: Sequence[Any]) -> Callable[[int], int | None]:
        """Each call waits for the GPU once, at its end, so that it can be timed."""
        distinct: list[CudaExecutable] = list(dict.fromkeys(steps))
        runs, gpu = runs_of(steps), distinct[0].gpu

        def run(rounds: int) -> int | None:
            if any(step.fault or not step.loaded.checked for step in distinct):
                return 0  # so the steps are called one by one, which checks them
            with gpu.lock, _uninterrupted():
                if any(step._prepare([]) is None for step in distinct):
                    return 0
                gpu.status.fill(0)
                for step, times in runs(rounds):
                    step._queue(times)
                failed, passed = gpu.status.get().tolist()
            return passed if failed else None

        return run
