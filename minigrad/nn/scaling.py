"""Fixed scaling of inputs and targets. These are layers, so a saved model takes and gives real units."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from minigrad.autodiff import Tensor, ones, zeros
from minigrad.autodiff.operands import TensorLike, as_tensor, host_array
from minigrad.autodiff.variable import Buffer
from minigrad.nn.module import Layer

FLOAT32_REACH = 1e4  # in units of a column's spread: further from zero, float32 keeps under three digits of it


class Scaler(Layer):
    """`(x - offset) / scale` for rows of a given `shape`; if `inverted`, `x * scale + offset`."""

    def __init__(self, shape: int | Sequence[int], inverted: bool = False, dtype: Any = "float32") -> None:
        self.offset = Buffer(zeros(shape, dtype))
        self.scale = Buffer(ones(shape, dtype))
        self.inverted = inverted

    @staticmethod
    def measure(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The offset and scale of each column."""
        raise NotImplementedError

    @classmethod
    def from_data(cls, x: TensorLike) -> Self:
        """A layer fitted to the columns of `x`. A constant column is moved to zero and keeps its scale.

        The layer is float32, unless `x` is wider and float32 would blur a column, as it does timestamps.
        """
        given = np.asarray(x)
        rows = host_array(given, "float64")
        if not rows.ndim or not len(rows):
            raise ValueError(f"{cls.__name__} needs at least one row of data, not shape {rows.shape}")
        if not np.isfinite(rows).all():
            row, *column = place = np.argwhere(~np.isfinite(rows))[0].tolist()
            where = f"row {row}" + "".join(f", column {i}" for i in column)
            raise ValueError(f"{cls.__name__} needs finite data, but {where} is {rows[*place]}")
        largest = np.abs(rows).max(0)
        constant = np.ptp(rows, axis=0) <= 4 * np.spacing(largest)  # or differing by rounding alone
        offset, scale = cls.measure(rows)
        blurred = given.dtype != np.float32 and np.any(~constant & (largest > FLOAT32_REACH * scale))
        layer = cls(rows.shape[1:], dtype="float64" if blurred else "float32")
        layer.offset.assign(np.where(constant, rows[0], offset))
        layer.scale.assign(np.where(constant, 1, scale))
        return layer.to(x.device) if isinstance(x, Tensor) else layer

    def inverse(self) -> Self:
        """The layer that undoes this one. At the end of a model, it gives predictions in the targets' units."""
        layer = type(self)(self.offset.shape, not self.inverted, self.offset.dtype).to(self.offset.device)
        layer.offset.assign(self.offset)
        layer.scale.assign(self.scale)
        return layer

    def forward(self, x: TensorLike) -> Tensor:
        x = as_tensor(x, self.offset.dtype, self.offset.backend)
        shape = self.offset.shape
        if x.shape[x.ndim - len(shape) :] != shape and (shape != (1,) or x.ndim > 1):
            raise ValueError(f"expected rows of shape {shape}, not an input of shape {x.shape}")
        return x * self.scale + self.offset if self.inverted else (x - self.offset) / self.scale

    def config(self) -> dict[str, Any]:
        return {"shape": self.offset.shape, "inverted": self.inverted, "dtype": self.offset.dtype.name}


class Standardize(Scaler):
    """`(x - mean) / std`, column by column, with the statistics of the data given to `from_data`.

    >>> scaler = mg.nn.Standardize.from_data([[10.0], [30.0]])
    >>> scaler([[40.0]]), scaler.inverse()([[2.0]])
    (tensor([[2.]]), tensor([[40.]]))
    """

    @staticmethod
    def measure(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return rows.mean(0), rows.std(0)


class MinMaxScale(Scaler):
    """`(x - min) / (max - min)`, column by column, so that the data given to `from_data` spans 0 to 1.

    >>> mg.nn.MinMaxScale.from_data([[10.0], [30.0]])([[15.0]])
    tensor([[0.25]])
    """

    @staticmethod
    def measure(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return rows.min(0), np.ptp(rows, axis=0)
