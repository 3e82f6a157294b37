"""The primitives that need no shape, as ONNX operators with NumPy's results for NaN, infinity and division by zero."""

import itertools
import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from minigrad import __version__
from minigrad.autodiff.operands import BOOL, INT64
from minigrad.backends import DType, Shape
from minigrad.extras import require
from minigrad.storage import write_atomically

ML = "ai.onnx.ml"
OPSETS = {"": 18, ML: 2}  # by domain; 18 is the first with bitwise operators
_TESTS = ("Equal", "Less", "LessOrEqual", "IsNaN")


class Value(NamedTuple):
    name: str
    dtype: DType


class Builder:
    """The nodes and constants of an ONNX graph. `builder.Add(x, 1)` appends that operator, and gives its result."""

    def __init__(self, prefix: str = "") -> None:
        self.onnx, self.prefix = require("onnx", "onnx"), prefix  # which starts every name that the builder chooses
        self.nodes: list[Any] = []
        self.constants: dict[str, Any] = {}
        self.numbers = itertools.count()

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        return partial(self.append, operator)

    def append(self, operator: str, *operands: Any, name: str = "", gives: Any = None, **attributes: Any) -> Value:
        """Numbers take the dtype of the first value, as the result does unless it `gives` another. Lists are int64."""
        dtype = next(x.dtype for x in operands[operator == "Where" :] if isinstance(x, Value))
        inputs = [
            x if isinstance(x, Value) else self.constant(x, INT64 if type(x) is list else dtype) for x in operands
        ]
        name = name or self.new_name(operator)
        self.nodes.append(self.onnx.helper.make_node(operator, [x.name for x in inputs], [name], name, **attributes))
        return Value(name, BOOL if operator in _TESTS else dtype if gives is None else gives)

    def new_name(self, kind: str) -> str:
        return f"{self.prefix}{kind}_{next(self.numbers)}"

    def constant(self, value: Any, dtype: DType, name: str = "") -> Value:
        """Without a `name`, a constant is called by its value, and so is stored once."""
        name = self.prefix + (name or f"{dtype}({value})")
        if name not in self.constants:
            self.constants[name] = self.onnx.numpy_helper.from_array(np.asarray(value, dtype), name)
        return Value(name, dtype)

    def code(self, dtype: DType) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(dtype)

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype == dtype else self.Cast(x, to=self.code(dtype), gives=dtype)

    def declare(self, x: Value, shape: list[Any] | None, meaning: str = "") -> Any:
        """Describe an input or an output of a graph."""
        return self.onnx.helper.make_tensor_value_info(x.name, self.code(x.dtype), shape, meaning)

    def write(self, path: str | os.PathLike[str], inputs: list[Any], outputs: list[Any]) -> None:
        """Write the model in the oldest format that will do, so that most runtimes read it."""
        helper = self.onnx.helper
        domains = sorted({node.domain for node in self.nodes})
        model = helper.make_model_gen_version(
            helper.make_graph(self.nodes, "model", inputs, outputs, self.constants.values()),
            opset_imports=[helper.make_opsetid(domain, OPSETS[domain]) for domain in domains],
            producer_name="minigrad",
            producer_version=__version__,
        )
        write_atomically(path, model.SerializeToString())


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


#: The primitives that are simply one operator.
DIRECT = {name: name.title() for name in ("abs", "floor", "sqrt", "exp", "log", "sin", "cos", "tanh", "pow", "add")}
DIRECT |= {"negative": "Neg", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "matmul": "MatMul"}
DIRECT |= {"maximum": "Max", "minimum": "Min", "where": "Where"}
DIRECT |= {"equal": "Equal", "less": "Less", "less_equal": "LessOrEqual"}
DIRECT |= {"bitwise_and": "BitwiseAnd", "bitwise_or": "BitwiseOr", "bitwise_xor": "BitwiseXor"}

#: The others: from a builder, the operands and the settings to the result.
OPERATORS: dict[str, Callable[..., Value]] = {
    "expm1": _expm1,
    "log1p": _log1p,
    "floor_divide": _floor_divide,
    "fmod": lambda g, a, b: g.Mod(a, b, fmod=1),
    "chain": lambda g, a, b: g.Where(g.Or(g.Equal(a, 0), g.Equal(b, 0)), 0, g.Mul(a, b)),
    "bitwise_right_shift": _shift_right,
    "not_equal": lambda g, a, b: g.Not(g.Equal(a, b)),
    "sum": _sum,
    "max": partial(_extreme, "ReduceMax"),
    "min": partial(_extreme, "ReduceMin"),
}
