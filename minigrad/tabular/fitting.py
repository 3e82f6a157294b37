"""`fit`: from a table to a `Model`, with scores on rows that it did not see."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from minigrad.autodiff.mode import using
from minigrad.autodiff.random import Streams
from minigrad.backends import get_backend
from minigrad.data import Encoder
from minigrad.data.columns import describe
from minigrad.data.encoder import as_table
from minigrad.data.frames import as_names, column_keys
from minigrad.data.text import printable
from minigrad.tabular import training
from minigrad.tabular.model import ROWS, Model, Numbers, labelled_rows, take
from minigrad.tabular.network import Network
from minigrad.tabular.report import Report
from minigrad.tabular.uncertainty import Intervals, sharpness

TASKS = ("classification", "regression")
LEAST_ROWS = 10
LEAST_CATEGORIES, MOST_CATEGORIES = 100, 300  # that a feature keeps, the commonest; more rows allow more
MOST_NUMBERED_CLASSES = 10


def fit(
    table: Any,
    target: str,
    *,
    features: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] = (),
    categorical: str | Iterable[str] = (),
    task: str | None = None,
    day_first: bool | None = None,
    seed: int = 0,
    device: str = "cpu",
    verbose: bool = True,
) -> Model:
    """Learn to predict the column `target` from the other columns of a table, a frame or a file.

    Identifiers and rows with no target are left out. Text, two values, or up to ten whole numbers that recur are
    classes; `task="classification"` or `"regression"` overrules that. The options for columns are those of `Encoder`.

    >>> table = {"mass": np.linspace(3, 6, 60), "kind": ["auk"] * 30 + ["gull"] * 30}
    >>> model = mg.tabular.fit(table, "kind", verbose=False)
    >>> model.predict({"mass": [3.2, 5.5]}).tolist(), model.report["accuracy"] > 0.9
    (['auk', 'gull'], True)
    """
    if task not in (None, *TASKS):
        raise ValueError(f"task must be 'classification' or 'regression'; got {task!r}")
    if len(as_names(target)) != 1:
        raise ValueError(f"the target must be the name of one column; got {target!r}")
    device, streams = get_backend(device).name, Streams(seed)
    say = partial(print, flush=True) if verbose else lambda text: None

    table = as_table(table)
    rows = max((len(table[key]) for key in column_keys(table).values()), default=0)
    encoder = Encoder(
        target,
        features,
        categorical=categorical,
        exclude=exclude,
        day_first=day_first,
        drop_useless=True,
        max_categories=int(np.clip(rows // 200, LEAST_CATEGORIES, MOST_CATEGORIES)),
        mark_gaps=True,
    )
    numbers, y = _read(encoder, table, task)
    say(_describe(encoder, y, rows))

    random = np.random.default_rng(seed)
    folds, sample = training.stratified_folds(y, random), random.permutation(len(y))[: training.SAMPLE]
    with using(streams=streams):
        network = training.new_network(encoder.encode(take(numbers, sample)), y, len(encoder.class_names or ()))
        learner = training.Learner(network, training.StoredRows(encoder, numbers), y).to(device)
        training.train(learner, folds, random, verbose)
    model = _calibrated(network.eval(), encoder, take(numbers, sample), y[sample], folds[sample])
    if verbose:
        say(f"\nScores on {len(sample):,} rows, each answered by the network that did not train on it:\n{model.report}")
    return model


def _read(encoder: Encoder, table: Any, task: str | None) -> tuple[Numbers, np.ndarray]:
    """Fit the encoder, with the target as classes if it should be, and give the rows that have a target."""
    encoder.fit(table)
    (name,), (values,) = encoder.targets, encoder.read(table, encoder.target_columns).values()
    values = values[~np.isnan(values)]
    distinct = np.unique(values)
    if len(values) < LEAST_ROWS:
        raise ValueError(f"only {len(values)} rows have a value for {name!r}; training needs at least {LEAST_ROWS}")
    if len(distinct) == 1:
        raise ValueError(f"the target {name!r} has the same value in every row, so there is nothing to learn")
    if encoder.class_names and task == "regression":
        raise ValueError(f"regression needs numbers, but {name!r} holds classes such as {encoder.class_names[0]!r}")
    are_few = len(distinct) <= min(MOST_NUMBERED_CLASSES, len(values) / 5) and not (distinct % 1).any()
    if not encoder.class_names and task != "regression" and (task or are_few or len(distinct) == 2):
        encoder.categorical.append(name)
        encoder.fit(table)
    if encoder.class_names and len(distinct) > min(1000, max(len(values) / 2, 2)):
        raise ValueError(f"the target {name!r} has {len(distinct):,} classes in {len(values):,} rows: too many")
    return labelled_rows(encoder, table)


def _describe(encoder: Encoder, y: np.ndarray, rows: int) -> str:
    (target,) = encoder.target_columns
    kind = f"one of {len(target.categories)} classes" if target.categories else "a number"
    lines = [f"Learning to predict {printable(target.name)}, {kind}, from {len(y):,} rows."]
    if target.categories and target.holds == "numbers" and len(target.categories) > 2:
        lines.append("If its numbers are amounts and not classes, choose the task regression.")
    if rows > len(y):
        lines.append(f"Rows left out, as they have no {printable(target.name)}: {rows - len(y):,}.")
    return "\n".join([*lines, describe(encoder.columns), ""])


def _calibrated(network: Network, encoder: Encoder, numbers: Numbers, y: np.ndarray, folds: np.ndarray) -> Model:
    """Learn how sure the model may be, and score it, on the answer of each row's own member, which never saw it."""
    x, model = encoder.encode(numbers), Model(network, encoder, None)
    outputs = training.held_out_outputs(network, x, folds)
    if encoder.class_names:
        log_shares = network.output.offset.numpy()
        network.output.scale.assign(np.full(log_shares.shape, sharpness(outputs, log_shares, y)))

    def answers_from(outputs: np.ndarray) -> np.ndarray:
        return model._from_outputs(outputs * network.output.scale.numpy() + network.output.offset.numpy())

    answers, x = answers_from(outputs), x[:ROWS].copy()
    if not encoder.class_names:
        # All members together err less than one does: in squares, by the variance among them.
        variance = network.each(x).var(axis=0).mean().item() * network.output.scale.item() ** 2
        shrink = np.sqrt(max(1 - variance / np.mean((y - answers) ** 2), 1 / training.MEMBERS))
        model.intervals = Intervals.from_errors(answers, shrink * (y - answers))

    def answer(x: np.ndarray) -> np.ndarray:
        return answers_from(training.held_out_outputs(network, x, folds[:ROWS]))

    model.report = Report(model, y, answers, partial(model._rises, answer, x, y[:ROWS]))
    return model
