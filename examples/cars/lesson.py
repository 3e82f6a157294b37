"""Regression: learn a car's fuel economy, in miles per gallon, from its horsepower."""

import math
from pathlib import Path
from typing import Any

import numpy as np

import minigrad as mg
from examples.common import Output, heading, log_epoch, say, say_how_it_ran

DATA_FILE = Path(__file__).with_name("cars.json")
LEARNING_RATE = 0.01
BATCH_SIZE = 32
EPOCHS = 500
LINEAR_EPOCHS = 50


def read_cars(source: str | Path = DATA_FILE) -> tuple[np.ndarray, np.ndarray, int]:
    """The horsepower and mpg of the complete cars, each of shape (cars, 1), and the number of other cars."""
    table = mg.data.read_table(source)
    cars = {"horsepower": _column(source, table, "horsepower", "hp")}
    cars["mpg"] = _column(source, table, "miles_per_gallon", "mpg")
    horsepower, mpg = (values.astype(np.float32)[:, None] for values in mg.data.drop_missing(cars).values())
    if len(horsepower) < 2:
        raise ValueError(f"{source}: a curve needs at least 2 cars with both values, but there are {len(horsepower)}")
    return horsepower, mpg, len(cars["mpg"]) - len(mpg)


def _column(source: str | Path, table: dict[str, np.ndarray], *names: str) -> np.ndarray:
    for name, values in table.items():
        if name.lower().replace(" ", "_") in names:
            numbers = mg.data.to_array(values, f"{source}: the column {name!r}")
            if np.isinf(numbers).any():
                raise ValueError(f"{source}: {name!r} is infinite for car {np.isinf(numbers).argmax() + 1}")
            return numbers
    raise ValueError(f"{source}: no column is named {' or '.join(names)}; the columns are {list(table)}")


def build_network(linear: bool = False) -> mg.nn.Sequential:
    if linear:  # with no activation between them, two layers can still draw only a straight line
        return mg.nn.Sequential(mg.nn.Dense(1, 1), mg.nn.Dense(1, 1))
    return mg.nn.Sequential(
        mg.nn.Dense(1, 50, activation="sigmoid"),
        mg.nn.Dense(50, 50, activation="sigmoid"),
        mg.nn.Dense(50, 1),
    )


def build_optimizer(network: mg.nn.Module, cars: int, epochs: int) -> mg.optim.Adam:
    steps = epochs * math.ceil(cars / BATCH_SIZE)
    rate = mg.optim.CosineDecay(LEARNING_RATE, steps)  # it falls to zero, so that the curve comes to rest
    return mg.optim.Adam(network.parameters(), lr=rate)


def teach(source: str, linear: bool, epochs: int, device: str, output: Output) -> None:
    horsepower, mpg, dropped = read_cars(source)
    heading("1. Data")
    say(f"Dropped {dropped} of {dropped + len(mpg)} cars for a missing value; {len(mpg)} remain.")
    output.plot("cars.png", draw_cars, horsepower, mpg)

    # The network learns best on numbers from 0 to 1. Scaling is a layer too, so the whole model speaks in real units.
    heading("2. Model")
    scale_in, scale_out = mg.nn.MinMaxScale.from_data(horsepower), mg.nn.MinMaxScale.from_data(mpg)
    x, y = scale_in(horsepower).numpy(), scale_out(mpg).numpy()
    network = build_network(linear)
    model = mg.nn.Sequential(scale_in, *network, scale_out.inverse()).to(device)
    say(model.summary())

    # `model` holds the very layers of `network`, so training the one trains the other.
    heading("3. Train")
    history = mg.fit(
        network,
        x,
        y,
        loss=mg.losses.mse,
        optimizer=build_optimizer(network, len(x), epochs),
        epochs=epochs,
        batch_size=BATCH_SIZE,
        callbacks=[mg.callbacks.Every(max(epochs // 10, 1), log_epoch, ends=True)],
        verbose=False,
    )
    say_how_it_ran(model, history)
    output.save(model)
    output.keep("loss.png", history.plot)

    heading("4. Predict")
    scores = mg.evaluate(model, horsepower, mpg, metrics=["rmse", "r2"])
    say(f"RMSE on these cars: {scores['rmse']:.2f} mpg")
    say(f"Share of the variance explained (R2): {scores['r2']:.0%}")
    powers = np.linspace(horsepower.min(), horsepower.max(), 100, dtype=np.float32)[:, None]
    curve = mg.predict(model, powers)
    for power, economy in zip(powers[::33, 0], curve[::33, 0], strict=True):
        say(f"{power:4.0f} horsepower gives {economy:4.1f} mpg")
    output.plot("prediction.png", draw_prediction, horsepower, mpg, powers, curve)


def draw_cars(axes: Any, horsepower: np.ndarray, mpg: np.ndarray) -> None:
    axes.scatter(horsepower, mpg, s=14, alpha=0.5, label="cars")
    axes.set(title="Fuel economy against power", xlabel="horsepower", ylabel="miles per gallon")


def draw_prediction(axes: Any, horsepower: np.ndarray, mpg: np.ndarray, powers: np.ndarray, curve: np.ndarray) -> None:
    draw_cars(axes, horsepower, mpg)
    axes.plot(powers, curve, color="C1", linewidth=2.5, label="the model's prediction")
    axes.legend()
