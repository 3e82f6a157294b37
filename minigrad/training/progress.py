"""Showing how far training is: a bar in a terminal, one changing line in a notebook, plain lines in a pipe."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from minigrad.training.history import History

Show = Callable[[float], None]  # takes the number of epochs done, with its fraction

PIPE_LINES = 10  # a pipe gets this many lines, spread evenly over the epochs
PIPE_SECONDS = 10.0  # and one more whenever an epoch ends after so long a silence
REDRAW_SECONDS = 0.1


def progress(history: History, epochs: int, verbose: bool) -> AbstractContextManager[Show]:
    if not verbose or sys.stdout is None:
        return nullcontext(lambda done: None)
    if type(sys.stdout).__module__.startswith("ipykernel"):
        return _changing_line(history, epochs)
    return _bar(history, epochs) if sys.stdout.isatty() else _plain_lines(history, epochs)


def _line(history: History, epoch: int, epochs: int) -> str:
    values = [f"{name} {value:.4g}" for name, value in history.logs(epoch).items()] if epoch else []
    return "  ".join([f"epoch {epoch}/{epochs}", *values])


@contextmanager
def _plain_lines(history: History, epochs: int) -> Iterator[Show]:
    every = math.ceil(epochs / PIPE_LINES)
    printed, printed_at = 0, time.monotonic()

    def write(epoch: int) -> None:
        nonlocal printed, printed_at
        if epoch > printed:
            print(_line(history, epoch, epochs), flush=True)
            printed, printed_at = epoch, time.monotonic()

    def show(done: float) -> None:
        for epoch in range((printed // every + 1) * every, history.epochs + 1, every):
            write(epoch)
        if time.monotonic() - printed_at > PIPE_SECONDS:
            write(history.epochs)

    yield show
    write(history.epochs)


@contextmanager
def _changing_line(history: History, epochs: int) -> Iterator[Show]:
    width = 0

    def draw(done: float) -> None:
        nonlocal width
        line = f"{done / epochs:4.0%}  {_line(history, history.epochs, epochs)}"
        width = max(width, len(line))
        print("\r" + line.ljust(width), end="", flush=True)

    try:
        yield from _redrawn(draw, history)
    finally:
        print(flush=True)


@contextmanager
def _bar(history: History, epochs: int) -> Iterator[Show]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    def draw(done: float) -> None:
        bar.update(task, completed=done, description=_line(history, history.epochs, epochs), refresh=True)

    remaining, text = TimeRemainingColumn(elapsed_when_finished=True), TextColumn("{task.description}", markup=False)
    with Progress(BarColumn(20), remaining, text, console=Console(), auto_refresh=False) as bar:
        task = bar.add_task("", total=epochs)
        yield from _redrawn(draw, history)


def _redrawn(draw: Show, history: History) -> Iterator[Show]:
    """Draw now and then, and once more at the end."""
    drawn_at = -math.inf

    def show(done: float) -> None:
        nonlocal drawn_at
        if time.monotonic() - drawn_at > REDRAW_SECONDS:
            draw(done)
            drawn_at = time.monotonic()

    try:
        yield show
    finally:
        draw(history.epochs)
