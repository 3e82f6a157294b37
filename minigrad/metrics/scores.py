"""Scores that need all rows at once. They are computed in NumPy, and leave out each target that is NaN."""

from typing import Any, NamedTuple

import numpy as np

from minigrad.autodiff import Tensor
from minigrad.autodiff.operands import TensorLike
from minigrad.losses import FOR_A_QUANTITY
from minigrad.metrics.means import ROUNDING, class_axis
from minigrad.nn.pooled import are_binary_logits, is_measuring

NAN = np.float64("nan")


def checked_weights(weights: Any, rows: int, name: str = "sample_weight") -> np.ndarray:
    """A float64 weight for each row."""
    weights = _array(weights, name).astype(np.float64)
    if weights.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"{name} needs one number for each of the {rows} rows, but its shape is {weights.shape}")
    weights = weights.reshape(rows)
    if (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
        raise ValueError(f"{name} has {weights[bad][0]} at row {bad.argmax()}; a weight is finite and at least 0")
    return weights


def _array(data: Any, name: str) -> np.ndarray:
    if is_measuring():
        raise ValueError(
            "auc, f1 and r2 need all rows, but a function of your own sees only a batch; pass the name, "
            "as in metrics=['f1'], or a functools.partial of mg.metrics.f1"
        )
    array = data.numpy() if isinstance(data, Tensor) else np.asarray(data)
    if array.dtype.kind in "SU":
        raise ValueError(f"{name} must be numbers, not text")
    return array if array.dtype.kind in "biu" else array.astype(np.float64)


class _Cases(NamedTuple):
    """What was predicted and what is true for each row, or each place in a row."""

    outputs: np.ndarray  #: (cases, columns); or (cases,) for predicted class numbers
    labels: np.ndarray  #: class numbers; or truth values like the outputs, if each column is a label by itself
    weights: np.ndarray  #: like the labels


def _cases(outputs: Any, labels: Any, sample_weight: Any, axis: int | None) -> _Cases:
    outputs, labels = _array(outputs, "outputs"), _array(labels, "labels").astype(np.float64)
    given = f"labels of shape {labels.shape} do not fit outputs of shape {outputs.shape}"
    if not outputs.ndim or not labels.ndim or len(outputs) != len(labels):
        raise ValueError(given)
    rows, are_predictions = len(labels), outputs.dtype.kind != "f"
    weights = np.ones(rows) if sample_weight is None else checked_weights(sample_weight, rows)
    if outputs.size == labels.size == rows:
        outputs, labels = outputs.reshape(rows) if are_predictions else outputs.reshape(rows, 1), labels.reshape(rows)
    elif are_predictions and outputs.shape == labels.shape and ((outputs > 1).any() or (labels > 1).any()):
        outputs, labels = outputs.ravel(), labels.ravel()
    else:
        axis = class_axis(outputs.shape, labels.shape, axis)
        labels = np.moveaxis(labels, axis, -1) if labels.shape == outputs.shape else labels
        outputs = np.moveaxis(outputs, axis, -1)
        if labels.shape not in (outputs.shape, outputs.shape[:-1], (*outputs.shape[:-1], 1)):
            raise ValueError(given)
        labels = labels.reshape(-1, outputs.shape[-1]) if labels.shape == outputs.shape else labels.ravel()
        outputs = outputs.reshape(-1, outputs.shape[-1])
    known = ~np.isnan(labels) if labels.ndim == 1 else ~np.isnan(labels).all(1)
    outputs, labels, weights = outputs[known], labels[known], weights.repeat(len(labels) // max(rows, 1))[known]

    if labels.ndim == 1 and outputs.shape[1:] != (1,):
        count = outputs.shape[1] if outputs.ndim == 2 else np.inf
        for numbers in (labels, outputs) if outputs.ndim == 1 else (labels,):
            if (bad := (numbers < 0) | (numbers >= count) | (numbers % 1 != 0)).any():
                raise ValueError(f"{numbers[bad][0]:g} is not the number of a class, from 0 to {count - 1}")
        return _Cases(outputs, labels.astype(np.int64), weights)
    if (bad := (labels < 0) | (labels > 1)).any():
        advice = f"pass predicted classes as integers; or {FOR_A_QUANTITY}"
        raise ValueError(f"target {labels[bad][0]:g} is not from 0 to 1; {advice}")
    labels = labels.reshape(outputs.shape)
    if not are_predictions and outputs.shape[1] > 1 and (abs(labels.sum(1) - 1) <= ROUNDING).all():
        return _Cases(outputs, labels.argmax(1), weights)
    return _Cases(outputs, labels > 0.5, weights[:, None] * ~np.isnan(labels))


def _are_probabilities(outputs: np.ndarray) -> bool:
    return bool(((outputs >= 0) & (outputs <= 1)).all())


def _predictions(given: Any, cases: _Cases, threshold: float | None) -> np.ndarray:
    """The class numbers or truth values that the outputs predict, in the shape of the labels."""
    outputs = cases.outputs
    if cases.labels.ndim == 1:
        return outputs.argmax(1) if outputs.ndim == 2 else outputs.astype(np.int64)
    if threshold is None:
        threshold = 0.5 if _are_probabilities(outputs) and not are_binary_logits(given) else 0
    return outputs > threshold


def auc(outputs: TensorLike, labels: TensorLike, *, sample_weight: Any = None, axis: int | None = None) -> np.float64:
    """The area under the ROC curve: the chance that a row of a class scores above another row. A tie counts half.

    With several classes or labels, it is the mean for each against the rest; class scores that are not probabilities
    pass through softmax. A class that no row has, or that all have, is left out. If none is left, the result is NaN.

    >>> float(mg.metrics.auc([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1]))
    0.75
    """
    scores, wanted, weights = _cases(outputs, labels, sample_weight, axis)
    if scores.ndim == 1:
        if (wanted > 1).any():
            raise ValueError("auc needs a score for each class, and not predicted class numbers")
        scores, wanted, weights = scores[:, None], wanted[:, None] == 1, weights[:, None]
    if wanted.ndim == 1:
        if not (_are_probabilities(scores) and (abs(scores.sum(1) - 1) < 1e-4).all()):
            scores = _log_odds(scores.astype(np.float64))
        wanted = wanted[:, None] == np.arange(scores.shape[1])
        weights = np.broadcast_to(weights[:, None], wanted.shape)
    if np.isnan(scores).any():
        return NAN
    areas = [area for area in map(_area, scores.T, wanted.T, weights.T) if area is not None]
    return np.float64(np.mean(areas)) if areas else NAN


def _log_odds(logits: np.ndarray) -> np.ndarray:
    """`log(p / (1 - p))` for each class. It ranks rows as `p` does, but `p` would round to 1 for a sure model."""
    nothing = np.full((len(logits), 1), -np.inf)
    with np.errstate(invalid="ignore"):
        logits = logits - logits.max(1, keepdims=True)
        before = np.logaddexp.accumulate(np.hstack([nothing, logits[:, :-1]]), 1)
        after = np.logaddexp.accumulate(np.hstack([nothing, logits[:, :0:-1]]), 1)[:, ::-1]
        return (logits - np.logaddexp(before, after)).round(12)  # so that a tie stays one in any order of the classes


def _area(scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray) -> float | None:
    ranks = np.unique(scores, return_inverse=True)[1]
    positives, negatives = np.bincount(ranks, weights * is_positive), np.bincount(ranks, weights * ~is_positive)
    pairs = positives.sum() * negatives.sum()
    return positives @ (negatives.cumsum() - negatives / 2) / pairs if pairs else None


def f1(
    outputs: TensorLike,
    labels: TensorLike,
    *,
    average: str = "auto",
    threshold: float | None = None,
    sample_weight: Any = None,
    axis: int | None = None,
) -> np.float64:
    """The harmonic mean of precision and recall: of class 1 if there are two classes, and else the "macro" average.

    `average` may also be "macro", "weighted" or "micro". Outputs are read as by `confusion_matrix`.

    >>> float(mg.metrics.f1([[2.0, 1.0], [0.0, 3.0], [0.0, 1.0]], [1, 1, 0]))
    0.5
    """
    if average not in ("auto", "macro", "weighted", "micro"):
        raise ValueError(f"average is 'auto', 'macro', 'weighted' or 'micro', not {average!r}")
    cases = _cases(outputs, labels, sample_weight, axis)
    if np.isnan(cases.outputs).any() or not cases.weights.any():
        return NAN
    predicted, wanted, weights = _predictions(outputs, cases, threshold), cases.labels, cases.weights
    if wanted.shape[1:] in ((), (1,)):
        predicted, wanted, weights = predicted.ravel(), wanted.ravel(), weights.ravel()
        classes = np.union1d(predicted, wanted)
        if average == "auto" and classes[-1] <= 1 and cases.outputs.shape[1:] <= (2,):
            predicted, wanted = predicted == 1, wanted == 1
        else:
            predicted, wanted = classes.searchsorted(predicted), classes.searchsorted(wanted)
    if wanted.dtype == bool:
        right, said, true = ((weights * each).sum(0) for each in (predicted & wanted, predicted, wanted))
    else:
        counted = (wanted, weights * (predicted == wanted)), (predicted, weights), (wanted, weights)
        right, said, true = (np.bincount(ids, counts, len(classes)) for ids, counts in counted)
    if average == "micro":
        right, said, true = right.sum(), said.sum(), true.sum()
    scores = 2 * right / np.where(said + true > 0, said + true, 1)
    return np.average(scores, weights=true if average == "weighted" and true.any() else None)


def confusion_matrix(
    outputs: TensorLike,
    labels: TensorLike,
    *,
    classes: int = 2,
    threshold: float | None = None,
    sample_weight: Any = None,
    axis: int | None = None,
) -> np.ndarray:
    """A NumPy array with, at `[i, j]`, the number of rows of class `i` that were predicted to be of class `j`.

    Scores for each class predict their largest, and integers are the predictions. Any other output predicts 1 above
    `threshold`: by default 0.5 if all lie from 0 to 1, and else 0. There are at least so many `classes`. With several
    labels a row, there is a matrix for each: (labels, 2, 2).

    >>> mg.metrics.confusion_matrix([0, 1, 1], [0, 0, 1]).tolist()
    [[1, 1], [0, 1]]
    """
    cases = _cases(outputs, labels, sample_weight, axis)
    if np.isnan(cases.outputs).any():
        raise ValueError("an output is NaN, which predicts no class")
    predicted, wanted = _predictions(outputs, cases, threshold).astype(np.int64), cases.labels.astype(np.int64)
    if wanted.ndim == 1:
        classes = max(classes, *cases.outputs.shape[1:], wanted.max(initial=0) + 1, predicted.max(initial=0) + 1)
    columns = wanted.shape[1] if wanted.ndim == 2 else 1
    counts = np.zeros((columns, classes, classes))
    np.add.at(counts, (np.arange(columns), wanted, predicted), cases.weights)
    return (counts[0] if columns == 1 else counts).astype(np.int64 if sample_weight is None else np.float64)


def r2(outputs: TensorLike, targets: TensorLike, *, sample_weight: Any = None) -> np.float64:
    """The share of the targets' variance that the outputs explain; with several outputs, the mean of their shares.

    Constant targets give 1 if they are met exactly, and else 0. A single row gives NaN.

    >>> float(mg.metrics.r2([1.0, 2.0, 4.0], [1.0, 2.0, 3.0]))
    0.5
    """
    found, wanted = _array(outputs, "outputs").astype(np.float64), _array(targets, "targets").astype(np.float64)
    if not found.ndim or (found.shape != wanted.shape and {found.shape[1:], wanted.shape[1:]} != {(), (1,)}):
        raise ValueError(f"targets of shape {wanted.shape} do not fit outputs of shape {found.shape}")
    if len(found) != len(wanted):
        raise ValueError(f"there are {len(wanted)} targets for {len(found)} outputs")
    rows = len(wanted)
    weights = np.ones(rows) if sample_weight is None else checked_weights(sample_weight, rows)
    if rows < 2:
        return NAN
    shares: list[Any] = []
    for guess, truth in zip(found.reshape(rows, -1).T, wanted.reshape(rows, -1).T, strict=True):
        counts = ~np.isnan(truth) & (weights > 0)
        if counts.any():
            guess, truth, weight = guess[counts], truth[counts], weights[counts]
            missed, spread = weight @ (truth - guess) ** 2, weight @ (truth - np.average(truth, weights=weight)) ** 2
            shares.append(1 - missed / spread if np.ptp(truth) else NAN if np.isnan(missed) else float(missed == 0))
    return np.float64(np.mean(shares)) if shares else NAN
