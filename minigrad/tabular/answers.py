"""A model's answers as a CSV file, beside the cells that they answer."""

from __future__ import annotations

import io
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow
from pyarrow import compute, csv

from minigrad.data.cells import fold
from minigrad.data.text import unused
from minigrad.tabular.report import LEVEL

if TYPE_CHECKING:
    from minigrad.tabular.model import Model

FORMULA = "^\\s*[-=+@\uff0d\uff1d\uff0b\uff20](?s:.)"  # the last four signs are the wide forms of the first four
NUMBER = r"^[-+][$€£]?[\d.,' ]*\d([eE][-+]?\d+)?%?$"


def as_text(cells: Iterable[str]) -> Any:
    """Put an apostrophe before each cell that a spreadsheet would run as a formula."""
    column = pyarrow.array(cells, pyarrow.large_string())
    is_formula = compute.and_not(*(compute.match_substring_regex(column, pattern) for pattern in (FORMULA, NUMBER)))
    return compute.if_else(is_formula, compute.utf8_replace_slice(column, 0, 0, "'"), column)


def answer_columns(model: Model, table: Any) -> dict[str, np.ndarray]:
    """The answers under the target's name; then each class's probability, or the ends of the interval."""
    if model.intervals is None:
        chances = model.predict_proba(table)
        names = [f"probability_{name}" for name in model.class_names or ()]
        columns = [np.array(model.class_names, object)[chances.argmax(axis=1)], *chances.round(6).T]
    else:
        answers = model.predict(table)
        names = [f"{model.target}_low", f"{model.target}_high"]
        decimals = 6 - int(np.floor(np.log10(model.network.output.scale.item())))  # as many as float32 computes
        low, high = model.intervals.around(answers, LEVEL)
        columns = [values.round(decimals) for values in (answers, low.numpy(), high.numpy())]
    return dict(zip([model.target, *unused(names, [model.target])], columns, strict=True))


def as_csv(written: Mapping[str, np.ndarray], answers: Mapping[str, np.ndarray]) -> bytes:
    """The cells as they were `written`, then the answers. A column with an answer's name gets `_given` after it."""
    taken = set(map(fold, answers))
    given = unused([f"{name}_given" if fold(name) in taken else name for name in written], answers)
    columns = [as_text(cells) if cells.dtype == object else cells for cells in [*written.values(), *answers.values()]]
    content = io.BytesIO()
    csv.write_csv(pyarrow.table(columns, names=as_text([*given, *answers]).to_pylist()), content)
    return content.getvalue()
