"""The model's answer for one row, and the form that asks for that row."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from minigrad import losses, nn
from minigrad.autodiff import concatenate, softmax, zeros_like
from minigrad.autodiff.core import Tensor
from minigrad.autodiff.operands import FLOAT32, FLOAT64
from minigrad.autodiff.ops.probabilities import is_softmax
from minigrad.data import Encoder
from minigrad.data.columns import CYCLES, Column
from minigrad.data.frames import as_names, column_keys, is_table
from minigrad.nn.scaling import Scaler
from minigrad.pages.memory import PageModule
from minigrad.staging.arguments import parts
from minigrad.staging.stage import Staged
from minigrad.training.blocks import placeholders
from minigrad.training.model import eval_mode, in_eval_mode
from minigrad.training.rows import Rows
from minigrad.training.task import Function, Task

Names = str | Iterable[str] | None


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
        #: The table's own columns, each with a typical number or with its categories.
        columns = encoder.columns if encoder and features is None else []
        self.columns = [_field(column) for column in columns if column.kind != "left out"]


def _field(column: Column) -> list[Any]:
    """A column's name, its categories or typical number, and how the form's value becomes inputs."""
    name = f"{column.name} ({'1 is 100%' if column.unit == '%' else column.unit})" if column.unit else column.name
    cycles = [CYCLES.get(part) for part in column.parts] if column.kind == "date" else None  # None: the weekday
    coding = {"offset": column.offset, "cycles": cycles, "marksGaps": column.marks_gaps, "hasOthers": column.has_others}
    return [name, column.categories or column.fill, coding]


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


def describe(
    module: PageModule, model: nn.Module, rows: Rows, labels: Labels, loss: Function | None, metrics: Sequence[str]
) -> dict[str, Any]:
    """Add the function from a row to its outputs; and, for a classifier, to its class and perhaps probabilities."""
    loss = getattr(loss, "func", loss)  # of a functools.partial
    has_labels = rows.targets is not None and rows.targets.dtype.kind != "f" and rows.targets.size == len(rows)

    def answer(*row: Tensor) -> tuple[list[Tensor], int]:
        leaves = [part for part in parts(in_eval_mode(model, model)(*row)) if isinstance(part, Tensor)]
        scores = concatenate([leaf.astype(FLOAT64).flatten() for leaf in leaves])
        takes_logits = loss is losses.cross_entropy or (loss is losses.binary_cross_entropy and scores.size == 1)
        is_a_vector = len(leaves) == 1 and len(leaves[0].shape) <= 2 and leaves[0].dtype in (FLOAT32, FLOAT64)
        outputs, classes = [scores], 0
        classifies = takes_logits or labels.classes or "accuracy" in metrics or (has_labels and scores.size > 1)
        if is_a_vector and classifies:
            logits = scores if scores.size > 1 else concatenate([zeros_like(scores), scores])
            outputs, classes = [scores, logits.argmax()], logits.size
            if takes_logits or loss is None:
                outputs.append(scores if is_softmax(leaves[0]) else softmax(logits))
        return outputs, classes

    with eval_mode(model):
        call = Staged(answer, roots=[model]).trace(*placeholders(rows.inputs, rows.inputs[0].backend, 1))
    ((scores, *_), classes), trace = call.result, call.trace
    trace.graph = dataclasses.replace(trace.graph, updates={})  # looking at a model must not change its training

    features = _named(labels.features, "feature_names", "x", sum(math.prod(x.shape[1:]) for x in rows.inputs))
    class_names = _named(labels.classes, "class_names", "class", classes, first=0)
    return {
        "step": module.add_trace(trace),
        "features": features,
        "columns": labels.columns or [[name, 0] for name in features],
        "targets": _named(labels.targets, "target_names", "class" if classes else "y", 1 if classes else scores.size),
        "classes": class_names,
    }


def _named(names: list[str], argument: str, stem: str, count: int, first: int = 1) -> list[str]:
    if names and len(names) != count:
        raise ValueError(f"{argument} has {len(names)} names, but the model needs {count}")
    return names or ([stem] if count == 1 else [f"{stem} {number}" for number in range(first, first + count)])
