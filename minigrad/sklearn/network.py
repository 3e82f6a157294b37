"""An estimator's weights as a model, with scikit-learn's objective."""

import functools
import math
import threading
from collections.abc import Callable, Hashable, Iterable
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from minigrad import autodiff as ops
from minigrad.autodiff import Tensor
from minigrad.losses import binary_cross_entropy
from minigrad.nn import Buffer, Module, Parameter
from minigrad.staging.jit import jit

Made = TypeVar("Made")

KEPT_NETWORKS = 16
MOST_KEPT_WEIGHTS = 2**19  # a larger network would hold much memory
ACTIVATIONS: dict[str, Any] = {"identity": lambda x: x, "logistic": ops.sigmoid, "tanh": ops.tanh, "relu": ops.relu}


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
        self.coefs = [Parameter(ops.zeros(shape, design.dtype)) for shape in pairwise(design.sizes)]
        self.intercepts = [Parameter(ops.zeros(size, design.dtype)) for size in design.sizes[1:]]
        self.alpha = Buffer(ops.zeros((), design.dtype))  # a float would be part of the machine code
        self.largest_log_loss = -math.log(np.finfo(design.dtype).eps)
        self.to(design.device)

    def load(self, estimator: Any) -> None:
        self.alpha.assign(estimator.alpha)
        assign(self.coefs + self.intercepts, estimator.coefs_ + estimator.intercepts_)

    def copy_to(self, estimator: Any) -> None:
        dtype = np.result_type(estimator.coefs_[0].dtype, np.float32)
        estimator.coefs_ = [array_of(coef).astype(dtype, copy=False) for coef in self.coefs]
        estimator.intercepts_ = [array_of(intercept).astype(dtype, copy=False) for intercept in self.intercepts]

    def forward(self, x: Tensor) -> Tensor:
        for coef, intercept in zip(self.coefs[:-1], self.intercepts[:-1], strict=True):
            x = ACTIVATIONS[self.activation](x @ coef + intercept)
        return x @ self.coefs[-1] + self.intercepts[-1]

    def objective(self, x: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The weighted sum of the rows' losses and the penalty: as scikit-learn descends it, and as it reports it.

        Only in the report does it cap a log loss, and take the mean of several squared errors in place of their sum.
        """
        z, y, weights = self(x), targets[:, :-1], targets[:, -1]
        if self.link == "identity":
            each = (z - y) * (z - y) / 2
            reported = each / z.shape[1]
        elif self.link == "exp":  # half the Poisson deviance
            each = reported = ops.exp(z) - y + y * (ops.log(ops.where(y > 0, y, 1)) - z)
        else:
            is_softmax = self.link == "softmax"
            each = -y * ops.log_softmax(z, 1) if is_softmax else binary_cross_entropy(z, y, reduction="none")
            reported = ops.minimum(each, self.largest_log_loss)
        penalty = self.alpha / 2 * sum((coef * coef).sum() for coef in self.coefs)
        return (each.sum(1) * weights).sum() + penalty, ((reported.sum(1) * weights).sum() + penalty).detach()

    @jit
    def loss_and_gradient(self, x: Tensor, targets: Tensor) -> Tensor:
        """The reported objective and then the gradient of `coefs + intercepts`, in one vector."""
        descended, reported = self.objective(x, targets)
        descended.backward()
        found: list[Any] = [reported]
        for parameter in self.coefs + self.intercepts:
            found.append(parameter.grad)
            parameter.grad = None
        return ops.concatenate(found, axis=None)


_large: WeakKeyDictionary[Any, tuple[Any, Any]] = WeakKeyDictionary()


def reused(make: Callable[..., Made], design: Design, *settings: Hashable, rows: int, owner: Any = None) -> Made:
    """`make(design, *settings)`, for batches of so many rows. A thread keeps its latest, to trace each only once.

    A large one is kept only for as long as its `owner`, if it has one.
    """
    if design.weight_count <= MOST_KEPT_WEIGHTS:
        return _kept(make, (design, *settings), rows, threading.get_ident())
    if owner is None:
        return make(design, *settings)
    if owner not in _large or _large[owner][0] != (make, design, settings):
        _large[owner] = (make, design, settings), make(design, *settings)
    return _large[owner][1]


@functools.lru_cache(KEPT_NETWORKS)
def _kept(make: Any, arguments: tuple[Any, ...], rows: int, thread: int) -> Any:
    return make(*arguments)


def assign(variables: Iterable[Parameter | Buffer], values: Iterable[Any]) -> None:
    """Assign arrays without copying them. Compiled code makes its own copy of one that it changes."""
    for variable, value in zip(variables, values, strict=True):
        if variable.current.array is not value:
            variable.assign(ops.from_dlpack(np.ascontiguousarray(value, variable.dtype)).to(variable.device))


def array_of(variable: Parameter | Buffer) -> np.ndarray:
    """The value, with no copy on the CPU. Compiled code never writes to an array once it has been read."""
    return variable.backend.to_numpy(variable.value().array)
