"""The pictures of the iris lesson. Each is shown, or else saved to `path`, as `history.plot` does."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import minigrad as mg
from examples.iris.flowers import MEASUREMENTS, SPECIES
from minigrad import plots


def flowers(x: np.ndarray, y: np.ndarray, path: Path | None = None) -> Any:
    """Two of the four measurements, with a colour for each species."""
    figure, (axes,) = plots.figure(shown=path is None)
    for label, (species, marker) in enumerate(zip(SPECIES, "os^", strict=True)):
        sepal_length, _, petal_length, _ = x[y == label].T
        axes.scatter(petal_length, sepal_length, label=species, marker=marker, alpha=0.75)
    axes.set(title="The training flowers", xlabel="petal length (cm)", ylabel="sepal length (cm)")
    axes.legend()
    return plots.finish(figure, path)


def network(model: mg.nn.Sequential, flower: np.ndarray, path: Path | None = None) -> Any:
    """A line for each weight, and in each unit the number that it computes for one flower."""
    figure, (axes,) = plots.figure(shown=path is None)
    figure.set_size_inches(8, 4.8)
    columns = [flower, *(model[: depth + 1](flower).numpy() for depth in range(len(model)))]
    heights = [(len(column) - 1) / 2 - np.arange(len(column)) for column in columns]
    for left, layer in enumerate(model):
        for (source, unit), weight in np.ndenumerate(layer.weight.numpy()):
            ends = heights[left][source], heights[left + 1][unit]
            axes.plot([left, left + 1], ends, "C0" if weight > 0 else "C3", linewidth=2 * abs(weight), alpha=0.45)
    for place, column in enumerate(columns):
        colours = np.where(column == 0, "0.88", "white")
        axes.scatter([place] * len(column), heights[place], 620, colours, edgecolors="0.3", zorder=2)
        for height, value in zip(heights[place], column, strict=True):
            axes.text(place, height, f"{value:.1f}", ha="center", va="center", fontsize=9)
    for height, name in zip(heights[0], MEASUREMENTS, strict=True):
        axes.text(-0.17, height, name, ha="right", va="center")
    for height, name in zip(heights[-1], SPECIES, strict=True):
        axes.text(len(model) + 0.17, height, name, va="center")
    axes.set_xticks(range(len(columns)), ["features", *["hidden layer"] * (len(model) - 1), "logits"])
    axes.set(xlim=(-0.8, len(model) + 0.7), yticks=[], frame_on=False)
    axes.tick_params(length=0)
    axes.grid(visible=False)
    return plots.finish(figure, path)


def descent(loss_at: Callable[[Any], mg.Tensor], rates: Sequence[float], path: Path | None = None) -> Any:
    """For each learning rate, five steps of gradient descent on a function of one number, from 0."""
    figure, panels = plots.figure(len(rates), shown=path is None)
    figure.set_size_inches(3.3 * len(rates), 3.2)
    walks = [[0.0] for _ in rates]
    for walk, rate in zip(walks, rates, strict=True):
        for _ in range(5):
            walk.append(walk[-1] - rate * mg.grad(loss_at)(walk[-1]).item())
    places = np.linspace(np.min(walks) - 0.3, np.max(walks) + 0.3, 60).tolist()
    valley = [loss_at(place).item() for place in places]
    for axes, walk, rate in zip(panels, walks, rates, strict=True):
        points = [(place, loss_at(place).item()) for place in walk]
        axes.plot(places, valley)
        axes.plot(*zip(*points, strict=True), "C1o", markersize=4)
        axes.plot(*points[0], "ko")
        for start, end in itertools.pairwise(points):
            axes.annotate("", end, start, arrowprops={"arrowstyle": "->", "color": "C1", "shrinkA": 0, "shrinkB": 0})
        axes.set(title=f"learning rate {rate}", xlabel="the bias", ylabel="loss")
    return plots.finish(figure, path)


def rates(losses: Mapping[float, Sequence[float]], path: Path | None = None) -> Any:
    """The loss by epoch, for each learning rate."""
    figure, (axes,) = plots.figure(shown=path is None)
    plots.curves(axes, {f"rate {rate}": curve for rate, curve in losses.items()}, "loss")
    for line, depth in zip(axes.lines, range(len(losses), 0, -1), strict=True):
        line.set_zorder(2 + depth)  # the calmer curves go on top
    axes.set(yscale="linear", ylim=(0, 1.4))
    axes.legend(loc="upper center", ncols=len(losses), frameon=False, columnspacing=1)
    return plots.finish(figure, path)
