"""scikit-learn's multi-layer perceptrons, trained by minigrad."""

from minigrad.extras import require

require("sklearn", "scikit-learn")

from minigrad.sklearn.estimators import MLPClassifier, MLPRegressor  # noqa: E402

__all__ = ["MLPClassifier", "MLPRegressor"]
