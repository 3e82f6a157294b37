"""The base of callbacks that must know when a run begins and ends."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from minigrad.optim import Optimizer
from minigrad.training.history import History, Logs

AfterEpoch = Callable[[int, Logs], Any]


@dataclass
class Run:
    """One call of `fit`."""

    model: Any
    optimizer: Optimizer
    epochs: int
    history: History  #: grows as the epochs end


class Callback:
    """Override any of the three methods. From `begin` on, `self.run` has the model, optimizer, epochs and history."""

    writes = False  #: whether its job is to write files, which in `mg.distributed.fit` only rank 0 does

    def begin(self, run: Run) -> None:
        """Before the first step."""
        self.run = run

    def __call__(self, epoch: int, logs: Logs) -> bool | None:
        """After each epoch, counted from 1. Return True to stop training."""
        return None

    def end(self, error: BaseException | None) -> None:
        """After the last epoch, or after the error that stopped training."""
