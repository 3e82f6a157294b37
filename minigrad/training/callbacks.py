"""The callbacks that stop a run, lower its rate, save it and log it."""

from __future__ import annotations

import math
import os
import re
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from minigrad import storage
from minigrad.autodiff.operands import as_tensor
from minigrad.autodiff.variable import Variable
from minigrad.extras import require
from minigrad.nn import Module
from minigrad.nn.checks import amount_of, count_of
from minigrad.storage.archive import read
from minigrad.storage.models import variables_of
from minigrad.training.callback_base import AfterEpoch, Callback, Display, Run, fixed_path
from minigrad.training.columns import holder_of, read_note, write_note
from minigrad.training.divergence import has_finite_weights, require_finite_weights
from minigrad.training.history import VALIDATION, Logs
from minigrad.training.lookout import Lookout, Tally
from minigrad.training.states import State, put_back, restoring, state_of

FLUSH_SECONDS = 5.0
MOST_KEPT = 2**20  # values: a lookout passes over all in every epoch, so with more, a return to Python is quicker
LINEAGE = "lineage"  # a random id, by which a checkpoint knows a model that goes on from its file
BEST_IS = {
    **dict.fromkeys(("loss", "error", "mae", "mse", "rmse"), "min"),
    **dict.fromkeys(("accuracy", "auc", "f1", "r2", "precision", "recall"), "max"),
}


class Every(Callback):
    """Call a function of `(epoch, logs)` after every so many epochs. The loop is not left for those between.

    With `ends`, it is called after the first and the last of `fit`'s epochs too.

    >>> model, x = mg.nn.Dense(1, 1), np.ones((4, 1))
    >>> options = {"loss": mg.losses.mse, "optimizer": mg.optim.SGD(model.parameters(), lr=0.1), "verbose": False}
    >>> say = mg.callbacks.Every(50, lambda epoch, logs: print(epoch))
    >>> history = mg.fit(model, x, x, epochs=120, callbacks=[say], **options)
    50
    100
    """

    def __init__(self, epochs: int, function: AfterEpoch, *, ends: bool = False) -> None:
        if not callable(function) or isinstance(function, Callback | type):
            raise ValueError(f"Every takes a number of epochs and a function of (epoch, logs), not {function!r}")
        self.epochs, self.function, self.ends = count_of("epochs", epochs), function, ends

    def _period(self) -> float:
        return 1 if self.ends and not self.run.history.epochs else self.epochs

    def __call__(self, epoch: int, logs: Logs) -> Any:
        is_due = epoch % self.epochs == 0 or (self.ends and epoch in (1, self.run.epochs))
        return self.function(epoch, logs) if is_due else None


class _Monitor(Callback):
    """Follows one of the logs, by default `"val_loss"` or else `"loss"`, and knows its best value in this run."""

    patience = 0

    def __init__(self, monitor: str | None, mode: str | None, min_delta: float = 0.0) -> None:
        if mode is None:
            modes = {BEST_IS[word] for word in re.split(r"[\W_]+", (monitor or "loss").lower()) if word in BEST_IS}
            mode = modes.pop() if len(modes) == 1 else None
        if mode not in ("min", "max"):
            raise ValueError(f"say whether {monitor or 'the loss'} is best low or high, by mode='min' or mode='max'")
        self.monitor, self.min_delta = monitor, amount_of("min_delta", min_delta)
        self._sign = 1 if mode == "min" else -1

    def begin(self, run: Run) -> None:
        super().begin(run)
        self._name = self.monitor or ("val_loss" if "val_loss" in run.history else "loss")
        if not run._may_log_more:
            self._require_logged()
        self.best = self._last_progress = self._sign * math.inf
        self.best_epoch = self._waited = self._epochs_seen = 0

    def _period(self) -> float:
        return math.inf if self._name in self.run._steps.names else 1

    def _new_lookout(self) -> Lookout | None:
        return Lookout(self.run._steps, self._name, self._sign)

    def _before_epoch(self) -> None:
        if self._lookout:
            tally = self._epochs_seen, self.best, self.best_epoch, self._last_progress, self._waited
            self._lookout.tally.assign(np.array(Tally(*tally, self.min_delta, max(self.patience, 1)), float))

    def _catch_up(self) -> None:
        if self._lookout and (tally := Tally(*self._lookout.tally.tolist())).seen > self._epochs_seen:
            self._take_over(self._lookout, tally)

    def _take_over(self, lookout: Lookout, tally: Tally) -> None:
        self.best, self._last_progress = tally.best, tally.last_progress
        self.best_epoch, self._waited, self._epochs_seen = int(tally.best_epoch), int(tally.waited), int(tally.seen)

    def _before_end(self) -> None:
        self._catch_up()
        history = self.run.history
        if history.epochs and self._name in history:  # after Ctrl-C or an error, the last epoch may be unseen
            self._see(history.epochs, history.logs(history.epochs))

    def _require_logged(self) -> None:
        if self._name not in self.run.history:
            found = f"{type(self).__name__} monitors {self._name!r}, but fit logs only {list(self.run.history)}"
            raise ValueError(f"{found}; a callback that adds it must come earlier, and do so in the first epoch")

    def _see(self, epoch: int, logs: Logs) -> bool:
        """Count an epoch if it is new, and say whether the patience has run out."""
        self._require_logged()
        if epoch <= self._epochs_seen or self._name not in logs:  # a callback may add its value in only some epochs
            return False
        value = logs[self._name]
        if self._beats_best(value) and self._accept(value, logs):
            self.best, self.best_epoch = value, epoch
        self._epochs_seen, self._waited = epoch, self._waited + 1
        if self._sign * (self._last_progress - value) > self.min_delta:
            self._last_progress, self._waited = value, 0
        return self._waited >= max(self.patience, 1)

    def _beats_best(self, value: float) -> bool:
        return self._sign * value < self._sign * self.best

    def _accept(self, value: float, logs: Logs) -> bool:
        """Whether a value that beats the best is to be the new best."""
        return True


class _BestKeeper(_Monitor):
    """Keeps the state that had the best value."""

    def begin(self, run: Run) -> None:
        super().begin(run)
        self._measured_at_start = not self._name.startswith(VALIDATION) and run._steps.updates_once()
        self._epoch_start: State = {}

    def _variables(self) -> list[Variable]:
        return self.run._steps.task.variables

    def _keep(self, value: float) -> None:
        """Keep the state of a new best: `_epoch_start` if there is one, or else the present."""
        raise NotImplementedError

    def _before_epoch(self) -> None:
        super()._before_epoch()
        if self._measured_at_start:
            self._epoch_start = state_of(self._variables())

    def _accept(self, value: float, logs: Logs) -> bool:
        """Only finite weights are kept. A finite loss that was measured on them shows that they are."""
        if self._name not in self.run._steps.task.logs:  # a score or a callback's value, taken after the update
            self._measured_at_start, self._epoch_start = False, {}
        is_vouched_for = self._measured_at_start or math.isfinite(logs.get("val_loss", math.nan))
        if is_sound := is_vouched_for or has_finite_weights(self.run.optimizer):
            self._keep(value)
        return is_sound

    def _before_end(self) -> None:
        super()._before_end()
        self._epoch_start = {}


class EarlyStopping(_BestKeeper):
    """Stop after `patience` epochs in a row that gain no more than `min_delta`, and go back to the best weights.

    They are restored however the run ends, by an error or Ctrl-C too. Afterwards `best` and `best_epoch` describe them.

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
        self._measured_at_start &= self.restore_best
        self._kept: State = {}

    def _keep(self, value: float) -> None:
        if self.restore_best:
            self._kept = self._epoch_start or state_of(self._variables())

    def _period(self) -> float:
        backend, variables = self.run._steps.task.backend, self._variables()
        fits = sum(x.size for x in variables) <= MOST_KEPT and all(x.backend is backend for x in variables)
        return super()._period() if fits else 1

    def _new_lookout(self) -> Lookout | None:
        weights, kept = self.run.optimizer.parameters, self._variables() if self.restore_best else ()
        return Lookout(self.run._steps, self._name, self._sign, weights, kept, self._measured_at_start)

    def _take_over(self, lookout: Lookout, tally: Tally) -> None:
        self._epoch_start = {x: copy.detach() for x, copy in lookout.at_start.items()}
        if tally.best_epoch != self.best_epoch:
            self._kept = {x: copy.detach() for x, copy in lookout.kept.items()}
        super()._take_over(lookout, tally)

    def __call__(self, epoch: int, logs: Logs) -> bool:
        return self._see(epoch, logs)

    def end(self, error: BaseException | None) -> None:
        put_back(self._kept)
        if error is not None and self._kept:
            error.add_note(f"EarlyStopping has restored the best weights, those of epoch {self.best_epoch}.")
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
        if self._see(epoch, logs):
            self._waited = 0
            optimizer = self.run.optimizer
            if optimizer.lr > self.min_lr:
                optimizer.lr = max(optimizer.lr * self.factor, self.min_lr)


class Checkpoint(_BestKeeper):
    """Save the model and optimizer with `mg.save`: every `every` epochs and the last, or at each best `monitor`.

    A model that goes on from an earlier run, in this process or after loading, must beat that run's file.
    """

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
        self.path, self.every, self.encoder = fixed_path(path), count_of("every", every), encoder

    def begin(self, run: Run) -> None:
        super().begin(run)
        self._measured_at_start &= bool(self.monitor)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if self.monitor:
            write_note(run.model, LINEAGE, read_note(run.model, LINEAGE) or uuid.uuid4().hex)
            with suppress(FileNotFoundError, ValueError):  # there is no model in the file to lose
                self._take_best_from_file()

    def _period(self) -> float:
        return self.every

    def _new_lookout(self) -> Lookout | None:
        return None

    def _take_best_from_file(self) -> None:
        """The file's weights are measured again, since the loss or the rows may have changed."""
        model, steps, score = self.run.model, self.run._steps, storage.read_score(self.path)
        saved = _state_in(self.path, model)
        is_same_run = storage.read_notes(self.path).get(LINEAGE) == read_note(model, LINEAGE)
        if score and score[0] == self._name and is_same_run:
            self.best = score[1]
            if steps.has_all_rows and saved.keys() >= set(steps.task.variables):
                with restoring(saved):
                    put_back(saved)
                    value = steps.measure_now(self._name)
                if value is not None and not math.isnan(value) and not math.isclose(value, self.best, rel_tol=1e-5):
                    self.best = value
        elif saved and all(np.array_equal(variable.numpy(), value.numpy()) for variable, value in saved.items()):
            value = steps.measure_now(self._name)  # the file has these very weights, but no score to go by
            if value is not None and self._beats_best(value):
                self.best = value
                self._keep(value)  # so that later runs know the score too

    def _variables(self) -> list[Variable]:
        return self.run._steps.resumed_variables()

    def _keep(self, value: float) -> None:
        with restoring(self._epoch_start):
            put_back(self._epoch_start)
            self._save(score=(self._name, value))

    def __call__(self, epoch: int, logs: Logs) -> None:
        if self.monitor:
            self._see(epoch, logs)
        elif epoch % self.every == 0:
            self._save()

    def _before_end(self) -> None:
        if self.monitor:
            super()._before_end()

    def end(self, error: BaseException | None) -> None:
        if error is None and self.run.history.epochs % self.every:
            self._save()

    def _save(self, score: tuple[str, float] | None = None) -> None:
        model, optimizer = self.run.model, self.run.optimizer
        require_finite_weights(optimizer, self.run.history.epochs)  # or they would replace good ones
        self.path.parent.mkdir(parents=True, exist_ok=True)  # again, in case the folder was moved meanwhile
        storage.save(model, self.path, optimizer=optimizer, encoder=self.encoder, score=score)


def _state_in(path: Path, model: Any) -> State:
    """The values that a file has for the model's variables. It is empty if the file is of another architecture."""
    saved, variables = read(path).tensors, variables_of(holder_of(model)) if isinstance(model, Module) else {}
    if any(name not in saved or saved[name].shape != variable.shape for name, variable in variables.items()):
        return {}
    return {variable: as_tensor(saved[name], variable.dtype) for name, variable in variables.items()}


class TensorBoard(Display):
    """Write each epoch's logs to `folder`, for `tensorboard --logdir folder`."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = fixed_path(folder)
        require("tensorboardX", "tensorboardX")

    def begin(self, run: Run) -> None:
        # Not `SummaryWriter`: a failure to write ends its thread, and its queue then fills and blocks for ever.
        from tensorboardX.event_file_writer import EventsWriter

        super().begin(run)
        self._writer, self._flushed_at, self._written = None, -math.inf, 0
        with self._writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            self._writer = EventsWriter(str(self.folder / "events"), f".{time.time_ns()}")

    def __call__(self, epoch: int, logs: Logs) -> None:
        self._write()

    def _write(self) -> None:
        """Write the epochs that are new in the history, but for those in which a callback's value is missing."""
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.summary import scalar

        if self._writer is None:
            return
        history = self.run.history
        epochs, self._written = range(self._written + 1, history.epochs + 1), history.epochs
        with self._writing(self.folder):
            for epoch in epochs:
                for name, value in history.logs(epoch).items():
                    if name in self.run._steps.names or not math.isnan(value):
                        event = Event(wall_time=time.time(), step=epoch, summary=scalar(name, value))
                        self._writer.write_event(event)
            if time.monotonic() - self._flushed_at > FLUSH_SECONDS:
                self._flushed_at = time.monotonic()
                self._writer.flush()

    def end(self, error: BaseException | None) -> None:
        self._write()
        if self._writer is not None:
            with self._writing(self.folder):
                self._writer.close()
        self._writer = None
