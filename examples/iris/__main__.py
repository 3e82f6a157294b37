"""The command line of the iris walkthrough. The lesson itself is in `lesson.py`."""

import math
import re
from pathlib import Path
from typing import Annotated

import typer

import minigrad as mg
from examples.common import (
    MODEL_FILE,
    Device,
    Epochs,
    NoPlots,
    Out,
    Output,
    Seed,
    Show,
    Web,
    check_device,
    new_app,
    run,
    say,
)
from examples.iris import lesson
from examples.iris.flowers import MEASUREMENTS, TEST_FILE, TRAIN_FILE, parse_measurements, read_flowers
from examples.iris.web import write_page

OUT = Path("iris-output")
HIDDEN = ",".join(map(str, lesson.HIDDEN))


def positive(lr: float) -> float:
    if not 0 < lr < math.inf:
        raise typer.BadParameter(f"{lr} is not a positive number.")
    return lr


def parse_widths(hidden: str) -> list[int]:
    widths = hidden.replace(",", " ").split()
    if not widths or not all(width.isdecimal() and int(width) > 0 for width in widths):
        raise ValueError(f"--hidden takes a positive width for each layer, such as 10,10; got {hidden!r}")
    return [int(width) for width in widths]


TrainFile = Annotated[Path, typer.Option("--train", show_default=False, help="Other flowers to learn from.")]
TestFile = Annotated[Path, typer.Option("--test", show_default=False, help="Other flowers to test on.")]
Hidden = Annotated[str, typer.Option(metavar="WIDTHS", help="The width of each hidden layer.")]
BatchSize = Annotated[int, typer.Option(min=1, help="Flowers in each step.")]
Rate = Annotated[float, typer.Option(callback=positive, help="The learning rate: the size of a step.")]
Measurements = Annotated[list[str] | None, typer.Argument(help=f"In centimetres: {', '.join(MEASUREMENTS)}.")]

app = new_app()


@app.callback(invoke_without_command=True)
def walkthrough(
    context: typer.Context,
    train_file: TrainFile = TRAIN_FILE,
    test_file: TestFile = TEST_FILE,
    device: Device = "cpu",
    epochs: Epochs = lesson.EPOCHS,
    hidden: Hidden = HIDDEN,
    batch_size: BatchSize = lesson.BATCH_SIZE,
    lr: Rate = lesson.LEARNING_RATE,
    seed: Seed = lesson.SEED,
    out: Out = OUT,
    show: Show = False,
    no_plots: NoPlots = False,
    web: Web = None,
) -> None:
    """Watch a network learn three species of iris. A command does one part of the walkthrough."""
    if web and context.invoked_subcommand:
        raise ValueError(f"--web takes the place of a command; leave out {context.invoked_subcommand}")
    if context.invoked_subcommand:
        context.default_map = {context.invoked_subcommand: context.params}  # options may come before the command
        return
    model = new_model(hidden, seed, device)
    if web:
        write_page(web, model, read_flowers(train_file), epochs, batch_size, lr)
        return say(f"Wrote {web}. Open it in a browser to train.")
    output = Output(out, not no_plots, show)
    lesson.walk_through(model, train_file, test_file, epochs, batch_size, lr, output)
    output.finish()


@app.command()
def train(
    train_file: TrainFile = TRAIN_FILE,
    device: Device = "cpu",
    epochs: Epochs = lesson.EPOCHS,
    hidden: Hidden = HIDDEN,
    batch_size: BatchSize = lesson.BATCH_SIZE,
    lr: Rate = lesson.LEARNING_RATE,
    seed: Seed = lesson.SEED,
    out: Out = OUT,
    show: Show = False,
    no_plots: NoPlots = False,
) -> None:
    """Train a model, and save it."""
    model, training = new_model(hidden, seed, device), read_flowers(train_file)
    output = Output(out, not no_plots, show)
    lesson.train(model, training, epochs, batch_size, lr, output)
    output.finish()


@app.command()
def evaluate(test_file: TestFile = TEST_FILE, device: Device = "cpu", out: Out = OUT) -> None:
    """Test the saved model."""
    lesson.evaluate(saved_model(out, device), read_flowers(test_file))


@app.command()
def predict(measurements: Measurements = None, device: Device = "cpu", out: Out = OUT) -> None:
    """Name a flower's species with the saved model."""
    flowers = lesson.NEW_FLOWERS
    if measurements:
        flowers = [parse_measurements(re.findall(r"[^\s,\[\]]+", " ".join(measurements)))]
    lesson.predict(saved_model(out, device), flowers)


def new_model(hidden: str, seed: int, device: str) -> mg.nn.Module:
    mg.seed(seed)
    return lesson.build_model(parse_widths(hidden)).to(device)


def saved_model(out: Path, device: str) -> mg.nn.Module:
    check_device(device)
    if not (out / MODEL_FILE).exists():
        raise ValueError(f"there is no model at {out / MODEL_FILE}; run the train command first, with the same --out")
    return mg.load(out / MODEL_FILE, device=device)


if __name__ == "__main__":
    run(app)
