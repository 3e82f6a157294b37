"""Each elementwise primitive as instructions, with NumPy's results for NaN, infinity and division by zero."""

import operator
from collections.abc import Callable

import numpy as np

from minigrad.backends import DType
from minigrad.compiler.codegen import elementary
from minigrad.compiler.codegen.ir import Value
from minigrad.ir.primitives import COMBINERS


def _maximum(a: Value, b: Value) -> Value:
    return a.differs(a).select(a, (a > b).select(a, b))  # the inner choice is one instruction


def _minimum(a: Value, b: Value) -> Value:
    return a.differs(a).select(a, (a < b).select(a, b))


def _abs(x: Value) -> Value:
    return x.intrinsic("fabs") if x.dtype.kind == "f" else (x < 0).select(-x, x)


def _floor_divide(a: Value, b: Value) -> Value:
    if a.dtype.kind == "u":
        return b.equals(0).select(0, a / b.equals(0).select(1, b))
    trap = b.equals(0) | b.equals(-1)  # the least integer over -1 would stop the process too
    divisor = trap.select(1, b)
    quotient = a / divisor
    rounded_up = (quotient * divisor).differs(a) & ((a ^ b) < 0)
    return trap.select(a * b, quotient - rounded_up.cast(a.dtype))


def _shift_right(a: Value, b: Value) -> Value:
    last = 8 * a.dtype.itemsize - 1
    fits = (b >= 0) & (b <= last)
    shifted = a >> fits.select(b, last)
    return fits.select(shifted, 0) if a.dtype.kind == "u" else shifted


LOWERINGS: dict[str, Callable[..., Value]] = {
    "negative": operator.neg,
    "abs": _abs,
    "floor": lambda x: x.intrinsic("floor"),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    **{name: getattr(elementary, name) for name in ("exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "pow")},
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,  # never fused with an addition: `a * a - b * b` must be 0 where a equals b
    "divide": operator.truediv,
    "floor_divide": _floor_divide,
    "fmod": elementary.fmod,
    "maximum": _maximum,
    "minimum": _minimum,
    "chain": lambda a, b: (a.differs(0) & b.differs(0)).select(a * b, 0),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_right_shift": _shift_right,
    "equal": Value.equals,
    "not_equal": Value.differs,
    "less": operator.lt,
    "less_equal": operator.le,
    "where": Value.select,
    "copy": lambda x: x,
    "store": lambda x: x,
}


def combine(reduction: str, total: Value, x: Value) -> Value:
    """One step of a reduction."""
    if x.dtype.kind == "b":  # the checks are the only reduction of truth values
        return total & x
    return LOWERINGS[COMBINERS[reduction]](total, x)


def neutral(reduction: str, dtype: DType) -> float:
    """What a reduction starts from."""
    if reduction == "sum" or dtype.kind == "b":
        return reduction == "min"
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if reduction == "max" else high
