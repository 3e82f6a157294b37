"""Accuracy, and running means. They are written in tensor ops, so they compile."""

import math
from collections.abc import Iterable, Mapping

from minigrad.autodiff import Tensor, abs, require, where, zeros
from minigrad.autodiff.mode import using
from minigrad.autodiff.operands import FLOAT32, FLOAT64, TensorLike, as_tensor, operand_for
from minigrad.autodiff.variable import Buffer
from minigrad.backends import Shape
from minigrad.losses import classified, paired, probabilities
from minigrad.nn.pooled import are_binary_logits, noted_class_axis

# How outputs and labels are to be read may show only in other rows, so each possible reading is counted.
RIGHT = "right"
GAIN = "gain if the outputs are probabilities"
NO_PROBABILITY = "outputs that are no probabilities"
RIGHT_CLASS = "right if each row has one class"
NOT_ONE_CLASS = "rows whose labels do not add up to one"
ROUNDING = 0.05  # by which a row of probabilities may miss a sum of one, as 0.33, 0.33, 0.33 does


def class_axis(outputs: Shape, labels: Shape, axis: int | None) -> int:
    """Where the classes lie: on `axis`, else on the loss's axis, else on 1 unless only the last fits the labels."""
    axis = noted_class_axis() if axis is None and len(outputs) > 2 else axis
    if axis is not None:
        return axis
    return -1 if labels == outputs[:-1] != outputs[:1] + outputs[2:] else 1


def hits(
    outputs: TensorLike,
    labels: TensorLike,
    *,
    axis: int | None = None,
    one_class: bool = False,
    estimates: bool = False,
) -> dict[str, Tensor]:
    """Which predictions are right, by each possible reading of the outputs. `accuracy_from` takes their means.

    The caller may know that each row has `one_class`, or that the outputs are `estimates` of the labels, not logits.
    """
    outputs = as_tensor(outputs)
    if outputs.dtype.kind != "f":
        predicted, wanted = paired(outputs.astype(FLOAT64), labels)
        return {RIGHT: predicted == wanted}
    labels = as_tensor(labels, backend=outputs.backend)
    axis = class_axis(outputs.shape, labels.shape, axis)
    if outputs.ndim < 2 or outputs.shape[axis] == 1:
        return _yes_or_no(outputs, labels, estimates)
    scores, labels, axis = classified(outputs.detach(), labels, axis)
    if labels.dtype.kind != "f":
        return {RIGHT: scores.argmax(axis) == labels}
    right_class = scores.argmax(axis) == labels.argmax(axis)
    if one_class or outputs.activation == "softmax":
        return {RIGHT: right_class}
    by_class = {RIGHT_CLASS: right_class, NOT_ONE_CLASS: abs(labels.sum(axis) - 1) > ROUNDING}
    return _yes_or_no(outputs, labels, estimates) | by_class


def _yes_or_no(outputs: Tensor, labels: TensorLike, estimates: bool) -> dict[str, Tensor]:
    scores, targets = paired(outputs.detach(), labels)
    wanted = probabilities(targets) > 0.5
    if estimates or outputs.activation == "sigmoid":
        return {RIGHT: (scores > 0.5) == wanted}
    right = (scores > 0) == wanted
    if are_binary_logits(outputs):
        return {RIGHT: right}
    gain = ((scores > 0.5) == wanted).astype(FLOAT32) - right.astype(FLOAT32)
    return {RIGHT: right, GAIN: gain, NO_PROBABILITY: (scores < 0) | (scores > 1)}


def accuracy_from(means: Mapping[str, Tensor]) -> Tensor:
    """The accuracy, from the means of `hits` over all rows."""
    right = means[RIGHT]
    if GAIN in means:
        right = where(means[NO_PROBABILITY] > 0, right, right + means[GAIN])
    if RIGHT_CLASS in means:
        right = where(means[NOT_ONE_CLASS] > 0, right, means[RIGHT_CLASS])
    return right


def accuracy(outputs: TensorLike, labels: TensorLike, *, axis: int | None = None) -> Tensor:
    """The share of right predictions.

    Scores of shape (n, classes) predict their largest. With one output a row, or with rows that have several labels or
    none, each output counts by itself: a logit predicts 1 above 0, and a result of `sigmoid` above 0.5. Other outputs
    that all lie from 0 to 1 are refused if the two readings differ. Integers and truth values are the predictions.
    The classes lie on `axis`: by default 1, or the last if only that fits the labels.

    >>> mg.metrics.accuracy([[2.0, 1.0], [0.0, 3.0]], [0, 0])
    tensor(0.5)
    """
    means = {name: values.astype(FLOAT32).mean() for name, values in hits(outputs, labels, axis=axis).items()}
    result = accuracy_from(means)
    if GAIN in means:
        for_logits = accuracy_from({name: mean for name, mean in means.items() if name != GAIN})
        require((result == for_logits) | (result != result), result, _ambiguous)
    return result


def _ambiguous(_: float) -> ValueError:
    return ValueError(
        "these outputs all lie from 0 to 1, so they may be probabilities or logits; "
        "pass the predictions: outputs > 0.5 for probabilities, or outputs > 0 for logits"
    )


class _RunningMeans:
    """The totals are float64 buffers, so an update can be compiled and keeps no gradient graph alive."""

    def __init__(self, names: Iterable[str]) -> None:
        self.totals = {name: Buffer(zeros((), FLOAT64)) for name in names}
        self.count = Buffer(zeros((), FLOAT64))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.result():.4g} over {self.count.item():,.10g} values>"

    def _add(self, totals: Mapping[str, Tensor], count: TensorLike) -> None:
        device = next(iter(totals.values())).device
        if device != self.count.device:
            with using(hook=None):
                for buffer in (*self.totals.values(), self.count):
                    buffer.convert(device)
        for name, total in totals.items():
            self.totals[name].assign(self.totals[name] + total)
        self.count.assign(self.count + count)

    def _total(self) -> Tensor:
        raise NotImplementedError

    def result(self) -> float:
        """The mean since the last `reset`, or NaN if there was nothing to measure."""
        count = self.count.item()
        return self._total().item() / count if count else math.nan

    def reset(self) -> None:
        for buffer in (*self.totals.values(), self.count):
            buffer.assign(0)


class Mean(_RunningMeans):
    """The running mean of every value given to `update`.

    >>> loss = mg.metrics.Mean()
    >>> loss.update(1.0, weight=3)
    >>> loss.update(5.0)
    >>> loss.result()
    2.0
    """

    def __init__(self) -> None:
        super().__init__(["values"])

    def _total(self) -> Tensor:
        return self.totals["values"]

    def update(self, values: TensorLike, weight: TensorLike = 1) -> None:
        """Count each value `weight` times. For a batch's mean loss, that is the number of its rows."""
        values = as_tensor(values, FLOAT64, self.count.backend).detach()
        weight = operand_for(values, weight)
        if weight.shape not in ((), values.shape):
            raise ValueError(f"weights of shape {weight.shape} do not fit values of shape {values.shape}")
        self._add({"values": (values * weight).sum()}, weight.sum() if weight.shape else weight * values.size)


class Accuracy(_RunningMeans):
    """The running `accuracy`, over all rows given to `update`. Outputs that all lie from 0 to 1 are probabilities.

    >>> right = mg.metrics.Accuracy()
    >>> right.update([[2.0, 1.0], [0.0, 3.0]], [0, 0])
    >>> right.result()
    0.5
    """

    def __init__(self) -> None:
        super().__init__([RIGHT, GAIN, NO_PROBABILITY, RIGHT_CLASS, NOT_ONE_CLASS])

    def _total(self) -> Tensor:
        return accuracy_from(self.totals)

    def update(self, outputs: TensorLike, labels: TensorLike, *, axis: int | None = None) -> None:
        found = hits(outputs, labels, axis=axis)
        count = found[RIGHT].size
        totals = {name: each.astype(FLOAT64).sum() * (count / max(each.size, 1)) for name, each in found.items()}
        totals.setdefault(NOT_ONE_CLASS, operand_for(totals[RIGHT], count))  # without it, RIGHT_CLASS would count
        self._add(totals, count)
