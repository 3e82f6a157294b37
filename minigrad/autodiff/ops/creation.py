"""Making tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.mode import mode
from minigrad.autodiff.operands import FLOAT32, TensorLike, apply, as_dtype, as_tensor, filled, leaf_types
from minigrad.autodiff.ops.shapes import as_shape, stack
from minigrad.autodiff.variable import Parameter
from minigrad.backends import get_backend

DLPACK_CPU = 1  # DLPack's code for host memory


def tensor(data: TensorLike, requires_grad: bool = False, dtype: Any = None, device: str | None = None) -> Tensor:
    """A tensor with a copy of the data. Python floats become float32; arrays keep their dtype.

    With `requires_grad` the result is a `Parameter`: it gathers a `.grad`, and an optimizer can train it.
    A list of tensors is stacked, and gradients flow back to them.

    >>> mg.tensor([[1.0, 2.0]]).shape
    (1, 2)
    """
    dtype = None if dtype is None else as_dtype(dtype)
    if Tensor in leaf_types(data):
        source = _copied(data) if isinstance(data, Tensor) else _stacked(data)
        value = as_tensor(source, dtype).to(device or source.device)
    else:
        value = as_tensor(data, dtype, get_backend(device or "cpu"))
    return Parameter(value) if requires_grad else value


def _copied(x: Tensor) -> Tensor:
    """Another library may hold the memory of `x`, through DLPack. A cast always makes a new array."""
    return x.detach() if mode.tracer else apply("astype", (x.value(),), (), (x.dtype,))


def _stacked(data: Any) -> Any:
    return stack(map(_stacked, data)) if isinstance(data, list | tuple) else data


def full(
    shape: int | Sequence[int],
    value: float,
    dtype: Any = "float32",
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor with `value` everywhere.

    >>> mg.full(2, 7.0)
    tensor([7., 7.])
    """
    result = filled(as_shape(shape), value, as_dtype(dtype or FLOAT32), get_backend(device or "cpu"))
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


def _filled_like(x: TensorLike, value: int) -> Tensor:
    x = x if isinstance(x, Tensor) else as_tensor(x)
    return filled(x.shape, value, x.dtype, x.backend)


def zeros_like(x: TensorLike) -> Tensor:
    """Zeros with the shape, dtype and device of `x`.

    >>> mg.zeros_like(mg.tensor([1, 2]))
    tensor([0, 0])
    """
    return _filled_like(x, 0)


def ones_like(x: TensorLike) -> Tensor:
    """Ones with the shape, dtype and device of `x`.

    >>> mg.ones_like(mg.tensor([1.0, 2.0]))
    tensor([1., 1.])
    """
    return _filled_like(x, 1)


def arange(
    start: float, stop: float | None = None, step: float = 1, dtype: Any = None, device: str | None = None
) -> Tensor:
    """Values from `start` up to but not including `stop`: int64 if all three are integers, else float32.

    >>> mg.arange(3)
    tensor([0, 1, 2])
    """
    if step == 0:
        raise ValueError("arange needs a step other than zero")
    values = np.arange(0, start, step) if stop is None else np.arange(start, stop, step)
    return tensor(values, dtype=dtype or ("float32" if values.dtype.kind == "f" else None), device=device)


def linspace(start: float, stop: float, num: int = 50, dtype: Any = "float32", device: str | None = None) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`, both included.

    >>> mg.linspace(0, 1, 3)
    tensor([0. , 0.5, 1. ])
    """
    return tensor(np.linspace(start, stop, num), dtype=dtype, device=device)


def from_dlpack(source: Any) -> Tensor:
    """A tensor on the memory of another library's array, with no copy. Do not change that array afterwards.

    >>> mg.from_dlpack(np.float32([1, 2]))
    tensor([1., 2.])
    """
    backend = get_backend("cpu" if source.__dlpack_device__()[0] == DLPACK_CPU else "gpu")
    array = backend.xp.from_dlpack(source)
    return Tensor(array, as_dtype(array.dtype), backend)
