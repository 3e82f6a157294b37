"""Following a log inside the compiled loop, which then need not come back to Python after each epoch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from minigrad.autodiff import Tensor, abs, require, stack, where, zeros_like
from minigrad.autodiff.operands import FLOAT64, filled
from minigrad.autodiff.variable import Buffer, Variable
from minigrad.training.steps import Steps


class Pause(Exception):
    """The epoch that has just ended is one for the callbacks to see."""


class Tally(NamedTuple):
    """What is known of a log so far, and how long to wait. The values are those of a log that is best low."""

    seen: Any  #: epochs
    best: Any
    best_epoch: Any
    last_progress: Any
    waited: Any
    min_delta: Any
    patience: Any


class Lookout:
    """Its step `look` comes before an epoch, and counts the one before unless the `tally` has that already.

    It pauses the loop when the patience runs out, and at a new best if the `weights` may not be finite.
    """

    def __init__(self, steps: Steps, name: str, sign: int) -> None:
        self.steps, self.name, self.sign = steps, name, sign
        self.tally = Buffer(filled((len(Tally._fields),), 0, FLOAT64, steps.task.backend))
        self.weights: Sequence[Variable] = ()
        self.kept: dict[Variable, Buffer] = {}
        self.at_start: dict[Variable, Buffer] = {}

    def keep(self, variables: Sequence[Variable], at_start: bool) -> None:
        """At each new best, keep these as they are; or as they were `at_start` of that epoch."""
        self.kept = {x: Buffer(zeros_like(x)) for x in variables}
        self.at_start = {x: Buffer(zeros_like(x)) for x in variables if at_start}

    def tell(self, tally: Tally) -> None:
        self.tally.assign(np.array(tally, FLOAT64))

    def ask(self) -> Tally:
        return Tally(*self.tally.tolist())

    def look(self) -> None:
        old, epoch, logs = Tally(*self.tally), self.steps.finished.astype(FLOAT64), self.steps.latest_logs()
        value = where(epoch > old.seen, self.sign * logs[self.name], math.nan)
        is_best, gains = value < old.best, old.last_progress - value > old.min_delta
        waited = where(gains, 0, old.waited + (epoch - old.seen))
        goes_on = (waited < old.patience) & (~is_best | self._is_sound(logs))
        require(goes_on | (epoch == old.seen), waited, Pause)
        for x, kept in self.kept.items():
            kept.assign(where(is_best, self.at_start.get(x, x).detach(), kept))
        for x, copy in self.at_start.items():
            copy.assign(x.detach())
        best = where(is_best, value, old.best), where(is_best, epoch, old.best_epoch)
        self.tally.assign(stack([epoch, *best, where(gains, value, old.last_progress), waited, *old[-2:]]))

    def _is_sound(self, logs: dict[str, Tensor]) -> Any:
        """In any doubt the loop pauses, and the callback decides."""
        if self.weights and "val_loss" in logs:
            return abs(logs["val_loss"]) < math.inf
        return abs(sum((x.detach().sum() for x in self.weights), start=self.tally[0])) < math.inf
