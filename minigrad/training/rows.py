"""From what users pass as `x` and `y` to checked tensors on the model's device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.operands import CPU, FLOAT64, INT64, as_dtype, as_tensor
from minigrad.autodiff.ops.indexing import take_rows
from minigrad.backends import Backend, DType
from minigrad.data import split, to_array
from minigrad.staging.refusal import warn

FLOAT32_WHOLE = 2**24  # beyond this, float32 skips whole numbers


class Weights(NamedTuple):
    values: Tensor  #: one for each row
    mean: Tensor  #: of all rows on all processes, even where `values` are those of one batch


@dataclass(eq=False)
class Rows:
    """A model's inputs, their targets and their weights, all with the same number of rows."""

    inputs: tuple[Tensor, ...]
    targets: Tensor | None
    several: bool  #: whether `x` was given as a tuple
    weights: Weights | None = None  #: from `sample_weight`, for the metrics
    loss_weights: Weights | None = None  #: from `class_weight` too

    def __len__(self) -> int:
        return len(self.inputs[0])

    @property
    def x(self) -> Tensor | tuple[Tensor, ...]:
        """The inputs, in the form in which they were given."""
        return self.inputs if self.several else self.inputs[0]

    def map(self, change: Callable[[Tensor], Tensor]) -> Rows:
        targets = None if self.targets is None else change(self.targets)
        weights = [each and Weights(change(each.values), each.mean) for each in (self.weights, self.loss_weights)]
        return Rows(tuple([change(x) for x in self.inputs]), targets, self.several, *weights)

    def tensors(self) -> list[Tensor]:
        weights = [each.values for each in (self.weights, self.loss_weights) if each]
        return [x for x in (*self.inputs, self.targets, *weights) if x is not None]

    def take(self, rows: Tensor) -> Rows:
        return self.map(lambda x: take_rows(x, rows))


def read_rows(x: Any, y: Any, backend: Backend, floats: DType, prefix: str, least: int, gaps: list[str] | None) -> Rows:
    """Check `x` and `y`, and cast floats to `floats` unless that changes large numbers. They may not be copied.

    Given a list of `gaps`, `y` may have NaN, and the place of the first NaN is added to the list.
    """
    several = isinstance(x, tuple)
    named = {f"{prefix}x[{i}]": part for i, part in enumerate(x)} if several else {f"{prefix}x": x}
    if not named:
        raise ValueError(f"{prefix}x is an empty tuple; it must hold the model's inputs")
    count = len(named)
    tensors = [_on_device(data, name, backend, floats, least, None) for name, data in named.items()]
    if y is not None:
        named[f"{prefix}y"] = y
        tensors.append(_on_device(y, f"{prefix}y", backend, floats, least, gaps))
    if len(set(map(len, tensors))) > 1:
        lengths = " and ".join(f"{name} has {len(part)}" for name, part in zip(named, tensors, strict=True))
        raise ValueError(f"the numbers of rows differ: {lengths}")
    return Rows(tuple(tensors[:count]), None if y is None else tensors[-1], several)


def _on_device(data: Any, name: str, backend: Backend, floats: DType, least: int, gaps: list[str] | None) -> Tensor:
    if isinstance(data, Tensor) and data.backend is backend is not CPU and data.shape and len(data) >= least:
        rows = data.detach()
        if rows.dtype.kind != "f":
            return rows
        if not rows.size or abs(rows).max() <= FLOAT32_WHOLE:
            return rows.astype(floats)
    array = _checked(data, name, floats, least, gaps)
    return Tensor(backend.from_numpy(array), as_dtype(array.dtype), backend)


def _checked(data: Any, name: str, floats: DType, least: int, gaps: list[str] | None) -> np.ndarray:
    if data is None or isinstance(data, Real):
        raise ValueError(f"{name} must be an array of rows, not {data}")
    given = data.numpy() if isinstance(data, Tensor) else to_array(data, name)
    if not given.ndim or len(given) < least:
        raise ValueError(f"{name} has no rows: its shape is {given.shape}")
    dtype = floats if given.dtype.kind == "f" else as_dtype(given.dtype)
    array = given if given.dtype == dtype else CPU.astype(given, dtype)
    if dtype.kind == "f" and array.size and not -FLOAT32_WHOLE < array.min() <= array.max() < FLOAT32_WHOLE:
        _require_finite(array, given, name, gaps)
        if (abs(given[array != given]) > FLOAT32_WHOLE).any():  # ids or timestamps, which the cast would change
            array = given.astype(FLOAT64, copy=False)
    return np.require(array, requirements=["C", "ALIGNED"])


def _require_finite(array: np.ndarray, given: np.ndarray, name: str, gaps: list[str] | None) -> None:
    def first(where: np.ndarray) -> tuple[Any, str]:
        row, *rest = map(int, np.unravel_index(where.argmax(), array.shape))
        column = f", column {rest[0] if len(rest) == 1 else tuple(rest)}" if rest else ""
        return given[row, *rest], f"row {row}{column}"

    bad = ~np.isfinite(array) if gaps is None else np.isinf(array)
    if gaps is not None and (missing := np.isnan(array)).any():
        gaps.append(f"{name} has NaN at {first(missing)[1]} (counted from 0)")
    if not bad.any():
        return
    value, place = first(bad)
    if np.isfinite(value):
        raise ValueError(f"{name} has {value} at {place}, which is too large for {array.dtype}")
    raise ValueError(
        f"{name} has {'NaN' if np.isnan(value) else value} at {place} (counted from 0); "
        "mg.data.drop_missing drops the rows with gaps, and mg.data.Encoder fills them"
        + ("; an objective= may mask them" if name.endswith("y") and np.isnan(value) else "")
    )


def can_split(rows: int, fraction: float) -> bool:
    return 0 < fraction < 1 and max(1, round(fraction * rows)) < rows


def hold_out(rows: Rows, fraction: float, shuffle: bool) -> tuple[Rows, Rows]:
    """The training and the validation rows. The split follows no seed of the user's, so that resuming keeps it."""
    if not can_split(len(rows), fraction):
        raise ValueError(f"validation={fraction} is no fraction that splits {len(rows)} rows into two parts")
    parts = split(np.arange(len(rows)), test_size=fraction, shuffle=shuffle)
    training, validation = (rows.take(as_tensor(part, INT64, rows.inputs[0].backend)) for part in parts)
    return training, validation


def warn_of_unseen_classes(training: Rows, validation: Rows) -> None:
    if training.targets is None or validation.targets is None or training.targets.size != len(training):
        return
    labels = validation.targets.numpy()
    unseen = np.setdiff1d(labels[labels % 1 == 0], training.targets.numpy())
    if unseen.size:
        warn(
            f"class {unseen[0]:g} is among the validation rows but absent from the training rows; "
            "pass validation=(x, y) from mg.data.split(x, y, stratify=y)"
        )
