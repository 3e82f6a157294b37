"""An estimator's weights as a model, with scikit-learn's objective."""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from minigrad import losses
from minigrad.autodiff import Tensor, exp, from_dlpack, log, log_softmax, minimum, relu, sigmoid, tanh, where, zeros
from minigrad.nn import Buffer, Module, Parameter

ACTIVATIONS: dict[str, Any] = {"identity": lambda x: x, "logistic": sigmoid, "tanh": tanh, "relu": relu}


class Design(NamedTuple):
    """All that a network's compiled code depends on, other than the size of a batch."""

    sizes: tuple[int, ...]
    activation: str
    link: str  #: scikit-learn's `out_activation_`
    dtype: np.dtype
    device: str

    @classmethod
    def of(cls, estimator: Any, dtype: np.dtype) -> "Design":
        sizes = (len(estimator.coefs_[0]), *map(len, estimator.intercepts_))
        return cls(sizes, estimator.activation, estimator.out_activation_, dtype, estimator.device)

    @property
    def weight_count(self) -> int:
        return sum(inputs * outputs for inputs, outputs in pairwise(self.sizes))


class Network(Module):
    """From rows to logits, or to predictions before their link function. `load` gives it an estimator's weights."""

    def __init__(self, design: Design) -> None:
        self.activation, self.link = design.activation, design.link
        self.coefs = [Parameter(zeros(shape, design.dtype)) for shape in pairwise(design.sizes)]
        self.intercepts = [Parameter(zeros(size, design.dtype)) for size in design.sizes[1:]]
        self.alpha = Buffer(zeros((), design.dtype))  # a float would be part of the machine code
        self.largest_log_loss = -math.log(np.finfo(design.dtype).eps)
        self.to(design.device)

    def load(self, estimator: Any) -> None:
        self.alpha.assign(estimator.alpha)
        assign(self.coefs + self.intercepts, estimator.coefs_ + estimator.intercepts_)

    def copy_to(self, estimator: Any) -> None:
        dtype = np.result_type(estimator.coefs_[0].dtype, np.float32)
        estimator.coefs_ = [coef.numpy().astype(dtype, copy=False) for coef in self.coefs]
        estimator.intercepts_ = [intercept.numpy().astype(dtype, copy=False) for intercept in self.intercepts]

    def forward(self, x: Tensor) -> Tensor:
        for coef, intercept in zip(self.coefs[:-1], self.intercepts[:-1], strict=True):
            x = ACTIVATIONS[self.activation](x @ coef + intercept)
        return x @ self.coefs[-1] + self.intercepts[-1]

    def penalty(self) -> Tensor:
        return self.alpha / 2 * sum((coef * coef).sum() for coef in self.coefs)

    def errors(self, x: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The weighted sum of the rows' losses, twice: as scikit-learn descends it, and as it reports it.

        Only in the report does it cap a log loss, and take the mean of several squared errors in place of their sum.
        """
        z, y, weights = self(x), targets[:, :-1], targets[:, -1]
        if self.link == "identity":
            each = (z - y) * (z - y) / 2
            reported = each / z.shape[1]
        elif self.link == "exp":  # half the Poisson deviance
            each = reported = exp(z) - y + y * (log(where(y > 0, y, 1)) - z)
        else:
            is_softmax = self.link == "softmax"
            each = -y * log_softmax(z, 1) if is_softmax else losses.binary_cross_entropy(z, y, reduction="none")
            reported = minimum(each, self.largest_log_loss)
        return (each.sum(1) * weights).sum(), (reported.detach().sum(1) * weights).sum()


def assign(variables: Iterable[Parameter | Buffer], values: Iterable[Any]) -> None:
    """Assign arrays without copying them. Compiled code makes its own copy of one that it changes."""
    for variable, value in zip(variables, values, strict=True):
        variable.assign(from_dlpack(np.ascontiguousarray(value, variable.dtype)).to(variable.device))
