"""Noticing NaN and infinity in the weights, and going back to earlier weights after that or after bad data."""

import functools
import math
import operator
import time
from collections.abc import Iterable

import numpy as np

from minigrad.autodiff.operands import CPU
from minigrad.autodiff.variable import Variable
from minigrad.optim import Optimizer
from minigrad.training.states import SMALL, put_back, state_of
from minigrad.training.task import Task

KEEP_SECONDS = 1.0


class Diverged(FloatingPointError, ValueError):
    """Training met NaN or infinity."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]}. Likely causes: a learning rate that is too high; inputs or targets that are not scaled "
            "(see mg.nn.Standardize); or a log, root or division at or below zero in the model or the loss"
        )


def are_finite(variables: Iterable[Variable]) -> bool:
    """Whether there is no NaN and no infinity. A GPU finds out itself, so that only one answer comes to the host."""
    arrays = [x.current.detach() for x in variables if x.dtype.kind == "f" and x.size]
    if all(x.backend is CPU and x.size <= SMALL for x in arrays):
        return all(np.count_nonzero(np.isfinite(x.array)) == x.size for x in arrays)
    answers = [abs(extreme) < math.inf for x in arrays for extreme in (x.min(), x.max())]  # no copy of a large table
    return bool(functools.reduce(operator.and_, answers))


def has_finite_weights(optimizer: Optimizer) -> bool:
    return are_finite(weight for weight in optimizer.parameters if weight.requires_grad)


def require_finite_weights(optimizer: Optimizer, epoch: int) -> None:
    """A bad update shows in the next step's loss. This is for weights that are handed over before there is one."""
    if not has_finite_weights(optimizer):
        raise Diverged(f"a weight became NaN or infinite in epoch {epoch}")


class Fallback:
    """The model and optimizer after a recent epoch with finite weights.

    A check of every update would cost each step a pass over the weights. This costs one pass a second.
    """

    def __init__(self, task: Task, optimizer: Optimizer) -> None:
        self.optimizer, self.variables = optimizer, [*task.variables, *optimizer.named_state().values()]
        self._keep(0)

    def _keep(self, epoch: int) -> None:
        self.epoch, self.kept_at = epoch, time.monotonic()
        self.values = state_of(self.variables)

    def renew(self, epoch: int) -> None:
        if time.monotonic() - self.kept_at >= KEEP_SECONDS:
            require_finite_weights(self.optimizer, epoch)
            self._keep(epoch)

    def rescue(self, error: BaseException, epochs_done: int) -> None:
        """Put the kept values back if the run that this error ends has spoilt the weights, or has met bad data.

        The first epoch meets every row, so a bad label or index changes nothing, whichever batch it falls in.
        """
        is_spoilt = not has_finite_weights(self.optimizer)
        is_bad_data = not epochs_done and isinstance(error, ValueError | IndexError) and not isinstance(error, Diverged)
        if is_spoilt or is_bad_data:
            put_back(self.values)
        elif not are_finite(moments := self.optimizer.named_state().values()):  # a callback has restored the weights
            put_back({variable: self.values[variable] for variable in moments if variable in self.values})
        if is_spoilt:
            when = f"after epoch {self.epoch}" if self.epoch else "before this run"
            error.add_note(f"The weights were not finite, so the model and optimizer are back as they were {when}.")
