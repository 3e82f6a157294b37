"""The primitives that an array library must supply."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigrad.ir import primitives
from minigrad.ir.types import FLOAT32, Array, DType, Shape

PRIMITIVES = tuple(primitives.PRIMITIVES)


class DeviceError(ValueError):
    """A device is unknown or unusable, or tensors of two devices met."""


class Backend:
    """The primitives, on a library `xp` that follows the Python array API standard.

    A subclass overrides what its library lacks or does better. Primitives take their arrays first and their
    settings after, and never change an argument. Callers see to it that operands share a dtype, that axes are
    sorted and not negative, and that indices are in range. NaN and overflow are values, never warnings.
    """

    name = ""  #: the device's name, set when the backend is loaded
    target: str | None = None  #: the compiler target for these arrays; with none, everything runs eagerly

    def __init__(self, xp: Any) -> None:
        self.xp = xp
        for primitive in PRIMITIVES:
            if not hasattr(self, primitive):
                setattr(self, primitive, self.find(primitive))

    def find(self, primitive: str) -> Callable[..., Array]:
        """The library's function for a primitive that has no method here, and is named as in the standard."""
        return getattr(self.xp, primitive)

    @property
    def version(self) -> str:
        return f"{self.xp.__name__} {self.xp.__version__}"

    def native(self, dtype: DType) -> Any:
        """The library's own object for a NumPy dtype."""
        return getattr(self.xp, dtype.name)

    def from_numpy(self, array: np.ndarray) -> Array:
        """Take over a host array that nobody else holds."""
        return self.xp.asarray(array)

    def to_numpy(self, x: Array) -> np.ndarray:
        """The values on the host. The result may share memory with `x`."""
        return np.from_dlpack(x)

    def full(self, shape: Shape, value: float, dtype: DType) -> Array:
        return self.xp.full(shape, value, dtype=self.native(dtype))

    def arange(self, size: int, dtype: DType) -> Array:
        return self.xp.arange(size, dtype=self.native(dtype))

    def astype(self, x: Array, dtype: DType) -> Array:
        return self.xp.astype(x, self.native(dtype))

    def chain(self, a: Array, b: Array) -> Array:
        """The product of the chain rule: `a * b`, but zero wherever either is zero, even against NaN."""
        product = self.xp.multiply(a, b)
        return self.xp.where((a == 0) | (b == 0), self.xp.zeros_like(product), product)

    def fmod(self, a: Array, b: Array) -> Array:
        """The exact remainder of `a / b`, with the sign of `a`."""
        return self.xp.copysign(self.xp.remainder(self.xp.abs(a), self.xp.abs(b)), a)

    def sum(self, x: Array, axes: Shape, keepdims: bool) -> Array:
        wide = primitives.accumulator("sum", FLOAT32, math.prod(x.shape[axis] for axis in axes))
        if x.dtype == self.native(FLOAT32) and wide != FLOAT32:
            return self.astype(self.xp.sum(x, axis=axes, dtype=self.native(wide), keepdims=keepdims), FLOAT32)
        return self.xp.sum(x, axis=axes, dtype=x.dtype, keepdims=keepdims)

    def max(self, x: Array, axes: Shape, keepdims: bool) -> Array:
        return self.xp.max(x, axis=axes, keepdims=keepdims)

    def min(self, x: Array, axes: Shape, keepdims: bool) -> Array:
        return self.xp.min(x, axis=axes, keepdims=keepdims)

    def reshape(self, x: Array, shape: Shape) -> Array:
        return self.xp.reshape(x, shape)

    def permute_dims(self, x: Array, axes: Shape) -> Array:
        return self.xp.permute_dims(x, axes)

    def broadcast_to(self, x: Array, shape: Shape) -> Array:
        return self.xp.broadcast_to(x, shape)

    def slice(self, x: Array, ranges: Sequence[range]) -> Array:
        """The elements at one range of positions for each axis."""
        return x[tuple([slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in ranges])]

    def concat(self, *arrays_then_axis: Any) -> Array:
        *arrays, axis = arrays_then_axis
        return self.xp.concat(arrays, axis=axis)

    def take(self, x: Array, rows: Array) -> Array:
        """`x[rows]`, for a one-dimensional int64 `rows`."""
        return self.xp.take(x, rows, axis=0)

    def scatter_add(self, x: Array, rows: Array, size: int) -> Array:
        """The adjoint of `take`: `size` rows of zeros, with each `x[i]` added to row `rows[i]`."""
        values = self.to_numpy(x)  # the standard has no such function, so the host does it
        width = math.prod(values.shape[1:])
        cells = self.to_numpy(rows)[:, None] * width + np.arange(width)
        sums = np.bincount(cells.ravel(), values.ravel(), size * width)
        return self.from_numpy(sums.astype(values.dtype).reshape(size, *values.shape[1:]))

    def require(self, ok: Array, values: Array, error: Callable[[Any], Exception]) -> None:
        """Raise `error(value)` for the first of `values` at which `ok`, of the same shape, is false."""
        if not self.xp.all(ok):
            raise error(self.to_numpy(values)[~self.to_numpy(ok)][0].item())
