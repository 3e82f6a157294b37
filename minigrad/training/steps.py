"""The steps of an epoch. Each is an ordinary function of no arguments over buffers, to be called or traced."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigrad.autodiff import Tensor, abs, ones_like, random, require, sqrt, stack, where
from minigrad.autodiff.backward import propagate
from minigrad.autodiff.indexing import take_rows
from minigrad.autodiff.mode import mode, no_grad, using
from minigrad.autodiff.operands import FLOAT64, INT64, UINT32, as_tensor, filled, floating, positions
from minigrad.autodiff.variable import Buffer, Variable
from minigrad.compiler.graph import Graph, Node
from minigrad.compiler.guards import Guards
from minigrad.compiler.recording import recording
from minigrad.compiler.tracer import Trace, Tracer
from minigrad.nn import Module
from minigrad.optim import LBFGS, Optimizer
from minigrad.training.history import VALIDATION
from minigrad.training.predict import eval_mode
from minigrad.training.rows import Rows
from minigrad.training.task import Task, model_state, stream_state

LOG_EPOCHS = 128  # the log is a ring of this many rows, so it must be read at least that often
EVALUATION_ROWS = 256  # in a batch that is only measured


class Diverged(FloatingPointError, ValueError):
    """Training met NaN or infinity."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]}. Likely causes: a learning rate that is too high; inputs or targets that are not scaled "
            "(see mg.nn.Standardize); or a log, root or division at or below zero in the model or the loss"
        )


def require_finite_weights(optimizer: Optimizer, epoch: int) -> None:
    """A bad update shows in the next step's loss. This is for weights that are handed over before there is one."""
    if not all(np.isfinite(weight.numpy()).all() for weight in optimizer.parameters if weight.requires_grad):
        raise Diverged(f"a weight became NaN or infinite in epoch {epoch}")


class Step(NamedTuple):
    run: Callable[[], None]
    times: int = 1  #: in a row
    traceable: bool = True


class Sweep:
    """One pass over some rows, batch by batch, with the totals of what is measured on them."""

    def __init__(self, task: Task, rows: Rows, shuffle: bool = False) -> None:
        self.task, self.rows, self.shuffle = task, rows, shuffle
        backend = task.backend
        self.cursor, self.key = (Buffer(filled((), 0, UINT32, backend)) for _ in range(2))
        self.totals = [Buffer(filled((), 0, FLOAT64, backend)) for _ in task.names]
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

    def next_batch(self, count: int) -> Rows:
        start = self.cursor.value()
        self.cursor.assign(start + count)
        chosen = self._shuffled(start, count) if self.shuffle else _run_from(start, count)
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

    def add(self, measured: Sequence[Tensor], count: int) -> None:
        for total, values in zip(self.totals, measured, strict=True):
            values = floating(values.detach())
            total.assign(total + (values.sum() if values.shape else values).astype(FLOAT64) * (count / values.size))

    def evaluate(self, count: int) -> None:
        with eval_mode(self.task.model), no_grad():
            self.add(self.task.measure(self.next_batch(count)), count)

    def finish(self) -> list[Tensor]:
        """The mean of the loss and of each metric. The next pass starts afresh."""
        loss, *means = (total / self.size for total in self.totals)
        for buffer in (self.cursor, *self.totals):
            buffer.assign(0)
        if self.shuffle:
            random.streams()["shuffle"].advance()
        metrics = zip(self.task.metrics.values(), means, strict=True)
        return [loss, *(sqrt(mean) if metric.is_root else mean for metric, mean in metrics)]


class Steps:
    """The state of a run. Epoch `e`, from 0, leaves the value of each of `names` in row `e % LOG_EPOCHS` of `log`."""

    def __init__(
        self, task: Task, optimizer: Optimizer, training: Rows, validation: Rows | None, batch_size: int, shuffle: bool
    ) -> None:
        self.task, self.optimizer, self.batch_size = task, optimizer, batch_size
        self.training = Sweep(task, training, shuffle and not isinstance(optimizer, LBFGS))
        self.sweeps, self.names = [self.training], [*task.names]
        if validation is not None:
            self.sweeps.append(Sweep(task, validation))
            self.names += [VALIDATION + name for name in task.names]
        self.finished = Buffer(filled((), 0, UINT32, task.backend))  # epochs
        self.log = Buffer(filled((LOG_EPOCHS, len(self.names)), 0, FLOAT64, task.backend))
        for stream in random.streams().values():
            if stream.counter.backend is not task.backend:
                stream.peek(task.backend.name)  # brings it to the device

    def epoch(self, compile: bool) -> list[Step]:
        """The steps in order, for the model as it is now."""
        if isinstance(self.optimizer, LBFGS):
            plan = self._search(self.optimizer, compile)
        else:
            least = max((module.min_batch for module in self._modules() if module.training), default=1)
            plan = self.training.batches(self.train, self.batch_size, least)
        for sweep in self.sweeps[1:]:
            plan += sweep.batches(sweep.evaluate, EVALUATION_ROWS)
        return [*plan, Step(self.end_epoch)]

    def train(self, count: int) -> None:
        self.update(self.gradients(count))

    def gradients(self, count: int) -> list[Tensor | None]:
        """Measure the next batch, and give the gradient of each of the optimizer's parameters, or None."""
        parameters = self.optimizer.parameters
        with using(grad_enabled=True):
            loss = self._measure(count)
        with no_grad():  # not by `backward`, which would pile up gradients in parameters that nobody clears
            found = propagate(loss, ones_like(loss), keep=False)
        grads = [found.get(parameter.leaf) for parameter in parameters]
        if all(grad is None for grad in grads) and any(parameter.requires_grad for parameter in parameters):
            raise ValueError("the loss depends on none of the optimizer's parameters; was it made for another model?")
        return grads

    def update(self, grads: Sequence[Tensor | None]) -> None:
        for parameter, grad in zip(self.optimizer.parameters, grads, strict=True):
            parameter.leaf.set(grad)  # where an optimizer that overrides `step`, to clip them say, looks for them
        try:
            self.optimizer.step()
        finally:
            self.optimizer.zero_grad()

    def _measure(self, count: int) -> Tensor:
        measured = self.task.measure(self.training.next_batch(count))
        loss = measured[0].detach()
        require(abs(loss) < np.inf, loss, self._diverged)
        self.training.add(measured, count)
        return measured[0]

    def _diverged(self, loss: float) -> Diverged:
        return Diverged(f"the loss became {'NaN' if np.isnan(loss) else 'infinite'} in epoch {self.epochs_done() + 1}")

    def _search(self, optimizer: LBFGS, compile: bool) -> list[Step]:
        """L-BFGS takes all rows at once. It decides in Python where to look, and compiles the loss by itself."""
        task, rows = Task(self.task.model, self.task.loss, self.task.objective, ()), self.training.rows

        def closure() -> Tensor:
            return task.measure(rows)[0]

        def measure() -> None:
            self._measure(len(rows))

        def search() -> None:
            optimizer.step(closure, compile)

        return [Step(measure), Step(search, traceable=False)]

    def end_epoch(self) -> None:
        means = stack([mean for sweep in self.sweeps for mean in sweep.finish()])
        places = positions(LOG_EPOCHS, self.task.backend, UINT32).reshape(LOG_EPOCHS, 1)
        self.log.assign(where(places == (self.finished & (LOG_EPOCHS - 1)), means, self.log))
        self.finished.assign(self.finished + 1)

    def epochs_done(self) -> int:
        return int(self._glance(self.finished))

    def logged(self, start: int) -> list[list[float]]:
        """For each of `names`, its values from the epoch `start`, counted from 0, to the latest."""
        return self._glance(self.log).take(np.arange(start, self.epochs_done()), 0, mode="wrap").T.tolist()

    def _glance(self, buffer: Buffer) -> np.ndarray:
        """A value to be used at once. Unlike `numpy`, this leaves compiled code free to go on writing in place."""
        return buffer.backend.to_numpy(buffer.current.array)

    def variables(self) -> list[Variable]:
        """All that a step may assign to."""
        own = [self.finished, self.log, *(part for sweep in self.sweeps for part in (sweep.cursor, *sweep.totals))]
        learned = dict.fromkeys([*model_state(self.task.model), *self.optimizer.parameters])
        return [*own, *learned, *self.optimizer.named_state().values(), *stream_state()]

    def trace(self, plan: Sequence[Step]) -> tuple[list[Trace | None], Guards]:
        """A trace of each traceable step, and the checks that tell whether they still hold. May raise `Untraceable`."""
        task = self.task
        for module in self._modules():
            module.training = module.training  # a default of the class until now; `eval_mode` must leave no change
        metrics = [metric.measure for metric in task.metrics.values()]
        with recording(task.model, task.loss, task.objective, self.optimizer, *metrics) as recorder:
            traces = [_trace(step.run) if step.traceable else None for step in plan]
        return traces, recorder.snapshot.guards

    def _modules(self) -> list[Any]:
        return self.task.model.modules() if isinstance(self.task.model, Module) else []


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


def _trace(step: Callable[[], None]) -> Trace:
    with Tracer() as tracer:
        step()
        if tracer.arguments:
            tracer.refuse("a .grad from before the step is read")
    return tracer.finish([])
