"""The steps of an epoch: training, validation, and writing the log."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from minigrad.autodiff import Tensor, abs, ones_like, random, require, stack, where
from minigrad.autodiff.backward import propagate
from minigrad.autodiff.mode import mode, no_grad, using
from minigrad.autodiff.operands import FLOAT64, INT64, UINT32, filled, positions
from minigrad.autodiff.ops.indexing import take_rows
from minigrad.autodiff.variable import Buffer, Variable
from minigrad.optim import Optimizer
from minigrad.staging.bytecode import unfollowed
from minigrad.staging.origins import is_ours
from minigrad.training.divergence import Diverged
from minigrad.training.history import VALIDATION, History
from minigrad.training.rows import Rows
from minigrad.training.states import restoring
from minigrad.training.sweep import Step, Sweep
from minigrad.training.task import Task, gap_error, stream_state

LOG_EPOCHS = 128  # the log is a ring of this many rows, so it must be read at least that often


class Steps:
    """The state of a run. Epoch `e`, from 0, leaves the value of each of `names` in row `e % LOG_EPOCHS` of `log`."""

    has_all_rows = True

    def __init__(
        self, task: Task, optimizer: Optimizer, training: Rows, validation: Rows | None, batch_size: int, shuffle: bool
    ) -> None:
        self.task, self.optimizer, self.batch_size = task, optimizer, batch_size
        self.training = Sweep(task, training, shuffle and not optimizer.searches)
        self.sweeps = [self.training] if validation is None else [self.training, Sweep(task, validation)]
        self.names: list[str] = []
        self.finished = Buffer(filled((), 0, UINT32, task.backend))  # epochs
        self._make_log()
        for stream in random.streams().values():
            if stream.counter.backend is not task.backend:
                stream.peek(task.backend.name)  # brings it to the device

    def _make_log(self) -> None:
        """Make the log anew if it lacks a column. The terms of an objective become known only at its first call."""
        names = [prefix + name for prefix in ("", VALIDATION)[: len(self.sweeps)] for name in self.task.names]
        if names != self.names:
            with using(hook=None):
                self.names, self.log = names, Buffer(filled((LOG_EPOCHS, len(names)), 0, FLOAT64, self.task.backend))

    def epoch(self, compile: bool) -> list[Step]:
        """The steps in order, for the model as it is now."""
        if self.optimizer.searches:
            plan = self._search(self.optimizer, compile)
        else:
            plan = self.training.batches(self.train, self.batch_size, self.task.fewest_rows())
        for sweep in self.sweeps[1:]:
            plan += sweep.evaluation()
        return [*plan, *self.scoring(compile), Step(self.end_epoch, runs_users_code=False)]

    def scoring(self, compile: bool) -> list[Step]:
        return [Step(partial(sweep.score, compile), traceable=False) for sweep in self.sweeps if sweep.scores]

    def updates_once(self) -> bool:
        """Whether an epoch is a single update. Its training logs are then measured on the weights at its start."""
        return self.optimizer.searches or self.training.size.item() < self.batch_size + self.task.fewest_rows()

    def train(self, count: int) -> None:
        custom_gradient = mode.last_custom_gradient
        loss = self.measure(self.training.next_batch(count)).value()
        is_all_ours = mode.hook and custom_gradient == mode.last_custom_gradient and _is_built_in(self.optimizer)
        with unfollowed() if is_all_ours else nullcontext():
            self.require_finite(loss)
            self.update(self.gradients(loss))

    def measure(self, batch: Rows) -> Tensor:
        """Add a training batch to the totals, and give its loss, with the gradient graph."""
        with using(grad_enabled=True):
            measured = self.task.measure(batch)
        self.training.add(measured, len(batch))
        return measured["loss"]

    def require_finite(self, loss: Tensor) -> None:
        loss = loss.detach()
        require(abs(loss) < np.inf, loss, partial(_diverged, self.finished, self.task.gaps))

    def gradients(self, loss: Tensor) -> list[Tensor | None]:
        """For each of the optimizer's parameters, its gradient or None."""
        parameters = self.optimizer.parameters
        with no_grad():  # not by `backward`, which would pile up gradients in parameters that nobody clears
            found = propagate([(loss, ones_like(loss))], keep=False)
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

    def _search(self, optimizer: Any, compile: bool) -> list[Step]:
        """L-BFGS takes all rows at once. It decides in Python where to look, and compiles the loss by itself."""
        task, rows = self.task, self.training.rows

        def closure() -> Tensor:
            return task.measure(rows, with_metrics=False)["loss"].value()

        def measure() -> None:
            self.require_finite(self.measure(self.training.next_batch(len(rows))))

        def search() -> None:
            optimizer.step(closure, compile)

        return [Step(measure), Step(search, traceable=False)]

    def end_epoch(self) -> None:
        self._make_log()
        means = stack([mean for sweep in self.sweeps for mean in sweep.finish().values()])
        places = positions(LOG_EPOCHS, self.task.backend, UINT32).reshape(LOG_EPOCHS, 1)
        self.log.assign(where(places == (self.finished & (LOG_EPOCHS - 1)), means, self.log))
        self.finished.assign(self.finished + 1)

    def latest_logs(self) -> dict[str, Tensor]:
        row = ((self.finished - 1) & (LOG_EPOCHS - 1)).astype(INT64).reshape(1)
        return dict(zip(self.names, take_rows(self.log.value(), row)[0], strict=True))

    def epochs_done(self) -> int:
        return int(self._peek(self.finished))

    def read_log(self, history: History, stop: int) -> None:
        """Bring the history up to so many epochs."""
        start, ring = len(history["loss"]), self._peek(self.log)
        if stop and not start:  # the columns have proved to fit the model
            self.task.columns.remember()
        first = start % LOG_EPOCHS
        last = first + stop - start
        columns = (ring[first:last] if last <= LOG_EPOCHS else np.roll(ring, -first, 0)[: stop - start]).T.tolist()
        if history.keys() != set(self.names):  # an objective or a callback has added a log
            history._fill(self.names, stop)
        for name in reversed(self.names):  # "loss" counts the epochs, so it grows last, in case of Ctrl-C
            history[name][start:] = columns.pop()

    def _peek(self, buffer: Buffer) -> np.ndarray:
        """A value to be used at once. Unlike `numpy`, this leaves compiled code free to go on writing in place."""
        return buffer.backend.to_numpy(buffer.current.array)

    def variables(self) -> list[Variable]:
        """All that a step may assign to, but for the totals, which are dropped if a step fails."""
        own = [self.finished, self.log, *(sweep.cursor for sweep in self.sweeps)]
        return [*own, *self.resumed_variables()]

    def resumed_variables(self) -> list[Variable]:
        """The state that outlives the run: the model's, the optimizer's and the random streams'."""
        return [*self.task.variables, *self.optimizer.named_state().values(), *stream_state()]

    def measure_now(self, name: str) -> float | None:
        """One of the logs for the present weights, or None if it is not measured here. Nothing is changed."""
        is_validation = name.startswith(VALIDATION)
        source = self.sweeps[-1] if is_validation else self.training
        if not len(source.rows):
            return None
        sweep = Sweep(self.task, source.rows, source.shuffle)

        def measure(count: int) -> None:
            sweep.add(self.task.measure(sweep.next_batch(count)), count)

        size = len(sweep.rows) if self.optimizer.searches else self.batch_size
        with restoring(self.resumed_variables()), no_grad():
            for step in sweep.evaluation() if is_validation else sweep.batches(measure, size, self.task.fewest_rows()):
                for _ in range(step.times):
                    step.run()
            if sweep.scores:
                sweep.score(compile=False)
            value = sweep.finish().get(name.removeprefix(VALIDATION))
        return None if value is None else value.item()

    def roots(self) -> list[Any]:
        """The objects through which the traced steps reach the user's code and its Python state."""
        return self.task.roots() if self.optimizer.searches else [*self.task.roots(), self.optimizer]

    def layout(self) -> Any:
        """All that the plan of an epoch depends on, and that a callback may change."""
        return self.task.fewest_rows(), [parameter.requires_grad for parameter in self.optimizer.parameters]


def _diverged(finished: Buffer, gaps: list[str], loss: float) -> ValueError:
    if gaps and np.isnan(loss) and not finished.item():
        return gap_error(gaps)
    return Diverged(f"the loss became {'NaN' if np.isnan(loss) else 'infinite'} in epoch {finished.item() + 1}")


def _is_built_in(optimizer: Optimizer) -> bool:
    """Whether its step runs no code of the user's, such as a schedule, so that a trace need not follow it."""
    return is_ours(type(optimizer)) and not any(map(callable, vars(optimizer).values()))
