"""State: the only tensors whose value changes."""

import itertools
from collections.abc import Mapping
from typing import Any

from minigrad.autodiff.core import Tensor
from minigrad.autodiff.mode import mode
from minigrad.autodiff.operands import TensorLike, as_dtype, as_tensor, operand_for
from minigrad.backends import Array, get_backend


class Clock:
    """`now` is replaced when a variable of compiled code gets another array, or first shows it to eager code."""

    def __init__(self) -> None:
        self.now = object()
        self.kinds = object()  #: likewise whenever one gets another dtype, device or `requires_grad`


clock = Clock()
_numbers = itertools.count()


class Leaf:
    """Where a parameter's gradient gathers. Values refer to this and not to the parameter, so there is no cycle."""

    __slots__ = ("__weakref__", "number", "stored")

    def __init__(self) -> None:
        self.stored: Tensor | None = None
        self.number = next(_numbers)  # tells which of two variables was made first

    def get(self) -> Tensor | None:
        return self.stored if mode.hook is None else mode.hook.read_grad(self)

    def set(self, grad: Tensor | None) -> None:
        if mode.hook is None:
            self.stored = grad
        else:
            mode.hook.write_grad(self, grad)


class Variable(Tensor):
    """A name for a succession of values.

    Each op takes the value of the moment, an ordinary tensor, so a gradient stays right after an assignment.
    Compiled code updates an array in place only while that array is `private`: seen by no eager code.
    """

    __slots__ = ("current", "is_compiled", "leaf", "private")
    current: Tensor
    private: bool

    def __init__(self, data: TensorLike, requires_grad: bool) -> None:
        value = as_tensor(data)
        self.leaf = Leaf()
        self.is_compiled = False  # whether any compiled code reads it
        self.history = self._history(requires_grad, value)
        self._become(value)
        if mode.hook is not None:
            mode.hook.adopt(self)

    def _history(self, requires_grad: bool, value: Tensor) -> Leaf | None:
        if requires_grad and value.dtype.kind != "f":
            raise ValueError(f"only float tensors have gradients, and this one is {value.dtype}; use floats")
        return self.leaf if requires_grad else None

    def _become(self, value: Tensor) -> None:
        self.shape, self.dtype, self.backend = value.shape, value.dtype, value.backend
        self.store(value.array)
        clock.kinds = object()

    def store(self, array: Array, private: bool = False, copy_of: Tensor | None = None) -> None:
        """Hold this array from now on. Given `copy_of`, do so only if no other thread has replaced that value."""
        value = Tensor(array, self.dtype, self.backend, self.history)
        if copy_of is None or copy_of is self.current:  # with no call from here to the store, no thread can cut in
            self.current, self.private = value, private
        if self.is_compiled:
            clock.now = object()

    def value(self) -> Tensor:
        if mode.hook is not None:
            return mode.hook.read(self)
        if self.private:
            self.private = False
            clock.now = object()
        return self.current

    def assign(self, data: TensorLike) -> None:
        """Take a new value of the same shape, cast to this dtype. No gradient flows through an assignment."""
        if type(data) is not Tensor or data.dtype is not self.dtype or data.backend is not self.backend:
            data = as_tensor(operand_for(self, data), self.dtype)
        if data.shape != self.shape:
            raise ValueError(f"cannot assign a value of shape {data.shape} to a tensor of shape {self.shape}")
        if mode.hook is None:
            self.store(data.array)
        else:
            mode.hook.assign(self, data)

    def convert(self, device: str | None = None, dtype: Any = None) -> None:
        """Move or cast this very variable and its gradient, so that all who hold it see the change."""
        backend = self.backend if device is None else get_backend(device)
        dtype = self.dtype if dtype is None else as_dtype(dtype)
        if backend is self.backend and dtype is self.dtype:
            return
        self._refuse_under_hook("a parameter or buffer is moved or cast")
        value = self.detach().to(backend.name).astype(dtype)
        self.history = self._history(self.requires_grad, value)
        self._become(value)
        self.grad = None if self.grad is None else self.grad.detach().to(backend.name)

    def _refuse_under_hook(self, what: str) -> None:
        if mode.hook is not None:
            mode.hook.refuse(what)

    @property
    def requires_grad(self) -> bool:
        return self.history is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted != self.requires_grad:
            self._refuse_under_hook("requires_grad is changed")
            self.history = self._history(wanted, self)
            self.store(self.current.array, self.private)
            clock.kinds = object()

    @property
    def grad(self) -> Tensor | None:
        return self.leaf.get()

    @grad.setter
    def grad(self, grad: TensorLike) -> None:
        if grad is not None:
            grad = as_tensor(operand_for(self, grad), self.dtype)
            if grad.shape != self.shape:
                raise ValueError(f"a gradient of shape {grad.shape} does not fit a tensor of shape {self.shape}")
        self.leaf.set(grad)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.detach(),), (None, {"requires_grad": self.requires_grad, "grad": self.grad})


def assign_together(values: Mapping[Variable, TensorLike]) -> None:
    """Assign to each variable. Ctrl-C cannot leave some with the new value and some with the old."""
    try:
        for variable, value in values.items():
            variable.assign(value)
    except KeyboardInterrupt:
        assign_together(values)
        raise


class Parameter(Variable):
    """A float tensor that is learned: `backward` fills its `.grad`, and an optimizer assigns to it.

    >>> w = mg.nn.Parameter([1.0, 2.0])
    >>> w.assign(w * 2)
    >>> w
    tensor([2., 4.], requires_grad=True)
    """

    __slots__ = ()

    def __init__(self, data: TensorLike) -> None:
        super().__init__(data, requires_grad=True)


class Buffer(Variable):
    """State that changes but is not learned, such as a count or a running mean. Compiled code keeps it up.

    >>> calls = mg.nn.Buffer(0)
    >>> calls.assign(calls + 1)
    >>> calls
    tensor(1)
    """

    __slots__ = ()

    def __init__(self, data: TensorLike) -> None:
        super().__init__(data, requires_grad=False)
