"""NumPy, the `"cpu"` device. The overrides skip Python wrappers that cost more than small arrays do."""

import contextvars
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.backends.base import LONG_SUM, Array, Backend, DType, Shape

# NaN and infinity are values here, not warnings. NumPy keeps that setting in a context variable, and running in a
# copy of a prepared context is ten times cheaper than `np.errstate`.
_context = contextvars.Context()
_context.run(np.seterr, all="ignore")
_quiet = _context.copy

# Untyped, because NumPy's stubs refuse the positional arguments that make these calls quick.
_sum: Any = np.add.reduce
_max: Any = np.maximum.reduce
_min: Any = np.minimum.reduce


class NumPyBackend(Backend):
    target = "cpu"

    def __init__(self) -> None:
        super().__init__(np)

    def find(self, primitive: str) -> Callable[..., Array]:
        function = super().find(primitive)
        return lambda *arrays: _quiet().run(function, *arrays)

    def to_numpy(self, x: Array) -> np.ndarray:
        return np.asarray(x)

    def astype(self, x: Array, dtype: DType) -> Array:
        return _quiet().run(x.astype, dtype)

    def chain(self, a: Array, b: Array) -> Array:
        product = _quiet().run(np.multiply, a, b)
        largest = product.item(product.argmax()) if product.size else 0  # NaN if there is one
        return product if largest == largest else _quiet().run(super().chain, a, b)

    def sum(self, x: Array, axes: Shape, keepdims: bool) -> Array:
        total = _quiet().run(_sum, x, axes, x.dtype, None, keepdims)
        if x.size > LONG_SUM * total.size and x.dtype == np.float32:
            return self.astype(_quiet().run(_sum, x, axes, np.float64, None, keepdims), x.dtype)
        return total

    def max(self, x: Array, axes: Shape, keepdims: bool) -> Array:
        return _max(x, axes, None, None, keepdims)

    def min(self, x: Array, axes: Shape, keepdims: bool) -> Array:
        return _min(x, axes, None, None, keepdims)

    def reshape(self, x: Array, shape: Shape) -> Array:
        return x.reshape(shape)

    def permute_dims(self, x: Array, axes: Shape) -> Array:
        return x.transpose(axes)

    def broadcast_to(self, x: Array, shape: Shape) -> Array:
        result = np.empty(shape, x.dtype)
        result[...] = x
        return result

    def take(self, x: Array, rows: Array) -> Array:
        return x.take(rows, 0)

    def scatter_add(self, x: Array, rows: Array, size: int) -> Array:
        return _quiet().run(super().scatter_add, x, rows, size)

    def require(self, ok: Array, values: Array, error: Callable[[Any], Exception]) -> None:
        if np.count_nonzero(ok) < ok.size:
            super().require(ok, values, error)
