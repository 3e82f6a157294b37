"""From what is measured batch by batch to the value for all rows, whatever their order and the size of a batch.

Each log is a function of some named sums over rows. Sums can be added up over batches, and over processes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from minigrad import losses
from minigrad.autodiff import Tensor, sqrt, where
from minigrad.autodiff.mode import using
from minigrad.autodiff.operands import FLOAT64, TensorLike, as_tensor, filled, floating
from minigrad.autodiff.variable import Buffer
from minigrad.backends import Backend
from minigrad.metrics.means import accuracy_from, class_axis, hits
from minigrad.nn.pooled import Ratio, WeightedLoss, weighted_mean

Sums = Mapping[str, Tensor]

DISTANCES = (losses.mse, losses.mae, losses.huber)
KNOWN = "targets that are not NaN"


def sums_of_mean(measured: TensorLike, rows: int, backend: Backend) -> Sums:
    """For a batch's mean, a value for each of its rows, or a `WeightedLoss`."""
    if not isinstance(measured, WeightedLoss) or measured.size != 1:
        return {"rows": _sum_over_rows(measured, rows, backend)}
    sums = {"rows": _sum_over_rows(measured.rest, rows, backend)}
    for place, (total, weight) in enumerate(measured.ratios):
        sums |= {f"total {place}": total.detach().reshape(()), f"weight {place}": weight.detach()}
    return sums


def mean_from(sums: Sums, rows: Tensor) -> Tensor:
    places = range(sum(name.startswith("total") for name in sums))
    ratios = [Ratio(sums[f"total {place}"], sums[f"weight {place}"]) for place in places]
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


def _sums_of_term(measured: TensorLike, rows: int, backend: Backend) -> Sums:
    return {**sums_of_mean(measured, rows, backend), "count": filled((), rows, FLOAT64, backend)}


def _mean_of_term(sums: Sums, rows: Tensor) -> Tensor:
    return mean_from(sums, sums["count"]) if sums else rows * math.nan


#: For a term that an objective logs. It may do so for only some batches; with none, the log is NaN.
TERM = Metric(lambda: None, _sums_of_term, _mean_of_term)


def built_in_metrics(loss: Any) -> dict[str, Metric]:
    """By name. The loss may tell how accuracy must read the outputs. With no loss, targets may be NaN."""
    loss = getattr(loss, "func", loss)  # of a functools.partial
    right = functools.partial(hits, one_class=loss is losses.cross_entropy, estimates=loss in DISTANCES)
    mae, mse = (functools.partial(_known_error, each) if loss is None else each for each in (losses.mae, losses.mse))
    return {
        "accuracy": Metric(_known_hits if loss is None else right, _sums_of_each, _accuracy_from),
        "mae": Metric(mae),
        "mse": Metric(mse),
        "rmse": Metric(mse, result=lambda sums, rows: sqrt(mean_from(sums, rows))),
    }


def _known_error(loss: Callable[..., Tensor], outputs: Tensor, targets: Tensor) -> Tensor:
    errors = loss(outputs, targets, reduction="none")
    known = (targets == targets).reshape(errors.shape)
    return weighted_mean(where(known, errors, 0).sum(), known.astype(errors.dtype).sum())


def _known_hits(outputs: Tensor, targets: Tensor, axis: int | None = None) -> dict[str, Tensor]:
    if targets.dtype.kind != "f":
        return hits(outputs, targets, axis=axis)
    known = targets == targets
    found = {KNOWN: known}
    for name, values in hits(outputs, where(known, targets, 0), axis=axis).items():
        mask = known if known.size == values.size else known.max(class_axis(outputs.shape, targets.shape, axis))
        found[name] = where(mask.reshape(values.shape), values, 0)
    return found


def _accuracy_from(sums: Sums, rows: Tensor) -> Tensor:
    return accuracy_from(sums) / sums.get(KNOWN, rows)


class Total:
    """The sums of one log during a pass over the rows. The first batch shows which sums there are."""

    def __init__(self, metric: Metric, backend: Backend) -> None:
        self.metric, self.backend = metric, backend
        self.sums: dict[str, Buffer] = {}

    def buffer(self, name: str) -> Buffer:
        if name not in self.sums:
            with using(hook=None):  # it is state that outlives the step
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
