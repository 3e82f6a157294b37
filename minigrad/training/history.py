"""What `fit` returns."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from minigrad import plots
from minigrad.data.text import GAP, aligned, brief, counted, ends, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Logs = dict[str, float]  # one epoch's loss and metrics, by name

VALIDATION = "val_"  # begins the name of everything that is measured on the validation rows


class History(dict[str, list[float]]):
    """From a name such as `"loss"`, `"accuracy"` or `"val_loss"` to its value in each epoch, for all rows.

    >>> history = mg.History(loss=[0.9, 0.5], val_loss=[1.0, 0.7])
    >>> history.epochs, history.logs(2)
    (2, {'loss': 0.5, 'val_loss': 0.7})
    >>> history
    History of 2 epochs
      epoch  loss  val_loss
      1       0.9         1
      2       0.5       0.7
    """

    compiled = False  #: whether the steps ran as machine code

    def __repr__(self) -> str:
        """A table of the first and last epochs."""
        count = max(map(len, self.values()), default=0)
        rows = [["epoch", *(printable(str(name)) for name in self)]]
        for place in ends(count, 2):
            if place is None:
                rows.append([GAP] * len(rows[0]))
            else:
                rows.append([str(place + 1), *(brief(log[place]) if place < len(log) else "" for log in self.values())])
        return f"History of {counted(count, 'epoch')}\n{aligned(rows)}"

    @property
    def epochs(self) -> int:
        """How many epochs were finished."""
        return len(self["loss"])

    def logs(self, epoch: int) -> Logs:
        """The values of one epoch, counted from 1."""
        return {name: values[epoch - 1] for name, values in self.items()}

    def _fill(self, names: Sequence[str], epochs: int) -> None:
        """Add any of these names that is new. Any other has NaN up to so many epochs, as new ones have so far."""
        for name in names:
            self.setdefault(name, [math.nan] * self.epochs)
        for name in self.keys() - names:
            self[name] += [math.nan] * (epochs - len(self[name]))

    def charts(self) -> dict[str, dict[str, list[float]]]:
        """For the loss and each metric, its training curve and any validation curve."""
        charts: dict[str, dict[str, list[float]]] = {}
        for name, values in self.items():
            plain = name.removeprefix(VALIDATION)
            charts.setdefault(plain, {})["training" if name == plain else "validation"] = values
        return charts

    def plot(self, path: str | os.PathLike[str] | None = None) -> Figure:
        """Draw the loss and each metric by epoch, and return matplotlib's figure.

        With a `path` the picture is saved there. Without, it is shown where there is a screen or a notebook.
        """
        charts = self.charts()
        figure, panels = plots.figure(len(charts), shown=path is None)
        for axes, (name, curves) in zip(panels, charts.items(), strict=True):
            plots.curves(axes, curves, name)
        return plots.finish(figure, None if path is None else os.path.expanduser(path))
