"""An estimator's weights as a model, and scikit-learn's objective on rows that each have a weight."""

from typing import Any

import numpy as np

from minigrad import losses
from minigrad.autodiff import Tensor, exp, log, tensor, where
from minigrad.nn import Buffer, Dense, Module, Parameter, Sequential

ACTIVATIONS = {"identity": None, "logistic": "sigmoid", "tanh": "tanh", "relu": "relu"}


class Network(Module):
    """From rows to logits, or to predictions before their link function. `alpha` scales the penalty."""

    def __init__(self, estimator: Any, alpha: float, dtype: Any) -> None:
        def dense(weight: np.ndarray, bias: np.ndarray, activation: str | None) -> Dense:
            layer = Dense(len(weight), len(bias), activation, False, lambda _: tensor(weight, dtype=dtype))
            layer.bias = Parameter(tensor(bias, dtype=dtype))
            return layer

        activations = [ACTIVATIONS[estimator.activation]] * (len(estimator.coefs_) - 1) + [None]
        self.layers = Sequential(*map(dense, estimator.coefs_, estimator.intercepts_, activations))
        self.link = estimator.out_activation_
        self.alpha = Buffer(tensor(alpha, dtype=dtype))  # a float would be part of the machine code
        self.to(estimator.device)

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)

    def totals(self, x: Tensor, weights: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The penalty plus the weighted sum of the rows' losses: as it is descended, and as it is reported.

        The two differ because scikit-learn descends the sum of several outputs' squared errors, but reports their mean.
        """
        z = self(x)
        if self.link == "softmax":
            each = losses.cross_entropy(z, y, reduction="none")
        elif self.link == "logistic":
            each = losses.binary_cross_entropy(z, y, reduction="none").sum(1)
        elif self.link == "exp":  # half the Poisson deviance
            each = (exp(z) - y + y * (log(where(y > 0, y, 1)) - z)).sum(1)
        else:
            each = losses.mse(z, y, reduction="none").sum(1) / 2
        error = (each * weights).sum()
        penalty = self.alpha / 2 * sum((layer.weight * layer.weight).sum() for layer in self.layers)
        return error + penalty, error / (z.shape[1] if self.link == "identity" else 1) + penalty

    def objective(self, inputs: tuple[Tensor, Tensor], y: Tensor) -> Tensor:
        """For `fit`. The gradient is that of the batch's weighted mean; the value is its total, to be summed."""
        x, weights = inputs
        descended, reported = self.totals(x, weights, y)
        weight = weights.sum()
        mean = descended * where(weight == 0, 0, 1 / weight)
        return mean - mean.detach() + reported.detach()

    def copy_to(self, estimator: Any) -> None:
        dtype = np.result_type(estimator.coefs_[0], np.float32)
        arrays = [parameter.numpy().astype(dtype) for parameter in self.parameters()]
        estimator.coefs_, estimator.intercepts_ = arrays[0::2], arrays[1::2]
