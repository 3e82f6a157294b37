"""`Tensor`, and the `History` that links results into a gradient graph."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from minigrad.autodiff.mode import engine, mode
from minigrad.backends import Array, Backend, DType, Shape, get_backend
from minigrad.hints import Function, NotOnTensors

#: From the gradient of an op's result, and that result, to the gradient of one of its inputs.
Rule: TypeAlias = Callable[["Tensor", "Tensor"], Any]

#: Numbers results in the order in which they were made, which is an order that backward can reverse.
next_serial = itertools.count(1).__next__


class History:
    """How a result was computed: its inputs, and a gradient rule for each. Used up, it has neither."""

    __slots__ = ("__weakref__", "inputs", "rules", "serial")

    def __init__(self, serial: int, inputs: Sequence[Tensor] = (), rules: Any = ()) -> None:
        self.serial = serial
        self.inputs = inputs
        self.rules = rules


class Tensor(NotOnTensors):
    """An array that never changes, and that remembers how it was computed. Make one with `mg.tensor`.

    Operators, comparisons and indexing follow NumPy.

    >>> x = mg.tensor([1.0, 2.0], requires_grad=True)
    >>> (x * x).sum().backward()
    >>> x.grad
    tensor([2., 4.])
    """

    __slots__ = ("__weakref__", "activation", "array", "backend", "dtype", "history", "shape")
    __pandas_priority__ = 5000  # so that `series * tensor` is left to the tensor

    def __init__(self, array: Array, dtype: DType, backend: Backend, history: Any = None) -> None:
        self.array = array
        self.shape: Shape = array.shape
        self.dtype = dtype
        self.backend = backend
        self.history = history  # None for a constant, a `Leaf` for a parameter's value, a `History` for a result
        self.activation: str | None = None  # "softmax" or "sigmoid", if these values came straight from one

    def value(self) -> Tensor:
        """The present value. Only for a `Parameter` or `Buffer` is this not the tensor itself."""
        return self

    @property
    def inputs(self) -> Sequence[Tensor]:
        """For gradient rules: the tensors from which this result was computed."""
        return self.history.inputs

    @property
    def requires_grad(self) -> bool:
        return self.history is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        raise AttributeError("a plain tensor never changes; use x = mg.tensor(x, requires_grad=True), or x.detach()")

    @property
    def grad(self) -> Tensor | None:
        """The gradient that `backward` has gathered. Only parameters keep one."""
        return None

    @property
    def device(self) -> str:
        return self.backend.name

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def detach(self) -> Tensor:
        """The same value, cut off from the gradient graph."""
        x = self.value()
        constant = Tensor(x.array, x.dtype, x.backend)
        constant.activation = x.activation
        return constant

    def numpy(self) -> np.ndarray:
        """A copy of the value, on the host."""
        return np.array(self._on_host(), order="C")

    def item(self) -> Any:
        """The Python number in a tensor of one element."""
        if self.shape and self.size != 1:
            raise ValueError(f"only a tensor of one element is a single value; this one has shape {self.shape}")
        return self._on_host().item()

    def _on_host(self) -> np.ndarray:
        return engine(self.backend).to_numpy(self._for_others())

    def _for_others(self) -> Array:
        """The array, to hand to another library. Inside a `custom_gradient`, this use of it is noted."""
        x = self.value()
        if mode.values_read is not None and x.dtype.kind == "f":
            mode.values_read.append(x.detach())
        return x.array

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def to(self, device: str) -> Tensor:
        """The value on another device. Gradients flow back across the move."""
        x, backend = self.value(), get_backend(device)
        if backend is x.backend:
            return x
        moved = Tensor(backend.from_numpy(x.numpy()), x.dtype, backend)
        return attach(moved, (x,), (lambda g, y: g.to(x.device),))

    def __dlpack__(self, **options: Any) -> Any:
        if self.requires_grad and mode.grad_enabled and mode.floats_taken is not None:
            raise TypeError("no gradient flows through DLPack; use mg.custom_gradient, or .detach() for a constant")
        array = self._for_others()
        backwards = min(getattr(array, "strides", ()), default=0) < 0  # PyTorch would abort the process
        return (array if self.shape and not (mode.hook or backwards) else self._fresh()).__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return (self.value().array if self.shape else self._fresh()).__dlpack_device__()

    def _fresh(self) -> Array:
        """A copy that DLPack can share, even of a NumPy scalar or of a reversed view."""
        return self.backend.from_numpy(self.numpy())

    def __reduce__(self) -> tuple[Any, ...]:
        return from_host, (self.numpy(), self.device)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.shape:
            raise TypeError(f"a {self.dtype} tensor of shape {self.shape} is not an integer")
        return self.item()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor with no axes has no length")
        return self.shape[0]

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError("a tensor never changes; make a new one with mg.where(mask, value, x), or use parameter.assign")

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __repr__(self) -> str:
        parts = [np.array2string(self.numpy(), separator=", ", prefix="tensor(")]
        if self.dtype.name not in ("float32", "int64", "bool"):
            parts.append(f"dtype={self.dtype}")
        if self.device != "cpu":
            parts.append(f"device={self.device!r}")
        if self.requires_grad:
            parts.append("requires_grad=True")
        return f"tensor({', '.join(parts)})"

    if TYPE_CHECKING:  # the ops add themselves as methods, each where it is defined

        def _op(self, *operands: Any, **options: Any) -> Tensor: ...
        def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray: ...
        def __float__(self) -> float: ...
        def __eq__(self, other: Any) -> Any: ...
        def __ne__(self, other: Any) -> Any: ...
        def backward(self, gradient: Any = None, retain_graph: bool = False) -> None: ...

        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _op
        __floordiv__ = __mod__ = __pow__ = __rpow__ = __matmul__ = __neg__ = __abs__ = _op
        __invert__ = __and__ = __or__ = __xor__ = __rshift__ = __lt__ = __le__ = __gt__ = __ge__ = _op
        all = any = argmax = argmin = cumsum = max = mean = min = prod = std = sum = var = _op
        __getitem__ = astype = clip = flatten = reshape = squeeze = transpose = _op

    @property
    def T(self) -> Tensor:
        return self.transpose()


def method(name: str | None = None, reflected: str | None = None) -> Callable[[Function], Function]:
    """Make an op a method of `Tensor` too, under its own name or an operator's."""

    def add_method(op: Function) -> Function:
        setattr(Tensor, name or op.__name__, op)
        if reflected:
            setattr(Tensor, reflected, lambda self, other: op(other, self))
        return op

    return add_method


def from_host(array: np.ndarray, device: str) -> Tensor:
    """A tensor that takes over a NumPy array which nobody else holds."""
    backend = get_backend(device)
    return Tensor(backend.from_numpy(array), np.dtype(array.dtype.name), backend)


def attach(result: Tensor, inputs: Sequence[Tensor], rules: Any) -> Tensor:
    """Give a value that was computed from detached inputs a gradient of its own: a rule for each input."""
    if mode.grad_enabled:
        for x in inputs:
            if x.history is not None:
                result = Tensor(result.array, result.dtype, result.backend, History(next_serial(), inputs, rules))
                if mode.hook is not None and hasattr(mode.hook, "recorded"):
                    mode.hook.recorded(result)
                break
    return result
