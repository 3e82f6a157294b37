"""Making tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.mode import mode
from minigrad.autodiff.operands import (
    FLOAT32,
    FLOAT64,
    TensorLike,
    apply,
    as_dtype,
    as_tensor,
    astype,
    filled,
    leaf_types,
    positions,
)
from minigrad.autodiff.ops.arithmetic import pass_through, where
from minigrad.autodiff.ops.shapes import as_shape, broadcast_to, stack, together
from minigrad.autodiff.variable import Parameter
from minigrad.backends import DType, get_backend

DLPACK_HOST = (1, 3, 11)  # DLPack's codes for host memory: plain, and pinned by CUDA or by ROCm


def tensor(data: TensorLike, requires_grad: bool = False, dtype: Any = None, device: str | None = None) -> Tensor:
    """A tensor with a copy of the data. Python floats become float32; arrays keep their dtype.

    With `requires_grad` the result is a `Parameter`: it gathers a `.grad`, and an optimizer can train it.
    Otherwise gradients flow back to a tensor, or to a list of tensors, which is stacked.

    >>> mg.tensor([[1.0, 2.0]]).shape
    (1, 2)
    """
    if requires_grad not in (True, False, None):
        raise TypeError(f"requires_grad is True or False, not {requires_grad!r}; write mg.tensor([1, 2], dtype=...)")
    dtype = None if dtype is None else as_dtype(dtype)
    if Tensor in leaf_types(data):
        source = _copied(data) if isinstance(data, Tensor) else _stacked(data)
        value = as_tensor(source, dtype).to(device or source.device)
    else:
        value = as_tensor(data, dtype, get_backend(device or "cpu"))
    return Parameter(value) if requires_grad else value


def asarray(data: TensorLike, dtype: Any = None, device: str | None = None) -> Tensor:
    """As `tensor`, but a tensor that already has this dtype and device is not copied."""
    if isinstance(data, Tensor):
        return astype(data, dtype or data.dtype).to(device or data.device)
    return tensor(data, dtype=dtype, device=device)


def result_type(*operands: Any) -> DType:
    """The dtype in which an op would compute on these tensors, dtypes and numbers."""
    numbers = [x for x in operands if type(x) in (int, float, bool)]
    dtypes = [x.dtype if isinstance(x, Tensor | np.ndarray | np.generic) else x for x in operands]
    samples = [zeros((), dtype) for dtype in dtypes if type(dtype) not in (int, float, bool)]
    return together([*samples, *numbers])[0].dtype


def _copied(x: Tensor) -> Tensor:
    """Another library may hold the memory of `x`, through DLPack. A cast always makes a new array."""
    return x.value() if mode.hook else apply("astype", (x.value(),), (pass_through,), (x.dtype,))


def _stacked(data: Any) -> Any:
    return stack(map(_stacked, data)) if isinstance(data, list | tuple) else data


def _float_dtype(*values: TensorLike) -> Any:
    return FLOAT64 if any(isinstance(x, Tensor) and x.dtype is FLOAT64 for x in values) else FLOAT32


def full(
    shape: int | Sequence[int],
    value: TensorLike,
    dtype: Any = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor with `value` everywhere. It is float32, unless `value` is a float64 tensor or a dtype is given.

    >>> mg.full(2, 7.0)
    tensor([7., 7.])
    """
    dtype = _float_dtype(value) if dtype is None else as_dtype(dtype)
    if isinstance(value, int | float):
        result = filled(as_shape(shape), value, dtype, get_backend(device or "cpu"))
    else:
        result = broadcast_to(tensor(value, dtype=dtype, device=device), shape)
    return Parameter(result) if requires_grad else result


def zeros(
    shape: int | Sequence[int], dtype: Any = "float32", device: str | None = None, requires_grad: bool = False
) -> Tensor:
    """A tensor of zeros.

    >>> mg.zeros((1, 2))
    tensor([[0., 0.]])
    """
    return full(shape, 0, dtype, device, requires_grad)


def ones(
    shape: int | Sequence[int], dtype: Any = "float32", device: str | None = None, requires_grad: bool = False
) -> Tensor:
    """A tensor of ones.

    >>> mg.ones(2)
    tensor([1., 1.])
    """
    return full(shape, 1, dtype, device, requires_grad)


def full_like(x: TensorLike, fill_value: TensorLike, dtype: Any = None, device: str | None = None) -> Tensor:
    """`fill_value` everywhere, with the shape of `x`, and by default its dtype and device."""
    x = x if isinstance(x, Tensor) else as_tensor(x)
    if type(fill_value) is int and dtype is device is None:
        return filled(x.shape, fill_value, x.dtype, x.backend)
    return full(x.shape, fill_value, dtype or x.dtype, device or x.device)


def zeros_like(x: TensorLike, dtype: Any = None, device: str | None = None) -> Tensor:
    """Zeros with the shape of `x`, and by default its dtype and device.

    >>> mg.zeros_like(mg.tensor([1, 2]))
    tensor([0, 0])
    """
    return full_like(x, 0, dtype, device)


def ones_like(x: TensorLike, dtype: Any = None, device: str | None = None) -> Tensor:
    """Ones with the shape of `x`, and by default its dtype and device.

    >>> mg.ones_like(mg.tensor([1.0, 2.0]))
    tensor([1., 1.])
    """
    return full_like(x, 1, dtype, device)


def arange(
    start: TensorLike, stop: TensorLike = None, step: TensorLike = 1, dtype: Any = None, device: str | None = None
) -> Tensor:
    """Values from `start` up to but not including `stop`: int64 if all three are integers, else float32.

    >>> mg.arange(3)
    tensor([0, 1, 2])
    """
    if step == 0:
        raise ValueError("arange needs a step other than zero")
    start, stop = (0, start) if stop is None else (start, stop)
    values = np.arange(*[x.item() if isinstance(x, Tensor) else x for x in (start, stop, step)])
    dtype = dtype or (_float_dtype(start, stop, step) if values.dtype.kind == "f" else None)
    if any(isinstance(x, Tensor) and x.requires_grad for x in (start, step)):
        values = start + step * _counting(len(values), start, step)
    return tensor(values, dtype=dtype, device=device)


def _counting(size: int, *others: TensorLike) -> Tensor:
    """0, 1, ... `size` - 1 in float64, on the device of the first tensor among the others."""
    return positions(size, next(x.backend for x in others if isinstance(x, Tensor)), FLOAT64)


def linspace(
    start: TensorLike,
    stop: TensorLike,
    num: int = 50,
    dtype: Any = None,
    device: str | None = None,
    *,
    endpoint: bool = True,
) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`, which `endpoint` includes. The dtype is as in `full`.

    >>> mg.linspace(0, 1, 3)
    tensor([0. , 0.5, 1. ])
    """
    if isinstance(start, Tensor) or isinstance(stop, Tensor):
        (num,) = as_shape(num)
        fractions = _counting(num, start, stop) / max(num - bool(endpoint), 1)
        fractions = fractions.reshape(num, *[1] * max(np.ndim(start), np.ndim(stop)))
        values: TensorLike = where(fractions == 1, stop, start + fractions * (stop - start))
    else:
        values = np.linspace(start, stop, num, endpoint)
    return tensor(values, dtype=dtype or _float_dtype(start, stop), device=device)


def from_dlpack(source: Any) -> Tensor:
    """A tensor on the memory of another library's array, with no copy. Do not change that array afterwards.

    >>> mg.from_dlpack(np.float32([1, 2]))
    tensor([1., 2.])
    """
    backend = get_backend("cpu" if source.__dlpack_device__()[0] in DLPACK_HOST else "gpu")
    array = backend.xp.from_dlpack(source)
    return Tensor(array, as_dtype(array.dtype), backend)
