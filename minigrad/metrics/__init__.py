"""Measures of a model, and running means of them for loops of one's own. Outputs come first, as in a loss."""

from minigrad.metrics.means import Accuracy, Mean, accuracy
from minigrad.metrics.scores import auc, confusion_matrix, f1, r2

__all__ = ["Accuracy", "Mean", "accuracy", "auc", "confusion_matrix", "f1", "r2"]
