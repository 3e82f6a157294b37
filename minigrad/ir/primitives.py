"""One record for each primitive. A primitive takes its arrays first and its settings after."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from minigrad.ir import batching
from minigrad.ir.types import BOOL, FLOAT32, FLOAT64, Array, DType, Shape

Kind: TypeAlias = Literal["elementwise", "reduction", "view", "other"]
Result: TypeAlias = tuple[Shape, DType]

# Sets of dtypes, in the letters of NumPy's `dtype.kind`.
FLOATS, INTEGERS, NUMBERS, BITS, ALL = "f", "iu", "fiu", "iub", "fiub"
LONG_SUM = 512  # terms: a library may add them one at a time, and float32 would then lose too much


class Primitive(NamedTuple):
    kind: Kind
    arrays: int  #: how many of its arguments are arrays; -1 for all but the last
    takes: str  #: the dtypes that it computes on
    result: Callable[..., Result]  #: from its arguments to the shape and dtype of its result
    batch: Callable[..., Array] | None = None  #: its rule for `vmap`; one that takes no arrays needs none
    rounds: bool = False  #: whether two correct libraries may differ in the last bits of a float result


def _broadcast(*arrays: Array) -> Result:
    shape = arrays[0].shape
    for x in arrays:
        if x.shape != shape and x.shape:
            shape = np.broadcast_shapes(shape, x.shape) if shape else x.shape
    return shape, arrays[-1].dtype


def _elementwise(arrays: int, takes: str, rounds: bool = False) -> Primitive:
    return Primitive("elementwise", arrays, takes, _broadcast, batching.elementwise, rounds)


def _reduced(x: Array, axes: Shape, keepdims: bool) -> Result:
    return tuple([1 if i in axes else size for i, size in enumerate(x.shape) if keepdims or i not in axes]), x.dtype


def _view(result_shape: Callable[[Array, Any], Shape], batch: Callable[..., Array]) -> Primitive:
    return Primitive("view", 1, ALL, lambda x, setting: (result_shape(x, setting), x.dtype), batch)


def _taken(x: Array, rows: Array) -> Result:
    return (*rows.shape, *x.shape[1:]), x.dtype


def _scattered(x: Array, rows: Array, size: int) -> Result:
    return (size, *x.shape[1:]), x.dtype


def _product(a: Array, b: Array) -> Result:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) if len(a.shape) + len(b.shape) > 4 else ()
    return (*batch, a.shape[-2], b.shape[-1]), a.dtype


def _joined(*arrays_then_axis: Any) -> Result:
    *arrays, axis = arrays_then_axis
    shape = list(arrays[0].shape)
    shape[axis] = sum(x.shape[axis] for x in arrays)
    return tuple(shape), arrays[0].dtype


_FUNCTION = _elementwise(1, FLOATS, rounds=True)
_COMPARISON = Primitive("elementwise", 2, NUMBERS, lambda a, b: (_broadcast(a, b)[0], BOOL), batching.elementwise)

PRIMITIVES: dict[str, Primitive] = {
    **dict.fromkeys(("floor", "sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh"), _FUNCTION),
    **dict.fromkeys(("negative", "abs"), _elementwise(1, NUMBERS, rounds=True)),
    **dict.fromkeys(("add", "subtract", "multiply", "chain"), _elementwise(2, NUMBERS, rounds=True)),
    **dict.fromkeys(("divide", "pow"), _elementwise(2, FLOATS, rounds=True)),
    **dict.fromkeys(("maximum", "minimum"), _elementwise(2, NUMBERS)),
    **dict.fromkeys(("floor_divide", "bitwise_right_shift"), _elementwise(2, INTEGERS)),
    **dict.fromkeys(("bitwise_and", "bitwise_or", "bitwise_xor"), _elementwise(2, BITS)),
    **dict.fromkeys(("equal", "not_equal", "less", "less_equal"), _COMPARISON),
    "fmod": _elementwise(2, FLOATS),
    "where": _elementwise(3, ALL),
    "astype": Primitive("elementwise", 1, ALL, lambda x, dtype: (x.shape, dtype), batching.elementwise),
    "sum": Primitive("reduction", 1, NUMBERS, _reduced, batching.reduction, rounds=True),
    "max": Primitive("reduction", 1, NUMBERS, _reduced, batching.reduction),
    "min": Primitive("reduction", 1, NUMBERS, _reduced, batching.reduction),
    "reshape": _view(lambda x, shape: shape, batching.reshape),
    "broadcast_to": _view(lambda x, shape: shape, batching.broadcast_to),
    "permute_dims": _view(lambda x, axes: tuple([x.shape[axis] for axis in axes]), batching.permute_dims),
    "slice": _view(lambda x, ranges: tuple(map(len, ranges)), batching.slice),
    "matmul": Primitive("other", 2, NUMBERS, _product, batching.matmul, rounds=True),
    "concat": Primitive("other", -1, ALL, _joined, batching.concat),
    "take": Primitive("other", 2, ALL, _taken, batching.take),
    "scatter_add": Primitive("other", 2, FLOATS, _scattered, batching.scatter_add, rounds=True),
    "full": Primitive("other", 0, ALL, lambda shape, value, dtype: (shape, dtype)),
    "arange": Primitive("other", 0, NUMBERS, lambda size, dtype: ((size,), dtype)),
}


def of_kind(kind: Kind) -> tuple[str, ...]:
    return tuple(name for name, primitive in PRIMITIVES.items() if primitive.kind == kind)


ELEMENTWISE, REDUCTIONS, VIEWS = of_kind("elementwise"), of_kind("reduction"), of_kind("view")
COMBINERS = {"sum": "add", "max": "maximum", "min": "minimum"}  #: one step of each reduction


def accumulator(op: str, dtype: DType, steps: int, most: int = LONG_SUM) -> DType:
    """The dtype of a reduction's running total: float64 for a float32 sum of more than `most` steps in a row."""
    return FLOAT64 if op == "sum" and dtype == FLOAT32 and steps > most else dtype
