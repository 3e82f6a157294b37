"""The command line of the cars example. The lesson itself is in `lesson.py`."""

from pathlib import Path
from typing import Annotated

import typer

import minigrad as mg
from examples.cars import lesson
from examples.common import Device, NoPlots, Out, Output, Seed, Show, check_device, new_app, run

Data = Annotated[str, typer.Option(metavar="PATH|URL", show_default=False, help="Another table of cars.")]
Linear = Annotated[bool, typer.Option("--linear", help="Fit a straight line.")]
Epochs = Annotated[int | None, typer.Option(min=1, help="Passes over the cars: 500, or 50 with --linear.")]

app = new_app()


@app.command()
def main(
    data: Data = str(lesson.DATA_FILE),
    linear: Linear = False,
    device: Device = "cpu",
    epochs: Epochs = None,
    seed: Seed = 0,
    out: Out = Path("cars-output"),
    show: Show = False,
    no_plots: NoPlots = False,
) -> None:
    """Learn miles per gallon from horsepower."""
    check_device(device)
    mg.seed(seed)
    output = Output(out, not no_plots, show)
    lesson.teach(data, linear, epochs or (lesson.LINEAR_EPOCHS if linear else lesson.EPOCHS), device, output)
    output.finish()


if __name__ == "__main__":
    run(app)
