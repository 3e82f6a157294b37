"""A quick check of a batch for `partial_fit`. scikit-learn's checks take several times as long as a small step."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier


def clean_targets(estimator: Any, x: Any, y: Any) -> np.ndarray | None:
    """`y` as scikit-learn would encode it, if both are plain arrays that a fitted estimator surely accepts.

    None leaves the batch to scikit-learn, and with it every conversion, warning and error.
    """
    if type(x) is not np.ndarray or type(y) is not np.ndarray or y.ndim != 1 or not len(y):
        return None
    if x.shape != (len(y), getattr(estimator, "n_features_in_", None)) or hasattr(estimator, "feature_names_in_"):
        return None
    if not _is_finite_floats(x):
        return None
    if is_classifier(estimator):
        return _one_hot(estimator, y)
    return y if _is_finite_floats(y) else None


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
