"""Charts with matplotlib, which is imported on first use. No screen is needed."""

from __future__ import annotations

import functools
import os
import sys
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
    """Save the figure if there is a `path`. Show it if it was made to be shown, or say why it cannot be."""
    if path is not None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=120)
    if figure.canvas.manager is not None:
        from matplotlib import pyplot

        if reason := why_no_window():
            print(f"The plot is not shown, as {reason}. To save it, pass a path.", file=sys.stderr)
            pyplot.close(figure)
        elif figure.canvas.required_interactive_framework:
            pyplot.show()
        elif "inline" in pyplot.get_backend():
            vars(figure)["_repr_mimebundle_"] = functools.partial(_close_once_shown, figure)
    return figure


def _close_once_shown(figure: Figure, **_: object) -> None:
    """A notebook shows a cell's value, and then each figure that is still open. It calls this for either."""
    from matplotlib import pyplot

    pyplot.close(figure)


def why_no_window() -> str:
    """Why matplotlib can only write files here; empty if it has a screen or a notebook."""
    from matplotlib import backends, pyplot

    backend = pyplot.get_backend().lower()
    if backend not in backends.backend_registry.list_builtin(backends.BackendFilter.NON_INTERACTIVE):
        return ""
    if os.getenv("MPLBACKEND"):
        return f"MPLBACKEND chooses {backend}, which only writes files"
    if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
        return "there is no display (DISPLAY is not set)"
    return f"matplotlib is using {backend}, which only writes files (windows need a display, and tkinter or PyQt6)"
