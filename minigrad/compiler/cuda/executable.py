"""A trace as kernels on the GPU, bound to the arrays of its variables. Everything runs on CuPy's current stream."""

from __future__ import annotations

import functools
import itertools
import math
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from minigrad.autodiff.mode import values_clock
from minigrad.autodiff.variable import Variable
from minigrad.backends import Array
from minigrad.compiler.cuda import ptx
from minigrad.compiler.cuda.agreement import agrees, eager_results
from minigrad.compiler.cuda.plan import Launch, Plan, needs_wide_indices
from minigrad.compiler.cuda.stages import Matrix, Product
from minigrad.compiler.executable import Executable, per_structure
from minigrad.compiler.graph import Graph
from minigrad.compiler.recording import warn_eager
from minigrad.compiler.tracer import Trace, Untraceable


class _Gpu:
    """What all programs on one device share."""

    def __init__(self, cupy: Any, number: int) -> None:
        self.cupy = cupy
        self.processors = cupy.cuda.Device(number).attributes["MultiProcessorCount"]
        self.status = cupy.zeros(2, dtype="int32")  # see `PARAMETERS`
        self.lock = threading.RLock()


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
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        graph, cupy = trace.graph, trace.backend.xp
        self.cupy, self.gpu = cupy, _gpu(cupy, cupy.cuda.runtime.getDevice())
        self.loaded: _Loaded = _load(graph, self.gpu, needs_wide_indices(graph))
        self.plan = self.loaded.plan
        self.arena = cupy.empty(self.plan.arena_bytes, dtype="uint8")
        self.table = cupy.empty(len(graph.inputs) + len(graph.outputs) + 1, dtype="int64")
        self.addresses: list[int] = []  # what the table holds
        self.seen: object = None  # the time of `values_clock` at which `captured` was last right
        self.captured = [None if isinstance(source, Variable) else _dense(source) for source in trace.captured]
        self.replays: list[Callable[[], None] | Product] = []

    def _follow_variables(self) -> None:
        """Follow assignments made by eager code, and copy any array to be written that eager code has seen."""
        while self.seen is not values_clock.now:
            now, written = values_clock.now, set(map(id, self.written))
            for i, source in enumerate(self.trace.captured):
                if isinstance(source, Variable):
                    array = self.present(len(self.trace.arguments) + i, source)
                    if not array.flags.c_contiguous or (id(source) in written and not source.private):
                        source.store(array := array.copy(), private=True)
                    self.captured[i] = array
            self.seen = now

    def _bind(self, inputs: Sequence[Array]) -> list[Array]:
        """Point the kernels at these inputs and at new outputs. A CUDA graph's own arguments could not be changed."""
        outputs = [self.cupy.empty(node.shape, dtype=node.dtype) for node in self.trace.graph.outputs]
        self.bound = [*inputs, *outputs]  # holding them keeps the addresses valid
        addresses = [*(array.data.ptr for array in self.bound), 0]
        if addresses != self.addresses:
            self.addresses = []
            self.table.set(np.array(addresses, dtype="int64"))
            self.addresses = addresses
        return outputs

    def _launch(self, launch: Any, steps: int = 1) -> None:
        arguments = (self.table, self.arena, self.gpu.status, np.int32(steps))
        self.loaded.kernels[launch.name]((launch.blocks,), (launch.threads,), arguments)

    def _capture(self, launches: Sequence[Launch | Product]) -> Callable[[], None]:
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
            flat = self.bound[self.plan.place(buffer)].reshape(-1)
        array = flat[matrix.offset : matrix.offset + math.prod(matrix.shape)].reshape(matrix.shape)
        return array.T if matrix.transposed else array

    def _queue(self, steps: int) -> None:
        """Start some steps, and do not wait for them."""
        if self.plan.persistent:
            return self._launch(self.plan.order[0], steps)
        if not self.replays:  # CuPy refuses cuBLAS in a capture, so products lie between the graphs
            runs = itertools.groupby(self.plan.order, lambda x: isinstance(x, Product))
            self.replays = [x for products, run in runs for x in (run if products else [self._capture(list(run))])]  # type: ignore[misc]
        calls = [
            functools.partial(self.cupy.dot, *map(self._matrix, x)) if isinstance(x, Product) else x
            for x in self.replays
        ]
        for _ in range(steps):
            for call in calls:
                call()

    def _step(self, inputs: Sequence[Array]) -> list[Array] | None:
        """The outputs of one step, or None if it failed a check. With no check to make, this does not wait."""
        outputs = self._bind(inputs)
        self.gpu.status.fill(0)
        if len(self.plan.order) > 1 and self.written:
            with _uninterrupted():
                self._queue(1)
        else:
            self._queue(1)
        return None if self.plan.ok and self.gpu.status.get()[0] else outputs

    def _check(self, inputs: Sequence[Array]) -> None:
        """Compare a step on copies of the state with eager CuPy. One that fails a check settles nothing."""
        graph, backend, loaded = self.trace.graph, self.trace.backend, self.loaded
        expected = eager_results(graph, backend, inputs)
        if expected is None:
            return
        copies = {node: x.copy() if node in graph.updates else x for node, x in zip(graph.inputs, inputs, strict=True)}
        try:
            outputs = self._step(list(copies.values()))
            self.cupy.cuda.get_current_stream().synchronize()
        except RuntimeError as error:
            loaded.fault = f"its GPU code could not be run ({error})"
            return
        found = [*(outputs or ()), *(copies[state] for state in graph.updates)]
        loaded.checked = outputs is not None and agrees(graph, backend, inputs, found, expected)
        if not loaded.checked:
            loaded.fault = "its GPU code and eager CuPy gave different results; please report this"

    def __call__(self, *arguments: Array) -> list[Array]:
        loaded = self.loaded
        with self.gpu.lock:
            if not loaded.fault:
                self._follow_variables()
                inputs = [*map(_dense, arguments), *self.captured]
                if not loaded.checked:
                    self._check(inputs)
                if loaded.checked and (outputs := self._step(inputs)) is not None:
                    return outputs
        if loaded.fault and self.compiled:
            self.compiled = False
            warn_eager(Untraceable(loaded.fault), "a compiled program")
        with _uninterrupted():
            return self.interpret(*arguments)

    @classmethod
    def loop(cls, steps: Sequence[Any]) -> Callable[[int], None]:
        """Each call waits for the GPU once, at its end, so that it can be timed."""
        runs: list[tuple[CudaExecutable, int]] = [(step, len(list(run))) for step, run in itertools.groupby(steps)]
        gpu = runs[0][0].gpu

        def at_once(rounds: int) -> tuple[int, int]:
            with gpu.lock, _uninterrupted():
                while stale := [step for step, _ in runs if step.seen is not values_clock.now]:
                    stale[0]._follow_variables()
                for step, _ in runs:
                    step._bind(step.captured)
                gpu.status.fill(0)
                for step, times in runs * rounds if len(runs) > 1 else [(steps[0], len(steps) * rounds)]:
                    step._queue(times)
                return gpu.status.get().tolist()

        def run(rounds: int) -> None:
            while rounds:
                finished = turn = 0
                if all(step.loaded.checked for step, _ in runs):
                    failed, passed = at_once(rounds)
                    if not failed:
                        return
                    finished, turn = divmod(passed, len(steps))
                for step in steps[turn:]:  # a new step is checked here, and a failed one raises its error
                    step()
                rounds -= finished + 1

        return run
