"""A pass over rows as steps: ordinary functions of no arguments over buffers, to be called or traced."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from minigrad.autodiff import Tensor, random, where
from minigrad.autodiff.mode import mode, no_grad
from minigrad.autodiff.operands import FLOAT64, INT64, UINT32, as_tensor, filled, positions
from minigrad.autodiff.ops.indexing import take_rows
from minigrad.autodiff.variable import Buffer
from minigrad.ir.graph import Graph, Node
from minigrad.staging.guards import Guards
from minigrad.staging.recording import recording
from minigrad.staging.trace import Trace
from minigrad.staging.tracer import Tracer
from minigrad.training.model import eval_mode
from minigrad.training.rows import Rows
from minigrad.training.task import Task
from minigrad.training.totals import Total

EVALUATION_ROWS = 256  # in a batch that is only measured


class Step(NamedTuple):
    run: Callable[[], None]
    times: int = 1  #: in a row
    traceable: bool = True
    undone: bool = True  #: whether, run eagerly, it must be undone if it is cut short


class Sweep:
    """One pass over some rows, batch by batch, with the totals of what is measured on them."""

    def __init__(self, task: Task, rows: Rows, shuffle: bool = False) -> None:
        self.task, self.rows, self.shuffle = task, rows, shuffle
        backend = task.backend
        self.cursor, self.key = (Buffer(filled((), 0, UINT32, backend)) for _ in range(2))
        self.totals = [Total(metric, backend) for metric in task.logs]
        # Sizes are tensors and not numbers, so that the machine code does not depend on them.
        self.size = as_tensor(len(rows), FLOAT64, backend)
        self.shuffle_sizes = [Buffer(as_tensor(size, UINT32, backend)) for size in random.shuffle_sizes(len(rows))]

    def batches(self, step: Callable[[int], None], size: int, least: int = 1) -> list[Step]:
        """Calls of `step(count)` that cover the rows. A last batch of fewer than `least` joins the one before."""
        full, rest = divmod(len(self.rows), size)
        if full and 0 < rest < least:
            full, rest = full - 1, rest + size
        pairs = (size, full), (rest, 1)
        return [Step(functools.partial(step, count), times) for count, times in pairs if count and times]

    def next_batch(self, count: int, part: slice | None = None) -> Rows:
        """The next `count` rows, or just a part of them."""
        start = self.cursor.value()
        self.cursor.assign(start + count)
        chosen = self._shuffled(start, count) if self.shuffle else _run_from(start, count)
        chosen = chosen if part is None else chosen[part]
        return (self.rows if mode.tracer is None else self.rows.map(mode.tracer.table)).take(chosen)

    def _shuffled(self, start: Tensor, count: int) -> Tensor:
        """The rows of a batch. One key serves the whole pass, though the model may draw from the stream meanwhile."""
        stream, backend = random.streams()["shuffle"], start.backend
        if mode.tracer is not None:
            self.key.assign(where(start == 0, stream.peek(backend.name), self.key))
            inputs = [x.value().array for x in (start, self.key, *self.shuffle_sizes)]
            return Tensor(_copy_of(_shuffle_graph(count), inputs), INT64, backend)
        if not start:  # eagerly, the whole order costs little more than one batch of it
            places = positions(len(self.rows), backend, UINT32)
            self._order = random.shuffled(places, stream.peek(backend.name), *self.shuffle_sizes)
        return take_rows(self._order, _run_from(start, count))

    def add(self, measured: Sequence[Any], count: int) -> None:
        for total, values in zip(self.totals, measured, strict=True):
            total.add(values, count)

    def evaluate(self, count: int) -> None:
        with eval_mode(self.task.model), no_grad():
            self.add(self.task.measure(self.next_batch(count)), count)

    def finish(self) -> list[Tensor]:
        """The loss and each metric, for all rows. The next pass starts afresh."""
        self.cursor.assign(0)
        if self.shuffle:
            random.streams()["shuffle"].advance()
        return [total.finish(self.size) for total in self.totals]


def trace_steps(plan: Sequence[Step], task: Task, *watched: Any) -> tuple[list[Trace | None], Guards]:
    """A trace of each traceable step, and the checks that tell whether they still hold. May raise `Untraceable`."""
    metrics = [metric.measure for metric in task.metrics.values()]
    with recording(task.model, task.loss, task.objective, *watched, *metrics) as recorder:
        traces = {run: _trace(run) for run in dict.fromkeys(step.run for step in plan if step.traceable)}
    return [traces.get(step.run) for step in plan], recorder.snapshot.guards


def _trace(step: Callable[[], None]) -> Trace:
    with Tracer() as tracer:
        step()
        if tracer.arguments:
            tracer.refuse("a .grad from before the step is read")
    return tracer.finish([])


def _run_from(start: Tensor, count: int) -> Tensor:
    return start.astype(INT64) + positions(count, start.backend)


@functools.lru_cache(maxsize=64)
def _shuffle_graph(count: int) -> Graph:
    """From a start, a key and the sizes to `count` rows. It is a third of a small step, so it is traced only once."""
    like = as_tensor(0, UINT32)
    with Tracer() as tracer:
        start, key, size, mask, shift = (tracer.argument(like) for _ in range(5))
        rows = random.shuffled(start + positions(count, like.backend, UINT32), key, size, mask, shift)
    return tracer.finish([rows]).graph


def _copy_of(graph: Graph, inputs: Sequence[Node]) -> Node:
    """The output of a graph, on other inputs."""
    copies = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes[len(inputs) :]:
        copies[node] = Node(node.op, tuple([copies[arg] for arg in node.args]), node.settings, node.shape, node.dtype)
    return copies[graph.outputs[0]]
