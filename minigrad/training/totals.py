"""From what is measured batch by batch to the value for all rows, whatever their order and the size of a batch.

Each log is a function of some named sums over rows. Sums can be added up over batches, and over processes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from minigrad import losses
from minigrad.autodiff import Tensor, sqrt
from minigrad.autodiff.mode import using
from minigrad.autodiff.operands import FLOAT64, TensorLike, as_tensor, filled, floating
from minigrad.autodiff.variable import Buffer
from minigrad.backends import Backend
from minigrad.metrics import accuracy_from, hits
from minigrad.nn.pooled import Ratio, WeightedLoss

Sums = Mapping[str, Tensor]


def sums_of_mean(measured: TensorLike, rows: int, backend: Backend) -> Sums:
    """For a batch's mean, a value for each of its rows, or a `WeightedLoss`."""
    if not isinstance(measured, WeightedLoss) or measured.size != 1:
        return {"rows": _sum_over_rows(measured, rows, backend)}
    sums = {"rows": _sum_over_rows(measured.rest, rows, backend)}
    for place, (total, weight) in enumerate(measured.ratios):
        sums |= {f"total {place}": total.detach().reshape(()), f"weight {place}": weight.detach()}
    return sums


def mean_from(sums: Sums, rows: Tensor) -> Tensor:
    ratios = [Ratio(sums[f"total {place}"], sums[f"weight {place}"]) for place in range(len(sums) // 2)]
    return sum((ratio.value() for ratio in ratios), start=sums["rows"] / rows)


def _sum_over_rows(measured: TensorLike, rows: int, backend: Backend) -> Tensor:
    values = floating(as_tensor(measured, backend=backend).detach())
    return (values.sum() if values.shape else values).astype(FLOAT64) * (rows / values.size)


def _sums_of_each(measured: Mapping[str, Tensor], rows: int, backend: Backend) -> Sums:
    return {name: _sum_over_rows(values, rows, backend) for name, values in measured.items()}


class Metric(NamedTuple):
    measure: Callable[..., Any]  #: of a batch's outputs and targets
    sums: Callable[[Any, int, Backend], Sums] = sums_of_mean  #: of what was measured, on so many rows
    result: Callable[[Sums, Tensor], Tensor] = mean_from  #: of the sums over all rows, and their number


def built_in_metrics(loss: Any) -> dict[str, Metric]:
    """By name. The loss may tell how accuracy must read the outputs."""
    loss = getattr(loss, "func", loss)  # of a functools.partial
    is_distance = loss in (losses.mse, losses.mae, losses.huber)
    right = functools.partial(hits, one_class=loss is losses.cross_entropy, estimates=is_distance)
    return {
        "accuracy": Metric(right, _sums_of_each, lambda sums, rows: accuracy_from(sums) / rows),
        "mae": Metric(losses.mae),
        "mse": Metric(losses.mse),
        "rmse": Metric(losses.mse, result=lambda sums, rows: sqrt(mean_from(sums, rows))),
    }


class Total:
    """The sums of one log during a pass over the rows. The first batch shows which sums there are."""

    def __init__(self, metric: Metric, backend: Backend) -> None:
        self.metric, self.backend = metric, backend
        self.sums: dict[str, Buffer] = {}

    def buffer(self, name: str) -> Buffer:
        if name not in self.sums:
            with using(tracer=None):  # it is state that outlives the step
                self.sums[name] = Buffer(filled((), 0, FLOAT64, self.backend))
        return self.sums[name]

    def add(self, measured: Any, rows: int) -> None:
        for name, value in self.metric.sums(measured, rows, self.backend).items():
            buffer = self.buffer(name)
            buffer.assign(buffer + value)

    def finish(self, rows: Tensor) -> Tensor:
        """The value for all rows. The next pass starts from zero."""
        result = self.metric.result(self.sums, rows)
        for buffer in self.sums.values():
            buffer.assign(0)
        return result
