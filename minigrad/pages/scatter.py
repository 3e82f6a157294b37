"""Which of the training rows a page draws beside the model's answers, and on which axes."""

from typing import Any

import numpy as np

from minigrad.autodiff.operands import CPU
from minigrad.pages.memory import PageModule
from minigrad.training.rows import Rows

MOST_POINTS = 1000
MOST_OUTPUTS = 5  # each takes two of the charts' colours


def describe(module: PageModule, rows: Rows, prediction: dict[str, Any]) -> dict[str, Any]:
    """The page reads the rows' inputs from the tables that it trains on. `truth` is their classes or targets."""
    chosen = np.linspace(0, len(rows) - 1, min(len(rows), MOST_POINTS)).round().astype(int)
    inputs = np.hstack([x[chosen].numpy().reshape(len(chosen), -1) for x in rows.inputs]).astype(float)
    targets = np.empty((len(chosen), 0)) if rows.targets is None else rows.targets[chosen].numpy()
    targets = targets.reshape(len(chosen), -1).astype(float)
    axes = [0, 1]
    if prediction["classes"] and targets.size:
        labels = targets.argmax(1) if targets.shape[1] > 1 else targets[:, 0].round().clip(0)  # -1 is the first class
        targets, axes = labels[:, None].astype(float), np.argsort(-_separation(inputs, labels))[:2].tolist()
    elif targets.shape[1] != len(prediction["targets"]):
        targets = targets[:, :0]
    return {
        "tables": [module.place(x.array, x.backend) for x in rows.inputs],
        "rows": chosen.tolist(),
        "total": len(rows),
        "truth": [module.place(column.copy(), CPU) for column in targets.T[:MOST_OUTPUTS]],
        "curves": min(len(prediction["targets"]), MOST_OUTPUTS),
        "axes": axes,
    }


def _separation(inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each column, the share of its variance that lies between the classes."""
    centred = inputs - inputs.mean(0)
    between = sum(np.mean(labels == label) * centred[labels == label].mean(0) ** 2 for label in np.unique(labels))
    return between / np.maximum(centred.var(0), np.finfo(float).tiny)
