"""The solvers. Each trains an estimator from its present `coefs_` and `intercepts_`, and sets its fitted attributes."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split

from minigrad.autodiff import Tensor, concatenate, tensor
from minigrad.optim import SGD, Adam, Optimizer
from minigrad.sklearn.network import Network
from minigrad.sklearn.samples import DENSE_CELLS, Samples, round_up
from minigrad.staging.jit import jit
from minigrad.training.fit import fit

AUTO_BATCH = 200
BLOCK = 256  # rows; a batch of all the rows is a multiple of this, and L-BFGS takes them this many at a time
STEPS_WORTH_TRACING = 10
FLOAT32_RANGE = 2**24  # of the data; far beyond it, a squared gradient would overflow
ADAPTIVE_DIVISOR, ADAPTIVE_FLOOR = 5, 1e-6


class Descent:
    """One run of "sgd" or "adam", with scikit-learn's rules for the rate and for stopping."""

    def __init__(self, estimator: Any, x: Any, y: np.ndarray, weights: np.ndarray | None, incremental: bool) -> None:
        if estimator.early_stopping and incremental:
            raise ValueError("partial_fit does not support early_stopping=True")
        self.estimator, self.incremental = estimator, incremental
        self.epochs = 1 if incremental else estimator.max_iter
        weights = np.ones(len(y)) if weights is None else weights
        self.validation: tuple[Any, ...] = (None, None, None)
        if estimator.early_stopping:
            x, y, weights = self._hold_out(x, y, weights)
        self.random = np.random.default_rng(estimator._random_state.randint(2**31))
        self.samples, alpha = _prepared(estimator, x, y, weights)

        rows, wanted = len(y), AUTO_BATCH if estimator.batch_size == "auto" else estimator.batch_size
        if estimator.batch_size != "auto" and wanted > rows:
            warnings.warn(f"batch_size={wanted} is more than the {rows} rows, so it is clipped", stacklevel=2)
        self.batch = min(wanted, round_up(rows, BLOCK))
        self.shuffle = estimator.shuffle and rows > self.batch
        # Rounding is nothing beside the noise of a shuffle.
        is_single = self.shuffle and max(-x.min(), x.max(), np.abs(y).max()) < FLOAT32_RANGE
        self.dtype = np.float32 if is_single else x.dtype
        self.network = Network(estimator, alpha, self.dtype)
        self.optimizer = self._optimizer()

    def _hold_out(self, x: Any, y: np.ndarray, weights: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
        estimator = self.estimator
        classifies = is_classifier(estimator)
        x, held_x, y, held_y, weights, held_weights = train_test_split(
            x,
            y,
            weights,
            test_size=estimator.validation_fraction,
            stratify=y if classifies and y.shape[1] == 1 else None,
            random_state=estimator._random_state,
        )
        if len(held_y) < 2:
            raise ValueError("The validation set is too small: it needs two rows, so raise validation_fraction")
        held_y = estimator._label_binarizer.inverse_transform(held_y) if classifies else held_y
        self.validation = held_x, held_y, held_weights
        return x, y, weights

    def _optimizer(self) -> Optimizer:
        estimator, parameters = self.estimator, self.network.parameters()
        rate, momentum = estimator.learning_rate_init, estimator.momentum
        optimizer = (
            Adam(parameters, rate, (estimator.beta_1, estimator.beta_2), estimator.epsilon)
            if estimator.solver == "adam"
            else SGD(parameters, rate, momentum, bool(estimator.nesterovs_momentum and momentum))
        )
        state = optimizer.named_state()
        if self.incremental and state.keys() == getattr(estimator, "_solver_state", {}).keys():
            for name, buffer in state.items():
                buffer.assign(estimator._solver_state[name])
        return optimizer

    def run(self) -> None:
        estimator, samples = self.estimator, self.samples
        estimator.n_iter_ = 0
        try:
            if samples.fits_in_memory:
                self._fit(samples, self.epochs, self._after_epoch)
            else:
                while not self._after_epoch(sum(self._fit(part, 1, lambda _: None) for part in self._parts())):
                    pass
        except KeyboardInterrupt:
            warnings.warn("Training interrupted by user.", stacklevel=2)
        self.network.copy_to(estimator)
        estimator._solver_state = {name: value.numpy() for name, value in self.optimizer.named_state().items()}
        if estimator.early_stopping:
            estimator.coefs_, estimator.intercepts_ = estimator._best_coefs, estimator._best_intercepts

    def _parts(self) -> Iterator[Samples]:
        rows, columns = self.samples.x.shape
        order = self.random.permutation(rows) if self.shuffle else np.arange(rows)
        return self.samples.parts(order, max(DENSE_CELLS // (columns * self.batch), 1) * self.batch)

    def _fit(self, samples: Samples, epochs: int, after_epoch: Callable[[float], bool | None]) -> float:
        """Train on some rows. `after_epoch` is given the epoch's total loss, and the last one is returned."""
        x, weights, y = samples.padded(self.batch, self.dtype)
        steps = len(y) // self.batch
        history = fit(
            self.network,
            (x, weights),
            y,
            objective=Network.objective,
            optimizer=self.optimizer,
            epochs=epochs,
            batch_size=self.batch,
            shuffle=self.shuffle,
            callbacks=[lambda _, logs: after_epoch(logs["loss"] * steps)],
            verbose=False,
            compile=steps * epochs >= STEPS_WORTH_TRACING,
            seed=int(self.random.integers(2**63)),
        )
        return history["loss"][-1] * steps

    def _after_epoch(self, total: float) -> bool:
        """Keep the books, change the rate, and say whether to stop."""
        estimator = self.estimator
        estimator.n_iter_ += 1
        estimator.t_ += self.samples.rows
        estimator.loss_ = total / self.samples.rows
        estimator.loss_curve_.append(estimator.loss_)
        if estimator.verbose:
            print(f"Iteration {estimator.n_iter_}, loss = {estimator.loss_:.8f}")
        if estimator.early_stopping:
            self.network.copy_to(estimator)
        estimator._update_no_improvement_count(estimator.early_stopping, *self.validation)

        schedule = estimator.learning_rate if estimator.solver == "sgd" else "constant"
        if schedule == "invscaling":
            self._set_rate(estimator.learning_rate_init / (estimator.t_ + 1) ** estimator.power_t)
        if estimator._no_improvement_count > estimator.n_iter_no_change:
            stops = schedule != "adaptive" or self.optimizer.lr <= ADAPTIVE_FLOOR
            if not stops:
                self._set_rate(self.optimizer.lr / ADAPTIVE_DIVISOR)
                estimator._no_improvement_count = 0
            if estimator.verbose:
                action = "Stopping." if stops else f"The learning rate is now {self.optimizer.lr:g}."
                print(f"No gain of tol={estimator.tol:g} in {estimator.n_iter_no_change} epochs. {action}")
            if stops:
                return True
        if estimator.n_iter_ == self.epochs and not self.incremental:
            _warn_unconverged(f"Stochastic Optimizer: Maximum iterations ({self.epochs}) reached before converging")
        return estimator.n_iter_ == self.epochs

    def _set_rate(self, rate: float) -> None:
        """scikit-learn's momentum carries on at the rate at which it was gathered."""
        for state in self.optimizer.states:
            state["velocity"].assign(state["velocity"] * (self.optimizer.lr / rate))
        self.optimizer.lr = rate


def full_batch(estimator: Any, x: Any, y: np.ndarray, weights: np.ndarray | None) -> Callable[[], Any]:
    """A function for the loss and the gradients at the estimator's present weights, compiled for a block of rows."""
    samples, alpha = _prepared(estimator, x, y, np.ones(len(y)) if weights is None else weights)
    network = Network(estimator, alpha / math.ceil(samples.rows / BLOCK), x.dtype)  # each block adds the penalty
    parameters = network.parameters()[0::2] + network.parameters()[1::2]

    def make_blocks() -> Iterable[list[Tensor]]:
        for part in samples.parts(np.arange(samples.rows), BLOCK):
            yield [tensor(array, device=estimator.device) for array in part.padded(BLOCK, x.dtype)]

    @jit
    def measure(x: Tensor, weights: Tensor, y: Tensor) -> Tensor:
        descended, reported = network.totals(x, weights, y)
        descended.backward()
        found = [reported.detach(), *(parameter.grad for parameter in parameters)]
        for parameter in parameters:
            parameter.grad = None
        return concatenate(found, axis=None)

    def visit() -> tuple[float, list[np.ndarray], list[np.ndarray]]:
        for parameter, value in zip(parameters, estimator.coefs_ + estimator.intercepts_, strict=True):
            parameter.assign(value)
        means = sum((measure(*block).numpy() for block in kept or make_blocks()), np.zeros(1)) / samples.rows
        return means[0], [means[1:]], []

    kept = list(make_blocks()) if samples.fits_in_memory else None
    return visit


def _prepared(estimator: Any, x: Any, y: np.ndarray, weights: np.ndarray) -> tuple[Samples, float]:
    """The rows as the network takes them, with weights whose mean is 1, and the `alpha` that goes with those."""
    scale = float(weights.mean(dtype=np.float64))
    if not scale > 0:
        raise ValueError("the sample weights of the training rows must add up to more than zero")
    if estimator.out_activation_ == "exp" and y.min() < 0:
        raise ValueError(f"loss='poisson' needs targets of 0 or more, but y has {y.min()}")
    y = y.argmax(1) if estimator.out_activation_ == "softmax" else y
    return Samples(x.tocsr() if issparse(x) else x, weights / scale, y), estimator.alpha / scale


def _warn_unconverged(what: str) -> None:
    warnings.warn(f"{what}; raise max_iter, or scale the inputs", ConvergenceWarning, stacklevel=2)
