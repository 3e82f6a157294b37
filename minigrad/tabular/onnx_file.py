"""A `Model` as one ONNX graph: from the table's own columns, through the network, to the answers."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import minigrad as mg
from minigrad.autodiff.operands import FLOAT32, FLOAT64, INT64
from minigrad.data import cells
from minigrad.data.columns import CYCLES, WEEKDAYS, Column
from minigrad.export.onnx_graph import BATCH
from minigrad.export.onnx_ops import Builder, Value
from minigrad.storage import write_atomically
from minigrad.tabular.report import LEVEL
from minigrad.tabular.text import unused

if TYPE_CHECKING:
    from minigrad.tabular.model import Model

TEXT = np.dtype(object)
INNER, OUTER = "minigrad/network/", "minigrad/columns/"  # keep our names apart from those of the columns
ML = "ai.onnx.ml"


def write_onnx(model: Model, path: str | os.PathLike[str]) -> None:
    g = Builder()
    onnx, columns = g.onnx, [column for column in model.encoder.columns if column.kind != "left out"]
    result = onnx.compose.add_prefix(_network(model, onnx), INNER)
    inner = result.graph

    given = [Value(f"column {place}", _dtype_of(column)) for place, column in enumerate(columns)]
    parts = [part for column, value in zip(columns, given, strict=True) for part in _inputs(g, column, value)]
    x, before = g.Concat(*(g.cast(part, FLOAT32) for part in parts), axis=1), len(g.nodes)
    answers = _answers(g, model, [Value(f"answer {place}", FLOAT64) for place in range(len(inner.output))])

    # Give the builder's values their final names: a column's, an answer's, the network's, or else one of our own.
    names = {value.name: column.name for value, column in zip(given, columns, strict=True)}
    names |= {value.name: name for name, value in answers.items()} | {x.name: inner.input[0].name}
    names |= {f"answer {place}": output.name for place, output in enumerate(inner.output)}
    for node in g.nodes:
        for ends in (node.input, node.output):
            ends[:] = [names.get(name, OUTER + name) for name in ends]
    for constant in g.constants.values():
        constant.name = OUTER + constant.name

    def declared(name: str, value: Value, shape: list[Any], meaning: str = "") -> Any:
        return onnx.helper.make_tensor_value_info(name, g.code(value.dtype), shape, meaning)

    shapes: list[list[Any]] = [[BATCH], [BATCH, len(model.class_names)]] if model.class_names else [[BATCH]] * 3
    graph = onnx.helper.make_graph(
        [*g.nodes[:before], *inner.node, *g.nodes[before:]],
        "model",
        [declared(column.name, x, [BATCH], _meaning(column)) for column, x in zip(columns, given, strict=True)],
        [declared(name, answers[name], shape) for name, shape in zip(answers, shapes, strict=True)],
        [*g.constants.values(), *inner.initializer],
    )
    result.graph.CopyFrom(graph)
    result.opset_import.append(onnx.helper.make_opsetid(ML, 2))
    write_atomically(path, result.SerializeToString())


def _network(model: Model, onnx: Any) -> Any:
    """From the encoder's `x` to the probabilities, or to the answer and its interval."""

    def answer(x: mg.Tensor) -> Any:
        outputs = model.network(x).astype(FLOAT64)
        if model.intervals is None:
            return mg.softmax(outputs)
        return outputs[:, 0], *model.intervals.around(outputs[:, 0], LEVEL)

    example = mg.zeros((2, len(model.encoder.feature_names)), device=model.network.output.offset.device)
    with tempfile.TemporaryDirectory() as folder:
        mg.export.onnx(answer, example, path := Path(folder) / "network.onnx")
        return onnx.load(path)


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


def _answers(g: Builder, model: Model, outputs: list[Value]) -> dict[str, Value]:
    if model.class_names:
        classes = model.encoder.decode(np.arange(len(model.class_names)))
        labels = Value(g.ArgMax(outputs[0], axis=1, keepdims=0).name, INT64)
        values = [g.Gather(g.constant(classes, classes.dtype, "classes"), labels), g.Identity(outputs[0])]
        suffixes = ["", "_probabilities"]
    else:
        values, suffixes = [g.Identity(output) for output in outputs], ["", "_low", "_high"]
    names = unused([model.target + suffix for suffix in suffixes], [column.name for column in model.encoder.columns])
    return dict(zip(names, values, strict=True))
