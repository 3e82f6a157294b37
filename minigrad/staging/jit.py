"""`jit`: trace a function once, and replay it for as long as that gives the eager result."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any

from minigrad.autodiff.mode import mode
from minigrad.nn import Module
from minigrad.staging.stage import Staged, attached


def jit(function: Callable[..., Any]) -> Any:
    """Compile a function, method or module. It gives what the eager one gives, and has the same effects.

    The function may be a whole training step. It is traced again when anything that it reads has changed, and runs
    eagerly, with one warning, if no trace can be right. `.traces` counts the traces, and `.program(*args)` shows one.

    >>> double = mg.jit(lambda x: x + x)
    >>> double(mg.tensor([1.0, 2.0]))
    tensor([2., 4.])
    >>> print(double.program(mg.tensor([1.0, 2.0])))
    %0: float32[2] = input()
    %1: float32[2] = add(%0, %0)
    return %1
    """
    if not callable(function):
        raise TypeError(f"jit takes a function or a module, not {type(function).__name__}")
    return JittedModule(function) if isinstance(function, Module) else Jitted(function)


class Jitted(Staged):
    """A function with its traces."""

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        functools.update_wrapper(self, function, updated=())

    def __repr__(self) -> str:
        return f"jit({getattr(self.__wrapped__, '__qualname__', None) or repr(self.__wrapped__)})"

    def program(self, /, *args: Any, **kwargs: Any) -> str:
        """The traced program for these arguments, as text. Nothing is run. Raises `Untraceable` if there is none."""
        return str(self.trace(*args, **kwargs).trace.graph)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """As a method, each instance has traces of its own."""
        if instance is None:
            return self
        if mode.hook is not None or not hasattr(instance, "__dict__"):
            return MethodType(self, instance)
        methods = attached(instance)
        if self not in methods:
            methods[self] = Jitted(MethodType(self.__wrapped__, instance))
        return methods[self]

    def __reduce__(self) -> Any:
        name = getattr(self, "__name__", "")
        is_decorated = getattr(sys.modules.get(self.__module__), name, None) is self
        return name if is_decorated else (Jitted, (self.__wrapped__,))


class JittedModule(Module):
    """A compiled module. It shares the parameters and the mode of `.module`."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self._jitted = Jitted(module)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._jitted(*args, **kwargs)

    def program(self, *args: Any, **kwargs: Any) -> str:
        return self._jitted.program(*args, **kwargs)

    @property
    def traces(self) -> int:
        return self._jitted.traces
