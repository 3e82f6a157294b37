"""The primitives that need no shape, as ONNX operators with NumPy's results for NaN, infinity and division by zero."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from minigrad.autodiff.operands import BOOL, INT64
from minigrad.backends import DType, Shape
from minigrad.extras import require

OPSET = 18  # the first with bitwise operators
_TESTS = ("Equal", "Less", "LessOrEqual", "IsNaN")


class Value(NamedTuple):
    name: str
    dtype: DType


class Builder:
    """The nodes and constants of an ONNX graph. `builder.Add(x, 1)` appends that operator, and gives its result."""

    def __init__(self) -> None:
        self.onnx = require("onnx", "onnx")
        self.nodes: list[Any] = []
        self.constants: dict[str, Any] = {}
        self.numbers = itertools.count()

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        return partial(self.append, operator)

    def append(self, operator: str, *operands: Any, name: str = "", **attributes: Any) -> Value:
        """Numbers take the dtype of the first value, as the result does. A list holds sizes or axes."""
        dtype = next(x.dtype for x in operands[operator == "Where" :] if isinstance(x, Value))
        inputs = [
            x if isinstance(x, Value) else self.constant(x, INT64 if type(x) is list else dtype) for x in operands
        ]
        name = name or self.new_name(operator)
        self.nodes.append(self.onnx.helper.make_node(operator, [x.name for x in inputs], [name], name, **attributes))
        return Value(name, BOOL if operator in _TESTS else dtype)

    def new_name(self, kind: str) -> str:
        return f"{kind}_{next(self.numbers)}"

    def constant(self, value: Any, dtype: DType, name: str = "") -> Value:
        """Without a `name`, a constant is called by its value, and so is stored once."""
        name = name or f"{dtype}({value})"
        if name not in self.constants:
            self.constants[name] = self.onnx.numpy_helper.from_array(np.asarray(value, dtype), name)
        return Value(name, dtype)

    def code(self, dtype: DType) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(dtype)

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype == dtype else Value(self.Cast(x, to=self.code(dtype)).name, dtype)


def _expm1(g: Builder, x: Value) -> Value:
    """Dividing by the logarithm of the rounded power cancels its rounding error (Kahan)."""
    power = g.Exp(x)
    rough = g.Sub(power, 1)
    near_zero = g.Where(g.Equal(power, 1), x, g.Mul(rough, g.Div(x, g.Log(power))))
    return g.Where(g.Less(g.Abs(x), 1), near_zero, rough)


def _log1p(g: Builder, x: Value) -> Value:
    """The same trick, the other way round."""
    total = g.Add(x, 1)
    rough = g.Log(total)
    near_zero = g.Where(g.Equal(total, 1), x, g.Mul(rough, g.Div(x, g.Sub(total, 1))))
    return g.Where(g.Less(g.Abs(x), 1), near_zero, rough)


def _floor_divide(g: Builder, a: Value, b: Value) -> Value:
    trap = g.Or(g.Equal(b, 0), g.Equal(b, -1))  # these divisors can stop the process
    divisor = g.Where(trap, 1, b)
    quotient = g.Div(a, divisor)
    rounded_up = g.And(g.Not(g.Equal(g.Mul(quotient, divisor), a)), g.Less(g.BitwiseXor(a, b), 0))
    return g.Where(trap, g.Mul(a, b), g.Sub(quotient, g.cast(rounded_up, a.dtype)))


def _shift_right(g: Builder, a: Value, b: Value) -> Value:
    """ONNX shifts unsigned numbers only, so a negative one is inverted before and after."""
    unsigned = np.dtype("uint64")
    sign = g.Neg(g.cast(g.Less(a, 0), a.dtype))
    places = g.Where(g.And(g.LessOrEqual(0, b), g.Less(b, 63)), b, 63)
    shifted = g.BitShift(g.cast(g.BitwiseXor(a, sign), unsigned), g.cast(places, unsigned), direction="RIGHT")
    return g.BitwiseXor(g.cast(shifted, a.dtype), sign)


def _reduce(operator: str, g: Builder, x: Value, axes: Shape, keepdims: bool) -> Value:
    return g.append(operator, x, list(axes), keepdims=int(keepdims), noop_with_empty_axes=1)


def _sum(g: Builder, x: Value, *settings: Any) -> Value:
    """onnxruntime adds integers as floats, which is exact for their upper and lower halves."""
    if x.dtype.kind == "f":
        return _reduce("ReduceSum", g, x, *settings)
    x = g.cast(x, INT64)
    lower = g.BitwiseAnd(x, 2**32 - 1)
    upper = g.Div(g.Sub(x, lower), 2**32)
    return g.Add(g.Mul(_reduce("ReduceSum", g, upper, *settings), 2**32), _reduce("ReduceSum", g, lower, *settings))


def _extreme(operator: str, g: Builder, x: Value, *settings: Any) -> Value:
    """Runtimes may skip a NaN here, so any are added afterwards."""
    extreme = _reduce(operator, g, x, *settings)
    return g.Add(extreme, _sum(g, g.Where(g.IsNaN(x), x, 0), *settings)) if x.dtype.kind == "f" else extreme


def _operator(name: str) -> Callable[..., Value]:
    return lambda g, *operands: g.append(name, *operands)


#: From a builder, the operands and the settings of a primitive to its result.
OPERATORS: dict[str, Callable[..., Value]] = {
    **{name: _operator(name.title()) for name in ("abs", "floor", "sqrt", "exp", "log", "sin", "cos", "tanh", "pow")},
    "negative": _operator("Neg"),
    "expm1": _expm1,
    "log1p": _log1p,
    "add": _operator("Add"),
    "subtract": _operator("Sub"),
    "multiply": _operator("Mul"),
    "divide": _operator("Div"),
    "floor_divide": _floor_divide,
    "fmod": lambda g, a, b: g.Mod(a, b, fmod=1),
    "maximum": _operator("Max"),
    "minimum": _operator("Min"),
    "chain": lambda g, a, b: g.Where(g.Or(g.Equal(a, 0), g.Equal(b, 0)), 0, g.Mul(a, b)),
    "bitwise_and": _operator("BitwiseAnd"),
    "bitwise_or": _operator("BitwiseOr"),
    "bitwise_xor": _operator("BitwiseXor"),
    "bitwise_right_shift": _shift_right,
    "equal": _operator("Equal"),
    "not_equal": lambda g, a, b: g.Not(g.Equal(a, b)),
    "less": _operator("Less"),
    "less_equal": _operator("LessOrEqual"),
    "where": _operator("Where"),
    "sum": _sum,
    "max": partial(_extreme, "ReduceMax"),
    "min": partial(_extreme, "ReduceMin"),
    "matmul": _operator("MatMul"),
}
LOGICAL = {"bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor"}
