"""`fit`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from numbers import Real
from types import SimpleNamespace
from typing import Any

import numpy as np

from minigrad.autodiff import Tensor
from minigrad.autodiff.mode import mode, using
from minigrad.autodiff.random import Streams
from minigrad.nn.checks import count_of
from minigrad.optim import Optimizer
from minigrad.staging.origins import is_ours
from minigrad.training.callback_base import AfterEpoch, Callback, Display, Run
from minigrad.training.diagnosis import warn_of_failure
from minigrad.training.divergence import Fallback, require_finite_weights
from minigrad.training.history import History
from minigrad.training.model import training_mode
from minigrad.training.processes import OneProcess
from minigrad.training.progress import Show, progress
from minigrad.training.runner import Runner
from minigrad.training.task import Function, Metrics, Task


def fit(
    model: Function,
    x: Any,
    y: Any = None,
    *,
    loss: Function | None = None,
    objective: Function | None = None,
    optimizer: Optimizer,
    epochs: int,
    batch_size: int = 32,
    shuffle: bool = True,
    validation: tuple[Any, ...] | float | None = None,
    sample_weight: Any = None,
    class_weight: Any = None,
    metrics: Metrics = (),
    callbacks: Iterable[AfterEpoch] = (),
    verbose: bool = True,
    compile: bool = True,
    seed: int | None = None,
) -> History:
    """Train a model on the rows of `x` and `y`, as one compiled loop, and return the `History`.

    Each step lowers `loss(model(xb), yb)`, or `objective(model, xb, yb)`, on a batch. `x` is a tuple for a model with
    several inputs. `validation` is `(x, y)`, `(x, y, weights)` or the fraction of the rows to hold out. A metric is
    "accuracy", "auc", "f1", "mae", "mse", "rmse", "r2" or a function of `(outputs, yb)`. An objective may return
    `(loss, {name: value})` to log more. A callback is a function of `(epoch, logs)`, with epochs counted from 1, and
    stops training by returning True. With a `seed`, shuffling and dropout use random streams of their own, which go
    on where they stopped if the optimizer is fitted again with that seed.

    `sample_weight` says how many times each row counts. `class_weight` is a dict by class, a list or "balanced", and
    counts only in the loss.

    The model keeps the names of a frame's columns, and later frames are matched to them. After an error or Ctrl-C, the
    weights are those after a whole step, and the exception has the `.history` so far. A run that has failed to learn
    gives a warning with the likely cause.

    >>> model, x = mg.nn.Dense(1, 1), np.linspace(-1, 1, 64)[:, None]
    >>> optimizer = mg.optim.SGD(model.parameters(), lr=0.5)
    >>> history = mg.fit(model, x, 3 * x, loss=mg.losses.mse, optimizer=optimizer, epochs=20, verbose=False)
    >>> round(model.weight.item(), 3), history["loss"][-1] < 1e-6
    (3.0, True)
    """
    return fit_on(OneProcess(), SimpleNamespace(**locals()))


def fit_on(processes: OneProcess, call: SimpleNamespace) -> History:
    """`call` has the arguments of `fit`."""
    if mode.hook is not None:
        mode.hook.refuse("mg.fit is called")
    given = [call.callbacks] if callable(call.callbacks) else list(call.callbacks)
    with ExitStack() as whole_call:
        for callback in given:
            if isinstance(callback, Display) and processes.is_first:
                whole_call.enter_context(callback._around_fit())
        return _fit(processes, call, given, whole_call)


def _fit(processes: OneProcess, call: SimpleNamespace, given: list[AfterEpoch], whole_call: ExitStack) -> History:
    epochs, batch_size = count_of("epochs", call.epochs), count_of("batch_size", call.batch_size)
    model, optimizer = call.model, checked_optimizer(call.optimizer)
    for callback in given:
        if not callable(callback) or isinstance(callback, type):
            raise ValueError(f"a callback is a function of (epoch, logs) or a Callback object, not {callback!r}")
    task = Task(model, call.loss, call.objective, call.metrics, optimizer.parameters)
    training, held_out = processes.training_and_validation(task, call)

    with (
        using(streams=streams_for(optimizer, call.seed)),
        training_mode(model),
        processes.steps(task, optimizer, training, held_out, batch_size, call.shuffle) as steps,
    ):
        optimizer.zero_grad()
        callbacks, fallback = processes.callbacks(given), Fallback(task, optimizer)
        history = History({name: [] for name in steps.names})
        run = Run(model, optimizer, epochs, history, steps, task.objective is not None or len(given) > 1)
        whole_call.callback(delattr, run, "_steps")  # callbacks keep the run, and must not keep the rows with it
        try:
            with ExitStack() as endings:
                objects = [callback for callback in callbacks if isinstance(callback, Callback)]
                for callback in objects:
                    callback.begin(run)
                    endings.push(partial(_end, callback))
                for callback in objects:
                    endings.callback(callback._before_end)
                runner = Runner(steps, history, call.compile)
                with progress(history, epochs, call.verbose) as show:
                    _train(runner, epochs, callbacks, show, processes, fallback)
                require_finite_weights(optimizer, history.epochs)
        except BaseException as error:
            fallback.rescue(error, history.epochs)
            if isinstance(error, KeyboardInterrupt):  # the model may have learned from part of an epoch
                task.columns.remember()
            vars(error)["history"] = history
            raise
        runner.keep_traces()
    warn_of_failure(run, callbacks)
    return history


def _train(
    runner: Runner, epochs: int, callbacks: Sequence[AfterEpoch], show: Show, processes: OneProcess, fallback: Fallback
) -> None:
    objects = [callback for callback in callbacks if isinstance(callback, Callback)]
    are_built_in = len(objects) == len(callbacks) and all(is_ours(type(callback)) for callback in objects)
    while True:
        most = _epochs_at_once(runner, objects, epochs) if are_built_in else 1
        for callback in objects:
            callback._before_epoch()
        runner.run(most, show)
        fallback.renew(epoch := runner.done)
        for callback in objects:
            callback._catch_up()
        wish = bool(callbacks) and _call(callbacks, epoch, runner.history, runner.steps.names)
        show(epoch)
        if (callbacks and processes.stops(wish)) or epoch == epochs:
            return
        if callbacks:
            runner.follow_changes()


def _epochs_at_once(runner: Runner, callbacks: Sequence[Callback], epochs: int) -> int:
    """How many epochs may run before these callbacks are called again."""
    if callbacks and not runner.is_quick:
        return 1
    periods = [callback._period() for callback in callbacks]
    if runner.lookouts is None and min(periods, default=1) > 1:
        for callback in callbacks:
            callback._lookout = callback._new_lookout()
        runner.add_lookouts([callback._lookout for callback in dict.fromkeys(callbacks) if callback._lookout])
    return int(min([epochs - runner.done, *(period - runner.done % period for period in periods)]))


def _call(callbacks: Sequence[AfterEpoch], epoch: int, history: History, measured: Sequence[str]) -> bool:
    """Call each, and say whether any asks to stop. Numbers that one adds to the logs go to the history and the rest."""
    wish, logs = False, {name: history[name][-1] for name in measured}
    for callback in callbacks:
        answer = callback(epoch, own := logs.copy())
        wish |= answer is True or answer is np.True_
        if own != logs:
            for name, value in own.items():
                is_number = isinstance(value, Real) or (isinstance(value, Tensor | np.ndarray) and value.size == 1)
                if is_number and isinstance(name, str) and name not in measured:
                    logs[name] = float(np.asarray(value).item())
                    history.setdefault(name, [math.nan] * epoch)[-1] = logs[name]
    return wish


def checked_optimizer(optimizer: object) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise ValueError(f"the optimizer must be one such as mg.optim.Adam(model.parameters()), not {optimizer!r}")
    if not any(parameter.requires_grad for parameter in optimizer.parameters):
        raise ValueError("all the optimizer's parameters are frozen, so there is nothing to train")
    return optimizer


def streams_for(optimizer: Optimizer, seed: int | None) -> Streams | None:
    """The random streams for a run. With the same seed as the optimizer's last run, they go on from there."""
    if seed is None:
        return mode.streams
    fresh, kept = Streams(seed), optimizer.streams
    if kept is None or any(kept[name].key.item() != fresh[name].key.item() for name in fresh):
        optimizer.streams = fresh
    return optimizer.streams


def _end(callback: Callback, kind: Any, error: BaseException | None, traceback: Any) -> None:
    vars(callback).pop("_lookout", None)
    callback.end(error)
