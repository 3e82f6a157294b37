"""The model's answer for one row, and the form that asks for that row."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from minigrad import nn
from minigrad.autodiff.operands import FLOAT64
from minigrad.data import Encoder
from minigrad.data.cells import numeric_gaps
from minigrad.data.columns import CYCLES, Column
from minigrad.data.frames import as_names, column_keys, is_table
from minigrad.nn.scaling import Scaler
from minigrad.pages.memory import PageModule
from minigrad.pages.reading import Reading
from minigrad.staging.call import TracedCall
from minigrad.staging.refusal import Untraceable
from minigrad.staging.stage import Staged
from minigrad.staging.trace import Trace
from minigrad.training.blocks import placeholders
from minigrad.training.model import eval_mode, in_eval_mode
from minigrad.training.rows import Rows
from minigrad.training.task import Task

Names = str | Iterable[str] | None

MOST_UNNAMED_FIELDS = 40  # a longer row, such as an image, gets one box and no columns


class Labels:
    """The names given, else the encoder's, else those of the columns of `x` and `y`, else empty lists."""

    def __init__(
        self, features: Names, targets: Names, classes: Names, encoder: Encoder | None, x: Any, y: Any
    ) -> None:
        known = [list(column_keys(data)) if is_table(data) else [] for data in (x, y)] + [[]]
        if encoder:
            known = [encoder.feature_names, encoder.targets, encoder.class_names or []]
        self.features, self.targets, self.classes = (
            default if given is None else as_names(given)
            for given, default in zip((features, targets, classes), known, strict=True)
        )
        columns = encoder.columns if encoder and features is None else []
        self.columns = [_field(column) for column in columns if column.kind != "left out"]


def _field(column: Column) -> dict[str, Any]:
    """What form.js needs to ask for a column, and to make the inputs that the encoder would."""
    unit = "1 is 100%" if column.unit == "%" else column.unit
    return {
        "name": f"{column.name} ({unit})" if unit else column.name,
        "kind": column.kind,
        "inputs": [column.inputs.start, column.inputs.stop],
        "categories": column.categories,
        "hasOthers": column.has_others,
        "decimal": column.decimal or ".",
        "gaps": [gap for gap in numeric_gaps(column.missing).tolist() if math.isfinite(gap)],
        "fill": column.fill,
        "offset": column.offset,
        "cycles": [CYCLES.get(part) for part in column.parts],  # None: the weekday
        "marksGaps": column.marks_gaps,
    }


def example_rows(model: nn.Module, example: Any, labels: Labels) -> Rows:
    """Rows like those that the model takes."""
    if example is None:
        layers = [layer for layer in model.modules() if layer.parameters() or layer.named_buffers()]
        match next((layer for layer in layers if len(layer.modules()) == 1), None):
            case _ if labels.features:
                shape: tuple[int, ...] = (len(labels.features),)
            case nn.Dense(weight=weight) | nn.BatchNorm(weight=weight) | nn.LayerNorm(weight=weight):
                shape = weight.shape[:1]
            case Scaler(offset=offset):
                shape = offset.shape
            case _:
                raise ValueError("the model does not tell the shape of its input; pass a batch like it as example=")
        example = np.zeros((1, *shape))
    return Task(model, loss=None, objective=model, metrics=()).read(example, None, "example ")


def describe(module: PageModule, model: nn.Module, rows: Rows, labels: Labels, reading: Reading) -> dict[str, Any]:
    """Add the function from a row to its answer. The page takes the first of the `steps` whose dtypes hold the row."""
    calls = _trace(model, rows, reading)
    answer = calls[0].result
    width = answer["scores"].size
    features = _named(labels.features, "feature_names", "x", sum(math.prod(x.shape[1:]) for x in rows.inputs))
    if "label" in answer:
        classes = _named(labels.classes, "class_names", "class", max(width, 2), first=0)
        targets = _named(labels.targets, "target_names", "class", 1)
    elif labels.classes:  # a row may have several
        classes, targets = [], _named(labels.classes, "class_names", "class", width)
    else:
        classes, targets = [], _named(labels.targets, "target_names", "y", width)
    plain = [{"name": name, "kind": "plain", "inputs": [place, place + 1]} for place, name in enumerate(features)]
    return {
        "steps": [module.add_trace(_without_updates(call.trace)) for call in calls],
        "outputs": list(answer),
        "features": features,
        "columns": labels.columns or (plain if labels.features or len(plain) <= MOST_UNNAMED_FIELDS else []),
        "targets": targets,
        "classes": classes,
    }


def _trace(model: nn.Module, rows: Rows, reading: Reading) -> list[TracedCall]:
    """A trace for the dtypes of the rows. If they are whole and the model takes fractions too, a second for those."""
    staged = Staged(lambda *row: reading(in_eval_mode(model, model)(*row)), roots=[model])

    def trace(inputs: Sequence[Any]) -> TracedCall:
        with eval_mode(model):
            return staged.trace(*placeholders(inputs, rows.inputs[0].backend, 1))

    inputs: list[Any] = list(rows.inputs)
    calls = [trace(inputs)]
    for place, x in enumerate(rows.inputs):
        if x.dtype.kind != "f":
            with suppress(Untraceable, TypeError, ValueError, IndexError):  # the input is an index, say
                trial = [*inputs[:place], x[:1].astype(FLOAT64), *inputs[place + 1 :]]
                if (call := trace(trial)).result.keys() == calls[0].result.keys():
                    inputs, calls = trial, [calls[0], call]
    return calls


def _without_updates(trace: Trace) -> Trace:
    """Looking at a model must not change its training."""
    return dataclasses.replace(trace, graph=dataclasses.replace(trace.graph, updates={}))


def _named(names: list[str], argument: str, stem: str, count: int, first: int = 1) -> list[str]:
    if names and len(names) != count:
        raise ValueError(f"{argument} has {len(names)} names, but the model needs {count}")
    return names or ([stem] if count == 1 else [f"{stem} {number}" for number in range(first, first + count)])
