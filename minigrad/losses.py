"""Losses. Each gives the mean unless `reduction` is "sum" or "none", and none broadcasts its targets."""

from typing import Any

from minigrad.autodiff import Tensor, abs, log_softmax, maximum, minimum, require, where
from minigrad.autodiff.core import attach
from minigrad.autodiff.formulas import ON_TENSORS, Ops, Values, formula
from minigrad.autodiff.operands import (
    FLOAT32,
    FLOAT64,
    TensorLike,
    as_tensor,
    floating,
    on_device_of,
    operand_for,
    promote,
)
from minigrad.autodiff.ops.arithmetic import chain
from minigrad.autodiff.ops.probabilities import log_probabilities
from minigrad.backends import Shape
from minigrad.nn.checks import amount_of, indices_of
from minigrad.nn.pooled import note_binary_logits, note_class_logits, summed, weighted_mean

__all__ = ["binary_cross_entropy", "cross_entropy", "huber", "mae", "mse"]

FOR_A_QUANTITY = 'to predict a quantity, use loss=mg.losses.mse and metrics=[mg.losses.mae, "r2"]'


def _fitted(targets: Tensor, shape: Shape, outputs: Tensor) -> Tensor:
    """The targets in the shape wanted. (n,) and (n, 1) both mean one target a row; nothing else is adapted."""
    if targets.shape == shape:
        return targets
    if {targets.shape, shape} != {shape[:1], (*shape[:1], 1)}:
        found = f"targets of shape {targets.shape} do not fit outputs of shape {outputs.shape}"
        if len(shape) == 2 and targets.shape in (shape[:1], (shape[0], 1)):
            found += "; for class labels use mg.losses.cross_entropy, or else give the last layer one output"
        elif len(outputs.shape) == 1 and targets.shape[:1] == outputs.shape:
            found += "; the outputs come first, and then the targets"
        raise ValueError(found)
    return targets.reshape(shape)


def paired(outputs: TensorLike, targets: TensorLike) -> tuple[Tensor, Tensor]:
    """Outputs, and targets of the same shape, dtype and device."""
    outputs = floating(outputs)
    return outputs, _fitted(as_tensor(operand_for(outputs, targets), outputs.dtype), outputs.shape, outputs)


def _error(predictions: TensorLike, targets: TensorLike) -> Tensor:
    """`predictions - targets`. Tensors that float32 could round, such as large whole numbers, meet in float64."""
    predictions = as_tensor(predictions)
    could_round = isinstance(targets, Tensor) and not (_fits_float32(predictions) and _fits_float32(targets))
    if predictions.dtype is FLOAT64 or not could_round:
        predictions, targets = paired(predictions, targets)
        return predictions - targets
    wide, targets = paired(predictions.astype(FLOAT64), targets)
    return (wide - targets).astype(FLOAT32)


def _fits_float32(x: Tensor) -> bool:
    return x.dtype is FLOAT32 or x.dtype.itemsize < 4


def classified(logits: TensorLike, labels: TensorLike, axis: int = 1) -> tuple[Tensor, Tensor, int]:
    """Logits, checked labels and the axis of the classes. Labels are int64, or float if they are probabilities."""
    logits = floating(logits)
    labels = on_device_of(logits, labels)
    if not logits.shape:
        raise ValueError("logits need an axis of classes, but these have shape ()")
    if len(logits.shape) == 1 and axis == 1:
        axis = 0
    if not -len(logits.shape) <= axis < len(logits.shape):
        raise ValueError(f"logits of shape {logits.shape} have no axis {axis}")
    axis %= len(logits.shape)
    classes = logits.shape[axis]
    if labels.shape == logits.shape and classes > 1:
        return logits, probabilities(labels.astype(logits.dtype)), axis

    def error(label: Any) -> ValueError:
        found = f"label {label} is not one of the {classes} classes, which run from 0 to {classes - 1}"
        advice = "number the classes from 0, and give the last layer an output for each"
        return ValueError(f"{found}; {FOR_A_QUANTITY if label % 1 else advice}")

    shape = logits.shape[:axis] + logits.shape[axis + 1 :]
    if labels.shape == logits.shape[:-1] != shape:
        found = f"targets of shape {labels.shape} do not fit outputs of shape {logits.shape}"
        advice = "pass axis=-1, or to fit, loss=functools.partial(mg.losses.cross_entropy, axis=-1)"
        raise ValueError(f"{found}, with the classes on axis {axis}; if they are on the last, {advice}")
    labels = _fitted(labels, shape, logits)
    return logits, indices_of(labels, classes, error), axis


def probabilities(targets: Tensor) -> Tensor:
    """The targets, which must be from 0 to 1."""
    require((targets >= 0) & (targets <= 1), targets, _not_a_probability)
    return targets


def _not_a_probability(target: float) -> ValueError:
    advice = "" if target % 1 else "for three classes or more, use mg.losses.cross_entropy and an output for each; "
    return ValueError(f"target {target} is not from 0 to 1, so it is no class's probability; {advice}{FOR_A_QUANTITY}")


def _reduce(losses: Tensor, reduction: str, weight: Tensor | None = None) -> Tensor:
    if reduction == "mean":
        return losses.sum() / losses.size if weight is None else weighted_mean(losses.sum(), weight)
    if reduction not in ("sum", "none"):
        raise ValueError(f"reduction is 'mean', 'sum' or 'none', not {reduction!r}")
    return summed(losses.sum()) if reduction == "sum" else losses


def cross_entropy(
    logits: TensorLike,
    labels: TensorLike,
    *,
    axis: int = 1,
    weight: TensorLike = None,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> Tensor:
    """`-log(softmax(logits)[label])`, for logits of shape (n, classes, ...) and labels of shape (n, ...).

    The classes lie on `axis`, so logits of shape (n, time, classes) need `axis=-1`.
    Labels of the logits' own shape are read as probabilities. `label_smoothing` spreads that fraction of each target
    evenly over the classes. `weight` has a factor for each class. The mean then divides by the labels' total weight,
    unless that is zero; for probabilities it still divides by the number of rows.

    >>> mg.losses.cross_entropy([[0.0, 0.0]], [1])
    tensor(0.6931472)
    """
    logits, labels, axis = classified(logits, labels, axis)
    note_class_logits(logits, axis)
    if logits.activation == "softmax":
        raise ValueError("cross_entropy takes logits and applies softmax itself; remove the model's last softmax")
    classes = logits.shape[axis]
    hard = labels.dtype.kind != "f"
    if hard and weight is None and not label_smoothing and reduction == "mean":
        return _mean_surprise(logits, labels, axis)
    across = (classes, *[1] * (len(logits.shape) - axis - 1))
    targets, total_weight = _hits(ON_TENSORS, labels, logits.shape, axis) if hard else labels, None
    surprise = 0 - log_softmax(logits, axis)  # not negated, which would make a perfect score -0.0
    if weight is not None:
        weight = as_tensor(operand_for(logits, weight), logits.dtype)
        if weight.shape != (classes,):
            raise ValueError(f"class weights of shape {weight.shape} do not fit logits of shape {logits.shape}")
        require(weight >= 0, weight, lambda value: ValueError(f"a class weight is 0 or more, not {value}"))
        surprise = chain(surprise, weight.reshape(across))
        total_weight = where(targets, weight.reshape(across), 0).sum() if hard else None
    losses = (where(targets, surprise, 0) if hard else chain(targets, surprise)).sum(axis)
    if label_smoothing:
        spread = amount_of("label_smoothing", label_smoothing, 1)
        losses = losses * (1 - spread) + surprise.sum(axis) * (spread / classes)
    return _reduce(losses, reduction, total_weight)


def _hits(ops: Ops, labels: Values, shape: Shape, axis: int) -> Values:
    """For logits of this shape, which of them belong to their row's label."""
    classes = ops.positions(shape[axis], labels).reshape(shape[axis], *[1] * (len(shape) - axis - 1))
    return labels.reshape(*shape[:axis], 1, *shape[axis + 1 :]) == classes


@formula
def _mean_surprise(ops: Ops, logits: Values, labels: Values, axis: int) -> tuple[Any, ...]:
    """The usual case of `cross_entropy`. Its gradient in closed form takes a third of the ops."""
    log_p, hits, rows = log_probabilities(ops, logits, (axis,)), _hits(ops, labels, logits.shape, axis), labels.size
    total = ops.quick_sum(ops.where(hits, log_p, 0), tuple(range(log_p.ndim)), False)
    return (0 - total) / rows, lambda g, y: ops.chain(ops.exp(log_p) - hits.astype(log_p.dtype), g / rows)


def binary_cross_entropy(logits: TensorLike, targets: TensorLike, *, reduction: str = "mean") -> Tensor:
    """`-t log(p) - (1 - t) log(1 - p)` with `p = sigmoid(logits)`, for targets from 0 to 1 of the logits' shape.

    >>> mg.losses.binary_cross_entropy([-100.0], [1])
    tensor(100.)
    """
    z, t = paired(logits, targets)
    if z.activation == "sigmoid":
        raise ValueError("binary_cross_entropy takes logits and applies sigmoid itself; remove the last sigmoid")
    note_binary_logits(z)
    return _reduce(_binary_surprise(z, probabilities(t)), reduction)


@formula
def _binary_surprise(ops: Ops, z: Values, t: Values) -> tuple[Any, ...]:
    positive = z > 0  # on each side of zero, the form in which nothing cancels
    odds, miss = ops.exp(ops.where(positive, -z, z)), ops.where(positive, 1 - t, -t)

    def rule(g: Values, y: Values) -> Values:
        doubt = odds / (1 + odds)
        return ops.chain(g, miss + ops.where(positive, -doubt, doubt))

    return ops.log1p(odds) + ops.chain(miss, z), rule


def mse(predictions: TensorLike, targets: TensorLike, *, reduction: str = "mean") -> Tensor:
    """The squared error, `(predictions - targets) ** 2`.

    >>> mg.losses.mse([[1.0], [5.0]], [1.0, 2.0])
    tensor(4.5)
    """
    error = _error(predictions, targets)
    return _mean_square(error) if reduction == "mean" and error.size else _reduce(error * error, reduction)


@formula
def _mean_square(ops: Ops, error: Values) -> tuple[Any, ...]:
    total = ops.quick_sum(error * error, tuple(range(error.ndim)), False)
    return total / error.size, lambda g, y: ops.chain(error, g * (2 / error.size))


def mae(predictions: TensorLike, targets: TensorLike, *, reduction: str = "mean") -> Tensor:
    """The absolute error, `abs(predictions - targets)`.

    >>> mg.losses.mae([1.0, 5.0], [1.0, 2.0])
    tensor(1.5)
    """
    return _reduce(abs(_error(predictions, targets)), reduction)


def huber(predictions: TensorLike, targets: TensorLike, *, delta: float = 1.0, reduction: str = "mean") -> Tensor:
    """`error ** 2 / 2` for errors up to `delta`, and `delta * (abs(error) - delta / 2)` beyond.

    >>> mg.losses.huber([0.5, 3.0], [0.0, 0.0], reduction="none")
    tensor([0.125, 2.5  ])
    """
    if not delta > 0:
        raise ValueError(f"delta must be above 0, not {delta!r}")
    error = _error(predictions, targets)
    slope = minimum(maximum(error, -delta), delta)
    rules = (lambda g, y: chain(g, slope), lambda g, y: chain(g, abs(error - slope)))
    return _reduce(attach(slope * (error - slope * 0.5), promote(error, delta), rules), reduction)
