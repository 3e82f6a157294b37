"""How the current thread runs ops: with or without gradients, and at once or through a hook."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from minigrad.backends import Backend


class Mode(threading.local):
    grad_enabled = True
    may_nest = False  # inside `grad` or a relative, where a gradient may itself be differentiated
    floats_taken: list[int] | None = None  # in a function being differentiated: when `float` dropped a gradient
    values_read: list[Any] | None = None  # in a custom gradient: the tensors whose values other libraries got
    #: Takes over primitives, variables and loops while a function is being transformed or compiled.
    #: `transforms.hook.Transforming` has every method that ops call on it.
    hook: Any = None
    last_custom_gradient = 0  # the serial number at which one was last called
    streams: Any = None  # random streams that stand in for the global ones


mode = Mode()


@contextmanager
def using(**settings: Any) -> Iterator[None]:
    """Set fields of this thread's mode for the length of a block."""
    before = {name: getattr(mode, name) for name in settings}
    try:
        vars(mode).update(settings)
        yield
    finally:
        vars(mode).update(before)


@contextmanager
def no_grad() -> Iterator[None]:
    """Record no gradients in this thread, inside a `with` block or a decorated function.

    >>> w = mg.tensor(2.0, requires_grad=True)
    >>> with mg.no_grad():
    ...     (w * w).requires_grad
    False
    """
    before = mode.grad_enabled
    try:
        mode.grad_enabled = False
        yield
    finally:
        mode.grad_enabled = before


def engine(backend: Backend) -> Any:
    """What runs primitives for a device: its backend, or what the hook puts in its place."""
    hook = mode.hook
    return backend if hook is None else hook.on(backend)
