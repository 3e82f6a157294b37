"""`Report`: a model's scores beside a baseline's, as numbers, as text and as plots."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

import minigrad as mg
from minigrad.data.text import MOST_CLASSES, MOST_COLUMNS, aligned, brief, counted, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEVEL = 0.9  # of the intervals that are scored and written
TITLES = {"log_loss": "log loss", "auc": "AUC", "rmse": "RMSE", "mae": "MAE", "r2": "R2"}


def _losses(y: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Each row's squared error or log loss. A class that the model lacks (-1) has none."""
    if answers.ndim == 1:
        return (answers - y) ** 2
    known = np.flatnonzero(y >= 0)
    return -np.log(np.maximum(answers[known, y[known]], 1e-15))


def error_of(y: np.ndarray, answers: np.ndarray) -> float:
    """The RMSE of numbers, or the log loss of probabilities."""
    return float(_losses(y, answers).mean() ** (0.5 if answers.ndim == 1 else 1))


def _scores(y: np.ndarray, answers: np.ndarray) -> dict[str, float]:
    error = error_of(y, answers)
    if answers.ndim == 1:
        r2 = round(float(1 - error**2 / y.var()), 6) + 0.0 if np.ptp(y) else np.nan
        return {"rmse": error, "mae": float(np.abs(answers - y).mean()), "r2": r2}
    scores = {"accuracy": float(np.mean(answers.argmax(axis=1) == y)), "log_loss": error}
    if answers.shape[1] == 2 and set(y.tolist()) == {0, 1}:
        scores["auc"] = float(mg.metrics.auc(answers[:, 1], y))
    return scores


class Report(dict[str, float]):
    """From the name of a score to its value. Printed, it also shows the baseline, the errors and what matters.

    Classes have `"accuracy"`, `"log_loss"` and, if there are two, `"auc"`. Numbers have `"rmse"`, `"mae"`, `"r2"` and,
    from `evaluate`, the `"coverage"` of the 90% intervals. `baseline` has the scores of training's mean or shares.
    """

    def __init__(
        self, model: Any, y: np.ndarray, answers: np.ndarray, find_importance: Callable[[], dict[str, float]]
    ) -> None:
        super().__init__(_scores(y, answers))
        self.target, self.class_names, self.y, self.answers = model.target, model.class_names, y, answers
        self.intervals, self._baseline_answers = model.intervals, np.broadcast_to(model.baseline, answers.shape)
        self.baseline = _scores(y, self._baseline_answers)
        self._find_importance = find_importance

    @cached_property
    def importance(self) -> dict[str, float]:
        return self._find_importance()

    def confusion(self) -> np.ndarray:
        """How many rows of each true class (down) got each answer (across)."""
        known = self.y >= 0
        return mg.metrics.confusion_matrix(self.answers[known], self.y[known])

    def plot(self, path: str | os.PathLike[str] | None = None) -> Figure:
        """Draw the errors, the calibration or residuals, and the columns that matter; return matplotlib's figure."""
        from minigrad.tabular.charts import draw

        return draw(self, path)

    def __repr__(self) -> str:
        return f"Report on {counted(len(self.y), 'row')}; print it for more\n{self._scores_table()}"

    def _scores_table(self) -> str:
        scores = [[TITLES.get(name, name), brief(self[name]), brief(value)] for name, value in self.baseline.items()]
        baseline = "always the commonest" if self.class_names else "always the mean"
        return aligned([["", "model", baseline], *scores])

    def __str__(self) -> str:
        error = "log_loss" if self.class_names else "rmse"
        parts = [self._scores_table()]
        gains = _losses(self.y, self._baseline_answers) - _losses(self.y, self.answers)
        if gains.mean() <= 2 * gains.std() / np.sqrt(len(gains)):
            parts.append("These rows do not show that the model is better than that baseline.")
        parts.append(self._mistakes() if self.class_names else self._residuals())
        rises = [[printable(name), f"+{brief(rise)}"] for name, rise in self.importance.items() if rise > 0]
        if rises:
            title = f"Columns that matter most, by the rise in {TITLES[error]} when each is shuffled:"
            parts.append(f"{title}\n{aligned(rises[:MOST_COLUMNS])}")
        return "\n\n".join(parts)

    def _mistakes(self) -> str:
        counts, names = self.confusion(), [printable(name, 16) for name in self.class_names]
        new = int(np.sum(self.y < 0))
        note = f"\n{new:,} more rows have a class that training lacked; they count as wrong." if new else ""
        if len(names) <= MOST_CLASSES:
            rows = [[name, *(f"{count:,}" for count in row)] for name, row in zip(names, counts, strict=True)]
            return f"Rows by true class (down) and answer (across):\n{aligned([['', *names], *rows])}{note}"
        np.fill_diagonal(counts, 0)
        worst = zip(*np.unravel_index(np.argsort(-counts, axis=None)[:MOST_CLASSES], counts.shape), strict=True)
        rows = [[names[true], names[answer], f"{counts[true, answer]:,}"] for true, answer in worst]
        rows = [["true", "answer", "rows"], *(row for row in rows if row[2] != "0")]
        return f"The commonest mistakes:\n{aligned(rows)}{note}"

    def _residuals(self) -> str:
        residuals = np.quantile(self.y - self.answers, [0, 0.05, 0.25, 0.5, 0.75, 0.95, 1])
        table = aligned([["least", "5%", "25%", "median", "75%", "95%", "most"], list(map(brief, residuals))])
        low, high = self.intervals.around(self.answers, LEVEL)
        reach = f"A {LEVEL:.0%} interval is typically the answer +/- {brief(np.median((high - low).numpy()) / 2)}"
        held = f"; they hold {self['coverage']:.1%} of the true values" if "coverage" in self else ""
        return f"Residuals, the true value less the answer:\n{table}\n{reach}{held}."
