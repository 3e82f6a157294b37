"""From what users pass (tensors, arrays, lists, numbers) to operands, and `apply`, which runs a primitive on them."""

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from minigrad.autodiff.core import History, Rule, Tensor, method, next_serial
from minigrad.autodiff.mode import engine, mode
from minigrad.backends import Backend, DeviceError, DType, Shape, get_backend
from minigrad.backends.cpu import NumPyBackend
from minigrad.ir.primitives import PRIMITIVES

TensorLike: TypeAlias = Any  # a tensor, a NumPy array, a number, or nested lists of numbers

BOOL, INT32, INT64, UINT32 = (np.dtype(name) for name in ("bool", "int32", "int64", "uint32"))
FLOAT32, FLOAT64 = np.dtype("float32"), np.dtype("float64")
CPU = cast(NumPyBackend, get_backend("cpu"))
MAX_AXES = 64  # NumPy's limit
_new = object.__new__  # filling the slots by hand is a third quicker than calling the class


@functools.cache
def as_dtype(dtype: Any) -> DType:
    """The one NumPy object for a dtype that tensors can have, so that `is` compares them."""
    if isinstance(dtype, int):
        raise TypeError(f"{dtype} is not a dtype; a shape is one tuple, as in mg.zeros((3, 4))")
    dtype = np.dtype(dtype)
    if dtype.kind not in "biu" and dtype.name not in ("float32", "float64"):
        raise ValueError(f"tensors hold bool, integers, float32 or float64, not {dtype}")
    return np.dtype(dtype.name)


def leaf_types(data: Any) -> set[type]:
    """The types at the bottom of nested lists, with every kind of tensor as `Tensor`."""
    found: set[type] = set()
    level = [data]
    for _ in range(MAX_AXES + 1):
        types = set(map(type, level))
        nested = {kind for kind in types if issubclass(kind, (list, tuple))}
        found |= {Tensor if issubclass(kind, Tensor) else kind for kind in types - nested}
        if not nested:
            return found
        lists = {id(part): part for part in level if type(part) in nested}  # each once, even if it holds itself
        level = [item for part in lists.values() for item in part]
    raise ValueError(f"these lists are nested more than {MAX_AXES} deep")


def unmasked(data: Any) -> Any:
    """The data, with NaN for what a masked array hides. `np.asarray` would bring the hidden values back."""
    if type(data) is np.ndarray or not isinstance(data, np.ndarray) or not np.ma.is_masked(data):
        return data
    is_number = data.dtype.kind in "biuf"
    return np.ma.filled(data.astype(np.result_type(data, np.float32) if is_number else object), np.nan)


def host_array(data: TensorLike, dtype: Any = None) -> np.ndarray:
    """A new NumPy array of the data. Python floats become float32; arrays keep their dtype."""
    is_python = type(data) is float
    if isinstance(data, (list, tuple)):
        types = leaf_types(data)
        if Tensor in types:  # NumPy would read their values and drop their gradients
            raise ValueError("a list of tensors is not a tensor; join them with mg.stack first")
        is_python = np.ndarray not in types
    array = np.asarray(unmasked(data))
    if array.dtype.kind not in "biuf":
        raise ValueError(f"a tensor is made of real numbers, but this {type(data).__name__} holds {array.dtype}")
    if dtype is None:
        narrow = array.dtype.kind == "f" and (is_python or array.itemsize < 4)
        dtype = FLOAT32 if narrow else array.dtype
    return np.array(CPU.astype(array, as_dtype(dtype)), copy=None, order="C")


def as_tensor(data: TensorLike, dtype: DType | None = None, backend: Backend = CPU) -> Tensor:
    """A tensor's present value, or other data copied to `backend`; cast to `dtype` if one is given."""
    if type(data) is not Tensor:
        if not isinstance(data, Tensor):
            if hasattr(type(data), "as_tensor"):  # it converts itself
                return data.as_tensor(dtype, backend)
            array = host_array(data, dtype)
            return Tensor(backend.from_numpy(array), array.dtype, backend)
        data = data.value()
    return data if dtype is None or data.dtype is dtype else astype(data, dtype)


def floating(data: TensorLike) -> Tensor:
    """An operand for an op that gives fractions: integers become float32."""
    x = data if type(data) is Tensor else as_tensor(data)
    return x if x.dtype is FLOAT32 or x.dtype is FLOAT64 else astype(x, FLOAT32)


@method()
def astype(x: TensorLike, dtype: Any) -> Tensor:
    """The values in another dtype. Gradients flow between float dtypes.

    >>> mg.astype(mg.tensor([1.5, -2.5]), "int64")
    tensor([ 1, -2])
    """
    x, dtype = as_tensor(x), as_dtype(dtype)
    if x.dtype is dtype:
        return x
    rules = (lambda g, y: astype(g, x.dtype),) if dtype.kind == "f" else ()
    return apply("astype", (x,), rules, (dtype,), dtype)


def filled(shape: Shape, value: float, dtype: DType, backend: Backend) -> Tensor:
    # A number too large for a float dtype is infinite.
    number = CPU.astype(np.float64(value), dtype) if dtype.kind == "f" else dtype.type(value)
    return Tensor(engine(backend).full(shape, number.item(), dtype), dtype, backend)


def positions(size: int, backend: Backend, dtype: DType = INT64) -> Tensor:
    """0, 1, ... `size` - 1."""
    return Tensor(engine(backend).arange(size, dtype), dtype, backend)


@functools.lru_cache(maxsize=512)
def _constant(value: float, dtype: DType, backend: Backend, meets_scalar: bool) -> Tensor:
    """NumPy is quickest with a scalar next to a scalar, and with an array of no axes next to an array."""
    x = filled((), value, dtype, backend)
    return x if meets_scalar or backend is not CPU else Tensor(np.asarray(x.array), dtype, backend)


def operand_for(x: Tensor, other: TensorLike) -> Tensor:
    """`other` as an operand of an op with `x`: numbers and arrays take its device and its float dtype."""
    if type(other) is float or type(other) is int:
        dtype = x.dtype
        if dtype is not FLOAT32 and dtype is not FLOAT64:
            dtype = FLOAT32 if type(other) is float else dtype if other in _integers(dtype) else INT64
        if mode.hook is None and (other or type(other) is int):  # 0.0 and -0.0 would be one key
            return _constant(other, dtype, x.backend, not x.shape)
        return filled((), other, dtype, x.backend)
    if type(other) is Tensor and other.backend is x.backend:
        return other
    if isinstance(other, np.generic) and x.dtype.kind == "f":
        return operand_for(x, float(other))
    if not isinstance(other, Tensor):
        return as_tensor(other, x.dtype if x.dtype.kind == "f" else None, x.backend)
    if other.backend is not x.backend:
        raise DeviceError(
            f"one tensor is on {x.device!r} and another on {other.device!r}; "
            f"move one with .to({x.device!r}) or .to({other.device!r})"
        )
    return other.value()


def on_device_of(x: Tensor, data: TensorLike) -> Tensor:
    """As `operand_for`, but the data keeps its own dtype, as indices and labels must."""
    return operand_for(x, data) if isinstance(data, Tensor) else as_tensor(data, backend=x.backend)


@functools.cache
def _integers(dtype: DType) -> range:
    """The Python integers that a dtype of integers or truth values holds."""
    return range(0) if dtype is BOOL else range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)


def promote(a: TensorLike, b: TensorLike) -> tuple[Tensor, Tensor]:
    """Two operands in one dtype: a float beats an integer, and otherwise the wider wins."""
    if type(a) is Tensor:
        if type(b) is not Tensor or a.backend is not b.backend:
            b = operand_for(a, b)
    elif isinstance(a, Tensor) or not (type(a) in (int, float) or isinstance(b, Tensor)):
        a = as_tensor(a)
        b = operand_for(a, b)
    else:
        b = b if type(b) is Tensor else as_tensor(b)
        a = operand_for(b, a)
    if a.dtype is b.dtype:
        return a, b
    floats = [x.dtype for x in (a, b) if x.dtype.kind == "f"]
    dtype = np.result_type(*(floats or (a.dtype, b.dtype)))
    return astype(a, dtype), astype(b, dtype)


def apply(
    primitive: str,
    inputs: Sequence[TensorLike],
    rules: Sequence[Rule] = (),
    settings: tuple[Any, ...] = (),
    dtype: DType | None = None,
) -> Tensor:
    """Run a primitive on the inputs, and keep `rules`, one for each input, if a gradient may be wanted.

    Two inputs with no settings may be any data, and are promoted to one dtype; others must be tensors. The result
    has the dtype of the last input unless one is given. Every op comes this way, so it makes no call that it can spare.
    """
    is_pair = not settings and len(inputs) == 2
    if is_pair:
        first, last = inputs
        if type(first) is not Tensor:
            first, last = inputs = promote(first, last)
        elif type(last) is not Tensor:
            last = operand_for(first, last)
            inputs = first, last
        if (first.dtype is not last.dtype or first.backend is not last.backend) and primitive != "take":
            first, last = inputs = promote(first, last)
    else:
        first, last = inputs[0], inputs[-1]
    if last.dtype is BOOL and "b" not in PRIMITIVES[primitive].takes:
        return astype(apply(primitive, [astype(x, INT32) for x in inputs], (), settings, dtype), BOOL)

    backend, hook = last.backend, mode.hook
    run = getattr(backend if hook is None else hook.on(backend), primitive)
    wanted = first.history is not None or last.history is not None
    try:
        if is_pair:
            array = run(first.array, last.array)
        elif len(inputs) == 1:
            array = run(last.array, *settings) if settings else run(last.array)
        else:
            arrays = []
            for x in inputs:
                arrays.append(x.array)
                wanted = wanted or x.history is not None
            array = run(*arrays, *settings)
    except ValueError:
        if PRIMITIVES[primitive].kind == "elementwise":
            broadcast_shape(primitive, *[x.shape for x in inputs])
        raise

    result = _new(Tensor)
    result.array, result.shape, result.backend = array, array.shape, backend
    result.dtype = last.dtype if dtype is None else dtype
    result.history = result.activation = None
    if wanted and rules and mode.grad_enabled:
        result.history = history = _new(History)
        history.serial, history.inputs, history.rules = next_serial(), inputs, rules
        if hook is not None and hasattr(hook, "recorded"):
            hook.recorded(result, primitive, settings)
    return result


def broadcast_shape(op: str, *shapes: Shape) -> Shape:
    """The shape that these broadcast to, or an error that names the op."""
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"{op}: shapes {' and '.join(map(str, shapes))} do not broadcast together") from None
