"""Telling a run that failed to learn from a short, noisy or finished one, and naming the likely cause.

A high loss alone proves nothing, as the inputs may say little about the targets. So a warning needs both a loss that
has exploded or stalled, and a cause that can be seen in the model, the data or the optimizer.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from minigrad import losses, nn
from minigrad.autodiff import Tensor
from minigrad.nn.activations import name_of
from minigrad.nn.scaling import Scaler
from minigrad.optim import SGD
from minigrad.staging.refusal import warn
from minigrad.training.callback_base import Run
from minigrad.training.model import in_eval_mode, modules_of
from minigrad.training.rows import Rows
from minigrad.training.states import restoring
from minigrad.training.totals import DISTANCES

SAMPLE_VALUES, SAMPLE_ROWS = 2000, 64  # of the targets for a first yardstick, and of the rows to find a cause
LEAST_STEPS, LEAST_EPOCHS = 100, 4  # a shorter run cannot be said to have stalled
FEW_STEPS = 10  # a shorter run is only a trial, unless its loss explodes
GOOD, POOR, NO_BETTER, WORSE = 0.1, 0.4, 0.98, 1.5  # multiples of the loss of a constant answer
SPIKE, EXPLOSION = 5, 1e4  # multiples of the loss of an untrained model
ABSURD = 1e18  # for a loss of any kind
TINY, LARGE = 0.01, 30  # for inputs and targets, which train best near 1
SGD_RATES, OTHER_RATES = (1e-5, 0.5), (1e-6, 0.05)  # usual rates lie between these
RANGES = {"relu": (0, math.inf), "softplus": (0, math.inf), "sigmoid": (0, 1), "softmax": (0, 1), "tanh": (-1, 1)}
KNOWN_LOSSES = (*DISTANCES, losses.cross_entropy, losses.binary_cross_entropy)
ACTIVATED_LAYERS = (nn.Dense, nn.Conv1d, nn.Conv2d)


def warn_of_failure(run: Run, callbacks: Sequence[Any]) -> None:
    """Warn if the run failed to learn. If a callback has restored an earlier epoch, it is judged up to that."""
    restored = [getattr(each, "best_epoch", 0) for each in callbacks if getattr(each, "restore_best", False)]
    curve = run.history["loss"][: min(filter(None, restored), default=None)]
    if message := _forgotten_layer(run) or _Examination(run, curve).verdict():
        run._failure = message
        warn(message)


def _forgotten_layer(run: Run) -> str:
    """A warning for a parameter that is newer than the optimizer, and so cannot have been left out on purpose."""
    held, made = set(run.optimizer.parameters), run.optimizer.steps.leaf.number
    lacking = [x for x in run._steps.task.variables if x.requires_grad and x not in held]
    if not (lacking and isinstance(run.model, nn.Module) and all(x.leaf.number > made for x in lacking)):
        return ""
    names = (name for name, x in run.model.named_parameters() if x is lacking[0])
    return (
        f"fit did not train {next(names, 'a parameter')}, as it was added to the model after the optimizer was made; "
        "make the optimizer last, or freeze() the layer if it should not learn"
    )


class _Yardstick(NamedTuple):
    constant: float  #: the loss of the best answer that ignores the inputs
    untrained: float  #: about the loss of a new model on scaled inputs


def _yardstick(loss: Any, rows: Rows) -> _Yardstick | None:
    """None if the targets are all the same, or are probabilities of classes."""
    y = _as_matrix(rows.targets)
    weights = np.ones(len(y)) if rows.loss_weights is None else rows.loss_weights.values.numpy()
    if (y == y[0]).all() or not weights.any():
        return None
    weights = weights / weights.sum()
    if loss is losses.cross_entropy:
        if (y % 1).any() or (y.max() == 1 and (y.sum(axis=1) == 1).all()):
            return None
        shares = np.bincount(y.astype(int).ravel(), weights.repeat(y.shape[1])) / y.shape[1]
        return _Yardstick(_entropy(shares), max(math.log(len(shares)), 1))
    mean = weights @ y
    if loss is losses.binary_cross_entropy:
        return _Yardstick((_entropy(mean) + _entropy(1 - mean)) / len(mean), 1)
    if loss is losses.mse:
        return _Yardstick((weights @ (y - mean) ** 2).mean(), max((y**2).mean(), 1))
    errors = abs(y - np.median(y, axis=0))
    if loss is losses.huber:
        errors = np.where(errors < 1, errors**2 / 2, errors - 0.5)
    return _Yardstick((weights @ errors).mean(), max(abs(y).mean(), 1))


class _Examination:
    """A finished run, whose training loss by epoch is `curve`. A method that looks for a cause gives it, or ""."""

    def __init__(self, run: Run, curve: list[float]) -> None:
        self.steps, self.model, self.optimizer = run._steps, run.model, run.optimizer
        self.rows, self.curve, self.last = run._steps.training.rows, curve, curve[-1]
        batches = 1 if run.optimizer.searches else math.ceil(len(self.rows) / self.steps.batch_size)
        self.updates = len(curve) * batches
        loss = run._steps.task.loss
        is_plain = getattr(loss, "keywords", {}).keys() <= {"axis"}  # a partial's other settings change its values
        self.loss = getattr(loss, "func", loss) if is_plain else loss
        self.low_rate, self.high_rate = SGD_RATES if isinstance(run.optimizer, SGD) else OTHER_RATES

    @cached_property
    def sample(self) -> Rows:
        return _sample(self.rows, SAMPLE_ROWS)

    @cached_property
    def modules(self) -> list[nn.Module]:
        return modules_of(self.model)

    def verdict(self) -> str:
        """One line, or none for a run that has learned or may yet."""
        if self.updates < FEW_STEPS and max(self.curve) < EXPLOSION:
            return ""
        yardstick, targets = None, self.rows.targets
        if self.steps.has_all_rows and self.loss in KNOWN_LOSSES and targets is not None and targets.size:
            some = _sample(self.rows, SAMPLE_VALUES * len(targets) // targets.size)
            yardstick = _yardstick(self.loss, some)
            if some is not self.rows and self._cause(yardstick):  # a few large targets may have been missed
                yardstick = _yardstick(self.loss, self.rows)
        if not (cause := self._cause(yardstick)):
            return ""
        beside = f", where one answer for all rows would have {yardstick.constant:.3g}" if yardstick else ""
        return f"fit failed to learn: the loss ended at {self.last:.3g}{beside}. Likely cause: {cause}"

    def _cause(self, yardstick: _Yardstick | None) -> str:
        last, first, peak = self.last, self.curve[0], max(self.curve)
        if yardstick is None:
            has_exploded = last > EXPLOSION * max(abs(first), 1) or last > max(ABSURD, first / 10)
            has_died = self._has_stalled_above(last - abs(last) / 2) and self._gives_one_answer()
            return (self._unscaled_inputs() or self._high_rate()) if has_exploded or has_died else ""

        constant, untrained = yardstick
        has_exploded = last > EXPLOSION * untrained or peak > EXPLOSION**2 * untrained
        if last < GOOD * constant or (self.updates < FEW_STEPS and not has_exploded):
            return ""
        if cause := self._last_activation(constant):
            return cause
        # SGD cannot bring back a saturated layer. A user's own first layer may scale the inputs, or take them as ids.
        is_exposed = isinstance(self.optimizer, SGD) and type(_outer_layer(self.model, 0)) in ACTIVATED_LAYERS
        is_poor = is_exposed and self._has_stalled_above(POOR * constant, lengths=1)
        if is_poor and (cause := self._unscaled_inputs(3 * LARGE)):
            return cause
        if last < NO_BETTER * constant:
            return ""
        if has_exploded or (peak > SPIKE * untrained and (self._is_rate_high() or self._gives_one_answer())):
            return self._unscaled_inputs() or self._unscaled_targets() or self._high_rate()
        if not self._has_stalled_above(NO_BETTER * constant):
            return ""
        if cause := self._unscaled_inputs() or self._unscaled_targets() or self._low_rate():
            return cause
        is_bouncing = last > WORSE * constant and self._is_rate_high()
        return self._high_rate() if is_bouncing or self._gives_one_answer() else ""

    def _has_stalled_above(self, goal: float, lengths: int = 5) -> bool:
        """Whether the run, at its latest pace, would not get down to the goal in so many times its length."""
        if len(self.curve) < LEAST_EPOCHS or self.updates < LEAST_STEPS:
            return False
        quarter = len(self.curve) // 4
        latest = sum(self.curve[-quarter:]) / quarter
        fall = max(min(self.curve[-2 * quarter : -quarter]) - latest, 0)
        is_asked_to_rest = self.optimizer.schedule is None and not self.optimizer.lr
        return min(latest - 4 * lengths * fall, self.last) > goal and not is_asked_to_rest

    def _gives_one_answer(self) -> bool:
        """Whether rows that differ all get the same output, as they do once a layer's units are dead or saturated."""
        if self.loss is None or not any(isinstance(each, ACTIVATED_LAYERS) for each in self.modules):
            return False  # only an objective knows how to call its model; and a model with no layers may be a constant
        if not (any(map(_varies, self.sample.inputs)) and _varies(self.sample.targets)):
            return False
        outputs = None  # a model that takes only batches of its own size must not lose its finished run
        with restoring(self.steps.resumed_variables()), suppress(Exception):
            outputs = in_eval_mode(self.model, self.model)(*self.sample.inputs)
        return isinstance(outputs, Tensor) and outputs.shape[:1] == (len(self.sample),) and not _varies(outputs)

    def _last_activation(self, constant: float) -> str:
        last = _outer_layer(self.model, -1)
        name = name_of(last.activation if type(last) in ACTIVATED_LAYERS else last)
        if not isinstance(name, str) or name not in RANGES:
            return ""
        low, high = RANGES[name]
        is_to_blame = self._has_stalled_above(GOOD * constant)  # for logits, which must be free to grow apart
        if self.loss in DISTANCES:  # noise may carry targets a little outside the range
            y = _as_matrix(self.sample.targets)
            is_out_of_reach = ((y - y.clip(low, high)) ** 2).mean() > y.var() / 4
            is_to_blame = is_out_of_reach or (is_to_blame and self._gives_one_answer())
        reach = f"below {low}" + f" or above {high}" * (high < math.inf)
        return f"the model ends in {name}, which gives nothing {reach}; remove that activation" if is_to_blame else ""

    def _unscaled_inputs(self, large: float = LARGE) -> str:
        if any(isinstance(each, Scaler | nn.BatchNorm | nn.Embedding) and not _unscales(each) for each in self.modules):
            return ""
        size = max(abs(_as_matrix(x)).mean(axis=0).max(initial=0) for x in self.sample.inputs)
        if TINY <= size <= large or not size:
            return ""
        fix = "begin the model with mg.nn.Standardize.from_data(x)"
        return f"inputs that are not scaled (a column averages {size:.3g} in size); {fix}"

    def _unscaled_targets(self) -> str:
        if self.loss not in DISTANCES or any(map(_unscales, self.modules)):
            return ""
        size = np.median(abs(_as_matrix(self.sample.targets)), axis=0).max()
        fix = "end the model with mg.nn.Standardize.from_data(y).inverse()"
        return f"targets that are not scaled (about {size:.3g} in size); {fix}" if size > LARGE else ""

    def _is_rate_high(self) -> bool:
        return not self.optimizer.searches and self.optimizer.lr >= self.high_rate

    def _high_rate(self) -> str:
        rate = "" if self.optimizer.schedule else f" (lr={self.optimizer.lr:.3g})"
        return f"a learning rate that is too high{rate}; train a new model with a lower one"

    def _low_rate(self) -> str:
        """A schedule, or `ReduceOnPlateau` in a run that has got somewhere, may well end low."""
        rate, has_moved = self.optimizer.lr, self.last < 0.9 * self.curve[0]
        if self.optimizer.schedule or has_moved or rate > self.low_rate:
            return ""
        return f"a learning rate that is too low (lr={rate:.3g}); try {self.low_rate * 1000:g}"


def _outer_layer(model: Any, end: int) -> Any:
    """The first or the last layer of a `Sequential`. Any other model stands for itself."""
    return _outer_layer(model[end], end) if type(model) is nn.Sequential and len(model) else model


def _sample(rows: Rows, count: int) -> Rows:
    """About so many rows, from all parts."""
    stride = len(rows) // max(count, 2)
    return rows if stride < 2 else rows.map(lambda x: x[:: stride | 1])  # odd, as two classes may take turns


def _as_matrix(x: Any) -> np.ndarray:
    return x.numpy().astype(np.float64).reshape(len(x), -1)


def _varies(x: Any) -> bool:
    values = _as_matrix(x)
    return not (abs(values - values[0]) <= 1e-6 * abs(values[0])).all()


def _entropy(shares: np.ndarray) -> float:
    shares = shares[shares > 0]
    return -float((shares * np.log(shares)).sum())


def _unscales(module: nn.Module) -> bool:
    return isinstance(module, Scaler) and module.inverted
