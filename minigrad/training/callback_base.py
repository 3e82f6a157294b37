"""The base of callbacks that must know when a run begins and ends."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from minigrad.optim import Optimizer
from minigrad.staging.refusal import warn
from minigrad.training.history import History, Logs
from minigrad.training.lookout import Lookout
from minigrad.training.steps import Steps

AfterEpoch = Callable[[int, Logs], Any]


@dataclass(eq=False)
class Run:
    """One call of `fit`."""

    model: Any
    optimizer: Optimizer
    epochs: int
    history: History  #: grows as the epochs end
    _steps: Steps = field(repr=False)  # until the run has ended
    _may_log_more: bool = field(repr=False)  # whether an objective or a callback may add to the logs
    _failure: str = field(default="", repr=False)  # why it has not learned, once that is known


class Callback:
    """Override any of the three methods. From `begin` on, `self.run` has the model, optimizer, epochs and history."""

    writes = False  #: whether its job is to write files, which in `mg.distributed.fit` only rank 0 does
    _lookout: Lookout | None = None

    def __repr__(self) -> str:
        """Its plain settings, and any results such as `best_epoch`."""
        plain = {name: each for name, each in vars(self).items() if isinstance(each, str | int | float | Path)}
        shown = (f"{name}={each!r}" for name, each in plain.items() if not name.startswith("_"))
        return f"{type(self).__name__}({', '.join(shown)})"

    def begin(self, run: Run) -> None:
        """Before the first step."""
        self.run = run

    def __call__(self, epoch: int, logs: Logs) -> bool | None:
        """After each epoch, counted from 1. Return True to stop training."""
        return None

    def _period(self) -> float:
        """The callback needs a call after every so many epochs. The epochs between may pass without one."""
        return 1

    def _new_lookout(self) -> Lookout | None:
        """Make a `_lookout`, which does the callback's work inside the compiled loop for the epochs between."""
        return None

    def _catch_up(self) -> None:
        """Take over what the lookout has found. This comes before any callback is called."""

    def _before_epoch(self) -> None:
        """Just before training goes on, when every callback has made its changes."""

    def _before_end(self) -> None:
        """When training has stopped, before any callback's `end` can change the weights."""

    def end(self, error: BaseException | None) -> None:
        """After the last epoch, or after the error that stopped training."""


def fixed_path(path: str | os.PathLike[str]) -> Path:
    """A path that means the same wherever the working folder moves later."""
    return Path(path).expanduser().absolute()


class Display(Callback):
    """A callback whose files only show how training goes. If it cannot write them, it warns and training goes on."""

    writes = True
    _has_warned = False

    def _around_fit(self) -> AbstractContextManager[None]:
        """A block around the whole call, which may fail before `begin`, or in another callback's later `end`."""
        return nullcontext()

    def begin(self, run: Run) -> None:
        super().begin(run)
        self._has_warned = False

    def _period(self) -> float:
        return math.inf  # it reads the history

    @contextmanager
    def _writing(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            if not self._has_warned:
                self._has_warned = True
                warn(f"{type(self).__name__} cannot write to {path}, but training goes on: {error}")
