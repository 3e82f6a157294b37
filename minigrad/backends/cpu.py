"""NumPy, the `"cpu"` device. The overrides skip wrappers that cost more than small arrays do, and slow loops."""

import contextvars
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.backends.base import Array, Backend, DType, Shape
from minigrad.ir.primitives import LONG_SUM, PRIMITIVES, accumulator

# NaN and infinity are values here, not warnings. NumPy keeps that setting in a context variable, and running in a
# copy of a prepared context is ten times cheaper than `np.errstate`.
_context = contextvars.Context()
_context.run(np.seterr, all="ignore")
quiet_context = _context.copy

# glibc gives memory back at once, to fault it in again at the next op, unless a larger block has been freed before.
np.empty(2**24, np.uint8)

# Untyped, because NumPy's stubs refuse the positional arguments that make these calls quick.
_sum: Any = np.add.reduce
_max: Any = np.maximum.reduce
_min: Any = np.minimum.reduce
# Results with no axes are NumPy scalars, on which operators are ten times quicker than functions.
_OPERATORS = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv}
_OPERATORS |= {"bitwise_xor": operator.xor, "bitwise_right_shift": operator.rshift}

SHORT_ROW = 32  # NumPy pays for each row that it reduces, so shorter ones are quicker as columns
FEW_ROWS = 512  # of a table, whose sums take less time than finding the rows that are used
MANY_CHOICES = 2048  # `np.where` branches on each element, so more are quicker by arithmetic on their bits


class NumPyBackend(Backend):
    target = "cpu"

    def __init__(self) -> None:
        super().__init__(np)

    def find(self, primitive: str) -> Callable[..., Array]:
        function: Any = _OPERATORS.get(primitive) or super().find(primitive)
        if primitive.startswith(("bitwise", "equal", "not_equal", "less")):  # these never warn
            return function
        if PRIMITIVES[primitive].arrays == 1:
            return lambda x: quiet_context().run(function, x)
        return lambda a, b: quiet_context().run(function, a, b)

    def full(self, shape: Shape, value: float, dtype: DType) -> Array:
        return np.full(shape, value, dtype)[()]

    def arange(self, size: int, dtype: DType) -> Array:
        return np.arange(size, dtype=dtype)

    def to_numpy(self, x: Array) -> np.ndarray:
        return np.asarray(x)

    def astype(self, x: Array, dtype: DType) -> Array:
        return quiet_context().run(x.astype, dtype)

    def chain(self, a: Array, b: Array) -> Array:
        product = quiet_context().run(np.multiply, a, b)
        flat = product if product.size < MANY_CHOICES else product.ravel("K")  # or `argmax` might copy it
        largest = flat.item(flat.argmax()) if flat.size else 0  # NaN if there is one
        return product if largest == largest else quiet_context().run(super().chain, a, b)

    def fmod(self, a: Array, b: Array) -> Array:
        return quiet_context().run(np.fmod, a, b)

    def maximum(self, a: Array, b: Array) -> Array:
        if a.ndim or b.size < MANY_CHOICES:
            return quiet_context().run(np.maximum, a, b)
        result = np.empty_like(b)  # NumPy compares with a lone number one element at a time, but two arrays in vectors
        result.fill(a)
        return quiet_context().run(np.maximum, result, b, out=result)

    def where(self, condition: Array, a: Array, b: Array) -> Array:
        if condition.size < MANY_CHOICES:
            return np.where(condition, a, b)
        first, second = a.view(f"u{a.itemsize}"), np.asarray(b, a.dtype).view(f"u{a.itemsize}")
        chosen = (first ^ second) * condition ^ second if second.ndim or second else first * condition
        return chosen.view(a.dtype)

    def matmul(self, a: Array, b: Array) -> Array:
        if a.ndim == b.ndim == 2 and a.size > 1 < b.size:  # by a lone zero, `dot` would turn NaN into zero
            return quiet_context().run(a.dot, b)
        return quiet_context().run(np.matmul, a, b)

    def sum(self, x: Array, axes: Shape, keepdims: bool) -> Array:
        dtype = x.dtype
        if x.size > LONG_SUM and accumulator("sum", dtype, math.prod([x.shape[axis] for axis in axes])) != dtype:
            return quiet_context().run(lambda: _sum(x, axes, np.float64, None, keepdims).astype(dtype))
        return quiet_context().run(_sum, x, axes, dtype, None, keepdims)

    def max(self, x: Array, axes: Shape, keepdims: bool) -> Array:
        if axes == (1,) and x.ndim == 2 and x.shape[1] <= SHORT_ROW <= len(x):
            largest = _max(x.T.copy())
            return largest[:, None] if keepdims else largest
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
        return x.take(rows, 0) if x.flags.c_contiguous else x[rows]  # `take` would first copy all of a view

    def scatter_add(self, x: Array, rows: Array, size: int) -> Array:
        if size <= FEW_ROWS + 2 * len(rows):
            return quiet_context().run(super().scatter_add, x, rows, size)
        present, rows = np.unique(rows, return_inverse=True)  # a large table needs no sums for its other rows
        sums = np.zeros((size, *x.shape[1:]), x.dtype)
        sums[present] = self.scatter_add(x, rows, len(present))
        return sums

    def require(self, ok: Array, values: Array, error: Callable[[Any], Exception]) -> None:
        if np.count_nonzero(ok) < ok.size:
            super().require(ok, values, error)
