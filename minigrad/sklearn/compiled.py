"""The compiled work of the solvers: a step of descent, and the gradient over all rows for L-BFGS."""

import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from minigrad.autodiff import Tensor, concatenate, where
from minigrad.sklearn.network import Design, Network
from minigrad.sklearn.samples import BLOCK, Samples, padded_size
from minigrad.sklearn.updates import Rule
from minigrad.staging.jit import jit

Made = TypeVar("Made")

KEPT_NETWORKS = 16
MOST_KEPT_WEIGHTS = 2**19  # a larger network would hold much memory, and tracing it again costs less than a step


class Stepper:
    """A network and an update rule, with a compiled `step(x, targets)` that returns the batch's loss."""

    def __init__(self, design: Design, kind: type[Rule], constants: tuple[Any, ...]) -> None:
        self.network = network = Network(design)
        self.rule = rule = kind(network.coefs + network.intercepts, constants)

        def step(x: Tensor, targets: Tensor) -> Tensor:
            descended, reported = network.errors(x, targets)
            penalty, weight = network.penalty(), targets[:, -1].sum()
            share = where(weight == 0, 0, 1 / weight)
            ((descended + penalty) * share).backward()
            rule.step()
            return (reported + penalty.detach()) * share

        self.step = jit(step)


class BlockGradient:
    """A network, with a compiled `measure(x, targets)` that returns a block's total loss and then its gradient."""

    def __init__(self, design: Design) -> None:
        self.network = network = Network(design)
        parameters = network.coefs + network.intercepts

        def measure(x: Tensor, targets: Tensor) -> Tensor:
            descended, reported = network.errors(x, targets)
            penalty = network.penalty()
            (descended + penalty).backward()
            found = [reported + penalty.detach(), *(parameter.grad for parameter in parameters)]
            for parameter in parameters:
                parameter.grad = None
            return concatenate(found, axis=None)

        self.measure = jit(measure)


def reused(make: Callable[..., Made], design: Design, *settings: Hashable, rows: int) -> Made:
    """`make(design, *settings)`, for batches of so many rows. A thread keeps its latest, to trace each only once."""
    if design.weight_count > MOST_KEPT_WEIGHTS:
        return make(design, *settings)
    return _kept(make, (design, *settings), rows, threading.get_ident())


@functools.lru_cache(KEPT_NETWORKS)
def _kept(make: Any, arguments: tuple[Any, ...], rows: int, thread: int) -> Any:
    return make(*arguments)


class FullBatch:
    """The loss and the gradient over all rows, summed block by block."""

    def __init__(self, estimator: Any, samples: Samples) -> None:
        design = Design.of(estimator, samples.dtype)
        size = min(BLOCK, padded_size(samples.rows, design))
        self.gradient = reused(BlockGradient, design, rows=size)
        self.blocks = [block for _, *block in samples.batches(np.arange(samples.rows), size)]
        self.total_weight = samples.targets[:, -1].sum(dtype=np.float64)

    def loss_and_gradient(self, estimator: Any) -> tuple[float, np.ndarray]:
        """At the estimator's present weights. The gradient is that of `coefs_ + intercepts_`, end to end."""
        network, measure = self.gradient.network, self.gradient.measure
        network.load(estimator)
        network.alpha.assign(estimator.alpha / len(self.blocks))  # each block adds its share of the penalty
        means = sum((measure(*block).numpy() for block in self.blocks), np.zeros(1)) / self.total_weight
        return means[0], means[1:]
