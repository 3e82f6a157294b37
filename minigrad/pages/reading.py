"""How to read a model's outputs: as plain numbers, or as a class, and with what probabilities."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad import losses, nn
from minigrad.autodiff import Tensor, concatenate, sigmoid, softmax
from minigrad.autodiff.mode import using
from minigrad.autodiff.operands import FLOAT64, as_tensor
from minigrad.autodiff.random import Streams
from minigrad.autodiff.trees import leaves
from minigrad.nn.pooled import Logits
from minigrad.training.model import in_eval_mode, model_state
from minigrad.training.rows import Rows
from minigrad.training.states import restoring
from minigrad.training.totals import DISTANCES

PROBE_SCALES = np.geomspace(0.1, 1e4, 24)


class Reading:
    """What the loss, the targets and the user have told of the outputs.

    `logits` are what the loss gave to a cross-entropy. `names_classes` is whether the user gave class names, or
    asked for accuracy.
    """

    def __init__(self, model: nn.Module, rows: Rows, loss: Any, logits: Logits | None, names_classes: bool) -> None:
        self.loss, self.names_classes = getattr(loss, "func", loss), names_classes  # of a functools.partial
        y = np.empty((1, 0)) if rows.targets is None else rows.targets.numpy().reshape(len(rows), -1)
        self.has_data = y.size > 0
        self.logits = logits
        self.has_labels = y.shape[1] == 1 and y.dtype.kind != "f"
        self.has_yes_or_no = self.has_data and bool(np.isin(y, (0, 1)).all())
        self.has_signs = bool((y < 0).any())  # such as -1 and 1, between which lies 0
        self.has_several_labels = y.shape[1] > 1 and not np.allclose(y.sum(1, FLOAT64), 1, atol=0.05)
        self.stays_in_range = names_classes and not self.logits and _stays_from_0_to_1(model, rows)

    def __call__(self, outputs: Any) -> dict[str, Tensor]:
        """For one row: the "scores", and the "label" and "probabilities" if there are such."""
        tensors = leaves(outputs)
        scores = concatenate([y.astype(FLOAT64).flatten() for y in tensors])
        if len(tensors) > 1 or tensors[0].ndim > 2 or tensors[0].dtype.kind != "f":
            return {"scores": scores}
        scale = self._scale(tensors[0].activation, scores.size)
        if self.has_several_labels and scale != "class logits":
            return {"scores": scores} | ({"probabilities": sigmoid(scores)} if scale == "binary logits" else {})
        if not (
            self.names_classes
            or scale == "class logits"
            or (scale == "binary logits" and (scores.size == 1 or self.has_data))
            or (scale == "probabilities" and self.has_yes_or_no)
            or (self.has_labels and scores.size > 1)
        ):
            return {"scores": scores}
        each = scores  # a score for each class
        if scores.size == 1:
            each = concatenate([1 - scores if scale in ("probabilities", "estimates") else -scores, scores])
        answer = {"scores": scores, "label": each.argmax()}
        if scale in ("class logits", "binary logits"):
            return answer | {"probabilities": softmax(each) if scale == "class logits" else sigmoid(each)}
        return answer | ({"probabilities": each} if scale == "probabilities" else {})

    def _scale(self, activation: str | None, width: int) -> str:
        """What the outputs are: logits, probabilities, "estimates" of 0 and 1, or "scores" that only have an order."""
        if activation in ("sigmoid", "softmax"):
            return "probabilities"
        if self.logits and self.logits.width == width:
            return "binary logits" if self.logits.are_binary else "class logits"
        if self.loss in (losses.cross_entropy, losses.binary_cross_entropy):
            return "class logits" if self.loss is losses.cross_entropy else "binary logits"
        if self.stays_in_range:
            return "probabilities"
        if self.loss in DISTANCES and not self.has_signs:
            return "estimates"
        if self.names_classes and not self.has_data:  # there are no targets to try a loss of the user's on
            return "class logits" if width > 1 else "binary logits"
        return "scores"


def _stays_from_0_to_1(model: nn.Module, rows: Rows) -> bool:
    """Whether the outputs do so on inputs of all sizes, as those of a sigmoid that the user wrote out will."""
    random, inputs = np.random.default_rng(0), []
    for x in rows.inputs:
        noise = random.normal(size=(*x.shape[1:], len(PROBE_SCALES))) * PROBE_SCALES
        inputs.append(as_tensor(np.moveaxis(noise, -1, 0), None, x.backend).astype(x.dtype))
    try:
        with restoring(model_state(model)), using(streams=Streams(0)):
            outputs = [y.numpy() for y in leaves(in_eval_mode(model, model)(*inputs))]
    except (ValueError, IndexError):  # the inputs are ids, say
        return False
    return not any(((y < 0) | (y > 1)).any() for y in outputs)
