"""A page that shows training as it goes."""

import math
import os
import time
from typing import Any

from minigrad.nn import Module
from minigrad.pages.frame import FOLDER, render
from minigrad.storage.atomic import write_atomically
from minigrad.training.callback_base import Display, Run, fixed_path
from minigrad.training.history import Logs

REWRITE_SECONDS = 0.5
MOST_POINTS = 2000  # of a curve; more than a screen can show


class Report(Display):
    """Keep one HTML file up to date with the model's summary and a chart of each log. It needs no server or network.

    Open it at any time: while training runs, the page reloads itself every second.
    """

    def __init__(self, path: str | os.PathLike[str], title: str = "Training report") -> None:
        self.path, self.title = fixed_path(path), str(title)

    def begin(self, run: Run) -> None:
        super().begin(run)
        with self._writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
        self._write(running=True)
        self._written_at = -math.inf

    def __call__(self, epoch: int, logs: Logs) -> None:
        if time.monotonic() - self._written_at > REWRITE_SECONDS:
            self._write(running=True)

    def end(self, error: BaseException | None) -> None:
        if error is None:
            outcome = "finished" if self.run.history.epochs == self.run.epochs else "stopped early"
        else:
            outcome = "interrupted" if isinstance(error, KeyboardInterrupt) else f"{type(error).__name__}: {error}"
        self._write(running=False, outcome=f": {outcome}")

    def _write(self, running: bool, outcome: str = "") -> None:
        model, history = self.run.model, self.run.history
        report = {
            "title": self.title,
            "status": f"Epoch {history.epochs} of {self.run.epochs}{outcome}",
            "done": history.epochs,
            "epochs": self.run.epochs,
            "running": running,
            "summary": model.summary() if isinstance(model, Module) else repr(model),
            "charts": [
                {"title": title, "series": [_series(name, values) for name, values in curves.items()]}
                for title, curves in history.charts().items()
            ],
        }
        text = render("Training report", FOLDER / "report.html", [FOLDER / "report.js"], report)
        with self._writing(self.path):
            write_atomically(self.path, text.encode())
        self._written_at = time.monotonic()


def _series(name: str, values: list[float]) -> dict[str, Any]:
    """A long curve is cut into stretches, and keeps the lowest and the highest value of each, so that a spike shows."""
    length, places = 2 * len(values) // MOST_POINTS + 1, set()
    for start in range(0, len(values), length):
        stretch = values[start : start + length]
        places |= {0, start + stretch.index(min(stretch)), start + stretch.index(max(stretch)), len(values) - 1}
    epochs = [place + 1 for place in sorted(places)]
    points = [values[epoch - 1] for epoch in epochs]
    return {"name": name, "x": epochs, "y": [float(f"{y:.6g}") if math.isfinite(y) else None for y in points]}
