"""Charts with matplotlib, which is imported on first use. No screen is needed."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PANEL_INCHES = (5.6, 3.8)
FEW_POINTS = 30  # a curve this short gets a dot at each value, so that even one value shows
WIDE_RANGE = 100  # a loss that falls by more than this factor gets a logarithmic axis


def figure(panels: int = 1, shown: bool = False) -> tuple[Figure, list[Axes]]:
    """A figure and its row of panels. Only one that is to be `shown` is handed to pyplot, which keeps it alive."""
    width, height = PANEL_INCHES
    if shown:
        from matplotlib import pyplot

        result = pyplot.figure(figsize=(width * panels, height), layout="constrained")
    else:
        from matplotlib.figure import Figure

        result = Figure(figsize=(width * panels, height), layout="constrained")
    row = list(result.subplots(1, panels, squeeze=False)[0])
    for axes in row:
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_axisbelow(True)
        axes.grid(alpha=0.3)
    return result, row


def curves(axes: Axes, values: Mapping[str, Sequence[float]], name: str) -> None:
    """Draw labelled curves of the quantity `name`, each with one value an epoch."""
    for label, curve in values.items():
        axes.plot(range(1, len(curve) + 1), curve, marker="." if len(curve) <= FEW_POINTS else "", label=label)
    every = [value for curve in values.values() for value in curve]
    if name == "loss" and 0 < min(every, default=0) * WIDE_RANGE < max(every, default=0):
        axes.set_yscale("log")
    axes.set_xlabel("epoch")
    axes.set_ylabel(name, parse_math=False)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    if len(values) > 1:
        axes.legend(frameon=False)


def finish(figure: Figure, path: str | os.PathLike[str] | None = None) -> Figure:
    """Save the figure if there is a `path`, and show it if it was made to be shown and there is somewhere to."""
    if path is not None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=120)
    if figure.canvas.manager is not None:
        from matplotlib import pyplot

        if figure.canvas.required_interactive_framework:
            pyplot.show()
        elif pyplot.get_backend() == "agg":  # no screen; a notebook shows and closes its figures by itself
            pyplot.close(figure)
    return figure
