"""A page that shows training as it goes."""

import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from minigrad.nn import Module
from minigrad.pages.frame import FOLDER, render
from minigrad.storage.atomic import write_atomically
from minigrad.training.callback_base import Display, Run, fixed_path
from minigrad.training.history import Logs

REWRITE_SECONDS = 0.5
HEARTBEAT_SECONDS = 1.0  # well under the silence after which report.js takes a run for dead
MOST_POINTS = 2000  # of a curve; more than a screen can show


class Report(Display):
    """Keep one HTML file up to date with the model's summary and a chart of each log. It needs no server or network.

    Open it at any time: while training runs, the page reloads itself every second. It tells how and when the run
    ended, even if the process was killed.
    """

    def __init__(self, path: str | os.PathLike[str], title: str = "Training report") -> None:
        self.path, self.title = fixed_path(path), str(title)
        self._page: _Page | None = None

    @contextmanager
    def _around_fit(self) -> Iterator[None]:
        earlier = getattr(self, "run", None)
        try:
            yield
        except BaseException as error:
            self._failed(None if getattr(self, "run", None) is earlier else self.run, error)
            raise
        if self.run._failure:
            self._write(self.run, self.run._failure, failed=True)

    def begin(self, run: Run) -> None:
        super().begin(run)
        self._write(run)
        self._written_at = -math.inf

    def __call__(self, epoch: int, logs: Logs) -> None:
        if time.monotonic() - self._written_at > REWRITE_SECONDS:
            self._write(self.run)

    def end(self, error: BaseException | None) -> None:
        if error is None:
            self._write(self.run, "finished" if self.run.history.epochs == self.run.epochs else "stopped early")
        else:
            self._failed(self.run, error)

    def _failed(self, run: Run | None, error: BaseException) -> None:
        cause = "interrupted" if isinstance(error, KeyboardInterrupt) else f"{type(error).__name__}: {error}"
        self._write(run, cause, failed=True)

    def _write(self, run: Run | None, outcome: str = "", failed: bool = False) -> None:
        """With no outcome, the run goes on."""
        report = {"title": self.title, "running": not outcome, "failed": failed, **_progress(run)}
        report["status"] += outcome and f": {outcome}"
        with self._writing(self.path):
            if not self._page:
                self._page = _Page(self.path)
            self._page.show(report)
        if outcome:
            self._page = None
        self._written_at = time.monotonic()


def _progress(run: Run | None) -> dict[str, Any]:
    if run is None:
        return {"status": "Training did not begin", "done": 0, "epochs": 1, "summary": "", "charts": []}
    return {
        "status": f"Epoch {run.history.epochs} of {run.epochs}",
        "done": run.history.epochs,
        "epochs": run.epochs,
        "summary": run.model.summary() if isinstance(run.model, Module) else repr(run.model),
        "charts": [
            {"title": title, "series": [_series(name, values) for name, values in curves.items()]}
            for title, curves in run.history.charts().items()
        ],
    }


class _Page:
    """The file of one run. A killed process cannot say so, so a live one renews the time, however long an epoch is."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, self.lock, self.has_ended = path, threading.Lock(), threading.Event()
        self.report: dict[str, Any] = {}
        threading.Thread(target=self._beat, name="minigrad report", daemon=True).start()

    def show(self, report: dict[str, Any]) -> None:
        with self.lock:
            self.report = report
            if not report["running"]:
                self.has_ended.set()
            self._save()

    def _beat(self) -> None:
        while not self.has_ended.wait(HEARTBEAT_SECONDS):
            with self.lock, suppress(OSError, ValueError):  # `show` meets the same error, and that is reported
                if self.report.get("running"):
                    self._save()

    def _save(self) -> None:
        data = self.report | {"time": time.time()}
        text = render("Training report", FOLDER / "report.html", [FOLDER / "report.js"], data)
        write_atomically(self.path, text.encode())


def _series(name: str, values: list[float]) -> dict[str, Any]:
    """A long curve is cut into stretches, and keeps the lowest and the highest value of each, so that a spike shows."""
    length, places = 2 * len(values) // MOST_POINTS + 1, set()
    for start in range(0, len(values), length):
        stretch = values[start : start + length]
        known = list(filter(math.isfinite, stretch)) or stretch[:1]
        places |= {0, start + stretch.index(min(known)), start + stretch.index(max(known)), len(values) - 1}
    epochs = [place + 1 for place in sorted(places)]
    points = [values[epoch - 1] for epoch in epochs]
    return {"name": name, "x": epochs, "y": [float(f"{y:.8g}") if math.isfinite(y) else None for y in points]}
