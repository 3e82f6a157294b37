"""Two ways to model a cycle in nature: fit the constants of its equation, or let a recurrent network learn it.

Hares and lynxes have a known mechanism, the equations of Lotka and Volterra, and only 21 years of counts:

    hares'  = hares * (births - hunting * lynxes)
    lynxes' = lynxes * (feeding * hares - deaths)

Sunspots have no such simple equation, but three centuries of counts. A GRU learns to forecast them.
"""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import minigrad as mg
from examples.common import Output, heading, print_table, say, say_how_it_ran

EPOCHS = 300
GUESSES = {"births": 0.7, "hunting": 0.03, "feeding": 0.03, "deaths": 0.7}  # per year, with pelts in thousands
YEARS_READ = 24  # by the GRU, for each forecast: about two cycles
FIRST_TEST_YEAR = 1940


def read(name: str) -> tuple[np.ndarray, np.ndarray]:
    """The years, and a row of counts for each."""
    table = np.loadtxt(Path(__file__).with_name(name), np.float32, delimiter=",", skiprows=1)
    return table[:, 0], table[:, 1:]


class Predators(mg.nn.Module):
    """From rising years to the hares and lynxes in each. It learns logarithms, so that every number stays positive."""

    def __init__(self, first_count: np.ndarray) -> None:
        self.log_rates = mg.nn.Parameter(mg.log(list(GUESSES.values())))
        self.log_start = mg.nn.Parameter(np.log(first_count))  # that count has errors too, so it is only a guess

    def forward(self, years: mg.Tensor) -> mg.Tensor:
        births, hunting, feeding, deaths = mg.exp(self.log_rates)

        def change(t: mg.Tensor, animals: mg.Tensor) -> list[mg.Tensor]:
            hares, lynxes = animals
            return [hares * (births - hunting * lynxes), lynxes * (feeding * hares - deaths)]

        return mg.odeint(change, mg.exp(self.log_start), years)


def relative_error(model: Predators, years: mg.Tensor, counts: mg.Tensor) -> mg.Tensor:
    """The squared error of the logarithms, so that a lean year counts as much as a rich one."""
    return mg.losses.mse(mg.log(model(years)), mg.log(counts))


def fit_predators(epochs: int, device: str, output: Output) -> None:
    years, counts = read("pelts.csv")
    model = Predators(counts[0]).to(device)
    history = mg.fit(
        model,
        years,
        counts,
        objective=relative_error,
        optimizer=mg.optim.Adam(model.parameters(), lr=mg.optim.CosineDecay(0.03, steps=epochs)),
        epochs=epochs,
        batch_size=len(years),  # one solution passes through all the years, in order
        shuffle=False,
        verbose=False,
    )
    rates = zip(GUESSES.items(), mg.exp(model.log_rates).tolist(), strict=True)
    print_table(["constant", "guess", "fitted"], [[name, guess, f"{rate:.3f}"] for (name, guess), rate in rates])
    say(f"RMSE of the logarithms: {history['loss'][-1] ** 0.5:.3f}")
    say_how_it_ran(model, history)
    output.plot("pelts.png", draw_pelts, model, years, counts)


def forecast_sunspots(epochs: int, device: str, output: Output) -> None:
    years, counts = read("sunspots.csv")
    x = sliding_window_view(counts[:-1, 0], YEARS_READ)[..., None]  # (forecasts, years read, 1)
    years, y = years[YEARS_READ:], counts[YEARS_READ:]
    past = years < FIRST_TEST_YEAR  # a forecast is tested on later years, never on a random share

    scale = mg.nn.Standardize.from_data(y[past])
    model = mg.nn.Sequential(scale, mg.nn.GRU(1, 8, last=True), mg.nn.Dense(8, 1), scale.inverse()).to(device)
    optimizer = mg.optim.Adam(model.parameters(), lr=0.002)
    history = mg.fit(model, x[past], y[past], loss=mg.losses.mse, optimizer=optimizer, epochs=epochs, verbose=False)

    forecasts = {"the GRU": mg.predict(model, x[~past]), "last year's count": x[~past, -1]}
    for name, forecast in forecasts.items():
        error = np.sqrt(np.mean((forecast - y[~past]) ** 2))
        say(f"RMSE of {name}, a year ahead from {FIRST_TEST_YEAR} on: {error:.1f}")
    say_how_it_ran(model, history)
    output.save(model)
    output.plot("sunspots.png", draw_sunspots, years[~past], y[~past], forecasts)


def teach(epochs: int, device: str, output: Output) -> None:
    """Fit a differential equation to hares and lynxes, and forecast sunspots with a GRU."""
    heading("1. Fit an equation")
    fit_predators(epochs, device, output)
    heading("2. Forecast a series")
    forecast_sunspots(epochs, device, output)


def draw_pelts(axes: Any, model: Predators, years: np.ndarray, counts: np.ndarray) -> None:
    fine = np.linspace(years[0], years[-1], 200)
    for name, counted, solved in zip(("hares", "lynxes"), counts.T, model(fine).numpy().T, strict=True):
        (line,) = axes.plot(fine, solved, label=name)
        axes.plot(years, counted, "o", color=line.get_color(), markersize=4)
    axes.set(title="Counts, and the fitted equation", xlabel="year", ylabel="thousands of pelts", xticks=years[::5])
    axes.legend(frameon=False)


def draw_sunspots(axes: Any, years: np.ndarray, counts: np.ndarray, forecasts: dict[str, np.ndarray]) -> None:
    axes.fill_between(years, counts[:, 0], color="0.85", label="counted")
    for (name, forecast), style in zip(forecasts.items(), ("-", ":"), strict=True):
        axes.plot(years, forecast, style, label=name)
    axes.set(title="Forecasts a year ahead", xlabel="year", ylabel="sunspots", ylim=(0, 230))
    axes.legend(frameon=False, ncols=3, loc="upper center")
