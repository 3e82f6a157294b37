"""What the examples share: options, printing, plot files, and errors as one line."""

import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table

import minigrad as mg
from minigrad import plots

Device = Annotated[str, typer.Option(metavar="cpu|gpu|auto", help="Where to compute.")]
Epochs = Annotated[int, typer.Option(min=1, help="Passes over the training data.")]
Seed = Annotated[int, typer.Option(min=0, help="Decides the first weights and the shuffles.")]
Out = Annotated[Path, typer.Option(file_okay=False, help="The folder for the model and the plots.")]
Show = Annotated[bool, typer.Option("--show", help="Open the plots in windows too.")]
NoPlots = Annotated[bool, typer.Option("--no-plots", help="Draw nothing.")]
Web = Annotated[Path | None, typer.Option(dir_okay=False, help="Write a page that trains in a browser, and stop.")]

MODEL_FILE = "model.safetensors"

# With markup off, a file name such as "[red].csv" is printed as it is.
console = Console(markup=False, emoji=False, highlight=False)


def new_app() -> typer.Typer:
    return typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


def run(app: typer.Typer) -> None:
    """Run a command line. A warning is one line. Bad input ends it with one line and no traceback."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn(message)
            sys.exit(app(standalone_mode=False))
    except typer.TyperException as error:
        message = error.format_message()
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except (ValueError, FloatingPointError, MemoryError) as error:
        message = str(error)
    sys.exit(f"Error: {' '.join(message.splitlines())}")


def check_device(device: str) -> None:
    """Find out that a device is unusable before any work is done."""
    mg.zeros(1, device=device)


def heading(text: str) -> None:
    console.print(f"\n{text}\n{'-' * len(text)}", style="bold")


def say(text: object = "") -> None:
    print(text, flush=True)


def warn(text: object) -> None:
    print(f"Warning: {text}", file=sys.stderr, flush=True)


def print_table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    table = Table(*[Column(name, justify="right", overflow="fold") for name in header], box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(str, row))
    console.print(table)


def print_confusion(names: Sequence[str], actual: np.ndarray, predicted: np.ndarray) -> None:
    """Count, for each true class, how often the model answered each class."""
    counts = mg.metrics.confusion_matrix(predicted, actual, classes=len(names))
    print_table(["true \\ predicted", *names], [[name, *row] for name, row in zip(names, counts, strict=True)])


def log_epoch(epoch: int, logs: Mapping[str, float]) -> None:
    figures = [f"{name} {value:{'6.1%' if 'accuracy' in name else '#.4g'}}" for name, value in logs.items()]
    say(f"Epoch {epoch:>4}   " + "   ".join(f"{text:<14}" for text in figures).rstrip())


def say_how_it_ran(model: mg.nn.Module, history: mg.History) -> None:
    how = "as one compiled loop" if history.compiled else "eagerly"
    say(f"\nTrained on the {model.parameters()[0].device.upper()}, {how}.")


@dataclass
class Output:
    """The folder that a run writes to."""

    folder: Path
    plots: bool = True
    show: bool = False

    def __post_init__(self) -> None:
        if self.show and not self.plots:
            raise ValueError("--show and --no-plots contradict each other; give one of them")
        self.folder.mkdir(parents=True, exist_ok=True)
        self.charts: list[Callable[[Path | None], object]] = []

    def save(self, model: mg.nn.Module) -> None:
        mg.save(model, self.folder / MODEL_FILE)
        say(f"Saved the model to {self.folder / MODEL_FILE}")

    def plot(self, name: str, draw: Callable[..., None], *data: Any) -> None:
        """Let `draw(axes, *data)` fill a new chart, and save it."""

        def chart(path: Path | None) -> None:
            figure, (axes,) = plots.figure(shown=path is None)
            draw(axes, *data)
            plots.finish(figure, path)

        self.keep(name, chart)

    def keep(self, name: str, chart: Callable[[Path | None], object]) -> None:
        """Save a chart such as `history.plot`, which writes to a path or, given none, opens a window."""
        if self.plots:
            chart(self.folder / name)
            say(f"Saved a plot to {self.folder / name}")
            self.charts.append(chart)

    def finish(self) -> None:
        """Open the windows in turn, now that waiting for them holds up no work."""
        if not self.show:
            return
        if reason := plots.why_no_window():
            return warn(f"--show opens no window, as {reason}; the plots are in {self.folder}")
        for chart in self.charts:
            chart(None)


def lesson_app(teach: Callable[[int, str, Output], None], default_epochs: int, default_out: str) -> typer.Typer:
    """The command line of a lesson that has no options of its own."""
    app = new_app()

    @app.command(help=teach.__doc__)
    def main(
        device: Device = "cpu",
        epochs: Epochs = default_epochs,
        seed: Seed = 0,
        out: Out = Path(default_out),
        show: Show = False,
        no_plots: NoPlots = False,
    ) -> None:
        check_device(device)
        mg.seed(seed)
        output = Output(out, not no_plots, show)
        teach(epochs, device, output)
        output.finish()

    return app
