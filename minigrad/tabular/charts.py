"""The plots of a `Report`."""

from __future__ import annotations

import os
import warnings
from typing import TYPE_CHECKING

import matplotlib
import numpy as np

from minigrad import plots
from minigrad.data.text import MOST_CLASSES, MOST_COLUMNS, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from minigrad.tabular.report import Report

MOST_POINTS = 3000


def draw(report: Report, path: str | os.PathLike[str] | None) -> Figure:
    with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():  # a name may hold $ signs
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure, panels = plots.figure(3, shown=path is None)
        charts = (_confusion, _calibration) if report.class_names else (_answers, _residuals)
        for chart, axes in zip((*charts, _importance), panels, strict=True):
            chart(axes, report)
        return plots.finish(figure, path)


def _confusion(axes: Axes, report: Report) -> None:
    counts = report.confusion()
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    axes.set(title="Rows by true class and answer", xlabel="answer", ylabel=f"true {printable(report.target)}")
    axes.grid(visible=False)
    if len(counts) <= MOST_CLASSES:
        names = [printable(name, 16) for name in report.class_names]
        axes.set_xticks(range(len(names)), names, rotation=45 if len("".join(names)) > 40 else 0)
        axes.set_yticks(range(len(names)), names)
        for (true, answer), count in np.ndenumerate(counts):
            colour = "white" if shares[true, answer] > 0.5 else "black"
            axes.text(answer, true, f"{count:,}", ha="center", va="center", color=colour)


def _calibration(axes: Axes, report: Report) -> None:
    """Every probability of every class, in ten ranges. A bar is how far chance alone may move a dot."""
    chances, came_true = report.answers.ravel(), (report.y[:, None] == np.arange(len(report.class_names))).ravel()
    ranges = np.minimum(chances * 10, 9).astype(int)
    counts = np.bincount(ranges)
    said, happened = (np.bincount(ranges, values)[counts > 0] / counts[counts > 0] for values in (chances, came_true))
    axes.axline((0, 0), slope=1, color="grey", linewidth=1)
    reach = 2 * np.sqrt(said * (1 - said) / counts[counts > 0])
    axes.errorbar(said, happened, reach, fmt="o", elinewidth=1, ecolor="lightsteelblue")
    axes.set(xlim=(-0.05, 1.05), ylim=(-0.05, 1.05))
    axes.set(title="Calibration", xlabel="probability given to a class", ylabel="share that had that class")


def _dots(axes: Axes, across: np.ndarray, up: np.ndarray) -> None:
    shown = slice(None, None, 1 + len(up) // MOST_POINTS)
    axes.scatter(across[shown], up[shown], s=10, alpha=0.5, linewidths=0)


def _answers(axes: Axes, report: Report) -> None:
    _dots(axes, report.answers, report.y)
    axes.axline((report.y.mean(), report.y.mean()), slope=1, color="grey", linewidth=1)
    axes.set(title="Answers", xlabel="answer", ylabel=f"true {printable(report.target)}")


def _residuals(axes: Axes, report: Report) -> None:
    _dots(axes, report.answers, report.y - report.answers)
    axes.axhline(0, color="grey", linewidth=1)
    axes.set(title="Residuals", xlabel="answer", ylabel="true value less the answer")


def _importance(axes: Axes, report: Report) -> None:
    names = list(report.importance)[:MOST_COLUMNS]
    rises = [max(report.importance[name], 0) for name in names]
    axes.barh(range(len(names)), rises, tick_label=[printable(name, 24) for name in names])
    axes.invert_yaxis()
    axes.set(title="Columns that matter", xlabel=f"rise in {'log loss' if report.class_names else 'RMSE'} if shuffled")
