"""The callbacks that stop a run, lower its rate, save it and log it."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any

from minigrad import storage
from minigrad.autodiff.core import Tensor
from minigrad.autodiff.variable import Variable, assign_together
from minigrad.extras import require
from minigrad.nn.checks import amount_of, count_of
from minigrad.training.callback_base import Callback, Run
from minigrad.training.divergence import require_finite_weights
from minigrad.training.history import VALIDATION, Logs
from minigrad.training.model import model_state

BEST_IS = {"loss": "min", "mae": "min", "mse": "min", "rmse": "min", "accuracy": "max"}


class _Monitor(Callback):
    """Follows one of the logs, by default `"val_loss"` or else `"loss"`, and knows its best value in this run."""

    def __init__(self, monitor: str | None, mode: str | None, min_delta: float = 0.0) -> None:
        if mode is None:
            mode = BEST_IS.get((monitor or "loss").removeprefix(VALIDATION))
        if mode not in ("min", "max"):
            raise ValueError(f"say whether {monitor or 'the loss'} is best low or high, by mode='min' or mode='max'")
        self.monitor, self.min_delta = monitor, amount_of("min_delta", min_delta)
        self._sign = 1 if mode == "min" else -1

    def begin(self, run: Run) -> None:
        super().begin(run)
        self._name = self.monitor or ("val_loss" if "val_loss" in run.history else "loss")
        if self._name not in run.history:
            raise ValueError(f"{type(self).__name__} monitors {self._name!r}, but fit logs only {list(run.history)}")
        self.best = self._last_progress = self._sign * math.inf
        self.best_epoch = self._waited = 0

    def _is_best(self, epoch: int, logs: Logs) -> bool:
        """Take note of an epoch. Only a gain of more than `min_delta` ends the wait, but any gain is a new best."""
        value = logs[self._name]
        self._waited += 1
        if self._sign * (self._last_progress - value) > self.min_delta:
            self._last_progress, self._waited = value, 0
        if self._sign * value < self._sign * self.best:
            self.best, self.best_epoch = value, epoch
        return self.best_epoch == epoch


class EarlyStopping(_Monitor):
    """Stop after `patience` epochs in a row that gain no more than `min_delta`, and go back to the best weights.

    They are restored also if the epochs run out first. Afterwards `best` and `best_epoch` describe them.

    >>> model, x = mg.nn.Dense(1, 1), np.ones((4, 1))
    >>> stuck, stop = mg.optim.SGD(model.parameters(), lr=0), mg.callbacks.EarlyStopping(patience=3)
    >>> mg.fit(model, x, x, loss=mg.losses.mse, optimizer=stuck, epochs=99, callbacks=[stop], verbose=False).epochs
    4
    """

    def __init__(
        self,
        monitor: str | None = None,
        patience: int = 10,
        min_delta: float = 0.0,
        mode: str | None = None,
        restore_best: bool = True,
    ) -> None:
        super().__init__(monitor, mode, min_delta)
        self.patience, self.restore_best = count_of("patience", patience, least=0), restore_best

    def begin(self, run: Run) -> None:
        super().begin(run)
        self._kept: dict[Variable, Tensor] = {}

    def __call__(self, epoch: int, logs: Logs) -> bool:
        if self._is_best(epoch, logs) and self.restore_best:
            learned = {*model_state(self.run.model), *self.run.optimizer.parameters}
            self._kept = {variable: variable.detach() for variable in learned}
        return self._waited >= max(self.patience, 1)

    def end(self, error: BaseException | None) -> None:
        if error is None:
            assign_together(self._kept)
        self._kept = {}


class ReduceOnPlateau(_Monitor):
    """After `patience` epochs in a row that gain no more than `min_delta`: `lr = max(lr * factor, min_lr)`."""

    def __init__(
        self,
        monitor: str | None = None,
        factor: float = 0.1,
        patience: int = 10,
        min_delta: float = 0.0,
        mode: str | None = None,
        min_lr: float = 0.0,
    ) -> None:
        super().__init__(monitor, mode, min_delta)
        if not 0 < factor < 1:
            raise ValueError(f"the factor must be between 0 and 1, not {factor}")
        self.factor, self.patience, self.min_lr = factor, count_of("patience", patience, least=0), min_lr

    def __call__(self, epoch: int, logs: Logs) -> None:
        self._is_best(epoch, logs)
        if self._waited >= max(self.patience, 1):
            self._waited = 0
            optimizer = self.run.optimizer
            if optimizer.lr > self.min_lr:
                optimizer.lr = max(optimizer.lr * self.factor, self.min_lr)


class Checkpoint(_Monitor):
    """Save the model and optimizer with `mg.save`: every `every` epochs and the last, or at each best `monitor`."""

    writes = True

    def __init__(
        self,
        path: str | os.PathLike[str],
        monitor: str | None = None,
        mode: str | None = None,
        every: int = 1,
        encoder: Any = None,
    ) -> None:
        super().__init__(monitor, mode)
        if monitor and every != 1:
            raise ValueError("a checkpoint is made either at each best `monitor` or `every` so many epochs, not both")
        self.path, self.every, self.encoder = Path(path).expanduser(), count_of("every", every), encoder

    def begin(self, run: Run) -> None:
        super().begin(run)
        self.path.parent.mkdir(parents=True, exist_ok=True)

    def __call__(self, epoch: int, logs: Logs) -> None:
        if self._is_best(epoch, logs) if self.monitor else epoch % self.every == 0:
            self._save()

    def end(self, error: BaseException | None) -> None:
        if error is None and self.run.history.epochs % self.every:
            self._save()

    def _save(self) -> None:
        require_finite_weights(self.run.optimizer, self.run.history.epochs)  # or they would replace good ones
        storage.save(self.run.model, self.path, optimizer=self.run.optimizer, encoder=self.encoder)


class TensorBoard(Callback):
    """Write each epoch's logs to `folder`, for `tensorboard --logdir folder`."""

    writes = True

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder, self._open = os.fspath(folder), require("tensorboardX", "tensorboardX").SummaryWriter

    def begin(self, run: Run) -> None:
        super().begin(run)
        self._writer = self._open(self.folder, flush_secs=5)

    def __call__(self, epoch: int, logs: Logs) -> None:
        for name, value in logs.items():
            self._writer.add_scalar(name, value, epoch)

    def end(self, error: BaseException | None) -> None:
        self._writer.close()
