"""The solvers "sgd" and "adam": compiled steps, with scikit-learn's batches and its rules for stopping."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.neural_network._stochastic_optimizers import AdamOptimizer, SGDOptimizer

from minigrad.sklearn.network import Design, reused
from minigrad.sklearn.samples import Samples, padded_size
from minigrad.sklearn.updates import Adam, Momentum

AUTO_BATCH = 200


class Descent:
    """One call of `fit` or `partial_fit`. It starts from the estimator's weights, and sets its fitted attributes."""

    def __init__(self, estimator: Any, x: Any, y: np.ndarray, weights: np.ndarray | None, incremental: bool) -> None:
        if estimator.early_stopping and incremental:
            raise ValueError("partial_fit does not support early_stopping=True")
        self.estimator, self.incremental = estimator, incremental
        self.validation: tuple[Any, ...] = (None, None, None)
        if estimator.early_stopping:
            x, y, weights = self._hold_out(x, y, weights)
        self.samples = Samples(estimator, x, y, weights)
        design = Design.of(estimator, self.samples.dtype)
        self.batch_size = self._batch_size(design)

        if not (incremental and hasattr(estimator, "_optimizer")):
            estimator._optimizer = self._new_optimizer()
        self.optimizer = estimator._optimizer  # scikit-learn's: it sets the rate, and holds the state between calls
        kind = Adam if isinstance(self.optimizer, AdamOptimizer) else Momentum
        constants = tuple(float(getattr(self.optimizer, name)) for name in kind.constant_names)
        self.rule = reused(kind, design, constants, rows=self.batch_size, owner=self.optimizer if incremental else None)

    def _hold_out(self, x: Any, y: np.ndarray, weights: np.ndarray | None) -> tuple[Any, np.ndarray, np.ndarray | None]:
        estimator = self.estimator
        classifies = is_classifier(estimator)
        kept, held = train_test_split(
            np.arange(len(y)),
            test_size=estimator.validation_fraction,
            stratify=y if classifies and y.shape[1] == 1 else None,
            random_state=estimator._random_state,
        )
        if len(held) < 2:
            raise ValueError("The validation set is too small: it needs two rows, so raise validation_fraction")
        held_y = estimator._label_binarizer.inverse_transform(y[held]) if classifies else y[held]
        self.validation = x[held], held_y, None if weights is None else weights[held]
        return x[kept], y[kept], None if weights is None else weights[kept]

    def _batch_size(self, design: Design) -> int:
        """The rows in each batch, padding included."""
        wanted, rows = self.estimator.batch_size, self.samples.rows
        if wanted == "auto":
            wanted = AUTO_BATCH
        elif wanted > rows:
            warnings.warn(f"batch_size={wanted} is more than the {rows} rows, so it is clipped", stacklevel=2)
        return min(int(wanted), padded_size(rows, design, self.incremental))

    def _new_optimizer(self) -> Any:
        estimator = self.estimator
        start = estimator.coefs_ + estimator.intercepts_, estimator.learning_rate_init
        if estimator.solver == "adam":
            return AdamOptimizer(*start, estimator.beta_1, estimator.beta_2, estimator.epsilon)
        return SGDOptimizer(
            *start, estimator.learning_rate, estimator.momentum, estimator.nesterovs_momentum, estimator.power_t
        )

    def run(self) -> None:
        estimator, network, rule = self.estimator, self.rule.network, self.rule
        network.load(estimator)
        rule.load(self.optimizer)
        estimator.n_iter_ = 0
        try:
            self._train()
        except KeyboardInterrupt:
            warnings.warn("Training interrupted by user.", stacklevel=2)
        network.copy_to(estimator)
        rule.copy_to(self.optimizer)
        if estimator.early_stopping:
            estimator.coefs_, estimator.intercepts_ = estimator._best_coefs, estimator._best_intercepts

    def _train(self) -> None:
        estimator, step = self.estimator, self.rule.descend
        order = np.arange(self.samples.rows)
        for _ in range(estimator.max_iter):
            if estimator.shuffle:
                estimator._random_state.shuffle(order)
            losses = [(count, step(x, targets)) for count, x, targets in self.samples.batches(order, self.batch_size)]
            self._record(sum(count * loss.item() for count, loss in losses) / self.samples.rows)
            if self._should_stop() or self.incremental:
                return
            if isinstance(self.optimizer, SGDOptimizer):
                self.rule.lr = self.optimizer.learning_rate
        message = f"Maximum iterations ({estimator.max_iter}) reached and the optimization hasn't converged yet."
        warnings.warn(f"Stochastic Optimizer: {message}", ConvergenceWarning, stacklevel=2)

    def _record(self, loss: float) -> None:
        """Note the end of an epoch, and the score on the held-out rows."""
        estimator = self.estimator
        estimator.n_iter_ += 1
        estimator.t_ += self.samples.rows
        estimator.loss_ = loss
        estimator.loss_curve_.append(loss)
        if estimator.verbose:
            print(f"Iteration {estimator.n_iter_}, loss = {loss:.8f}")
        if estimator.early_stopping:
            self.rule.network.copy_to(estimator)
        estimator._update_no_improvement_count(estimator.early_stopping, *self.validation)
        self.optimizer.iteration_ends(estimator.t_)

    def _should_stop(self) -> bool:
        """After too many epochs with no gain, the optimizer either stops or lowers its rate."""
        estimator = self.estimator
        if estimator._no_improvement_count <= estimator.n_iter_no_change:
            return False
        message = f"No gain of tol={estimator.tol:g} in {estimator.n_iter_no_change} epochs."
        if self.optimizer.trigger_stopping(message, estimator.verbose):
            return True
        estimator._no_improvement_count = 0
        return False
