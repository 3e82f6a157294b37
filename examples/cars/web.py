"""The same lesson as a web page, which trains in the reader's browser."""

from pathlib import Path

import minigrad as mg
from examples.cars.lesson import BATCH_SIZE, build_network, build_optimizer, read_cars


def write_page(path: Path, source: str, linear: bool, epochs: int) -> None:
    horsepower, mpg, _ = read_cars(source)
    scale_in, scale_out = mg.nn.MinMaxScale.from_data(horsepower), mg.nn.MinMaxScale.from_data(mpg)
    model = mg.nn.Sequential(scale_in, *build_network(linear), scale_out.inverse())
    # The page gets the whole model, so that it speaks in real units. The loss is still taken from 0 to 1.
    mg.export.web(
        model,
        horsepower,
        mpg,
        path,
        loss=lambda predicted, actual: mg.losses.mse(scale_out(predicted), scale_out(actual)),
        optimizer=build_optimizer(model, len(mpg), epochs),
        epochs=epochs,
        batch_size=BATCH_SIZE,
        title="Fuel economy from horsepower",
        feature_names=["horsepower"],
        target_names=["miles per gallon"],
    )
