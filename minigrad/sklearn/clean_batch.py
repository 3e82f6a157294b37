"""A quick check of a batch for `partial_fit`. scikit-learn's checks take several times as long as a small step."""

import sys
from typing import Any

import numpy as np
from sklearn.base import is_classifier


def clean_batch(estimator: Any, x: Any, y: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """`x` and `y` as scikit-learn would convert them, if both are plain data that a fitted estimator surely accepts.

    None leaves the batch to scikit-learn, and with it every other conversion, warning and error.
    """
    if not _has_the_columns(estimator, x) or not (type(y) in (np.ndarray, list) or _is_pandas(y, "Series")):
        return None
    try:
        x, y = np.asarray(x), np.asarray(y)
    except ValueError:  # ragged lists
        return None
    if y.ndim != 1 or not len(y) or x.shape != (len(y), getattr(estimator, "n_features_in_", None)):
        return None
    x = x.astype(np.float64) if x.dtype.kind in "iu" else x
    targets = _one_hot(estimator, y) if is_classifier(estimator) else y if _is_finite_floats(y) else None
    return (x, targets) if targets is not None and _is_finite_floats(x) else None


def _has_the_columns(estimator: Any, x: Any) -> bool:
    """Whether `x` is a frame with the names that the estimator was fitted on, or neither has names."""
    is_frame = _is_pandas(x, "DataFrame")
    if hasattr(estimator, "feature_names_in_"):
        return is_frame and x.columns.tolist() == estimator.feature_names_in_.tolist()
    return x.columns.dtype.kind == "i" if is_frame else type(x) in (np.ndarray, list)


def _is_pandas(data: Any, kind: str) -> bool:
    return type(data) is getattr(sys.modules.get("pandas"), kind, None)


def _is_finite_floats(array: np.ndarray) -> bool:
    return array.dtype in (np.float32, np.float64) and bool(np.isfinite(array).all())


def _one_hot(estimator: Any, labels: np.ndarray) -> np.ndarray | None:
    classes, target_type = estimator._label_binarizer.classes_, estimator._label_binarizer.y_type_
    is_one_of_several = target_type in ("binary", "multiclass") and len(classes) > 1
    is_comparable = labels.dtype.kind == classes.dtype.kind and labels.dtype.kind in "biufU"
    if estimator.warm_start or not (is_one_of_several and is_comparable):
        return None
    hits = labels[:, None] == classes
    if np.count_nonzero(hits) != len(labels):
        return None
    return hits[:, 1:] if len(classes) == 2 else hits
