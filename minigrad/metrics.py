"""Measures of a model, and running means of them for loops of one's own."""

import math

from minigrad.autodiff import Tensor, zeros
from minigrad.autodiff.mode import using
from minigrad.autodiff.operands import FLOAT32, FLOAT64, TensorLike, as_tensor, operand_for
from minigrad.autodiff.variable import Buffer
from minigrad.losses import classified, paired, probabilities

__all__ = ["Accuracy", "Mean", "accuracy"]


def correct(outputs: TensorLike, labels: TensorLike) -> Tensor:
    """Whether each prediction is right."""
    outputs = as_tensor(outputs).detach()
    if outputs.dtype.kind != "f":
        predicted, wanted = paired(outputs.astype(FLOAT64), labels)
        return predicted == wanted
    if outputs.shape[1:] in ((), (1,)):
        logits, targets = paired(outputs, labels)
        return (logits > 0) == (probabilities(targets) > 0.5)
    logits, labels, axis = classified(outputs, labels)
    return logits.argmax(axis) == (labels.argmax(axis) if labels.dtype.kind == "f" else labels)


def accuracy(outputs: TensorLike, labels: TensorLike) -> Tensor:
    """The share of right predictions.

    Scores of shape (n, classes) predict their largest. One logit a row, (n,) or (n, 1), predicts 1 if it is positive.
    Integer outputs are the predicted classes themselves.

    >>> mg.metrics.accuracy([[2.0, 1.0], [0.0, 3.0]], [0, 0])
    tensor(0.5)
    """
    return correct(outputs, labels).astype(FLOAT32).mean()


class _RunningMean:
    """The totals are float64 buffers, so an update can be compiled and keeps no gradient graph alive."""

    def __init__(self) -> None:
        self.total = Buffer(zeros((), FLOAT64))
        self.count = Buffer(zeros((), FLOAT64))

    def _add(self, values: Tensor, weight: TensorLike) -> None:
        if values.backend is not self.total.backend:
            with using(tracer=None):
                self.total.convert(values.device)
                self.count.convert(values.device)
        values = values.detach().astype(FLOAT64)
        weight = operand_for(values, weight)
        if weight.shape not in ((), values.shape):
            raise ValueError(f"weights of shape {weight.shape} do not fit values of shape {values.shape}")
        self.total.assign(self.total + (values * weight).sum())
        self.count.assign(self.count + (weight.sum() if weight.shape else weight * values.size))

    def result(self) -> float:
        """The mean since the last `reset`, or NaN if there was nothing to measure."""
        count = self.count.item()
        return self.total.item() / count if count else math.nan

    def reset(self) -> None:
        self.total.assign(0)
        self.count.assign(0)


class Mean(_RunningMean):
    """The running mean of every value given to `update`.

    >>> loss = mg.metrics.Mean()
    >>> loss.update(1.0, weight=3)
    >>> loss.update(5.0)
    >>> loss.result()
    2.0
    """

    def update(self, values: TensorLike, weight: TensorLike = 1) -> None:
        """Count each value `weight` times. For a batch's mean loss, that is the number of its rows."""
        self._add(as_tensor(values, FLOAT64, self.total.backend), weight)


class Accuracy(_RunningMean):
    """The running `accuracy`, over all rows given to `update`.

    >>> right = mg.metrics.Accuracy()
    >>> right.update([[2.0, 1.0], [0.0, 3.0]], [0, 0])
    >>> right.result()
    0.5
    """

    def update(self, outputs: TensorLike, labels: TensorLike) -> None:
        self._add(correct(outputs, labels), 1)
