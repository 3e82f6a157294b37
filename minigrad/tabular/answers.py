"""A model's answers as a CSV file, beside the cells that they answer."""

import csv
import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from minigrad.data import cells
from minigrad.tabular.model import Model
from minigrad.tabular.report import LEVEL
from minigrad.tabular.text import unused

FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")  # the last four are the wide forms


def as_text(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not isinstance(cell, str) or len(cell) < 2 or not cell.lstrip().startswith(FORMULA_STARTS):
        return cell
    return cell if cells.is_number(cell) and cell[-1].isdigit() else f"'{cell}"


def answer_columns(model: Model, table: Any) -> dict[str, list[Any]]:
    """The answers under the target's name; then each class's probability, or the ends of the interval."""
    if model.intervals is None:
        chances = model.predict_proba(table)
        names = [f"probability_{name}" for name in model.class_names or ()]
        columns = [model.encoder.decode(chances), *chances.round(6).T]
    else:
        answers = model.predict(table)
        names = [f"{model.target}_low", f"{model.target}_high"]
        decimals = 5 - int(np.floor(np.log10(model.network.output.scale.item())))  # as many as float32 computes
        low, high = model.intervals.around(answers, LEVEL)
        columns = [values.round(decimals) for values in (answers, low.numpy(), high.numpy())]
    names = [model.target, *unused(names, [model.target])]
    return {name: values.tolist() for name, values in zip(names, columns, strict=True)}


def as_csv(written: Mapping[str, np.ndarray], answers: Mapping[str, list[Any]]) -> str:
    """The cells as they were `written`, then the answers. A column with an answer's name gets `_given` after it."""
    taken = set(map(cells.fold, answers))
    given = unused([f"{name}_given" if cells.fold(name) in taken else name for name in written], answers)
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)  # quotes keep a cell whole where ; is the separator
    writer.writerow(map(as_text, [*given, *answers]))
    writer.writerows(zip(*(map(as_text, column) for column in [*written.values(), *answers.values()]), strict=True))
    return text.getvalue()
