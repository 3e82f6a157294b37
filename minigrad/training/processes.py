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


class OneProcess:
    """A process on its own. `mg.distributed` overrides what several must do together."""

    def rows(self, task: Task, x: Any, y: Any, prefix: str = "") -> Rows:
        """This process's part of the rows that are to be measured."""
        return task.read(x, y, prefix)

    def training_rows(self, task: Task, x: Any, y: Any) -> Rows:
        return task.read(x, y)

    def hold_out(self, task: Task, rows: Rows, fraction: float, shuffle: bool) -> tuple[Rows, Rows]:
        training, held_out = hold_out(rows, fraction, shuffle)
        if task.loss in (losses.cross_entropy, losses.binary_cross_entropy):
            warn_of_unseen_classes(training, held_out)
        return training, held_out

    def training_and_validation(self, task: Task, call: SimpleNamespace) -> tuple[Rows, Rows | None]:
        rows, validation = self.training_rows(task, call.x, call.y), call.validation
        if validation is None:
            return rows, None
        if isinstance(validation, Real):
            return self.hold_out(task, rows, float(validation), call.shuffle)
        if not isinstance(validation, tuple | list) or len(validation) != 2:
            raise ValueError("validation is a pair (x, y), or a fraction such as 0.2")
        return rows, self.rows(task, validation[0], validation[1], "validation ")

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
