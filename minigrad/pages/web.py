"""`web`: the options, and the file."""

from __future__ import annotations

import os
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from minigrad.compiler.targets.wasm import RUNTIME
from minigrad.data import Encoder
from minigrad.nn import Module
from minigrad.nn.pooled import noted_logits
from minigrad.optim import Optimizer
from minigrad.pages import download, prediction, scatter, training
from minigrad.pages.frame import FOLDER, render
from minigrad.pages.memory import PageModule
from minigrad.pages.prediction import Names
from minigrad.pages.reading import Reading
from minigrad.staging.refusal import Untraceable
from minigrad.storage import write_atomically
from minigrad.training.columns import Columns, inputs_in_order, require_same_row_order
from minigrad.training.fit import checked_optimizer
from minigrad.training.processes import OneProcess
from minigrad.training.task import Function, Metrics, Task

PARTS = ["web.css", "training.js", "form.js", "prediction.js", "outcome.js", "scatter.js", "download.js", "web.js"]


def web(
    model: Module,
    x: Any = None,
    y: Any = None,
    path: str | os.PathLike[str] | None = None,
    *,
    loss: Function | None = None,
    objective: Function | None = None,
    optimizer: Optimizer | None = None,
    epochs: int | None = None,
    batch_size: int = 32,
    shuffle: bool = True,
    validation: tuple[Any, ...] | float | None = None,
    sample_weight: Any = None,
    class_weight: Any = None,
    metrics: Metrics = (),
    callbacks: Iterable[Any] = (),
    verbose: bool = True,
    compile: bool = True,
    seed: int | None = None,
    title: str | None = None,
    feature_names: Names = None,
    target_names: Names = None,
    class_names: Names = None,
    encoder: Encoder | None = None,
    example: Any = None,
) -> None:
    """Write one HTML file that runs `mg.fit` with these arguments in a browser, offline. **It holds `x` and `y`.**

    The page starts from the model, optimizer and random streams as they are now, and none of them changes here.
    The names label its form and charts; an `encoder` gives all of them, and is saved in the page's download.

    With no data, as in `web(model, path)`, the page only predicts. If the first layer does not tell the shape of a
    row, pass an `example` batch, of which only the shape and dtype are kept.

    >>> model, x, path = mg.nn.Dense(1, 1), np.linspace(-1, 1, 64)[:, None], getfixture("tmp_path") / "line.html"
    >>> optimizer = mg.optim.SGD(model.parameters(), lr=0.1)
    >>> mg.export.web(model, x, 3 * x, path, loss=mg.losses.mse, optimizer=optimizer, epochs=20, title="A line")
    >>> path.stat().st_size < 150_000
    True
    """
    if path is None and y is None and isinstance(x, str | os.PathLike):
        x, path = None, x
    if path is None:
        raise TypeError("give the page's path: web(model, x, y, path, ...), or web(model, path) to only predict")
    if x is None and y is not None:
        raise ValueError("y is given without x; leave out both for a page that only predicts")
    if x is None and not (sample_weight is None and class_weight is None):
        raise ValueError("sample_weight and class_weight need x and y; leave them out for a page that only predicts")
    if callable(callbacks) or list(callbacks):
        raise ValueError("callbacks are Python functions, which a page cannot run; leave them out")
    if not compile:
        raise ValueError("a page can only run compiled code, so compile=False is not possible")

    module = PageModule()
    page: dict[str, Any] = {"download": download.describe(module, model, encoder), "summary": model.summary()}
    page["title"] = str(title or ("Predict with a neural network" if x is None else "Train a neural network"))
    require_same_row_order({"x": x, "y": y, "sample_weight": sample_weight})
    (x, y), example = Columns(model).matched(x, y), inputs_in_order(model, example)  # the labels follow their order
    labels = prediction.Labels(feature_names, target_names, class_names, encoder, example if x is None else x, y)
    try:
        if x is None:
            rows = prediction.example_rows(model, example, labels)
            reading = Reading(model, rows, loss, None, bool(labels.classes))
            page["prediction"] = prediction.describe(module, model, rows, labels, reading)
        else:
            optimizer, call = checked_optimizer(optimizer), SimpleNamespace(**locals())
            task = Task(model, loss, objective, metrics, optimizer.parameters)
            rows, held_out = OneProcess().training_and_validation(task, call)
            page["training"] = training.describe(module, task, optimizer, rows, held_out, call)
            reading = Reading(model, rows, loss, noted_logits(), bool(labels.classes) or "accuracy" in task.names)
            page["prediction"] = prediction.describe(module, model, rows, labels, reading)
            page["scatter"] = scatter.describe(module, rows, page["prediction"])
    except Untraceable as error:
        raise ValueError(f"this model cannot be compiled for the web, because {error}") from None
    page["module"] = module.compile()
    parts = [RUNTIME, *(FOLDER / name for name in PARTS)]
    write_atomically(path, render("A neural network", FOLDER / "web.html", parts, page).encode())
