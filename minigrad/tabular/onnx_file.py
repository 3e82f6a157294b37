"""A `Model` as one ONNX graph: from the table's own columns, through the network, to the answers."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import numpy as np

import minigrad as mg
from minigrad.autodiff.operands import FLOAT32, FLOAT64, INT64
from minigrad.data import cells
from minigrad.data.columns import CYCLES, WEEKDAYS, Column
from minigrad.data.text import unused
from minigrad.export.onnx_graph import BATCH
from minigrad.export.onnx_model import translate
from minigrad.export.onnx_ops import ML, Builder, Value
from minigrad.tabular.report import LEVEL

if TYPE_CHECKING:
    from minigrad.tabular.model import Model

TEXT = np.dtype(object)


def write_onnx(model: Model, path: str | os.PathLike[str]) -> None:
    def answer(x: mg.Tensor) -> Any:
        """From the encoder's `x` to the probabilities, or to the answer and its interval."""
        outputs = model.network(x).astype(FLOAT64)
        if model.intervals is None:
            return mg.softmax(outputs)
        return outputs[:, 0], *model.intervals.around(outputs[:, 0], LEVEL)

    g, encoder = Builder("minigrad/"), model.encoder  # the prefix keeps our names apart from those of the columns
    inputs, parts = [], []
    for column in encoder.feature_columns:
        given = Value(column.name, _dtype_of(column))
        inputs.append(g.declare(given, [BATCH], _meaning(column)))
        parts += [g.cast(part, FLOAT32) for part in _inputs(g, column, given)]
    x = g.Concat(*parts, axis=1)
    example = mg.zeros((2, len(encoder.feature_names)), device=model.network.output.offset.device)
    network = translate(g, answer, [example], free_batch=True)

    suffixes = ["", "_probabilities"] if model.class_names else ["", "_low", "_high"]
    names = unused([model.target + suffix for suffix in suffixes], [column.name for column in encoder.columns])
    if model.class_names:
        (chances,) = network.outputs([x], names[1:])
        classes = encoder.decode(np.arange(len(model.class_names)))
        labels = g.ArgMax(chances, axis=1, keepdims=0, gives=INT64)
        likeliest = g.Gather(g.constant(classes, classes.dtype, "classes"), labels, name=names[0])
        outputs = [g.declare(likeliest, [BATCH]), g.declare(chances, [BATCH, len(classes)])]
    else:
        outputs = [g.declare(y, [BATCH]) for y in network.outputs([x], names)]
    g.write(path, inputs, outputs)


def _dtype_of(column: Column) -> np.dtype:
    return TEXT if column.categories and column.holds == "text" else FLOAT64


def _meaning(column: Column) -> str:
    if _dtype_of(column) == TEXT:
        return "a category; empty for a gap"
    meaning = "seconds since 1970, in UTC" if column.kind == "date" else "a number"
    unit = {"": "", "%": " (1 is 100%)"}.get(column.unit, f" in {column.unit}")
    return f"{'0 or 1' if column.kind == 'truth' or column.holds == 'truths' else meaning}{unit}; NaN for a gap"


def _inputs(g: Builder, column: Column, given: Value) -> list[Value]:
    """What `Column.encode` does, as parts of shape (rows, inputs)."""
    values = g.Unsqueeze(given, [1])
    if given.dtype == TEXT:
        known = [*column.categories, *column.spellings]
        cases = [change(text) for text in known for change in (str.lower, str.upper, str.capitalize, str.title)]
        texts = np.array(list(dict.fromkeys(known + cases)), object)
        places = np.nan_to_num(column.read(texts), nan=-1).astype(int).tolist()
        found = g.LabelEncoder(values, domain=ML, keys_strings=texts.tolist(), values_int64s=places, default_int64=-1)
        return [g.Equal(Value(found.name, INT64), list(range(len(column.categories))))]
    if column.categories:
        levels = [float(name == "True" if column.holds == "truths" else name) for name in column.categories]
        return [g.Equal(values, tuple(levels))]

    is_gap = g.IsNaN(values)
    for mark in cells.numeric_gaps(column.missing).tolist():
        is_gap = g.Or(is_gap, g.Equal(values, mark))
    values = g.Where(is_gap, column.fill, values)
    parts = [g.Div(g.Sub(values, column.offset), cells.DAY if column.kind == "date" else 1)]
    for part in column.parts:
        if part == "weekday":
            days = g.cast(g.Floor(g.Div(values, cells.DAY)), INT64)
            parts.append(g.Equal(g.Mod(g.Add(days, 3), 7), list(range(len(WEEKDAYS)))))
        else:
            angles = g.cast(g.Mul(g.Mod(values, CYCLES[part], fmod=1), 2 * np.pi / CYCLES[part]), FLOAT32)
            parts += [g.Sin(angles), g.Cos(angles)]
    return parts + [is_gap] * column.marks_gaps
