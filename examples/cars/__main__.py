"""The command line of the cars example. The lesson itself is in `lesson.py`."""

from pathlib import Path
from typing import Annotated

import typer

import minigrad as mg
from examples.cars import lesson
from examples.cars.web import write_page
from examples.common import Device, NoPlots, Out, Output, Seed, Show, Web, check_device, new_app, run, say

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
    web: Web = None,
) -> None:
    """Learn miles per gallon from horsepower."""
    check_device(device)
    mg.seed(seed)
    epochs = epochs or (lesson.LINEAR_EPOCHS if linear else lesson.EPOCHS)
    if web:
        write_page(web, data, linear, epochs)
        return say(f"Wrote {web}. Open it in a browser to train.")
    output = Output(out, not no_plots, show)
    lesson.teach(data, linear, epochs, device, output)
    output.finish()


if __name__ == "__main__":
    run(app)
