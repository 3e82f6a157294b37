"""Following a log inside the compiled loop, which then need not come back to Python after each epoch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from minigrad.autodiff import abs, require, stack, where, zeros_like
from minigrad.autodiff.operands import FLOAT64, filled
from minigrad.autodiff.variable import Buffer, Variable
from minigrad.training.steps import Steps


class Pause(Exception):
    """The epoch that has just ended is one for the callbacks to see."""


class Tally(NamedTuple):
    """What is known of a log so far, and how long to wait."""

    seen: Any  #: epochs
    best: Any
    best_epoch: Any
    last_progress: Any
    waited: Any
    min_delta: Any
    patience: Any


class Lookout:
    """A step that runs before each epoch, and adds the previous epoch to the `tally` if it is not there yet.

    At each new best it keeps the `kept` variables: as they are, or as they were `at_start` of that epoch. It pauses
    the loop when the patience runs out, and at a new best if the `weights` may not be finite.
    """

    def __init__(
        self,
        steps: Steps,
        name: str,
        sign: int,
        weights: Sequence[Variable] = (),
        kept: Sequence[Variable] = (),
        at_start: bool = False,
    ) -> None:
        self.steps, self.name, self.sign, self.weights = steps, name, sign, () if at_start else weights
        self.tally = Buffer(filled((len(Tally._fields),), 0, FLOAT64, steps.task.backend))
        self.kept = {x: Buffer(zeros_like(x)) for x in kept}
        self.at_start = {x: Buffer(zeros_like(x)) for x in kept if at_start}

    def look(self) -> None:
        old, epoch, logs = Tally(*self.tally), self.steps.finished.astype(FLOAT64), self.steps.latest_logs()
        value = where(epoch > old.seen, logs[self.name], math.nan)
        is_best = self.sign * value < self.sign * old.best
        gains = self.sign * (old.last_progress - value) > old.min_delta
        waited = where(gains, 0, old.waited + (epoch - old.seen))
        goes_on = (waited < old.patience) & (~is_best | self._is_sound(logs))
        require(goes_on | (epoch == old.seen), waited, Pause)
        for x, kept in self.kept.items():
            kept.assign(where(is_best, self.at_start.get(x, x).detach(), kept))
        for x, copy in self.at_start.items():
            copy.assign(x.detach())
        best = where(is_best, value, old.best), where(is_best, epoch, old.best_epoch)
        self.tally.assign(stack([epoch, *best, where(gains, value, old.last_progress), waited, *old[-2:]]))

    def _is_sound(self, logs: dict[str, Any]) -> Any:
        """In any doubt the loop pauses, and the callback decides."""
        if self.weights and "val_loss" in logs:
            return abs(logs["val_loss"]) < math.inf
        return abs(sum((x.detach().sum() for x in self.weights), start=self.tally[0])) < math.inf
