"""The solver "lbfgs": the compiled loss and gradient that scikit-learn's search asks for."""

from typing import Any

import numpy as np

from minigrad.sklearn.network import Design, Network, reused
from minigrad.sklearn.samples import BLOCK, Samples, padded_size


class FullBatch:
    """The loss and the gradient over all rows, summed block by block."""

    def __init__(self, estimator: Any, samples: Samples) -> None:
        design = Design.of(estimator, samples.dtype)
        size = min(BLOCK, padded_size(samples.rows, design))
        self.network = reused(Network, design, rows=size)
        self.measure = self.network.loss_and_gradient
        self.blocks = [block for _, *block in samples.batches(np.arange(samples.rows), size)]
        self.total_weight = samples.targets[:, -1].sum(dtype=np.float64)

    def loss_and_gradient(self, estimator: Any) -> tuple[float, np.ndarray]:
        """At the estimator's present weights. The gradient is that of `coefs_ + intercepts_`, end to end."""
        self.network.load(estimator)
        self.network.alpha.assign(estimator.alpha / len(self.blocks))  # each block adds its share of the penalty
        means = sum((self.measure(*block).numpy() for block in self.blocks), np.zeros(1)) / self.total_weight
        return means[0], means[1:]
