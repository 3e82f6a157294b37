"""The points in `fit` and `evaluate` at which several processes, if there are several, act together."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from numbers import Real
from types import SimpleNamespace
from typing import Any

from minigrad import losses
from minigrad.optim import Optimizer
from minigrad.training.callback_base import AfterEpoch
from minigrad.training.rows import Rows, hold_out, warn_of_unseen_classes
from minigrad.training.steps import Steps
from minigrad.training.sweep import Sweep
from minigrad.training.task import Task
from minigrad.training.weights import class_weights, classes_of, with_mean


class OneProcess:
    """A process on its own. `mg.distributed` overrides what several must do together."""

    is_first = True  #: whether this is the process that writes files

    def gather(self, value: Any) -> list[Any]:
        """Each process's value."""
        return [value]

    def rows(self, task: Task, x: Any, y: Any, weights: Any = None, prefix: str = "") -> Rows:
        """This process's part of the rows that are to be measured."""
        return task.read(x, y, prefix, weights=weights)

    def training_rows(self, task: Task, x: Any, y: Any, weights: Any) -> Rows:
        return self.rows(task, x, y, weights)

    def hold_out(self, task: Task, rows: Rows, fraction: float, shuffle: bool) -> tuple[Rows, Rows]:
        training, held_out = hold_out(rows, fraction, shuffle)
        if task.loss in (losses.cross_entropy, losses.binary_cross_entropy):
            warn_of_unseen_classes(training, held_out)
        return training, held_out

    def training_and_validation(self, task: Task, call: SimpleNamespace) -> tuple[Rows, Rows | None]:
        rows, validation = self.training_rows(task, call.x, call.y, call.sample_weight), call.validation
        if validation is None:
            held_out = None
        elif isinstance(validation, Real):
            rows, held_out = self.hold_out(task, rows, float(validation), call.shuffle)
        elif isinstance(validation, tuple | list) and len(validation) in (2, 3):
            x, y, weights = (*validation, None)[:3]
            held_out = self.rows(task, x, y, weights, "validation ")
        else:
            raise ValueError("validation is a pair (x, y), a triple (x, y, weights), or a fraction such as 0.2")
        parts = {"training rows": rows} | ({} if held_out is None else {"validation rows": held_out})
        self.weigh(task, parts, call.class_weight)
        return rows, held_out

    def weigh(self, task: Task, parts: dict[str, Rows], class_weight: Any) -> None:
        """Settle the weights of each part of the rows. "balanced" goes by the classes of the first."""
        if class_weight is not None:
            weights_of = class_weights(class_weight, next(iter(parts.values())), self.gather)
        for name, rows in parts.items():
            values = 1.0 if rows.weights is None else rows.weights.values.numpy()
            if rows.weights is not None:
                rows.weights = rows.loss_weights = with_mean(values, task.floats, task.backend, self.gather, name)
            if class_weight is not None:
                rows.loss_weights = with_mean(
                    values * weights_of(classes_of(rows)), task.floats, task.backend, self.gather, name
                )
            if rows.loss_weights is not None:
                task.try_weights(rows)

    def steps(self, task: Task, optimizer: Optimizer, *batching: Any) -> AbstractContextManager[Steps]:
        """The steps, for the length of the run. The arguments are those of `Steps`."""
        return nullcontext(Steps(task, optimizer, *batching))

    def callbacks(self, given: list[AfterEpoch]) -> list[AfterEpoch]:
        """Those that this process calls."""
        return given

    def stops(self, wish: bool) -> bool:
        """After each epoch's callbacks: whether to stop, given whether one of this process's asked to."""
        return wish

    def pool(self, sweep: Sweep) -> None:
        """Add the other processes' totals to this one's."""
